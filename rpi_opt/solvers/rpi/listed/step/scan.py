"""Finding the rows that a point breaks, by a scan of the pairs.

A scan needs only matrix-vector products. On a large model even those are dear, so broken rows are
first looked for in a pool of formed ones, and all the pairs are scanned only when it has none.
"""

from dataclasses import replace

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.solvers.programs.backends import Program
from rpi_opt.solvers.programs.tolerances import TIGHT
from rpi_opt.solvers.rpi.listed.step.rows import Rows
from rpi_opt.solvers.rpi.listed.step.screening import rank_rows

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


def worst(room: Floats, count: int) -> Ints:
    """The sorted positions of about `count` rows with little room.

    With smooth features the worst rows crowd together, and most of them say the same. So a quarter
    are the worst in each of as many consecutive runs, and only the rest are the worst of all.
    """
    if len(room) <= count:
        return np.arange(len(room))
    length = min(4 * len(room) // count, len(room))
    runs = room[: len(room) // length * length].reshape(-1, length)
    chosen = np.zeros(len(room), dtype=bool)
    chosen[runs.argmin(axis=1) + length * np.arange(len(runs))] = True
    chosen[smallest(room, count - count // 4)] = True
    return chosen.nonzero()[0]


class Scan:
    """Hands out each of `rows` at most once, when a point breaks it."""

    values: Floats
    """Φx, for the last x that was checked against all the pairs."""

    def __init__(self, rows: Rows, hints: Ints) -> None:
        """`hints` are rows that were tight in a similar program."""
        self.rows, self._hints = rows, hints
        count = rows.model.n_pairs
        room = POOL_ENTRIES // rows.size
        self._capacity = max(room, 25 * rows.size, min(count // POOL_SHARE, POOL_GROWTH * room))
        self._pool: Floats | None = None
        if count <= self._capacity:
            self._numbers = rows.numbers(np.arange(count))
        else:
            sample = np.random.default_rng(0).integers(count, size=self._capacity // 2)
            tight = smallest(rows.slack, 3 * rows.size)
            self._numbers = np.unique(rows.numbers(np.concatenate([sample, tight, hints % count])))
            self._pool = rows.take(self._numbers)
        self._upper = self._room = rows.upper[self._numbers]
        self._given = np.zeros(0, dtype=int)  # positions in `_numbers`

    def with_first_rows(self, program: Program) -> Program:
        """`program`, with the rows that are likeliest to be tight at its optimum."""
        rows, size, count = self.rows, self.rows.size, len(self._numbers)
        plain = rows.target is None and program.hessian is None
        plain = plain and rows.basis.kind == "orthonormal" and not rows.basis.lazy
        if plain and self._pool is None and size >= SCREEN_FROM and count > 3 * size:
            x, duals, score = rank_rows(rows, program)
            first = np.sort(smallest(-score[self._numbers], 2 * size))
            duals = duals[self._numbers[first]]
            duals[smallest(score[self._numbers[first]], size)] = 0.0
            program = replace(program, guess=x, dual_guess=duals)
        elif count <= 8 * size:
            first = np.arange(count)
        else:
            bellman = self._upper[self._numbers < rows.model.n_pairs]
            chosen = np.zeros(count, dtype=bool)
            chosen[worst(bellman, 3 * size)] = True
            chosen[self._numbers.searchsorted(self._hints).clip(max=count - 1)] = True
            # The lowest bound is a target row's, if there are any, and t needs one to hold it up.
            chosen[self._upper.argmin()] = True
            first = chosen.nonzero()[0]
        matrix, upper = self._give(first)
        return replace(program, rows=matrix, upper=upper)

    def broken_rows(self, x: Floats) -> tuple[Floats, Floats] | None:
        """The rows that x breaks most, and their bounds."""
        if self._pool is not None and (found := self._broken(self._upper - self._pool @ x)):
            return found
        self.values = self.rows.basis.values(x[: self.rows.basis.size])
        excess = self.rows.excess(x, self.values)
        if self._pool is None:
            return self._broken(-np.concatenate(excess)[self._numbers])
        refilled = self._refill(self._pool, excess)
        return self._broken(self._upper - self._pool @ x) if refilled else None

    def tight_rows(self) -> Ints:
        """The rows nearest to holding with equality at the last point."""
        return self._numbers[smallest(self._room, 3 * self.rows.size)]

    def _broken(self, room: Floats) -> tuple[Floats, Floats] | None:
        """The worst of the new rows that are broken, given each one's room."""
        self._room = room
        room[self._given] = np.maximum(room[self._given], 0.0)
        if not (broken := (room < -TIGHT).nonzero()[0]).size:
            return None
        return self._give(broken[worst(room[broken], 2 * self.rows.size)])

    def _give(self, positions: Ints) -> tuple[Floats, Floats]:
        self._given = np.concatenate([self._given, positions])
        pool = self._pool
        formed = self.rows.take(self._numbers[positions]) if pool is None else pool[positions]
        return formed, self._upper[positions]

    def _refill(self, pool: Floats, blocks: list[Floats]) -> bool:
        """Pool the worst and nearly broken rows of the whole program, if it has a broken one."""
        model, found, most = self.rows.model, [], 0.0
        for block, excess in enumerate(blocks):
            first = block * model.n_pairs
            pooled = self._numbers[self._numbers // model.n_pairs == block]
            excess[pooled - first] = -np.inf
            if model.can_end:
                excess[~model.live] = -np.inf
            most = max(most, excess.max())
            # With smooth features the worst rows crowd together, so take each state's as well.
            each = model.by_state.argmax(excess)
            each = each[smallest(-excess[each], self._capacity // 4)]
            pairs = np.union1d(each, smallest(-excess, self._capacity // 4))
            found.append(first + pairs[np.isfinite(excess[pairs])])
        if most <= TIGHT:
            return False
        numbers = np.concatenate(found)
        self._numbers = np.concatenate([self._numbers, numbers])
        self._pool = np.vstack([pool, self.rows.take(numbers)])
        self._upper = self.rows.upper[self._numbers]
        return True
