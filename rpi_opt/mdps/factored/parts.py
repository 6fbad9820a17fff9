"""The parts of a factored model: as a user writes them, and as checked tables."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import Any, cast

import numpy as np

from rpi_opt.arrays import Floats, Ints, dense, freeze
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import MAX_REWARD, NEGATIVE_NOISE, normalising_divisors
from rpi_opt.mdps.factored.tables import Scope
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.model import FiniteMDP

# Probabilities in one part's table. A part of two states and two actions may have 18 parents.
MAX_PART_ENTRIES = 2**21


@dataclass(frozen=True)
class Part:
    """One component of a `FactoredMDP`, such as a machine.

    Parameters
    ----------
    states : sequence of hashables
    actions : sequence of hashables, or a function from the part's state to one
        The first is the idle action, which uses none of the budget.
    step : callable
        ``step(state, action, *states_of_parents)`` yields ``(probability, next_state, reward)``.
        A reward of -inf, or a cost of inf, bars the action.
    parents : sequence of names
        The other parts whose states `step` needs.
    """

    states: Iterable[Hashable]
    actions: Iterable[Hashable] | Callable[[Any], Iterable[Hashable]]
    step: Callable[..., Iterable[Any]]
    parents: Iterable[Hashable] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "states", _distinct(self.states, "states"))
        object.__setattr__(self, "parents", _distinct(self.parents, "parents", least=0))
        if not callable(self.actions):
            object.__setattr__(self, "actions", _distinct(self.actions, "actions"))
        if not callable(self.step):
            raise ModelError(f"A part's step must be a function, not {self.step!r}.")


@dataclass(frozen=True, eq=False)
class PartTables:
    """A part as arrays, whose first axes are the states of its `family`. Costs are negated."""

    name: Hashable
    states: tuple[Hashable, ...]
    actions: tuple[Hashable, ...]
    parents: Scope
    """Their numbers, in the user's order."""
    family: Scope
    """The numbers of this part and its parents, in increasing order."""
    transitions: Floats
    """(*family, actions, states)"""
    rewards: Floats
    """(*family, actions), and -inf where the action is barred."""
    initial: Floats
    """(states,)"""

    def __post_init__(self) -> None:
        freeze(self.transitions, self.rewards, self.initial)

    @cached_property
    def paid(self) -> Floats:
        """`rewards`, with 0 where the action is barred."""
        return np.where(self.rewards > -np.inf, self.rewards, 0.0)


def named(parts: Sequence[PartTables], given: Any) -> Any:
    """A labelled array, or a named tuple of the parts, as a mapping. Anything else as it is."""
    if set(getattr(given, "_fields", ())) == {part.name for part in parts}:
        return given._asdict()
    return given.to_series() if getattr(given, "indexes", None) else given


def positions(parts: Sequence[PartTables], labels: Any, kind: str = "state") -> Ints:
    """(n,) where each part's state or action is, given in the parts' order or by their names."""
    if hasattr(labels := named(parts, labels), "keys"):
        if set(labels.keys()) != {part.name for part in parts}:
            odd = set(labels.keys()) ^ {part.name for part in parts}
            raise ModelError(f"Give one {kind} for each part and no more: see {show(odd.pop())}.")
        labels = [labels[part.name] for part in parts]
    if isinstance(labels, str) or not isinstance(labels, Sized) or len(labels) != len(parts):
        raise ModelError(f"Give one {kind} for each of the {len(parts)} parts, not {labels!r:.80}.")
    found = []
    for part, label in zip(parts, cast(Iterable[Any], labels), strict=True):
        known = part.states if kind == "state" else part.actions
        if label not in known:
            raise ModelError(f"Part {show(part.name)} has no {kind} {show(label)}.")
        found.append(known.index(label))
    return np.array(found)


def tabulate(
    parts: Mapping[Hashable, Part | FiniteMDP], discount: float, minimise: bool
) -> tuple[PartTables, ...]:
    """Every part as checked tables."""
    written = {}
    for name, part in parts.items():
        if not isinstance(part, Part | FiniteMDP):
            raise ModelError(f"Part {show(name)} must be a Part or a FiniteMDP, not {part!r:.80}.")
        written[name] = part if isinstance(part, Part) else _as_part(part, discount, minimise)
    tables = []
    for name, part in parts.items():
        try:
            initial = part.pairs.initial if isinstance(part, FiniteMDP) else None
            tables.append(_tabulate(name, written, minimise, initial))
        except ModelError as error:
            raise ModelError(f"Part {show(name)}: {error}") from None
    return tuple(tables)


def _tabulate(
    name: Hashable, parts: Mapping[Hashable, Any], minimise: bool, initial: Floats | None
) -> PartTables:
    part, names = parts[name], list(parts)
    for parent in part.parents:
        if parent not in parts or parent == name:
            raise ModelError(f"its parent {show(parent)} is not one of the other parts.")
    offered = _offered(part)
    actions = tuple(dict.fromkeys(action for listed in offered.values() for action in listed))
    members = [names.index(member) for member in (name, *part.parents)]
    states = [parts[names[member]].states for member in members]
    shape = (*map(len, states), len(actions), len(part.states))
    if prod(shape) > MAX_PART_ENTRIES:
        raise ModelError(
            f"with its {len(part.parents)} parents it has {prod(shape):,} transition "
            f"probabilities, and the limit is {MAX_PART_ENTRIES:,}."
        )
    transitions, rewards = np.zeros(shape), np.full(shape[:-1], -np.inf)
    numbers = {state: number for number, state in enumerate(part.states)}
    for cell, (state, *around) in zip(np.ndindex(shape[:-2]), product(*states), strict=True):
        where = f"in state {show(state)}" + f", with parents in {tuple(around)}" * bool(around)
        for action in offered[state]:
            pair = *cell, actions.index(action)
            try:
                outcomes = part.step(state, action, *around)
                transitions[pair], rewards[pair] = _outcome_row(outcomes, numbers, minimise)
            except Exception as cause:  # the user's own code too, with its traceback
                raise ModelError(f"{where}, action {show(action)}: {cause}") from cause
        if rewards[cell].max() == -np.inf:
            raise ModelError(f"there is no feasible action {where}.")
    order = [*np.argsort(members), len(members)]
    start = np.full(len(numbers), 1 / len(numbers)) if initial is None else initial
    return PartTables(
        name,
        part.states,
        actions,
        tuple(members[1:]),
        tuple(sorted(members)),
        transitions.transpose(*order, -1).copy(),
        rewards.transpose(order).copy(),
        np.pad(start, (0, len(numbers) - len(start))),
    )


def _offered(part: Any) -> dict[Hashable, tuple[Hashable, ...]]:
    """The actions of each state. The idle one is the first state's first."""
    if not callable(part.actions):
        return dict.fromkeys(part.states, part.actions)
    offered = {s: _distinct(part.actions(s), f"actions({show(s)})") for s in part.states}
    idle = offered[part.states[0]][0]
    for state, listed in offered.items():
        if idle in listed[1:]:
            raise ModelError(
                f"the idle action comes first, but that is {show(idle)} in state "
                f"{show(part.states[0])} and {show(listed[0])} in state {show(state)}."
            )
    return offered


def _outcome_row(
    outcomes: Iterable[Any], numbers: Mapping[Hashable, int], minimise: bool
) -> tuple[Floats, float]:
    """The chance of each next state and the expected reward, which is -inf if it is barred."""
    row, reward = np.zeros(len(numbers)), 0.0
    listed = list(islice(outcomes, MAX_PART_ENTRIES))
    for outcome in listed:
        if not hasattr(outcome, "__len__") or len(outcome) != 3:
            raise ModelError(f"step must yield (probability, next state, reward), not {outcome!r}.")
        chance, successor, paid = float(outcome[0]), outcome[1], float(outcome[2])
        if NEGATIVE_NOISE <= chance <= 0:
            continue
        if paid == (np.inf if minimise else -np.inf):
            return np.eye(1, len(numbers))[0], -np.inf
        if not chance > 0 or not abs(paid) <= MAX_REWARD:
            raise ModelError(f"{outcome!r} needs a probability from 0 to 1, and a finite payment.")
        if successor not in numbers:
            raise ModelError(f"the next state {show(successor)} is not one of the part's states.")
        row[numbers[successor]] += chance
        reward += chance * (-paid if minimise else paid)
    if np.isnan(divisor := normalising_divisors(row.sum(), len(listed))):
        raise ModelError(f"the probabilities sum to {row.sum():.10g}, not 1.")
    return row / divisor, reward / divisor


def _as_part(mdp: FiniteMDP, discount: float, minimise: bool) -> Part:
    """A part that stays, idle, where `mdp` is terminal, and in "ended" if it ends elsewhere."""
    model, sign = mdp.with_discount(discount).pairs, -1 if minimise else 1
    states, actions = mdp.states.tolist(), mdp.actions.tolist()
    ending = model.transitions.per_pair(model.transitions.ending) * model.live
    if ending.any() and "ended" in states:
        raise ModelError("A part that can end needs the state 'ended' for itself. Rename yours.")
    pairs = {
        (states[model.state[k]], actions[model.action[k]]): k for k in np.flatnonzero(model.live)
    }
    # A terminal state's value is paid as a stream for staying there, and no longer on the way in.
    worth = mdp.terminal_rewards
    rewards = model.rewards - discount * (model.transitions @ worth)
    resting = {states[s]: (1 - discount) * worth[s] for s in np.flatnonzero(model.terminal)}

    def step(state: Hashable, action: Hashable) -> list[tuple[float, Hashable, float]]:
        if (pair := pairs.get((state, action))) is None:
            rests = action == actions[0] and (state in resting or state not in states)
            return [(1, state, sign * (resting.get(state, 0.0) if rests else -np.inf))]
        row, paid = dense(model.transitions.take(np.array([pair])))[0], sign * rewards[pair]
        moves = [(row[s], states[s], paid) for s in np.flatnonzero(row)]
        return [*moves, (ending[pair], "ended", paid)]

    return Part(states + ["ended"] * bool(ending.any()), actions, step)


def _distinct(items: Any, name: str, least: int = 1) -> tuple[Hashable, ...]:
    if isinstance(items, str | set | frozenset) or not np.iterable(items):
        raise ModelError(f"A part's {name} must be a list, in order, not {items!r:.80}.")
    listed = [i.item() if isinstance(i, np.number) else i for i in islice(items, MAX_PART_ENTRIES)]
    if not all(isinstance(item, Hashable) for item in listed):
        raise ModelError(f"A part's {name} must be hashable, such as numbers, text or tuples.")
    if not least <= len(set(listed)) == len(listed):
        raise ModelError(f"A part's {name} must be distinct, and not empty: {listed!r:.80}.")
    return tuple(listed)
