"""Features over a model's pairs, reached only through products and chosen rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Matrix, as_floats, dense
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size

# Numbers in one block: 4 MB, which stays in cache while a function builds it column by column.
BLOCK_ENTRIES = 1 << 19


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """An (n_pairs, d) matrix that is either held, or computed block by block when needed."""

    shape: tuple[int, int]
    held: Matrix | None = None
    compute: Callable[[Ints], Floats] | None = None
    """From positions of pairs to their rows."""

    @classmethod
    def of(cls, matrix: Matrix) -> FeatureMatrix:
        return cls(matrix.shape, held=matrix)

    def rows(self, pairs: Ints) -> Floats:
        """The dense rows of these pairs."""
        return self.compute(pairs) if self.compute else dense(self.whole()[pairs])

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Dense runs of rows, in order."""
        count, width = self.shape
        size = max(BLOCK_ENTRIES // max(width, 1), 8 * width)
        for first in range(0, count, size):
            run = slice(first, min(first + size, count))
            if self.held is None:
                yield run, self.rows(np.arange(run.start, run.stop))
            else:
                yield run, dense(self.held[run])

    def __matmul__(self, weights: Floats) -> Floats:
        if self.held is not None:
            return self.held @ weights
        product = np.empty(self.shape[:1] + weights.shape[1:])
        for run, block in self.blocks():
            product[run] = block @ weights
        return product

    def mix(self, weights: Matrix) -> Matrix:
        """weights @ features, for an (n_pairs,) vector or a sparse (m, n_pairs) matrix."""
        if self.held is not None:
            return weights @ self.held
        if not sparse.issparse(weights):
            return sum(weights[run] @ block for run, block in self.blocks())
        by_pair, total = weights.tocsc(), np.zeros((weights.shape[0], self.shape[1]))
        for run, block in self.blocks():
            part = by_pair[:, run]
            # A block touches few rows of the total, and adding all of them would be quadratic.
            touched, rows = np.unique(part.indices, return_inverse=True)
            shape = len(touched), len(block)
            total[touched] += sparse.csc_array((part.data, rows, part.indptr), shape) @ block
        return total

    def whole(self) -> Matrix:
        """All of it, dense or sparse."""
        if self.held is not None:
            return self.held
        check_size(entries=self.shape[0] * self.shape[1], what="Holding these features whole")
        matrix = np.empty(self.shape)
        for run, block in self.blocks():
            matrix[run] = block
        return matrix


def beside(*parts: FeatureMatrix) -> FeatureMatrix:
    """The columns of all the parts: computed if any part is, and else sparse if any part is."""
    held: list[Any] = [part.held for part in parts]
    if any(matrix is None for matrix in held):
        return FeatureMatrix(
            (parts[0].shape[0], sum(part.shape[1] for part in parts)),
            compute=lambda pairs: np.hstack([part.rows(pairs) for part in parts]),
        )
    if any(map(sparse.issparse, held)):
        return FeatureMatrix.of(sparse.hstack(list(map(sparse.csr_array, held)), format="csr"))
    return FeatureMatrix.of(np.hstack(held))


def read_features(mdp: FiniteMDP, features: Any) -> FeatureMatrix:
    """A checked copy of a user's features, (S, A, d) or (n_pairs, d), zero on terminal states.

    Rows for all S·A pairs are accepted too, and those of infeasible pairs are ignored.
    """
    count, (n_states, n_actions) = mdp.n_pairs, mdp.labels.shape
    if isinstance(features, FeatureMatrix):
        if features.held is None:
            if features.shape[0] != count:
                raise InputError(f"features have {features.shape[0]} rows for {count} pairs.")
            return features
        features = features.held
    if getattr(features, "ndim", 0) == 3:
        features = mdp.labels.align(features, "features")
    matrix = as_floats(features, "features")
    if matrix.ndim == 3 and matrix.shape[:2] == (n_states, n_actions):
        matrix = matrix.reshape(n_states * n_actions, matrix.shape[2])
    if matrix.ndim != 2 or matrix.shape[0] not in (count, n_states * n_actions):
        per_state = matrix.ndim == 2 and matrix.shape[0] == n_states
        raise InputError(
            f"features must have shape ({n_states}, {n_actions}, d) or ({count}, d), not "
            f"{matrix.shape}." + per_state * " For features of the state, use features.per_action."
        )
    pairs = np.arange(count)
    cells = pairs if matrix.shape[0] == count else mdp.pairs.state * n_actions + mdp.pairs.action
    return FeatureMatrix.of(checked_rows(mdp, matrix[cells], pairs))


def checked_rows(mdp: FiniteMDP, rows: Matrix, pairs: Ints) -> Matrix:
    """Zero the rows of terminal states in place, and refuse anything that is not finite."""
    is_sparse = sparse.issparse(rows)
    entries = rows.data if is_sparse else rows
    if mdp.pairs.can_end:
        ended = ~mdp.pairs.live[pairs]
        entries[np.repeat(ended, np.diff(rows.indptr)) if is_sparse else ended] = 0.0
    if not np.isfinite(entries).all():
        cells = sparse.coo_array(rows)
        bad = np.isfinite(cells.data).argmin()
        place = mdp.labels.place(pairs[cells.row[bad]])
        raise InputError(f"Feature {cells.col[bad]} is {cells.data[bad]} at {place}.")
    if is_sparse:
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows
