"""The cells of a table, wherever they came from."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints, Mask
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
    def of(
        cls, columns: Any, header: list[Any], layout: Layout, locate: Any, **options: bool
    ) -> Table:
        """The columns that `layout` wants, without blank rows and remarks. They go by position."""
        found = layout.find(header)
        cells = {role: _cells(columns[position]) for role, position in found.items()}
        names = {role: header[position] for role, position in found.items()}
        ignored = [name for at, name in enumerate(header) if str(name) and at not in found.values()]
        table = cls(
            cells, names, np.arange(len(next(iter(cells.values())))), locate, ignored, **options
        )
        filled = sum(pd.notna(column).astype(np.int16) for column in cells.values())
        for row in np.flatnonzero(filled == 1):
            filled[row] = not str(table.filled(row)[0]).strip().startswith(REMARKS)
        if not filled.any():
            raise ModelError("The table has a header and no rows.")
        return table.keep(filled > 0)

    @classmethod
    def of_frame(cls, frame: Any, layout: Layout) -> Table:
        """The cells of a data frame, or of anything that makes one. A `Table` stays as it is."""
        if isinstance(frame, Table):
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

    def filled(self, row: int | np.integer) -> list[Any]:
        return [column[row] for column in self.cells.values() if pd.notna(column[row])]

    def keep(self, rows: Mask | Ints) -> Table:
        if rows.dtype == bool and rows.all():
            return self
        cells = {role: column[rows] for role, column in self.cells.items()}
        return replace(self, cells=cells, rows=self.rows[rows])

    def require(self, role: str, excused: Any = False) -> None:
        """Refuse a blank cell in this column."""
        if (missing := pd.isna(self.cells[role]) & np.logical_not(excused)).any():
            row = missing.argmax()
            raise ModelError(
                f"The {role.replace('_', ' ', 1)} in {self.where(row)} is missing; the row has "
                f"{', '.join(map(show, self.filled(row)))}. Fill it in, or delete the row."
                + " A merged cell fills only its first row."
                * (" of sheet " in self.where(row))
            )


def _cells(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return column.to_numpy()
    named = isinstance(column.dtype, pd.CategoricalDtype)
    try:
        codes, distinct = (column.cat.codes, column.cat.categories) if named else column.factorize()
    except TypeError as cause:
        raise ModelError(
            f"The column {column.name!r} needs numbers, text or tuples: {cause}."
        ) from None
    distinct = pd.Index(distinct.astype(object), dtype=object, tupleize_cols=False)
    blank = np.fromiter((isinstance(c, str) and not c.strip() for c in distinct.tolist()), bool)
    if blank.any():
        codes = np.append(np.where(blank, -1, (~blank).cumsum() - 1), -1)[codes]
    return pd.Categorical.from_codes(codes, distinct[~blank], validate=False)
