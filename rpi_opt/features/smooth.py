"""Features of where a state lies: polynomials, radial bases and tiles.

A state's coordinates are its label, if labels are numbers or equally long tuples of numbers, and
otherwise its position. Each coordinate is scaled to [0, 1]. By default the features are repeated
for each action. With `joint`, the action is one more coordinate instead, which suits actions that
are quantities.
"""

import math
from collections.abc import Callable
from itertools import combinations_with_replacement
from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from rpi_opt.arrays import Floats, Ints, Matrix, check_count, check_positive
from rpi_opt.errors import InputError
from rpi_opt.features.builders import from_rows, per_action
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size


def polynomial(
    mdp: FiniteMDP, degree: int, *, joint: bool = False, blocked: bool = False
) -> Matrix | FeatureMatrix:
    """All polynomials up to a total degree, as products of Chebyshev polynomials.

    `blocked` computes joint features when they are needed, and never holds them whole.

    >>> import rpi_opt as ro
    >>> ro.features.polynomial(ro.mdps.inventory(), 3, joint=True).shape
    (2500, 10)
    """
    space = _Space(mdp, joint)
    space.check(math.comb(check_count(degree, "degree", 0) + space.rank, degree), blocked)
    terms = [
        np.bincount(np.array(axes, dtype=int), minlength=space.rank)
        for total in range(degree + 1)
        for axes in combinations_with_replacement(range(space.rank), total)
    ]

    def evaluate(points: Floats) -> Floats:
        factors = np.polynomial.chebyshev.chebvander(2 * points.T - 1, degree).transpose(0, 2, 1)
        columns = np.ones((len(terms), len(points)))
        for column, powers in zip(columns, terms, strict=True):
            for axis in np.flatnonzero(powers):
                column *= factors[axis, powers[axis]]
        return columns.T

    return space.build(evaluate, blocked)


def radial_basis(
    mdp: FiniteMDP, count: int, *, width: float = 1.0, joint: bool = False, blocked: bool = False
) -> Matrix | FeatureMatrix:
    """Gaussians on a grid of `count` centres along each coordinate.

    Their standard deviation is `width` times the spacing of the centres.

    >>> import rpi_opt as ro
    >>> ro.features.radial_basis(ro.mdps.chain_walk(), 10).shape
    (100, 20)
    """
    space = _Space(mdp, joint)
    space.check(check_count(count, "count") ** space.rank, blocked)
    ticks = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    centres = ticks[np.indices([count] * space.rank).reshape(space.rank, -1).T]
    spread = check_positive(width, "width") / max(count - 1, 1)

    def evaluate(points: Floats) -> Floats:
        return np.exp(cdist(points, centres, "sqeuclidean") / (-2 * spread**2))

    return space.build(evaluate, blocked)


def tile_coding(mdp: FiniteMDP, tiles: int, tilings: int = 4, *, joint: bool = False) -> Matrix:
    """Indicators of `tilings` offset grids, each `tiles` wide along every coordinate. Sparse.

    Tiles that hold no point are left out.

    >>> import rpi_opt as ro
    >>> ro.features.tile_coding(ro.mdps.chain_walk(), 5, 2).sum(axis=1)[:3]
    array([2., 2., 2.])
    """
    space = _Space(mdp, joint)
    space.check(check_count(tilings, "tilings"), blocked=False)
    points = space.of_pairs(np.arange(mdp.n_pairs)) if joint else space.states
    scaled = np.minimum(points, 1 - 1e-9) * check_count(tiles, "tiles")
    grids = []
    for tiling in range(tilings):
        # Odd multiples shift each coordinate differently (Sutton and Barto, 2018, section 9.5.4).
        offset = tiling * (2 * np.arange(space.rank) + 1) % tilings / tilings
        tile = np.zeros(len(points), dtype=int)
        for column in (scaled + offset).astype(int).T:
            tile = np.unique(tile * (tiles + 1) + column, return_inverse=True)[1]
        grids.append(sparse.csr_array((np.ones(len(tile)), (np.arange(len(tile)), tile))))
    matrix = sparse.hstack(grids, format="csr")
    return matrix if joint else per_action(mdp, matrix)


class _Space:
    """The coordinates of a model's states, and of its actions if they are `joint`."""

    def __init__(self, mdp: FiniteMDP, joint: bool) -> None:
        self.mdp, self.joint = mdp, joint
        self.states, self.actions = _coordinates(mdp.states), _coordinates(mdp.actions)
        self.rank = self.states.shape[1] + joint * self.actions.shape[1]

    def of_pairs(self, pairs: Ints) -> Floats:
        model = self.mdp.pairs
        return np.hstack([self.states[model.state[pairs]], self.actions[model.action[pairs]]])

    def check(self, width: int, blocked: bool) -> None:
        if blocked and not self.joint:
            raise InputError("Features that are repeated for each action are sparse, not blocked.")
        check_size(entries=width * (width if blocked else self.mdp.n_pairs), what="This basis")

    def build(self, evaluate: Callable[[Floats], Floats], blocked: bool) -> Matrix | FeatureMatrix:
        if self.joint:
            return from_rows(self.mdp, lambda pairs: evaluate(self.of_pairs(pairs)), blocked)
        return per_action(self.mdp, evaluate(self.states))


def _coordinates(labels: pd.Index) -> Floats:
    items = labels.to_numpy()
    if items.dtype == object:
        rows = [item if isinstance(item, tuple) else (item,) for item in items]
        numeric = all(isinstance(part, Real) for row in rows for part in row)
        even = len({len(row) for row in rows}) == 1 and len(rows[0]) > 0
        items = np.array(rows, dtype=float) if numeric and even else np.arange(len(rows))
    points = items.astype(float).reshape(len(labels), -1)
    if not np.isfinite(points).all():
        points = np.arange(len(labels), dtype=float)[:, None]
    points -= points.min(axis=0)
    extent = points.max(axis=0)
    return points[:, extent > 0] / extent[extent > 0] if extent.any() else points[:, :1]
