"""Ways to a better policy that cost less than evaluating one."""

import numpy as np

from rpi_opt.arrays import EPS, Floats, Ints, Matrix, largest
from rpi_opt.mdps.graph import route
from rpi_opt.mdps.pairs import PairModel, Policy, Segments
from rpi_opt.solvers.exact.sweeping import Sweeper

# With fewer stored probabilities than this, or narrower rows, a full sweep is as cheap.
SKIP_FROM_ENTRIES, SKIP_FROM_WIDTH = 200_000, 8
# Picking rows out costs about three times as much as sweeping them.
MAX_SHARE = 0.25
# Policy iteration that drags on tries a detour at every so many steps.
DETOUR_EVERY = 12


def detour(model: PairModel, policy: Policy, improved: Policy, values: Floats) -> Policy:
    """A policy that heads from all poorer states for the best one that has just changed its action.

    Down a long corridor, a greedy step brings the news of a distant reward only a few states on.
    This brings it all the way, to be kept wherever it earns more.
    """
    changed, goal = improved.pairs != policy.pairs, np.zeros(model.n_states)
    goal[best := np.where(changed, values, -np.inf).argmax()] = 1.0
    pairs = route(model, np.ones(model.n_pairs, dtype=bool), model.transitions @ goal)
    return Policy(np.where(changed | (values > values[best]) | (pairs < 0), improved.pairs, pairs))


class Improver:
    """The greedy step, again and again, without visiting the pairs that cannot win.

    When the values rise by at most δ, no pair's Q rises by more than γδ. So we keep an upper bound
    on each pair's Q, and compute only those whose bound reaches the current action's Q. On wide
    models that is a small share of them, and the answer is exactly that of a full sweep.
    """

    def __init__(self, sweeper: Sweeper) -> None:
        model, transitions = sweeper.model, sweeper.model.transitions
        self.model, self._sweeper = model, sweeper
        self.policy = model.greedy(model.rewards)
        self.changed = model.n_states
        """How many states the last improvement changed."""
        self._chain: Matrix | None = None
        self._skips = (
            transitions.index is None
            and transitions.matrix.size >= SKIP_FROM_ENTRIES
            and transitions.matrix.size >= SKIP_FROM_WIDTH * model.n_pairs
        )
        self._reward_size = largest(model.rewards)
        self._values = np.zeros(model.n_states)
        # Each pair's Q at `_values` is at most its `_ceiling` plus `_rise`.
        self._ceiling, self._rise = model.rewards.copy(), 0.0

    def chain(self) -> Matrix:
        """The current policy's transition matrix."""
        if self._chain is None:
            self._chain = self.model.chain(self.policy)
        return self._chain

    def improve(self, values: Floats, noise: float) -> tuple[Policy, Floats, Floats]:
        """The greedy policy π, keeping actions within `noise` of the best, T_π v and T v."""
        model, pairs = self.model, self.policy.pairs
        if not values.any() and not self._values.any():
            return self.policy, model.rewards[pairs], model.rewards[pairs]
        if self._skips and self._chain is not None:
            own = model.rewards[pairs] + self._chain @ (model.discount * values)
            rivals = self._rivals(values, own)
        else:
            rivals = None
        if rivals is None:
            q_values, winners = self._sweeper.back_up(values)
            self._ceiling, self._rise = q_values, 0.0
            own, best = q_values[pairs], q_values[winners]
        else:
            winners, best = self._best_among(values, own, rivals)
        self._values, better = values, best > own + noise
        self.changed = int(np.count_nonzero(better))
        if self.changed:
            self.policy, self._chain = Policy(np.where(better, winners, pairs)), None
        return self.policy, np.where(better, best, own), best

    def _rivals(self, values: Floats, own: Floats) -> Ints | None:
        """The other pairs that might beat `own`, or None if they are too many to be worth it."""
        model, step = self.model, float((values - self._values).max())
        size = self._reward_size + largest(values) + largest(self._values) + abs(self._rise)
        self._rise += model.discount * max(step * mass for mass in model.transitions.mass)
        self._rise += 4 * (model.transitions.width + 4) * EPS * size
        contends = self._ceiling >= np.repeat(own - self._rise, model.by_state.sizes)
        contends[self.policy.pairs] = False
        rivals = np.flatnonzero(contends)
        return rivals if len(rivals) <= MAX_SHARE * model.n_pairs else None

    def _best_among(self, values: Floats, own: Floats, rivals: Ints) -> tuple[Ints, Floats]:
        model, winners, best = self.model, self.policy.pairs.copy(), own.copy()
        self._ceiling[winners] = own - self._rise
        if rivals.size:
            rows = model.transitions.take(rivals)
            q_values = model.rewards[rivals] + rows @ (model.discount * values)
            self._ceiling[rivals] = q_values - self._rise
            states = model.state[rivals]
            top = Segments(np.flatnonzero(np.diff(states, prepend=-1, append=-1))).argmax(q_values)
            top = top[q_values[top] > own[states[top]]]
            winners[states[top]], best[states[top]] = rivals[top], q_values[top]
        return winners, best
