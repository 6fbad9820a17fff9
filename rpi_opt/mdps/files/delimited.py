"""Tables of outcomes as CSV and TSV files."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
import pandas as pd

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.files.containers import FilePath
from rpi_opt.mdps.model import FiniteMDP
from rpi_opt.mdps.tables.build import from_table
from rpi_opt.mdps.tables.columns import EXPECTED, Table, find_columns, role_of
from rpi_opt.mdps.tables.text_labels import write_labels

SEPARATORS = (",", ";", "\t", "|")
# The header must be among this many first lines, which also show how wide the rows are.
HEAD_LINES = 200
# Cells this short are told apart as 64-bit integers, five times faster than as Python strings.
SHORT = np.dtype("S8")
# Digits collide in pandas' hash table. Times an odd number they spread, and can be recovered.
SCRAMBLE = 0x9E3779B97F4A7C15
UNSCRAMBLE = pow(SCRAMBLE, -1, 2**64)
# Rows turned into text at a time.
CHUNK_ROWS = 100_000
_NEEDS_QUOTES = re.compile(r'[",;|\t\n]')


def read_delimited(
    path: FilePath, discount: Any, terminal: Any, initial: Any, decimal: str | None
) -> FiniteMDP:
    """The model in a text table, whose header shows its separator."""
    try:
        table, separator = _read_table(path, decimal)
    except UnicodeDecodeError as cause:
        raise InputError(f"The file is not UTF-8 ({cause.reason}). Save it as CSV UTF-8.") from None
    return from_table(FiniteMDP, table, discount, terminal, initial, decimal, separator)


def _open(path: FilePath) -> IO[str]:
    return open(path, encoding="utf-8-sig")


def _split(lines: Any, separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


@dataclass(frozen=True)
class _Rows:
    """The part of a file below its header."""

    path: FilePath
    skipped: int
    separator: str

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

    def records(self) -> Iterator[tuple[int, list[str]]]:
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

    def locate(self, row: int) -> str:
        line, _ = next(islice(self.records(), row, None), (self.skipped + row + 1, []))
        return f"line {line}"

    def why_unreadable(self, width: int) -> ModelError:
        line = self.skipped
        for line, cells in self.records():
            if len(cells) > width:
                return _too_wide(f"line {line}", self.separator)
        return ModelError(f"A quotation mark in line {line} is never closed.")


def _read_table(path: FilePath, decimal: str | None) -> tuple[Table, str]:
    with _open(path) as file:
        head = list(islice(file, HEAD_LINES))
    skipped, separator, header = _find_header(head)
    rows, sample = _Rows(path, skipped, separator), list(_split(head[skipped:], separator))
    # pandas would take the first cells of an overlong row for an index, so one column is spare.
    width = max(map(len, [header, *sample])) + 1
    long = {
        i for row in sample for i, cell in enumerate(row) if len(cell.encode()) >= SHORT.itemsize
    }
    kinds: list[Any] = [object if position in long else SHORT for position in range(width)]
    for role, position in find_columns(header).items():
        if role in ("probability", "reward", "cost"):
            # Beside semicolons 1.250 may well be a thousand and more, so its text is needed.
            kinds[position] = object if separator == ";" or decimal == "," else float
    try:
        frame = rows.frame(kinds)
        frame = pd.DataFrame({i: _as_categories(frame[i]) for i in frame}, copy=False)
    except ValueError:  # a number that is not plain, or a long label further down
        try:
            frame = rows.frame([object] * width)
        except pd.errors.ParserError:
            raise rows.why_unreadable(width) from None
    named = max(position for position, name in enumerate(header) if name.strip())
    for position in range(named + 1, width):
        # Remarks may stand beside the table, but a number there has been pushed out of it.
        spare = frame[position].dropna().astype(str)
        if len(pushed := spare.index[spare.str.match(r"[+-]?\.?\d")]):
            raise _too_wide(rows.locate(pushed[0]), separator)
    return Table.of(frame, header, rows.locate), separator


def _as_categories(column: pd.Series) -> pd.Series:
    if column.dtype != SHORT:
        return column
    codes, distinct = pd.factorize(column.to_numpy().view(np.uint64) * SCRAMBLE)
    cells = (distinct * UNSCRAMBLE).view(SHORT).tolist()
    if any(len(cell) == SHORT.itemsize for cell in cells):
        raise ValueError("a cell may have been cut short")
    if b"" in cells:
        blank = cells.index(b"")
        codes = np.where(codes == blank, -1, codes - (codes > blank))
    names = pd.Index([cell.decode() for cell in cells if cell], dtype=object)
    return pd.Series(pd.Categorical.from_codes(codes, names), column.index)


def _find_header(head: list[str]) -> tuple[int, str, list[str]]:
    """The line that names the most columns: its number, its separator and its cells."""
    best, most = None, 1
    for number, line in enumerate(head, 1):
        for separator in SEPARATORS:
            cells: list[str] = next(_split([line[: csv.field_size_limit()]], separator), [])
            if (count := len(set(map(role_of, cells)) - {None})) > most:
                best, most = (number, separator, cells), count
        if most >= 5:
            break
    if best is None:
        raise ModelError(
            f"No header was found. The table needs a line that names the columns {EXPECTED}, "
            "separated by commas, semicolons or tabs."
        )
    return best


def _too_wide(place: str, separator: str) -> ModelError:
    return ModelError(
        f"There are more cells in {place} than in the header. Put quotes around any number or "
        f"label that holds {separator!r}."
    )


def write_delimited(mdp: FiniteMDP, path: FilePath, separator: str) -> None:
    """One row for each outcome. A terminal state gets rows that end on the spot for nothing."""
    model, outcomes = mdp.pairs, mdp.outcomes()
    resting = np.flatnonzero(~model.live)
    places = outcomes.pair.searchsorted(resting)
    pair = np.insert(outcomes.pair, places, resting)
    successor = np.insert(outcomes.next_state, places, model.state[resting])
    chance = np.insert(outcomes.probability, places, 1.0)
    paid = np.insert(mdp.signed(outcomes.reward), places, 0.0)
    ends = np.insert(outcomes.ends, places, True)
    states, actions = label_cells(mdp.states, "states"), label_cells(mdp.actions, "actions")
    header = ["state", "action", "next_state", "probability", "cost" if mdp.minimise else "reward"]
    header += ["terminal"] if ends.any() else []

    def block(run: slice) -> list[Any]:
        return [
            states[model.state[pair[run]]],
            actions[model.action[pair[run]]],
            states[successor[run]],
            number_cells(chance[run]),
            number_cells(paid[run]),
            np.array(["false", "true"], dtype=object)[ends[run].astype(int)],
        ][: len(header)]

    runs = (slice(first, first + CHUNK_ROWS) for first in range(0, len(pair), CHUNK_ROWS))
    write_rows(path, header, map(block, runs), separator)


def write_rows(path: FilePath, header: list[str], blocks: Iterable[Any], separator: str) -> None:
    """Write a header, and then blocks of rows, each given as columns of finished cells."""
    with atomic_path(path) as scratch, open(scratch, "w", encoding="utf-8", newline="") as file:
        file.write(separator.join(header) + "\n")
        for columns in blocks:
            file.write("\n".join(map(separator.join, zip(*columns, strict=True))) + "\n")


def label_cells(labels: pd.Index, name: str) -> Any:
    """A cell for each label, quoted where any separator could split it."""
    cells = write_labels(labels, name)
    quoted = ('"' + c.replace('"', '""') + '"' if _NEEDS_QUOTES.search(c) else c for c in cells)
    return np.fromiter(quoted, object)


def number_cells(values: Any) -> Any:
    """The shortest text that reads back as each value."""
    codes, distinct = pd.factorize(values)
    return np.fromiter(map(repr, distinct.tolist()), object)[codes]
