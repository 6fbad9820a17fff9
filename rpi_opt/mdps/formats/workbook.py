"""Tables in Excel workbooks, under the same rules as in text files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rpi_opt.errors import InputError
from rpi_opt.mdps.sources.tables.text_labels import read_label

# Excel's limits on the rows of a sheet, the characters of a cell, and exact whole numbers.
MAX_ROWS, MAX_CHARACTERS, MAX_WHOLE = 1_048_576, 32_767, 10**15


def write_workbook(blocks: Iterable[list[Any]], path: Path) -> None:
    """Write blocks of rows, each given as columns of a text file's cells, as one sheet."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    rows: list[Any] = []
    for columns in blocks:
        rows += zip(*columns, strict=True)
        if len(rows) > MAX_ROWS:
            raise InputError(f"A sheet holds at most {MAX_ROWS:,} rows. Write the table as CSV.")
        for text in set().union(*columns):
            if len(text) > MAX_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
                raise InputError(f"A sheet cannot hold the label {text[:80]!r}. Write it as CSV.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(text: str) -> Any:
        label = read_label(text)
        # A cell of text needs no apostrophe to keep it from being a formula.
        bare = isinstance(label, str) and text.startswith("'") and label.startswith(tuple("=+-@"))
        written = WriteOnlyCell(sheet, label if bare and read_label(label) == label else text)
        # Left to itself, openpyxl makes formulas of text, and rounds numbers to 16 digits.
        numeric = isinstance(label, float) or (isinstance(label, int) and abs(label) < MAX_WHOLE)
        written.data_type = "n" if numeric else "s"
        if bare:
            written.quotePrefix = True
        return written

    for row in rows:
        sheet.append([cell(text) if text else None for text in row])
    book.save(path)
