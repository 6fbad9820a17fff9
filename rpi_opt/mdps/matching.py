"""Matching a user's pandas, xarray and mapping inputs to a model's labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.arrays import Ints
from rpi_opt.errors import ModelError
from rpi_opt.mdps.limits import check_size

LABELLED = pd.Series | pd.DataFrame | xr.DataArray | Mapping
# Our answers may run over these beside the states, and they must never be taken for actions.
SEQUENCES = {"time", "iteration"}
# The labels of each dimension, in the order of the axes. None stands for 0, 1, 2, ...
Orders = Mapping[str, pd.Index | None]


def as_index(labels: Iterable[Hashable]) -> pd.Index:
    """An index of these labels that converts none of them: 1 stays 1 beside 2.5 or "a"."""
    if isinstance(labels, pd.Series | xr.DataArray):
        labels = pd.Index(labels, tupleize_cols=False) if labels.dtype != object else labels.values
    if isinstance(labels, range) or (
        isinstance(labels, np.ndarray | pd.Index) and labels.ndim == 1 and labels.dtype.kind in "if"
    ):
        return pd.Index(labels)
    items = labels.tolist() if isinstance(labels, np.ndarray | pd.Index) else list(labels)
    kinds = set(map(type, items))
    if kinds and all(issubclass(kind, Integral) and kind is not bool for kind in kinds):
        return pd.Index(items)
    return pd.Index(np.fromiter(items, object, len(items)), dtype=object, tupleize_cols=False)


def show(label: Any) -> str:
    """A label as it appears in a message."""
    return repr(label.item() if isinstance(label, np.generic) else label)


def align(
    data: Any, name: str, orders: Orders, fill: Any = None, coordinates: Iterable[str] = ()
) -> Any:
    """Labelled data as an array in these orders, with any further axes last. The rest is as it is.

    An axis may run over several dimensions, as an index of (state, action) does. What the data
    leave out is refused, unless there is a `fill`. Levels named as `coordinates` go in that order.
    """
    if not isinstance(data, LABELLED):
        return data
    coordinates, titles = list(coordinates), _titles(data)
    extra = (titles & SEQUENCES) - {*coordinates}
    if extra and "action" in orders and titles & {"state", *coordinates}:
        raise ModelError(
            f"{name} changes with {min(extra)}. Take one, as with .sel({min(extra)}=0). To follow "
            "a policy over a horizon, pass the answer itself to simulate."
        )
    values, axes = _axes(data, orders, coordinates)
    places: dict[str, Ints] = {}
    sizes = {}
    for axis, indexes in enumerate(axes):
        for dim, index in indexes.items():
            found, sizes[dim] = _find(index, orders[dim], name, dim, alone=len(indexes) == 1)
            places[dim] = found.reshape([-1 if axis == other else 1 for other in range(len(axes))])
            if len(indexes) == 1 and fill is None and len(found) < sizes[dim]:
                lacking = np.setdiff1d(np.arange(sizes[dim]), found)[0]
                raise ModelError(f"{name} has no {dim} {show(orders[dim][lacking])}.")  # type: ignore[index]
        own = [places[dim].ravel() for dim in indexes]
        cells = pd.Index(np.ravel_multi_index(own, [sizes[dim] for dim in indexes]))
        if not cells.is_unique:
            twice = cells.duplicated()
            labels = (f"{dim} {show(index[twice.argmax()])}" for dim, index in indexes.items())
            raise ModelError(f"{name} lists {', '.join(labels)} twice.")
    dims = list(orders)[: len(places)]
    if set(dims) != set(places):
        raise ModelError(f"{name} must run over {' and '.join(dims)}, not {' and '.join(places)}.")
    shape = (*(sizes[dim] for dim in dims), *values.shape[len(axes) :])
    check_size(entries=(size := int(np.prod(shape, dtype=object))), what=name)
    if size == values.size:
        aligned = np.empty(shape, values.dtype)
    else:
        kind = float if values.dtype.kind == "f" else object
        aligned = np.full(shape, np.nan if fill is None else fill, kind)
    aligned[tuple(places[dim] for dim in dims)] = values
    return aligned


def own_labels(data: Any, dims: Iterable[str]) -> dict[str, pd.Index]:
    """The labels that the data give to each of these dimensions, if any."""
    axes = _axes(data, dict.fromkeys(dims), [])[1] if isinstance(data, LABELLED) else []
    indexes = {dim: index for axis in axes for dim, index in axis.items() if not _is_default(index)}
    return {dim: as_index(index.unique()) for dim, index in indexes.items()}


def _titles(data: Any) -> set[Any]:
    """The names of all its axes and levels."""
    if isinstance(data, pd.Series | pd.DataFrame):
        return {title for axis in data.axes for title in axis.names}
    return set(getattr(data, "dims", ()))


def _axes(data: Any, orders: Orders, coordinates: list[str]) -> tuple[Any, list[dict[str, Any]]]:
    """The values, and for each leading axis its labels in each dimension that it runs over."""
    names: list[Any]
    if isinstance(data, Mapping):
        values, indexes, names = np.fromiter(data.values(), object), [as_index(data)], [None]
    elif isinstance(data, xr.DataArray):
        values, names = data.to_numpy(), list(data.dims)
        indexes = [data.indexes.get(dim, np.arange(data.sizes[dim])) for dim in names]
    else:
        values, indexes, names = data.to_numpy(), data.axes, [axis.name for axis in data.axes]
    axes: list[dict[str, Any]] = [{} for _ in names]
    spare = list(orders)
    for axis, index, name in zip(axes, indexes, names, strict=True):
        axis |= _levels(index, orders, coordinates) if isinstance(index, pd.MultiIndex) else {}
        axis |= {name: index} if not axis and name in spare else {}
        spare = [dim for dim in spare if dim not in axis]
    for axis, index in zip(axes, indexes, strict=True):
        if not axis and spare:  # an axis with a name that we do not know goes by its place
            axis[spare.pop(0)] = _in_order(index, coordinates)
    first = np.argsort([not axis for axis in axes], kind="stable")
    return values.transpose(first), [axis for axis in axes if axis]


def _in_order(index: Any, names: list[str]) -> Any:
    named = isinstance(index, pd.MultiIndex) and sorted(map(str, index.names)) == sorted(names)
    return index.reorder_levels(names) if named else index


def _levels(index: pd.MultiIndex, orders: Orders, coordinates: list[str]) -> dict[str, Any]:
    """The dimensions of an index of pairs or outcomes. An index of tuple states has none."""
    if "state" not in orders or "action" not in orders:
        return {}
    levels: dict[str, Any] = {dim: dim for dim in orders if dim != "state" and dim in index.names}
    if "action" not in levels:
        states = orders["state"]
        if states is not None and as_index(_in_order(index, coordinates)).isin(states).any():
            return {}
        levels["action"] = 0 if index.names[-1] == "state" else -1
    state = _in_order(index.droplevel(list(levels.values())), coordinates)
    return {"state": state} | {dim: index.get_level_values(level) for dim, level in levels.items()}


def _is_default(index: Any) -> bool:
    """Whether these are no labels at all, or the 0, 1, 2, ... that pandas gives in their place."""
    if isinstance(index, pd.RangeIndex):
        return index.name is None and (index.start, index.step) == (0, 1)
    return isinstance(index, np.ndarray)


def _find(index: Any, order: Any, name: str, dim: str, alone: bool) -> tuple[Ints, int]:
    """Where each label of `index` stands in `order`, and how long that is."""
    places, noun = np.arange(len(index)), dim.replace("_", " ")
    if isinstance(index, np.ndarray) or (order is not None and index.equals(order)):
        return places, len(places)
    order = pd.RangeIndex(len(index.unique())) if order is None else order
    if not order.is_unique:
        raise ModelError(f"{name} has another index than the rest. Take them from one frame.")
    found = order.get_indexer(as_index(index))
    if alone and _is_default(index):
        if len(index) == len(order) and ((found >= 0) & (found != places)).any():
            raise ModelError(
                f"{name} has pandas' default labels 0, 1, 2, ..., which could be positions or the "
                f"{noun}s of those names. For positions, pass .to_numpy(); for labels, name the "
                f"axis, as with .rename_axis({dim!r})."
            )
        if (found < 0).any():
            return places, len(places)
    if (found < 0).any():
        numbered = isinstance(order, pd.RangeIndex) and noun.endswith(("state", "action"))
        keyword = "actions" if dim == "action" else "states"
        raise ModelError(
            f"{name} names {show(index[found.argmin()])}, which is not "
            f"{'an' if dim == 'action' else 'a'} {noun} of the model. "
            + numbered * f"Its {keyword} are numbers, unless {keyword}= names them in order. "
            + "Correct or drop that label, or pass a plain array in the model's order."
        )
    return found, len(order)
