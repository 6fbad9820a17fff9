"""The class of estimates, in coordinates that solvers can work with.

The class is the span of the features and a constant, all zero on terminal states. Weights are on
the features as given, and last on the constant. Coordinates x are what solvers see.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import lsmr

from rpi_opt.arrays import EPS, Floats, Ints, Mask, Matrix, dense, largest
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import FeatureMatrix, beside

# Directions of the normalised features with a smaller relative singular value count as dependent:
# weights on them would be so large that rounding alone moved f by 1e-7 of its size.
DEPENDENT = 1e-9
# Dense programs cost the cube of this to solve.
MAX_DENSE_FEATURES = 5000
# Sparse features are made dense, for speed, only up to this many numbers.
MAX_DENSIFIED = 20_000_000
# Cholesky squares the condition number, so past this we pay for QR and an SVD.
WELL_CONDITIONED = 1e5
# Stretching a direction conditions the rows, but does the opposite to constraints on the weights.
MAX_STRETCH = 1e4


@dataclass(frozen=True, eq=False)
class Basis:
    """Columns that span the class, and the map from their coordinates back to weights."""

    kind: Literal["orthonormal", "scaled", "partition"]
    """Orthonormal columns have a mean square of 1. A partition has one 1 in each live row."""
    source: FeatureMatrix
    to_weights: Matrix
    """(d + 1, size)"""
    constant: Floats
    """(d + 1,) the weights of the constant: on the features themselves, if they span it."""
    live: Mask
    lazy: bool = False
    """Whether `source` is the features, with `to_weights` still to be applied."""
    noise: float = 0.0
    """The rounding error of `values`, for each unit of the coordinates, if they are lazy."""

    @property
    def size(self) -> int:
        return int(self.to_weights.shape[1])

    @property
    def added_constant(self) -> bool:
        return bool(self.constant[-1])

    @property
    def is_sparse(self) -> bool:
        return not self.lazy and sparse.issparse(self.source.held)

    def values(self, x: Floats) -> Floats:
        """Φx over the pairs."""
        if not self.lazy:
            return self.source @ x
        weights = self.to_weights @ x
        return self.source @ weights[:-1] + weights[-1] * self.live

    def rows(self, pairs: Ints) -> Floats:
        """Φ[pairs], dense."""
        rows = self.source.rows(pairs)
        return self._apply(rows, self.live[pairs]) if self.lazy else rows

    def mix(self, weights: Matrix) -> Matrix:
        """weights @ Φ, for a vector over the pairs or a sparse matrix of such rows."""
        mixed = self.source.mix(weights)
        return self._apply(dense(mixed), weights @ self.live.astype(float)) if self.lazy else mixed

    def gram(self, weights: Floats) -> Floats:
        """Φᵀ diag(weights) Φ."""
        total = np.zeros((self.size, self.size))
        for run, block in self.source.blocks():
            block = self._apply(block, self.live[run]) if self.lazy else block
            block = block * np.sqrt(weights[run])[:, None]
            total += block.T @ block
        return total

    def project(self, values: Floats) -> Floats:
        """The coordinates of the member nearest to `values`."""
        x = np.zeros(self.size)
        for _ in range(2):  # the second pass removes what imperfect orthogonality left
            rest = values - self.values(x)
            if self.kind == "orthonormal":
                x += self.mix(rest) / len(values)
            else:
                x += lsmr(self.source.whole(), rest, atol=EPS, btol=EPS, conlim=0, maxiter=2000)[0]
        return x

    @cached_property
    def single(self) -> Floats:
        """Dense Φ in single precision."""
        return self.source.whole().astype(np.float32)

    @cached_property
    def groups(self) -> Ints:
        """For a partition, the column of each live pair."""
        return self.source.whole().indices

    def _apply(self, rows: Floats, constant: Floats) -> Floats:
        return rows @ self.to_weights[:-1] + np.multiply.outer(constant, self.to_weights[-1])


def orthonormal_basis(features: FeatureMatrix, live: Mask) -> Basis:
    """Normalise the columns, orthonormalise, drop dependent ones, and add a missing constant."""
    count, width = features.shape
    if width > MAX_DENSE_FEATURES:
        raise InputError(
            f"{width:,} features are too many for a dense program; the limit is "
            f"{MAX_DENSE_FEATURES:,}. Use sparse features, a norm that needs only linear "
            "programs, and the backend 'auto' or 'highs'."
        )
    transform, sizes = _whitening(features)
    held = features.held
    lazy = held is None or (sparse.issparse(held) and count * width > MAX_DENSIFIED)
    rank = transform.shape[1]
    to_weights = np.zeros((width + 1, rank + 1))
    to_weights[:-1, :-1] = transform
    source = features if lazy else FeatureMatrix.of(held @ to_weights[:-1])
    basis = Basis("orthonormal", source, to_weights, np.zeros(0), live, lazy)

    ones = live.astype(float)
    inside = basis.project(ones)
    outside = ones - basis.values(inside)
    distance = float(np.sqrt(np.mean(outside**2)))
    constant = to_weights @ inside
    # Rounding in the products is all that keeps a constant in the span from looking so.
    rounding = 4 * EPS * (4 + sizes @ np.abs(constant[:-1]))
    if distance > DEPENDENT + rounding:
        to_weights[:, -1] = np.append(-constant[:-1], 1.0) / distance
        if not lazy:
            source.whole()[:, -1] = outside / distance
    else:
        to_weights = to_weights[:, :-1]
        source = features if lazy else FeatureMatrix.of(source.whole()[:, :-1])
    if distance > rounding:  # even if it is too near the span to be a direction of its own
        constant = np.append(np.zeros(width), 1.0)
    noise = 4 * EPS * largest(sizes @ np.abs(to_weights[:-1])) if lazy else 0.0
    return Basis("orthonormal", source, to_weights, constant, live, lazy, noise)


def _whitening(features: FeatureMatrix) -> tuple[Floats, Floats]:
    """A (d, rank) map to columns that are orthonormal, and each feature's largest magnitude."""
    count, width = features.shape
    sizes, gram = np.zeros(width), np.zeros((width, width))
    with np.errstate(all="ignore"):  # extreme scales spoil only the shortcut
        for _, block in features.blocks():
            sizes = np.maximum.reduce([sizes, block.max(axis=0), -block.min(axis=0)])
            gram += block.T @ block
        lengths = np.sqrt(np.diag(gram))
        gram /= np.outer(lengths, lengths)
    if not sizes.any():
        return np.zeros((width, 0)), sizes
    if np.isfinite(gram).all() and sizes.min() > 1e-100:
        factor, failed = linalg.lapack.dpotrf(gram)
        if not failed and linalg.lapack.dtrcon(factor)[0] > 1 / WELL_CONDITIONED:
            return linalg.lapack.dtrtri(factor)[0] * (np.sqrt(count) / lengths)[:, None], sizes
    scale = np.where(sizes > 0, sizes, 1.0)
    factor = np.zeros((0, width))
    for _, block in features.blocks():
        factor = np.linalg.qr(np.vstack([factor, block / scale]), mode="r")
    lengths = np.where(sizes > 0, np.linalg.norm(factor, axis=0), 1.0)
    try:
        _, singular, right = np.linalg.svd(factor / lengths, full_matrices=False)
    except np.linalg.LinAlgError:  # this one is ten times slower, and always converges
        _, singular, right = linalg.svd(factor / lengths, False, lapack_driver="gesvd")
    kept = singular > DEPENDENT * singular[0]
    transform = right[kept].T / singular[kept] * (np.sqrt(count) / lengths / scale)[:, None]
    return transform * (sizes > 0)[:, None], sizes


def scaled_basis(matrix: Matrix, live: Mask, free_constant: bool = False) -> Basis:
    """Scale the columns and keep them apart, so that sparse ones stay sparse.

    With `free_constant` the constant has its own column even if the features span it.
    """
    width = matrix.shape[1]
    sizes = dense(abs(matrix).max(axis=0)) if width else np.zeros(0)
    scale = np.divide(1.0, sizes, out=np.ones(width), where=sizes > 0)
    if sparse.issparse(matrix):
        columns = sparse.csr_array(matrix @ sparse.diags_array(scale))
    else:
        columns = matrix * scale
    indicators = indicator_columns(columns)
    sums = (columns @ indicators.astype(float))[live]
    to_weights = sparse.diags_array(np.append(scale, 1.0), format="csr")
    if free_constant or not sums.size or not sums[0] or not np.allclose(sums, sums[0], 4 * EPS, 0):
        source = beside(FeatureMatrix.of(columns), FeatureMatrix.of(live.astype(float)[:, None]))
        return Basis("scaled", source, to_weights, np.append(np.zeros(width), 1.0), live)
    constant = np.append(scale * indicators / sums[0], 0.0)
    single = sparse.issparse(columns) and (np.diff(columns.indptr) == live).all()
    kind: Literal["partition", "scaled"] = "partition" if single and sums[0] > 0 else "scaled"
    return Basis(kind, FeatureMatrix.of(columns), to_weights[:, :-1], constant, live)


def constrained_basis(matrix: Floats, live: Mask) -> Basis:
    """Orthonormal as far as may be, keeping the dependent directions: constraints can see them."""
    plain = scaled_basis(matrix, live, free_constant=True)
    columns = plain.source.whole()
    _, singular, right = np.linalg.svd(np.linalg.qr(columns, mode="r") / np.sqrt(len(live)))
    singular = np.pad(singular, (0, len(right) - len(singular)))
    transform = right.T / np.maximum(singular, 1 / MAX_STRETCH)
    source = FeatureMatrix.of(columns @ transform)
    return Basis("orthonormal", source, plain.to_weights @ transform, plain.constant, live)


def indicator_columns(matrix: Matrix) -> Mask:
    """(d,) whether all the non-zero entries of the column are equal."""
    cells = sparse.coo_array(matrix)
    last = np.zeros(matrix.shape[1])
    last[cells.col] = cells.data
    return np.bincount(cells.col, cells.data != last[cells.col], matrix.shape[1]) == 0
