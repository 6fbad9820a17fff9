"""r + γPv − v, with an error far below the rounding of v itself.

A certificate multiplies the error of a residual by the length of the future, so doubles alone give
out on slow models. But the model whose rewards are these advantages has the values V − v, for every
policy. They are tiny, and so is their rounding: solve that model, and add.
"""

import numpy as np
from scipy import sparse

from rpi_opt.arrays import EPS, Floats, largest
from rpi_opt.mdps.pairs import PairModel
from rpi_opt.solvers.certificates import TINY

# Products of numbers with this many bits, and their sums over a row, are exact in any order.
BITS = 26


def _leading(numbers: Floats, size: float) -> Floats:
    """The leading BITS bits of numbers up to `size`, all on one grid."""
    shift = 1.5 * 2.0 ** (int(np.frexp(size)[1]) + 52 - BITS)
    return (numbers + shift) - shift


def advantages(model: PairModel, values: Floats) -> tuple[Floats, Floats]:
    """(n,) the advantages, and a bound on the error of each.

    At discount 1 they are for rows that are scaled to sum, with their ending, to exactly 1.
    """
    transitions, size = model.transitions, largest(values)
    matrix, per_pair = transitions.matrix, transitions.per_pair
    if sparse.issparse(matrix):
        leading = _leading(matrix.data, 0.5)
        parts = (leading, matrix.data - leading)
        high, low = (
            sparse.csr_array((p, matrix.indices, matrix.indptr), matrix.shape) for p in parts
        )
    else:
        high = _leading(matrix, 0.5)
        low = matrix - high
    leading = _leading(values, size)
    exact, rest = high @ leading, high @ (values - leading) + low @ values
    if model.discount == 1:
        ones, ending = np.ones(len(values)), _leading(transitions.ending, 0.5)
        rest -= exact * ((high @ ones + ending - 1) + (low @ ones + (transitions.ending - ending)))
    drift = (per_pair(exact) - values[model.state]) + per_pair(rest)
    error = np.abs(model.rewards) + np.abs(drift)
    error += 2.0**-BITS * (transitions.width + 4) ** 2 * size + (1 - model.discount) * size
    if model.discount < 1:
        drift -= (1 - model.discount) * per_pair(exact + rest)
    return model.rewards + drift, 4 * EPS * error + TINY


def outwards(bound: Floats | float, side: int) -> Floats:
    """A lower (-1) or upper (1) bound that is a rounded sum, moved so that it still holds."""
    return bound + side * 2 * EPS * np.abs(bound)
