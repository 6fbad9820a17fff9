"""Tables as files: which reader and writer each suffix has, and the cells of a data frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.formats.delimited import write_delimited
from rpi_opt.mdps.formats.workbook import write_workbook
from rpi_opt.mdps.sources.tables.text_labels import write_labels

# Rows turned into text at a time.
BLOCK_ROWS = 100_000
FRAME_WRITERS: dict[str, Callable[[Iterable[list[Any]], Path], None]] = {
    ".csv": partial(write_delimited, separator=","),
    ".tsv": partial(write_delimited, separator="\t"),
    ".txt": partial(write_delimited, separator="\t"),
    ".xlsx": write_workbook,
}


def write_frame(frame: pd.DataFrame, path: FilePath) -> None:
    """Write a frame's columns, and not its index. Numbers keep every bit, and text stays text."""
    if (write := FRAME_WRITERS.get(Path(path).suffix.lower())) is None:
        raise InputError(f"{path}: A table's file ends in one of {', '.join(FRAME_WRITERS)}.")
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
