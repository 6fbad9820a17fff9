"""Solving a model exactly, with an error bound that was checked."""

from typing import Literal, get_args

from rpi_opt.arrays import check_count, check_positive
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.results import Solution
from rpi_opt.solvers.certificates import is_contraction
from rpi_opt.solvers.exact.discounted import solve_discounted
from rpi_opt.solvers.exact.episodic import solve_episodic

Method = Literal["auto", "policy_iteration", "modified_policy_iteration", "value_iteration", "lp"]


def solve(
    mdp: FiniteMDP,
    method: Method = "auto",
    *,
    tolerance: float | None = None,
    max_iterations: int = 1_000_000,
) -> Solution:
    """The optimal values and policy.

    Parameters
    ----------
    mdp : FiniteMDP
        At discount 1 it must be episodic. Absorbing states that pay 0 count as ends.
    method : str
        "policy_iteration", "modified_policy_iteration", "value_iteration", "lp", or "auto", which
        evaluates each policy by sweeps if the model mixes fast and by factorising if it does not.
        At discount 1 it is always policy iteration, the one that can be held to policies that end.
    tolerance : float, optional
        The `error_bound` to reach. By default 1e-6, and less if the values are below 1. Where
        rounding does not allow it, the answer has the larger bound that does hold.
    max_iterations : int
        Running out raises `SolverError`.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> solution = ro.solve(ro.mdps.forest())
    >>> solution.values.values.round(3), solution.error_bound < 1e-6
    (array([26.244, 29.484, 33.484]), True)
    """
    if method not in get_args(Method):
        raise InputError(f"Unknown method {method!r}. Use one of {', '.join(get_args(Method))}.")
    check_count(max_iterations, "max_iterations")
    if tolerance is not None:
        check_positive(tolerance, "tolerance")
    if not isinstance(mdp, FiniteMDP):
        raise InputError(f"solve needs a FiniteMDP, not a {type(mdp).__name__}.")
    if mdp.discount == 1:
        method = "policy_iteration"
        bounds, policy, iterations = solve_episodic(mdp, max_iterations)
    elif not is_contraction(mdp.pairs):
        raise InputError(f"The discount {mdp.discount!r} is within rounding of 1. Use exactly 1.")
    else:
        bounds, policy, iterations = solve_discounted(mdp.pairs, method, tolerance, max_iterations)
    certificate = bounds.labelled(mdp, policy)
    values = mdp.labels.over_states(mdp.signed((bounds.lower + bounds.upper) / 2), "values")
    return Solution(mdp, values, certificate.policy, certificate, bounds.gap, method, iterations)
