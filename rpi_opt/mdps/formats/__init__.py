"""Reading and writing models: CSV and TSV tables, .npz archives and netCDF."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import xarray as xr

from rpi_opt.errors import InputError
from rpi_opt.mdps.formats import containers
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.formats.delimited import read_delimited
from rpi_opt.mdps.formats.frames import write_frame
from rpi_opt.mdps.formats.outcome_table import outcome_frame
from rpi_opt.mdps.formats.packing import pack_mdp, unpack_mdp
from rpi_opt.mdps.model import FiniteMDP

__all__ = ["read_mdp", "write_mdp"]

TABLES = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
SUFFIXES = (*TABLES, ".npz", ".nc")
# The arguments of FiniteMDP that a plain .npz archive may hold.
ARRAYS = (
    "transitions",
    "rewards",
    "costs",
    "discount",
    "feasible",
    "states",
    "actions",
    "terminal",
    "initial",
)


def read_mdp(
    path: FilePath,
    discount: float | None = None,
    *,
    terminal: Any = None,
    initial: Any = None,
    decimal: str | None = None,
) -> FiniteMDP:
    """Read a model from a file, whose suffix gives its format.

    Parameters
    ----------
    path : str or path
        A .csv, .tsv or .txt table with the columns of `FiniteMDP.from_table`; a .nc or .npz file
        from `write_mdp`; a saved result; or a .npz of arrays named like `FiniteMDP`'s arguments.
    discount : float, optional
        Needed for a table. It replaces the discount that any other file holds.
    terminal, initial : optional
        Further terminal states, and another initial distribution, as for `FiniteMDP`.
    decimal : "." or ",", optional
        The decimal mark of a table. Needed only when its own numbers do not show it.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "pump.csv")
    ...     _ = path.write_text("State;Action;Next state;Probability;Cost\\nok;run;ok;100%;2,5")
    ...     read_mdp(path, discount=0.9).costs.values
    array([[2.5]])
    """
    suffix = _suffix(path)
    given = {"discount": discount, "terminal": terminal, "initial": initial}
    given = {name: value for name, value in given.items() if value is not None}
    with containers.reading(path, f"a model in {suffix} format"):
        if suffix in TABLES:
            _need_discount(given)
            return read_delimited(path, discount, terminal, initial, decimal)
        data = containers.read_npz(path) if suffix == ".npz" else containers.read_netcdf(path)
        if isinstance(data, xr.Dataset):
            return unpack_mdp(data, **given)
        if "transitions" not in data or data.keys() - ARRAYS:
            raise InputError(
                f"The archive holds {', '.join(data) or 'nothing'}. It needs transitions, of shape "
                f"(S, A, S), and rewards or costs, and may also hold {', '.join(ARRAYS[3:])}."
            )
        arrays = {name: array if array.ndim else array.item() for name, array in data.items()}
        _need_discount(arrays | given)
        return FiniteMDP(**arrays | given)


def write_mdp(mdp: FiniteMDP, path: FilePath) -> None:
    """Write a model to a file, whose suffix gives its format.

    Parameters
    ----------
    mdp : FiniteMDP
    path : str or path
        A .nc or .npz file keeps everything. A .csv or .tsv table has one row for each outcome,
        keeps no discount or initial distribution, and turns labels such as tuples into text.

    Examples
    --------
    >>> import tempfile
    >>> from rpi_opt.mdps import forest
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_mdp(forest(), f"{folder}/forest.nc")
    ...     read_mdp(f"{folder}/forest.nc")
    FiniteMDP(3 states, 2 actions, 6 pairs, rewards, discount 0.9)
    """
    if not isinstance(mdp, FiniteMDP):
        raise InputError(f"write_mdp takes a FiniteMDP and then a path, not {type(mdp).__name__}.")
    if (suffix := _suffix(path)) in TABLES:
        write_frame(outcome_frame(mdp), path)
    elif suffix == ".npz":
        containers.write_npz(pack_mdp(mdp), path)
    else:
        containers.write_netcdf(pack_mdp(mdp), path)


def _suffix(path: FilePath) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        hint = " Save a spreadsheet as CSV UTF-8." if suffix in (".xlsx", ".xls", ".ods") else ""
        raise InputError(f"{path}: A model's file ends in one of {', '.join(SUFFIXES)}.{hint}")
    return suffix


def _need_discount(given: dict[str, Any]) -> None:
    if "discount" not in given:
        raise InputError(
            "The file holds no discount. Pass discount=... (--discount on the command line)."
        )
