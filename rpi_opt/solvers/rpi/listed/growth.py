"""Growing features where RPI stalls, until the certificate is as narrow as was asked.

At a stall we add the residual T f − f. Then T f is in the class and feasible, so the next step
gains at least what a sweep of value iteration would. Where that is slow, we jump to T^h f and add
the difference, doubling h for as long as progress stays slow. Every iterate still has T f ≥ f.
A jump needs no program, so it also takes the place of one that fails, and the last feature allowed
is a jump all the way.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rpi_opt.arrays import EPS, Floats, largest
from rpi_opt.errors import SolverError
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
# With jumps, a class that has not stalled after this many steps is left all the same: the user's
# own, and a grown one. So the default max_grown classes fit in the default max_iterations.
OWN_STEPS, GROWN_STEPS = 200, 5
# Programs only get harder as the class grows, and a hard one can take minutes. So jumps go on alone
# after this many steps that failed, or that needed several backends in a grown class.
MAX_HARD_STEPS = 2
# Sweeps shrink any error to rounding in this many times 1 / (1 − γ).
HORIZONS = 100
REACHED = "gap_reached", "the certificate is as narrow as was asked"


class Growth:
    """A problem that, when the one inside it stalls, goes on in a larger class."""

    def __init__(self, problem: ListedProblem, gap: float, max_grown: int, jumps: bool) -> None:
        self.first = self.problem = problem
        self.model, self.domain, self.recorder = problem.model, problem.domain, problem.recorder
        self.gap, self.max_grown, self.jumps = gap, max_grown, jumps
        self.columns: list[Floats] = []
        self.sweeps = self.failures = self._rescued = 0
        self._length, self._last_gap, self._steps_left = 1, np.inf, OWN_STEPS

    def start(self) -> tuple[Estimate, Policy]:
        """r plus a constant, with its greedy policy: one terrible reward cannot spoil it."""
        model, problem = self.model, self.problem
        given = problem.initial_policy is not None or problem.initial_estimate is not None
        if given or not self.jumps or self.max_grown < 2:  # it is a jump, and takes a feature
            return problem.start()
        rewards, weights = self.domain.of_q_values(model.rewards), 0 * problem.basis.constant
        if problem.restrictions:  # the user's own weights must stay where they are allowed
            problem.start()
        elif largest((near := member(problem.basis, rewards)).values - rewards) <= (
            EXHAUSTED * largest(rewards)
        ):
            weights = near.weights
        if rewards.any() and not weights.any():
            weights = self._add(rewards, weights, 1.0)
        level = model.discount * worst_value(model, model.by_state.max(model.rewards))
        rest = constant_estimate(self.problem.basis, level)
        estimate = Estimate(rewards + rest.values, weights + rest.weights)
        return estimate, model.greedy(self.domain.q_values(estimate.values))

    def evaluate(self, estimate: Estimate, policy: Policy) -> Estimate:
        if self.recorder.bounds.gap <= self.gap:
            raise Stop(*REACHED)
        while True:
            failures = self.failures
            try:
                if self._steps_left or not self.jumps:
                    self._steps_left -= 1
                    with suppress(Stop):
                        stepped = self.problem.evaluate(estimate, policy)
                        self._rescued += "+" in stepped.solver and self._last_gap < np.inf
                        return stepped
            except SolverError:
                self.failures += 1
            if (estimate := self._grow(estimate, self.failures > failures)).step == "jump":
                return estimate

    def improve(self, estimate: Estimate, policy: Policy) -> Policy:
        if estimate.step == "jump":
            return self.model.greedy(self.domain.q_values(estimate.values), policy)
        return self.problem.improve(estimate, policy)

    def certify(self, estimate: Estimate, policy: Policy) -> dict[str, Any]:
        return self.recorder.add(estimate, policy, sweeps=self.sweeps, grown=len(self.columns))

    def result(self, algorithm: str, stop: Stop, max_iterations: int) -> Result:
        stop = Stop(*REACHED) if self.recorder.bounds.gap <= self.gap else stop
        if self.failures:
            stop.message += f"; jumps took the place of programs that failed ({self.failures})"
        # A feature that was grown just before the run ended has no weight in any row.
        grown = self.columns[: self.recorder.rows[-1]["grown"]]
        settings = {"gap": self.gap, "max_grown": self.max_grown}
        result = self.first.result(algorithm, stop, max_iterations, **settings)
        return replace(result, grown_features=np.column_stack(grown) if grown else None)

    def _grow(self, estimate: Estimate, failed: bool) -> Estimate:
        """The estimate in a larger class, after a jump if progress was slow or a program failed."""
        model, domain, f, gap = self.model, self.domain, estimate.values, self.recorder.bounds.gap
        values = model.by_state.max(f) if domain.name == "pairs" else f
        reached, left = domain.of_q_values(model.backup(values)), self.max_grown - len(self.columns)
        size = np.abs(f) + np.abs(reached) if left else largest(values)
        if (reached - f <= EXHAUSTED * size).all():
            raise Stop("precision_limit", "rounding keeps the certificate from narrowing further")
        if not left:
            raise Stop("feature_limit", "max_grown features did not close the gap")
        if self.jumps and left == 1:
            self._length = int(HORIZONS / (1 - model.discount))
        elif self.jumps and gap > SLOW * self._last_gap:
            self._length *= 2
        self._last_gap = gap
        reached = domain.of_q_values(self._sweep(values))
        if self._length == 1 and not failed:
            return Estimate(f, self._add(reached - f, estimate.weights, 0.0))
        return Estimate(reached, self._add(reached - f, estimate.weights, 1.0), "jump")

    def _sweep(self, values: Floats) -> Floats:
        """Q after a jump from these values, cut short when it is enough or all rounding."""
        model = self.model
        for sweep in range(self._length):
            reached, self.sweeps = model.backup(values), self.sweeps + 1
            previous, values = values, model.by_state.max(reached)
            if sweep < 64 or not sweep % 16:  # looking costs as much as a small model's sweep
                self.problem.deadline.check()
                low, high = (change := values - previous).min(), change.max()
                enough = tail(model, high, 1) - tail(model, low, -1) <= self.gap / 4
                if enough or high <= EXHAUSTED * largest(values):
                    break
        return reached

    def _add(self, column: Floats, weights: Floats, weight: float) -> Floats:
        """Grow a feature, and return `weights` with this one for it."""
        self.problem = self.problem.with_feature(column)
        self.columns.append(column)
        self._steps_left = GROWN_STEPS * (self.failures + self._rescued < MAX_HARD_STEPS)
        return np.insert(weights, -1, weight)
