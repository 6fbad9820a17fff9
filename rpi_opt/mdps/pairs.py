"""The one form that every model takes inside: arrays over its feasible state-action pairs.

Notation: S states and n pairs, sorted by state and then by action. Everything here is a reward,
to be maximised; costs were negated on the way in. Nothing here validates, or knows of labels.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from rpi_opt.arrays import EPS, Floats, Ints, Mask, Matrix, freeze
from rpi_opt.mdps.chains.solver import ChainSolver


@dataclass(frozen=True, eq=False)
class Transitions:
    """The (n, S) transition operator P, as distinct rows and the row that each pair uses."""

    matrix: Matrix
    """(K, S), dense or CSR."""
    ending: Floats
    """(K,) chance that the episode ends, which is what the row lacks of 1."""
    index: Ints | None = None
    """(n,) each pair's row, its post-decision state. None if pair i has row i."""
    width: int = field(init=False)
    """The most terms in any row, which bounds the rounding error of a product."""
    mass: tuple[float, float] = field(init=False)
    """Bounds on the exact sum of any row."""

    def __post_init__(self) -> None:
        freeze(self.matrix, self.ending, self.index)
        width = max(int(row_widths(self.matrix).max()), 1)
        sums = self.matrix @ np.ones(self.matrix.shape[1])
        error = (width + 1) * EPS
        object.__setattr__(self, "width", width)
        object.__setattr__(self, "mass", (sums.min() * (1 - error), sums.max() * (1 + error)))

    def __matmul__(self, values: Matrix) -> Matrix:
        return self.per_pair(self.matrix @ values)

    def per_pair(self, per_row: Matrix) -> Matrix:
        """Spread something known for each distinct row over the pairs."""
        return per_row if self.index is None else per_row[self.index]

    def row_of(self, pairs: Ints) -> Ints:
        """The rows of `matrix` that these pairs use."""
        return pairs if self.index is None else self.index[pairs]

    def take(self, pairs: Ints) -> Matrix:
        """P[pairs]."""
        return self.matrix[self.row_of(pairs)]

    def mix(self, weights: Matrix) -> Matrix:
        """weights @ P, for sparse weights of shape (m, n)."""
        if self.index is not None:
            weights = sparse.csr_array(
                (weights.data, self.index[weights.indices], weights.indptr),
                shape=(weights.shape[0], self.matrix.shape[0]),
                copy=True,
            )
            weights.sum_duplicates()
            if not sparse.issparse(self.matrix) and weights.nnz > 0.1 * np.prod(weights.shape):
                weights = weights.toarray()
        return weights @ self.matrix

    def adjoint(self, weights: Floats) -> Floats:
        """weights @ P, for a vector over the pairs."""
        if self.index is not None:
            weights = np.bincount(self.index, weights, self.matrix.shape[0])
        return self.matrix.T @ weights


def row_widths(matrix: Matrix) -> Ints:
    """How many terms each row has."""
    if sparse.issparse(matrix):
        return np.diff(matrix.indptr)
    return np.count_nonzero(matrix, axis=1)


@dataclass(frozen=True, eq=False)
class Segments:
    """A split of 0..n-1 into consecutive runs, none empty, such as the pairs of each state."""

    start: Ints
    """Run i is start[i]:start[i + 1]."""

    @classmethod
    def of(cls, owner: Ints, count: int) -> Segments:
        """The runs of a sorted array with values below `count`."""
        return cls(np.concatenate([[0], np.cumsum(np.bincount(owner, minlength=count))]))

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.start)

    @cached_property
    def _even(self) -> bool:
        return bool((self.sizes == self.sizes[0]).all())

    def sum(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.start[:-1])

    def max(self, values: Floats) -> Floats:
        if self._even and self.sizes[0] <= 4:  # strided maxima beat one reduction for each run
            return np.maximum.reduce([values[i :: self.sizes[0]] for i in range(self.sizes[0])])
        return np.maximum.reduceat(values, self.start[:-1])

    def argmax(self, values: Floats) -> Ints:
        """The position in `values` of each run's first largest entry."""
        if self._even:
            return self.start[:-1] + values.reshape(len(self.sizes), -1).argmax(axis=1)
        best = np.flatnonzero(values == np.repeat(self.max(values), self.sizes))
        return best if len(best) == len(self.sizes) else best[best.searchsorted(self.start[:-1])]


@dataclass(frozen=True, eq=False)
class Policy:
    """A stationary policy."""

    pairs: Ints
    """(S,) the pair chosen in each state, or the likeliest."""
    probabilities: Floats | None = None
    """(n,) the chance of each pair in its state. None if the policy is deterministic."""

    def same_as(self, other: Policy) -> bool:
        if self.probabilities is None or other.probabilities is None:
            both = self.probabilities is other.probabilities
            return both and np.array_equal(self.pairs, other.pairs)
        return np.array_equal(self.probabilities, other.probabilities)


@dataclass(frozen=True, eq=False)
class PairModel:
    """A finite MDP over its pairs, with the Bellman operators.

    A terminal state keeps at least one pair. Its pairs pay 0 and end the episode at once.
    """

    state: Ints
    action: Ints
    rewards: Floats
    transitions: Transitions
    discount: float
    terminal: Mask
    """(S,)"""
    initial: Floats
    """(S,) the distribution of the first state, which weights every reported return."""
    by_state: Segments = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "by_state", Segments.of(self.state, self.n_states))
        freeze(self.state, self.action, self.rewards, self.terminal, self.initial)

    @property
    def n_states(self) -> int:
        return len(self.terminal)

    @property
    def n_pairs(self) -> int:
        return len(self.state)

    @cached_property
    def can_end(self) -> bool:
        return bool(self.transitions.ending.any())

    @cached_property
    def live(self) -> Mask:
        """(n,) whether the pair's state is not terminal."""
        return ~self.terminal[self.state]

    def backup(self, values: Floats) -> Floats:
        """r + γ P v: (S,) to (n,)."""
        q_values = self.transitions @ (self.discount * values)
        q_values += self.rewards
        return q_values

    def bellman(self, q_values: Floats, policy: Policy | None = None) -> Floats:
        """T_μ q, or T q without a policy."""
        if policy is None:
            return self.backup(self.by_state.max(q_values))
        return self.backup(self.average(q_values, policy))

    def average(self, q_values: Floats, policy: Policy) -> Floats:
        """The policy's mean of `q_values` in each state: (n,) to (S,)."""
        if policy.probabilities is None:
            return q_values[policy.pairs]
        return self.by_state.sum(q_values * policy.probabilities)

    def greedy(self, q_values: Floats, current: Policy | None = None, noise: float = 0) -> Policy:
        """The greedy policy, keeping `current`'s action unless another beats it by `noise`."""
        best = self.by_state.argmax(q_values)
        if current is None or current.probabilities is not None:
            return Policy(best)
        better = q_values[best] > q_values[current.pairs] + noise
        return Policy(np.where(better, best, current.pairs))

    def stochastic(self, probabilities: Floats) -> Policy:
        """The policy with these chances over the pairs."""
        certain = np.count_nonzero(probabilities) == self.n_states
        return Policy(self.by_state.argmax(probabilities), None if certain else probabilities)

    def uniform(self) -> Policy:
        """Every feasible action equally likely."""
        return self.stochastic(1 / self.by_state.sizes[self.state])

    def probabilities(self, policy: Policy) -> Floats:
        """(n,) the chance of each pair in its state."""
        if policy.probabilities is not None:
            return policy.probabilities
        return np.bincount(policy.pairs, minlength=self.n_pairs).astype(float)

    def selector(self, policy: Policy) -> Matrix:
        """The policy as a sparse (S, n) matrix."""
        if policy.probabilities is None:
            parts = np.ones(self.n_states), policy.pairs, np.arange(self.n_states + 1)
        else:
            parts = policy.probabilities, np.arange(self.n_pairs), self.by_state.start
        return sparse.csr_array(parts, shape=(self.n_states, self.n_pairs), copy=True)

    def chain(self, policy: Policy) -> Matrix:
        """The policy's (S, S) transition matrix."""
        if policy.probabilities is None:
            return self.transitions.take(policy.pairs)
        return self.transitions.mix(self.selector(policy))

    def solver(self) -> ChainSolver:
        """A linear solver to keep for evaluating many policies of this model."""
        return ChainSolver(self.discount, stochastic=not self.can_end)

    def evaluate(self, policy: Policy, solver: ChainSolver | None = None) -> Floats:
        """V_μ, to rounding. At discount 1 the policy must end from every state."""
        return (solver or self.solver()).solve(
            self.chain(policy), self.average(self.rewards, policy)
        )
