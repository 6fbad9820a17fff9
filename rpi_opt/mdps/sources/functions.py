"""Finding the model behind a user's functions, by visiting every state that can be reached."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import check_count
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import NEGATIVE_NOISE, Draft
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.sources import arrays
from rpi_opt.mdps.sources.libraries import in_order

# The default limit, which an endless model reaches in a few seconds and 500 MB.
MAX_STATES = 2_000_000
# One call of `actions` or `step` that yields this much is taken to be endless.
MAX_YIELDED = 2_000_000
# The first scout goes out at this many outcomes, and another at every tenfold of it.
FIRST_SCOUT = 100_000
# A scout that finds nothing new from this many states in a row has met the model's edge.
MAX_DEAD_ENDS = 100
# States that hold their own history would fill the memory long before `max_states`. So one in
# SAMPLED is printed, and if that is longer than LONG_LABEL, each LABEL_UNIT counts as a state.
SAMPLED, LONG_LABEL, LABEL_UNIT = 512, 2_000, 50
# Numbers kept for each outcome.
OUTCOME_FIELDS = 6


@dataclass(frozen=True)
class Dynamics:
    """A user's description of a model."""

    actions: Callable[[Any], Iterable[Hashable]]
    step: Callable[[Any, Any], Iterable[Any]]
    is_terminal: Callable[[Any], Any]
    barred: float
    """The reward or cost that bars an action."""
    max_states: int

    def choices(self, state: Hashable) -> list[Hashable]:
        return _listed(self.actions(state), "actions", state)

    def outcomes(self, state: Hashable, action: Hashable) -> list[tuple[Any, ...]]:
        """(probability, next state, pay, ends) of whatever can happen. A barred action has none."""
        listed, kept = _listed(self.step(state, action), "step", state, action), []
        for outcome in listed:
            try:
                if len(outcome) == 3:
                    (chance, successor, paid), ends = outcome, False
                else:
                    chance, successor, paid, ends = outcome
                hash(successor)
                chance, paid = float(chance), float(paid)
            except (TypeError, ValueError) as cause:
                raise ModelError(
                    f"step({show(state)}, {show(action)}) gave {outcome!r} as an outcome. It must "
                    f"yield (probability, next state, reward), with a hashable state: {cause}."
                ) from None
            if not NEGATIVE_NOISE <= chance <= 0:
                if paid == self.barred:
                    return []
                kept.append((chance, successor, paid, ends))
        # A pair with nothing possible stays, so that its sum of 0 is reported.
        return kept or [(0.0, state, 0.0, False)]

    def check_growth(self, count: int, newest: Hashable) -> None:
        """Refuse the model, on finding its `count`th state, if it seems to have no end."""
        if count > self.max_states:
            raise ModelError(
                f"More than {self.max_states:,} states can be reached, such as {show(newest):.80}. "
                "If they never end, cap them in step. If the model is that large, raise max_states."
            )
        if count % SAMPLED == 0:
            try:
                length: float = len(repr(newest))
            except (RecursionError, ValueError):  # nested too deeply, or thousands of digits
                length = np.inf
            if length > LONG_LABEL and count * length / LABEL_UNIT > self.max_states:
                raise ModelError(
                    f"After {count:,} states, each has grown too large to keep. Cap whatever grows "
                    "in step, such as a history. If the model is that large, raise max_states."
                )


def explore(start: Any, actions: Any, step: Any, terminal: Any, costs: bool, limit: int) -> Draft:
    """A draft of everything that `start` leads to."""
    start = start.to_dict() if isinstance(start, pd.Series) and start.dtype == float else start
    if not (starts := _states(start, "start")):
        raise ModelError("start must hold at least one state.")
    initial = dict(start) if isinstance(start, Mapping) else dict.fromkeys(starts, 1 / len(starts))
    limit = check_count(limit, "max_states")
    if not callable(step):
        raise ModelError(f"step must be a function of the state and the action, not {step!r}.")
    if not callable(actions):
        actions = _always(_listed(actions, "actions"))
    values = terminal if isinstance(terminal, Mapping) else {}
    if not callable(terminal):
        terminal = _states([] if terminal is None else terminal, "terminal").__contains__
    dynamics = Dynamics(actions, step, terminal, np.inf if costs else -np.inf, limit)
    states = list(starts)
    numbers = {state: number for number, state in enumerate(states)}
    action_numbers: dict[Hashable, int] = {}
    pairs, successors, chances, pays, ending = array("i"), array("i"), array("d"), array("d"), []
    ended, next_scout = [], FIRST_SCOUT
    for number, state in enumerate(states):  # the list grows as states are found
        if terminal(state):
            ended.append(state)
            continue
        choices = dynamics.choices(state)
        _check_choices(choices, state)
        for action in choices:
            outcomes = dynamics.outcomes(state, action)
            for chance, successor, paid, ends in outcomes:
                found = numbers.get(successor)
                if ends and not (values and successor in values):
                    ending.append(len(chances))
                    found = number if found is None else found
                elif found is None:
                    found = numbers[successor] = len(states)
                    states.append(successor)
                    dynamics.check_growth(len(states), successor)
                successors.append(found)
                chances.append(chance)
                pays.append(paid)
            column = action_numbers.setdefault(action, len(action_numbers))
            pairs.extend((number, column, len(outcomes)))
        check_size(len(pairs) // 3, OUTCOME_FIELDS * len(chances))
        if len(chances) >= next_scout:
            _scout(dynamics, states)
            next_scout *= 10

    owner, column_of, sizes = np.asarray(pairs).reshape(-1, 3).T
    rank, labels = in_order(np.arange(len(states)), np.fromiter(states, object))
    action_rank, names = in_order(
        np.arange(len(action_numbers)), np.fromiter(action_numbers, object)
    )
    flags = np.zeros(len(chances), dtype=bool)
    flags[ending] = True
    indices = rank[owner].repeat(sizes), action_rank[column_of].repeat(sizes), rank[successors]
    rewards = 0.0 - np.asarray(pays) if costs else np.asarray(pays)
    draft = arrays.from_outcomes(*indices, chances, rewards, flags, labels, names)
    return replace(draft, minimise=costs, initial=initial).with_terminal(
        {state: values[state] for state in ended} if values else ended
    )


def _scout(dynamics: Dynamics, known: list[Hashable]) -> None:
    """Run outwards from the newest state, keeping no outcomes, to find an endless model early.

    Leaving each state by the first action that finds a new one, and trying the last such action
    first, costs about one call of `step` for each state. Exploring costs one for each pair.
    """
    seen, stack, dead_ends, best_turn = set(known), [known[-1]], 0, -1
    while stack and dead_ends < MAX_DEAD_ENDS:
        state, before = stack.pop(), len(seen)
        choices = [] if dynamics.is_terminal(state) else dynamics.choices(state)
        dead_ends += 1
        for turn in range(best_turn, best_turn - len(choices), -1):
            for _, successor, _, ends in dynamics.outcomes(state, choices[turn % len(choices)]):
                if not ends and successor not in seen:
                    seen.add(successor)
                    stack.append(successor)
                    dynamics.check_growth(len(seen), successor)
            if len(seen) > before:
                dead_ends, best_turn = 0, turn
                break


def _always(choices: list[Hashable]) -> Callable[[Any], list[Hashable]]:
    return lambda state: choices


def _states(given: Any, name: str) -> dict[Hashable, None]:
    single = isinstance(given, str | bytes | tuple | frozenset) or not np.iterable(given)
    try:
        return dict.fromkeys([given] if single else _listed(given, name))
    except TypeError as cause:
        raise ModelError(f"{name} must hold hashable states, such as tuples: {cause}.") from None


def _listed(items: Any, name: str, *arguments: Any) -> list[Any]:
    try:
        iterator = iter(items)
    except TypeError:
        fault = f"must give a sequence or yield its items, not {items!r}"
    else:
        listed = list(islice(iterator, MAX_YIELDED + 1))
        if len(listed) <= MAX_YIELDED:
            return listed
        fault = f"gives more than {MAX_YIELDED:,} items. Cap them"
    call = f"({', '.join(map(show, arguments))})" if arguments else ""
    raise ModelError(f"{name}{call} {fault}.")


def _check_choices(choices: list[Hashable], state: Hashable) -> None:
    try:
        if len(set(choices)) == len(choices):
            return
        fault = "lists an action twice"
    except TypeError as cause:
        fault = f"must give hashable actions: {cause}"
    raise ModelError(f"actions({show(state)}) {fault}.")
