"""Answers on disk, with their model and features, so that a file alone can be verified."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.formats.containers import FilePath, read_netcdf, reading, write_netcdf
from rpi_opt.mdps.formats.frames import TABLE_FORMATS, write_frame
from rpi_opt.mdps.formats.packing import pack_matrix, pack_mdp, positions, unpack_matrix, unpack_mdp
from rpi_opt.mdps.matching import as_index
from rpi_opt.results.factored import packing
from rpi_opt.results.factored.records import FactoredResult
from rpi_opt.results.records import Answer, Certificate, Result, Solution, labelled, write

SUFFIXES = (".nc", ".json", *TABLE_FORMATS)
NETCDF = (".nc", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5", "")
# The variables of the history carry this prefix, as it has its own policy and bounds.
HISTORY = "history_"
RUN_TEXTS = ("algorithm", "stop_reason", "message")
# The mark of a file that a reader of version 1 would misread.
NEWER = {"format_version": 2}
# What only some solutions have.
SOLUTION_ARRAYS = ("final", "bias")


@dataclass(frozen=True)
class Stored:
    """How one kind of answer becomes named arrays, with its model, and comes back."""

    record: type[Answer]
    pack: Callable[[Any], xr.Dataset]
    unpack: Callable[[xr.Dataset], Any]


@write.register(Answer)
def write_result(answer: Answer, path: FilePath) -> None:
    """Write an answer in the format that the suffix names. Its `save` method calls this."""
    suffix = Path(path).suffix.lower()
    if suffix in TABLE_FORMATS:
        write_frame(answer.to_frame(), path)
    elif suffix == ".json":
        with atomic_path(path) as scratch:
            scratch.write_text(answer.to_json() + "\n", encoding="utf-8")
    elif suffix in NETCDF:
        holds = next(name for name, kind in KINDS.items() if isinstance(answer, kind.record))
        write_netcdf(KINDS[holds].pack(answer).assign_attrs(holds=holds), path)
    else:
        raise InputError(
            f"{path}: An answer's file ends in one of {', '.join(SUFFIXES)}. Only .nc keeps all of "
            "it. For a picture, use plot().savefig(path)."
        )


def read_result(path: FilePath) -> Solution | Result:
    """Read an answer that was saved with its `save` method.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Solution or Result
        Whichever was saved, with its model as `mdp`. Constraints, being code, are not restored.

    Examples
    --------
    >>> import tempfile
    >>> import rpi_opt as ro
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ro.solve(ro.mdps.forest()).save(f"{folder}/forest.nc")
    ...     read_result(f"{folder}/forest.nc").values.values.round(3)
    array([26.244, 29.484, 33.484])
    """
    is_table = Path(path).suffix.lower() in SUFFIXES[1:]
    with reading(path, "a result in netCDF" + is_table * ": only .nc keeps an answer whole"):
        data = read_netcdf(path)
        if "holds" not in data.attrs:
            raise InputError("The file holds a model and no result. Read it with read_mdp.")
        return KINDS[data.attrs["holds"]].unpack(data)


def _pack_solution(solution: Solution) -> xr.Dataset:
    attrs = {name: getattr(solution, name) for name in ("error_bound", "method", "iterations")}
    arrays = {name: getattr(solution, name) for name in ("values", *SOLUTION_ARRAYS)}
    variables = {name: (a.dims, a.values) for name, a in arrays.items() if a is not None}
    if len(variables) > 1 or np.isinf(solution.values.values).any():
        attrs |= NEWER
    return _pack_certified(solution).assign(variables).assign_attrs(attrs)


def _unpack_solution(data: xr.Dataset) -> Solution:
    (mdp, certificate), attrs = _unpack_certified(data), data.attrs
    values = labelled(mdp, data["values"].values, "values")
    summary = float(attrs["error_bound"]), attrs["method"], int(attrs["iterations"])
    arrays: dict[str, Any] = {
        n: labelled(mdp, data[n].values, n) for n in SOLUTION_ARRAYS if n in data
    }
    return Solution(mdp, values, certificate.policy, certificate, *summary, **arrays)


def _run_arrays(row: str) -> dict[str, tuple[str, ...]]:
    """The dimensions of a run's arrays, if its features have a row for each pair or state."""
    return {
        "pair_values": ("pair",),
        "state_values": ("state",),
        "grown_features": (row, "grown_column"),
        "norm_weights": (row,),
    }


def _pack_run(result: Result) -> xr.Dataset:
    row = "pair" if result.state_values is None else "state"
    variables = pack_matrix(result.features.whole(), "features", (row, "feature"))
    for name, dims in _run_arrays(row).items():
        if (array := getattr(result, name)) is not None:
            variables[name] = dims, array
    for key, variable in result.history.drop_vars("state").variables.items():
        variables[f"{HISTORY}{key}"] = variable.dims, variable.values, variable.attrs
    variables[f"{HISTORY}policy"] = _pack_policy(result.mdp, result.history["policy"])
    attrs = {name: getattr(result, name) for name in RUN_TEXTS}
    attrs["settings"] = json.dumps(dict(result.settings), default=lambda number: number.tolist())
    attrs |= {"n_features": result.features.shape[1], **(NEWER if row == "state" else {})}
    if result.features.names is not None:
        attrs["feature_names"] = json.dumps(result.features.names)
    return _pack_certified(result).assign(variables).assign_attrs(attrs)


def _unpack_run(data: xr.Dataset) -> Result:
    (mdp, certificate), attrs = _unpack_certified(data), data.attrs
    row = "state" if "state_values" in data else "pair"
    features = unpack_matrix(data, "features", (data.sizes[row], int(attrs["n_features"])))
    arrays: dict[str, Any] = {name: data[name].values for name in _run_arrays(row) if name in data}
    return Result(
        mdp=mdp,
        features=FeatureMatrix.of(
            features, tuple(json.loads(attrs.get("feature_names", "[]"))) or None
        ),
        settings=json.loads(attrs["settings"]),
        certificate=certificate,
        history=_unpack_history(mdp, data),
        **{name: attrs[name] for name in RUN_TEXTS},
        **arrays,
    )


def _pack_certified(answer: Solution | Result) -> xr.Dataset:
    lower, upper = answer.certificate.lower, answer.certificate.upper
    return pack_mdp(answer.mdp).assign(
        lower=(lower.dims, lower.values),
        upper=(upper.dims, upper.values),
        policy=_pack_policy(answer.mdp, answer.policy),
    )


def _unpack_certified(data: xr.Dataset) -> tuple[FiniteMDP, Certificate]:
    mdp = unpack_mdp(data)
    lower, upper = (labelled(mdp, data[n].values, n) for n in ("lower", "upper"))
    policy = labelled(mdp, _unpack_policy(mdp, data["policy"]), "policy")
    return mdp, Certificate(lower, upper, policy)


def _unpack_history(mdp: FiniteMDP, data: xr.Dataset) -> xr.Dataset:
    variables = {
        str(name).removeprefix(HISTORY): (stored.dims, stored.values, stored.attrs)
        for name, stored in data.items()
        if str(name).startswith(HISTORY)
    }
    variables["policy"] = variables["policy"][0], _unpack_policy(mdp, data[f"{HISTORY}policy"])
    return xr.Dataset(variables, {"state": mdp.states})


def _pack_policy(mdp: FiniteMDP, policy: xr.DataArray) -> Any:
    chosen = mdp.actions.get_indexer(as_index(policy.values.ravel()))
    return policy.dims, chosen.astype(np.int32).reshape(policy.shape)


def _unpack_policy(mdp: FiniteMDP, stored: xr.DataArray) -> Any:
    return mdp.actions.to_numpy()[positions(stored, mdp.n_actions)]


# By what a file says that it holds.
KINDS = {
    "solution": Stored(Solution, _pack_solution, _unpack_solution),
    "result": Stored(Result, _pack_run, _unpack_run),
    "factored": Stored(FactoredResult, packing.pack, packing.unpack),
}
