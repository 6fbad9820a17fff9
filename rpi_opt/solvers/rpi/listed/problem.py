"""RPI on a model that lists its pairs. A step is the largest move with T_μ f ≥ f ≥ f_k.

We solve for the increment, scaled by the largest slack e = T_μ f − f. Then 0 is always feasible,
whatever rounding the last step left behind.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rpi_opt.arrays import EPS, Floats, Ints, largest
from rpi_opt.errors import InputError, SolverError
from rpi_opt.features.matrix import FeatureMatrix, beside
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.programs.backends import Backend, is_auto
from rpi_opt.solvers.programs.checking import Solver
from rpi_opt.solvers.programs.deadline import Deadline
from rpi_opt.solvers.programs.tolerances import FEASIBLE, ROUNDING
from rpi_opt.solvers.rpi.listed.estimates import Estimate, first_estimate, first_policy, settled
from rpi_opt.solvers.rpi.listed.norms import L1, Norm
from rpi_opt.solvers.rpi.listed.recording import Recorder
from rpi_opt.solvers.rpi.listed.restrictions import Restrictions
from rpi_opt.solvers.rpi.listed.routes import choose_route
from rpi_opt.solvers.rpi.listed.step.partition import greatest_increment
from rpi_opt.solvers.rpi.listed.step.region import Increment, Region
from rpi_opt.solvers.rpi.listed.step.rows import Rows
from rpi_opt.solvers.rpi.loop import Stop

# When max e is this many times the values that choose the policy, its noise could choose it.
MAX_SLACK_RATIO = 1e3
# Each further pass works at this share of the scale of the last, well above that one's noise.
ZOOM = 1e-4


@dataclass(eq=False)
class ListedProblem:
    """RPI in one class of estimates, with one norm and one choice of backend."""

    recorder: Recorder
    features: FeatureMatrix
    norm: Norm
    restrictions: Restrictions | None
    backend: str | Backend
    deadline: Deadline
    initial_policy: Any
    initial_estimate: Any
    pointwise: bool = True
    """Whether f ≥ f_k is imposed."""
    hints: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    """Rows that were tight in the last step."""

    def __post_init__(self) -> None:
        if not self.pointwise and self.norm.kind != "l1":
            raise InputError(
                f"monotone='mean' maximises a weighted mean, so it needs L1, not {self.norm}."
            )
        self.domain, given = self.recorder.domain, self.recorder.features.shape[1]
        self.model = self.domain.model
        self.basis, self._backends = choose_route(
            self.features, given, self.domain.rows.live, self.norm, self.backend, self.restrictions
        )
        self._chains = replace(self.model.solver(), check_time=self.deadline.check)
        self._norm_weights = self.norm.weights if isinstance(self.norm, L1) else None
        self._best_reward = largest(self.model.by_state.max(self.model.rewards))
        self._idle_steps, self._stalled = 0, False

    def with_feature(self, column: Floats) -> ListedProblem:
        """The same problem and history, in a larger class."""
        return replace(self, features=beside(self.features, FeatureMatrix.of(column[:, None])))

    def start(self) -> tuple[Estimate, Policy]:
        policy = first_policy(self.domain.mdp, self.initial_policy)
        estimate = first_estimate(self.domain, self.basis, policy, self.initial_estimate)
        if self.restrictions and (broken := self.restrictions.breach(estimate.weights)):
            raise InputError(
                f"The first weights break the constraints, by {broken:.3g}. They are 0 unless you "
                "give a start, so give one that meets the constraints."
            )
        return estimate, policy

    def evaluate(self, estimate: Estimate, policy: Policy) -> Estimate:
        """Raises `Stop` at a stall, and `SolverError` if no answer passes the checks."""
        if self._stalled:
            raise Stop("converged", "no further step is possible in this class")
        model, policy = self.domain.under(policy)
        solver, f = Solver(self._backends, self.deadline), estimate
        norm, pointwise, cap = self.norm, self.pointwise, np.inf
        while True:
            slack = (model.bellman(f.values, policy) - f.values).clip(0.0, cap)
            scale = float(slack.max())
            # A slack that is all rounding would be magnified into a program of pure noise.
            if scale > 4 * EPS * largest(model.average(f.values, policy)):
                rows = Rows(model, self.basis, policy, slack / scale, pointwise)
                if solver.backends:
                    region = self._region(rows, solver, f, scale)
                    increment, self.hints = norm.step(region), region.tight_rows()
                else:
                    increment, solver.used["direct"] = greatest_increment(rows, self._chains), None
                f = self._moved(f, increment, rows, scale)
            size = largest(model.by_state.max(f.values))
            noise, size = FEASIBLE * scale + ROUNDING * size, max(size, self._best_reward)
            if scale <= MAX_SLACK_RATIO * size or not size:
                break
            # One huge slack, as from a reward of -1e9, has drowned the values that choose the
            # policy. That move is now made, so go again with it capped, to pick up the rest.
            norm, pointwise, cap = L1(), True, max(ZOOM * scale, size)
        weights = self._reweighted(f) if cap < np.inf or self.restrictions else f.weights
        gain = self._gain(f.values - estimate.values)
        self._idle_steps = self._idle_steps + 1 if gain <= noise else 0
        return Estimate(f.values, weights, solver="+".join(solver.used), noise=noise)

    def improve(self, estimate: Estimate, policy: Policy) -> Policy:
        improved, idle = self._next_policy(estimate, policy), self._idle_steps
        repeats = improved.same_as(policy) and (self.norm.maximal or idle > 0)
        # Without f ≥ f_k, the estimate and the policy could wander among ties.
        self._stalled = repeats or (idle > 1 and not self.pointwise)
        return improved

    def certify(self, estimate: Estimate, policy: Policy) -> dict[str, Any]:
        return self.recorder.add(estimate, policy)

    def result(self, algorithm: str, stop: Stop, max_iterations: int, **growth: Any) -> Result:
        settings = {
            "norm": str(self.norm),
            "norm_kind": self.norm.kind,
            "strictly_monotone": bool(self.norm.strictly_monotone),
            "backend": "auto" if is_auto(self.backend) else self._backends[0].name,
            "added_constant": self.basis.added_constant,
            "constrained": self.restrictions is not None,
            "monotone": "pointwise" if self.pointwise else "mean",
            "gap": None,
            "max_grown": None,
            "max_iterations": int(max_iterations),
            "time_limit": self.deadline.time_limit,
            **growth,
        }
        more = {"norm_weights": self._norm_weights, "constraints": self.restrictions}
        return self.recorder.result(algorithm, settings, stop, **more)

    def _next_policy(self, estimate: Estimate, policy: Policy) -> Policy:
        return self.model.greedy(self.domain.q_values(estimate.values), policy, estimate.noise)

    def _region(self, rows: Rows, solver: Solver, estimate: Estimate, scale: float) -> Region:
        model = rows.model
        radius = 2 / (1 - model.discount)  # twice the most that an entry can be
        if not rows.pointwise:
            # Entries may now be negative, but only so far as keeps the weighted mean from falling.
            weights = self._norm_weights
            weights = np.ones(model.n_pairs) if weights is None else weights[model.live]
            radius *= 1 + weights.sum() / weights.min() / np.sqrt(model.n_pairs)
        given = self.restrictions
        limits = given.on_step(self.basis, estimate.weights, scale) if given else None
        return Region(rows, solver, radius, limits, self.hints)

    def _moved(self, estimate: Estimate, increment: Any, rows: Rows, scale: float) -> Estimate:
        """The estimate after `increment`, once that has passed the checks."""
        if not isinstance(increment, Increment):
            raise InputError(f"{self.norm}.step must return an increment from region.maximise.")
        basis, x, values = self.basis, increment.x, increment.values
        weights = estimate.weights + scale * (basis.to_weights @ x)
        if self.norm.kind == "custom":
            values = basis.values(x)
            if self.restrictions and self.restrictions.breach(weights):
                raise SolverError("the step broke the constraints on the weights")
        broken = max(block.max() for block in rows.excess(x, values))
        # A step may be the sum of two checked ones.
        if not broken <= 2 * FEASIBLE + basis.noise * np.abs(x).sum():
            raise SolverError(f"the step broke a constraint by {broken:.1e}")
        moved = Estimate(estimate.values + scale * values, weights)
        return settled(rows.model, basis, moved, rows.policy)

    def _reweighted(self, estimate: Estimate) -> Floats:
        """Huge steps, or long ones that only constraints can see, cost the weights some digits."""
        f, weights, basis = estimate.values, estimate.weights, self.basis
        lost = f - self.features @ weights[:-1] - weights[-1] * basis.live
        mended = weights + basis.to_weights @ basis.project(lost)
        return weights if self.restrictions and self.restrictions.breach(mended) else mended

    def _gain(self, change: Floats) -> float:
        """How far a step went: its largest rise, or its mean if entries may fall."""
        if self.pointwise or not change.any():
            return float(change.max())
        return float(np.average(change, weights=self._norm_weights))
