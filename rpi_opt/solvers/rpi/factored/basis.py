"""The class of estimates: sums of one table for each chosen group of parts.

Its basis is orthonormal when every state is equally likely. A column is a product, over some parts
of a group, of one contrast each, and its expectation after a step is the product of theirs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations, product
from math import prod

import numpy as np
from scipy.linalg import helmert

from rpi_opt.arrays import Floats, Ints
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.tables import Scope, Table, Tables


def subgroups(mdp: FactoredMDP, groups: Iterable[Scope]) -> list[Scope]:
    """Every subset of the groups that has columns of its own. The first is the constant's."""
    varying = ([i for i in group if mdp.sizes[i] > 1] for group in groups)
    found = {s for group in varying for k in range(len(group)) for s in combinations(group, k + 1)}
    return [(), *sorted(found, key=lambda scope: (len(scope), scope))]


class TableBasis:
    """Coordinates for the sums of tables over `groups`."""

    def __init__(self, mdp: FactoredMDP, groups: Sequence[Scope]) -> None:
        self.mdp, self.groups, self.scopes = mdp, groups, subgroups(mdp, groups)
        sizes = mdp.sizes[: len(mdp.parts)]
        self._contrasts = [np.sqrt(size) * helmert(size).T for size in sizes]
        width = max(max(sizes) - 1, 1)
        padded = [np.pad(c, ((0, 0), (0, width - c.shape[1]))) for c in self._contrasts]
        self._now, self._first = np.vstack(padded), np.cumsum([0, *sizes[:-1]])[:, None]
        pairs = zip(mdp.parts, padded, strict=True)
        self._next = np.vstack([(p.transitions @ c).reshape(-1, width) for p, c in pairs])
        # For each column, its contrasts among all the parts', filled up with a last one that is 1.
        order = max(len(self.scopes[-1]), 1)
        self._terms = np.array(
            [
                [*chosen, *[-1] * (order - len(scope))]
                for scope in self.scopes
                for chosen in product(*(range(i * width, i * width + sizes[i] - 1) for i in scope))
            ]
        ).T
        self.size = self._terms.shape[1]
        starts = [[part.initial @ c] for part, c in zip(mdp.parts, padded, strict=True)]
        self.initial_mean = self._columns(np.array(starts))[0]
        """(d,) each column's mean over the initial distribution."""
        self.constant = np.eye(1, self.size)[0]
        """(d,) the coordinates of 1."""

    def at(self, states: Ints) -> Floats:
        """(batch, d) the columns in these states."""
        return self._columns(self._now[states + self._first])

    def after(self, cells: Ints) -> Floats:
        """(batch, d) their expectations after a step from these cells of `mdp.rewards`."""
        return self._columns(self._next[cells])

    def tables(self, x: Floats) -> Tables:
        """The estimate with coordinates x."""
        tables, start = [], 0
        for scope in self.scopes:
            sizes = [self.mdp.sizes[i] for i in scope]
            values = x[start : (start := start + prod(size - 1 for size in sizes))]
            for i, size in zip(scope, sizes, strict=True):  # each turn moves the first axis last
                values = (self._contrasts[i] @ values.reshape(size - 1, -1)).T
            tables.append(Table(scope, values.reshape(sizes).copy()))
        return Tables(tables)

    def _columns(self, contrasts: Floats) -> Floats:
        """From each part's (n, batch, width) contrasts."""
        batch = contrasts.shape[1]
        flat = np.vstack([contrasts.transpose(0, 2, 1).reshape(-1, batch), np.ones(batch)])
        columns = flat[self._terms[0]]
        for more in self._terms[1:]:
            columns *= flat[more]
        return columns.T
