"""AMPI-Q: approximate modified policy iteration (Scherrer et al., JMLR 16, 2015)."""

from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, check_count, largest
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Result
from rpi_opt.solvers.baselines.problem import Baseline
from rpi_opt.solvers.rpi.listed.estimates import Estimate, member

# A change below this share of the estimate's size is near enough to rounding to stop at.
SETTLED = 1e-11


def ampi_q(
    mdp: FiniteMDP,
    features: Any,
    *,
    depth: int = 10,
    rollouts: int | None = None,
    seed: int = 0,
    initial_policy: Any = None,
    max_iterations: int = 100,
    true_return: bool = True,
) -> Result:
    """Fit the features to `depth`-step returns by least squares, act greedily, and repeat.

    Parameters
    ----------
    mdp, features, initial_policy, max_iterations, true_return
        As for `rpi`.
    depth : int
        The steps m of each rollout, which starts at a pair, follows the policy, and ends on the
        last estimate. 1 is fitted Q-iteration; a large one is fitted policy iteration.
    rollouts : int, optional
        How many to simulate from every pair. By default their exact mean T_μ^m f is used.
    seed : int
        For the simulated rollouts.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> ro.ampi_q(mdp, ro.features.tabular(mdp)).values.values.round(3)
    array([26.244, 29.484, 33.484])
    """
    problem = _Ampi(mdp, features, initial_policy, true_return)
    problem.depth, seed = check_count(depth, "depth"), check_count(seed, "seed", 0)
    if rollouts is not None:
        rollouts = check_count(rollouts, "rollouts")
        problem.rollouts = _Rollouts(mdp.pairs, problem.depth, rollouts, seed)
    return problem.run(max_iterations, depth=problem.depth, rollouts=rollouts, seed=seed)


class _Ampi(Baseline):
    name = "ampi_q"
    depth: int
    rollouts: "_Rollouts | None" = None

    def fit(self, estimate: Estimate, policy: Policy) -> Estimate:
        self._previous = target = estimate.values
        if self.rollouts is not None:
            return member(self.basis, self.rollouts(target, policy))
        for _ in range(self.depth):
            target = self.model.bellman(target, policy)
        return member(self.basis, target)

    def improve(self, estimate: Estimate, policy: Policy) -> Policy:
        policy = super().improve(estimate, policy)
        size = largest(self.model.average(self._previous, policy))
        settled = largest(estimate.values - self._previous) <= SETTLED * size
        self.converged &= settled and self.rollouts is None
        return policy


class _Rollouts:
    """An unbiased sample of T_μ^m f. Moves are simulated, and each pays its pair's mean reward."""

    def __init__(self, model: PairModel, depth: int, count: int, seed: int) -> None:
        self.model, self.depth, self.count = model, depth, count
        self.rng = np.random.default_rng(seed)
        # The end of the episode is a further next state, S.
        transitions = model.transitions
        parts = [
            sparse.csr_array(transitions.matrix),
            sparse.csr_array(transitions.ending[:, None]),
        ]
        self.moves = sparse.hstack(parts, format="csr")

    def __call__(self, q_values: Floats, policy: Policy) -> Floats:
        model, choices = self.model, self.model.selector(policy)
        total = np.zeros(model.n_pairs)
        for _ in range(self.count):
            origin = pairs = np.arange(model.n_pairs)
            for step in range(self.depth):
                total[origin] += model.discount**step * model.rewards[pairs]
                states = self._draw(self.moves, model.transitions.row_of(pairs))
                going = states < model.n_states
                origin, pairs = origin[going], self._draw(choices, states[going])
            total[origin] += model.discount**self.depth * q_values[pairs]
        return total / self.count

    def _draw(self, chances: sparse.csr_array, rows: Ints) -> Ints:
        """A column for each of these rows, by the row's probabilities."""
        first, last = chances.indptr[rows], chances.indptr[rows + 1] - 1
        before = np.concatenate([[0.0], chances.data.cumsum()])
        drawn = before.searchsorted(before[first] + self.rng.random(len(rows)), "right") - 1
        return chances.indices[np.minimum(drawn, last)]
