"""Simulating a `FiniteMDP`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Floats, Ints, Mask, largest
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.outcomes import Outcomes
from rpi_opt.policies.episodes import Step
from rpi_opt.policies.plans import Plan
from rpi_opt.results.layout import around, state_frame


class Lottery:
    """Draws an entry from each of some runs of chances, by their sorted `owner`."""

    def __init__(self, owner: Ints, chances: Floats) -> None:
        self.kept = np.flatnonzero(chances)
        owner, chances = owner[self.kept], chances[self.kept]
        self.start, self.total = (
            np.append(0, np.bincount(owner).cumsum()),
            np.append(0, chances.cumsum()),
        )

    def draw(self, owners: Ints, rng: np.random.Generator) -> Ints:
        first, stop = self.start[owners], self.start[owners + 1]
        targets = self.total[first] + rng.random(len(owners))
        return self.kept[np.minimum(self.total.searchsorted(targets, "right"), stop) - 1]


class ListedSimulator:
    """States are positions in the model, and actions are pairs.

    The policy's exact values say how much one chance event can matter, and so widen the interval.
    They play no part in the mean.
    """

    def __init__(self, mdp: FiniteMDP, policy: Any, horizon: int | None) -> None:
        self.mdp, self.plan, model = mdp, Plan.read(mdp, policy, horizon), mdp.pairs
        self.discount, self.minimise, self.horizon = mdp.discount, mdp.minimise, self.plan.horizon
        self._first = Lottery(np.zeros(mdp.n_states, dtype=int), model.initial)
        chances = self.plan.policies[0].probabilities
        self._choice = None if chances is None else Lottery(model.state, chances)
        used = sum(map(model.probabilities, self.plan.policies), np.zeros(mdp.n_pairs)) > 0
        self.moves = moves = _outcomes(mdp, used)
        self._chance = Lottery(moves.pair, moves.probability)
        self._over, reached = model.terminal, _reached(mdp, moves)
        if self.horizon is None and self.discount == 1:
            endless = self.plan.long_run.classes >= 0
            paying = model.average(np.abs(model.rewards), self.plan.stationary()) > 0
            if (states := np.flatnonzero(reached & endless & paying)).size:
                raise InputError(
                    f"The policy returns for ever to {mdp.labels.name_states(states)}, so at "
                    "discount 1 it has no finite total. Pass horizon=... to count that many steps."
                )
            self._over = self._over | endless
        self._measure(reached)

    def start(self, count: int, rng: np.random.Generator) -> Ints:
        return self._first.draw(np.zeros(count, dtype=int), rng)

    def step(self, states: Ints, time: int, rng: np.random.Generator) -> Step:
        pairs = self._choice.draw(states, rng) if self._choice else self.plan.at(time).pairs[states]
        moves, drawn = self.moves, self._chance.draw(pairs, rng)
        following, paid = moves.next_state[drawn], moves.reward[drawn]
        ended = moves.ends[drawn] | self._over[following]
        if time + 1 == self.horizon:
            paid = paid + self.discount * self.plan.final[following] * ~ended
        return Step(pairs, self.mdp.signed(paid), following, ended)

    def label(self, states: Ints, actions: Ints) -> pd.DataFrame:
        chosen = self.mdp.labels.chosen(actions)
        return around(
            {}, state_frame(self.mdp, states), {"action": pd.Series(chosen, dtype=chosen.dtype)}
        )

    def _measure(self, reached: Mask) -> None:
        mdp, model, moves = self.mdp, self.mdp.pairs, self.moves
        origin, shocks, self.largest_value = model.state[moves.pair], [0.0], 0.0
        for policy, values, later in self.plan.backwards():
            values = values + mdp.terminal_rewards
            met = np.flatnonzero(reached[origin] & (model.probabilities(policy)[moves.pair] > 0))
            future = np.where(moves.ends[met], 0.0, later[moves.next_state[met]])
            change = moves.reward[met] + self.discount * future - values[origin[met]]
            shocks += [change.min(initial=0.0), change.max(initial=0.0)]
            self.largest_value = max(self.largest_value, largest(values[reached]))
        starts = values[model.initial > 0]
        starts = starts - starts @ model.initial[model.initial > 0]
        changes = mdp.signed(np.append(shocks, starts))
        self.surprise = -float(changes.min()), float(changes.max())


def _outcomes(mdp: FiniteMDP, used: Mask) -> Outcomes:
    """What can follow the `used` pairs, with terminal values as pay.

    An episode that starts in a terminal state takes one step, which pays that state's value.
    """
    model, pairs = mdp.pairs, np.flatnonzero(used)
    if (stored := mdp.stored_outcomes) is not None:
        kept = used[stored.pair] & (stored.probability > 0)
        columns, ending = (
            [column[kept] for column in vars(stored).values()],
            1.0 * ~model.live[pairs],
        )
    else:
        rows = sparse.coo_array(model.transitions.take(pairs))
        pair, ending = pairs[rows.row], model.transitions.ending[model.transitions.row_of(pairs)]
        columns = [pair, rows.col, rows.data, mdp.step_rewards[pair], np.zeros(rows.nnz, bool)]
    columns[3] = columns[3] + mdp.discount * mdp.terminal_rewards[columns[1]]
    pair, state = pairs[ending > 0], model.state[pairs[ending > 0]]
    paid = mdp.step_rewards[pair] + mdp.terminal_rewards[state]
    last = [pair, state, ending[ending > 0], paid, np.ones(len(pair), bool)]
    order = np.argsort(np.append(columns[0], pair), kind="stable")
    return Outcomes(*(np.append(*both)[order] for both in zip(columns, last, strict=True)))


def _reached(mdp: FiniteMDP, moves: Outcomes) -> Mask:
    going, size = ~moves.ends, mdp.n_states
    edges = mdp.pairs.state[moves.pair[going]], moves.next_state[going]
    graph = sparse.csr_array((moves.probability[going], edges), (size, size))
    starts = np.flatnonzero(mdp.pairs.initial)
    return np.isfinite(csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True))
