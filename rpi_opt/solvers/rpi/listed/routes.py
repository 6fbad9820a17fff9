"""The one choice of how steps are found: directly, by a sparse program, or by row generation."""

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Mask, dense
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.solvers.programs import backends
from rpi_opt.solvers.programs.backends.base import Backend, Constraints
from rpi_opt.solvers.rpi.listed.basis import (
    Basis,
    constrained_basis,
    indicator_columns,
    orthonormal_basis,
    scaled_basis,
)
from rpi_opt.solvers.rpi.listed.norms import Norm

# A sparse program beats row generation past this many indicators, unless each has many pairs.
SPARSE_INDICATORS, PAIRS_PER_INDICATOR = 200, 30
# We give up conditioning sparse features of any kind past this many, the fewer if rows are thin.
SPARSE_IF_THIN, SPARSE_ANYWAY = 700, 2000
# Dense features with a smaller share of non-zeros are looked at as sparse ones.
SPARSE_DENSITY = 0.1


def choose_route(
    features: FeatureMatrix,
    given: int,
    live: Mask,
    norm: Norm,
    backend: str | Backend,
    restrictions: Constraints | None,
) -> tuple[Basis, list[Backend]]:
    """A basis for these features, of which the first `given` are the user's, and backends to try.

    A sparse basis is solved whole, a dense one by row generation, and with no backends directly.
    """
    held, width = features.held, features.shape[1]
    chain = backends.choose(backend, norm.needs, restrictions, given)
    takes_sparse = [one for one in chain if "sparse" in one.capabilities and not norm.needs]
    if restrictions is not None:
        # The user's constraints are on their own weights, so no column may be dropped.
        whole = features.whole()
        if takes_sparse and sparse.issparse(whole) and width > SPARSE_INDICATORS:
            return scaled_basis(whole, live, free_constant=True), takes_sparse
        return constrained_basis(dense(whole), live), chain
    if isinstance(held, np.ndarray) and width:
        sample = held[:: max(len(held) // 100, 1)]
        if np.count_nonzero(sample) <= max(SPARSE_DENSITY * sample.size, len(sample)):
            held = sparse.csr_array(held)
    if sparse.issparse(held):
        basis = scaled_basis(held, live)
        if basis.kind == "partition" and backends.is_auto(backend) and norm.kind != "custom":
            return basis, []
        many = width > max(SPARSE_INDICATORS, len(live) / PAIRS_PER_INDICATOR)
        indicators = many and indicator_columns(held)[:given].all()
        thin = basis.source.whole().nnz <= SPARSE_DENSITY * len(live) * width
        if takes_sparse and (indicators or width > (SPARSE_IF_THIN if thin else SPARSE_ANYWAY)):
            return basis, takes_sparse
    return orthonormal_basis(features, live), chain
