"""Reliable Policy Iteration and its variants, as users call them."""

from __future__ import annotations

import time
from typing import Any, Literal

import numpy as np

from rpi_opt.arrays import Floats, check_count, check_positive
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import read_features
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Result
from rpi_opt.solvers.certificates import require_discounted
from rpi_opt.solvers.programs.backends import Backend
from rpi_opt.solvers.rpi.listed.conservative import conservative_step
from rpi_opt.solvers.rpi.listed.evaluation import Constraints, Evaluator
from rpi_opt.solvers.rpi.listed.growth import Growth
from rpi_opt.solvers.rpi.listed.norms import L1, Norm
from rpi_opt.solvers.rpi.listed.restrictions import checked_constraints
from rpi_opt.solvers.rpi.loop import Callback, Loop


def rpi(
    mdp: FiniteMDP,
    features: Any = None,
    norm: Norm | None = None,
    backend: str | Backend = "auto",
    *,
    initial_policy: Any = None,
    start: Any = None,
    gap: float | None = None,
    max_grown: int = 50,
    jumps: bool = True,
    monotone: Literal["pointwise", "mean"] = "pointwise",
    constraints: Constraints | None = None,
    max_iterations: int = 1000,
    time_limit: float | None = None,
    callback: Callback | None = None,
    true_return: bool = True,
) -> Result:
    """Run Reliable Policy Iteration with linear features.

    Every estimate is a lower bound on Q of its policy, and never falls. For a cost model it is an
    upper bound, and never rises.

    Parameters
    ----------
    mdp : FiniteMDP
        With a discount below 1.
    features : (S, A, d), or (n_pairs, d) dense or sparse
        They may be dependent or badly scaled. A constant is added if they do not span one.
        Optional with `gap`.
    norm : Norm, default L1()
    backend : str or Backend
        "auto", "daqp", "piqp", "highs", "cvxpy:SOLVER", or an instance. Only "auto" ever swaps.
    initial_policy : optional
        In any form that `FiniteMDP.evaluate` takes. Uniform by default.
    start : float or (S, A), optional
        f_0, which must be in the class and satisfy T f ≥ f for the initial policy. The default is
        the constant min r / (1 − γ).
    gap : float, optional
        Grow features at each stall until the certificate is at most this wide in every state.
    max_grown : int
        The most features to grow.
    jumps : bool
        Whether growth may take several sweeps of value iteration at once. If not, each grown
        feature is one residual T f − f.
    monotone : "pointwise" or "mean"
        "mean" drops f ≥ f_k. The lower bound stays, and only the weighted mean never falls.
    constraints : callable, optional
        From a cvxpy expression for the (d,) weights to a list of convex constraints on them.
    max_iterations : int
    time_limit : float, optional
        In seconds. It is looked at between programs.
    callback : callable, optional
        Gets each row of the history, with "iteration", as a dict. Returning True stops the run.
    true_return : bool
        Whether to record each policy's exact return, which costs a linear solve.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.inventory()
    >>> result = ro.rpi(mdp, ro.features.random(mdp, 50), gap=0.5)
    >>> result.stop_reason, round(float(result.history.true_return[-1]))
    ('gap_reached', 1058)
    """
    if monotone not in ("pointwise", "mean"):
        raise InputError(f"monotone must be 'pointwise' or 'mean', not {monotone!r}.")
    name = "rpi" if monotone == "pointwise" else "rpi_mean"
    evaluator = _evaluator(name, mdp, features, norm, backend, constraints, time_limit, gap)
    loop = Loop(name, evaluator, _greedy_step)
    if gap is not None:
        budget = check_count(max_grown, "max_grown", 0)
        loop.growth = Growth(evaluator, check_positive(gap, "gap"), budget, jumps)
    return loop.run(initial_policy, start, max_iterations, callback, true_return)


def conservative_rpi(
    mdp: FiniteMDP,
    features: Any,
    norm: Norm | None = None,
    backend: str | Backend = "auto",
    *,
    initial_policy: Any = None,
    start: Any = None,
    constraints: Constraints | None = None,
    max_iterations: int = 100,
    time_limit: float | None = None,
    callback: Callback | None = None,
    true_return: bool = True,
) -> Result:
    """RPI that moves only part of the way to the greedy policy. The parameters are `rpi`'s.

    Policies are stochastic. Each row of the history has the `step_size`, and a `promised_gain`:
    the least by which the new policy's Q exceeds the estimate, on average over the pairs.

    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.chain_walk()
    >>> result = ro.conservative_rpi(mdp, ro.features.tabular(mdp), max_iterations=5)
    >>> bool((result.history.step_size[1:] < 1).all())
    True
    """
    name = "conservative_rpi"
    evaluator = _evaluator(name, mdp, features, norm, backend, constraints, time_limit)
    loop = Loop(name, evaluator, conservative_step)
    return loop.run(initial_policy, start, max_iterations, callback, true_return)


def _greedy_step(
    model: PairModel, f: Floats, policy: Policy, noise: float
) -> tuple[Policy, dict[str, float]]:
    return model.greedy(f, policy, noise), {}


def _evaluator(
    name: str,
    mdp: FiniteMDP,
    features: Any,
    norm: Norm | None,
    backend: str | Backend,
    constraints: Constraints | None,
    time_limit: float | None,
    gap: float | None = None,
) -> Evaluator:
    require_discounted(mdp, name.removesuffix("_mean"))
    seconds = np.inf if time_limit is None else check_positive(time_limit, "time_limit")
    deadline = time.perf_counter() + seconds
    if features is None and gap is None:
        raise InputError("Give features, such as features.tabular(mdp), or a gap to grow them to.")
    matrix = read_features(mdp, np.zeros((mdp.n_pairs, 0)) if features is None else features)
    norm = L1() if norm is None else norm
    if not isinstance(norm, Norm):
        raise InputError(
            f"norm must be L1(), LInf(), Lp(p), Nearest(p) or an instance of a subclass of Norm, "
            f"not {norm!r}."
        )
    floor = name != "rpi_mean"
    if not floor and norm.kind != "l1":
        raise InputError(f"monotone='mean' maximises a weighted mean, so it needs L1, not {norm}.")
    if constraints is not None:
        constraints = checked_constraints(constraints, matrix.shape[1])
    return Evaluator(mdp, matrix, norm.bind(mdp), backend, floor, constraints, deadline)
