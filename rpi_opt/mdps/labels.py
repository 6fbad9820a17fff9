"""The names of states and actions, and the crossing between labelled arrays and pair vectors."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.arrays import Floats, Ints, Mask, as_floats, dense
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.limits import check_size

# How many states an error message lists.
MAX_NAMED = 8
# Values past this would overflow when they are summed over a long horizon.
MAX_VALUE = 1e200


def as_index(labels: Iterable[Hashable]) -> pd.Index:
    """An index of these labels that converts none of them: 1 stays 1 beside 2.5 or "a"."""
    if isinstance(labels, range) or (
        isinstance(labels, np.ndarray | pd.Index) and labels.ndim == 1 and labels.dtype.kind in "if"
    ):
        return pd.Index(labels)
    items = labels.tolist() if isinstance(labels, np.ndarray | pd.Index) else list(labels)
    kinds = set(map(type, items))
    if kinds and all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        return pd.Index(items)
    return pd.Index(np.fromiter(items, object, len(items)), dtype=object, tupleize_cols=False)


def make_labels(labels: Iterable[Hashable] | None, count: int, name: str) -> pd.Index:
    """`count` distinct labels; 0, 1, 2, ... by default."""
    if labels is None:
        return pd.RangeIndex(count)
    try:
        index = as_index(labels)
        unique = index.is_unique
    except TypeError as cause:
        raise ModelError(f"{name} must be a sequence of hashable labels: {cause}.") from None
    if len(index) != count:
        raise ModelError(f"{name} has {len(index)} labels, but the model has {count} {name}.")
    if not unique:
        raise ModelError(f"{name} lists {show(index[index.duplicated()][0])} twice.")
    return index.rename(None)


def as_variable(dims: Any, values: Any) -> xr.Variable:
    """An array for xarray. Without `fastpath` it infers a type, which turns None into NaN."""
    return xr.Variable(dims, np.asarray(values), fastpath=True)


def show(label: Any) -> str:
    """A label as it appears in a message."""
    return repr(label.item() if isinstance(label, np.generic) else label)


def align(data: Any, name: str, states: pd.Index | None, actions: pd.Index | None) -> Any:
    """An xarray or pandas object as an array by state, action and next state, in these orders."""
    if isinstance(data, pd.Series | pd.DataFrame):
        dims = ("state", "action")[: data.ndim]
        axes = zip(dims, data.axes, strict=True)
        coords = {dim: as_index(axis) for dim, axis in axes if not isinstance(axis, pd.RangeIndex)}
        data = xr.DataArray(as_variable(dims, data.to_numpy()), coords)
    if not isinstance(data, xr.DataArray):
        return data
    orders = {"state": states, "action": actions, "next_state": states}
    for dim, labels in orders.items():
        if labels is not None and dim in data.indexes:
            if not data.indexes[dim].is_unique:
                raise InputError(f"{name} lists some {dim} twice.")
            if ((order := data.indexes[dim].get_indexer(labels)) < 0).any():
                raise InputError(f"{name} has no {dim} {show(labels[order.argmin()])}.")
            data = data.isel({dim: order})
    return data.transpose(*(dim for dim in orders if dim in data.dims), ...).to_numpy()


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of a model, and which state and action each of its pairs has."""

    states: pd.Index
    actions: pd.Index
    state: Ints
    action: Ints

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    def place(self, pair: int | np.integer) -> str:
        """A pair, for a message: "state 'worn', action 'run'"."""
        state, action = self.states[self.state[pair]], self.actions[self.action[pair]]
        return f"state {show(state)}, action {show(action)}"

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

    def align(self, data: Any, name: str) -> Any:
        """Put an xarray or pandas object in the model's order. Anything else passes through."""
        return align(data, name, self.states, self.actions)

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
        found = self.states.get_indexer(wanted)
        if (found < 0).any():
            raise ModelError(f"{name} names {show(wanted[found.argmin()])}, which is not a state.")
        return found

    def find_pairs(self, choices: Any, name: str, needed: Mask) -> Ints:
        """(S,) the pair for each state's action label. Any will do where it is not `needed`."""
        if isinstance(choices, Mapping):
            self.find_states(choices, name)
            choices = [choices.get(state) for state in self.states]
        wanted = as_index(choices)
        if len(wanted) != len(self.states):
            raise InputError(f"{name} has {len(wanted)} actions for {len(self.states)} states.")
        action = self.actions.get_indexer(wanted)
        if wanted.dtype.kind == "i" and not any(isinstance(one, Real) for one in self.actions):
            # Where no label is a number, a number can only be a position, as from an argmax.
            action = np.where(wanted < len(self.actions), wanted, -1)
        first = np.arange(len(self.states)) * len(self.actions)
        keys = self.state * len(self.actions) + self.action
        pairs = keys.searchsorted(first + action).clip(max=len(keys) - 1)
        found = (action >= 0) & (keys[pairs] == first + action)
        if (wrong := needed & ~found).any():
            state = wrong.argmax()
            raise InputError(
                f"{name} takes action {show(wanted[state])} in state {show(self.states[state])}, "
                "where it is not a feasible action."
            )
        return np.where(found, pairs, keys.searchsorted(first))
