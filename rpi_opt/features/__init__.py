"""Builders of features. Each gives an (n_pairs, d) matrix, with rows by state and then action.

With ``of="states"`` it gives an (S, k) matrix instead, for ``rpi(mdp, state_features=...)``.
"""

from rpi_opt.features.builders import aggregation, from_function, join, per_action, random, tabular
from rpi_opt.features.smooth import polynomial, radial_basis, tile_coding
from rpi_opt.features.spec import from_spec

__all__ = [
    "aggregation",
    "from_function",
    "from_spec",
    "join",
    "per_action",
    "polynomial",
    "radial_basis",
    "random",
    "tabular",
    "tile_coding",
]
