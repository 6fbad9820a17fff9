"""Numbering states that come as arrays, with no Python object for each of them."""

from __future__ import annotations

from itertools import repeat
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints, Mask

# Up to this many points in the box round the states, a table beats a dict. It takes 256 MB at most.
MAX_TABLE = 2**26

# One array for each coordinate of some states or actions.
Columns = list[Any]


class Numbering:
    """Gives states the numbers 0, 1, 2, ... in the order in which they are first met.

    A state's key is its place in a box, which grows as needed. A coordinate that is not a whole
    number is replaced by a code.
    """

    def __init__(self, width: int) -> None:
        self.count = 0
        self.blocks: list[Columns] = []
        """The states, in order."""
        self._codes: dict[int, dict[Any, int]] = {}
        self._box = [range(0)] * width
        self._table: Any = {}

    def number(self, states: Columns, wanted: Mask | None = None) -> Ints:
        """Each state's number. An unknown state gets one if it is `wanted`, and otherwise -1."""
        keys = self._keys(states)
        found = self._look_up(keys)
        unknown = (found < 0).nonzero()[0]
        if (new := unknown if wanted is None else unknown[wanted[unknown]]).size:
            # Stored backwards, each key is left with the first place where it occurs.
            self._store((fresh := keys[new])[::-1], new[::-1])
            first = new[self._look_up(fresh) == new]
            self._store(keys[first], np.arange(self.count, self.count + len(first)))
            self.blocks.append([part[first] for part in states])
            self.count += len(first)
            found[unknown] = self._look_up(keys[unknown])
        return found

    def _look_up(self, keys: Ints) -> Ints:
        if not isinstance(self._table, dict):
            return self._table.take(keys) - 1
        codes, distinct = pd.factorize(keys)
        return np.fromiter(map(self._table.get, distinct.tolist(), repeat(-1)), np.int32)[codes]

    def _store(self, keys: Ints, numbers: Ints) -> None:
        if isinstance(self._table, dict):
            self._table.update(zip(keys.tolist(), numbers.tolist(), strict=True))
        else:  # one more than the number, so that the zeros, which cost no memory, mean unknown
            self._table[keys] = numbers + 1

    def _keys(self, states: Columns) -> Ints:
        before = list(self._box), len(self._codes)
        points = [self._whole(axis, part) for axis, part in enumerate(states)]
        if before != (self._box, len(self._codes)):
            known = [join(parts) for parts in zip(*self.blocks, strict=True)]
            known = [self._whole(axis, part) for axis, part in enumerate(known)]
            size = prod(side.stop - side.start for side in self._box)
            self._table = np.zeros(size, dtype=np.int32) if size <= MAX_TABLE else {}
            if known:
                self._store(self._place(known), np.arange(self.count))
        return self._place(points)

    def _whole(self, axis: int, part: Any) -> Ints:
        """One coordinate as whole numbers, with the box grown to hold them."""
        if axis in self._codes or part.dtype.kind not in "ib":
            known = self._codes.setdefault(axis, {})
            codes, distinct = pd.factorize(part, use_na_sentinel=False)
            part = np.array([known.setdefault(one, len(known)) for one in distinct.tolist()])[codes]
        low, high, side = int(part.min()), int(part.max()) + 1, self._box[axis]
        if low < side.start or high > side.stop:  # it doubles, so that keys seldom change
            extent = side.stop - side.start
            low = min(low, side.start - extent) if low < side.start else side.start
            high = max(high, side.stop + extent) if high > side.stop else side.stop
            self._box[axis] = range(low, high)
        return part

    def _place(self, points: Columns) -> Ints:
        lengths = [side.stop - side.start for side in self._box]
        kind = np.int64 if prod(lengths) < 2**62 else object
        keys = np.subtract(points[0], self._box[0].start, dtype=kind)
        for part, side, length in zip(points[1:], self._box[1:], lengths[1:], strict=True):
            keys *= length
            keys += np.subtract(part, side.start, dtype=kind) if side.start else part
        return keys


def common_type(parts: Any) -> Any:
    """A type for all these arrays, in which numbers beside text stay numbers."""
    kinds = {part.dtype for part in parts}
    if len(kinds) == 1:
        return kinds.pop()
    return np.result_type(*kinds) if len({kind.kind in "US" for kind in kinds}) == 1 else object


def join(parts: Any) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=common_type(parts))
