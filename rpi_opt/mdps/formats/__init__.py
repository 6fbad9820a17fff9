"""Reading and writing models. A format is one entry in `FORMATS`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats import matlab, outcome_table, packing
from rpi_opt.mdps.formats.containers import FilePath, by_suffix, reading
from rpi_opt.mdps.formats.frames import TABLE_FORMATS
from rpi_opt.mdps.model import FiniteMDP

__all__ = ["read_mdp", "write_mdp"]


class ModelFormat(NamedTuple):
    """How to read a file into a draft, and how to write a model, if that can be done."""

    read: Callable[..., Draft]
    write: Callable[[FiniteMDP, FilePath], None] | None
    options: tuple[str, ...] = ()
    """Which of `read_mdp`'s keywords the reader takes, after the path, `terminal` and `decimal`."""


_TABLE = ModelFormat(
    outcome_table.read, outcome_table.write, ("rewards", "sheet", "log", "never_left")
)
FORMATS = {
    **dict.fromkeys(TABLE_FORMATS, _TABLE),
    ".npz": ModelFormat(packing.read_npz, packing.write_npz),
    ".nc": ModelFormat(packing.read_netcdf, packing.write_netcdf),
    ".mat": ModelFormat(matlab.read, None, ("rewards",)),
}


def read_mdp(
    path: FilePath,
    discount: float | None = None,
    *,
    terminal: Any = None,
    initial: Any = None,
    decimal: str | None = None,
    rewards: Any = None,
    sheet: str | None = None,
    log: bool = False,
    never_left: str | None = None,
) -> FiniteMDP:
    """Read a model from a file, whose suffix gives its format.

    Parameters
    ----------
    path : str or path
        A .csv, .tsv, .txt or .xlsx table with the columns of `FiniteMDP.from_table`; a .nc or .npz
        file from `write_mdp`; a saved result; a .npz of arrays named like `FiniteMDP`'s arguments;
        or a .mat file with P, of shape (S, S, A), and R.
    discount : float, optional
        Needed for a table. It replaces the discount that any other file holds.
    terminal, initial : optional
        Further terminal states, and another initial distribution, as for `FiniteMDP`.
    decimal : "." or ",", optional
        The decimal mark of a table. Needed only when its own numbers do not show it.
    rewards : path or data frame, optional
        A second table, with rewards or costs by state, pair or outcome; or the .mat file with R.
    sheet : str, optional
        Needed only if several sheets of a workbook hold a model.
    log, never_left : optional
        With `log`, the table holds observed transitions, as for `FiniteMDP.from_log`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "pump.csv")
    ...     _ = path.write_text("State;Action;Next state;Probability;Cost\\nok;run;ok;100%;2,5")
    ...     read_mdp(path, discount=0.9).costs.values
    array([[2.5]])
    """
    read, _, taken = by_suffix(path, FORMATS)
    given = {"rewards": rewards, "sheet": sheet, "log": log or None, "never_left": never_left}
    options = {name: value for name, value in given.items() if value is not None}
    if spare := options.keys() - taken:
        raise InputError(f"{path}: {spare.pop()} applies to tables, and not to this kind of file.")
    with reading(path, f"a model in {Path(path).suffix} format"):
        draft = read(path, terminal, decimal, **options)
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
        A .nc or .npz file keeps everything. A .csv, .tsv or .xlsx table has one row for each
        outcome and a column for each coordinate, and keeps no discount or initial distribution.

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
    writers = {suffix: entry.write for suffix, entry in FORMATS.items() if entry.write}
    by_suffix(path, writers)(mdp, path)
