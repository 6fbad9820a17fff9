"""Bellman operators, policy evaluation and the optimum, from a model's stored arrays.

This repeats on purpose what the model and the solvers can do, so that a fault in theirs cannot
hide itself. Everything is in rewards, over S states, n pairs and K distinct transition rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from rpi_opt.arrays import EPS, Floats, Mask, Matrix, dense, largest
from rpi_opt.mdps.graph import end_components, endless_states
from rpi_opt.mdps.pairs import PairModel, Policy

# The rounding that a claim is allowed, relative to the size of its numbers. It is about 900
# roundings: a long Bellman row takes a few dozen, and solvers keep ties within 1e-13.
TOLERANCE = 2e-13
# Up to this many unknowns, a dense factorisation takes a few milliseconds.
FEW_UNKNOWNS = 400
# Chains that this many Krylov steps barely help mix slowly, and such chains factorise sparsely.
KRYLOV_STEPS = 100
# Pairs that policy iteration sweeps unasked. Beyond them it goes on only to settle a claim.
EAGER_PAIRS = 1_000_000


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """A policy's exact value."""

    values: Floats
    """(S,) NaN where, at discount 1, the total has no limit."""
    size: float
    """The largest number that went into them."""
    compounding: float
    """The most by which an error in one step can compound."""

    def rounding(self, tolerance: float) -> float:
        """How far they may be off, if each step is off by `tolerance` of its numbers."""
        return tolerance * self.size * self.compounding


class Dynamics:
    """The operators of one model."""

    def __init__(self, model: PairModel) -> None:
        self.model, self.matrix, self.discount = model, model.transitions.matrix, model.discount
        index = model.transitions.index
        self.row = np.arange(model.n_pairs) if index is None else index
        self.first = np.searchsorted(model.state, np.arange(model.n_states))
        self.compounding = 1 / (1 - self.discount) if self.discount < 1 else np.inf
        parts = np.ones(model.n_pairs), self.row, np.arange(model.n_pairs + 1)
        self._rows_of_pairs = sparse.csr_array(parts, shape=(model.n_pairs, self.matrix.shape[0]))
        self._least_mass = float(self.matrix.sum(axis=1).min())
        self._iterating = True

    def ahead(self, values: Floats) -> Floats:
        """γ P v: (S,) to (n,)."""
        return (self.discount * (self.matrix @ values))[self.row]

    def backup(self, values: Floats) -> Floats:
        """r + γ P v."""
        return self.model.rewards + self.ahead(values)

    def best(self, q_values: Floats) -> Floats:
        """The largest entry in each state: (n,) to (S,)."""
        return np.maximum.reduceat(q_values, self.first)

    def mean(self, q_values: Floats, policy: Policy) -> Floats:
        """The policy's mean in each state: (n,) to (S,)."""
        if policy.probabilities is None:
            return q_values[policy.pairs]
        return np.bincount(self.model.state, policy.probabilities * q_values)

    def greedy(self, q_values: Floats) -> Policy:
        """The first best pair of each state."""
        worse = q_values < self.best(q_values)[self.model.state]
        positions = np.where(worse, len(q_values), np.arange(len(q_values)))
        return Policy(np.minimum.reduceat(positions, self.first))

    def choices(self, policy: Policy) -> Matrix:
        """The policy as a sparse (S, n) matrix."""
        if policy.probabilities is None:
            pairs, chances = policy.pairs, np.ones(len(policy.pairs))
        else:
            pairs = np.flatnonzero(policy.probabilities)
            chances = policy.probabilities[pairs]
        shape = self.model.n_states, self.model.n_pairs
        return sparse.csr_array((chances, (self.model.state[pairs], pairs)), shape=shape)

    def evaluate(self, policy: Policy, stopped: Mask | None = None) -> PolicyValue:
        """V_μ. At discount 1, `stopped` marks states that idle for ever at no reward."""
        moves = self.discount * self.choices(policy) @ self._rows_of_pairs
        rewards = self.mean(self.model.rewards, policy)
        paid = self.mean(np.abs(self.model.rewards), policy)
        if self.discount < 1:
            values = self._solve(moves, rewards)
            return PolicyValue(values, max(largest(values), largest(paid)), self.compounding)
        stopped = np.zeros(len(paid), dtype=bool) if stopped is None else stopped
        endless = _endless(self.model, policy, stopped)
        moving = 1.0 - (endless | stopped)
        moves = sparse.diags_array(moving) @ moves
        values, steps = self._solve(moves, moving * rewards), self._solve(moves, moving)
        size = max(largest(values), largest(paid))
        return PolicyValue(np.where(endless & (paid > 0), np.nan, values), size, 1 + largest(steps))

    def ceiling(self, values: Floats) -> Floats:
        """(S,) a bound on V* from any state values, for a discount below 1."""
        swept = self.best(self.backup(values))
        residual = (swept - values).max()
        rate = self.discount * (1.0 if residual > 0 else self._least_mass)
        return np.where(self.model.terminal, 0.0, swept + residual * rate / (1 - rate))

    def _solve(self, moves: Matrix, rewards: Floats) -> Floats:
        """v = rewards + moves · matrix · v, solved over states or over rows, whichever is fewer."""
        if self.matrix.shape[0] < len(rewards):
            return rewards + moves @ self._fixed_point(self.matrix @ moves, self.matrix @ rewards)
        return self._fixed_point(moves @ self.matrix, rewards)

    def _fixed_point(self, chain: Matrix, rewards: Floats) -> Floats:
        count = len(rewards)
        if count > FEW_UNKNOWNS and self._iterating:
            if (values := _iterate(chain, rewards)) is not None:
                return values
            self._iterating = False
        if count > FEW_UNKNOWNS and sparse.issparse(chain):
            factors = splu(sparse.csc_array(sparse.eye_array(count) - chain), diag_pivot_thresh=0)
            return factors.solve(rewards)
        factors = linalg.lu_factor(np.eye(count) - dense(chain), check_finite=False)
        return linalg.lu_solve(factors, rewards, check_finite=False)


def _endless(model: PairModel, policy: Policy, stopped: Mask) -> Mask:
    """(S,) the states that the policy revisits for ever, unless it stops in one of their class."""
    endless = endless_states(model, policy)
    if (endless & stopped).any():
        _, group = sparse.csgraph.connected_components(model.chain(policy), connection="strong")
        endless &= ~np.isin(group, group[stopped])
    return endless


def _iterate(chain: Matrix, rewards: Floats) -> Floats | None:
    """v = rewards + chain · v by restarted Krylov steps, or None if they stall."""
    leaving = 1 - chain.diagonal()
    system = LinearOperator(chain.shape, lambda v: (v - chain @ v) / leaving, dtype=float)
    values, allowed = np.zeros(len(rewards)), np.inf
    while True:
        residual = rewards + chain @ values - values
        error = largest(residual)
        if error <= TOLERANCE / 8 * largest(values):
            return values
        if not error < allowed:
            return None
        # The first round may overshoot while it finds the slow constant direction.
        allowed = error / 10 if values.any() else error
        with np.errstate(all="ignore"):  # a breakdown shows in the next residual
            step, _ = bicgstab(
                system, residual / (error * leaving), rtol=1e-8, maxiter=KRYLOV_STEPS
            )
        if not step.any():
            return None
        values = values + error * step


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
        # At discount 1, circling for ever at no reward is a choice that no greedy step finds.
        self._stopped = np.zeros(model.n_states, dtype=bool)
        self._may_stop = self._stopped.copy()
        if dynamics.discount == 1:
            self._may_stop[model.state[end_components(model, model.rewards == 0)[0]]] = True
        self.low = dynamics.evaluate(policy)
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
        dynamics, values = self.dynamics, self.low.values
        self.cap(values)
        q_values, noise = dynamics.backup(values), 16 * EPS * self.low.size
        greedy = dynamics.greedy(q_values)
        better = q_values[greedy.pairs] > values + noise
        mixed = self.policy.probabilities is not None
        pairs = np.where(better | mixed, greedy.pairs, self.policy.pairs)
        stopping = self._may_stop & (np.maximum(values, q_values[greedy.pairs]) < -noise)
        stopped = (self._stopped & ~better) | stopping
        # Rounding can make tied actions take turns, so a policy seen before also ends the search.
        key = hash((pairs.tobytes(), stopped.tobytes()))
        self.found = key in self._seen or not (mixed or better.any() or stopping.any())
        if not self.found:
            self._seen.add(key)
            self.policy, self._stopped = Policy(pairs), stopped
            self.low = dynamics.evaluate(self.policy, stopped)
