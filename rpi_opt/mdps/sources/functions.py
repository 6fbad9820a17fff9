"""Finding the model behind a user's functions, by visiting every state that can be reached."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from rpi_opt.arrays import as_floats, check_count
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import NEGATIVE_NOISE, Draft
from rpi_opt.mdps.labels import Labels
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.outcomes import Outcomes
from rpi_opt.mdps.sources.arrays import sum_outcomes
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


class Dynamics:
    """A user's description of a model: the arguments of `FiniteMDP.from_function`."""

    def __init__(
        self, start: Any, actions: Any, step: Any, terminal: Any, minimise: bool, max_states: int
    ) -> None:
        if not (starts := _states(start, "start")):
            raise ModelError("start must hold at least one state.")
        if not callable(step):
            raise ModelError(f"step must be a function of the state and the action, not {step!r}.")
        if not callable(actions):
            _check_choices(actions := listed(actions, "actions"))
        self.values = terminal if isinstance(terminal, Mapping) else {}
        """What terminal states are worth, if the user says so."""
        if not callable(terminal):
            terminal = _states([] if terminal is None else terminal, "terminal")
        even = dict.fromkeys(starts, 1 / len(starts))
        self.initial = dict(start) if isinstance(start, Mapping) else even
        self.actions, self.step, self.terminal = actions, step, terminal
        self.minimise, self.max_states = bool(minimise), check_count(max_states, "max_states")
        self.barred = np.inf if minimise else -np.inf
        """The reward or cost that bars an action."""

    def is_terminal(self, state: Hashable) -> Any:
        return self.terminal(state) if callable(self.terminal) else state in self.terminal

    def choices(self, state: Hashable) -> list[Hashable]:
        if not callable(self.actions):
            return self.actions
        _check_choices(choices := listed(self.actions(state), "actions", state), state)
        return choices

    def outcomes(self, state: Hashable, action: Hashable) -> list[tuple[Any, ...]]:
        """(probability, next state, pay, ends) of whatever can happen. A barred action has none."""
        kept = []
        for outcome in listed(self.step(state, action), "step", state, action):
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


class Findings:
    """What a search has found, with states and actions numbered as it met them."""

    def __init__(self, store: Callable[[str], Any] = array) -> None:
        self.actions: dict[Hashable, int] = {}
        self.ended: list[int] = []
        """The terminal states."""
        self.pair_state, self.pair_action, self.sizes = map(store, "iii")
        self.successors, self.chances, self.pays, self.ends = map(store, "iddb")
        """Over the outcomes. If `ends` is empty, all go on, and `pays` runs over the pairs."""

    def check_size(self) -> None:
        check_size(len(self.sizes), OUTCOME_FIELDS * len(self.chances))

    def draft(self, dynamics: Dynamics, states: list[Hashable]) -> Draft:
        state, action, sizes = map(np.asarray, (self.pair_state, self.pair_action, self.sizes))
        rank, labels = in_order(np.arange(len(states)), np.fromiter(states, object, len(states)))
        columns, names = in_order(np.arange(len(self.actions)), np.fromiter(self.actions, object))
        pairs = Labels(labels, names, rank[state], columns[action])
        successor, chance, paid = map(np.asarray, (self.successors, self.chances, self.pays))
        successor = successor if labels.dtype == object else rank.astype(np.int32)[successor]
        paid = np.subtract(0.0, paid, out=paid) if dynamics.minimise else paid
        if len(self.ends):
            pair, ends = np.arange(len(state), dtype=np.int32).repeat(sizes), np.asarray(self.ends)
            draft = sum_outcomes(pairs, Outcomes(pair, successor, chance, paid, ends.view(bool)))
        else:
            rows = chance, successor, np.append(0, sizes).cumsum(dtype=np.int32)
            matrix = sparse.csr_array(rows, (len(state), len(states)))
            draft = Draft(pairs, paid, matrix, owns_matrix=True)
        initial = np.zeros(len(states))
        initial[rank[: len(dynamics.initial)]] = as_floats([*dynamics.initial.values()], "start")
        terminal = np.bincount(rank[self.ended], minlength=len(states)) > 0
        draft = replace(draft, minimise=dynamics.minimise, initial=initial, terminal=terminal)
        values = {one: value for one, value in dynamics.values.items() if one in labels}
        return draft.with_terminal(values or None)


def explore(dynamics: Dynamics) -> Draft:
    """A draft of everything that the starts lead to."""
    states, found, next_scout = list(dynamics.initial), Findings(), FIRST_SCOUT
    numbers = {state: number for number, state in enumerate(states)}
    for number, state in enumerate(states):  # the list grows as states are found
        if dynamics.is_terminal(state):
            found.ended.append(number)
            continue
        for action in dynamics.choices(state):
            outcomes = dynamics.outcomes(state, action)
            for chance, successor, paid, ends in outcomes:
                reached = numbers.get(successor)
                if reached is None and ends and successor not in dynamics.values:
                    reached = number
                elif reached is None:
                    reached = numbers[successor] = len(states)
                    states.append(successor)
                    dynamics.check_growth(len(states), successor)
                found.successors.append(reached)
                found.chances.append(chance)
                found.pays.append(paid)
                found.ends.append(bool(ends))
            column = found.actions.setdefault(action, len(found.actions))
            if outcomes:
                found.pair_state.append(number)
                found.pair_action.append(column)
                found.sizes.append(len(outcomes))
        found.check_size()
        if len(found.chances) >= next_scout:
            _scout(dynamics, states)
            next_scout *= 10
    return found.draft(dynamics, states)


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


def _states(given: Any, name: str) -> dict[Hashable, None]:
    if isinstance(given, pd.Series | xr.DataArray) and given.dtype.kind in "bif":
        raise ModelError(f"{name} could mean its labels or its values. Pass a list, or a dict.")
    single = isinstance(given, str | bytes | tuple | frozenset) or not np.iterable(given)
    try:
        return dict.fromkeys([given] if single else listed(given, name))
    except TypeError as cause:
        raise ModelError(f"{name} must hold hashable states, such as tuples: {cause}.") from None


def listed(items: Any, name: str, *arguments: Any, limit: int = MAX_YIELDED) -> list[Any]:
    """What the user's function `name` gave for these arguments."""
    try:
        iterator = iter(items)
    except TypeError:
        fault = f"must give a sequence or yield its items, not {items!r}"
    else:
        taken = list(islice(iterator, limit + 1))
        if len(taken) <= limit:
            return taken
        fault = f"gives more than {limit:,} items. Cap them"
    raise ModelError(f"{_call(name, arguments)} {fault}.")


def _check_choices(choices: list[Hashable], *state: Hashable) -> None:
    try:
        if len(set(choices)) == len(choices):
            return
        fault = "lists an action twice"
    except TypeError as cause:
        fault = f"must give hashable actions: {cause}"
    raise ModelError(f"{_call('actions', state)} {fault}.")


def _call(name: str, arguments: tuple[Any, ...]) -> str:
    return f"{name}({', '.join(map(show, arguments))})" if arguments else name
