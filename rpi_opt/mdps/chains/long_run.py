"""Where a chain ends up, and what it earns there. Periods and several classes need no special care.

One state of each recurrent class is its anchor. The chain that stops on reaching an anchor ends
from everywhere, so each question below is a linear solve with it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import EPS, Floats, Ints, Mask, Matrix, largest
from rpi_opt.mdps.chains.solver import ChainSolver, unhurried

# Anchors must be visited often. This discount tells which states are, on nearly any chain.
NEARLY_ONE = 1 - 1e-10


def recurrent_classes(chain: Matrix, ending: Floats) -> Ints:
    """(S,) the class, from 0, of each state that is revisited for ever, and -1 for the others."""
    moves = sparse.csr_array(chain > 0)
    count, group = csgraph.connected_components(moves, connection="strong")
    source = np.repeat(group, np.diff(moves.indptr))
    is_closed = np.ones(count, dtype=bool)
    is_closed[source[source != group[moves.indices]]] = is_closed[group[ending > 0]] = False
    return np.where(is_closed, np.cumsum(is_closed) - 1, -1)[group]


def can_reach(chain: Matrix, goals: Mask) -> Mask:
    """(S,) the states from which the chain has some chance of coming to a goal."""
    backwards = sparse.csr_array(chain > 0).T
    steps = csgraph.dijkstra(backwards, indices=np.flatnonzero(goals), min_only=True)
    return np.isfinite(steps)


class LongRun:
    """The long run of an (S, S) chain, which ends from each state with the chance `ending`."""

    def __init__(
        self, chain: Matrix, ending: Floats, check_time: Callable[[], object] = unhurried
    ) -> None:
        self.chain, self.can_end = chain, bool(ending.any())
        self.classes = recurrent_classes(chain, ending)
        self.solver = ChainSolver(1.0, stochastic=False, check_time=check_time)

    @cached_property
    def anchors(self) -> Ints:
        """The most visited state of each class."""
        members = np.flatnonzero(self.classes >= 0)
        if not members.size:
            return members
        backwards = self.chain[members][:, members].T
        # Solving for what the visits differ by from 1 keeps the factor 1 / (1 − γ) out.
        inflow, solver = backwards.sum(axis=1) - 1, replace(self.solver, discount=NEARLY_ONE)
        visits = solver.solve(backwards, inflow, None, 1e-3 * largest(inflow) + 1e-9)
        members = members[np.argsort(-visits)]
        return members[np.unique(self.classes[members], return_index=True)[1]]

    @cached_property
    def _stopped(self) -> Matrix:
        goes_on = np.ones(len(self.classes))
        goes_on[self.anchors] = 0.0
        return self.chain @ sparse.diags_array(goes_on)

    @cached_property
    def _return_times(self) -> Floats:
        return self.solver.solve(self._stopped, 1.0 * (self.classes >= 0))[self.anchors]

    def gain(self, rewards: Floats) -> Floats:
        """(S,) the long-run mean of (S,) `rewards` from each state. It is 0 once the chain ends."""
        recurrent = self.classes >= 0
        if not recurrent.any():
            return np.zeros(len(rewards))
        means = self.solver.solve(self._stopped, rewards * recurrent)[self.anchors]
        means /= self._return_times
        if len(means) == 1 and not self.can_end:
            return np.full(len(rewards), means[0])
        gain = self.solver.solve(self._stopped, self.chain[:, self.anchors] @ means)
        return np.where(recurrent, means[self.classes], gain)

    def bias(self, excess: Floats) -> Floats:
        """(S,) the total of rewards less their gain, which has the long-run mean 0."""
        relative = self.solver.solve(self._stopped, excess)
        return relative - self.gain(relative)

    def distribution(self, start: Floats) -> Floats:
        """(S,) the long-run share of the time spent in each state. What ends is left out."""
        backwards, solver = self._stopped.T, replace(self.solver)
        arrivals = (self.chain.T @ solver.solve(backwards, start))[self.anchors]
        rates = np.zeros(len(start))
        rates[self.anchors] = arrivals / self._return_times
        return solver.solve(backwards, rates).clip(min=0.0) * (self.classes >= 0)

    def total(self, rewards: Floats, pays: Mask) -> tuple[Floats, Mask]:
        """(S,) the sum of all rewards, which is -inf where the chain may go on losing for ever.

        `pays` marks the states where a step's reward can be other than 0. Also returns those of
        them that recur without a loss. If there are any, the sum has no limit or no upper bound.
        """
        recurrent = self.classes >= 0
        lost = unbounded = recurrent & pays
        if lost.any():
            unbounded = lost & (self.gain(rewards) >= -64 * EPS * self.gain(np.abs(rewards)))
            lost = can_reach(self.chain, lost)
        counts = 1.0 * ~(recurrent | lost)
        totals = self.solver.solve(sparse.diags_array(counts) @ self.chain, counts * rewards)
        return np.where(lost, -np.inf, totals), unbounded
