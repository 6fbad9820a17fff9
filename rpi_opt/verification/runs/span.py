"""The class of a run: the span of a constant, the given features and any grown ones."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from rpi_opt.arrays import Floats, Ints, Mask, Matrix, dense, largest
from rpi_opt.features.matrix import FeatureMatrix

# Directions weaker than this are known to too few digits to hold a solver to them.
FIRM = 1e-6
# Directions weaker than this are the rounding of dependent columns.
FAINT = 1e-14
# The most columns that are factorised.
MAX_COLUMNS = 1500
# Past this many operations, sparse features are factorised through their Gram matrix.
MAX_QR_WORK = 1e9


class Span:
    """Columns over the pairs or the states, in the order constant, given, grown."""

    def __init__(self, live: Mask, given: FeatureMatrix, grown: Floats | None = None) -> None:
        self.live, self.given = live, given
        self.parts = [FeatureMatrix.of(live[:, None].astype(float)), given]
        if grown is not None:
            self.parts.append(FeatureMatrix.of(grown))
        self._ends = np.cumsum([part.shape[1] for part in self.parts])
        self.width = int(self._ends[-1])
        self._bases: dict[tuple[int, float], Floats] = {}

    def __matmul__(self, weights: Floats) -> Floats:
        pieces = zip(self.parts, np.split(weights, self._ends[:-1]), strict=True)
        return np.where(self.live, sum(part @ piece for part, piece in pieces), 0.0)

    def on_given(self, weights: Floats) -> Floats:
        """Those of `weights` that are on the given features."""
        return weights[1 : self._ends[1]]

    def rows(self, pairs: Ints) -> Floats:
        return np.hstack([part.rows(pairs) for part in self.parts])

    def total(self, weights: Floats) -> Floats:
        """weights @ columns, for an (n,) vector."""
        return np.concatenate([part.mix(weights * self.live) for part in self.parts])

    def mix(self, weights: Matrix) -> Matrix:
        """weights @ columns, for a sparse (m, n) matrix. It is sparse if the features are."""
        pieces = [part.mix(weights) for part in self.parts]
        if sparse.issparse(pieces[1]):
            return sparse.hstack([sparse.csr_array(piece) for piece in pieces], format="csr")
        return np.hstack(pieces)

    def sizes(self, weights: Floats) -> Floats:
        """max |Φ||w| for each row w of `weights`, to which rounding in Φw is proportional."""
        sizes = np.zeros(len(weights))
        pieces = np.split(np.abs(weights.T), self._ends[:-1])
        for part, piece in zip(self.parts, pieces, strict=True):
            if sparse.issparse(part.held):
                magnitudes = abs(part.whole())
                sizes += [largest(magnitudes @ column) for column in piece.T]
            else:
                sizes += np.max([(abs(rows) @ piece).max(axis=0) for _, rows in part.blocks()], 0)
        return sizes

    def basis(self, columns: int, cutoff: float = FIRM) -> Floats:
        """(width, rank) weights that make the first `columns` columns orthonormal."""
        if (columns, cutoff) not in self._bases:
            root = self._root[:, :columns]
            lengths = np.linalg.norm(root, axis=0)
            lengths[lengths == 0] = np.inf
            _, strengths, directions = linalg.svd(
                root / lengths, full_matrices=False, lapack_driver="gesvd"
            )
            kept = strengths > cutoff * strengths[0]
            basis = directions[kept].T / strengths[kept] / lengths[:, None]
            self._bases = {(columns, cutoff): np.pad(basis, [(0, self.width - columns), (0, 0)])}
        return self._bases[columns, cutoff]

    def is_tabular(self, columns: int) -> bool:
        """Whether the first `columns` columns are known to span every table."""
        needed = self.live.sum()
        if columns < needed:
            return False
        if self._indicated >= needed - 1:  # the constant supplies one more
            return True
        return self.width <= MAX_COLUMNS and self.basis(columns).shape[1] >= needed

    def fit(self, values: Floats) -> Floats:
        """Weights of the member that is nearest to (n,) `values` in least squares."""
        weights = np.zeros(self.width)
        for _ in range(4):  # each round refits what rounding left of the last
            residual = values - self @ weights
            if self.width <= MAX_COLUMNS:
                basis = self.basis(self.width, FAINT)
                weights += basis @ (self.total(residual) @ basis)
            else:
                shape = len(values), self.width
                columns = LinearOperator(shape, self.__matmul__, self.total, dtype=float)
                weights += lsqr(columns, residual, atol=1e-10, btol=1e-10, conlim=0)[0]
        return weights

    @cached_property
    def _indicated(self) -> int:
        """How many pairs have a feature that is zero everywhere else."""
        if self.given.held is None:
            return 0
        columns = sparse.csc_array(self.given.held)
        alone = columns.indptr[:-1][np.diff(columns.indptr) == 1]
        return len(np.unique(columns.indices[alone]))

    @cached_property
    def _root(self) -> Floats:
        """A matrix of at most `width` rows, whose columns have the same inner products as ours."""
        count = len(self.live)
        if sparse.issparse(self.given.held) and count * self.width**2 > MAX_QR_WORK:
            whole = self.mix(sparse.eye_array(count, format="csr"))
            gram = dense(whole.T @ whole)
            lengths = np.sqrt(gram.diagonal())
            divisors = np.where(lengths > 0, lengths, 1.0)
            squares, directions = linalg.eigh(gram / np.outer(divisors, divisors))
            kept = squares > FIRM**2 * squares[-1]
            return (np.sqrt(squares[kept]) * directions[:, kept]).T * lengths
        root = np.zeros((0, self.width))
        for run, block in self.given.blocks():
            others = [part.whole()[run] for part in self.parts[2:]]
            block = np.hstack([self.live[run, None], block, *others])
            root = np.asarray(np.linalg.qr(np.vstack([root, block]), mode="r"))
        return root
