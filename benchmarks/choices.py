"""Every feature builder with every backend, on models of several shapes, beside "auto"."""

import threading
import time
import warnings

import structured
from harness import Row, seconds

import rpi_opt as ro

SPECS = "tabular", "aggregation:30", "polynomial:3", "rbf:5", "tiles:8", "random:40"
NAMED = "daqp", "piqp", "highs", "cvxpy:CLARABEL"
# A named backend is stopped once it is this many times slower than "auto": it cannot be the best.
CAP = 1.5


def models():
    tandem = structured.tandem(30)
    states = [divmod(state, 30) for state in range(900)]
    parts = tandem.state, tandem.action, tandem.P
    return {
        "tandem queues": ro.FiniteMDP.from_pairs(
            *parts, discount=0.99, costs=tandem.pay, states=states
        ),
        "inventory": ro.mdps.inventory(),
        "random model": ro.mdps.garnet(250, 4, 5, seed=0),
        "queue": ro.mdps.controlled_queue(999),
        "grid": ro.mdps.grid_world(20, 20, slip=0.2, discount=0.99),
    }


def _seconds(mdp, features, backend, cap):
    """By the wall clock, since PIQP may use a process of its own. Infinite unless it converges."""
    spent = []
    while len(spent) < 3 and sum(spent) < 0.5:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ro.SolverWarning):
            result = ro.rpi(mdp, features, backend=backend, time_limit=cap)
        if result.stop_reason != "converged":
            for thread in threading.enumerate():  # a solver that was left must not slow the next
                if thread.name == "abandoned":
                    thread.join()
            return float("inf")
        spent.append(time.perf_counter() - start)
    return min(spent)


def auto():
    for name, mdp in models().items():
        cells = []
        for spec in SPECS:
            features = ro.features.from_spec(mdp, spec)
            ours = _seconds(mdp, features, "auto", 30)
            cap = CAP * min(ours, 30) + 0.2
            best, backend = min((_seconds(mdp, features, one, cap), one) for one in NAMED)
            cells.append((ours / best, spec, ours, best, backend))
        ratio, spec, ours, best, backend = max(cells)
        work = f'"auto" on the {name}, at its worst: {spec}'
        beside = f"{backend} {seconds(best)}"
        yield Row(work, seconds(ours), beside, f"{1 / ratio:.2g}x", "0.5x", ratio <= 2)
