"""Growing features where RPI stalls, until the certificate is as narrow as was asked.

At a stall we add the residual T f − f. Then T f is in the class and feasible, so the next step
gains at least what a sweep of value iteration would. Where that is slow, we jump to T^h f and add
the difference, doubling h for as long as progress stays slow. Every iterate still has T f ≥ f.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rpi_opt.arrays import EPS, Floats, largest
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.certificates import tail
from rpi_opt.solvers.rpi.listed.estimates import Estimate, constant_estimate, member, worst_value
from rpi_opt.solvers.rpi.listed.problem import ListedProblem
from rpi_opt.solvers.rpi.loop import Stop

# A feature that leaves more than this share of the gap was slow progress.
SLOW = 0.25
# A residual within this many roundings of the values has nothing more to give.
EXHAUSTED = 16 * EPS
REACHED = "gap_reached", "the certificate is as narrow as was asked"


class Growth:
    """A problem that, when the one inside it stalls, goes on in a larger class."""

    def __init__(self, problem: ListedProblem, gap: float, max_grown: int, jumps: bool) -> None:
        self.first = self.problem = problem
        self.model, self.recorder = problem.model, problem.recorder
        self.gap, self.max_grown, self.jumps = gap, max_grown, jumps
        self.columns: list[Floats] = []
        self.sweeps, self._length, self._last_gap = 0, 1, np.inf

    def start(self) -> tuple[Estimate, Policy]:
        """r plus a constant, with the policy greedy for r: one terrible reward cannot spoil it."""
        model, problem = self.model, self.problem
        given = problem.initial_policy, problem.initial_estimate, problem.restrictions
        # This start is a jump, it takes a feature, and it moves the weights.
        if not self.jumps or not self.max_grown or any(one is not None for one in given):
            return problem.start()
        nearest = member(problem.basis, model.rewards)
        weights = nearest.weights
        if largest(nearest.values - model.rewards) > EXHAUSTED * largest(model.rewards):
            weights = self._add(model.rewards, np.zeros(len(weights)), 1.0)
        level = model.discount * worst_value(model, model.by_state.max(model.rewards))
        rest = constant_estimate(self.problem.basis, level)
        estimate = Estimate(model.rewards + rest.values, weights + rest.weights)
        return estimate, model.greedy(model.rewards)

    def evaluate(self, estimate: Estimate, policy: Policy) -> Estimate:
        if self.recorder.bounds.gap <= self.gap:
            raise Stop(*REACHED)
        try:
            return self.problem.evaluate(estimate, policy)
        except Stop:
            grown = self._grow(estimate)
        return grown if grown.step == "jump" else self.problem.evaluate(grown, policy)

    def improve(self, estimate: Estimate, policy: Policy) -> Policy:
        if estimate.step == "jump":
            return self.model.greedy(estimate.values, policy)
        return self.problem.improve(estimate, policy)

    def certify(self, estimate: Estimate, policy: Policy) -> dict[str, Any]:
        return self.recorder.add(estimate, policy, sweeps=self.sweeps, grown=len(self.columns))

    def result(self, algorithm: str, stop: Stop) -> Result:
        stop = Stop(*REACHED) if self.recorder.bounds.gap <= self.gap else stop
        result = self.first.result(algorithm, stop)
        # A feature that was grown just before the run ended has no weight in any row.
        grown = self.columns[: self.recorder.rows[-1]["grown"]]
        settings = {**result.settings, "gap": self.gap}
        return replace(
            result, settings=settings, grown_features=np.column_stack(grown) if grown else None
        )

    def _grow(self, estimate: Estimate) -> Estimate:
        """The estimate in a larger class, after a jump if progress has been slow."""
        if len(self.columns) >= self.max_grown:
            raise Stop("feature_limit", "max_grown features did not close the gap")
        model, f, gap = self.model, estimate.values, self.recorder.bounds.gap
        if self.jumps and gap > SLOW * self._last_gap:
            self._length *= 2
        self._last_gap = gap
        values = model.by_state.max(f)
        for sweep in range(self._length):
            self.problem.deadline.check()
            reached, self.sweeps = model.backup(values), self.sweeps + 1
            previous, values = values, model.by_state.max(reached)
            low, high = (change := values - previous).min(), change.max()
            exhausted = high <= EXHAUSTED * largest(values)
            if (
                exhausted
                and not sweep
                and (reached - f <= EXHAUSTED * (abs(f) + abs(reached))).all()
            ):
                raise Stop(
                    "precision_limit", "rounding keeps the certificate from narrowing further"
                )
            if exhausted or tail(model, high, 1) - tail(model, low, -1) <= self.gap / 4:
                break
        if self._length == 1:
            return Estimate(f, self._add(reached - f, estimate.weights, 0.0))
        return Estimate(reached, self._add(reached - f, estimate.weights, 1.0), "jump")

    def _add(self, column: Floats, weights: Floats, weight: float) -> Floats:
        """Grow a feature, and return `weights` with this one for it."""
        self.problem = self.problem.with_feature(column)
        self.columns.append(column)
        return np.insert(weights, -1, weight)
