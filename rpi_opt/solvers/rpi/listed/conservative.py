"""The improvement step of Conservative RPI (arXiv 2506.07134, section 3.3).

The new policy is α μ̄ + (1 − α) μ, where μ̄ is greedy for f. With ν uniform over the live pairs,
νᵀ(Q_μ' − f) ≥ Ψ1(α) ≥ Ψ0(α), and α maximises Ψ1 if that moves at all, and otherwise Ψ0.
"""

from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats
from rpi_opt.mdps.chains.solver import ChainSolver
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.solvers.rpi.listed.estimates import Estimate
from rpi_opt.solvers.rpi.listed.problem import ListedProblem


class ConservativeProblem(ListedProblem):
    """RPI's evaluation, with a cautious improvement."""

    _notes: dict[str, float] | None = None

    def _next_policy(self, estimate: Estimate, policy: Policy) -> Policy:
        policy, self._notes = _step(self.model, estimate.values, policy, estimate.noise)
        return policy

    def certify(self, estimate: Estimate, policy: Policy) -> dict[str, Any]:
        return self.recorder.add(estimate, policy, **self._notes or {})


def _step(
    model: PairModel, f: Floats, policy: Policy, noise: float
) -> tuple[Policy, dict[str, float]]:
    """The next policy, with the step α and the gain Ψ1(α) that it is sure of."""
    discount, transitions = model.discount, model.transitions
    greedy = model.greedy(f, Policy(policy.pairs), noise)
    old, new = model.probabilities(policy), model.probabilities(greedy)
    start = transitions.adjoint(model.live / max(model.live.sum(), 1))  # νᵀP
    backwards = model.chain(policy).T
    backwards = backwards.tocsr() if sparse.issparse(backwards) else backwards
    visits = (1 - discount) * ChainSolver(discount, stochastic=False).solve(backwards, start)

    def switch(q_values: Floats) -> Floats:
        return model.average(q_values, greedy) - model.average(q_values, policy)

    residual = model.bellman(f, policy) - f
    advantage, spread = visits @ switch(f), transitions @ switch(f)
    span = np.ptp(np.append(spread, 0.0) if model.can_end else spread)
    distance = visits @ model.by_state.sum(np.abs(new - old))
    curve = discount**2 * distance * span / (2 * (1 - discount) ** 2)
    plain_slope = discount * advantage / (1 - discount)
    slope = plain_slope + discount * start @ switch(residual)
    level = residual[model.live].mean() if model.live.any() else 0.0
    level += discount * start @ model.average(residual, policy)

    if switch(f).max() <= noise:
        size = 0.0
    else:
        rising = float(slope if slope > 0 else plain_slope)
        size = 1.0 if rising >= 2 * curve else max(rising, 0.0) / (2 * curve or 1.0)
    mixed = model.stochastic(size * new + (1 - size) * old) if size else policy
    return mixed, {"step_size": size, "promised_gain": level + size * (slope - curve * size)}
