"""Tables as CSV and TSV files: their header, their separator, and the line of each row."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import HEAD_ROWS, NUMBERS, Layout

SEPARATORS = (",", ";", "\t", "|")
# Before 3.1, pandas needs telling to read every digit of a number, and has no columns of bytes.
OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
EVERY_DIGIT: dict[str, Any] = {"float_precision": "round_trip"} if OLD_PANDAS else {}
# Cells this short are told apart as 64-bit integers, five times faster than as Python strings.
SHORT = np.dtype("S8")
# Digits collide in pandas' hash table. Times an odd number they spread, and can be recovered.
SCRAMBLE = 0x9E3779B97F4A7C15
UNSCRAMBLE = pow(SCRAMBLE, -1, 2**64)


def read_delimited(path: FilePath, layout: Layout, decimal: str | None, sheet: Any) -> Table:
    """The table under the line that looks most like its header, which shows its separator."""
    if sheet is not None:
        raise InputError("Only a workbook has sheets.")
    head = list(islice(_lines(path), HEAD_ROWS))
    cuts = [(number, separator) for number in range(len(head)) for separator in SEPARATORS]
    limit = csv.field_size_limit()
    rows: list[list[str]] = [next(_split([head[at][:limit]], mark), []) for at, mark in cuts]
    number, separator = cuts[best := layout.header_among(rows)]
    header, body = rows[best], _Body(path, number + 1, separator)
    sample, found = list(_split(head[number + 1 :], separator)), layout.find(header)

    # With one column to spare: pandas takes an overlong row's first cells for an index.
    width = max(map(len, [header, *sample])) + 1
    beside = range(max(at for at, name in enumerate(header) if name.strip()) + 1, width)
    long = {at for row in sample for at, c in enumerate(row) if len(c.encode()) >= SHORT.itemsize}
    kinds: list[Any] = [object if OLD_PANDAS else "S1"] * width  # one byte of what is ignored
    for position in [*found.values(), *beside]:
        kinds[position] = object if position in long or OLD_PANDAS else SHORT
    # Beside semicolons 1.250 may well be a thousand and more, so its text is needed.
    for role in found.keys() & NUMBERS:
        kinds[found[role]] = object if separator == ";" or decimal == "," else float
    try:
        columns = [_as_categories(column) for _, column in body.frame(kinds).items()]
    except ValueError:  # a number that is not plain, or a long label further down
        columns = [column for _, column in body.texts(width).items()]
    # Remarks may stand beside the table, but a number there has been pushed out of it.
    for spare in columns[beside.start :]:
        if pushed := [cell for cell in spare.dropna().unique() if re.match(r"[+-]?\.?\d", cell)]:
            raise body.too_wide(body.locate(spare.isin(pushed).argmax()))
    points = separator != ";"
    return Table.of(columns, header, layout, body.locate, from_file=True, trust_points=points)


def _lines(path: FilePath) -> Iterator[str]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield from file
    except UnicodeDecodeError as cause:
        raise InputError(f"The file is not UTF-8 ({cause.reason}). Save it as CSV UTF-8.") from None


def _split(lines: Any, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


@dataclass(frozen=True)
class _Body:
    """The part of a file below its header."""

    path: FilePath
    skipped: int
    separator: str

    def frame(self, kinds: list[Any]) -> pd.DataFrame:
        """Every row, blank ones included, with columns of these types."""
        with open(self.path, encoding="utf-8-sig") as file:
            for _ in range(self.skipped):
                file.readline()
            return pd.read_csv(
                file,
                sep=self.separator,
                names=range(len(kinds)),
                dtype=dict(enumerate(kinds)),
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                **EVERY_DIGIT,
            )

    def texts(self, width: int) -> pd.DataFrame:
        """Every row, as text. If that fails, going through the lines finds the cause."""
        try:
            return self.frame([object] * width)
        except (pd.errors.ParserError, UnicodeDecodeError):
            line = self.skipped
            for line, cells in self._records():
                if len(cells) > width:
                    raise self.too_wide(f"line {line}") from None
            raise ModelError(f"A quotation mark in line {line} is never closed.") from None

    def locate(self, row: int) -> str:
        line, _ = next(islice(self._records(), row, None), (self.skipped + row + 1, []))
        return f"line {line}"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row and its first line, which a line break in a quoted cell moves."""
        reader = _split(islice(_lines(self.path), self.skipped, None), self.separator)
        line = self.skipped + 1
        try:
            for cells in reader:
                yield line, cells
                line = self.skipped + reader.line_num + 1
        except csv.Error:  # an endless cell, so the last row that can be told apart
            yield line, []

    def too_wide(self, place: str) -> ModelError:
        return ModelError(
            f"There are more cells in {place} than in the header. Put quotes around any number or "
            f"label that holds {self.separator!r}."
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
    text = "".join(cells)
    if not (marks := {mark for mark in (*SEPARATORS, '"', "\n") if mark in text}):
        return cells
    quoted = {c: '"' + c.replace('"', '""') + '"' for c in set(cells) if not marks.isdisjoint(c)}
    return map(quoted.get, cells, cells)
