"""The optimum under each criterion, found by the verifier's own dynamic programming."""

from collections.abc import Callable

import numpy as np

from rpi_opt.arrays import EPS, Floats, Mask, largest
from rpi_opt.mdps.pairs import Policy
from rpi_opt.verification.arithmetic import TOLERANCE, Dynamics, PolicyValue
from rpi_opt.verification.reachability import sustainable

# Pairs that policy iteration sweeps unasked. Beyond them it goes on only to settle a claim.
EAGER_PAIRS = 1_000_000
# An action is better only by more than this share of the values, which is a backup's rounding.
TIE = 16 * EPS
# A bias settles the gain only if its own rounding is within this share of the rewards.
PINNED = 1e-6


class Optimum:
    """V*, held between a policy's value and a ceiling, and narrowed by policy iteration.

    On a long corridor policy iteration takes a round for each state, so on a large model it runs
    only as far as the claims need.
    """

    def __init__(self, dynamics: Dynamics, policy: Policy) -> None:
        model = dynamics.model
        self.dynamics, self.policy, self.found = dynamics, policy, False
        self.high = np.full(model.n_states, np.inf)
        self._seen: set[int] = set()
        self._stopped = np.zeros(model.n_states, dtype=bool)
        self.low = self._evaluate()
        self.first = policy, self.low
        for _ in range(EAGER_PAIRS // model.n_pairs):
            if self.found:
                break
            self._improve()

    def cap(self, values: Floats) -> None:
        """Lower the ceiling with the help of any (S,) state values."""
        if not self.found and self.dynamics.discount < 1:
            self.high = np.fmin(self.high, self.dynamics.ceiling(values))

    def margins(self, room: Callable[[Floats], Floats], tolerance: float) -> Floats:
        """`room(V*)` for a function that falls as V* rises, or a bound with the same verdict."""
        while True:
            at_most = room(self.low.values)
            if self.found or not np.min(at_most) >= -tolerance:
                return at_most
            if np.isfinite(self.high).all() and np.min(at_least := room(self.high)) >= -tolerance:
                return np.minimum(at_least, at_most)
            self._improve()

    def _improve(self) -> None:
        self.cap(self.low.values)
        greedy, better = self._greedy()
        better |= self.policy.probabilities is not None
        idle = self._better_idle()
        pairs = np.where(better, greedy.pairs, self.policy.pairs)
        stopped = (self._stopped & ~better) | idle
        # Rounding can make tied actions take turns, so a policy seen before also ends the search.
        key = hash((pairs.tobytes(), stopped.tobytes()))
        self.found = key in self._seen or not (better | idle).any()
        if not self.found:
            self._seen.add(key)
            self.policy, self._stopped = Policy(pairs), stopped
            self.low = self._evaluate()

    def _evaluate(self) -> PolicyValue:
        return self.dynamics.evaluate(self.policy, self._stopped)

    def _greedy(self) -> tuple[Policy, Mask]:
        """The greedy policy, and the states where it gains."""
        greedy = self.dynamics.greedy(q_values := self.dynamics.backup(self.low.values))
        return greedy, q_values[greedy.pairs] > self.low.values + TIE * self.low.size

    def _better_idle(self) -> Mask:
        """States that lose, and could circle for ever at no reward. No greedy step finds that."""
        model, losing = self.dynamics.model, self.low.values < -TIE * self.low.size
        free = (model.rewards == 0) & losing[model.state] & (model.discount == 1)
        if free.any():
            free = sustainable(self.dynamics.moves, model.state, free)
        return self.dynamics.best(free)


class OptimalGain(Optimum):
    """The best long-run average, by Howard's policy iteration for several recurrent classes."""

    def __init__(self, dynamics: Dynamics, policy: Policy, bias: Floats) -> None:
        # For any h, every gain lies between min (T_μ h − h) and max (T h − h), or is 0 by ending.
        # Where those meet, no system need be solved, and some are singular to double precision.
        q_values, ends = dynamics.backup(bias), dynamics.model.transitions.ending.any()
        own, best = dynamics.mean(q_values, policy) - bias, dynamics.best(q_values) - bias
        size = largest(dynamics.mean(dynamics.model.rewards, policy))
        gain = PolicyValue(own, size, 1 + largest(bias) / (size or 1.0))
        spread = np.ptp(np.concatenate([own, best, [0.0] if ends else []]))
        if spread <= gain.rounding(TOLERANCE) <= PINNED * size:
            self.dynamics, self.first, self.low, self.found = dynamics, (policy, gain), gain, True
        else:
            super().__init__(dynamics, policy)

    def _evaluate(self) -> PolicyValue:
        gain, self._bias = self.dynamics.long_run(self.policy, self.dynamics.model.rewards)
        return gain

    def _greedy(self) -> tuple[Policy, Mask]:
        """Best by gain first, and among those by bias."""
        dynamics, gains = self.dynamics, self.dynamics.ahead(self.low.values)
        best = gains >= dynamics.best(gains)[dynamics.model.state] - self.low.rounding(TOLERANCE)
        q_values = np.where(best, dynamics.backup(self._bias), -np.inf)
        greedy, tie = dynamics.greedy(q_values), TIE * max(self.low.size, largest(self._bias))
        return greedy, q_values[greedy.pairs] > q_values[self.policy.pairs] + tie

    def _better_idle(self) -> Mask:
        return self._stopped


class OptimumByTime(Optimum):
    """The best (horizon, S) values by backward induction, and those of (horizon, S) pairs."""

    def __init__(self, dynamics: Dynamics, policy: Policy, final: Floats) -> None:
        own, best = np.empty((2, len(policy.pairs) + 1, len(final)))
        own[-1] = best[-1] = final
        for time, pairs in reversed(list(enumerate(policy.pairs))):
            own[time] = dynamics.backup(own[time + 1])[pairs]
            best[time] = dynamics.best(dynamics.backup(best[time + 1]))
        steps = min(len(policy.pairs), dynamics.compounding)
        self.first = policy, PolicyValue(own[:-1], largest(own[np.isfinite(own)]), steps)
        self.low = PolicyValue(best[:-1], largest(best[np.isfinite(best)]), steps)
        self.dynamics, self.found = dynamics, True
