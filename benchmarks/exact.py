"""`solve` beside the quickest of QuantEcon's methods and Storm's sound ones, to an absolute 1e-6.

Set QVBS to a folder that holds the four PRISM files named in `structured.PROTOCOLS`.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import held_out
import numpy as np
import structured
from exact_peers import (
    TOLERANCE,
    quantecon_from,
    quantecon_methods,
    quickest,
    storm_methods,
    to_storm,
)
from harness import Row, agree, seconds, timed

import rpi_opt as ro

# A peer is stopped once it has taken this many times our time, kept within these seconds.
PATIENCE, PATIENCE_RANGE = 10, (1.0, 12.0)
DESIGNED_ON = [
    (structured.tandem, 0.99),
    (structured.tandem, 0.999),
    (structured.four_queues, 0.99),
    (structured.four_queues, 0.999),
    (structured.slippery_grid, 0.999),
    (structured.slippery_grid, 1),
    (structured.lost_sales, 0.99),
]
HELD_OUT = [
    (held_out.reservoir, 0.999),
    (held_out.river, 0.9999),
    (held_out.two_machines, 0.995),
    (held_out.race, 1),
    (held_out.ticket_prices, 1),
]


def _ours(model, discount):
    """The least time of a few runs, which leaves out the loading of the compiled sweeps."""
    solve = partial(ro.solve, structured.to_mdp(model, discount), tolerance=TOLERANCE)
    first, solution = timed(solve)
    return min(first, timed(solve, 1 if first > 1 else 3)[0]), solution


def _compare(name, model, discount, storm=None):
    """The row for one model, and its ratio."""
    ours, solution = _ours(model, discount)
    values, count = solution.values.values, len(model.terminal)
    methods = quantecon_methods(model, discount) if discount < 1 else []
    if storm is not False:
        methods += storm_methods(*(storm or to_storm(model, discount)), count)
    peer, spent, theirs = quickest(methods, np.clip(PATIENCE * ours, *PATIENCE_RANGE))
    over = "over " * (theirs is None)
    if theirs is None:  # let a peer finish, if need be from our answer
        theirs = quantecon_from(model, discount, values) if discount < 1 else methods[0][1]()()
    agree(values, theirs, 3 * TOLERANCE, name)
    ratio, met = spent / ours, solution.error_bound <= TOLERANCE
    work = f"`solve`: {name}, {count:,} states, discount {discount}"
    cells = seconds(ours), f"{peer} {over}{seconds(spent)}", f"{over}{ratio:.3g}x"
    return Row(work, *cells, "0.8x", met and ratio >= 0.8), ratio


def _table(title, cases):
    ratios = []
    for case in cases:
        row, ratio = _compare(*case)
        ratios.append(ratio)
        yield row
    mean = np.exp(np.log(ratios).mean())
    work = f"Geometric mean of the {len(ratios)} {title}"
    yield Row(work, "", "the quickest peer of each", f"{mean:.3g}x", "2x", mean >= 2)


def _built(cases):
    return ((build.__name__.replace("_", " "), build(), discount) for build, discount in cases)


def solve_structured():
    def cases():
        yield from _built(DESIGNED_ON)
        for name in structured.PROTOCOLS if "QVBS" in os.environ else ():
            model, *storm = structured.protocol(name, os.environ["QVBS"])
            yield name, model, 1, storm

    yield from _table("models that `solve` was designed on", cases())


def solve_held_out():
    yield from _table("held-out models", _built(HELD_OUT))


def _from_mdp(mdp):
    pairs, matrix = mdp.pairs, mdp.pairs.transitions.matrix.copy()
    arrays = pairs.state.copy(), pairs.action.copy(), matrix, mdp.signed(pairs.rewards.copy())
    return structured.Model(*arrays, mdp.minimise, pairs.terminal)


def _dense():
    """Pay depends mostly on the state, so the best action is seldom the one that pays most now."""
    rng = np.random.default_rng(0)
    weights, rewards = rng.random((1000, 50, 1000)) ** 20, rng.random((1000, 50))
    rewards = rng.random((1000, 1)) + 0.02 * rewards
    mdp = ro.FiniteMDP(weights / weights.sum(axis=2, keepdims=True), rewards, 0.95)
    assert (ro.solve(mdp).policy.values == rewards.argmax(axis=1)).mean() < 0.1
    return mdp


def solve_plain():
    """Beside QuantEcon alone. Storm is not made for dense rows, and is slower on the others."""
    for name, build in {
        "sparse random with 10 actions and 10 successors": partial(ro.mdps.garnet, 100_000, 10, 10),
        "queue with 4 actions": partial(ro.mdps.controlled_queue, 9999, discount=0.999),
        "dense with 50 actions": _dense,
    }.items():
        mdp = build()
        yield _compare(name, _from_mdp(mdp), mdp.discount, storm=False)[0]


def solve_growth():
    for build, discount in HELD_OUT[:3]:
        (small, _), (large, solution) = (_ours(build(scale), discount) for scale in (0.4, 4))
        work = f"`solve`: {build.__name__.replace('_', ' ')}, {solution.mdp.n_states:,} states"
        ratio, tenth = large / small, f"a tenth of the states {seconds(small)}"
        yield Row(work, seconds(large), tenth, f"{ratio:.3g}x the time", "15x", ratio <= 15)


def solve_compiling():
    """What the first large model costs beyond the second, in a new process."""
    code = (
        "import structured, harness, rpi_opt as ro; solve = ro.solve\n"
        "mdps = [structured.to_mdp(structured.tandem(150), 0.99)] * 2\n"
        "first, second = (harness.timed(lambda: solve(mdp))[0] for mdp in mdps)\n"
        "print(first - second)"
    )
    with tempfile.TemporaryDirectory() as cache:
        options = {"cwd": os.path.dirname(__file__), "env": os.environ | {"NUMBA_CACHE_DIR": cache}}
        for work in (
            "compiling the sweeps, once for an installation",
            "loading them, in each process",
        ):
            spent = float(subprocess.check_output([sys.executable, "-c", code], **options))
            yield Row(f"`solve` from 20,000 states: {work}", seconds(spent), "", "", "", True)
