"""`verify`: reading what it is given, and choosing the checks that apply."""

from typing import Any

import numpy as np

from rpi_opt.arrays import check_number, largest
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.results import Certificate, Result, Solution
from rpi_opt.results.factored.records import FactoredCertificate, FactoredResult
from rpi_opt.verification.arithmetic import TOLERANCE, Dynamics
from rpi_opt.verification.bounds import check_answer, check_bounds, floor_and_ceiling
from rpi_opt.verification.factored import verify_factored
from rpi_opt.verification.optimum import Optimum
from rpi_opt.verification.rational import require_small
from rpi_opt.verification.report import NOT_MET, Ledger, Report
from rpi_opt.verification.runs import iterates
from rpi_opt.verification.runs.claims import Auditor
from rpi_opt.verification.runs.domain import Domain
from rpi_opt.verification.runs.stopping import check_stop


def verify(
    mdp: FiniteMDP | FactoredMDP,
    result: Any = None,
    *,
    estimates: Any = None,
    policies: Any = None,
    features: Any = None,
    l1: Any = None,
    exact: bool = False,
    tolerance: float = TOLERANCE,
) -> Report:
    """Check a run against the theorems, from the model and the stored iterates alone.

    The report prints as a table, and its `passed` says that no claim failed.

    Parameters
    ----------
    mdp : FiniteMDP or FactoredMDP
        The model to judge by. The one stored in `result` is not trusted.
    result : Result, Solution or Certificate, optional
        Of the last two, the bounds are checked, under any criterion. States and actions are
        matched with those of `mdp` by label. A large factored model is only searched.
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
    if not isinstance(mdp, FiniteMDP | FactoredMDP):
        raise InputError(
            f"verify needs a FactoredMDP or a FiniteMDP first, not a {type(mdp).__name__}."
        )
    tolerance = check_number(tolerance, "tolerance", TOLERANCE, 1)
    if result is None and estimates is None:
        raise InputError("verify needs a result, or estimates.")
    if result is not None and any(x is not None for x in (estimates, policies, features, l1)):
        raise InputError("Give a result, or estimates with their policies and features.")
    if isinstance(mdp, FactoredMDP) != isinstance(result, FactoredResult | FactoredCertificate):
        raise InputError("A FactoredMDP and the answers for it can be verified only together.")
    if isinstance(mdp, FactoredMDP):
        return verify_factored(mdp, result, exact, tolerance)
    if result is not None:
        _require_same_labels(mdp, result)
    if exact and result is None:
        raise InputError("Exact mode decides a certificate, and a sequence has none. See certify.")
    if exact:
        require_small(mdp.pairs, "time" in result.policy.dims)
    ledger = Ledger(mdp, tolerance)
    # Damaged numbers are to fail their claims, not to raise warnings.
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(result, Solution | Certificate):
            check_answer(ledger, result, exact)
            return ledger.report(f"{type(result).__name__} of {mdp}")
        if mdp.discount == 1:
            raise InputError("The theorems need a discount below 1, and this model's is 1.")
        if result is not None:
            return _check_result(ledger, iterates.in_order_of(mdp, result), exact)
        dynamics = Dynamics(mdp.pairs)
        run = iterates.of_sequence(mdp, Domain(dynamics), estimates, policies, features, l1)
        last, _ = Auditor(ledger, Optimum(dynamics, run.policy(len(run.rows) - 1)), run).audit()
    ledger.remark("certificate", NOT_MET, "a sequence has none; certify makes one.")
    return ledger.report(f"your sequence on {mdp}, {last.k} iterations")


def _check_result(ledger: Ledger, result: Result, exact: bool) -> Report:
    mdp = ledger.mdp
    domain = Domain(Dynamics(mdp.pairs), of_states=result.state_values is not None)
    run = iterates.of_result(mdp, domain, result)
    optimum = Optimum(domain.dynamics, run.policy(len(run.rows) - 1))
    optimum.cap(floor_and_ceiling(mdp, result.certificate)[1])
    last, before = Auditor(ledger, optimum, run).audit()
    check_bounds(ledger, optimum, result.certificate, exact, last.k)
    check_stop(ledger, result, run, last, before)
    if domain.of_states:
        q_values = domain.q_values(last.f)
        miss = -np.abs(Domain(domain.dynamics).in_rewards(mdp, result.pair_values) - q_values)
        allowed = last.step_tolerance + ledger.tolerance * largest(q_values)
        ledger.over("record", miss, allowed, last.k, "q_values are not r + γPv.")
    return ledger.report(f"{result.algorithm} on {mdp}, {last.k} iterations")


def _require_same_labels(mdp: FiniteMDP, result: Any) -> None:
    if not isinstance(result, Result | Solution | Certificate):
        raise InputError(
            f"verify takes a Result, a Solution or a Certificate, not a {type(result).__name__}. "
            "Pass a sequence of your own as estimates=."
        )
    states = result.policy.indexes["state"]
    if len(states) != mdp.n_states or (mdp.states.get_indexer(states) < 0).any():
        raise InputError(f"The result has other states than {mdp}.")
    if isinstance(result, Certificate) and "time" in result.policy.dims:
        raise InputError("A certificate over time depends on `final`. Pass the whole solution.")
    if getattr(result, "bias", None) is not None and mdp.discount < 1:
        raise InputError(f"A long-run average needs a model of discount 1, not {mdp}.")
