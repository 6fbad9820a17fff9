"""Functions of many variables, held as small tables over a few variables each.

Variable i is the position of part i's state. With n parts, variable n + i is the position of its
action. A batch of assignments is an integer array of shape (variables, batch).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, largest

Scope = tuple[int, ...]


def union(scopes: Iterable[Iterable[int]]) -> Scope:
    """The variables of all these scopes, in order."""
    return tuple(sorted(set().union(*scopes)))


@dataclass(frozen=True, eq=False)
class Table:
    """An array with an axis for each variable of its scope, which is in increasing order."""

    scope: Scope
    values: Floats

    def over(self, scope: Scope) -> Floats:
        """The values, shaped to broadcast over a wider scope."""
        sizes = dict(zip(self.scope, self.values.shape, strict=True))
        return self.values.reshape([sizes.get(variable, 1) for variable in scope])


@dataclass(frozen=True, eq=False)
class Tables:
    """Tables that are read together. Called on a batch, they give their sum."""

    tables: Sequence[Table]

    def __call__(self, batch: Ints) -> Floats:
        return self.flat[self.cells(batch)].sum(axis=0)

    def __neg__(self) -> Tables:
        return Tables([Table(table.scope, np.asarray(-table.values)) for table in self.tables])

    def cells(self, batch: Ints) -> Ints:
        """(tables, batch) where in `flat` each table's entry is."""
        strides, starts = self._layout
        return strides @ batch[: strides.shape[1]] + starts

    def mean(self, chances: Sequence[Floats]) -> float:
        """The mean of the sum, when each variable is drawn independently with its `chances`."""
        total = 0.0
        for table in self.tables:
            values = table.values
            for variable in reversed(table.scope):
                values = values @ chances[variable]
            total += float(values)
        return total

    @property
    def magnitude(self) -> float:
        """A bound on the size of any partial sum."""
        return sum(largest(table.values) for table in self.tables)

    @cached_property
    def flat(self) -> Floats:
        return np.concatenate([table.values.ravel() for table in self.tables])

    @cached_property
    def _layout(self) -> tuple[sparse.csr_array, Ints]:
        shapes, scopes = [t.values.shape for t in self.tables], [t.scope for t in self.tables]
        strides = [prod(shape[axis + 1 :]) for shape in shapes for axis in range(len(shape))]
        variables = [variable for scope in scopes for variable in scope]
        matrix = sparse.csr_array(
            (np.array(strides, dtype=int), variables, np.cumsum([0, *map(len, scopes)])),
            shape=(len(scopes), max(variables, default=0) + 1),
        )
        return matrix, np.cumsum([0, *map(prod, shapes)])[:-1, None]
