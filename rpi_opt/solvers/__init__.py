"""Exact methods, RPI and its variants, baselines and certificates."""

from rpi_opt.errors import SolverError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.results.files import read_result
from rpi_opt.results.plots import optimal_return

# Users get `read_result` from here, so that a stored run is drawn beside the optimum too.
__all__ = ["read_result"]

# A picture waits this long for the optimum, and then goes without it.
PLOT_SECONDS = 20


@optimal_return.register
def _solved(mdp: FiniteMDP) -> float:
    from rpi_opt.solvers.exact import solve

    try:
        return float(mdp.pairs.initial @ solve(mdp, time_limit=PLOT_SECONDS).values.values)
    except SolverError:
        return float("nan")
