"""The claims about a run, checked one iterate at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.verification import constrained, projection
from rpi_opt.verification.arithmetic import Dynamics, Optimum, Valued
from rpi_opt.verification.report import NOT_CHECKED, NOT_MET, PASS, Ledger
from rpi_opt.verification.runs import Iterate, Run
from rpi_opt.verification.tolerances import STEP_ACCURACY


@dataclass(frozen=True, eq=False)
class Frame:
    """An iterate f with policy μ, and what the model makes of them."""

    k: int
    iterate: Iterate
    values: Floats
    """(S,) f under μ."""
    residual: Floats
    """T_μ f − f."""
    best_residual: Floats
    """T f − f."""
    true: Valued
    true_q: Floats
    """Q_μ."""
    noise: float
    """How far the step to f may be from the best one, before that compounds."""
    near: float
    """The tolerance for one step of arithmetic on f."""
    far: float
    """The tolerance for comparing f with a policy's value."""


class Auditor:
    """Checks a run's claims, and enters each margin in the ledger."""

    def __init__(self, ledger: Ledger, dynamics: Dynamics, run: Run, tolerance: float) -> None:
        self.ledger, self.dynamics, self.run, self.tolerance = ledger, dynamics, run, tolerance
        self.mdp, self.model = ledger.mdp, dynamics.model
        self.optimum = Optimum(dynamics, run.last_policy)

    def audit(self) -> Frame:
        """Check every iterate, holding two at a time. Returns the last."""
        last = None
        for k, iterate in enumerate(self.run.iterates):
            now = self._frame(k, iterate, last)
            self._membership(now)
            self._safety(now, now)
            self._distance(now)
            self._record(now, last)
            if last is not None:
                reach = now.far + last.far + now.noise * self.dynamics.horizon
                self._monotonicity(now, last, reach)
                self._improvement(now, last, now.near + now.noise)
                if iterate.step != "jump":
                    self._safety(now, last)
                    self._optimality(now, last, reach)
            last = now
        assert last is not None
        self._tight_coordinate(last)
        for claim in ("monotonicity", "greedy step", "policy iteration", "l1 projection"):
            self.ledger.remark(claim, NOT_MET, "the run took no step that it applies to.")
        return last

    def _frame(self, k: int, iterate: Iterate, last: Frame | None) -> Frame:
        dynamics, f, policy = self.dynamics, iterate.values, iterate.policy
        if last is not None and policy.same_as(last.iterate.policy):
            true, true_q = last.true, last.true_q
        else:
            true = dynamics.evaluate(policy)
            true_q = dynamics.backup(true.values)
        # Where the answer is 0, f is the solver's noise less a correction, and rounds like them.
        noise = 0.0 if last is None else STEP_ACCURACY * last.residual.max(initial=0.0)
        values, size = dynamics.mean(f, policy), max(largest(f), noise)
        self.optimum.cap(values)
        return Frame(
            k,
            iterate,
            values,
            dynamics.backup(values) - f,
            dynamics.backup(dynamics.best(f)) - f,
            true,
            true_q,
            noise=noise,
            near=self.tolerance * size + iterate.blur,
            far=self.tolerance * max(size, true.size) * dynamics.horizon + iterate.blur,
        )

    def _membership(self, now: Frame) -> None:
        ledger, run, iterate = self.ledger, self.run, now.iterate
        if run.span is None:
            ledger.remark("membership", NOT_MET, "no features were given.")
            return
        if iterate.outside is not None:
            ledger.over_pairs("membership", -np.abs(iterate.outside), now.near, now.k)
        if run.constrained and run.constraints is None:
            ledger.remark("membership", PASS, f"of the span only, since {_NOT_SAVED}")
        elif run.constrained:
            weights = run.span.on_given(iterate.weights)
            for number, broken in enumerate(constrained.violations(run.constraints, weights)):
                allowed = STEP_ACCURACY * max(largest(weights), 1.0)
                ledger.add("membership", -broken, allowed, now.k, f"constraint {number}")

    def _safety(self, now: Frame, chooser: Frame) -> None:
        """T_μ f ≥ f and Q_μ ≥ f, for the f of `now` and the μ of `chooser`."""
        f, dynamics = now.iterate.values, self.dynamics
        residual = now.residual if chooser is now else self._slack(now, chooser)
        self.ledger.over_pairs("feasibility", residual, now.near, now.k)
        far = max(now.far, self.tolerance * chooser.true.size * dynamics.horizon)
        self.ledger.over_pairs("lower bound", chooser.true_q - f, far, now.k)

    def _slack(self, now: Frame, last: Frame) -> Floats:
        """T_μ f − f, for the policy that the step evaluated."""
        f = now.iterate.values
        return self.dynamics.backup(self.dynamics.mean(f, last.iterate.policy)) - f

    def _monotonicity(self, now: Frame, last: Frame, tolerance: float) -> None:
        rise = now.iterate.values - last.iterate.values
        if self.run.algorithm == "rpi_mean":
            self.ledger.add("monotonicity", self.run.weights @ rise, tolerance, now.k, "the mean")
        else:
            self.ledger.over_pairs("monotonicity", rise, tolerance, now.k)

    def _improvement(self, now: Frame, last: Frame, tolerance: float) -> None:
        """The policy is greedy, or for Conservative RPI the stated mixture with the last one."""
        dynamics, ledger, f, row = self.dynamics, self.ledger, now.iterate.values, now.iterate.row
        if self.run.algorithm != "conservative_rpi":
            ledger.over_states("greedy step", now.values - dynamics.best(f), tolerance, now.k)
            return
        share, before = row.get("step_size", np.nan), last.iterate.policy
        due = share * dynamics.best(f) + (1 - share) * dynamics.mean(f, before)
        ledger.over_states("greedy step", -np.abs(now.values - due), tolerance, now.k)
        kept = (1 - share) * dynamics.choices(before)
        dropped = (kept - dynamics.choices(now.iterate.policy)).max(axis=1).toarray().ravel()
        ledger.over_states("greedy step", -dropped.clip(min=0) * largest(f), tolerance, now.k)
        gain = (now.true_q - f) @ self.model.live / max(self.model.live.sum(), 1)
        margin = gain - row.get("promised_gain", np.nan)
        ledger.add("promised gain", margin, now.far, now.k, "the mean")

    def _distance(self, now: Frame) -> None:
        """Q* − Q_μ ≤ ‖T f − f‖ / (1 − γ)."""
        dynamics = self.dynamics
        ceiling = now.true_q + largest(now.best_residual) * dynamics.horizon
        tolerance = now.far + now.near * dynamics.horizon
        self.optimum.cap(dynamics.best(now.iterate.values))
        room = self.optimum.margins(lambda best: ceiling - dynamics.backup(best), tolerance)
        self.ledger.over_pairs("distance to optimum", room, tolerance, now.k)

    def _record(self, now: Frame, last: Frame | None) -> None:
        """The history's numbers are those of its iterates, and its bounds hold."""
        ledger, row, f = self.ledger, now.iterate.row, now.iterate.values
        if not row:
            return
        initial, sign, true = self.model.initial, self.mdp.sign, now.true
        evaluated = last is not None and now.iterate.step == "evaluate"
        slack = self._slack(now, last) if last and evaluated else now.residual
        fall = (last.iterate.values - f).max(initial=0.0) if last else 0.0
        exact = self.tolerance * max(true.size, self.optimum.low.size) * true.horizon
        worked_out = {
            "estimate": (sign * initial @ now.values, now.near),
            "bellman_violation": ((-slack).max(initial=0.0), now.near),
            "monotone_violation": (fall, now.near + (last.near if last else 0.0)),
        }
        if not np.isnan(row["true_return"]):
            worked_out["true_return"] = sign * initial @ true.values, exact
        for name, (number, tolerance) in worked_out.items():
            ledger.add("record", -abs(row[name] - number), tolerance, now.k, name)

        floor, top = ("upper", "lower") if self.mdp.minimise else ("lower", "upper")
        margins = {
            floor: initial @ true.values - sign * row[floor],
            top: self.optimum.margins(lambda best: sign * row[top] - initial @ best, exact),
            "gap": self.optimum.margins(
                lambda best: row["gap"] - (best - true.values).max(), exact
            ),
        }
        for name, margin in margins.items():
            ledger.add("certificate", margin, exact, now.k, f"history's {name}")

    def _optimality(self, now: Frame, last: Frame, tolerance: float) -> None:
        """What follows from an evaluation step being the best that the class allows."""
        ledger, run, f = self.ledger, self.run, now.iterate.values
        if run.span is None or not run.strictly_monotone:
            ledger.remark("policy iteration", NOT_MET, _NO_NORM)
            ledger.remark("l1 projection", NOT_MET, _NO_L1)
            return
        headroom = last.true_q - f
        if not run.constrained and run.span.is_tabular(now.iterate.columns):
            ledger.over_pairs("policy iteration", -np.abs(headroom), tolerance, now.k)
        else:
            ledger.remark("policy iteration", NOT_MET, "the class is not tabular.")
        if not run.l1:
            ledger.remark("l1 projection", NOT_MET, _NO_L1)
            return
        slack = self._slack(now, last)
        if run.algorithm != "rpi_mean":
            slack = np.concatenate([slack, f - last.iterate.values])
        if not np.isfinite(slack).all():  # other claims have failed on it
            return
        blur = now.iterate.blur + last.iterate.blur
        step = projection.Step(
            last.iterate.policy, now.iterate.columns, run.weights, headroom, slack - blur
        )
        found = projection.shortfall(self.dynamics, run.span, step, tolerance)
        # The best step in the whole span is also the best within any constraints that it meets.
        if run.constrained and (found is None or found[0] > tolerance):
            if run.constraints is None:
                ledger.remark("l1 projection", NOT_CHECKED, _NOT_SAVED)
                return
            own = run.constraints, run.span.on_given(now.iterate.weights), self.mdp.sign
            found = constrained.shortfall(self.dynamics, run.span, step, tolerance, *own)
        if found is None:
            note = f"iteration {now.k} is too large or too ill-conditioned to decide."
            ledger.remark("l1 projection", NOT_CHECKED, note)
        else:
            place = "the mean" if found[1] is None else self.mdp.labels.place(found[1])
            note = "a feasible point is nearer to Q of the policy, most of all at that pair."
            ledger.add("l1 projection", -found[0], tolerance, now.k, place, note)

    def _tight_coordinate(self, last: Frame) -> None:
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
            compounding = self.dynamics.horizon if self.model.can_end else 1.0
            tolerance = (last.near + last.noise) * compounding
            distances = np.abs(last.best_residual)
            pair = np.where(self.model.live, distances, np.inf).argmin()
            self.ledger.add(claim, -distances[pair], tolerance, last.k, self.mdp.labels.place(pair))


_NOT_SAVED = "constraints on the weights are not saved with a run."
_NO_NORM = "the steps do not claim to maximise a strictly monotone norm."
_NO_L1 = "the steps do not claim to maximise a positively weighted l1 norm."
