"""`verify`: reading what it is given, and choosing the checks that apply."""

from __future__ import annotations

from typing import Any

import numpy as np

from rpi_opt.arrays import check_number
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.results import Certificate, Result, Solution
from rpi_opt.verification.arithmetic import TOLERANCE, Dynamics, Optimum
from rpi_opt.verification.bounds import check_bounds, in_rewards
from rpi_opt.verification.rational import require_small
from rpi_opt.verification.report import NOT_MET, Ledger, Report
from rpi_opt.verification.runs import iterates
from rpi_opt.verification.runs.claims import Auditor


def verify(
    mdp: FiniteMDP,
    result: Result | Solution | Certificate | None = None,
    *,
    estimates: Any = None,
    policies: Any = None,
    features: Any = None,
    l1: Any = None,
    exact: bool = False,
    tolerance: float = TOLERANCE,
) -> Report:
    """Check a run against the theorems, from the model and the stored iterates alone.

    Parameters
    ----------
    mdp : FiniteMDP
        The model to judge by. The one stored in `result` is not trusted.
    result : Result, Solution or Certificate, optional
        Of the last two, only the bounds are checked.
    estimates : sequence of (S, A) tables, optional
        In place of `result`: f_0, f_1, ... from any algorithm. Costs for a cost model.
    policies : sequence of policies, optional
        One for each estimate, in any form that `FiniteMDP.evaluate` takes. The first goes with the
        start, and each later one was chosen from its estimate. Greedy by default.
    features : (S, A, d) or (n_pairs, d), optional
        With a constant, they span the class that `estimates` should belong to.
    l1 : True or (S, A) positive weights, optional
        Claims that each of `estimates` maximised this ℓ1 norm over the class.
    exact : bool
        Also decide the certificate in rational arithmetic. It takes up to 64 states.
    tolerance : float
        The rounding allowed, relative to each iterate's largest magnitude. Raise it for
        estimates that were computed in single precision or by a loose solver.

    Returns
    -------
    Report
        It prints as a table. `passed` says that no claim failed.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> ro.verify(mdp, ro.solve(mdp), exact=True).passed
    True
    >>> report = ro.verify(mdp, estimates=[np.zeros((3, 2)), np.full((3, 2), 30.0)])
    >>> report["lower bound"].status, report["lower bound"].where
    ('fail', "iteration 1, state 0, action 'cut'")
    """
    if not isinstance(mdp, FiniteMDP):
        raise InputError(f"verify needs a FiniteMDP first, not a {type(mdp).__name__}.")
    tolerance = check_number(tolerance, "tolerance", TOLERANCE, 1)
    if result is None and estimates is None:
        raise InputError("verify needs a result, or estimates.")
    if result is not None:
        if any(given is not None for given in (estimates, policies, features, l1)):
            raise InputError("Give a result, or estimates with their policies and features.")
        _require_same_pairs(mdp, result)
    if exact and result is None:
        raise InputError("Exact mode decides a certificate, and a sequence has none. See certify.")
    if exact:
        require_small(mdp.pairs)
    ledger, dynamics = Ledger(mdp, tolerance), Dynamics(mdp.pairs)
    # Damaged numbers are to fail their claims, not to raise warnings.
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(result, Solution | Certificate):
            optimum = Optimum(dynamics, mdp.read_policy(result.policy))
            check_bounds(ledger, optimum, result, exact, None)
            return ledger.report(f"{type(result).__name__} of {mdp}")
        if mdp.discount == 1:
            raise InputError("The theorems need a discount below 1, and this model's is 1.")
        if result is None:
            run = iterates.of_sequence(mdp, dynamics, estimates, policies, features, l1)
        else:
            run = iterates.of_result(mdp, result)
        optimum = Optimum(dynamics, run.last_policy)
        if result is not None:
            optimum.cap(in_rewards(mdp, result.certificate)[1])
        last = Auditor(ledger, optimum, run).audit()
        if result is None:
            ledger.remark("certificate", NOT_MET, "a sequence has none; certify makes one.")
        else:
            check_bounds(ledger, optimum, result.certificate, exact, last)
    return ledger.report(f"{run.name} on {mdp}, {last} iterations")


def _require_same_pairs(mdp: FiniteMDP, result: Any) -> None:
    if isinstance(result, Certificate):
        same = result.lower.indexes["state"].equals(mdp.states)
    elif isinstance(result, Result | Solution):
        other = result.mdp
        same = other.states.equals(mdp.states) and other.actions.equals(mdp.actions)
        same &= np.array_equal(other.pairs.state, mdp.pairs.state)
        same &= np.array_equal(other.pairs.action, mdp.pairs.action)
    else:
        raise InputError(
            f"verify takes a Result, a Solution or a Certificate, not a {type(result).__name__}. "
            "Pass a sequence of your own as estimates=."
        )
    if not same:
        raise InputError(f"The result has other states, actions or feasible pairs than {mdp}.")
