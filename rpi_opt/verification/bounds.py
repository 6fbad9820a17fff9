"""Checks of the bounds that an answer gives on its policy's value and on the optimum."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Certificate, Solution
from rpi_opt.verification.arithmetic import Dynamics
from rpi_opt.verification.optimum import OptimalGain, Optimum, OptimumByTime
from rpi_opt.verification.rational import Rational
from rpi_opt.verification.reachability import surely_reaching, sustainable
from rpi_opt.verification.report import NOT_CHECKED, Ledger

POLICY_OUTSIDE = "the policy's value is worse than its bound."
OPTIMUM_OUTSIDE = "the optimum is better than its bound."
TOO_SLOW = "some states take too long to leave for this to be decided in double precision."
# Where rounding could reach this share of the values, a pass would say nothing.
VACUOUS = 0.01


def in_rewards(mdp: FiniteMDP, values: Any, name: str, gain: bool = False) -> Floats:
    """Labelled (S,) or (horizon, S) values as rewards, where a terminal state's own is 0."""
    rewards = mdp.signed(mdp.labels.align(values, name, ["state"]).T)
    return rewards if gain else rewards - mdp.terminal_rewards


def floor_and_ceiling(mdp: FiniteMDP, certificate: Certificate, gain: bool = False) -> list[Floats]:
    """The bound on the policy's value, and the bound on the optimum."""
    bounds = certificate.lower, certificate.upper
    return [in_rewards(mdp, bound, "The certificate", gain) for bound in bounds[:: int(mdp.sign)]]


def check_answer(ledger: Ledger, answer: Solution | Certificate, exact: bool) -> None:
    """Check an answer of `solve`, under its criterion, or of `certify`."""
    mdp = ledger.mdp
    dynamics, policy = Dynamics(mdp.pairs), _read_policy(mdp, answer.policy)
    final, bias = getattr(answer, "final", None), getattr(answer, "bias", None)
    optimum: Optimum
    with _if_decidable(ledger, "certificate"):
        if final is not None:
            final = np.where(mdp.pairs.terminal, 0.0, in_rewards(mdp, final, "final"))
            optimum = OptimumByTime(dynamics, policy, final)
        elif bias is not None:
            optimum = OptimalGain(dynamics, policy, bias := in_rewards(mdp, bias, "bias"))
            with _if_decidable(ledger, "bias"):
                _check_bias(ledger, optimum, bias, answer.certificate.gap)  # type: ignore[union-attr]
        else:
            _check_dead_ends(ledger, optimum := Optimum(dynamics, policy))
        check_bounds(ledger, optimum, answer, exact, None)


@contextmanager
def _if_decidable(ledger: Ledger, claim: str) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        ledger.remark(claim, NOT_CHECKED, TOO_SLOW)


def check_bounds(
    ledger: Ledger, optimum: Optimum, answer: Solution | Certificate, exact: bool, k: int | None
) -> None:
    """Check `answer` as bounds for the policy that `optimum` began from, at iteration `k`."""
    mdp, (policy, true) = ledger.mdp, optimum.first
    certificate = answer.certificate if isinstance(answer, Solution) else answer
    floor, ceiling = floor_and_ceiling(mdp, certificate, gain := isinstance(optimum, OptimalGain))
    tolerance = max(true.rounding(ledger.tolerance), optimum.low.rounding(ledger.tolerance))
    if tolerance > VACUOUS * max(true.size, optimum.low.size):
        ledger.remark("certificate", NOT_CHECKED, TOO_SLOW)
    optimum.cap(ceiling)
    if isinstance(answer, Solution):
        optimum.cap(values := in_rewards(mdp, answer.values, "values", gain))
        least, bound = np.minimum(values, true.values), answer.error_bound
        room = optimum.margins(lambda v: bound - _excess(np.maximum(values, v), least), tolerance)
        ledger.over("distance to optimum", room, tolerance, k, "error_bound is too small.")
    ledger.over("certificate", _excess(true.values, floor), tolerance, k, POLICY_OUTSIDE)
    room = optimum.margins(lambda best: _excess(ceiling, best), tolerance)
    ledger.over("certificate", room, tolerance, k, OPTIMUM_OUTSIDE)
    other = (_read_policy(mdp, certificate.policy).pairs != policy.pairs) & ~mdp.pairs.terminal
    if other.any():
        note = "the certificate names another action than the policy that it is for."
        ledger.over("certificate", np.where(other, -np.inf, 0.0), tolerance, k, note)
    if exact:
        model = Rational(mdp.pairs)
        below = -model.excess(floor, model.evaluate(policy))
        ledger.over("exact certificate", below, 0.0, k, POLICY_OUTSIDE)
        above = model.excess(ceiling, model.optimum(optimum.policy))
        ledger.over("exact certificate", above, 0.0, k, OPTIMUM_OUTSIDE)


def _excess(above: Floats, below: Floats) -> Floats:
    """above − below, which is 0 where both are the same infinity."""
    return np.where(above == below, 0.0, above - below)


def _read_policy(mdp: FiniteMDP, policy: Any) -> Policy:
    if "time" not in policy.dims:
        return mdp.read_policy(policy)
    rows, needed = mdp.labels.align(policy, "policy", ["state"]).T, ~mdp.pairs.terminal
    return Policy(np.array([mdp.labels.find_pairs(row, "policy", needed) for row in rows]))


def _check_dead_ends(ledger: Ledger, optimum: Optimum) -> None:
    """No state loses for ever that need not. Policy iteration cannot tell one −∞ from another."""
    dynamics, model = optimum.dynamics, optimum.dynamics.model
    if (lost := np.isneginf(optimum.first[1].values)).any():
        free = sustainable(dynamics.moves, model.state, model.rewards == 0)
        goals = free | (model.transitions.ending[dynamics.row] > 0)
        if (lost := lost & surely_reaching(dynamics.moves, model.state, goals)).any():
            note = "the policy meets a dead end that another avoids."
            ledger.over("certificate", np.where(lost, -np.inf, 0.0), 0.0, None, note)


def _check_bias(ledger: Ledger, optimum: Optimum, bias: Floats, gap: float) -> None:
    """gain + bias = r + P bias under the policy, and the bias is 0 on average in the long run."""
    dynamics, (policy, gain) = optimum.dynamics, optimum.first
    residual = dynamics.mean(dynamics.backup(bias), policy) - bias - gain.values
    tolerance = gain.rounding(ledger.tolerance) + ledger.tolerance * largest(bias)
    note = "gain + bias is not r + P bias."
    ledger.over("bias", -np.abs(residual), tolerance + gap, None, note)
    mean = dynamics.long_run(policy, bias[dynamics.model.state])[0]
    tolerance += mean.rounding(ledger.tolerance)
    ledger.over("bias", -np.abs(mean.values), tolerance, None, "its long-run mean is not 0.")
    if tolerance > VACUOUS * max(gain.size, mean.size):
        ledger.remark("bias", NOT_CHECKED, TOO_SLOW)
