"""Reading and writing models. A format is one entry in `FORMATS`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats import containers, matlab, outcome_table
from rpi_opt.mdps.formats.containers import FilePath, by_suffix, reading
from rpi_opt.mdps.formats.frames import TABLE_FORMATS
from rpi_opt.mdps.formats.packing import pack_mdp, read_archive, unpack_draft
from rpi_opt.mdps.model import FiniteMDP

__all__ = ["read_mdp", "write_mdp"]


# For each suffix, a reader that gives a draft, and a writer if there is one. A reader's
# parameters say which of `read_mdp`'s keywords apply.
FORMATS: dict[str, tuple[Callable[..., Draft], Callable[[FiniteMDP, FilePath], None] | None]] = {
    **dict.fromkeys(TABLE_FORMATS, (outcome_table.read, outcome_table.write)),
    ".npz": (read_archive, lambda mdp, path: containers.write_npz(pack_mdp(mdp), path)),
    ".nc": (
        lambda path: unpack_draft(containers.read_netcdf(path)),
        lambda mdp, path: containers.write_netcdf(pack_mdp(mdp), path),
    ),
    ".mat": (matlab.read, None),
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
    read, _ = by_suffix(path, FORMATS)
    given = {"rewards": rewards, "sheet": sheet, "log": log or None, "never_left": never_left}
    options = {name: value for name, value in given.items() if value is not None}
    if spare := options.keys() - (taken := inspect.signature(read).parameters):
        raise InputError(f"{path}: {spare.pop()} applies to tables, and not to this kind of file.")
    if "terminal" in taken:  # a table needs them to tell an ending from a slip
        options, terminal = options | {"terminal": terminal, "decimal": decimal}, None
    with reading(path, f"a model in {Path(path).suffix} format"):
        draft = read(path, **options)
        if discount is None and draft.discount is None:
            raise InputError(
                "The file holds no discount. Pass discount=... (--discount on the command line)."
            )
        return FiniteMDP.from_draft(draft, discount, terminal=terminal, initial=initial)


def write_mdp(mdp: FiniteMDP, path: FilePath) -> None:
    """Write a model to a file, whose suffix gives its format.

    A .nc or .npz file keeps everything. A .csv, .tsv or .xlsx table has one row for each outcome
    and a column for each coordinate, and keeps no discount or initial distribution.

    >>> import tempfile
    >>> from rpi_opt.mdps import forest
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_mdp(forest(), f"{folder}/forest.nc")
    ...     read_mdp(f"{folder}/forest.nc")
    FiniteMDP(3 states, 2 actions, 6 pairs, rewards, discount 0.9)
    """
    if not isinstance(mdp, FiniteMDP):
        raise InputError(f"write_mdp takes a FiniteMDP and then a path, not {type(mdp).__name__}.")
    writers = {suffix: write for suffix, (_, write) in FORMATS.items() if write}
    by_suffix(path, writers)(mdp, path)
