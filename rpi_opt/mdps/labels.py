"""The names of states and actions, and the crossing between labelled arrays and pair vectors."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.arrays import Floats, Ints, Mask, as_floats, dense
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import align, as_index, own_labels, show

# How many states an error message lists.
MAX_NAMED = 8
# Values past this would overflow when they are summed over a long horizon.
MAX_VALUE = 1e200


def make_labels(labels: Iterable[Hashable] | None, count: int | None, name: str) -> pd.Index:
    """Distinct labels, `count` of them if that is known; 0, 1, 2, ... by default."""
    if labels is None:
        return pd.RangeIndex(count or 0)
    try:
        index = as_index(labels)
        unique = index.is_unique
    except TypeError as cause:
        raise ModelError(f"{name} must be a sequence of hashable labels: {cause}.") from None
    if count not in (None, len(index)):
        raise ModelError(f"{name} has {len(index)} labels, but the model has {count} {name}.")
    if not unique:
        raise ModelError(f"{name} lists {show(index[index.duplicated()][0])} twice.")
    return index.rename(None)


def as_variable(dims: Any, values: Any) -> xr.Variable:
    """An array for xarray. Without `fastpath` it infers a type, which turns None into NaN."""
    return xr.Variable(dims, np.asarray(values), fastpath=True)


def coordinate_frame(labels: pd.Index, noun: str = "state", names: Any = None) -> pd.DataFrame:
    """A row for each label, and a column for each part of it.

    Among tuples of one length, a label that is no tuple, such as "done", has no coordinates.
    """
    items = labels.to_numpy()
    width = _width(labels)
    if not width:
        return pd.DataFrame({names[0] if names else noun: _column(items)}).set_axis(labels)
    blank = (np.nan,) * width
    rows = [item if isinstance(item, tuple) else blank for item in items]
    names = names or _fields(labels) or [f"{noun}_{part}" for part in range(width)]
    columns = (_column(np.fromiter(column, object)) for column in zip(*rows, strict=True))
    return pd.DataFrame(dict(zip(names, columns, strict=True))).set_axis(labels)


def coordinate_names(states: pd.Index, given: Any) -> tuple[str, ...] | None:
    """The names given, checked, or else the fields of named tuples."""
    if given is None or not len(states):
        return _fields(states)
    names = tuple(given) if np.iterable(given) and not isinstance(given, str) else (given,)
    width = _width(states) or 1
    if not all(isinstance(name, str) for name in names) or {len(names), len({*names})} != {width}:
        raise ModelError(
            f"coordinates must be {width} different name{'s' * (width > 1)}, one for each part of "
            f"a state such as {show(states[0])}, not {given!r}."
        )
    return names


def _width(labels: pd.Index) -> int:
    """The length that all the tuples among these labels have, or 0."""
    items = labels.to_numpy() if labels.dtype == object else ()
    lengths = {len(item) for item in items if isinstance(item, tuple)}
    return lengths.pop() if len(lengths) == 1 else 0


def _fields(labels: pd.Index) -> tuple[str, ...] | None:
    kinds = set(map(type, labels.to_numpy())) if labels.dtype == object else ()
    fields = {kind._fields for kind in kinds if hasattr(kind, "_fields")}
    return fields.pop() if len(fields) == 1 and _width(labels) else None


def _column(items: Any) -> pd.Series:
    column = pd.Series(items, dtype=items.dtype)
    return inferred if (inferred := column.infer_objects()).dtype.kind in "biuf" else column


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of a model, and which state and action each of its pairs has."""

    states: pd.Index
    actions: pd.Index
    state: Ints
    action: Ints
    _: KW_ONLY
    coordinate_names: tuple[str, ...] | None = None
    """None if the user has named none."""
    locate: Callable[[int, int], str] | None = None
    """Where a draft's source has the pair of these positions, such as "first in line 4"."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    def place(self, pair: int | np.integer) -> str:
        """A pair, for a message: "state 'worn', action 'run'"."""
        state, action = self.state[pair], self.action[pair]
        where = f" ({self.locate(state, action)})" if self.locate else ""
        return f"state {show(self.states[state])}, action {show(self.actions[action])}{where}"

    def name_states(self, states: Ints) -> str:
        """Some states, for a message: "states 1, 2 and 40 more"."""
        names = ", ".join(show(label) for label in self.states[states[:MAX_NAMED]])
        more = f" and {len(states) - MAX_NAMED:,} more" if len(states) > MAX_NAMED else ""
        return f"state{'s' * (len(states) > 1)} {names}{more}"

    def over_states(self, values: Any, name: str) -> xr.DataArray:
        """(S,) values, labelled."""
        return xr.DataArray(as_variable("state", values), self._by_state, name=name)

    @cached_property
    def _by_state(self) -> xr.Coordinates:
        return xr.Coordinates({"state": self.states})

    def over_pairs(self, values: Floats, name: str, fill: Any = np.nan) -> xr.DataArray:
        """(n,) values as a labelled (S, A) table, with `fill` on infeasible pairs."""
        check_size(entries=self.shape[0] * self.shape[1], what=f"A table of {name}")
        table = np.full(self.shape, fill)
        table[self.state, self.action] = values
        coords = {"state": self.states, "action": self.actions}
        return xr.DataArray(table, coords, ("state", "action"), name)

    def chosen(self, pairs: Ints) -> Any:
        """The action labels of these pairs."""
        return self.actions.to_numpy()[self.action[pairs]]

    @cached_property
    def coordinates(self) -> pd.DataFrame:
        return coordinate_frame(self.states, "state", self.coordinate_names)

    def align(
        self, data: Any, name: str, dims: Iterable[str] = ("state", "action"), fill: Any = None
    ) -> Any:
        """Put pandas, xarray and mappings in the model's order. Anything else passes through.

        Axes beyond `dims` are left alone. What is missing is refused, unless there is a `fill`.
        """
        orders = {dim: self.actions if dim == "action" else self.states for dim in dims}
        by_pair = getattr(data, "ndim", 0) == 2 and data.shape != self.shape
        by_pair = by_pair and data.shape[0] in {len(self.state), prod(self.shape)}
        if by_pair and not own_labels(data, ["state"]):
            orders.pop("action", None)  # its rows are the pairs in order, so its columns are others
        unnamed = (f"state_{part}" for part in range(_width(self.states[:MAX_NAMED])))
        return align(data, name, orders, fill, self.coordinate_names or unnamed)

    def call(self, function: Callable[[Any], Any], needed: Mask) -> Any:
        """(S,) objects: a function of each state that is `needed`, and None for the rest."""
        states = self.states[needed].tolist()
        if self.coordinate_names:  # so that `state.stock` works, however the model was made
            named = namedtuple("State", self.coordinate_names, rename=True)  # type: ignore[misc]
            states = [named(*state) if type(state) is tuple else state for state in states]
        answers = np.full(len(needed), None)
        answers[needed] = np.fromiter(map(function, states), object)
        return answers

    def state_vector(self, data: Any, name: str, needed: Mask | None = None) -> Floats:
        """(S,) numbers, or a function of the state, as a new vector: finite if `needed`, else 0."""
        needed = np.ones(len(self.states), dtype=bool) if needed is None else needed
        data = self.call(data, needed) if callable(data) else data
        values = dense(as_floats(self.align(data, name, ["state"], np.nan), name))
        if values.shape != needed.shape:
            raise InputError(f"{name} must have shape {needed.shape}, not {values.shape}.")
        if (wrong := needed & ~(np.abs(values) <= MAX_VALUE)).any():
            states = self.name_states(np.flatnonzero(wrong))
            raise InputError(f"{name} has no finite number for {states}.")
        return np.where(needed, values, 0.0)

    def pair_vector(self, data: Any, name: str, needed: Mask | None = None) -> Floats:
        """An (S, A) table or (n,) vector as a new (n,) vector: finite where `needed`, else 0."""
        values = dense(as_floats(self.align(data, name), name))
        if values.shape == self.shape:
            values = values[self.state, self.action]
        elif values.shape != self.state.shape:
            raise InputError(
                f"{name} must have shape {self.shape}, or {self.state.shape} over the feasible "
                f"pairs, not {values.shape}."
            )
        values = values.copy() if needed is None else np.where(needed, values, 0.0)
        if not (finite := np.abs(values) <= MAX_VALUE).all():
            pair = finite.argmin()
            raise InputError(f"{name} is {values[pair]} at {self.place(pair)}.")
        return values

    def find_states(self, labels: Iterable[Hashable], name: str) -> Ints:
        """The positions of these state labels."""
        wanted = as_index(labels)
        try:
            found = self.states.get_indexer(wanted)
        except TypeError as cause:
            raise ModelError(f"{name} must list states: {cause}.") from None
        if (found < 0).any():
            raise ModelError(f"{name} names {show(wanted[found.argmin()])}, which is not a state.")
        return found

    def find_pairs(self, choices: Any, name: str, needed: Mask) -> Ints:
        """(S,) the pair for each state's action label. Any will do where it is not `needed`."""
        wanted = as_index(choices)
        if len(wanted) != len(self.states):
            raise InputError(f"{name} has {len(wanted)} actions for {len(self.states)} states.")
        try:
            action = self.actions.get_indexer(wanted)
        except TypeError as cause:
            raise InputError(f"{name} must give one action for each state: {cause}.") from None
        taken = as_index(wanted[needed])
        if taken.dtype.kind == "i" and not any(isinstance(one, Real) for one in self.actions):
            # Where no label is a number, a number can only be a position, as from an argmax.
            action[needed] = np.where(taken < len(self.actions), taken, -1)
        first = np.arange(len(self.states)) * len(self.actions)
        keys = self.state * len(self.actions) + self.action
        pairs = keys.searchsorted(first + action).clip(max=len(keys) - 1)
        found = (action >= 0) & (keys[pairs] == first + action)
        if (wrong := needed & ~found).any():
            state = wrong.argmax()
            if pd.isna(wanted[state]) is True:
                raise InputError(f"{name} has no action for state {show(self.states[state])}.")
            raise InputError(
                f"{name} takes action {show(wanted[state])} in state {show(self.states[state])}, "
                "where it is not a feasible action."
            )
        return np.where(found, pairs, keys.searchsorted(first))
