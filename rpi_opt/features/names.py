"""Matrices that know the names of their columns, and are otherwise NumPy's and SciPy's own."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from rpi_opt.arrays import Matrix

# Nobody reads more weights than this, and their names would cost more than the features.
MAX_NAMES = 20_000


class NamedArray(np.ndarray):
    """An array that can take an attribute. What is computed from it is a plain array."""

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]


def named(matrix: Matrix, names: Iterable[Any] | None) -> Matrix:
    """`matrix`, carrying a name for each column."""
    if names is None or matrix.shape[1] > MAX_NAMES:
        return matrix
    carrier: Any = matrix if sparse.issparse(matrix) else matrix.view(NamedArray)
    carrier.names = distinct(names)
    return carrier


def distinct(names: Iterable[Any]) -> tuple[str, ...]:
    """The names as text, with its position after any that would repeat."""
    unique: dict[str, None] = {}
    for position, name in enumerate(map(str, names)):
        unique[f"{name} [{position}]" if name in unique else name] = None
    return tuple(unique)


def names_of(features: Any) -> tuple[str, ...] | None:
    """The names of the columns, if a builder, a data frame or a labelled array gives any."""
    if isinstance(features, pd.DataFrame | xr.DataArray):
        if isinstance(features, pd.DataFrame):
            columns = features.columns
        else:
            last = [dim for dim in features.dims if dim not in ("state", "action")][-1:]
            columns = features.indexes.get(last[0]) if last else None
        unnamed = columns is None or columns.equals(pd.RangeIndex(len(columns)))
        return None if unnamed else distinct(columns)
    return getattr(features, "names", None)
