"""`verify`, and the check of a final certificate that every kind of answer shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, check_number
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Certificate, Result, Solution
from rpi_opt.verification import runs
from rpi_opt.verification.arithmetic import Dynamics, Optimum, Valued
from rpi_opt.verification.claims import Auditor
from rpi_opt.verification.exact import Rational, require_small
from rpi_opt.verification.report import NOT_MET, Ledger, Report
from rpi_opt.verification.tolerances import TOLERANCE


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
    ledger, dynamics = Ledger(mdp), Dynamics(mdp.pairs)
    # Damaged numbers are to fail their claims, not to raise warnings.
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(result, Solution | Certificate):
            _audit_bounds(ledger, dynamics, result, tolerance, exact)
            return ledger.report(f"{type(result).__name__} of {mdp}")
        if mdp.discount == 1:
            raise InputError("The theorems need a discount below 1, and this model's is 1.")
        if result is None:
            run = runs.of_sequence(mdp, dynamics, estimates, policies, features, l1)
        else:
            run = runs.of_result(mdp, result)
        auditor = Auditor(ledger, dynamics, run, tolerance)
        if result is not None:
            auditor.optimum.cap(_in_rewards(mdp, result.certificate)[1])
        last = auditor.audit()
        if result is None:
            ledger.remark("certificate", NOT_MET, "a sequence has none; certify makes one.")
        else:
            check = _Bounds(ledger, auditor.optimum, run.last_policy, last.true, tolerance, last.k)
            check.certificate(result.certificate, exact)
    return ledger.report(f"{run.name} on {mdp}, {last.k} iterations")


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


def _in_rewards(mdp: FiniteMDP, certificate: Certificate) -> tuple[Floats, Floats]:
    """The bound on the policy's value, and the bound on the optimum."""
    lower, upper = certificate.lower.values, certificate.upper.values
    return (-upper, -lower) if mdp.minimise else (lower, upper)


def _audit_bounds(
    ledger: Ledger,
    dynamics: Dynamics,
    answer: Solution | Certificate,
    tolerance: float,
    exact: bool,
) -> None:
    mdp = ledger.mdp
    certificate = answer.certificate if isinstance(answer, Solution) else answer
    policy = mdp.read_policy(answer.policy)
    optimum = Optimum(dynamics, policy)
    optimum.cap(_in_rewards(mdp, certificate)[1])
    check = _Bounds(ledger, optimum, policy, dynamics.evaluate(policy), tolerance, None)
    if isinstance(answer, Solution):
        values = mdp.signed(answer.values.values)
        optimum.cap(values)
        check.error_bound(values, answer.error_bound)
    check.certificate(certificate, exact)


class _Bounds:
    """Checks bounds on the value of one policy, and on the optimum."""

    def __init__(
        self,
        ledger: Ledger,
        optimum: Optimum,
        policy: Policy,
        true: Valued,
        tolerance: float,
        iteration: int | None,
    ) -> None:
        self.ledger, self.optimum, self.policy, self.true = ledger, optimum, policy, true
        self.iteration = iteration
        self.tolerance = tolerance * max(
            true.size * true.horizon, optimum.low.size * optimum.low.horizon
        )

    def certificate(self, certificate: Certificate, exact: bool) -> None:
        mdp = self.ledger.mdp
        floor, top = _in_rewards(mdp, certificate)
        self._enter("certificate", self.true.values - floor, _POLICY_OUTSIDE)
        room = self.optimum.margins(lambda best: top - best, self.tolerance)
        self._enter("certificate", room, _OPTIMUM_OUTSIDE)
        other = (
            mdp.read_policy(certificate.policy).pairs != self.policy.pairs
        ) & ~mdp.pairs.terminal
        if other.any():
            note = "the certificate names another action than the policy that it is for."
            self._enter("certificate", np.where(other, -np.inf, 0.0), note)
        if exact:
            model = Rational(mdp.pairs)
            below = -model.excess(floor, model.evaluate(self.policy))
            above = model.excess(top, model.optimum(self.optimum.policy))
            for room, note in (below, _POLICY_OUTSIDE), (above, _OPTIMUM_OUTSIDE):
                self.ledger.over_states("exact certificate", room, 0.0, self.iteration, note)

    def error_bound(self, values: Floats, bound: float) -> None:
        """`values`, the policy's value and the optimum are all within `bound` of each other."""
        least, note = np.minimum(values, self.true.values), "error_bound is too small."
        room = self.optimum.margins(
            lambda best: bound - (np.maximum(values, best) - least), self.tolerance
        )
        self._enter("distance to optimum", room, note)

    def _enter(self, claim: str, margins: Floats, note: str) -> None:
        self.ledger.over_states(claim, margins, self.tolerance, self.iteration, note)


_POLICY_OUTSIDE = "the policy's value is worse than its bound."
_OPTIMUM_OUTSIDE = "the optimum is better than its bound."
