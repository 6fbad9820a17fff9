"""The rows of the two programs, which have one for every state and are never listed.

    floor:    T_μ v ≥ v ≥ the last v
    ceiling:  v ≥ T v

All are in rewards a step. Any v gives a bound once it is moved by its worst violation over 1 − γ.
Elimination finds that violation, so no solver is trusted.
"""

from __future__ import annotations

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Tables
from rpi_opt.solvers.programs.deadline import Deadline
from rpi_opt.solvers.rpi.factored.basis import TableBasis
from rpi_opt.solvers.rpi.factored.bellman import greedy_ranking, residual, residual_error
from rpi_opt.solvers.rpi.factored.fitting import any_states
from rpi_opt.solvers.rpi.factored.search import Search

# An elimination that joins fewer numbers takes no longer than a climb.
QUICK_WORK = 3e6
# A round should find about this many rows, or a few rows' news costs a whole program.
ROWS_A_ROUND = 100


class Rows:
    """The floor's rows for `ranking`, or with None the ceiling's. `last` meets them all."""

    def __init__(
        self, basis: TableBasis, ranking: Ranking | None, last: Floats, deadline: Deadline
    ) -> None:
        self.basis, self.mdp, self.deadline = basis, basis.mdp, deadline
        self.ranking, self.last, self.side = ranking, last, -1 if ranking is None else 1
        self._rng, self._idle = np.random.default_rng(0), Ranking.idle(self.mdp.parts)
        self._climbers = any_states(self.mdp, ROWS_A_ROUND, self._rng)
        self._worst: dict[bytes, float] = {}

    def mended(self, x: Floats) -> Floats:
        """x, moved by the constant that makes every Bellman row hold in exact arithmetic."""
        if x.tobytes() not in self._worst:
            self._worst[x.tobytes()] = self._bellman_search(x).exactly()[0]
        worst, drain = self._worst[x.tobytes()], 1 - self.mdp.discount
        error = residual_error(self.mdp, self.basis.tables(x), abs(worst) / drain)
        return x - self.side * (worst + error) / drain * self.basis.constant

    def largest(self, x: Floats) -> float:
        """A bound on the estimate x in every state."""
        tables = self.basis.tables(x)
        found = Search(self.mdp, tables, self._idle, self.deadline).exactly()[0]
        return found + residual_error(self.mdp, tables)

    def most_broken(self, x: Floats, tolerance: float, certain: bool) -> tuple[Floats, Floats]:
        """Rows that x breaks or nearly does, and their upper bounds.

        If `certain`, and x breaks any row by more than `tolerance`, such a row is among them.
        """
        mdp, basis, count = self.mdp, self.basis, len(self.mdp.parts)
        batch = self._bellman_states(x, tolerance, certain)
        cells, drain = mdp.rewards.cells(batch), 1 - mdp.discount
        rows = self.side * (basis.at(batch[:count]) - mdp.discount * basis.after(cells))
        upper = self.side * mdp.rewards.flat[cells].sum(axis=0)
        if self.ranking is None:
            return rows, upper
        # A search for falls can wait while there are none in sight, and Bellman rows are broken.
        more = -drain * basis.at(batch[:count])
        if (more @ (x - self.last)).max() > 0 or (rows @ x - upper).max() <= tolerance:
            falls = Search(mdp, basis.tables(drain * (self.last - x)), self._idle, self.deadline)
            more = -drain * basis.at(self._varied(falls, *falls.exactly(), tolerance)[:count])
        return np.vstack([rows, more]), np.append(upper, more @ self.last)

    def _bellman_search(self, x: Floats) -> Search:
        residuals = residual(self.mdp, self.basis.tables(x))
        excess = residuals if self.ranking is None else -residuals
        return Search(self.mdp, excess, self.ranking, self.deadline)

    def _bellman_states(self, x: Floats, tolerance: float, certain: bool) -> Ints:
        """By elimination where that is quick or needed, and otherwise by climbing."""
        search, count, found = self._bellman_search(x), len(self.mdp.parts), []
        if search.work * (1 if self.ranking else ROWS_A_ROUND / 10) > QUICK_WORK:
            # The first terms are the parts' own, which rank well enough to climb by.
            ranking = self.ranking or greedy_ranking(self.mdp, Tables(search.tables.tables[:count]))
            starts = np.hstack([self._climbers, any_states(self.mdp, ROWS_A_ROUND, self._rng)])
            found.append(batch := np.unique(search.climb(ranking, starts, self._rng), axis=1))
            sums = search.tables(batch)
            self._climbers = batch[:count, np.argsort(-sums)[:ROWS_A_ROUND]]
            if not certain or sums.max() > tolerance:
                return batch
        self._worst[x.tobytes()], batch = worst = search.exactly()
        return np.hstack([*found, self._varied(search, *worst, tolerance)])

    def _varied(self, search: Search, worst: float, batch: Ints, tolerance: float) -> Ints:
        """The states of an elimination, and more like them if they are few and rows are broken."""
        copies = int(min(ROWS_A_ROUND / len(search.cuts), QUICK_WORK / search.work))
        if worst > tolerance and copies > 2:
            batch = np.hstack([batch, search.nearly(copies, worst / len(batch), self._rng)])
        return np.unique(batch, axis=1)
