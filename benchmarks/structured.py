"""Structured benchmark MDPs as plain arrays. Only the protocols at the end need stormpy.

Every builder returns a `Model` over its n state-action pairs, sorted by state.
"""

import json
import tarfile
import tempfile
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse


class Model(NamedTuple):
    state: np.ndarray  # (n,)
    action: np.ndarray  # (n,)
    P: sparse.csr_array  # (n, S), rows sum to 1
    pay: np.ndarray  # (n,), not negative
    minimise: bool  # whether `pay` is a cost
    terminal: np.ndarray  # (S,) booleans. These states have one pair, a free self-loop.
    start: int = 0


def regular(successor, chance, cost, terminal=None):
    """A cost model from (S, A, K) successors and chances, and (S, A) costs."""
    S, A, K = successor.shape
    terminal = np.zeros(S, bool) if terminal is None else terminal
    chance = np.array(np.broadcast_to(chance, successor.shape))
    successor[terminal] = np.flatnonzero(terminal)[:, None, None]
    parts = chance.ravel(), successor.ravel().astype(np.int32), np.arange(S * A + 1, dtype="i4") * K
    P = sparse.csr_array(parts, shape=(S * A, S))
    P.sum_duplicates()
    P.eliminate_zeros()
    state, action = np.divmod(np.arange(S * A), A)
    cost = np.where(terminal[:, None], 0.0, cost).ravel()
    if terminal.any():
        keep = ~terminal[state] | (action == 0)
        state, action, P, cost = state[keep], action[keep], P[keep], cost[keep]
    return Model(state, action, P, cost, True, terminal)


def tandem(size=300):
    """Two queues in series, uniformised. Each server works slowly, or fast at a price."""
    s = np.arange(size**2)
    x, y = np.divmod(s, size)
    moves = [
        np.where(x < size - 1, s + size, s),
        np.where((x > 0) & (y < size - 1), s - size + 1, s),
        np.where(y > 0, s - 1, s),
        s,
    ]
    rates = np.array(list(product([0.2, 0.35], repeat=2)))
    chance = np.column_stack([np.full(4, 0.28), rates, 0.72 - rates.sum(1)])
    cost = (x + 2 * y)[:, None] / (3 * size) + 0.02 * (rates > 0.3).sum(1)
    return regular(np.repeat(np.stack(moves, 1)[:, None], 4, 1), chance, cost)


def four_queues(size=18):
    """The Rybko-Stolyar network, uniformised, with the rates of de Farias and Van Roy (2003).

    Jobs go 0 -> 1 and 2 -> 3. One server picks queue 0 or 3, the other 1 or 2.
    """
    s, step = np.arange(size**4), size ** np.arange(3, -1, -1)
    x = s[:, None] // step % size
    room, busy = x < size - 1, x > 0
    arrive = [np.where(room[:, i], s + step[i], s) for i in (0, 2)]
    serve = [
        np.where(busy[:, i] & room[:, i + 1], s - step[i] + step[i + 1], s)
        if i in (0, 2)
        else np.where(busy[:, i], s - step[i], s)
        for i in range(4)
    ]
    mu, picks = [0.12, 0.12, 0.28, 0.28], list(product((0, 3), (1, 2)))
    successor = np.stack([np.stack([*arrive, serve[i], serve[j], s], 1) for i, j in picks], 1)
    chance = [[0.08, 0.08, mu[i], mu[j], 0.84 - mu[i] - mu[j]] for i, j in picks]
    return regular(successor, np.array(chance), np.repeat(x.mean(1)[:, None] / size, 4, 1))


def slippery_grid(size=400, slip=0.2, seed=0):
    """Reach the far corner over ground of random cost. A move slips sideways with chance `slip`."""
    s = np.arange(size**2)
    x, y = np.divmod(s, size)
    moves = np.stack(
        [
            (x + dx).clip(0, size - 1) * size + (y + dy).clip(0, size - 1)
            for dx, dy in [(-1, 0), (0, 1), (1, 0), (0, -1)]
        ],
        1,
    )
    turns = (np.arange(4)[:, None] + [0, 1, 3]) % 4
    cost = np.repeat(np.random.default_rng(seed).uniform(0.1, 1, (len(s), 1)), 4, 1)
    return regular(moves[:, turns], np.array([1 - slip, slip / 2, slip / 2]), cost, s == s[-1])


def lost_sales(lead=4, cap=30, mean=5.0, holding=1.0, penalty=9.0):
    """Zipkin's (2008) lost sales: stock and lead - 1 orders, at most `cap` in all."""
    from scipy.stats import poisson

    def extend(counts):
        owner = np.repeat(np.arange(len(counts)), counts)
        return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]

    x = np.arange(cap + 1)[:, None]
    for _ in range(lead):
        states, (state, action) = x, extend(cap + 1 - x.sum(1))
        x = np.column_stack([x[state], action])
    step = (cap + 1) ** np.arange(lead - 1, -1, -1)
    pair, left = extend(x[:, 0] + 1)
    k = np.arange(cap + 1)
    sold = x[pair, 0] - left
    chance = np.where(left > 0, poisson.pmf(k, mean)[sold], poisson.sf(k - 1, mean)[sold])
    successor = np.searchsorted(states @ step, (x[:, 1:] @ step)[pair] + left * step[0])
    P = sparse.csr_array(
        (chance, (pair.astype("i4"), successor.astype("i4"))), (len(x), len(states))
    )
    kept = np.bincount(pair, chance * left)
    cost = holding * kept + penalty * (mean - x[:, 0] + kept)
    return Model(state, action, P, cost, True, np.zeros(len(states), bool))


def from_storm(built, name):
    """The arrays of a stormpy MDP with one reward model, by way of an uncompressed UMB file."""
    import stormpy

    (target,) = set(built.labeling.get_labels()) - {"init", "deadlock"}
    minimise = "}min" in PROTOCOLS[name][2]
    options = stormpy.io.UmbExportOptions()
    options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
    with tempfile.TemporaryDirectory() as folder:
        stormpy.io.export_to_umb(built, f"{folder}/m.umb", options=options)
        with tarfile.open(f"{folder}/m.umb") as tar:
            raw = {m.name: tar.extractfile(m).read() for m in tar if m.isfile()}
    first, indptr, indices = (
        np.frombuffer(raw[f"{part}.bin"], "<i8")
        for part in ("state-to-choices", "choice-to-branches", "branch-to-target")
    )
    S = len(first) - 1
    data = np.frombuffer(raw["branch-to-probability.bin"]).copy()
    P = sparse.csr_array((data, indices.astype("i4"), indptr.astype("i4")), (first[-1], S))
    state = np.repeat(np.arange(S), np.diff(first))
    pay = np.zeros(len(state))
    for entry, content in raw.items():
        if entry.startswith("annotations/rewards/"):
            values = np.frombuffer(content)
            pay += values[state] if entry.endswith("/states/values.bin") else values
    labels = json.loads(raw["index.json"])["annotations"]["aps"]
    key = next(key for key, label in labels.items() if label.get("alias", key) == target)
    bits = np.frombuffer(raw[f"annotations/aps/{key}/states/values.bin"], "u1")
    terminal = np.unpackbits(bits, bitorder="little")[:S].astype(bool)
    pay[terminal[state]] = 0  # Storm made them absorbing, given the one property
    action = np.arange(len(state)) - first[state]
    return Model(state, action, P, pay, minimise, terminal, int(built.initial_states[0]))


# file, constants, property, and the exact value at the start that QVBS publishes
PROTOCOLS = {
    "consensus": ("consensus.4", "K=4", 'R{"steps"}max=? [F "finished"]', 1083),
    "csma": ("csma.4-2", "", 'R{"time"}max=? [F "all_delivered"]', 142.2121690974855),
    "wlan": ("wlan.4", "COL=0", 'R{"time"}max=? [F s1=12 & s2=12]', 3883.4978474255736),
    "firewire": ("firewire.false", "delay=36,deadline=200", 'R{"time"}min=? [F "done"]', 138.25),
}


def protocol(name, folder):
    """One of QVBS's protocols, whose target is reached with probability 1 under any optimum.

    Returns our arrays, and Storm's own model and property.
    """
    import stormpy

    file, constants, text, _ = PROTOCOLS[name]
    program = stormpy.parse_prism_program(f"{folder}/{file}.prism")
    wanted = stormpy.parse_properties(text, program)
    if constants:
        program, wanted = stormpy.instantiate_constants(program, constants, wanted)
    built = stormpy.build_model(program, wanted)
    return from_storm(built, name), built, wanted[0]


def to_mdp(model, discount):
    import rpi_opt as ro

    pay = {"costs" if model.minimise else "rewards": model.pay}
    terminal = np.flatnonzero(model.terminal).tolist() or None
    return ro.FiniteMDP.from_pairs(
        model.state, model.action, model.P, discount=discount, terminal=terminal, **pay
    )
