"""Small random models, and answers for them that owe nothing to the package."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np
from scipy.optimize import linprog

import rpi_opt as ro


@dataclass
class Arrays:
    """A model as plain (S, A, S) and (S, A) arrays."""

    transitions: np.ndarray
    rewards: np.ndarray
    discount: float

    @classmethod
    def random(cls, seed, n_states=6, n_actions=3, discount=0.9):
        rng = np.random.default_rng(seed)
        weights = rng.random((n_states, n_actions, n_states)) ** 4
        rewards = rng.normal(size=(n_states, n_actions))
        return cls(weights / weights.sum(axis=2, keepdims=True), rewards, discount)

    def mdp(self, **options):
        return ro.FiniteMDP(self.transitions, self.rewards, self.discount, **options)

    def chances(self, policy):
        policy = np.asarray(policy)
        return policy if policy.ndim == 2 else np.eye(self.rewards.shape[1])[policy]

    def following(self, policy):
        """γ P_μ, pairs by pairs."""
        moves = np.einsum("sat,tb->satb", self.transitions, self.chances(policy))
        return self.discount * moves.reshape(self.rewards.size, -1)

    def q_values(self, policy):
        system = np.eye(self.rewards.size) - self.following(policy)
        return np.linalg.solve(system, self.rewards.ravel()).reshape(self.rewards.shape)

    def values(self, policy):
        chances = self.chances(policy)
        chain = np.einsum("sat,sa->st", self.transitions, chances)
        paid = (self.rewards * chances).sum(axis=1)
        return np.linalg.solve(np.eye(len(chain)) - self.discount * chain, paid)

    def optimum(self):
        """V*, by trying every deterministic policy."""
        n_states, n_actions = self.rewards.shape
        return np.max([self.values(p) for p in product(range(n_actions), repeat=n_states)], axis=0)

    def first_step(self, features, policy):
        """f_0, the class's columns, and the rows and bounds on the weights of f_1 − f_0."""
        columns = np.column_stack([features, np.ones(self.rewards.size)])
        slack = self.rewards.ravel() - self.rewards.min()
        rows = np.vstack([columns - self.following(policy) @ columns, -columns])
        return self.rewards.min() / (1 - self.discount), columns, rows, np.append(slack, 0 * slack)


def maximum(cost, rows, upper):
    answer = linprog(-cost, rows, upper, bounds=(None, None))
    assert answer.success
    return -answer.fun


def rational_values(mdp, pairs):
    """The exact value, in rewards, of taking these pairs in the model as it is stored."""
    discount, size = Fraction(mdp.discount), mdp.n_states
    rows = [
        [int(s == t) - discount * Fraction(chance) for t, chance in enumerate(row)]
        + [Fraction(mdp.pairs.rewards[pair])]
        for s, (pair, row) in enumerate(
            zip(pairs, mdp.transitions.toarray()[list(pairs)], strict=True)
        )
    ]
    for i in range(size):
        rows[i] = [entry / rows[i][i] for entry in rows[i]]
        for j in set(range(size)) - {i}:
            rows[j] = [a - rows[j][i] * b for a, b in zip(rows[j], rows[i], strict=True)]
    return [row[-1] for row in rows]


def assert_certificate_holds_exactly(mdp, certificate):
    choices = [np.flatnonzero(mdp.pairs.state == state) for state in range(mdp.n_states)]
    every = [rational_values(mdp, pairs) for pairs in product(*choices)]
    own = rational_values(mdp, mdp.read_policy(certificate.policy).pairs)
    for state, (low, high) in enumerate(
        zip(certificate.lower.values, certificate.upper.values, strict=True)
    ):
        for value in own[state], max(values[state] for values in every):
            assert Fraction(low) <= int(mdp.sign) * value <= Fraction(high)


def estimates(result):
    """(iterations + 1, n_pairs) every f_k, for a model without terminal states."""
    history, features = result.history, result.features.whole()
    return (features @ history.weights.values.T).T + history.intercept.values[:, None]
