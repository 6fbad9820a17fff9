"""Features of where a state lies: polynomials, radial bases and tiles.

Each category of a text coordinate gets functions of its own. By default the features are repeated
for each action. With `joint`, the action is one more coordinate instead, which suits actions that
are quantities.
"""

import math
from collections.abc import Callable
from itertools import combinations, combinations_with_replacement, product

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from rpi_opt.arrays import Floats, Ints, Matrix, check_count, check_positive, dense
from rpi_opt.errors import InputError
from rpi_opt.features.builders import for_rows, from_rows, per_action, per_group, with_names
from rpi_opt.features.matrix import FeatureMatrix, Of, Rows
from rpi_opt.features.names import named
from rpi_opt.features.space import Category, Space
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size


def polynomial(
    mdp: FiniteMDP, degree: int, *, joint: bool = False, blocked: bool = False, of: Of = "pairs"
) -> Matrix | FeatureMatrix:
    """All polynomials up to a total degree, as products of Chebyshev polynomials.

    A category's indicator counts as degree 1. `blocked` computes joint features, or those of
    states, when they are needed, and never holds them whole.

    >>> import rpi_opt as ro
    >>> ro.features.polynomial(ro.mdps.inventory(), 3, joint=True).shape
    (2500, 10)
    """
    basis, degree = _Basis(Rows(mdp, of), joint, blocked), check_count(degree, "degree", 0)
    space, categories = basis.space, basis.space.categories
    # A product of `size` indicators leaves the rest of the degree to the numeric coordinates.
    sizes = range(min(degree, len(categories)) + 1)
    widths = [math.comb(degree - size + space.rank, space.rank) for size in sizes]
    basis.check(sum(math.comb(len(categories), size) * widths[size] for size in sizes))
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

    names = [
        "*".join(f"T{powers[axis]}({space.names[axis]})" for axis in np.flatnonzero(powers)) or "1"
        for powers in terms
    ]
    copies = [
        (space.crossed(chosen, skip_first=True), widths[size])
        for size in sizes
        for chosen in combinations(categories, size)
    ]
    return basis.build(evaluate, names, copies)


def radial_basis(
    mdp: FiniteMDP,
    count: int,
    *,
    width: float = 1.0,
    joint: bool = False,
    blocked: bool = False,
    of: Of = "pairs",
) -> Matrix | FeatureMatrix:
    """Gaussians on a grid of `count` centres along each coordinate.

    Their standard deviation is `width` times the spacing of the centres.

    >>> import rpi_opt as ro
    >>> ro.features.radial_basis(ro.mdps.chain_walk(), 10).shape
    (100, 20)
    """
    basis = _Basis(Rows(mdp, of), joint, blocked)
    space = basis.space
    basis.check(check_count(count, "count") ** space.rank)
    ticks = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    places = np.array(list(product(range(count), repeat=space.rank)), dtype=int)
    spread = check_positive(width, "width") / max(count - 1, 1)

    def evaluate(points: Floats) -> Floats:
        return np.exp(cdist(points, ticks[places], "sqeuclidean") / (-2 * spread**2))

    names = [f"rbf({_position(space, place)})" for place in places]
    return basis.build(evaluate, names, [(space.crossed(space.categories), len(places))])


def tile_coding(
    mdp: FiniteMDP, tiles: int, tilings: int = 4, *, joint: bool = False, of: Of = "pairs"
) -> Matrix:
    """Indicators of `tilings` offset grids, each `tiles` wide along every coordinate. Sparse.

    Tiles that hold no point are left out.

    >>> import rpi_opt as ro
    >>> ro.features.tile_coding(ro.mdps.chain_walk(), 5, 2).sum(axis=1)[:3]
    array([2., 2., 2.])
    """
    basis = _Basis(Rows(mdp, of), joint, blocked=False)
    space, everywhere = basis.space, np.arange(basis.space.size)
    basis.check(check_count(tilings, "tilings"))
    scaled = np.minimum(space.points(everywhere), 1 - 1e-9) * check_count(tiles, "tiles")
    category, grids, corners = space.crossed(space.categories), [], []
    for tiling in range(tilings):
        # Odd multiples shift each coordinate differently (Sutton and Barto, 2018, section 9.5.4).
        offset = tiling * (2 * np.arange(space.rank) + 1) % tilings / tilings
        tile, places = category.group, (scaled + offset).astype(int)
        for column in places.T:
            tile = np.unique(tile * (tiles + 1) + column, return_inverse=True)[1]
        grids.append(sparse.csr_array((np.ones(len(tile)), (everywhere, tile))))
        first = np.unique(tile, return_index=True)[1]
        corners.append((places[first], category.group[first]))
    names = (
        f"tile{tiling}({_position(space, place)}){category.names[group]}"
        for tiling, found in enumerate(corners)
        for place, group in zip(*found, strict=True)
    )
    matrix = named(sparse.hstack(grids, format="csr"), names)
    return matrix if joint else for_rows(basis.rows, matrix)


def _position(space: Space, place: Ints) -> str:
    return " ".join(f"{name}#{step}" for name, step in zip(space.names, place, strict=True))


class _Basis:
    """Turns functions of the numeric coordinates into features."""

    def __init__(self, rows: Rows, joint: bool, blocked: bool) -> None:
        self.rows, self.space, self.blocked = rows, Space(rows, joint), blocked
        self.repeated = rows.of == "pairs" and not joint
        if blocked and self.repeated:
            raise InputError("Features that are repeated for each action are sparse, not blocked.")

    def check(self, width: int) -> None:
        check_size(entries=width * (width if self.blocked else len(self.rows)), what="This basis")

    def build(
        self,
        evaluate: Callable[[Floats], Floats],
        names: list[str],
        copies: list[tuple[Category, int]],
    ) -> Matrix | FeatureMatrix:
        """Each entry of `copies` gives every group of a category that many leading columns."""
        space = self.space

        def block(positions: Ints) -> Matrix:
            columns = evaluate(space.points(positions))
            if space.categories:
                parts = [
                    per_group(columns[:, :width], c.group[positions], len(c.names))
                    for c, width in copies
                ]
                columns = sparse.hstack(parts, format="csr")
            return columns

        labels = [n + group for c, width in copies for group in c.names for n in names[:width]]
        if self.blocked:
            self.check(len(labels))
        elif self.repeated or space.categories:
            matrix = named(block(np.arange(space.size)), labels)
            return per_action(self.rows.mdp, matrix) if self.repeated else matrix
        return with_names(from_rows(self.rows, lambda at: dense(block(at)), self.blocked), labels)
