"""Whole runs of `rpi` beside the plain loops."""

from functools import partial

import numpy as np
import plain
from harness import Row, agree, seconds, timed

import rpi_opt as ro

SEEDS = {50: 10, 125: 6, 250: 4, 500: 3}
# HiGHS and cvxpy take seconds for each run, so they get the first seeds of the two smaller sizes.
SLOW_SEEDS, SLOW_SIZES = 2, (50, 125)


def _race(mdp, features, policy, solve, repeats, orthonormal=False):
    """CPU seconds for `rpi` and for a plain loop."""
    transitions, rewards = mdp.transitions, mdp.rewards.values
    dense = isinstance(features, np.ndarray)
    transitions = transitions.toarray() if dense else transitions

    def theirs():
        columns = np.linalg.qr(features)[0] * len(features) ** 0.5 if orthonormal else features
        return plain.loop(solve, transitions, rewards, mdp.discount, columns, policy)

    labels = mdp.actions[policy]
    ours, result = timed(partial(ro.rpi, mdp, features, initial_policy=labels), max(repeats, 2))
    peer, f = timed(theirs, repeats)
    agree(mdp.signed(result.pair_values), f, 1e-5 * abs(f).max(), solve.__name__)
    return ours, peer


def _inventory(size, seeds, solve, repeats=1, orthonormal=False):
    mdp, times = ro.mdps.inventory(), []
    for seed in range(seeds):
        rng = np.random.default_rng([size, seed])
        features, policy = ro.features.random(mdp, size, seed=rng), rng.integers(50, size=50)
        times.append(_race(mdp, features, policy, solve, repeats, orthonormal))
    return np.mean(times, axis=0)


def _row(work, ours, peer, name, target, least):
    ratio = peer / ours
    return Row(
        work, seconds(ours), f"{name} {seconds(peer)}", f"{ratio:.3g}x", target, ratio > least
    )


def inventory():
    ratios = []
    for size, seeds in SEEDS.items():
        # DAQP is quicker on raw features at some sizes and on orthonormal ones at others.
        forms = [_inventory(size, seeds, plain.on_daqp, 3 if size < 200 else 1, q) for q in (0, 1)]
        ours, peer = min(forms, key=lambda times: times[1])
        ratios.append(peer / ours)
        yield _row(f"RPI on inventory, d = {size}", ours, peer, "DAQP loop", "ahead", 1)
    mean = np.exp(np.log(ratios).mean())
    yield Row("The same, geometric mean", "", "DAQP loop", f"{mean:.3g}x", "2x", mean >= 2)


def slow_solvers():
    for size in SLOW_SIZES:
        work = f"RPI on inventory, d = {size}"
        yield _row(work, *_inventory(size, SLOW_SEEDS, plain.on_highs), "HiGHS loop", "40x", 40)
        yield _row(work, *_inventory(size, SLOW_SEEDS, plain.on_cvxpy), "cvxpy loop", "2x", 2)


def indicators():
    mdp = ro.mdps.controlled_queue(24_999)
    kinds = {"tabular": ro.features.tabular(mdp), "aggregation": ro.features.aggregation(mdp, 2500)}
    for name, features in kinds.items():
        times = _race(mdp, features, np.zeros(mdp.n_states, dtype=int), plain.on_highs, 1)
        yield _row(f"RPI on a queue of 100,000 pairs, {name}", *times, "HiGHS loop", "2x", 2)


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
        spent, result = timed(partial(ro.rpi, mdp, features, norm=norm))
        limit = 60 if isinstance(norm, ro.LInf) else 10
        met = spent < limit and result.stop_reason == "converged"
        yield Row(f"Inventory, d = 50, {norm}", seconds(spent), "", "", f"{limit} s", met)
