"""`solve` beside the quickest of QuantEcon's methods that reaches the same accuracy."""

from functools import partial

import numpy as np
from harness import Row, agree, seconds, timed
from quantecon.markov import DiscreteDP
from scipy import sparse

import rpi_opt as ro


def _dense():
    rng = np.random.default_rng(0)
    weights = rng.random((1000, 50, 1000))
    return ro.FiniteMDP(weights / weights.sum(axis=2, keepdims=True), rng.random((1000, 50)), 0.95)


# Each model, and the methods worth timing. QuantEcon's policy iteration factorises, which fills in
# on the random model and does not finish. Its value iteration is never its quickest.
MODELS = {
    "sparse random, 100,000 × 10 × 10": (partial(ro.mdps.garnet, 100_000, 10, 10), ["mpi"]),
    "queue, 10,000 × 4, discount 0.999": (
        partial(ro.mdps.controlled_queue, 9999, discount=0.999),
        ["pi", "mpi"],
    ),
    "dense, 1,000 × 50": (_dense, ["pi", "mpi"]),
}


def solve():
    ratios = []
    for name, (build, methods) in MODELS.items():
        mdp = build()
        ours, solution = timed(partial(ro.solve, mdp), 5)
        pairs, matrix = mdp.pairs, mdp.pairs.transitions.matrix
        matrix = sparse.csr_matrix(matrix, copy=True) if sparse.issparse(matrix) else matrix
        ddp = DiscreteDP(
            pairs.rewards.copy(), matrix, mdp.discount, pairs.state.copy(), pairs.action.copy()
        )
        times = {}
        for method in methods:
            for sweeps in [20] if method == "pi" else [5, 10, 20, 100]:
                run = partial(ddp.solve, method, epsilon=1e-6, max_iter=10**5, k=sweeps)
                spent, answer = timed(run)
                if spent < 1 or not times:  # again, now that numba has compiled it
                    spent = timed(run, 4)[0]
                agree(mdp.signed(solution.values.values), answer.v, 1e-5, name)
                times[method if method == "pi" else f"mpi (k = {sweeps})"] = spent
        best = min(times, key=times.get)
        ratios.append(times[best] / ours)
        peer, met = f"QuantEcon {best} {seconds(times[best])}", solution.error_bound <= 1e-6
        ratio = f"{ratios[-1]:.3g}x"
        yield Row(f"`solve`: {name}", seconds(ours), peer, ratio, "1x", met and ratios[-1] >= 1)
    mean = np.exp(np.log(ratios).mean())
    yield Row("The same, geometric mean", "", "QuantEcon", f"{mean:.3g}x", "2x", mean >= 2)
