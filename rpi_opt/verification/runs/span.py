"""The class of a run: the span of a constant, the given features and any grown ones."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from rpi_opt.arrays import Floats, Mask, dense, largest
from rpi_opt.features.matrix import FeatureMatrix, beside

# Directions weaker than this are known to too few digits to hold a solver to them.
FIRM = 1e-6
# Directions weaker than this are the rounding of dependent columns.
FAINT = 1e-14
# The most columns that are factorised.
MAX_COLUMNS = 1500
# Past this many operations, sparse features are factorised through their Gram matrix.
MAX_QR_WORK = 1e9


class Span:
    """Columns over the pairs or the states: the constant, the user's up to `given`, then grown."""

    def __init__(self, live: Mask, given: FeatureMatrix, grown: Floats | None = None) -> None:
        parts = [FeatureMatrix.of(live[:, None].astype(float)), given]
        self.columns = beside(*parts, *([] if grown is None else [FeatureMatrix.of(grown)]))
        self.live, self.given, self.width = live, 1 + given.shape[1], self.columns.shape[1]
        self._bases: dict[tuple[int, float], Floats] = {}

    def __matmul__(self, weights: Floats) -> Floats:
        return np.where(self.live, self.columns @ weights, 0.0)

    def total(self, weights: Floats) -> Floats:
        """weights @ columns, for an (N,) vector."""
        return self.columns.mix(weights * self.live)

    def sizes(self, weights: Floats) -> Floats:
        """max |Φ||w| for each row w of `weights`, to which rounding in Φw is proportional."""
        if sparse.issparse(self.columns.held):
            magnitudes = abs(self.columns.whole())
            return np.array([largest(magnitudes @ row) for row in abs(weights)])
        blocks = self.columns.blocks()
        return np.max([(abs(rows) @ abs(weights.T)).max(axis=0) for _, rows in blocks], axis=0)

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
        if self.columns.held is None:
            return 0
        columns = sparse.csc_array(self.columns.held[:, 1 : self.given])
        alone = columns.indptr[:-1][np.diff(columns.indptr) == 1]
        return len(np.unique(columns.indices[alone]))

    @cached_property
    def _root(self) -> Floats:
        """A matrix of at most `width` rows, whose columns have the same inner products as ours."""
        if sparse.issparse(self.columns.held) and len(self.live) * self.width**2 > MAX_QR_WORK:
            gram = dense(self.columns.whole().T @ self.columns.whole())
            lengths = np.sqrt(gram.diagonal())
            divisors = np.where(lengths > 0, lengths, 1.0)
            squares, directions = linalg.eigh(gram / np.outer(divisors, divisors))
            kept = squares > FIRM**2 * squares[-1]
            return (np.sqrt(squares[kept]) * directions[:, kept]).T * lengths
        root = np.zeros((0, self.width))
        for _, block in self.columns.blocks():
            root = np.asarray(np.linalg.qr(np.vstack([root, block]), mode="r"))
        return root
