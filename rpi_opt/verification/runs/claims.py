"""The claims about a run, checked one iterate at a time.

Iterate k is judged by its own size, never by that of the start or of the rewards. The solver's
error is not allowed to the claims on which safety rests.
"""

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.verification.optimum import Optimum
from rpi_opt.verification.report import NOT_CHECKED, NOT_MET, PASS, Ledger
from rpi_opt.verification.runs import constrained, projection
from rpi_opt.verification.runs.iterates import Iterate, Run
from rpi_opt.verification.runs.projection import STEP_ACCURACY
from rpi_opt.verification.runs.span import Span


class Auditor:
    """Checks a run's claims, and enters each margin in the ledger."""

    def __init__(self, ledger: Ledger, optimum: Optimum, run: Run) -> None:
        self.ledger, self.optimum, self.run = ledger, optimum, run
        self.domain, self.dynamics = run.domain, optimum.dynamics
        self.mdp, self.model, self.tolerance = ledger.mdp, ledger.mdp.pairs, ledger.tolerance

    def audit(self) -> tuple[Iterate, Iterate | None]:
        """Check every iterate, holding two at a time. Returns the last, and the one before."""
        last = before = None
        for k in range(len(self.run.rows)):
            now = Iterate(self.run, k, last, self.tolerance)
            self._membership(now)
            self._safety(now, now, now.residual)
            self._distance(now)
            self._record(now, last)
            if last is not None:
                between = now.value_tolerance + last.value_tolerance
                between += now.solver_error * self.dynamics.compounding
                self._monotonicity(now, last, between)
                self._improvement(now, last, now.step_tolerance + now.solver_error)
                if now.evaluates:
                    self._safety(now, last, now.slack)
                    self._optimality(now, last, between)
            before, last = last, now
        assert last is not None
        self._tight_coordinate(last)
        for claim in ("monotonicity", "greedy step", "policy iteration", "l1 projection"):
            self.ledger.remark(claim, NOT_MET, "the run took no step that it applies to.")
        return last, before

    def _columns(self, now: Iterate, span: Span) -> int:
        """How many of the span's columns the class had."""
        return span.given + int(np.nan_to_num(now.row.get("grown", span.width - span.given)))

    def _membership(self, now: Iterate) -> None:
        ledger, run, span = self.ledger, self.run, self.run.span
        if span is None:
            ledger.remark("membership", NOT_MET, "no features were given.")
            return
        too_early = np.arange(span.width) >= self._columns(now, span)
        if now.k in run.stored or run.weights[now.k, too_early].any():
            outside = now.f - span @ np.where(too_early, 0.0, run.weights[now.k])
            ledger.over("membership", -np.abs(outside), now.step_tolerance, now.k)
        if run.constrained and run.constraints is None:
            ledger.remark("membership", PASS, f"of the span only, since {_NOT_SAVED}")
        elif run.constrained:
            weights = self.mdp.signed(run.weights[now.k, 1 : span.given])
            for number, broken in enumerate(constrained.violations(run.constraints, weights)):
                allowed = STEP_ACCURACY * max(largest(weights), 1.0)
                ledger.add("membership", -broken, allowed, now.k, f"constraint {number}")

    def _safety(self, now: Iterate, chooser: Iterate, residual: Floats) -> None:
        """T_μ f ≥ f and Q_μ ≥ f, for the f of `now` and the μ of `chooser`."""
        self.ledger.over("feasibility", residual, now.step_tolerance, now.k)
        tolerance = max(now.value_tolerance, chooser.true.rounding(self.tolerance))
        self.ledger.over("lower bound", chooser.target - now.f, tolerance, now.k)

    def _monotonicity(self, now: Iterate, last: Iterate, tolerance: float) -> None:
        rise = now.f - last.f
        if self.run.pointwise:
            self.ledger.over("monotonicity", rise, tolerance, now.k)
        else:
            self.ledger.add("monotonicity", self.run.mean @ rise, tolerance, now.k, "the mean")

    def _improvement(self, now: Iterate, last: Iterate, tolerance: float) -> None:
        """The policy is greedy, or for Conservative RPI the stated mixture with the last one."""
        dynamics, ledger, f, row = self.dynamics, self.ledger, now.f, now.row
        q_values = self.domain.q_values(f)
        own, best = dynamics.mean(q_values, now.policy), dynamics.best(q_values)
        if not self.run.conservative:
            ledger.over("greedy step", own - best, tolerance, now.k)
            return
        share, before = row.get("step_size", np.nan), last.policy
        due = share * best + (1 - share) * dynamics.mean(q_values, before)
        ledger.over("greedy step", -np.abs(own - due), tolerance, now.k)
        kept = (1 - share) * dynamics.choices(before)
        dropped = (kept - dynamics.choices(now.policy)).max(axis=1).toarray().ravel()
        ledger.over("greedy step", -dropped.clip(min=0) * largest(f), tolerance, now.k)
        gain = (now.target - f) @ self.domain.live / max(self.domain.live.sum(), 1)
        margin = gain - row.get("promised_gain", np.nan)
        ledger.add("promised gain", margin, now.value_tolerance, now.k, "the mean")

    def _distance(self, now: Iterate) -> None:
        """Q* − Q_μ ≤ ‖T f − f‖ / (1 − γ)."""
        dynamics = self.dynamics
        ceiling = now.target + largest(now.best_residual) * dynamics.compounding
        tolerance = now.value_tolerance + now.step_tolerance * dynamics.compounding
        for policy in now.policy, None:
            self.optimum.cap(self.domain.values(now.f, policy))
        room = self.optimum.margins(lambda best: ceiling - self.domain.of_values(best), tolerance)
        self.ledger.over("distance to optimum", room, tolerance, now.k)

    def _record(self, now: Iterate, last: Iterate | None) -> None:
        """The history's numbers are those of its iterates, and its bounds hold."""
        if not (row := now.row):
            return
        mdp, optimum, true, sign = self.mdp, self.optimum, now.true, self.mdp.sign
        # An episode may start in a terminal state, whose value the history's means include.
        rounding = self.tolerance * (self.model.initial @ np.abs(mdp.terminal_rewards))
        allowed = rounding + max(v.rounding(self.tolerance) for v in (true, optimum.low))

        def mean(values: Floats) -> Floats:
            return self.model.initial @ (values + mdp.terminal_rewards)

        before, step = last or now, now.step_tolerance
        fall = (before.f - now.f).max(initial=0.0)
        worked_out = {
            "estimate": (sign * mean(self.domain.values(now.f, now.policy)), step + rounding),
            "bellman_violation": ((-now.slack).max(initial=0.0), step),
            "monotone_violation": (fall, step + before.step_tolerance),
        }
        if not np.isnan(row["true_return"]):
            worked_out["true_return"] = sign * mean(true.values), allowed
        for name, (number, tolerance) in worked_out.items():
            self.ledger.add("record", -abs(row[name] - number), tolerance, now.k, name)

        floor, ceiling = ("upper", "lower") if mdp.minimise else ("lower", "upper")
        margins = {
            floor: mean(true.values) - sign * row[floor],
            ceiling: optimum.margins(lambda best: sign * row[ceiling] - mean(best), allowed),
            "gap": optimum.margins(lambda best: row["gap"] - (best - true.values).max(), allowed),
        }
        for name, margin in margins.items():
            self.ledger.add("certificate", margin, allowed, now.k, f"history's {name}")

    def _optimality(self, now: Iterate, last: Iterate, tolerance: float) -> None:
        """What follows from an evaluation step being the best that the class allows."""
        ledger, run, f = self.ledger, self.run, now.f
        if run.span is None or not run.strictly_monotone:
            ledger.remark("policy iteration", NOT_MET, _NO_NORM)
            ledger.remark("l1 projection", NOT_MET, _NO_L1)
            return
        headroom, columns = last.target - f, self._columns(now, run.span)
        if not run.constrained and run.span.is_tabular(columns):
            ledger.over("policy iteration", -np.abs(headroom), tolerance, now.k)
        else:
            ledger.remark("policy iteration", NOT_MET, "the class is not tabular.")
        if not run.l1:
            ledger.remark("l1 projection", NOT_MET, _NO_L1)
            return
        slack = np.concatenate([now.slack, f - last.f]) if run.pointwise else now.slack
        if not np.isfinite(slack).all():  # other claims have failed on it
            return
        slack = slack - run.rebuilding[now.k] - run.rebuilding[last.k]
        step = projection.Step(last.policy, columns, run.mean, headroom, slack)
        found = projection.shortfall(self.domain, run.span, step, tolerance)
        # The best step in the whole span is also the best within any constraints that it meets.
        if run.constrained and (found is None or found[0] > tolerance):
            if run.constraints is None:
                ledger.remark("l1 projection", NOT_CHECKED, _NOT_SAVED)
                return
            own = run.constraints, run.weights[now.k, 1 : run.span.given], self.mdp.sign
            found = constrained.shortfall(self.domain, run.span, step, tolerance, *own)
        if found is None:
            note = f"iteration {now.k} is too large or too ill-conditioned to decide."
            ledger.remark("l1 projection", NOT_CHECKED, note)
        else:
            place = "the mean" if found[1] is None else ledger.place(found[1], len(f))
            note = "a feasible point is nearer to the policy's value, most of all at that place."
            ledger.add("l1 projection", -found[0], tolerance, now.k, place, note)

    def _tight_coordinate(self, last: Iterate) -> None:
        """At the limit T f = f somewhere. The class has a constant, so it has points just above."""
        run, claim = self.run, "tight coordinate"
        if not run.strictly_monotone:
            self.ledger.remark(claim, NOT_MET, _NO_NORM)
        elif not run.converged:
            self.ledger.remark(claim, NOT_MET, "the run stopped before its limit.")
        elif last.policy.probabilities is not None:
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
