"""Finding the states where a sum of tables is largest: for certain, or quickly.

Under a ranking, cut the list after some line, and let a part act if its line is above the cut. Each
action is then a function of a few states. Every state falls under a cut at which exactly `budget`
parts act, or under the last cut with at most that many, so each cut is one elimination.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.errors import ModelError
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.ranking import NEVER, Ranking
from rpi_opt.mdps.factored.tables import Scope, Tables, union
from rpi_opt.mdps.matching import show
from rpi_opt.solvers.programs.deadline import Deadline
from rpi_opt.solvers.rpi.factored.elimination import (
    Factor,
    best_assignment,
    eliminate,
    elimination_order,
)

# Numbers in the largest table of one cut. With the others that are kept, that is about 2 GB.
MAX_TABLE = 2**25
# Cuts are taken in blocks of about this many numbers, which keeps them near the cache.
BLOCK = 2**22
# A climb tries at most this many other states of each part.
TRIES = 4


def plan(
    mdp: FactoredMDP, scopes: Iterable[Scope], deciding: Sequence[Scope] | None
) -> tuple[list[int], int, int]:
    """An order of elimination, and for each cut the numbers that it joins and that it starts from.

    It refuses a model that is too wide.
    `deciding` has the states that decide each part's action, or is None if actions are free.
    """
    count = len(mdp.parts)
    if deciding is None:
        scopes = [*scopes, *(table.scope for table in mdp.rewards.tables)]
    else:
        scopes = [*(_on_states(scope, deciding) for scope in scopes), *deciding]
    steps = elimination_order(frozenset(scopes), mdp.sizes)
    entries = [(mdp.budget + 1) * prod(mdp.sizes[v] for v in step) for step in steps]
    if max(entries) > MAX_TABLE:
        widest = sorted({v % count for v in steps[entries.index(max(entries))]})
        raise ModelError(
            f"The parts are too tightly linked. Elimination reaches a width of {len(widest) - 1}, "
            f"with a table of {max(entries):.2g} numbers, and the limit is {MAX_TABLE:,}. It joins "
            f"parts {', '.join(show(mdp.names[i]) for i in widest)}. Drop the weakest links among "
            "them, or give them fewer states or smaller features."
        )
    given = (mdp.budget + 1) * sum(prod(mdp.sizes[v] for v in scope) for scope in scopes)
    return [step[0] for step in steps], sum(entries), given


class Search:
    """Where `tables` is largest, under a ranking, or with None over all the feasible actions."""

    def __init__(
        self, mdp: FactoredMDP, tables: Tables, ranking: Ranking | None, deadline: Deadline
    ) -> None:
        self.mdp, self.tables, self.ranking, self.deadline = mdp, tables, ranking, deadline
        deciding = None if ranking is None else [table.scope for table in ranking.ranks.tables]
        self._order, joined, given = plan(mdp, (table.scope for table in tables.tables), deciding)
        self.cuts = np.array([NEVER]) if ranking is None else _cuts(ranking)
        self._block = max(BLOCK // max(joined, given), 1)
        self.work = joined * len(self.cuts)
        """How many numbers `exactly` joins."""

    def exactly(self) -> tuple[float, Ints]:
        """The largest sum, and the (2n, cuts) states and actions that are best under each cut."""
        return self._eliminate(self.cuts, None)

    def nearly(self, copies: int, noise: float, rng: np.random.Generator) -> Ints:
        """Varied states with large sums: the best, with `noise` added to each part's states."""
        cuts, sizes = np.tile(self.cuts, copies), self.mdp.sizes[: len(self.mdp.parts)]
        return self._eliminate(cuts, [noise * rng.gumbel(size=(1, s, len(cuts))) for s in sizes])[1]

    def climb(self, ranking: Ranking, states: Ints, rng: np.random.Generator) -> Ints:
        """Larger sums under `ranking`, from changing each part of these states in turn."""
        sizes, states = self.mdp.sizes, states.copy()
        best = self.tables(ranking.with_actions(states))
        for i in rng.permutation(len(states)):
            self.deadline.check()
            first = states[i].copy()
            for offset in 1 + rng.permutation(sizes[i] - 1)[:TRIES]:
                before, states[i] = states[i].copy(), (first + offset) % sizes[i]
                worse = (reached := self.tables(ranking.with_actions(states))) < best
                states[i, worse], best = before[worse], np.maximum(best, reached)
        return ranking.with_actions(states)

    def _eliminate(self, all_cuts: Ints, noise: list[Floats] | None) -> tuple[float, Ints]:
        budget = (self.ranking or self.mdp).budget
        counts, size = np.arange(budget + 1)[:, None], self._block
        values, found = [], []
        for start in range(0, len(all_cuts), size):
            self.deadline.check()
            cuts = all_cuts[block := slice(start, start + size)]
            factors = self._free() if self.ranking is None else self._under(self.ranking, cuts)
            factors += [Factor((i,), added[..., block]) for i, added in enumerate(noise or [])]
            total = eliminate(factors, self._order, budget)
            sums = np.where((counts == budget) | (cuts == NEVER), total.at(counts, {}), -np.inf)
            assignment = best_assignment(total, sums.argmax(axis=0))
            values.append(sums.max(axis=0))
            found.append([assignment[variable] for variable in sorted(assignment)])
        largest, batch = np.concatenate(values), np.hstack(found)
        batch = batch if self.ranking is None else self.ranking.with_actions(batch)
        return float(largest.max()), batch[:, largest > -np.inf]

    def _free(self) -> list[Factor]:
        """The tables, and for each part a factor that counts its action and bars what is barred."""
        factors = [Factor(t.scope, t.values[None, ..., None]) for t in self.tables.tables]
        for part, table in zip(self.mdp.parts, self.mdp.rewards.tables, strict=True):
            counter = _counter(np.indices(part.rewards.shape)[-1], self.mdp.budget)
            counter[:, part.rewards == -np.inf] = -np.inf
            factors.append(Factor(table.scope, counter[..., None]))
        return factors

    def _under(self, ranking: Ranking, cuts: Ints) -> list[Factor]:
        """The tables under each cut, and for each part a factor that counts whether it acts."""
        sizes = self.mdp.sizes[: len(self.mdp.parts)]
        variables = [Factor((i,), np.arange(size)[None, :, None]) for i, size in enumerate(sizes)]
        factors = []
        for ranks, choices in zip(ranking.ranks.tables, ranking.choices.tables, strict=True):
            actions = choices.values[..., None] * (ranks.values[..., None] < cuts)
            variables.append(Factor(ranks.scope, actions[None]))
            factors.append(Factor(ranks.scope, _counter(actions, ranking.budget)))
        for table in self.tables.tables:
            scope = union(variables[v].scope for v in table.scope)
            values = table.values[tuple(variables[v].over(scope) for v in table.scope)]
            factors.append(Factor(scope, values if scope else np.full((1, 1), values)))
        return factors


def _on_states(scope: Scope, deciding: Sequence[Scope]) -> Scope:
    """A scope with each action replaced by the states that decide it."""
    return union([v] if v < len(deciding) else deciding[v - len(deciding)] for v in scope)


def _counter(actions: Ints, budget: int) -> Floats:
    """0 at the count that each action adds, and -inf at the other."""
    return np.where([actions == 0, actions != 0], 0.0, -np.inf)[: budget + 1]


def _cuts(ranking: Ranking) -> Ints:
    """The cuts that cover every state. One between two lines of the same part is not needed."""
    ranks = ranking.ranks
    owner = np.repeat(np.arange(len(ranks.tables)), [table.values.size for table in ranks.tables])
    owner = owner[ranks.flat.argsort()[: np.count_nonzero(ranks.flat < NEVER)]]
    firsts = np.sort(np.unique(owner, return_index=True)[1])
    if len(firsts) <= ranking.budget:
        return np.array([NEVER])
    cuts = np.flatnonzero(np.diff(owner)) + 1
    return np.append(cuts[cuts > firsts[ranking.budget - 1]], NEVER)
