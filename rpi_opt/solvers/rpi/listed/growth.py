"""Growing features where RPI stalls, until the certificate is as narrow as was asked.

At a stall we add the residual T f − f. Then T f is in the class and feasible, so the next step
gains at least what a sweep of value iteration would. Where that is slow, we jump to T^h f and add
the difference, doubling h for as long as progress stays slow. Every iterate still has T f ≥ f.
"""

import numpy as np

from rpi_opt.arrays import EPS, Floats, largest
from rpi_opt.features.matrix import FeatureMatrix, beside
from rpi_opt.mdps.pairs import Policy
from rpi_opt.solvers.certificates import tail
from rpi_opt.solvers.rpi.listed.evaluation import Evaluator
from rpi_opt.solvers.rpi.listed.recording import Estimate
from rpi_opt.solvers.rpi.listed.starts import constant_estimate, floor_value, member

# A feature that leaves more than this share of the gap was slow progress.
SLOW = 0.25
# A residual within this many roundings of the values has nothing more to give.
EXHAUSTED = 16 * EPS


class Growth:
    """The features grown in one run, and the sweeps of the model that they took."""

    def __init__(self, evaluator: Evaluator, gap: float, budget: int, jumps: bool) -> None:
        self.evaluator, self.model = evaluator, evaluator.model
        self.gap, self.budget, self.jumps = gap, budget, jumps
        self.columns: list[Floats] = []
        self.sweeps = 0
        self._length, self._last_gap = 1, np.inf

    @property
    def is_spent(self) -> bool:
        return len(self.columns) >= self.budget

    @property
    def may_start(self) -> bool:
        """Whether `start` may be used: it is a jump, it takes a feature, and it moves weights."""
        return self.jumps and not self.is_spent and self.evaluator.constraints is None

    def start(self) -> tuple[Estimate, Policy]:
        """r plus a constant, with the policy greedy for r: one terrible reward cannot spoil it."""
        model = self.model
        estimate = member(self.evaluator.basis, model.rewards)
        if largest(estimate.values - model.rewards) > EXHAUSTED * largest(model.rewards):
            estimate = self._add(constant_estimate(self.evaluator.basis, 0.0), model.rewards, 1.0)
        level = model.discount * floor_value(model, model.by_state.max(model.rewards))
        rest = constant_estimate(self.evaluator.basis, level)
        estimate = Estimate(model.rewards + rest.values, estimate.weights + rest.weights)
        return estimate, model.greedy(model.rewards)

    def grow(self, estimate: Estimate, gap: float) -> tuple[Estimate, bool] | None:
        """The estimate in a larger class and whether it jumped. None if only rounding is left."""
        model = self.model
        if self.jumps and gap > SLOW * self._last_gap:
            self._length *= 2
        self._last_gap = gap
        values = model.by_state.max(estimate.values)
        for sweep in range(self._length):
            self.evaluator.check_time()
            reached, self.sweeps = model.backup(values), self.sweeps + 1
            previous, values = values, model.by_state.max(reached)
            low, high = (change := values - previous).min(), change.max()
            exhausted = high <= EXHAUSTED * largest(values)
            if exhausted and not sweep and self._is_fixed(estimate.values, reached):
                return None
            if exhausted or tail(model, high, 1) - tail(model, low, -1) <= self.gap / 4:
                break
        jumped = self._length > 1
        grown = self._add(estimate, reached - estimate.values, float(jumped))
        return Estimate(reached if jumped else estimate.values, grown.weights), jumped

    def _is_fixed(self, values: Floats, reached: Floats) -> bool:
        return bool((reached - values <= EXHAUSTED * (np.abs(values) + np.abs(reached))).all())

    def _add(self, estimate: Estimate, column: Floats, weight: float) -> Estimate:
        self.evaluator.use(beside(self.evaluator.features, FeatureMatrix.of(column[:, None])))
        self.columns.append(column)
        return Estimate(estimate.values, np.insert(estimate.weights, -1, weight))
