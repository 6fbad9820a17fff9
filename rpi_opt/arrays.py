"""Array types, and the one place where a caller's numbers become arrays."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rpi_opt.errors import InputError

Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a two-dimensional ndarray or a scipy.sparse.csr_array
Seeds: TypeAlias = int | Iterable[int]

EPS = float(np.finfo(float).eps)


def as_floats(data: Any, name: str, error: type[InputError] = InputError) -> Matrix:
    """`data` in double precision, as a CSR array if it is sparse. It may share memory."""
    try:
        if np.iscomplexobj(data):
            raise TypeError("it holds complex numbers")
        if sparse.issparse(data):
            return sparse.csr_array(data, dtype=float)
        return np.asarray(data, dtype=float)
    except (TypeError, ValueError) as cause:
        raise error(f"{name} must be a rectangular array of real numbers: {cause}") from None


def dense(matrix: Matrix) -> Floats:
    """`matrix` as an ndarray."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def is_sorted(values: Ints) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def largest(values: Floats) -> float:
    """The largest magnitude in `values`, or 0 if there are none."""
    return float(max(values.max(initial=0.0), -values.min(initial=0.0)))


def freeze(*arrays: Matrix | None) -> None:
    """Make dense and sparse arrays read-only."""
    for array in arrays:
        if sparse.issparse(array):
            freeze(array.data, array.indices, array.indptr)  # type: ignore[union-attr]
        elif array is not None:
            array.flags.writeable = False


def check_count(value: Any, name: str, least: int = 1) -> int:
    """`value` as a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_number(value: Any, name: str, low: float = -np.inf, high: float = np.inf) -> float:
    """`value` as a number from `low` to `high`."""
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def check_positive(value: Any, name: str) -> float:
    """`value` as a number above 0."""
    if not isinstance(value, Real) or not float(value) > 0:
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def check_seeds(seeds: Seeds) -> tuple[int, ...]:
    """`seeds` as distinct whole numbers. A count stands for that many, from 0."""
    listed = list(seeds) if isinstance(seeds, Iterable) else [seeds]
    if not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in listed):
        raise InputError(f"seeds must be a count or a list of integers from 0 up, not {seeds!r}.")
    if len(set(listed)) < len(listed):
        raise InputError(f"seeds lists a seed twice: {listed}.")
    return tuple(map(int, listed if isinstance(seeds, Iterable) else range(seeds)))
