"""The one choice of how steps are found: directly, by a sparse program, or by row generation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Mask, dense
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.solvers.programs import backends
from rpi_opt.solvers.programs.backends import Backend
from rpi_opt.solvers.rpi.listed.basis import (
    Basis,
    constrained_basis,
    indicator_columns,
    orthonormal_basis,
    scaled_basis,
)
from rpi_opt.solvers.rpi.listed.norms import Norm
from rpi_opt.solvers.rpi.listed.restrictions import Restrictions

# A sparse program beats row generation past this many indicator features, or if each has over this
# many pairs, past SPARSE_ANYWAY.
SPARSE_INDICATORS, PAIRS_PER_INDICATOR = 200, 30
# Past this many sparse features of any kind, we give up conditioning them to stay sparse.
SPARSE_ANYWAY = 700
# Dense features with a smaller share of non-zeros are looked at as sparse ones.
SPARSE_DENSITY = 0.1


@dataclass(frozen=True, eq=False)
class Route:
    """A sparse basis is solved whole, and a dense one by row generation."""

    basis: Basis
    backends: Sequence[Backend]
    """To try in turn. There are none if steps are found directly."""


def choose_route(
    features: FeatureMatrix,
    given: int,
    live: Mask,
    norm: Norm,
    backend: str | Backend,
    restrictions: Restrictions | None,
) -> Route:
    """The route for these features, of which the first `given` are the user's."""
    held, width = features.held, features.shape[1]
    chain = backends.choose(backend, norm.needs, restrictions and restrictions.listed, given)
    takes_sparse = [one for one in chain if "sparse" in one.capabilities and not norm.needs]
    if restrictions is not None:
        # The user's constraints are on their own weights, so no column may be dropped.
        whole = features.whole()
        if takes_sparse and sparse.issparse(whole) and width > SPARSE_INDICATORS:
            return Route(scaled_basis(whole, live, free_constant=True), takes_sparse)
        return Route(constrained_basis(dense(whole), live), chain)
    if isinstance(held, np.ndarray) and width:
        sample = held[:: max(len(held) // 100, 1)]
        if np.count_nonzero(sample) <= max(SPARSE_DENSITY * sample.size, len(sample)):
            held = sparse.csr_array(held)
    if sparse.issparse(held):
        basis = scaled_basis(held, live)
        if basis.kind == "partition" and backends.is_auto(backend) and norm.kind != "custom":
            return Route(basis, [])
        many = width > max(SPARSE_INDICATORS, len(live) / PAIRS_PER_INDICATOR)
        indicators = many and indicator_columns(held)[:given].all()
        if takes_sparse and (indicators or width > SPARSE_ANYWAY):
            return Route(basis, takes_sparse)
    return Route(orthonormal_basis(features, live), chain)
