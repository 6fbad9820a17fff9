"""The cells of a table, wherever they came from."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints
from rpi_opt.errors import ModelError
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.sources.tables.columns import Layout

# A row with one cell that starts like this is a remark, or the fence of a pasted block.
REMARKS = ("#", "```")


@dataclass(frozen=True, eq=False)
class Table:
    """The rows that hold data, by the role of each column."""

    cells: dict[str, Any]
    """Arrays of numbers, or `pd.Categorical`s. A blank cell is NaN."""
    header: dict[str, Any]
    rows: Ints
    """Each row's position in the source."""
    locate: Callable[[int], str]
    """From such a position to "line 7" or "row 'a'"."""
    ignored: list[Any]
    """The names of the other columns."""
    from_file: bool = False
    """Whether text may stand for a label of another type."""
    trust_points: bool = True
    """Whether 1.250 is five quarters when nothing else in the table says so."""

    @classmethod
    def of(cls, columns: Any, header: list[Any], layout: Layout, locate: Any, **ways: bool) -> Self:
        """The columns that `layout` wants, without blank rows and remarks. They go by position."""
        found = layout.find(header)
        cells = {role: _cells(columns[position]) for role, position in found.items()}
        names = {role: header[position] for role, position in found.items()}
        ignored = [name for at, name in enumerate(header) if str(name) and at not in found.values()]
        filled: Any = np.array([pd.notna(column) for column in cells.values()])
        kept, listed = filled.any(axis=0), list(cells.values())
        for row in np.flatnonzero(filled.sum(axis=0) == 1):
            kept[row] = not str(listed[filled[:, row].argmax()][row]).strip().startswith(REMARKS)
        if not kept.any():
            raise ModelError("The table has a header and no rows.")
        cells = cells if kept.all() else {role: column[kept] for role, column in cells.items()}
        return cls(cells, names, np.flatnonzero(kept), locate, ignored, **ways)

    @classmethod
    def of_frame(cls, frame: Any, layout: Layout) -> Self:
        """The cells of a data frame, or of anything that makes one. A `Table` stays as it is."""
        if isinstance(frame, cls):
            return frame
        if isinstance(frame, str | os.PathLike):
            raise ModelError(f"The table must be a data frame. Read {frame} with read_mdp.")
        try:
            frame = pd.DataFrame(frame)
        except (TypeError, ValueError) as cause:
            raise ModelError(f"The table must be a pandas DataFrame: {cause}") from None
        index = frame.index
        levels = [name for name in index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels) if levels else frame
        columns = [column for _, column in frame.items()]
        return cls.of(columns, list(frame.columns), layout, lambda row: f"row {show(index[row])}")

    @property
    def paid(self) -> str:
        return "cost" if "cost" in self.cells else "reward"

    def where(self, row: int | np.integer) -> str:
        return self.locate(int(self.rows[row]))

    def require(self, role: str, excused: Any = False) -> None:
        """Refuse a blank cell in this column."""
        if (missing := pd.isna(self.cells[role]) & np.logical_not(excused)).any():
            place = self.where(row := missing.argmax())
            filled = [show(column[row]) for column in self.cells.values() if pd.notna(column[row])]
            merged = " A merged cell fills only its first row." if " of sheet " in place else ""
            raise ModelError(
                f"The {role.replace('_', ' ', 1)} in {place} is missing; the row has "
                f"{', '.join(filled)}. Fill it in, or delete the row.{merged}"
            )


def _cells(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return column.to_numpy()
    named = isinstance(column.dtype, pd.CategoricalDtype)
    try:
        codes, distinct = (column.cat.codes, column.cat.categories) if named else column.factorize()
    except TypeError as cause:
        raise ModelError(f"The column {column.name!r} must hold labels: {cause}.") from None
    distinct = pd.Index(distinct.astype(object), dtype=object, tupleize_cols=False)
    blank = np.fromiter((isinstance(c, str) and not c.strip() for c in distinct.tolist()), bool)
    if blank.any():
        codes = np.append(np.where(blank, -1, (~blank).cumsum() - 1), -1)[codes]
    return pd.Categorical.from_codes(codes, distinct[~blank], validate=False)
