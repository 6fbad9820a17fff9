"""From what single runs return to the one Dataset of a sweep."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.plan import Choices, Unit
from rpi_opt.mdps.labels import as_variable
from rpi_opt.mdps.matching import as_index, show

OK, FAILED, NOT_RUN = "ok", "failed", "not run"

Record = dict[str, Any]
"""One seed's run: ``seconds``, and either ``output``, as from `plain_output`, or ``error``."""


def plain_output(output: object, taken: tuple[str, ...]) -> list[Any]:
    """Check what one run returned, and give it in the form in which it is stored.

    Each variable becomes its name, its title, whether it holds numbers, its flattened data, and
    for each dimension the name and the labels, or the length if it has none.
    """
    if not isinstance(output, Mapping):
        raise InputError(
            "A run must return an xarray Dataset, or a dict of numbers, texts and DataArrays; "
            f"this one returned a {type(output).__name__}."
        )
    if not isinstance(output, xr.Dataset):
        output = xr.Dataset({name: _with_labels(value) for name, value in output.items()})
    for name in (*output.data_vars, *output.dims):
        if name in taken:
            raise InputError(f"The run returned {name!r}, a name that the sweep itself uses.")
    axes: dict[Any, Any] = dict(output.sizes)
    for dim in axes.keys() & output.indexes.keys():
        if not (index := output.indexes[dim]).is_unique:
            raise InputError(f"The run's {dim!r} lists {show(index[index.duplicated()][0])} twice.")
        axes[dim] = index.tolist()
    plain = []
    for name, array in output.data_vars.items():
        kind, data = array.dtype.kind, array.values.ravel().tolist()
        # An array of objects holds labels, such as the actions of a policy.
        labels = kind == "O" and (array.ndim or isinstance(data[0], str | tuple))
        if kind not in "biufU" and not labels:
            raise InputError(f"The run's {name!r} holds {array.dtype}, not numbers or text.")
        along = [(dim, axes[dim]) for dim in array.dims]
        plain.append((name, array.attrs.get("long_name"), kind in "biuf", data, along))
    return plain


def _with_labels(value: Any) -> Any:
    """`value` for a Dataset, which would drop the index of a ``(dims, series)``."""
    match value:
        case (dims, pd.Series() | pd.DataFrame() as data):
            return xr.DataArray(data, dims=dims)
    return value.reset_coords(drop=True) if isinstance(value, xr.DataArray) else value


def assemble(choices: Choices, units: list[Unit], done: dict[Unit, list[Record]]) -> xr.Dataset:
    """Lay the records out by setting and seed, with NaN or "" where a run gave nothing."""
    axes = {name: list(values) for name, values in choices.items()}
    axes["seed"] = sorted({seed for unit in units for seed in unit.seeds})
    positions = [{label: i for i, label in enumerate(axis)} for axis in axes.values()]
    records = {
        tuple(map(dict.__getitem__, positions, (*unit.labels, seed))): record
        for unit, found in done.items()
        for seed, record in zip(unit.seeds, found, strict=True)
    }
    shape = tuple(len(labels) for labels in axes.values())
    status = np.full(shape, NOT_RUN, dtype=object)
    errors = np.full(shape, "", dtype=object)
    seconds = np.full(shape, np.nan)
    for position, record in records.items():
        status[position] = FAILED if "error" in record else OK
        errors[position] = record.get("error", "")
        seconds[position] = record["seconds"]

    outputs = {at: records[at]["output"] for at in sorted(records) if "output" in records[at]}
    inner = _inner_axes([along for output in outputs.values() for *_, along in output])
    variables: dict[str, xr.Variable] = {}
    for position, output in outputs.items():
        for name, title, is_number, data, along in output:
            dims = (*axes, *(dim for dim, _ in along))
            if name not in variables:
                sizes = (*shape, *(len(inner[dim]) for dim, _ in along))
                empty = np.full(sizes, np.nan) if is_number else np.full(sizes, "", dtype=object)
                variables[name] = as_variable(dims, empty)
                variables[name].attrs = {"long_name": title} if title else {}
            values: Any = variables[name].values
            if dims != variables[name].dims or is_number == (values.dtype == object):
                raise InputError(f"The runs disagree on the dimensions or the type of {name!r}.")
            places = [
                range(own) if isinstance(own, int) else [inner[dim][label] for label in own]
                for dim, own in along
            ]
            block = np.fromiter(data, values.dtype).reshape(list(map(len, places)))
            values[(*position, *np.ix_(*places))] = block if along else block.item()

    for name, values in {"status": status, "error": errors, "cpu_seconds": seconds}.items():
        variables[name] = xr.Variable(tuple(axes), values)
    return xr.Dataset(variables, coords=axes | {dim: _index(list(inner[dim])) for dim in inner})


def _inner_axes(alongs: list[Any]) -> dict[str, dict[Any, int]]:
    """The position of each of the runs' own labels: numbers in order, others as first met."""
    seen: dict[str, dict[Any, None]] = {}
    counted: dict[str, bool] = {}
    for dim, own in (axis for along in alongs for axis in along):
        if counted.setdefault(dim, isinstance(own, int)) != isinstance(own, int):
            raise InputError(f"Some runs label {dim!r} and some do not, so they cannot be matched.")
        seen.setdefault(dim, {}).update(dict.fromkeys(range(own) if counted[dim] else own))
    orders = {d: sorted(s) if all(isinstance(x, Real) for x in s) else s for d, s in seen.items()}
    return {dim: {label: i for i, label in enumerate(order)} for dim, order in orders.items()}


def _index(labels: list[Any]) -> Any:
    """An axis with these labels, of NumPy's own type if they are all numbers or all texts."""
    is_plain = any(all(isinstance(label, kind) for label in labels) for kind in (Real, str))
    return labels if is_plain else as_index(labels)
