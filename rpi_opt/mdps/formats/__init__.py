"""Reading and writing models. A format is one entry in `FORMATS`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats import outcome_table, packing
from rpi_opt.mdps.formats.containers import FilePath, by_suffix, reading
from rpi_opt.mdps.formats.frames import TABLE_FORMATS
from rpi_opt.mdps.model import FiniteMDP

__all__ = ["read_mdp", "write_mdp"]


class ModelFormat(NamedTuple):
    """A reader, which takes a path and `read_mdp`'s keywords, and a writer."""

    read: Callable[..., Draft]
    write: Callable[[FiniteMDP, FilePath], None]


FORMATS = {
    **dict.fromkeys(TABLE_FORMATS, ModelFormat(outcome_table.read, outcome_table.write)),
    ".npz": ModelFormat(packing.read_npz, packing.write_npz),
    ".nc": ModelFormat(packing.read_netcdf, packing.write_netcdf),
}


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
    read = by_suffix(path, FORMATS).read
    with reading(path, f"a model in {Path(path).suffix} format"):
        draft = read(path, terminal, decimal=decimal)
        if discount is None and draft.discount is None:
            raise InputError(
                "The file holds no discount. Pass discount=... (--discount on the command line)."
            )
        return FiniteMDP.from_draft(draft, discount, initial=initial)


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
    by_suffix(path, FORMATS).write(mdp, path)
