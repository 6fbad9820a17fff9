"""Tables as CSV and TSV files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.errors import InputError
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.formats.text_table import OLD_PANDAS, SEPARATORS, TextTable
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import NUMBERS, Layout

# Cells this short are told apart as 64-bit integers, five times faster than as Python strings.
SHORT = np.dtype("S8")
# Digits collide in pandas' hash table. Times an odd number they spread, and can be recovered.
SCRAMBLE = 0x9E3779B97F4A7C15
UNSCRAMBLE = pow(SCRAMBLE, -1, 2**64)


def read_delimited(path: FilePath, layout: Layout, decimal: str | None, sheet: Any) -> Table:
    """The table in a text file, whose header shows its separator."""
    if sheet is not None:
        raise InputError("Only a workbook has sheets.")
    try:
        return _read(TextTable.find(path, layout), layout, decimal)
    except UnicodeDecodeError as cause:
        raise InputError(f"The file is not UTF-8 ({cause.reason}). Save it as CSV UTF-8.") from None


def _read(rows: TextTable, layout: Layout, decimal: str | None) -> Table:
    header, sample, separator = rows.header, rows.sample, rows.separator
    long = {
        i for row in sample for i, cell in enumerate(row) if len(cell.encode()) >= SHORT.itemsize
    }
    found = layout.find(header)
    # Of a column that is ignored, one byte is kept.
    kinds: list[Any] = [object if OLD_PANDAS else "S1"] * rows.width
    for position in [*found.values(), *rows.beside]:
        kinds[position] = object if position in long or OLD_PANDAS else SHORT
    # Beside semicolons 1.250 may well be a thousand and more, so its text is needed.
    for role in found.keys() & NUMBERS:
        kinds[found[role]] = object if separator == ";" or decimal == "," else float
    try:
        frame = rows.frame(kinds)
        frame = pd.DataFrame({i: _as_categories(frame[i]) for i in frame}, copy=False)
    except ValueError:  # a number that is not plain, or a long label further down
        frame = rows.texts()
    rows.check_width(frame)
    return Table.of(
        frame, header, layout, rows.locate, from_file=True, trust_points=separator != ";"
    )


def _as_categories(column: pd.Series) -> pd.Series:
    if column.dtype != SHORT:
        return column
    codes, distinct = pd.factorize(column.to_numpy().view(np.uint64) * SCRAMBLE)
    cells = (distinct * UNSCRAMBLE).view(SHORT).tolist()
    if any(len(cell) == SHORT.itemsize for cell in cells):
        raise ValueError("a cell may have been cut short")
    names = pd.Index([cell.decode() for cell in cells], dtype=object)
    return pd.Series(pd.Categorical.from_codes(codes, names), column.index)


def write_delimited(blocks: Iterable[list[Any]], path: Path, separator: str) -> None:
    """Write blocks of rows, each given as columns of text."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        for columns in blocks:
            rows = zip(*map(_quoted, columns), strict=True)
            file.write("\n".join(map(separator.join, rows)) + "\n")


def _quoted(cells: Any) -> Any:
    """The cells, in quotes where any separator could split them."""

    def splits(text: str) -> bool:
        return any(mark in text for mark in (*SEPARATORS, '"', "\n"))

    if not splits("".join(cells)):
        return cells
    quoted = {cell: '"' + cell.replace('"', '""') + '"' for cell in set(cells) if splits(cell)}
    return map(quoted.get, cells, cells)
