"""Tables in Excel workbooks, under the same rules as in text files."""

import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import HEAD_ROWS, Layout
from rpi_opt.mdps.sources.tables.text_labels import FORMULA_STARTS, read_label

# Room for a full sheet of eight columns, which already takes minutes to parse.
MAX_UNPACKED = 400_000_000
# Excel's limits on the rows of a sheet, the characters of a cell, and exact whole numbers.
MAX_ROWS, MAX_CHARACTERS, MAX_WHOLE = 1_048_576, 32_767, 10**15


def read_workbook(path: FilePath, layout: Layout, decimal: str | None, sheet: str | None) -> Table:
    """The table in this sheet, or in the one visible sheet that has its header."""
    _check_unpacked(path)
    with _opened(path, data_only=True) as book:
        chosen, above, header = _find_sheet(book, layout, sheet)
        wanted = layout.find(header)
        columns: dict[int, list[Any]] = {position: [] for position in wanted.values()}
        # Under "Probability (%)", a cell that shows 70% holds 0.7, and one that shows 70 holds 70.
        percent = [at for role, at in wanted.items() if role == "probability" and "%" in header[at]]
        unfilled = set()
        for row in islice(chosen.iter_rows(), above, MAX_ROWS):
            for position, column in columns.items():
                value: Any = row[position].value if position < len(row) else None
                if value is None and position < len(row) and row[position].data_type == "n":
                    unfilled.add(getattr(row[position], "coordinate", None))
                if position in percent and type(value) in (int, float):
                    value *= 100 if "%" in row[position].number_format else 1
                column.append(int(value) if isinstance(value, float) and value % 1 == 0 else value)
    if unfilled - {None}:
        _check_computed(path, chosen.title, unfilled)
    frame = pd.DataFrame(columns, dtype=object)

    def locate(row: int) -> str:
        return f"row {above + row + 1} of sheet {chosen.title!r}"

    return Table.of(frame, header, layout, locate, from_file=True, trust_points=False)


@contextmanager
def _opened(path: FilePath, data_only: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    with (
        open(path, "rb") as file,
        warnings.catch_warnings(action="ignore", category=UserWarning),  # of styles that it drops
        closing(load_workbook(file, read_only=True, data_only=data_only)) as book,
    ):
        yield book


def _check_computed(path: FilePath, sheet: str, unfilled: set[Any]) -> None:
    """Refuse a formula that was saved without its value, which would pass for an empty cell."""
    with _opened(path, data_only=False) as book:
        book[sheet].reset_dimensions()
        for cell in chain.from_iterable(book[sheet].iter_rows()):
            if cell.data_type == "f" and cell.coordinate in unfilled:
                raise InputError(
                    f"The formula in cell {cell.coordinate} of sheet {sheet!r} has no saved value. "
                    "Open the workbook in a spreadsheet program and save it."
                )


def _find_sheet(book: Any, layout: Layout, name: str | None) -> tuple[Any, int, list[str]]:
    """The sheet, the number of its header's row, and the header."""
    sheets = [s for s in book if s.title == name or (name is None and s.sheet_state == "visible")]
    if not sheets:
        raise InputError(f"It has no sheet {name!r}, only {', '.join(map(repr, book.sheetnames))}.")
    found, faults = [], []
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs state them wrongly
        head = islice(sheet.iter_rows(values_only=True), HEAD_ROWS)
        rows = [["" if cell is None else str(cell) for cell in row] for row in head]
        header: list[str] = []
        try:
            header = rows[position := layout.header_among(rows)]
            layout.find(header)
        except ModelError as fault:
            faults.append((len(set(layout.roles(header))), f"Sheet {sheet.title!r}: {fault}"))
        else:
            found.append((sheet, position + 1, header))
    if len(found) > 1:
        raise InputError(
            f"The sheets {' and '.join(repr(sheet.title) for sheet, _, _ in found)} each hold such "
            "a table. Choose the model's with sheet=NAME (--sheet), and keep one sheet of rewards."
        )
    if not found:
        raise ModelError(max(faults, key=lambda fault: fault[0])[1])
    return found[0]


def _check_unpacked(path: FilePath) -> None:
    with zipfile.ZipFile(path) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_UNPACKED:
            raise InputError(
                f"The workbook unpacks to {size:,} bytes; the limit is {MAX_UNPACKED:,}. Use CSV."
            )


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
        label, rest = read_label(text), text.removeprefix("'")
        # A cell of text needs no apostrophe to keep it from being a formula.
        bare = rest != text and rest.startswith(FORMULA_STARTS) and read_label(rest) == label
        written = WriteOnlyCell(sheet, rest if bare else text)
        # Left to itself, openpyxl makes formulas of text, and rounds numbers to 16 digits.
        numeric = isinstance(label, float) or (isinstance(label, int) and abs(label) < MAX_WHOLE)
        written.data_type = "n" if numeric else "s"
        if bare:
            written.quotePrefix = True
        return written

    for row in rows:
        sheet.append([cell(text) if text else None for text in row])
    book.save(path)
    _check_unpacked(path)
