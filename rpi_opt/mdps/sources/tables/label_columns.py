"""The states and actions of a table's rows, numbered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.text_labels import read_label


class Numbered(NamedTuple):
    """Columns that share their labels."""

    codes: Ints
    """(columns, rows) each cell's place among the labels, or -1 if it is blank."""
    labels: Any
    exact: set[Any]
    """The labels that an apostrophe marks as meant."""


def number(table: Table, roles: Sequence[str]) -> Numbered:
    """The labels in these columns, in the order in which they first appear."""
    codes, found = zip(*(pd.factorize(table.cells[role]) for role in roles), strict=True)
    parts = [np.asarray(part) for part in found]
    alike = len({pd.api.types.infer_dtype(part) for part in parts}) == 1
    places, labels = pd.factorize(np.concatenate(parts, dtype=None if alike else object))
    exact = set()
    # One next state called "done" makes pandas read the numbers around it as text.
    if table.from_file or not alike:
        read = np.fromiter((read_label(c) if isinstance(c, str) else c for c in labels), object)
        exact = {label for cell, label in zip(labels, read, strict=True) if "'" in str(cell)}
        merged, labels = pd.factorize(read)
        places = merged[places]
    own = np.split(places, np.cumsum([len(part) for part in parts[:-1]]))
    numbered = [np.append(place, -1)[code] for place, code in zip(own, codes, strict=True)]
    return Numbered(np.array(numbered), labels, exact)
