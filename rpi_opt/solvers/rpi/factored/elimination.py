"""The largest value of a sum of small tables, subject to a count, by variable elimination.

A factor has a value for each count of acting parts, each assignment of its scope, and each problem
of a batch. Joining two factors adds their values and their counts: a max-plus convolution.
Guestrin, Koller, Parr and Venkataraman (2003) have the method without the count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from heapq import heapify, heappop, heappush
from math import log2, prod

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.mdps.factored.tables import Scope, union

# No machine holds a table of this size, and planning on past it would take long.
MAX_PLANNED = 2**40


@dataclass(frozen=True, eq=False)
class Factor:
    """A table of shape (counts, *scope, batch), and the factors that it was made from."""

    scope: Scope
    values: Floats
    sources: tuple[Factor, ...] = ()

    def over(self, scope: Scope) -> Floats:
        if scope == self.scope:
            return self.values
        counts, *shape, batch = self.values.shape
        sizes = dict(zip(self.scope, shape, strict=True))
        return self.values.reshape(counts, *(sizes.get(v, 1) for v in scope), batch)

    def at(self, count: Ints, assignment: Mapping[int, Ints]) -> Floats:
        """Each problem's entry, or -inf at a count that cannot be reached."""
        counts, batch = len(self.values), self.values.shape[-1]
        cell = np.minimum(count, counts - 1), *(assignment[v] for v in self.scope)
        values = self.values[*cell, np.arange(batch)]
        return np.where((count >= 0) & (count < counts), values, -np.inf)


@lru_cache(maxsize=16)
def elimination_order(scopes: frozenset[Scope], sizes: tuple[int, ...]) -> list[Scope]:
    """The scope that is joined at each step, starting with the variable that the step removes.

    Each step takes the variable whose neighbours lack the fewest links to each other. The list
    ends early at a scope with more than `MAX_PLANNED` entries.
    """
    linked: dict[int, set[int]] = {}
    for scope in scopes:
        for variable in scope:
            linked.setdefault(variable, set()).update(set(scope) - {variable})

    def cost(variable: int) -> tuple[int, int, int]:
        if len(others := linked[variable]) > log2(MAX_PLANNED):
            return len(others) ** 2, len(others), variable
        return sum(len(others - linked[other]) - 1 for other in others), len(others), variable

    costs = {variable: cost(variable) for variable in linked}
    heapify(queue := list(costs.values()))
    steps = []
    while linked:
        variable = (entry := heappop(queue))[-1]
        if variable not in linked or entry != costs[variable]:
            continue
        others = linked.pop(variable)
        steps.append((variable, *sorted(others)))
        if prod(sizes[v] for v in steps[-1]) > MAX_PLANNED:
            break
        for other in others:
            linked[other] = (linked[other] | others) - {other, variable}
        # New links also spare some of them for any variable that is next to both their ends.
        beside = Counter(near for other in others for near in linked[other] if entry[0])
        for near in others.union(near for near, count in beside.items() if count > 1):
            costs[near] = cost(near)
            heappush(queue, costs[near])
    return steps


def eliminate(factors: Iterable[Factor], order: Sequence[int], budget: int) -> Factor:
    """The largest sum for each count up to `budget`, as a factor with no scope."""
    step_of = {variable: step for step, variable in enumerate(order)}
    buckets: list[list[Factor]] = [[] for _ in range(len(order) + 1)]

    def file(factor: Factor) -> None:
        buckets[min((step_of[v] for v in factor.scope), default=-1)].append(factor)

    def joined(bucket: list[Factor]) -> Factor:
        bucket.sort(key=lambda factor: factor.values.size)
        return reduce(lambda first, second: _join(first, second, budget), bucket)

    for factor in factors:
        file(factor)
    for variable, bucket in zip(order, buckets, strict=False):
        whole = joined(bucket)
        axis = whole.scope.index(variable)
        rest = whole.scope[:axis] + whole.scope[axis + 1 :]
        file(Factor(rest, reduce(np.maximum, np.moveaxis(whole.values, axis + 1, 0)), (whole,)))
    return joined(buckets[-1])


def best_assignment(total: Factor, count: Ints) -> dict[int, Ints]:
    """For each problem, the value of every variable at which `total` is reached with `count`."""
    assignment: dict[int, Ints] = {}
    pending = [(total, count)]
    while pending:
        factor, count = pending.pop()
        if len(factor.sources) == 1:
            (whole,) = factor.sources
            (variable,) = set(whole.scope) - set(factor.scope)
            size = whole.values.shape[1 + whole.scope.index(variable)]
            assignment[variable] = np.arange(size)[:, None]
            assignment[variable] = whole.at(count, assignment).argmax(axis=0)
            pending.append((whole, count))
        elif factor.sources:
            short, long = factor.sources
            share = np.zeros_like(count)
            if len(short.values) > 1:
                shares = np.arange(len(short.values))[:, None]
                sums = short.at(shares, assignment) + long.at(count - shares, assignment)
                share = sums.argmax(axis=0)
            pending += [(short, share), (long, count - share)]
    return assignment


def _join(first: Factor, second: Factor, budget: int) -> Factor:
    sources = tuple(sorted((first, second), key=lambda factor: len(factor.values)))
    scope = union((first.scope, second.scope))
    short, long = (factor.over(scope) for factor in sources)
    if len(short) == 1:
        return Factor(scope, long + short, sources)
    counts = min(len(short) + len(long) - 1, budget + 1)
    values = np.empty((counts, *np.broadcast_shapes(short.shape[1:], long.shape[1:])))
    np.add(long, short[0], out=values[: len(long)])
    values[len(long) :] = -np.inf
    for share in range(1, len(short)):
        window = values[share : share + len(long)]
        np.maximum(window, long[: len(window)] + short[share], out=window)
    return Factor(scope, values, sources)
