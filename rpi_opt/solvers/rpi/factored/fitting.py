"""Finding a ranking that earns well, by simulation. No bound rests on anything here.

RPI climbs to a local optimum of the guarantee, which the worst states decide, so where it starts
matters. We start it from least-squares policy iteration on the states that a ranking visits.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Table
from rpi_opt.solvers.rpi.factored.basis import TableBasis
from rpi_opt.solvers.rpi.factored.bellman import greedy_ranking, residual

# States visited for each fit, which puts its mean within about 0.2% on our networks.
VISITS = 20_000
# A longer horizon is cut to this many steps, so that there are still hundreds of episodes.
LONGEST_HORIZON = 100
# Holds the weights that no visit bears on at 0.
RIDGE = 1e-6
# Rounds of fitting and ranking from each start. Our models settle within eight.
ROUNDS = 10
# This share of the weight goes to all states alike, so that none is left with a wild estimate.
ANYWHERE = 0.1


def fitted_rankings(mdp: FactoredMDP, rng: np.random.Generator) -> Iterator[Ranking]:
    """Rankings that each seem to earn more than the last.

    The first start is greedy for the rewards. The second serves the same conditions as the best
    ranking so far, but in the order of the parts, which breaks ties between parts that are alike.
    """
    basis = TableBasis(mdp, [(i,) for i in range(len(mdp.parts))])
    best, most = greedy_ranking(mdp, mdp.rewards), -np.inf
    for in_order in False, True:
        ranking, mean = _in_order(best) if in_order else best, None
        for _ in range(ROUNDS):
            x = fit_values(basis, ranking, rng)
            if x @ basis.initial_mean > most:
                best, most = ranking, x @ basis.initial_mean
            yield best
            mean = x if mean is None else (mean + x) / 2
            ranking, last = greedy_ranking(mdp, residual(mdp, basis.tables(mean))), ranking
            if ranking.same_as(last):
                break


def fit_values(basis: TableBasis, ranking: Ranking, rng: np.random.Generator) -> Floats:
    """The coordinates whose Bellman residual is orthogonal to the class where `ranking` goes."""
    mdp, visits = basis.mdp, _visits(basis.mdp, ranking, rng)
    matrix = RIDGE * (1 - mdp.discount) * VISITS * np.diag(1 - basis.constant)
    paid = np.zeros(basis.size)
    for block in np.array_split(visits, VISITS // 1000, axis=1):
        now, cells = basis.at(block[: len(mdp.parts)]), mdp.rewards.cells(block)
        matrix += now.T @ (now - mdp.discount * basis.after(cells))
        paid += now.T @ mdp.rewards.flat[cells].sum(axis=0)
    return np.linalg.solve(matrix, paid)


def any_states(mdp: FactoredMDP, count: int, rng: np.random.Generator) -> Ints:
    """(n, count) states, all equally likely."""
    return rng.integers(mdp.sizes[: len(mdp.parts)], size=(count, len(mdp.parts))).T.copy()


def _visits(mdp: FactoredMDP, ranking: Ranking, rng: np.random.Generator) -> Ints:
    """(2n, about VISITS) states and actions, as often as the discount weighs them."""
    going_on = min(mdp.discount, 1 - 1 / LONGEST_HORIZON)
    episodes = round(VISITS * (1 - going_on))
    anywhere = rng.random(episodes) < ANYWHERE
    states = np.where(anywhere, any_states(mdp, episodes, rng), mdp.draw_initial(episodes, rng))
    batches = []
    while states.size:
        batches.append(ranking.with_actions(states))
        left = round(episodes * going_on ** len(batches))
        states = mdp.draw_next(mdp.rewards.cells(batches[-1][:, :left]), rng)
    return np.hstack(batches)


def _in_order(ranking: Ranking) -> Ranking:
    """The same actions, but only in each part's most urgent state, and part by part."""
    priorities, count = [], len(ranking.parts)
    for i, (part, ranks) in enumerate(zip(ranking.parts, ranking.ranks.tables, strict=True)):
        own = np.indices(ranks.values.shape)[ranks.scope.index(i)]
        urgent = own == own.flat[ranks.values.argmin()]
        chosen = np.eye(len(part.actions))[ranking.choices.tables[i].values * urgent]
        priorities.append(Table((*ranks.scope, count + i), chosen))
    return Ranking.by_priority(ranking.parts, ranking.budget, priorities)
