"""Whole runs of `rpi` beside the plain loops."""

from functools import partial

import numpy as np
import plain
from harness import Row, agree, seconds, timed

import rpi_opt as ro

SEEDS = {50: 10, 125: 6, 250: 4, 500: 3}


def _whole(solve, orthonormal=False):
    """A plain loop that gives this solver the whole matrix."""

    def loop(transitions, rewards, discount, features, policy):
        columns = plain.orthonormal(features) if orthonormal else features
        return plain.loop(solve, transitions, rewards, discount, columns, policy)

    return loop


def _race(mdp, features, policy, loops, repeats):
    """CPU seconds for `rpi` and for each plain loop."""
    transitions = mdp.transitions.toarray() if isinstance(features, np.ndarray) else mdp.transitions
    model, labels = (transitions, mdp.rewards.values, mdp.discount), mdp.actions[policy]
    ours, result = timed(partial(ro.rpi, mdp, features, initial_policy=labels), max(repeats, 2))
    peers = [timed(partial(loop, *model, features, policy), repeats) for loop in loops]
    for _, f in peers:
        agree(mdp.signed(result.pair_values), f, 1e-5 * abs(f).max(), "A plain loop")
    return ours, *(spent for spent, _ in peers)


def _inventory(size, seeds, loops, repeats=1):
    mdp, times = ro.mdps.inventory(), []
    for seed in range(seeds):
        rng = np.random.default_rng([size, seed])
        features, policy = ro.features.random(mdp, size, seed=rng), rng.integers(50, size=50)
        times.append(_race(mdp, features, policy, loops, repeats))
    return np.mean(times, axis=0)


def _row(work, ours, peer, name):
    ratio = peer / ours
    return Row(work, seconds(ours), f"{name} {seconds(peer)}", f"{ratio:.3g}x", "2x", ratio >= 2)


def inventory():
    loops = {
        "DAQP loop": _whole(plain.on_daqp),
        "DAQP loop on orthonormal features": _whole(plain.on_daqp, orthonormal=True),
        "DAQP loop with row generation": plain.generating_loop,
    }
    for size, seeds in SEEDS.items():
        ours, *peers = _inventory(size, seeds, loops.values(), 3 if size < 200 else 1)
        yield _row(f"RPI on inventory, d = {size}", ours, *min(zip(peers, loops, strict=True)))


def slow_solvers():
    ours, highs, cvxpy = _inventory(50, 2, [_whole(plain.on_highs), _whole(plain.on_cvxpy)])
    yield _row("RPI on inventory, d = 50", ours, highs, "HiGHS loop")
    yield _row("RPI on inventory, d = 50", ours, cvxpy, "cvxpy loop")


def indicators():
    mdp = ro.mdps.controlled_queue(24_999)
    kinds = {"tabular": ro.features.tabular(mdp), "aggregation": ro.features.aggregation(mdp, 2500)}
    for name, features in kinds.items():
        times = _race(mdp, features, np.zeros(mdp.n_states, int), [_whole(plain.on_highs)], 1)
        yield _row(f"RPI on a queue of 100,000 pairs, {name}", *times, "HiGHS loop")


def norms():
    mdp = ro.mdps.inventory()
    features = ro.features.random(mdp, 50)
    for norm in (
        ro.Lp(2),
        ro.Nearest(1.5),
        ro.Nearest(2),
        ro.Nearest(3),
        ro.Nearest(np.inf),
        ro.LInf(),
    ):
        limit, repeats = (60, 1) if isinstance(norm, ro.LInf) else (10, 3)
        spent, result = timed(partial(ro.rpi, mdp, features, norm=norm), repeats)
        met = spent < limit and result.stop_reason == "converged"
        yield Row(f"Inventory, d = 50, {norm}", seconds(spent), "", "", f"{limit} s", met)
