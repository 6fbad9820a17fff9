"""Bellman operators and policy evaluation, from a model's stored arrays.

This repeats on purpose what the model and the solvers can do, so that a fault in theirs cannot
hide itself. Everything is in rewards, over S states, n pairs and K distinct transition rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from rpi_opt.arrays import Floats, Ints, Mask, Matrix, dense, largest
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.verification.reachability import reaching, recurrent_classes

# The rounding that a claim is allowed, relative to the size of its numbers. It is about 900
# roundings: a long Bellman row takes a few dozen, and solvers keep ties within 1e-13.
TOLERANCE = 2e-13
# Up to this many unknowns, a dense factorisation takes a few milliseconds.
FEW_UNKNOWNS = 400
# Chains that this many Krylov steps barely help mix slowly, and such chains factorise sparsely.
KRYLOV_STEPS = 100


@dataclass(frozen=True, eq=False)
class PolicyValue:
    """A policy's exact value."""

    values: Floats
    """(S,) At discount 1 they are infinite where the total is, and NaN where it has no limit."""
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
        self.rows_of_pairs = sparse.csr_array(parts, shape=(model.n_pairs, self.matrix.shape[0]))
        self._least_mass = float(self.matrix.sum(axis=1).min())
        self._iterating = True

    @cached_property
    def moves(self) -> Matrix:
        """P as a sparse (n, S) matrix that stores no zeros."""
        return self.rows_of_pairs @ sparse.csr_array(self.matrix)

    def ahead(self, values: Floats) -> Floats:
        """γ P v: (S,) to (n,)."""
        if np.isinf(values).any():  # a stored 0 would make NaN of a dead end that is avoided
            return self.moves @ values if self.discount else np.zeros(len(self.row))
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

    def choose(self, q_values: Floats, policy: Policy | None) -> Floats:
        """`mean`, or without a policy `best`."""
        return self.best(q_values) if policy is None else self.mean(q_values, policy)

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
        moves = self.discount * self.choices(policy) @ self.rows_of_pairs
        rewards = self.mean(self.model.rewards, policy)
        paid = self.mean(np.abs(self.model.rewards), policy)
        if self.discount < 1:
            values = self._solve(moves, rewards)
            return PolicyValue(values, max(largest(values), largest(paid)), self.compounding)
        stopped = np.zeros(len(paid), dtype=bool) if stopped is None else stopped
        chain, group = self._classes(policy, stopped)
        moving = 1.0 * ((group < 0) & ~stopped)
        moves = sparse.diags_array(moving) @ moves
        values, steps = self._solve(moves, moving * rewards), self._solve(moves, moving)
        size = max(largest(values), largest(paid))
        losing, winning = (group >= 0) & (rewards < 0), (group >= 0) & (rewards > 0)
        if losing.any() and winning.any():  # in a class with both, the average decides
            gain = self.long_run(policy, self.model.rewards)[0]
            losing &= gain.values <= gain.rounding(TOLERANCE)
            winning &= gain.values >= -gain.rounding(TOLERANCE)
        values[reaching(chain, losing)] -= np.inf
        values[reaching(chain, winning)] += np.inf
        return PolicyValue(values, size, 1 + largest(steps))

    def long_run(self, policy: Policy, rewards: Floats) -> tuple[PolicyValue, Floats]:
        """The gain of (n,) rewards, and a bias that is 0 in one state of each recurrent class."""
        chain, group = self._classes(policy, np.zeros(self.model.n_states, dtype=bool))
        rewards, inside = self.mean(rewards, policy), np.flatnonzero(group >= 0)
        gain, bias = np.zeros((2, len(group)))
        if count := len(inside):
            # Solving x = r + P x − x[anchor] in a class leaves its gain in the anchor's entry.
            _, first, number = np.unique(group[inside], return_index=True, return_inverse=True)
            anchor = first[number]
            shift = sparse.csr_array((np.ones(count), (np.arange(count), anchor)), (count, count))
            relative = self._fixed_point(chain[inside][:, inside] - shift, rewards[inside], 0.1)
            gain[inside], bias[inside] = relative[anchor], relative - relative[anchor]
        size, recurrent_bias = largest(rewards), largest(bias)
        passing = sparse.diags_array(transient := 1.0 * (group < 0)) @ chain
        gain, steps = self._fixed_point(passing, gain), self._fixed_point(passing, transient)
        bias = self._fixed_point(passing, bias + transient * (rewards - gain))
        compounding = 1 + (recurrent_bias + largest(steps) * largest(gain)) / (size or 1.0)
        return PolicyValue(gain, size, compounding), bias

    def _classes(self, policy: Policy, stopped: Mask) -> tuple[Matrix, Ints]:
        """The policy's chain, cut where it is `stopped`, and its recurrent classes."""
        chain = sparse.diags_array(1.0 - stopped) @ self.choices(policy) @ self.moves
        ends = self.mean(self.model.transitions.ending[self.row], policy) > 0
        return chain, recurrent_classes(chain, ends | stopped)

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

    def _fixed_point(self, chain: Matrix, rewards: Floats, pivoting: float = 0.0) -> Floats:
        """v = rewards + chain · v. Only a chain with negative entries needs `pivoting`."""
        count = len(rewards)
        if count > FEW_UNKNOWNS and self._iterating:
            if (values := _iterate(chain, rewards)) is not None:
                return values
            self._iterating = False
        if count > FEW_UNKNOWNS and sparse.issparse(chain):
            system = sparse.csc_array(sparse.eye_array(count) - chain)
            try:
                return splu(system, diag_pivot_thresh=pivoting).solve(rewards)
            except RuntimeError as cause:  # SuperLU's word for a singular matrix
                raise np.linalg.LinAlgError from cause
        return np.linalg.solve(np.eye(count) - dense(chain), rewards)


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
