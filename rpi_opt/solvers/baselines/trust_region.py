"""TRPO: trust region policy optimisation (Schulman et al., ICML 2015), with the model.

The actor is a softmax over each state's actions of Φθ. Expectations that the original samples are
exact here: over the policy's discounted occupancy, with its exact Q as the critic's target.
"""

from collections.abc import Callable
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from rpi_opt.arrays import Floats, check_count, check_number, largest
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.chains.solver import ChainSolver
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.baselines.problem import Baseline
from rpi_opt.solvers.programs.tolerances import ROUNDING
from rpi_opt.solvers.rpi.listed.estimates import Estimate, estimate_at

Critic = Literal["compatible", "on_policy", "uniform"]

# The line search shrinks the step by this factor, this many times: to a millionth in all.
BACKTRACK, BACKTRACKS = 0.7, 40


def trpo(
    mdp: FiniteMDP,
    features: Any,
    *,
    critic: Critic = "compatible",
    max_kl: float = 0.3,
    damping: float = 0.01,
    cg_iterations: int = 10,
    max_iterations: int = 100,
    true_return: bool = True,
) -> Result:
    """Take natural gradient steps of limited KL divergence, from the uniform policy.

    The result's policy is stochastic: see `Result.probabilities`. Its estimate is the least-squares
    fit to the previous policy's Q, weighted by its occupancy unless `critic` is "uniform".

    Parameters
    ----------
    mdp, features, max_iterations, true_return
        As for `rpi`. The actor and the critic share the features.
    critic : "compatible", "on_policy" or "uniform"
        What the gradient is taken from. "on_policy" and "uniform" use the estimate, fitted with
        those weights. "compatible" fits the advantages on the actor's own score features, which
        gives the true gradient (Sutton et al., 2000).
    max_kl : float
        The most that a step may move the policy, in mean KL divergence over its occupancy.
    damping : float
        Added to the diagonal of the Fisher matrix, whose features are orthonormal.
    cg_iterations : int
        Of the conjugate gradient method, for each natural gradient and each weighted fit.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> result = ro.trpo(mdp, ro.features.tabular(mdp))
    >>> mdp.evaluate(result.probabilities).values.round(3)
    array([26.244, 29.484, 33.484])
    """
    if critic not in get_args(Critic):
        raise InputError(f"critic must be one of {get_args(Critic)}, not {critic!r}.")
    settings: dict[str, Any] = {
        "critic": critic,
        "max_kl": check_number(max_kl, "max_kl", 1e-12, 1e3),
        "damping": check_number(damping, "damping", 1e-12, 1e12),
        "cg_iterations": check_count(cg_iterations, "cg_iterations"),
    }
    return _Trpo(mdp, features, true_return, **settings).run(max_iterations, **settings)


class _Trpo(Baseline):
    name = "trpo"

    def __init__(self, mdp: FiniteMDP, features: Any, true_return: bool, **settings: Any) -> None:
        super().__init__(mdp, features, None, true_return)
        self.critic, self.max_kl, self.damping, self.cg_iterations = settings.values()
        self._chains, self._x = self.model.solver(), np.zeros(self.basis.size)
        self._logs = self._log_softmax(np.zeros(self.model.n_pairs))

    def fit(self, estimate: Estimate, policy: Policy) -> Estimate:
        model, basis = self.model, self.basis
        self._q_values = model.backup(model.evaluate(policy, self._chains))
        self._visits = visits = self._occupancy(policy)[model.state] * np.exp(self._logs)
        if self.critic == "uniform":
            return estimate_at(basis, basis.project(self._q_values))
        wanted = basis.mix(visits * (self._q_values - estimate.values))
        self._x += self._solve(lambda y: basis.mix(visits * basis.values(y)), wanted)
        return estimate_at(basis, self._x)

    def improve(self, estimate: Estimate, policy: Policy) -> Policy:
        guide = self._q_values if self.critic == "compatible" else estimate.values
        if (logs := self._step(self._logs, policy, self._visits, guide)) is None:
            self.converged = True
            return policy
        self._logs = logs
        return self.model.stochastic(np.exp(logs))

    def _occupancy(self, policy: Policy) -> Floats:
        """The policy's discounted distribution of states, over episodes that have not ended."""
        model = self.model
        backwards = sparse.csr_array(model.chain(policy).T)
        visits = ChainSolver(model.discount, stochastic=False).solve(backwards, model.initial)
        visits = visits.clip(min=0.0) * ~model.terminal
        return visits / (visits.sum() or 1.0)

    def _step(self, logs: Floats, policy: Policy, visits: Floats, guide: Floats) -> Floats | None:
        """The next policy's log probabilities, or None if no step within the region gains."""
        model, basis = self.model, self.basis

        def centred(values: Floats) -> Floats:
            return values - model.average(values, policy)[model.state]

        advantages = centred(guide)
        gradient = basis.mix(visits * advantages)
        direction = self._solve(lambda y: basis.mix(visits * centred(basis.values(y))), gradient)
        if not (curvature := direction @ gradient) > 0:
            return None
        # The second-order model of the KL divergence gives the length of the first trial.
        change = basis.values(direction) * np.sqrt(2 * self.max_kl / curvature)
        state_visits = model.by_state.sum(visits)
        noise = ROUNDING * largest(model.average(guide, policy))
        for trial in range(BACKTRACKS):
            new = self._log_softmax(logs + change * BACKTRACK**trial)
            gain = state_visits @ model.by_state.sum(np.exp(new) * advantages)
            if visits @ (logs - new) <= self.max_kl and gain > noise:
                return new
        return None

    def _solve(self, product: Callable[[Floats], Floats], right: Floats) -> Floats:
        """Approximately solve a damped positive semidefinite system, given by its products."""
        shape = len(right), len(right)
        system = LinearOperator(shape, lambda y: product(y) + self.damping * y, dtype=float)
        return cg(system, right, maxiter=self.cg_iterations)[0]

    def _log_softmax(self, logits: Floats) -> Floats:
        by_state, state = self.model.by_state, self.model.state
        shifted = logits - by_state.max(logits)[state]
        return shifted - np.log(by_state.sum(np.exp(shifted)))[state]
