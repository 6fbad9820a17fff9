"""Finding a table in a text file: its header, its separator, and the line of each row."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import pandas as pd

from rpi_opt.errors import ModelError
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.sources.tables.columns import HEAD_ROWS, Layout

SEPARATORS = (",", ";", "\t", "|")
# Before 3.1, pandas needs telling to read every digit of a number, and has no columns of bytes.
OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
EVERY_DIGIT: dict[str, Any] = {"float_precision": "round_trip"} if OLD_PANDAS else {}
_NUMBER = re.compile(r"[+-]?\.?\d")


def _open(path: FilePath) -> IO[str]:
    return open(path, encoding="utf-8-sig")


def _split(lines: Any, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


@dataclass(frozen=True)
class TextTable:
    """A header, and the part of the file below it."""

    path: FilePath
    skipped: int
    separator: str
    header: list[str]
    sample: list[list[str]]
    """The first rows."""

    @classmethod
    def find(cls, path: FilePath, layout: Layout) -> "TextTable":
        """The table under the line that looks most like its header."""
        with _open(path) as file:
            head = list(islice(file, HEAD_ROWS))
        cuts = [(number, separator) for number in range(len(head)) for separator in SEPARATORS]
        limit = csv.field_size_limit()
        rows = [next(_split([head[number][:limit]], separator), []) for number, separator in cuts]
        number, separator = cuts[best := layout.header_among(rows)]
        sample = list(_split(head[number + 1 :], separator))
        return cls(path, number + 1, separator, rows[best], sample)

    @property
    def width(self) -> int:
        """With one column to spare: pandas takes an overlong row's first cells for an index."""
        return max(map(len, [self.header, *self.sample])) + 1

    @property
    def beside(self) -> range:
        """The columns to the right of the last one that has a name."""
        return range(max(at for at, name in enumerate(self.header) if name.strip()) + 1, self.width)

    def frame(self, kinds: list[Any]) -> pd.DataFrame:
        """Every row, blank ones included, with columns of these types."""
        with _open(self.path) as file:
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

    def texts(self) -> pd.DataFrame:
        """Every row, as text."""
        width = self.width
        try:
            return self.frame([object] * width)
        except pd.errors.ParserError:
            line = self.skipped
            for line, cells in self._records():
                if len(cells) > width:
                    raise self._too_wide(f"line {line}") from None
            raise ModelError(f"A quotation mark in line {line} is never closed.") from None

    def check_width(self, frame: pd.DataFrame) -> None:
        """Remarks may stand beside the table, but a number there has been pushed out of it."""
        for position in self.beside:
            spare = frame[position]
            if pushed := [cell for cell in spare.dropna().unique() if _NUMBER.match(cell)]:
                raise self._too_wide(self.locate(spare.isin(pushed).argmax()))

    def locate(self, row: int) -> str:
        line, _ = next(islice(self._records(), row, None), (self.skipped + row + 1, []))
        return f"line {line}"

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row and its first line, which a line break in a quoted cell moves."""
        with _open(self.path) as file:
            reader = _split(islice(file, self.skipped, None), self.separator)
            line = self.skipped + 1
            try:
                for cells in reader:
                    yield line, cells
                    line = self.skipped + reader.line_num + 1
            except csv.Error:  # an endless cell, so the last row that can be told apart
                yield line, []

    def _too_wide(self, place: str) -> ModelError:
        return ModelError(
            f"There are more cells in {place} than in the header. Put quotes around any number or "
            f"label that holds {self.separator!r}."
        )
