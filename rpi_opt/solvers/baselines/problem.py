"""What the baselines share: a problem that starts from f = 0 and improves greedily."""

from typing import Any

import numpy as np

from rpi_opt.arrays import largest
from rpi_opt.features.matrix import read_features
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.certificates import require_discounted
from rpi_opt.solvers.programs.tolerances import ROUNDING
from rpi_opt.solvers.rpi.listed.basis import orthonormal_basis
from rpi_opt.solvers.rpi.listed.domains import Pairs
from rpi_opt.solvers.rpi.listed.estimates import Estimate, estimate_at, first_policy
from rpi_opt.solvers.rpi.listed.recording import Recorder
from rpi_opt.solvers.rpi.loop import Stop, iterate

# An estimate this many times the most that a policy could earn has lost the rewards to rounding.
DIVERGED = 1e16


class Baseline:
    """Policy iteration in the class that RPI would search. A subclass writes `fit`."""

    name: str

    def __init__(
        self, mdp: FiniteMDP, features: Any, initial_policy: Any, true_return: bool
    ) -> None:
        require_discounted(mdp, self.name)
        self.model, matrix = mdp.pairs, read_features(mdp, features)
        self.basis = orthonormal_basis(matrix, self.model.live)
        self.recorder = Recorder(Pairs(mdp), matrix, true_return)
        self.converged, self._first_policy = False, first_policy(mdp, initial_policy)

    def fit(self, estimate: Estimate, policy: Policy) -> Estimate:
        """The next estimate of the policy's Q."""
        raise NotImplementedError

    def start(self) -> tuple[Estimate, Policy]:
        return estimate_at(self.basis, np.zeros(self.basis.size)), self._first_policy

    def evaluate(self, estimate: Estimate, policy: Policy) -> Estimate:
        if self.converged:
            raise Stop("converged", "another step would change nothing")
        f, model = self.fit(estimate, policy), self.model
        if not largest(f.values) <= DIVERGED * largest(model.rewards) / (1 - model.discount):
            raise Stop("diverged", "the estimate was growing without bound")
        return Estimate(f.values, f.weights, solver=self.name)

    def improve(self, estimate: Estimate, policy: Policy) -> Policy:
        """The greedy policy, which keeps the current action where only rounding is against it."""
        noise = ROUNDING * largest(self.model.by_state.max(estimate.values))
        greedy = self.model.greedy(estimate.values, policy, noise)
        self.converged = greedy.same_as(policy)
        return greedy

    def certify(self, estimate: Estimate, policy: Policy) -> dict[str, Any]:
        return self.recorder.add(estimate, policy)

    def run(self, max_iterations: int, **settings: Any) -> Result:
        stop = iterate(self, max_iterations)
        settings |= {
            "max_iterations": int(max_iterations),
            "added_constant": self.basis.added_constant,
        }
        return self.recorder.result(self.name, settings, stop)
