"""AMPI-Q: approximate modified policy iteration (Scherrer et al., JMLR 16, 2015)."""

from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, check_count, largest
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Result
from rpi_opt.solvers.baselines import loop
from rpi_opt.solvers.rpi.listed.recording import Recorder
from rpi_opt.solvers.rpi.listed.starts import member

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
    matrix, basis = loop.prepare("ampi_q", mdp, features)
    model, start = mdp.pairs, loop.first_policy(mdp, initial_policy)
    depth, seed = check_count(depth, "depth"), check_count(seed, "seed", 0)
    rollouts = None if rollouts is None else check_count(rollouts, "rollouts")
    target = (
        _Expectation(model, depth) if rollouts is None else _Rollouts(model, depth, rollouts, seed)
    )

    def iterates(policy: Policy) -> loop.Iterates:
        values = np.zeros(model.n_pairs)
        while True:
            f = member(basis, target(values, policy))
            previous, policy = policy, loop.improved(model, f, policy)
            yield f, policy
            settled = largest(f.values - values) <= SETTLED * largest(model.average(values, policy))
            if settled and policy.same_as(previous) and rollouts is None:
                return
            values = f.values

    settings = {"depth": depth, "rollouts": rollouts, "seed": seed}
    recorder = Recorder(mdp, matrix, true_return)
    return loop.record_run(
        "ampi_q", recorder, basis, start, iterates(start), max_iterations, settings
    )


class _Expectation:
    """T_μ^m f, from the model."""

    def __init__(self, model: PairModel, depth: int) -> None:
        self.model, self.depth = model, depth

    def __call__(self, q_values: Floats, policy: Policy) -> Floats:
        for _ in range(self.depth):
            q_values = self.model.bellman(q_values, policy)
        return q_values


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
