"""Checks of an answer for a `FactoredMDP`, from its parts' tables and with no elimination.

A batch is (2n, B): the positions of the n parts' states, and below them those of their actions.
"""

from collections.abc import Callable

import numpy as np

from rpi_opt.arrays import Floats, Ints, largest
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.ranking import NEVER, Ranking
from rpi_opt.mdps.factored.tables import Tables
from rpi_opt.results import Certificate
from rpi_opt.results.factored.records import FactoredCertificate, FactoredResult
from rpi_opt.verification.bounds import check_answer
from rpi_opt.verification.rational import require_small
from rpi_opt.verification.report import NOT_CHECKED, PASS, Ledger, Report

# The most probabilities that are listed: 160 MB, which holds a ring of ten computers.
MAX_LISTED = 20_000_000
# Each round of a search tries this many neighbours of this many of the worst states so far.
NEIGHBOURS, KEPT, ROUNDS = 20, 50, 60


def verify_factored(
    mdp: FactoredMDP, answer: FactoredResult | FactoredCertificate, exact: bool, tolerance: float
) -> Report:
    """Check a small model in every state, and a large one where a search finds least room."""
    bounds = answer.certificate if isinstance(answer, FactoredResult) else answer
    mdp.ranking(bounds.policy)  # refuses an answer for other parts
    floor, ceiling, listed = bounds.floor, bounds.ceiling, _listed(mdp)
    size = sum(largest(table.values) for table in (*floor.tables, *ceiling.tables))
    allowed = tolerance * (size + sum(largest(part.paid) for part in mdp.parts))
    ledger, count = Ledger(listed, tolerance), len(mdp.parts)

    def slack(bound: Tables, batch: Ints) -> Floats:
        rewards, chances = _step(mdp, batch)
        return rewards + mdp.discount * _expected(bound, chances) - _read(bound, batch).sum(0)

    def gap_room(batch: Ints) -> Floats:
        return bounds.gap - _read(ceiling, batch).sum(0) + _read(floor, batch).sum(0)

    if listed is not None:
        if exact:
            require_small(listed.pairs, False)
        states = np.indices(mdp.sizes[:count]).reshape(count, -1)
        ends = [mdp.signed(_read(bound, states).sum(0)) for bound in (floor, ceiling)]
        actions = _labels(mdp, _followed(bounds.policy, states)[count:], "actions")
        arrays = *ends[:: int(listed.sign)], np.fromiter(actions, object)
        check_answer(ledger, Certificate(*(listed.initial.copy(data=a) for a in arrays)), exact)
        ledger.over("distance to optimum", gap_room(states), allowed, None, "gap is too small.")
        ledger.remark("certificate", PASS, f"checked in all {mdp.n_states:,} states.")
    elif exact:
        raise InputError(f"Exact mode lists the model, and {mdp} is too large.")
    else:
        searches: dict[str, Callable[[Ints], Floats]] = {
            "feasibility": lambda batch: slack(floor, _followed(bounds.policy, batch[:count])),
            "ceiling": lambda batch: -slack(ceiling, batch),
            "distance to optimum": gap_room,
        }
        for claim, room in searches.items():
            margin, worst = _search(mdp, room)
            place = f"state {_labels(mdp, worst[:count], 'states')[0]}"
            ledger.add(claim, margin, allowed, None, place if margin < -allowed else "a search")
        ledger.remark("certificate", NOT_CHECKED, _SEARCHED)
    if isinstance(answer, FactoredResult):
        start, last = [part.initial[None] for part in mdp.parts], answer.iterations
        for name, bound in zip(
            ("lower", "upper")[:: int(mdp.signed(1))], (floor, ceiling), strict=True
        ):
            means = mdp.signed(answer.history[name].values)
            ledger.add("record", -abs(means[-1] - _expected(bound, start)[0]), allowed, last, name)
            for k, rise in enumerate(np.diff(means) if bound is floor else (), 1):
                ledger.add("monotonicity", rise, allowed, k, "the mean")
    return ledger.report(f"{getattr(answer, 'algorithm', 'Certificate')} on {mdp}")


def _read(tables: Tables, batch: Ints) -> Floats:
    """(tables, B) each table's entry."""
    entries = [table.values[tuple(batch[list(table.scope)])] for table in tables.tables]
    return np.array([np.broadcast_to(entry, batch.shape[1]) for entry in entries])


def _expected(tables: Tables, chances: list[Floats]) -> Floats:
    """(B,) the mean of the tables' sum, if each part draws a state from its (B, states) chances."""
    total = np.zeros(len(chances[0]))
    for table in tables.tables:
        values = np.broadcast_to(table.values, (len(total), *table.values.shape))
        for part in table.scope:
            values = np.einsum("bs...,bs->b...", values, chances[part])
        total += values
    return total


def _step(mdp: FactoredMDP, batch: Ints) -> tuple[Floats, list[Floats]]:
    """(B,) rewards, −∞ where an action is barred, and each part's (B, states) chances."""
    count = len(mdp.parts)
    cells = [(p, tuple(batch[[*p.family, count + i]])) for i, p in enumerate(mdp.parts)]
    return np.sum([p.rewards[at] for p, at in cells], 0), [p.transitions[at] for p, at in cells]


def _followed(ranking: Ranking, states: Ints) -> Ints:
    """The batch of (n, B) states with the ranking's actions."""
    ranks = _read(ranking.ranks, states)
    served = (ranks.argsort(axis=0).argsort(axis=0) < ranking.budget) & (ranks < NEVER)
    return np.vstack([states, _read(ranking.choices, states) * served])


def _labels(mdp: FactoredMDP, positions: Ints, kind: str) -> list[tuple]:
    """The tuples of "states" or "actions" at (n, B) positions."""
    names = [getattr(part, kind) for part in mdp.parts]
    return [tuple(own[i] for own, i in zip(names, row, strict=True)) for row in positions.T]


def _listed(mdp: FactoredMDP) -> FiniteMDP | None:
    """The model with every state and joint action listed, if it is small enough."""
    count, joint = len(mdp.parts), np.zeros((0, 1), dtype=int)
    for size in mdp.sizes[count:]:
        joint = np.vstack([joint.repeat(size, axis=1), np.tile(np.arange(size), joint.shape[1])])
        joint = joint[:, np.count_nonzero(joint, axis=0) <= mdp.budget]
        if joint.shape[1] * mdp.n_states**2 > MAX_LISTED:
            return None
    states = np.indices(mdp.sizes[:count]).reshape(count, -1)
    state, action = np.indices((mdp.n_states, joint.shape[1])).reshape(2, -1)
    rewards, chances = _step(mdp, np.vstack([states[:, state], joint[:, action]]))
    moves = np.ones((len(state), 1))
    for own in chances:
        moves = (moves[:, :, None] * own[:, None]).reshape(len(state), -1)
    named = {"states": _labels(mdp, states, "states"), "actions": _labels(mdp, joint, "actions")}
    paid = {"costs" if mdp.minimise else "rewards": mdp.signed(rewards)}
    return FiniteMDP.from_pairs(state, action, moves, discount=mdp.discount, **named, **paid)


def _search(mdp: FactoredMDP, room: Callable[[Ints], Floats]) -> tuple[float, Ints]:
    """The least room found from random states and actions by changing a few, and where it is."""
    rng, count, sizes = np.random.default_rng(0), len(mdp.parts), np.array(mdp.sizes)[:, None]
    shape = 2 * count, KEPT * NEIGHBOURS
    worst = rng.integers(sizes, size=(2 * count, KEPT))
    for _ in range(ROUNDS):
        # Parts add up nearly separately, so a blend of two bad states is often a worse one.
        one, other = worst[:, rng.integers(worst.shape[1], size=(2, shape[1]))].swapaxes(0, 1)
        batch = np.where(np.tile(rng.random((count, shape[1])) < 0.5, (2, 1)), one, other)
        batch = np.where(rng.random(shape) < 1 / count, rng.integers(sizes, size=shape), batch)
        batch[:, : worst.shape[1]], order = worst, count + rng.permutation(count)
        batch[order] *= (batch[order] > 0).cumsum(axis=0) <= mdp.budget
        margins = np.nan_to_num(room(batch), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        worst = batch[:, np.unique(margins, return_index=True)[1][:KEPT]]
    return float(margins.min()), worst[:, :1]


_SEARCHED = (
    "there are too many states to list. The bounds hold if T_μ floor ≥ floor (feasibility) and "
    "T ceiling ≤ ceiling in every state. Those and the gap were checked only at the "
    f"{ROUNDS * KEPT * NEIGHBOURS:,} points of a search for the worst."
)
