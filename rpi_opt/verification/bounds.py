"""Checks of the bounds that an answer gives on its policy's value and on the optimum."""

import numpy as np

from rpi_opt.arrays import Floats
from rpi_opt.mdps import FiniteMDP
from rpi_opt.results import Certificate, Solution
from rpi_opt.verification.arithmetic import Optimum
from rpi_opt.verification.rational import Rational
from rpi_opt.verification.report import Ledger

POLICY_OUTSIDE = "the policy's value is worse than its bound."
OPTIMUM_OUTSIDE = "the optimum is better than its bound."


def in_rewards(mdp: FiniteMDP, certificate: Certificate) -> tuple[Floats, Floats]:
    """The floor under the policy's value, and the ceiling over the optimum."""
    lower, upper = certificate.lower.values, certificate.upper.values
    return (-upper, -lower) if mdp.minimise else (lower, upper)


def check_bounds(
    ledger: Ledger, optimum: Optimum, answer: Solution | Certificate, exact: bool, k: int | None
) -> None:
    """Check `answer` as bounds for the policy that `optimum` began from, at iteration `k`."""
    mdp, (policy, true) = ledger.mdp, optimum.first
    certificate = answer.certificate if isinstance(answer, Solution) else answer
    floor, ceiling = in_rewards(mdp, certificate)
    tolerance = max(true.rounding(ledger.tolerance), optimum.low.rounding(ledger.tolerance))
    optimum.cap(ceiling)
    if isinstance(answer, Solution):
        optimum.cap(values := mdp.signed(answer.values.values))
        least, bound = np.minimum(values, true.values), answer.error_bound
        room = optimum.margins(lambda best: bound - (np.maximum(values, best) - least), tolerance)
        ledger.over_states("distance to optimum", room, tolerance, k, "error_bound is too small.")
    ledger.over_states("certificate", true.values - floor, tolerance, k, POLICY_OUTSIDE)
    room = optimum.margins(lambda best: ceiling - best, tolerance)
    ledger.over_states("certificate", room, tolerance, k, OPTIMUM_OUTSIDE)
    other = (mdp.read_policy(certificate.policy).pairs != policy.pairs) & ~mdp.pairs.terminal
    if other.any():
        note = "the certificate names another action than the policy that it is for."
        ledger.over_states("certificate", np.where(other, -np.inf, 0.0), tolerance, k, note)
    if exact:
        model = Rational(mdp.pairs)
        below = -model.excess(floor, model.evaluate(policy))
        ledger.over_states("exact certificate", below, 0.0, k, POLICY_OUTSIDE)
        above = model.excess(ceiling, model.optimum(optimum.policy))
        ledger.over_states("exact certificate", above, 0.0, k, OPTIMUM_OUTSIDE)
