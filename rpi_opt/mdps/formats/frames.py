"""Tables as files: which reader and writer each suffix has, and the cells of a data frame."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rpi_opt.atomic import atomic_path
from rpi_opt.mdps.formats.containers import FilePath, by_suffix
from rpi_opt.mdps.formats.delimited import read_delimited, write_delimited
from rpi_opt.mdps.formats.workbook import read_workbook, write_workbook
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import Layout
from rpi_opt.mdps.sources.tables.text_labels import write_labels

# Rows turned into text at a time.
BLOCK_ROWS = 100_000


class TableFormat(NamedTuple):
    """From a file to its cells, and from blocks of cells to a file."""

    read: Callable[[FilePath, Layout, str | None, str | None], Table]
    write: Callable[[Iterable[list[Any]], Path], None]


TABLE_FORMATS = {
    ".csv": TableFormat(read_delimited, partial(write_delimited, separator=",")),
    ".tsv": TableFormat(read_delimited, partial(write_delimited, separator="\t")),
    ".txt": TableFormat(read_delimited, partial(write_delimited, separator="\t")),
    ".xlsx": TableFormat(read_workbook, write_workbook),
}


def read_table(path: FilePath, layout: Layout, decimal: Any = None, sheet: Any = None) -> Table:
    """The columns that `layout` wants, from a file."""
    return by_suffix(path, TABLE_FORMATS).read(path, layout, decimal, sheet)


def write_frame(frame: pd.DataFrame, path: FilePath) -> None:
    """Write a frame's columns, and not its index. Numbers keep every bit, and text stays text."""
    write = by_suffix(path, TABLE_FORMATS).write
    with atomic_path(path) as scratch:
        write(_blocks(frame), scratch)


def _blocks(frame: pd.DataFrame) -> Iterator[list[Any]]:
    """The header, and then runs of rows, each as columns of text."""
    yield [write_labels([name], "columns") for name in frame.columns]
    columns = [
        column.to_numpy()
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
        else _cells(column, partial(write_labels, name=f"labels under {name!r}"))
        for name, column in frame.items()
    ]
    for first in range(0, len(frame), BLOCK_ROWS):
        runs = (column[first : first + BLOCK_ROWS] for column in columns)
        yield [run if run.dtype == object else _cells(run, partial(map, repr)) for run in runs]


def _cells(values: Any, write: Callable[[list[Any]], Iterable[str]]) -> Any:
    """Each distinct value is written once. A missing one is an empty cell."""
    named = isinstance(values.dtype, pd.CategoricalDtype)
    codes, distinct = (values.cat.codes, values.cat.categories) if named else pd.factorize(values)
    return np.array([*write(distinct.tolist()), ""], dtype=object)[codes]
