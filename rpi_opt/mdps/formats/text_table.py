"""Finding a table in a text file: its header, its separator, and the line of each row."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import pandas as pd

from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.formats.containers import FilePath

SEPARATORS = (",", ";", "\t", "|")
# The header must be among this many first lines, which also show how wide the rows are.
HEAD_LINES = 200


@contextmanager
def needing_utf8() -> Iterator[None]:
    """Say how to save a file that turns out to be in another encoding."""
    try:
        yield
    except UnicodeDecodeError as cause:
        raise InputError(f"The file is not UTF-8 ({cause.reason}). Save it as CSV UTF-8.") from None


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
    def find(
        cls, path: FilePath, role_of: Callable[[str], str | None], enough: int, expected: str
    ) -> "TextTable":
        """The table under the first line that names `enough` columns, or else the most."""
        with _open(path) as file:
            head = list(islice(file, HEAD_LINES))
        best, most = None, 1
        for number, line in enumerate(head, 1):
            for separator in SEPARATORS:
                cells: list[str] = next(_split([line[: csv.field_size_limit()]], separator), [])
                if (count := len(set(map(role_of, cells)) - {None})) > most:
                    best, most = (number, separator, cells), count
            if most >= enough:
                break
        if best is None:
            raise ModelError(
                f"No header was found. The table needs a line that names the columns {expected}, "
                "separated by commas, semicolons or tabs."
            )
        skipped, separator, header = best
        return cls(path, skipped, separator, header, list(_split(head[skipped:], separator)))

    @property
    def width(self) -> int:
        """With one column to spare: pandas takes an overlong row's first cells for an index."""
        return max(map(len, [self.header, *self.sample])) + 1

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
        named = max(position for position, name in enumerate(self.header) if name.strip())
        for position in frame.columns[named + 1 :]:
            spare = frame[position].dropna().astype(str)
            if len(pushed := spare.index[spare.str.match(r"[+-]?\.?\d")]):
                raise self._too_wide(self.locate(pushed[0]))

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
