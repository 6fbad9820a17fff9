"""Bellman's operators on sums of small tables, which give sums of small tables."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rpi_opt.arrays import EPS
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Scope, Table, Tables, union


def ancestry(mdp: FactoredMDP, scope: Iterable[int]) -> Scope:
    """The states and actions that decide the next states of these parts."""
    return union((*mdp.parts[i].family, len(mdp.parts) + i) for i in scope)


def expected(mdp: FactoredMDP, table: Table) -> Table:
    """The mean of a table after a step, over the states and actions before it."""
    scope = ancestry(mdp, table.scope)
    values = table.values.reshape((1,) * len(scope) + table.values.shape)
    for i in reversed(table.scope):
        following = (*scope, *range(2 * len(mdp.parts), 2 * len(mdp.parts) + values.ndim))
        following = following[: values.ndim]
        moves = Table((*ancestry(mdp, [i]), following[-1]), mdp.parts[i].transitions)
        values = np.vecdot(values, moves.over(following))
    return Table(scope, values)


def residual(mdp: FactoredMDP, values: Tables) -> Tables:
    """r + γ P v − v, over the states and actions."""
    terms = {table.scope: table.values for table in mdp.rewards.tables}
    for table in values.tables:
        after = expected(mdp, table)
        change = mdp.discount * after.values - table.over(after.scope)
        terms[after.scope] = terms.get(after.scope, 0.0) + change
    return Tables([Table(scope, np.asarray(term)) for scope, term in terms.items()])


def residual_error(mdp: FactoredMDP, values: Tables, shift: float = 0.0) -> float:
    """A bound on the rounding in any sum of `residual`, and in adding `shift` to the values.

    It covers what the rows of probabilities lack of 1, too.
    """
    widest = max(sum(table.values.shape) for table in values.tables)
    operations = len(values.tables) + len(mdp.parts) + 2 * widest + 8
    return 2 * operations * EPS * (2 * (values.magnitude + shift) + mdp.rewards.magnitude)


def greedy_ranking(mdp: FactoredMDP, residuals: Tables) -> Ranking:
    """Rank by what each action gains over idling, while the other parts are idle.

    That is exactly greedy if the budget is 1, or if no table of the estimate spans two parts.
    """
    count = len(mdp.parts)
    gains: list[list[Table]] = [[] for _ in mdp.parts]
    for table in residuals.tables:
        states = tuple(v for v in table.scope if v < count)
        for action in table.scope[len(states) :]:
            alone = (slice(None) if v < count or v == action else 0 for v in table.scope)
            values = table.values[tuple(alone)]
            gains[action - count].append(Table((*states, action), values - values[..., :1]))
    priorities = []
    for own in gains:
        scope = union(table.scope for table in own)
        priorities.append(Table(scope, np.asarray(sum(table.over(scope) for table in own))))
    return Ranking.by_priority(mdp.parts, mdp.budget, priorities)
