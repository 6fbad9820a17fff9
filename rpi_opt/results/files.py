"""Answers on disk, with their model and features, so that a file alone can be verified."""

import json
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
RUN_ARRAYS = {
    "pair_values": ("pair",),
    "state_values": ("state",),
    "grown_features": ("feature_row", "grown_column"),
    "norm_weights": ("feature_row",),
}
# The mark of a file that a reader of version 1 would misread.
NEWER = {"format_version": 2}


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
        holds, pack = next((k, p) for k, (kind, p, _) in KINDS.items() if isinstance(answer, kind))
        write_netcdf(pack(answer).assign_attrs(holds=holds), path)
    else:
        raise InputError(
            f"{path}: An answer's file ends in one of {', '.join(SUFFIXES)}. Only .nc keeps all of "
            "it. For a picture, use plot().savefig(path)."
        )


def read_result(path: FilePath) -> Solution | Result:
    """Read an answer that was saved with its `save` method.

    It comes with its model, as `mdp`. Constraints, being code, are not restored.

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
        return KINDS[data.attrs["holds"]][2](data)


def _pack_solution(solution: Solution) -> xr.Dataset:
    attrs = {name: getattr(solution, name) for name in ("error_bound", "method", "iterations")}
    if solution.criterion in ("horizon", "average") or np.isinf(solution.values.values).any():
        attrs |= NEWER
    arrays = {"values": solution.values, "final": solution.final, "bias": solution.bias}
    return _pack_certified(solution, **arrays).assign_attrs(attrs)


def _unpack_solution(data: xr.Dataset) -> Solution:
    (mdp, certificate), attrs = _unpack_certified(data), data.attrs
    values = labelled(mdp, data["values"].values, "values")
    final, bias = (
        labelled(mdp, data[n].values, n) if n in data else None for n in ("final", "bias")
    )
    summary = float(attrs["error_bound"]), attrs["method"], int(attrs["iterations"])
    return Solution(mdp, values, certificate.policy, certificate, *summary, final, bias)


def _pack_run(result: Result) -> xr.Dataset:
    variables = pack_matrix(result.features.whole(), "features", ("feature_row", "feature"))
    for name, dims in RUN_ARRAYS.items():
        if (array := getattr(result, name)) is not None:
            variables[name] = dims, array
    for key, variable in result.history.drop_vars("state").variables.items():
        variables[f"{HISTORY}{key}"] = variable.dims, variable.values, variable.attrs
    variables[f"{HISTORY}policy"] = _pack_policy(result.mdp, result.history["policy"])
    attrs = {name: getattr(result, name) for name in RUN_TEXTS}
    attrs["settings"] = json.dumps(dict(result.settings), default=lambda number: number.tolist())
    attrs["n_features"] = result.features.shape[1]
    attrs["feature_names"] = json.dumps(result.features.names or [])
    attrs |= {} if result.state_values is None else NEWER
    return _pack_certified(result).assign(variables).assign_attrs(attrs)


def _unpack_run(data: xr.Dataset) -> Result:
    (mdp, certificate), attrs = _unpack_certified(data), data.attrs
    height = mdp.n_states if "state_values" in data else mdp.n_pairs
    features = unpack_matrix(data, "features", (height, int(attrs["n_features"])))
    names = tuple(json.loads(attrs.get("feature_names", "[]"))) or None
    arrays: dict[str, Any] = {name: data[name].values for name in RUN_ARRAYS if name in data}
    return Result(
        mdp=mdp,
        features=FeatureMatrix.of(features, names),
        settings=json.loads(attrs["settings"]),
        certificate=certificate,
        history=_unpack_history(mdp, data),
        **{name: attrs[name] for name in RUN_TEXTS},
        **arrays,
    )


def _pack_certified(answer: Solution | Result, **arrays: Any) -> xr.Dataset:
    arrays |= {"lower": answer.certificate.lower, "upper": answer.certificate.upper}
    variables = {name: (a.dims, a.values) for name, a in arrays.items() if a is not None}
    variables["policy"] = _pack_policy(answer.mdp, answer.policy)
    return pack_mdp(answer.mdp).assign(variables)


def _unpack_certified(data: xr.Dataset) -> tuple[FiniteMDP, Certificate]:
    mdp = unpack_mdp(data)
    lower, upper = (labelled(mdp, data[name].values, name) for name in ("lower", "upper"))
    policy = labelled(mdp, _unpack_policy(mdp, data["policy"]), "policy")
    return mdp, Certificate(lower, upper, policy)


def _unpack_history(mdp: FiniteMDP, data: xr.Dataset) -> xr.Dataset:
    variables: dict[str, Any] = {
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


# What a file may hold: the record, how it is packed with its model, and how it is unpacked.
KINDS: dict[str, tuple[type, Any, Any]] = {
    "solution": (Solution, _pack_solution, _unpack_solution),
    "result": (Result, _pack_run, _unpack_run),
    "factored": (FactoredResult, packing.pack, packing.unpack),
}
