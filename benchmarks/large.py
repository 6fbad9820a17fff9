"""RPI at a million and at ten million pairs, each run in a process of its own."""

import numpy as np
from harness import Row, alone, seconds, timed

import rpi_opt as ro


def run(capacity, blocked):
    """CPU seconds, with building the model and the features, and the true return."""

    def smooth(stock, order):  # 8 polynomials of the stock times 5 of the order
        stocks, orders = (
            np.polynomial.chebyshev.chebvander(2 * level / capacity - 1, degree).T
            for level, degree in ((stock, 7), (order, 4))
        )
        return (stocks[:, None] * orders).reshape(40, -1).T

    def work():
        mdp = ro.mdps.inventory(capacity)
        return ro.rpi(mdp, ro.features.from_function(mdp, smooth, vectorized=True, blocked=blocked))

    spent, result = timed(work)
    if result.stop_reason != "converged":
        raise SystemExit(f"Capacity {capacity}: {result.message}")
    return spent, float(result.history.true_return[-1]), result.iterations


def millions():
    (spent, held_return, _), memory = alone(run, 999, False)
    work = "Inventory, a million pairs, 40 smooth features"
    cell = f"{seconds(spent)}, {memory:.2f} GB"
    yield Row(work, cell, "", "", "20 s, 2 GB", spent < 20 and memory < 2)

    (base, blocked_return, steps), memory = alone(run, 999, True)
    if not np.isclose(held_return, blocked_return, rtol=1e-4):
        raise SystemExit(f"Held features earn {held_return}, and blocked ones {blocked_return}.")
    peer = f"a million: {seconds(base)}, {memory:.2f} GB, {steps} iterations"
    (spent, _, steps), memory = alone(run, 3161, True)
    cell = f"{seconds(spent)}, {memory:.2f} GB, {steps} iterations"
    ratio, target = spent / base, "about 10 times, 4 GB"
    work = "Ten million pairs, features in blocks"
    yield Row(work, cell, peer, f"{ratio:.3g} times", target, ratio < 11 and memory < 4)
