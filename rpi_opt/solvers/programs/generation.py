"""Solving a program with far more rows than unknowns, by row generation.

A backend sees a working set of rows, inside a box that cannot cut off the optimum. Violated rows
join it until there are none, so the answer is the whole program's. Checking every row needs only
matrix-vector products. On a large model even those are dear, so violated rows are first looked for
in a pool of formed ones, and a pass over all the pairs is made only when the pool is satisfied.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.solvers.programs.backends import Point, Program
from rpi_opt.solvers.programs.tolerances import TIGHT
from rpi_opt.solvers.rpi.listed.rows import Rows
from rpi_opt.solvers.rpi.listed.screening import rank_rows

# Numbers in the pool of each block: a product with it takes under a millisecond.
POOL_ENTRIES = 400_000
# Past that the pool keeps to one pair in this many, up to this many times its size, or passes over
# all the pairs would grow in number as well as in length.
POOL_SHARE, POOL_GROWTH = 100, 10
# From this many unknowns, ranking the rows first is quicker than finding them one by one.
SCREEN_FROM = 80


def smallest(values: Floats, count: int) -> Ints:
    """The positions of the `count` smallest values, in no order."""
    return np.arange(len(values)) if count >= len(values) else values.argpartition(count)[:count]


class RowGeneration:
    """Solves any number of objectives over one set of rows, each starting from the last."""

    def __init__(self, rows: Rows, solve: Callable[[Program], Point], hints: Ints) -> None:
        """`hints` are rows that were tight in a similar program."""
        self.rows, self._solve, self._hints = rows, solve, hints
        count = rows.model.n_pairs
        room = POOL_ENTRIES // rows.size
        self._capacity = max(room, 25 * rows.size, min(count // POOL_SHARE, POOL_GROWTH * room))
        self._pool: Floats | None = None
        if count <= self._capacity:
            self._numbers = rows.numbers(np.arange(count))
        else:
            spread = np.random.default_rng(0).integers(count, size=self._capacity // 2)
            tight = smallest(rows.slack, 3 * rows.size)
            self._numbers = np.unique(rows.numbers(np.concatenate([spread, tight, hints % count])))
            self._pool = rows.take(self._numbers)
        self._upper = self._room = rows.upper[self._numbers]
        # The working set: positions in `_numbers`, and the rows themselves.
        self._working, self._matrix = np.zeros(0, dtype=int), np.zeros((0, rows.size))
        self._x: Floats | None = None
        self._duals: Floats | None = None

    def solve(self, program: Program, above: float = -np.inf) -> tuple[Floats, Floats] | None:
        """x and Φx for `program`'s objective and box, or None if it cannot exceed `above`."""
        if not self._working.size:
            self._begin(program)
        while True:
            working = replace(program, rows=self._matrix, upper=self._upper[self._working])
            point = self._solve(replace(working, guess=self._x, dual_guess=self._duals))
            x = point.x
            assert x is not None
            self._x, self._duals = x, point.duals
            if program.cost @ x <= above:
                return None
            if self._pool is not None and self._enlist(self._upper - self._pool @ x):
                continue
            values = self.rows.basis.values(x[: self.rows.basis.size])
            excess = self.rows.excess(x, values)
            if self._pool is None:
                if not self._enlist(-np.concatenate(excess)[self._numbers]):
                    return x, values
            elif not (
                self._refill(self._pool, excess) and self._enlist(self._upper - self._pool @ x)
            ):
                return x, values

    def tight_rows(self) -> Ints:
        """The rows nearest to holding with equality at the last answer."""
        return self._numbers[smallest(self._room, 3 * self.rows.size)]

    def _begin(self, program: Program) -> None:
        rows, size, count = self.rows, self.rows.size, len(self._numbers)
        plain = rows.target is None and program.hessian is None
        plain = plain and rows.basis.kind == "orthonormal" and not rows.basis.lazy
        if plain and self._pool is None and size >= SCREEN_FROM and count > 3 * size:
            self._x, duals, score = rank_rows(rows, program.cost)
            self._add(smallest(-score[self._numbers], 2 * size))
            chosen = self._numbers[self._working]
            self._duals = duals[chosen]
            self._duals[smallest(score[chosen], size)] = 0.0
        elif count <= 8 * size:
            self._add(np.arange(count))
        else:
            bellman = self._upper[self._numbers < rows.model.n_pairs]
            hinted = self._numbers.searchsorted(self._hints).clip(max=count - 1)
            # The lowest bound is a target row's, if there are any, and t needs one to hold it up.
            self._add(np.union1d(smallest(bellman, 3 * size), [*hinted, self._upper.argmin()]))

    def _enlist(self, room: Floats) -> bool:
        """Add the worst of the rows that are broken, given each one's room, if there are any."""
        self._room = room
        room[self._working] = room[self._working].clip(min=0.0)
        broken = np.flatnonzero(room < -TIGHT)
        if broken.size:
            self._add(broken[smallest(room[broken], 2 * self.rows.size)])
        return bool(broken.size)

    def _add(self, positions: Ints) -> None:
        positions = np.sort(positions)
        pool = self._pool
        formed = self.rows.take(self._numbers[positions]) if pool is None else pool[positions]
        self._working = np.concatenate([self._working, positions])
        self._matrix = np.vstack([self._matrix, formed])
        if self._duals is not None:
            self._duals = np.concatenate([self._duals, np.zeros(len(positions))])

    def _refill(self, pool: Floats, blocks: list[Floats]) -> bool:
        """Pool the worst and nearly broken rows of the whole program, if it has a broken one."""
        model, found, worst = self.rows.model, [], 0.0
        for block, excess in enumerate(blocks):
            first = block * model.n_pairs
            pooled = self._numbers[self._numbers // model.n_pairs == block]
            excess[pooled - first] = -np.inf
            if model.can_end:
                excess[~model.live] = -np.inf
            worst = max(worst, excess.max())
            # With smooth features the worst rows crowd together, so take each state's as well.
            each = model.by_state.argmax(excess)
            each = each[smallest(-excess[each], self._capacity // 4)]
            pairs = np.union1d(each, smallest(-excess, self._capacity // 4))
            found.append(first + pairs[np.isfinite(excess[pairs])])
        if worst <= TIGHT:
            return False
        numbers = np.concatenate(found)
        self._numbers = np.concatenate([self._numbers, numbers])
        self._pool = np.vstack([pool, self.rows.take(numbers)])
        self._upper = self.rows.upper[self._numbers]
        return True
