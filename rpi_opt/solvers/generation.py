"""Solving a program with far more rows than unknowns, by row generation.

A backend sees a working set of rows, inside a box that cannot cut off the optimum. Violated rows
join it until there are none, so the answer is the whole program's. They come from a pool of
formed rows. On a small model the pool is every row. On a large one it is refilled by a pass over
all the pairs, which needs only products, and which few rounds of the pool make rare.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.solvers.backends import Point, Program
from rpi_opt.solvers.rows import Rows
from rpi_opt.solvers.screening import rank_rows
from rpi_opt.solvers.tolerances import TIGHT

# Numbers in the pool of each block: a product with it takes under a millisecond.
POOL_ENTRIES = 400_000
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
        self._capacity = max(POOL_ENTRIES // rows.size, 25 * rows.size)
        self._complete = count <= self._capacity
        if self._complete:
            self._numbers = rows.numbers(np.arange(count))
        else:
            spread = np.random.default_rng(0).integers(count, size=self._capacity // 2)
            tight = smallest(rows.slack, 3 * rows.size)
            self._numbers = np.unique(rows.numbers(np.concatenate([spread, tight, hints % count])))
        self._pool, self._upper = rows.take(self._numbers), rows.upper[self._numbers]
        self._working = np.zeros(0, dtype=int)
        self._x: Floats | None = None
        self._duals: Floats | None = None

    def solve(self, program: Program, above: float = -np.inf) -> tuple[Floats, Floats] | None:
        """x and Φx for `program`'s objective and box, or None if it cannot exceed `above`."""
        if not self._working.size:
            self._begin(program)
        while (x := self._solve_pool(program, above)) is not None:
            values = self.rows.basis.values(x[: self.rows.basis.size])
            if self._complete or not self._refill(self.rows.excess(x, values)):
                return x, values
        return None

    def tight_rows(self) -> Ints:
        """The rows nearest to holding with equality at the last answer."""
        if self._x is None:
            return self._hints
        return self._numbers[smallest(self._upper - self._pool @ self._x, 3 * self.rows.size)]

    def _begin(self, program: Program) -> None:
        rows, size = self.rows, self.rows.size
        plain = rows.target is None and program.hessian is None and not rows.basis.lazy
        if plain and self._complete and size >= SCREEN_FROM and len(self._numbers) > 3 * size:
            self._x, duals, score = rank_rows(rows, program.cost)
            self._working = np.argsort(-score[self._numbers])[: 2 * size]
            self._duals = duals[self._numbers[self._working]] * (np.arange(2 * size) < size)
        elif len(self._numbers) <= 8 * size:
            self._working = np.arange(len(self._numbers))
        else:
            bellman = self._upper[self._numbers < rows.model.n_pairs]
            hinted = np.flatnonzero(np.isin(self._numbers, self._hints))
            self._working = np.union1d(smallest(bellman, 3 * size), hinted)

    def _solve_pool(self, program: Program, above: float) -> Floats | None:
        while True:
            point = self._solve(
                replace(
                    program,
                    rows=self._pool[self._working],
                    upper=self._upper[self._working],
                    guess=self._x,
                    dual_guess=self._duals,
                )
            )
            assert point.x is not None
            self._x, self._duals = point.x, point.duals
            if program.cost @ point.x <= above:
                return None
            room = self._upper - self._pool @ point.x
            room[self._working] = 0.0
            broken = np.flatnonzero(room < -TIGHT)
            if not broken.size:
                return point.x
            self._add(broken[smallest(room[broken], 2 * self.rows.size)])

    def _add(self, positions: Ints) -> None:
        self._working = np.concatenate([self._working, positions])
        if self._duals is not None:
            self._duals = np.concatenate([self._duals, np.zeros(len(positions))])

    def _refill(self, blocks: list[Floats]) -> bool:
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
        self._pool = np.vstack([self._pool, self.rows.take(numbers)])
        self._upper = self.rows.upper[self._numbers]
        return True
