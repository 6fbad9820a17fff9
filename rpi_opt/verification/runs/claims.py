"""The claims about a run, checked one iterate at a time.

Iterate k is judged by its own size, never by that of the start or of the rewards. The solver's
error is not allowed to the claims on which safety rests.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.verification.arithmetic import PolicyValue
from rpi_opt.verification.optimum import Optimum
from rpi_opt.verification.report import NOT_CHECKED, NOT_MET, PASS, Ledger
from rpi_opt.verification.runs import constrained, projection
from rpi_opt.verification.runs.iterates import Iterate, Run
from rpi_opt.verification.runs.projection import STEP_ACCURACY


@dataclass(frozen=True, eq=False)
class Measured:
    """An iterate f with policy μ, and what the model makes of them."""

    k: int
    iterate: Iterate
    values: Floats
    """(S,) f under μ."""
    residual: Floats
    """T_μ f − f."""
    best_residual: Floats
    """T f − f."""
    true: PolicyValue
    target: Floats
    """Q_μ, or V_μ if f is over the states."""
    solver_error: float
    """How far the step to f may be from the best one, before that compounds."""
    step_tolerance: float
    """The tolerance for one step of arithmetic on f."""
    value_tolerance: float
    """The tolerance for comparing f with a policy's value."""


class Auditor:
    """Checks a run's claims, and enters each margin in the ledger."""

    def __init__(self, ledger: Ledger, optimum: Optimum, run: Run) -> None:
        self.ledger, self.optimum, self.run = ledger, optimum, run
        self.domain, self.dynamics = run.domain, optimum.dynamics
        self.mdp, self.model, self.tolerance = ledger.mdp, ledger.mdp.pairs, ledger.tolerance

    def audit(self) -> tuple[Measured, Measured | None]:
        """Check every iterate, holding two at a time. Returns the last, and the one before."""
        last = before = None
        for k, iterate in enumerate(self.run.iterates):
            now = self._measure(k, iterate, last)
            self._membership(now)
            self._safety(now, now)
            self._distance(now)
            self._record(now, last)
            if last is not None:
                between = now.value_tolerance + last.value_tolerance
                between += now.solver_error * self.dynamics.compounding
                self._monotonicity(now, last, between)
                self._improvement(now, last, now.step_tolerance + now.solver_error)
                if iterate.step != "jump":
                    self._safety(now, last)
                    self._optimality(now, last, between)
            before, last = last, now
        assert last is not None
        self._tight_coordinate(last)
        for claim in ("monotonicity", "greedy step", "policy iteration", "l1 projection"):
            self.ledger.remark(claim, NOT_MET, "the run took no step that it applies to.")
        return last, before

    def _measure(self, k: int, iterate: Iterate, last: Measured | None) -> Measured:
        dynamics, domain, f, policy = self.dynamics, self.domain, iterate.values, iterate.policy
        if last is not None and policy.same_as(last.iterate.policy):
            true, target = last.true, last.target
        else:
            true = dynamics.evaluate(policy)
            target = domain.of_values(true.values)
        # Where the answer is 0, f is the solver's noise less a correction, and rounds like them.
        error = 0.0 if last is None else STEP_ACCURACY * last.residual.max(initial=0.0)
        values, size = domain.values(f, policy), max(largest(f), error)
        self.optimum.cap(values)
        residuals = domain.bellman(f, policy) - f, domain.bellman(f) - f
        in_step = self.tolerance * size + iterate.rebuilding
        in_value = self.tolerance * max(size, true.size) * dynamics.compounding + iterate.rebuilding
        return Measured(k, iterate, values, *residuals, true, target, error, in_step, in_value)

    def _membership(self, now: Measured) -> None:
        ledger, run, iterate = self.ledger, self.run, now.iterate
        if run.span is None:
            ledger.remark("membership", NOT_MET, "no features were given.")
            return
        if iterate.outside is not None:
            ledger.over("membership", -np.abs(iterate.outside), now.step_tolerance, now.k)
        if run.constrained and run.constraints is None:
            ledger.remark("membership", PASS, f"of the span only, since {_NOT_SAVED}")
        elif run.constrained:
            weights = run.span.on_given(iterate.weights)
            for number, broken in enumerate(constrained.violations(run.constraints, weights)):
                allowed = STEP_ACCURACY * max(largest(weights), 1.0)
                ledger.add("membership", -broken, allowed, now.k, f"constraint {number}")

    def _safety(self, now: Measured, chooser: Measured) -> None:
        """T_μ f ≥ f and Q_μ ≥ f, for the f of `now` and the μ of `chooser`."""
        f = now.iterate.values
        residual = now.residual if chooser is now else self._slack(now, chooser)
        self.ledger.over("feasibility", residual, now.step_tolerance, now.k)
        tolerance = max(now.value_tolerance, chooser.true.rounding(self.tolerance))
        self.ledger.over("lower bound", chooser.target - f, tolerance, now.k)

    def _slack(self, now: Measured, last: Measured) -> Floats:
        """T_μ f − f, for the policy that the step evaluated."""
        f = now.iterate.values
        return self.domain.bellman(f, last.iterate.policy) - f

    def _monotonicity(self, now: Measured, last: Measured, tolerance: float) -> None:
        rise = now.iterate.values - last.iterate.values
        if self.run.pointwise:
            self.ledger.over("monotonicity", rise, tolerance, now.k)
        else:
            self.ledger.add("monotonicity", self.run.weights @ rise, tolerance, now.k, "the mean")

    def _improvement(self, now: Measured, last: Measured, tolerance: float) -> None:
        """The policy is greedy, or for Conservative RPI the stated mixture with the last one."""
        dynamics, ledger, f, row = self.dynamics, self.ledger, now.iterate.values, now.iterate.row
        q_values = self.domain.q_values(f)
        own, best = dynamics.mean(q_values, now.iterate.policy), dynamics.best(q_values)
        if not self.run.conservative:
            ledger.over("greedy step", own - best, tolerance, now.k)
            return
        share, before = row.get("step_size", np.nan), last.iterate.policy
        due = share * best + (1 - share) * dynamics.mean(q_values, before)
        ledger.over("greedy step", -np.abs(own - due), tolerance, now.k)
        kept = (1 - share) * dynamics.choices(before)
        dropped = (kept - dynamics.choices(now.iterate.policy)).max(axis=1).toarray().ravel()
        ledger.over("greedy step", -dropped.clip(min=0) * largest(f), tolerance, now.k)
        gain = (now.target - f) @ self.domain.live / max(self.domain.live.sum(), 1)
        margin = gain - row.get("promised_gain", np.nan)
        ledger.add("promised gain", margin, now.value_tolerance, now.k, "the mean")

    def _distance(self, now: Measured) -> None:
        """Q* − Q_μ ≤ ‖T f − f‖ / (1 − γ)."""
        dynamics = self.dynamics
        ceiling = now.target + largest(now.best_residual) * dynamics.compounding
        tolerance = now.value_tolerance + now.step_tolerance * dynamics.compounding
        self.optimum.cap(self.domain.values(now.iterate.values))
        room = self.optimum.margins(lambda best: ceiling - self.domain.of_values(best), tolerance)
        self.ledger.over("distance to optimum", room, tolerance, now.k)

    def _record(self, now: Measured, last: Measured | None) -> None:
        """The history's numbers are those of its iterates, and its bounds hold."""
        ledger, row, f = self.ledger, now.iterate.row, now.iterate.values
        if not row:
            return
        initial, sign, true = self.model.initial, self.mdp.sign, now.true
        # An episode may start in a terminal state, whose value the history's means include.
        ended = initial @ self.mdp.terminal_rewards
        rounding = self.tolerance * (initial @ np.abs(self.mdp.terminal_rewards))
        evaluated = last is not None and now.iterate.step == "evaluate"
        slack = self._slack(now, last) if last and evaluated else now.residual
        fall = (last.iterate.values - f).max(initial=0.0) if last else 0.0
        allowed = rounding + max(v.rounding(self.tolerance) for v in (true, self.optimum.low))
        worked_out = {
            "estimate": (sign * (initial @ now.values + ended), now.step_tolerance + rounding),
            "bellman_violation": ((-slack).max(initial=0.0), now.step_tolerance),
            "monotone_violation": (
                fall,
                now.step_tolerance + (last.step_tolerance if last else 0.0),
            ),
        }
        if not np.isnan(row["true_return"]):
            worked_out["true_return"] = sign * (initial @ true.values + ended), allowed
        for name, (number, tolerance) in worked_out.items():
            ledger.add("record", -abs(row[name] - number), tolerance, now.k, name)

        floor, top = ("upper", "lower") if self.mdp.minimise else ("lower", "upper")
        margins = {
            floor: initial @ true.values + ended - sign * row[floor],
            top: self.optimum.margins(
                lambda best: sign * row[top] - ended - initial @ best, allowed
            ),
            "gap": self.optimum.margins(
                lambda best: row["gap"] - (best - true.values).max(), allowed
            ),
        }
        for name, margin in margins.items():
            ledger.add("certificate", margin, allowed, now.k, f"history's {name}")

    def _optimality(self, now: Measured, last: Measured, tolerance: float) -> None:
        """What follows from an evaluation step being the best that the class allows."""
        ledger, run, f = self.ledger, self.run, now.iterate.values
        if run.span is None or not run.strictly_monotone:
            ledger.remark("policy iteration", NOT_MET, _NO_NORM)
            ledger.remark("l1 projection", NOT_MET, _NO_L1)
            return
        headroom = last.target - f
        if not run.constrained and run.span.is_tabular(now.iterate.columns):
            ledger.over("policy iteration", -np.abs(headroom), tolerance, now.k)
        else:
            ledger.remark("policy iteration", NOT_MET, "the class is not tabular.")
        if not run.l1:
            ledger.remark("l1 projection", NOT_MET, _NO_L1)
            return
        slack = self._slack(now, last)
        if run.pointwise:
            slack = np.concatenate([slack, f - last.iterate.values])
        if not np.isfinite(slack).all():  # other claims have failed on it
            return
        rebuilding = now.iterate.rebuilding + last.iterate.rebuilding
        step = projection.Step(
            last.iterate.policy, now.iterate.columns, run.weights, headroom, slack - rebuilding
        )
        found = projection.shortfall(self.domain, run.span, step, tolerance)
        # The best step in the whole span is also the best within any constraints that it meets.
        if run.constrained and (found is None or found[0] > tolerance):
            if run.constraints is None:
                ledger.remark("l1 projection", NOT_CHECKED, _NOT_SAVED)
                return
            own = run.constraints, run.span.on_given(now.iterate.weights), self.mdp.sign
            found = constrained.shortfall(self.domain, run.span, step, tolerance, *own)
        if found is None:
            note = f"iteration {now.k} is too large or too ill-conditioned to decide."
            ledger.remark("l1 projection", NOT_CHECKED, note)
        else:
            place = "the mean" if found[1] is None else ledger.place(found[1], len(f))
            note = "a feasible point is nearer to the policy's value, most of all at that place."
            ledger.add("l1 projection", -found[0], tolerance, now.k, place, note)

    def _tight_coordinate(self, last: Measured) -> None:
        """At the limit T f = f somewhere. The class has a constant, so it has points just above."""
        run, claim = self.run, "tight coordinate"
        if not run.strictly_monotone:
            self.ledger.remark(claim, NOT_MET, _NO_NORM)
        elif not run.converged:
            self.ledger.remark(claim, NOT_MET, "the run stopped before its limit.")
        elif last.iterate.policy.probabilities is not None:
            self.ledger.remark(claim, NOT_MET, "the last policy is not greedy.")
        else:
            # Raising f by c uses up (1 − γ) c of every row's slack, but c where the episode ends.
            compounding = self.dynamics.compounding if self.model.can_end else 1.0
            tolerance = (last.step_tolerance + last.solver_error) * compounding
            distances = np.abs(last.best_residual)
            least = int(np.where(self.domain.live, distances, np.inf).argmin())
            place = self.ledger.place(least, len(distances))
            self.ledger.add(claim, -distances[least], tolerance, last.k, place)


_NOT_SAVED = "constraints on the weights are not saved with a run."
_NO_NORM = "the steps do not claim to maximise a strictly monotone norm."
_NO_L1 = "the steps do not claim to maximise a positively weighted l1 norm."
