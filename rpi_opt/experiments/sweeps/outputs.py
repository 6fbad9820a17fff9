"""From what single runs return to the one Dataset of a sweep."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.plan import Choices, Unit

OK, FAILED, NOT_RUN = "ok", "failed", "not run"

Record = dict[str, Any]
"""One seed's run: ``seconds``, and either ``output``, as from `plain_output`, or ``error``."""


def plain_output(output: object, taken: tuple[str, ...]) -> dict[str, Any]:
    """Check what one run returned, and give it in the form in which it is stored.

    Fresh and stored runs pass through this same form, so resuming changes no number or type.
    """
    if not isinstance(output, Mapping):
        raise InputError(
            "A run must return an xarray Dataset, or a dict of numbers, texts and DataArrays; "
            f"this one returned a {type(output).__name__}."
        )
    dataset = output if isinstance(output, xr.Dataset) else xr.Dataset(output)
    for name in (*dataset.variables, *dataset.dims):
        if name in taken:
            raise InputError(f"The run returned {name!r}, a name that the sweep itself uses.")
    plain: dict[str, Any] = {"dims": dict(dataset.sizes), "coords": {}, "data_vars": {}}
    for name, variable in dataset.variables.items():
        data = variable.values.tolist()
        if np.array(data).dtype.kind not in "biufU":
            raise InputError(f"The run's {name!r} holds {variable.dtype}, not numbers or text.")
        kind = "coords" if name in dataset.coords else "data_vars"
        plain[kind][name] = {"dims": variable.dims, "data": data}
    return plain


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
    inner = _inner_axes(list(outputs.values()))
    variables: dict[str, Any] = {}
    for position, output in outputs.items():
        for name, variable in output["data_vars"].items():
            data = np.asarray(variable["data"])
            dims, is_text = (*axes, *variable["dims"]), data.dtype.kind == "U"
            if name not in variables:
                sizes = (*shape, *(len(inner[dim]) for dim in variable["dims"]))
                empty = np.full(sizes, "", dtype=object) if is_text else np.full(sizes, np.nan)
                variables[name] = (dims, empty)
            known_dims, values = variables[name]
            if dims != known_dims or is_text != (values.dtype == object):
                raise InputError(f"The runs disagree on the dimensions or the type of {name!r}.")
            places = [inner[dim].get_indexer(_labels(output, dim)) for dim in variable["dims"]]
            values[(*position, *np.ix_(*places))] = data if data.ndim else data.item()

    for name, values in {"status": status, "error": errors, "cpu_seconds": seconds}.items():
        variables[name] = (tuple(axes), values)
    return xr.Dataset(variables, coords={**axes, **{k: v.to_list() for k, v in inner.items()}})


def _labels(output: dict[str, Any], dim: str) -> list[Any]:
    coords = output["coords"]
    return coords[dim]["data"] if dim in coords else list(range(output["dims"][dim]))


def _inner_axes(outputs: list[dict[str, Any]]) -> dict[str, pd.Index]:
    """The union of the runs' own coordinates: numbers in order, texts as first met."""
    seen: dict[str, dict[Any, None]] = {}
    for output in outputs:
        for dim in output["dims"]:
            seen.setdefault(dim, {}).update(dict.fromkeys(_labels(output, dim)))
    axes = {dim: pd.Index(list(labels)) for dim, labels in seen.items()}
    return {dim: a.sort_values() if a.dtype.kind in "iuf" else a for dim, a in axes.items()}
