"""Reliable Policy Iteration and its variants, as users call them."""

from typing import Any, Literal

import numpy as np

from rpi_opt.arrays import check_count, check_positive
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import FeatureMatrix, read_features
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.results import Result
from rpi_opt.solvers.certificates import require_discounted
from rpi_opt.solvers.programs.backends.base import Backend, Constraints
from rpi_opt.solvers.programs.deadline import Deadline
from rpi_opt.solvers.rpi.listed.conservative import ConservativeProblem
from rpi_opt.solvers.rpi.listed.domains import Pairs, States
from rpi_opt.solvers.rpi.listed.growth import Growth
from rpi_opt.solvers.rpi.listed.norms import L1, Norm
from rpi_opt.solvers.rpi.listed.problem import ListedProblem
from rpi_opt.solvers.rpi.listed.recording import Recorder
from rpi_opt.solvers.rpi.listed.restrictions import Restrictions
from rpi_opt.solvers.rpi.loop import Callback, iterate


def rpi(
    mdp: FiniteMDP | FactoredMDP,
    features: Any = None,
    norm: Norm | None = None,
    backend: str | Backend = "auto",
    *,
    state_features: Any = None,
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
) -> Any:
    """Run Reliable Policy Iteration with linear features.

    Every estimate is a lower bound on Q of its policy, and never falls. For a cost model it is an
    upper bound, and never rises.

    Parameters
    ----------
    mdp : FiniteMDP or FactoredMDP
        With a discount below 1.
    features : (S, A, d), or (n_pairs, d) dense or sparse
        They may be dependent or badly scaled. A constant is added if they do not span one.
        Optional with `gap`. For a FactoredMDP, tuples of part names; by default we choose.
    norm : Norm, default L1()
    backend : str or Backend
        "auto", "daqp", "piqp", "highs", "cvxpy:SOLVER", or an instance. Only "auto" ever swaps.
    state_features : (S, k), optional
        Instead of `features`, for RPI on state values. Each estimate is then a bound on the
        policy's value, and the policy looks one step ahead with the model.
    initial_policy : optional
        In any form that `FiniteMDP.evaluate` takes. Uniform by default. For a FactoredMDP, a
        priority rule. By default one is fitted, and steps go on while they cost no earnings.
    start : float or (S, A), or (S,) with `state_features`, optional
        f_0, which must be in the class and satisfy T f ≥ f for the initial policy. The default is
        the constant min r / (1 − γ).
    gap : float, optional
        Grow features at each stall until the certificate is at most this wide in every state.
    max_grown : int
        The most features to grow. With `jumps`, the last is as long a jump as `gap` needs.
    jumps : bool
        Whether growth may take several sweeps of value iteration at once. If not, each grown
        feature is one residual T f − f.
    monotone : "pointwise" or "mean"
        "mean" drops f ≥ f_k. The lower bound stays, and only the weighted mean never falls.
    constraints : callable, optional
        From a cvxpy expression for the (d,) weights to a list of convex constraints on them.
    max_iterations : int
    time_limit : float, optional
        In seconds. As with Ctrl-C, the result is then the last iterate that was certified.
    callback : callable, optional
        Gets each row of the history, with "iteration", as a dict. Returning True stops the run.
    true_return : bool
        Whether to record each policy's return, which costs a linear solve or a simulation.

    Returns
    -------
    Result, or FactoredResult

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
    if isinstance(mdp, FactoredMDP):
        from rpi_opt.solvers.rpi.factored import entry as factored

        factored.refuse_listed_options(
            norm=norm is not None and not (isinstance(norm, L1) and norm.weights is None),
            state_features=state_features is not None,
            start=start is not None,
            gap=gap is not None,
            monotone=monotone != "pointwise",
            constraints=constraints is not None,
        )
        limits = max_iterations, time_limit, callback
        return factored.rpi(mdp, features, backend, initial_policy, *limits, true_return)
    require_discounted(mdp, "rpi")
    if state_features is not None and features is not None:
        raise InputError("Give features, of the pairs, or state_features, but not both.")
    deadline, pointwise = Deadline(time_limit), monotone == "pointwise"
    if features is None and gap is not None:
        features = np.zeros((mdp.n_pairs, 0))
    given = (Pairs(mdp), features) if state_features is None else (States(mdp), state_features)
    parts = _checked(*given, norm, constraints, true_return, deadline)
    listed = ListedProblem(*parts, backend, deadline, initial_policy, start, pointwise)
    problem: ListedProblem | Growth = listed
    if gap is not None:
        max_grown = check_count(max_grown, "max_grown", 0)
        problem = Growth(listed, check_positive(gap, "gap"), max_grown, jumps)
    stop = iterate(problem, max_iterations, deadline, callback)
    name = "rpi" if pointwise else "rpi_mean"
    return problem.result(name, stop, max_iterations)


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
    require_discounted(mdp, "conservative_rpi")
    deadline = Deadline(time_limit)
    parts = _checked(Pairs(mdp), features, norm, constraints, true_return, deadline)
    problem = ConservativeProblem(*parts, backend, deadline, initial_policy, start)
    stop = iterate(problem, max_iterations, deadline, callback)
    return problem.result("conservative_rpi", stop, max_iterations)


def _checked(
    domain: Pairs,
    features: Any,
    norm: Norm | None,
    constraints: Any,
    true_return: bool,
    deadline: Deadline,
) -> tuple[Recorder, FeatureMatrix, Norm, Restrictions | None]:
    if features is None:
        raise InputError("Give features, such as features.tabular(mdp), or a gap to grow them to.")
    mdp = domain.mdp
    matrix = read_features(mdp, features, domain.name)
    norm = L1() if norm is None else norm
    if not isinstance(norm, Norm):
        raise InputError(
            f"norm must be L1(), LInf(), Lp(p), Nearest(p) or an instance of a subclass of Norm, "
            f"not {norm!r}."
        )
    limits = None if constraints is None else Restrictions(constraints, matrix.shape[1], mdp.sign)
    norm = norm.bind(mdp, domain.name) if type(norm) is L1 else norm.bind(mdp)
    return Recorder(domain, matrix, true_return, deadline), matrix, norm, limits
