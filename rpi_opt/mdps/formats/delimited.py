"""Tables of outcomes as CSV and TSV files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.atomic import atomic_path
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.formats.text_table import TextTable, needing_utf8
from rpi_opt.mdps.model import FiniteMDP
from rpi_opt.mdps.sources.tables.build import from_table
from rpi_opt.mdps.sources.tables.columns import EXPECTED, Table, find_columns, role_of
from rpi_opt.mdps.sources.tables.text_labels import write_labels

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
    with needing_utf8():
        table, separator = _read_table(path, decimal)
    return from_table(FiniteMDP, table, discount, terminal, initial, decimal, separator)


def _read_table(path: FilePath, decimal: str | None) -> tuple[Table, str]:
    rows = TextTable.find(path, role_of, 5, EXPECTED)
    header, sample, separator = rows.header, rows.sample, rows.separator
    long = {
        i for row in sample for i, cell in enumerate(row) if len(cell.encode()) >= SHORT.itemsize
    }
    kinds: list[Any] = [object if position in long else SHORT for position in range(rows.width)]
    for role, position in find_columns(header).items():
        if role in ("probability", "reward", "cost"):
            # Beside semicolons 1.250 may well be a thousand and more, so its text is needed.
            kinds[position] = object if separator == ";" or decimal == "," else float
    try:
        frame = rows.frame(kinds)
        frame = pd.DataFrame({i: _as_categories(frame[i]) for i in frame}, copy=False)
    except ValueError:  # a number that is not plain, or a long label further down
        frame = rows.texts()
    rows.check_width(frame)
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
