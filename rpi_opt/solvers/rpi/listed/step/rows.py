"""The constraints of one evaluation step, on the coordinates x of the increment.

    (Φ − γ P Φ_μ) x ≤ e        the Bellman rows, T_μ f ≥ f
    −Φ x ≤ 0                   f ≥ f_k, if monotonicity is pointwise
    −Φ x − t ≤ −target         only for the sup-norm distance t to a target, a further unknown

Row i of block b has the number b·n + i. They are never all formed unless they are few or sparse.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Matrix
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.solvers.rpi.listed.basis import Basis

# Further unknowns cost a sparse solver as much as this many times the numbers in its rows.
MAX_FILL = 4


@dataclass(frozen=True, eq=False)
class Rows:
    model: PairModel
    basis: Basis
    policy: Policy
    slack: Floats
    """(n,) e"""
    pointwise: bool = True
    target: Floats | None = None

    @property
    def blocks(self) -> int:
        return 1 + self.pointwise + (self.target is not None)

    @property
    def size(self) -> int:
        """How many unknowns there are."""
        return self.basis.size + (self.target is not None)

    @cached_property
    def upper(self) -> Floats:
        bounds = [self.slack] + [np.zeros(self.model.n_pairs)] * self.pointwise
        return np.concatenate(bounds if self.target is None else [*bounds, -self.target])

    @cached_property
    def _followed(self) -> Matrix:
        """γ Φ_μ: (S, size)."""
        if self.policy.probabilities is None and not self.basis.is_sparse:
            return self.model.discount * self.basis.rows(self.policy.pairs)
        return self.model.discount * self.basis.mix(self.model.selector(self.policy))

    @cached_property
    def _right(self) -> Matrix:
        transitions = self.model.transitions
        return self._followed if transitions.index is None else transitions.matrix @ self._followed

    def coupling(self) -> tuple[Matrix, Matrix]:
        """Thin factors of γ P Φ_μ, the first non-negative: through post-decision states, or S."""
        transitions, count = self.model.transitions, self.model.n_pairs
        if transitions.index is None:
            return transitions.matrix, self._right
        parts = np.ones(count), transitions.index, np.arange(count + 1)
        return sparse.csr_array(parts, shape=(count, self._right.shape[0])), self._right

    def numbers(self, pairs: Ints) -> Ints:
        """The rows of these pairs in every block, but for terminal states, whose rows are 0."""
        pairs = pairs[self.model.live[pairs]]
        return (self.model.n_pairs * np.arange(self.blocks)[:, None] + pairs).ravel()

    def take(self, numbers: Ints) -> Floats:
        """These rows, dense. The numbers must be sorted."""
        count = self.model.n_pairs
        rows = self.basis.rows(numbers % count)
        split = numbers.searchsorted(count)
        transitions, pairs = self.model.transitions, numbers[:split]
        if transitions.index is None:
            rows[:split] -= transitions.matrix[pairs] @ self._right
        else:
            rows[:split] -= self._right[transitions.index[pairs]]
        rows[split:] *= -1.0
        if self.target is None:
            return rows
        return np.column_stack([rows, -1.0 * (numbers >= (self.blocks - 1) * count)])

    @cached_property
    def whole(self) -> tuple[Matrix, Floats]:
        """All the rows and their bounds, sparse.

        Where multiplying P by Φ_μ would fill the rows in, there are further unknowns u ≤ γ Φ_μ x.
        An inequality will do, since a larger u only ever loosens the Bellman rows.
        """
        columns, count = self.basis.source.whole(), self.model.n_pairs
        left, right = map(sparse.csr_array, self.coupling())
        filled = np.diff(right.indptr)[left.indices].sum()
        if filled <= MAX_FILL * (2 * columns.nnz + left.nnz + right.nnz):
            bellman, left, right = columns - left @ right, left[:, :0], right[:0]
        else:
            bellman = columns
        distance = sparse.csr_array((count, self.size - self.basis.size))
        blocks = [[bellman, distance, -left]] + [[-columns, None, None]] * self.pointwise
        if self.target is not None:
            blocks.append([-columns, sparse.csr_array(-np.ones((count, 1))), None])
        blocks.append([-right, None, sparse.eye_array(lifts := right.shape[0])])
        return sparse.block_array(blocks, format="csr"), np.append(self.upper, np.zeros(lifts))

    def bellman_excess(self, values: Floats) -> Floats:
        """By how much the increment Φx breaks each Bellman row."""
        model = self.model
        excess = model.transitions @ (-model.discount * model.average(values, self.policy))
        excess += values
        excess -= self.slack
        return excess

    def excess(self, x: Floats, values: Floats) -> list[Floats]:
        """By how much x, whose increment is `values`, breaks each row of each block."""
        blocks = [self.bellman_excess(values)] + [-values] * self.pointwise
        return blocks if self.target is None else [*blocks, self.target - values - x[-1]]
