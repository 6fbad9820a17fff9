"""A model made of parts that move independently, given their parents, and share a budget."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, check_count
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import check_discount, normalising_divisors
from rpi_opt.mdps.factored.parts import Part, PartTables, named, positions, tabulate
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Table, Tables
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.model import FiniteMDP

# Past this, rounding in a sum over the horizon would swamp any floor.
MAX_DISCOUNT = 1 - 1e-6


class FactoredMDP:
    """An MDP whose state is a tuple of its parts' states, far too many to list.

    Parameters
    ----------
    parts : mapping from names to `Part` or `FiniteMDP`
        A `FiniteMDP` brings its own rewards or costs and initial distribution, but not its
        discount. Its first action is the idle one.
    discount : float
        Below 1.
    budget : int, optional
        The most parts that may be other than idle at a step. By default all may.
    minimise : bool
        Whether the parts' steps yield costs.
    initial : optional
        A state, or a mapping from some parts' names to a state or to {state: probability}. Other
        parts start in any state with equal chance. Reported means are over this distribution.

    Examples
    --------
    >>> def step(works, action):
    ...     up = 1.0 if action == "fix" else 0.9 * works
    ...     return [(up, 1, works), (1 - up, 0, works)]
    >>> pump = Part(states=[0, 1], actions=["run", "fix"], step=step)
    >>> FactoredMDP({f"pump {i}": pump for i in range(100)}, discount=0.95, budget=5)
    FactoredMDP(100 parts, 1.3e+30 states, budget 5, rewards, discount 0.95)
    """

    parts: tuple[PartTables, ...]
    discount: float
    budget: int
    minimise: bool

    def __init__(
        self,
        parts: Mapping[Any, Part | FiniteMDP],
        discount: float,
        budget: int | None = None,
        minimise: bool = False,
        initial: Any = None,
    ) -> None:
        if not isinstance(parts, Mapping) or not parts:
            raise ModelError("parts must map at least one name to a Part or a FiniteMDP.")
        tables = _starting(tabulate(parts, check_discount(discount), minimise), initial)
        vars(self).update(vars(self.from_tables(tables, discount, budget, minimise)))

    @classmethod
    def from_tables(
        cls, parts: Sequence[PartTables], discount: float, budget: int | None, minimise: bool
    ) -> FactoredMDP:
        """The model of parts that are already tables. The constructor and readers end here."""
        if check_discount(discount) > MAX_DISCOUNT:
            raise ModelError(f"A FactoredMDP needs a discount of at most {MAX_DISCOUNT}.")
        budget = len(parts) if budget is None else min(check_count(budget, "budget", 0), len(parts))
        forced = [show(part.name) for part in parts if np.isinf(part.rewards[..., 0]).any()]
        if len(forced) > budget:
            raise ModelError(
                f"Parts {', '.join(forced[:8])}{', ...' * (len(forced) > 8)} have states where "
                f"their first action, the idle one, is barred, and a budget of {budget} cannot "
                "serve them all. Let a part wait there, at a price, or raise the budget."
            )
        mdp = object.__new__(cls)
        vars(mdp).update(
            parts=tuple(parts), discount=float(discount), budget=budget, minimise=bool(minimise)
        )
        return mdp

    @property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(part.name for part in self.parts)

    @property
    def n_states(self) -> int:
        return prod(len(part.states) for part in self.parts)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """How many states each part has, and then how many actions."""
        return (*(len(p.states) for p in self.parts), *(len(p.actions) for p in self.parts))

    @cached_property
    def rewards(self) -> Tables:
        """A step's expected reward, over the states and actions. Costs are negated."""
        count = len(self.parts)
        return Tables([Table((*p.family, count + i), p.paid) for i, p in enumerate(self.parts)])

    def signed(self, values: Any) -> Any:
        """Between rewards and the user's units, either way."""
        return 0.0 - values if self.minimise else values

    def reward_range(self) -> tuple[float, float]:
        """Bounds on the reward of a step."""
        allowed = [part.rewards[part.rewards > -np.inf] for part in self.parts]
        return sum(r.min() for r in allowed), sum(r.max() for r in allowed)

    def ranking(self, rule: Callable[..., Any] | Ranking) -> Ranking:
        """The policy that serves the highest positive priorities, up to the budget.

        ``rule(name, state, *states_of_parents)`` gives a part's priority, or ``(priority, action)``
        if it has several ways to act. Ties go to the part that comes first.
        """
        if not callable(rule):
            raise InputError(
                "A policy of a FactoredMDP is a priority rule, such as lambda name, state: state, "
                f"or a result's policy, not {rule!r:.80}."
            )
        if not isinstance(rule, Ranking):
            return Ranking.by_rule(self.parts, self.budget, rule)

        def outline(parts: Sequence[PartTables]) -> list[Any]:
            barred = [(part.family, np.isinf(part.rewards).tolist()) for part in parts]
            return [barred, *((part.name, part.states, part.actions) for part in parts)]

        if rule.budget != self.budget or outline(rule.parts) != outline(self.parts):
            raise InputError("That ranking is for a model with other parts or another budget.")
        return rule

    def draw_initial(self, count: int, rng: np.random.Generator) -> Ints:
        """(n, count) first states."""
        return np.array([rng.choice(len(p.states), count, p=p.initial) for p in self.parts])

    def draw_next(self, cells: Ints, rng: np.random.Generator) -> Ints:
        """(n, batch) next states, from the cells of `rewards` that the parts are in."""
        chance = rng.random(cells.shape)
        return sum((chance >= level[cells] for level in self._thresholds), np.zeros_like(cells))

    def flatten(self) -> FiniteMDP:
        """The same model with its states listed, as tuples, and tuples for its actions."""
        parts, count = self.parts, len(self.parts)
        ways = reduce(np.convolve, ([1.0, len(part.actions) - 1] for part in parts), np.ones(1))
        pairs = self.n_states * int(min(ways[: self.budget + 1].sum(), 1e300))
        width = prod(int(np.count_nonzero(p.transitions, axis=-1).max()) for p in parts)
        check_size(pairs, pairs * width, "The flattened model")
        actions = [
            choice
            for acting in range(self.budget + 1)
            for who in combinations(range(count), acting)
            for choice in product(
                *(range(1, len(p.actions)) if i in who else [0] for i, p in enumerate(parts))
            )
        ]
        state, action = np.divmod(np.arange(pairs), len(actions))
        batch = np.vstack(
            [np.unravel_index(state, self.sizes[:count]), np.array(actions)[action].T]
        )
        moves, rewards = sparse.csr_array(np.ones((pairs, 1))), np.zeros(pairs)
        for i, part in enumerate(parts):
            cell = tuple(batch[[*part.family, count + i]])
            rewards += part.rewards[cell]
            moves = _row_products(moves, part.transitions[cell])
        return FiniteMDP.from_pairs(
            state,
            action,
            moves,
            discount=self.discount,
            states=list(product(*(part.states for part in parts))),
            actions=[tuple(p.actions[a] for p, a in zip(parts, c, strict=True)) for c in actions],
            coordinates=list(map(str, self.names)),
            initial=reduce(np.kron, (part.initial for part in parts)),
            **{"costs" if self.minimise else "rewards": self.signed(rewards)},
        )

    @cached_property
    def _thresholds(self) -> Floats:
        """(most states - 1, cells) the chance that a part's next state is at most each one."""
        most, rows = max(len(part.states) for part in self.parts), []
        for part in self.parts:
            sums = part.transitions.reshape(-1, len(part.states)).cumsum(axis=1)
            rows.append(np.pad(sums / sums[:, -1:], ((0, 0), (0, most - sums.shape[1])), "edge"))
        return np.vstack(rows).T[:-1].copy()

    def __repr__(self) -> str:
        digits = len(bin(states := self.n_states)) * np.log10(2)
        count = f"{states:,}" if states < 1e9 else f"{states:.2g}" if digits < 300 else "over 1e300"
        return (
            f"FactoredMDP({len(self.parts)} parts, {count} states, budget {self.budget}, "
            f"{'costs' if self.minimise else 'rewards'}, discount {self.discount:g})"
        )


def _row_products(first: sparse.csr_array, second: Floats) -> sparse.csr_array:
    """The Kronecker product of each row of `first` with the same row of `second`."""
    size, left = second.shape[1], first.tocoo()
    right = sparse.csr_array(second)[left.row].tocoo()
    cells = left.row[right.row], left.col[right.row] * size + right.col
    return sparse.csr_array(
        (left.data[right.row] * right.data, cells), (len(second), first.shape[1] * size)
    )


def _starting(parts: Sequence[PartTables], initial: Any) -> list[PartTables]:
    """The parts, with the initial distributions that the user gave."""
    if initial is not None and not hasattr(initial := named(parts, initial), "keys"):
        found = positions(parts, initial)
        initial = {part.name: part.states[s] for part, s in zip(parts, found, strict=True)}
    by_name = {part.name: part for part in parts}
    for name, given in {} if initial is None else initial.items():
        if (part := by_name.get(name)) is None:
            raise ModelError(f"initial names {show(name)}, which is not a part.")
        chances = np.zeros(len(part.states))
        for state, chance in given.items() if hasattr(given, "keys") else [(given, 1.0)]:
            chances[positions([part], [state])] = chance
        divisor = normalising_divisors(chances.sum(), len(chances))
        if np.isnan(divisor) or chances.min() < 0:
            raise ModelError(f"initial for part {show(name)} is not a distribution: {given!r:.80}.")
        by_name[name] = replace(part, initial=chances / divisor)
    return list(by_name.values())
