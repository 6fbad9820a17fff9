"""Random small factored models, listed straight from their step functions."""

from functools import cached_property, partial, reduce
from itertools import product

import numpy as np

import rpi_opt as ro


def random_parts(seed, count=3, barred=True):
    """Parts with cycles of parents, up to three states and actions, and many tied payments."""
    rng, names = np.random.default_rng(seed), [f"p{i}" for i in range(count)]
    sizes = rng.choice([1, 2, 2, 2, 3, 3], count)
    states = {
        name: [f"s{k}" for k in rng.permutation(size)]
        for name, size in zip(names, sizes, strict=True)
    }
    parts = {}
    for name in names:
        others = [other for other in names if other != name]
        parents = rng.permutation(others)[: rng.integers(3)].tolist()
        actions, rows = ["idle", "fix", "swap"][: rng.choice([1, 2, 2, 3, 3])], {}
        for key in product(states[name], actions, *(states[parent] for parent in parents)):
            weights = rng.integers(0, 3, len(states[name])) + np.eye(len(states[name]))[0] / 8
            paid = (
                None if barred and key[1] == "swap" and rng.random() < 0.3 else rng.integers(-2, 3)
            )
            rows[key] = [
                (w, s, paid) for w, s in zip(weights / weights.sum(), states[name], strict=True)
            ]
        parts[name] = ro.Part(states[name], actions, lambda *key, rows=rows: rows[key], parents)
    return parts


class Listing:
    """A payment of None in these parts bars the action."""

    def __init__(self, parts, discount, budget, minimise=False):
        self.parts, self.discount, self.budget, self.minimise = parts, discount, budget, minimise
        self.states = list(product(*(part.states for part in parts.values())))
        bar = np.inf if minimise else -np.inf

        def step(part, *key):
            return [(w, s, bar if paid is None else paid) for w, s, paid in part.step(*key)]

        given = {
            n: ro.Part(p.states, p.actions, partial(step, p), p.parents) for n, p in parts.items()
        }
        self.mdp = ro.FactoredMDP(given, discount, budget, minimise)

    def row(self, state, action):
        """The chances of the next states and the payment, or None if it is not allowed."""
        held = dict(zip(self.parts, state, strict=True))
        each = [
            part.step(held[name], own, *(held[parent] for parent in part.parents))
            for (name, part), own in zip(self.parts.items(), action, strict=True)
        ]
        paid = [outcomes[0][2] for outcomes in each]
        if None in paid or sum(own != "idle" for own in action) > self.budget:
            return None
        return reduce(np.kron, ([w for w, _, _ in outcomes] for outcomes in each)), sum(paid)

    def pairs(self):
        actions = list(product(*(part.actions for part in self.parts.values())))
        rows = ((self.row(s, a), k) for k, s in enumerate(self.states) for a in actions)
        return map(np.array, zip(*((*row, k) for row, k in rows if row), strict=True))

    def values(self, policy):
        moves, paid = zip(*(self.row(state, policy(state)) for state in self.states), strict=True)
        return np.linalg.solve(np.eye(len(paid)) - self.discount * np.array(moves), paid)

    @cached_property
    def optimum(self):
        (moves, paid, owner), values = self.pairs(), np.zeros(len(self.states))
        best, firsts = np.minimum if self.minimise else np.maximum, np.unique(owner, True)[1]
        for _ in range(400):
            values = best.reduceat(paid + self.discount * moves @ values, firsts)
        return values
