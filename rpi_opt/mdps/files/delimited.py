"""Tables of outcomes as CSV and TSV files."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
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


def _read_table(path: FilePath, decimal: str | None) -> tuple[Table, str]:
    with _open(path) as file:
        head = list(islice(file, HEAD_LINES))
    skipped, separator, header = _find_header(head)
    found = find_columns(header)
    # pandas would take the first cells of an overlong row for an index, so there are spare columns.
    width = max(map(len, _split(head[skipped - 1 :], separator))) + 1

    def read(numbers: type) -> pd.DataFrame:
        kinds = dict.fromkeys(range(width), object) | {
            found[role]: numbers for role in ("probability", "reward", "cost") if role in found
        }
        with _open(path) as file:
            for _ in range(skipped):
                file.readline()
            return pd.read_csv(
                file,
                sep=separator,
                names=range(width),
                dtype=kinds,
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )

    def records() -> Iterator[tuple[int, list[str]]]:
        """Each row and its first line, which a line break in a quoted cell moves."""
        with _open(path) as file:
            reader, line = _split(islice(file, skipped, None), separator), skipped + 1
            try:
                for cells in reader:
                    yield line, cells
                    line = skipped + reader.line_num + 1
            except csv.Error:  # a cell too long to be one: the last row that can be told apart
                yield line, []

    def locate(row: int) -> str:
        return f"line {next(islice(records(), row, None), (skipped + row + 1,))[0]}"

    try:
        try:
            # Beside semicolons 1.250 may well be a thousand and more, so its text is needed.
            frame = read(object if separator == ";" or decimal == "," else float)
        except ValueError:
            frame = read(object)
    except pd.errors.ParserError:
        line = skipped
        for line, cells in records():
            if len(cells) > width:
                raise _too_wide(f"line {line}", separator) from None
        raise ModelError(f"A quotation mark in line {line} is never closed.") from None
    named = max(position for position, name in enumerate(header) if name.strip())
    for position in range(named + 1, width):
        # Remarks may stand beside the table, but a number there has been pushed out of it.
        spare = frame[position].dropna()
        if len(pushed := spare.index[spare.str.match(r"[+-]?\.?\d")]):
            raise _too_wide(locate(pushed[0]), separator)
    return Table.of(frame, header, locate), separator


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
