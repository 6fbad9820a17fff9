"""Our versioned binary files: a set of named arrays, in netCDF or in an .npz archive."""

import csv
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.mdps.limits import check_size

FilePath: TypeAlias = str | os.PathLike[str]
Format = TypeVar("Format")

FORMAT = "rpi_opt"
# A file carries the lowest version that reads it rightly: 1, unless its attributes ask for more.
FORMAT_VERSION = 2
# The entry of an .npz archive that holds, as JSON, what netCDF keeps beside its arrays.
HEADER = "rpi_opt_header"
# What the parsers and our own unpacking raise on bytes that are not what they should be.
DAMAGE = (
    OSError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    SyntaxError,  # of XML
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
)


def by_suffix(path: FilePath, formats: Mapping[str, Format]) -> Format:
    """The entry for this file's suffix."""
    if (suffix := Path(path).suffix.lower()) not in formats:
        raise InputError(f"{path}: Such a file ends in one of {', '.join(formats)}.")
    return formats[suffix]


@contextmanager
def reading(path: FilePath, kind: str) -> Iterator[None]:
    """Name the file in every error that reading it raises."""
    with open(path, "rb") as file:  # a missing or forbidden file stays an OSError
        if not file.peek(1):
            raise InputError(f"{path}: The file is empty.")
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError):  # of a second file
        raise
    except DAMAGE as error:
        raise InputError(f"{path}: The file is damaged, or is not {kind} ({error}).") from error


def write_netcdf(data: xr.Dataset, path: FilePath) -> None:
    """Write `data` with checksums, so that damaged numbers are noticed and not solved."""
    numeric = (name for name, v in data.variables.items() if v.size and v.dtype.kind in "iufb")
    encoding = {name: {"fletcher32": True} for name in numeric if data[name].ndim}
    with atomic_path(path) as scratch:
        _stamped(data).to_netcdf(scratch, engine="h5netcdf", encoding=encoding)


def read_netcdf(path: FilePath) -> xr.Dataset:
    """What `write_netcdf` wrote."""
    import h5py

    # h5netcdf prints a traceback of its own if it cannot read the attributes.
    with h5py.File(path) as file:
        _check_version(dict(file.attrs))
    with xr.open_dataset(os.path.abspath(path), engine="h5netcdf") as data:
        check_size(entries=max(v.size for v in data.variables.values()), what="One of its arrays")
        return data.load()


def write_npz(data: xr.Dataset, path: FilePath) -> None:
    """Write `data` as an archive that NumPy opens without pickle."""
    dims = {name: variable.dims for name, variable in data.variables.items()}
    header = json.dumps({"attrs": _stamped(data).attrs, "dims": dims}).encode()
    arrays: dict[str, Any] = {str(name): data[name].values for name in dims}
    arrays[HEADER] = np.frombuffer(header, np.uint8)
    with atomic_path(path) as scratch, open(scratch, "wb") as file:
        np.savez(file, **arrays)


def read_npz(path: FilePath) -> xr.Dataset | dict[str, Any]:
    """What `write_npz` wrote, or the plain arrays of any other archive."""
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    if HEADER not in arrays:
        return arrays
    header = json.loads(arrays[HEADER].tobytes())
    _check_version(header["attrs"])
    variables = {name: (dims, arrays[name]) for name, dims in header["dims"].items()}
    return xr.Dataset(variables, attrs=header["attrs"])


def _stamped(data: xr.Dataset) -> xr.Dataset:
    return data.assign_attrs(format=FORMAT, format_version=data.attrs.get("format_version", 1))


def _check_version(attrs: dict[Any, Any]) -> None:
    if attrs.get("format") != FORMAT:
        raise InputError("The file was not written by rpi_opt, so it holds no model or result.")
    if (version := np.asarray(attrs["format_version"]).item()) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"The file has format version {version}, and this release reads "
            f"up to version {FORMAT_VERSION}. Upgrade rpi-opt to read it."
        )
