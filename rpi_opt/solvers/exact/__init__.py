"""Solving a model exactly, with an error bound that was checked. Each criterion is one module."""

from typing import Any, Literal, get_args

from rpi_opt.arrays import check_count, check_positive
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.results import Solution
from rpi_opt.solvers.exact.average import solve_average
from rpi_opt.solvers.exact.discounted import solve_discounted
from rpi_opt.solvers.exact.horizon import solve_horizon
from rpi_opt.solvers.exact.request import Request
from rpi_opt.solvers.exact.total import solve_total
from rpi_opt.solvers.programs.deadline import Deadline, OutOfTime

Method = Literal["auto", "policy_iteration", "modified_policy_iteration", "value_iteration", "lp"]

CRITERIA = {
    "discounted": solve_discounted,
    "total": solve_total,
    "horizon": solve_horizon,
    "average": solve_average,
}


def solve(
    mdp: FiniteMDP,
    method: Method = "auto",
    *,
    criterion: str | None = None,
    horizon: int | None = None,
    final: Any = None,
    tolerance: float | None = None,
    max_iterations: int = 1_000_000,
    time_limit: float | None = None,
) -> Solution:
    """The optimal values and policy.

    Parameters
    ----------
    mdp : FiniteMDP
    method : str
        "auto", or for the discounted criterion "policy_iteration", "modified_policy_iteration",
        "value_iteration" or "lp". Each other criterion has one method, which the answer names.
    criterion : "discounted", "total", "horizon" or "average", optional
        By default "horizon" if there is one, "total" at discount 1, and otherwise "discounted".
        "average" is the long-run reward or cost of a step, and needs discount 1.
    horizon : int, optional
        How many decisions there are. Values and policy are then over (time, state), from time 0.
    final : number, (S,) values, mapping or function of the state, optional
        What it is worth to be in each state after the last decision. 0 by default.
    tolerance : float, optional
        The `error_bound` to reach. By default 1e-6, and less if the values are below 1. Where
        rounding does not allow it, the answer has the larger bound that does hold.
    max_iterations : int
    time_limit : float, optional
        In seconds. Running out of time or iterations raises `SolverError`.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> solution = ro.solve(ro.mdps.forest())
    >>> solution.values.values.round(3), solution.error_bound < 1e-6
    (array([26.244, 29.484, 33.484]), True)
    >>> ro.solve(ro.mdps.forest(), horizon=2).values.values.round(2)
    array([[0.81, 3.24, 7.24],
           [0.  , 1.  , 4.  ]])
    >>> ro.solve(ro.mdps.forest(discount=1), criterion="average").gain.values.round(2)
    array([3.24, 3.24, 3.24])
    """
    if not isinstance(mdp, FiniteMDP):
        instead = " Use rpi(mdp), or solve(mdp.flatten()) if it is small." * isinstance(
            mdp, FactoredMDP
        )
        raise InputError(f"solve needs a FiniteMDP, not a {type(mdp).__name__}.{instead}")
    if method not in get_args(Method):
        raise InputError(f"Unknown method {method!r}. Use one of {', '.join(get_args(Method))}.")
    request = Request(
        method,
        None if tolerance is None else check_positive(tolerance, "tolerance"),
        check_count(max_iterations, "max_iterations"),
        Deadline(time_limit),
        horizon,
        final,
    )
    try:
        return CRITERIA[_criterion(mdp, criterion, request)](mdp, request)
    except OutOfTime:
        raise request.unfinished(f"{time_limit:g} seconds", "time_limit") from None


def _criterion(mdp: FiniteMDP, criterion: str | None, request: Request) -> str:
    """The criterion that was meant, if the other arguments agree with it."""
    timed = request.horizon is not None or request.final is not None
    if criterion is None:
        return "horizon" if timed else "total" if mdp.discount == 1 else "discounted"
    if criterion not in list(CRITERIA):
        raise InputError(f"Unknown criterion {criterion!r}. Use one of {', '.join(CRITERIA)}.")
    if timed and criterion != "horizon":
        raise InputError(
            f"The {criterion} criterion has no horizon or final values. Give only one."
        )
    if criterion in ("total", "average") and mdp.discount != 1:
        raise InputError(
            f"The {criterion} criterion needs discount 1, and this model's is {mdp.discount:.15g}. "
            "Use mdp.with_discount(1)."
        )
    return criterion
