"""Labels as the cells of a text file, and back.

A cell is a number if it is spelled as programs spell one: -1, 0.5 and 1e+05 are, and 007 is not.
So is a tuple, such as (1, 2).
As in a spreadsheet, a leading apostrophe marks the rest as text.
"""

import ast
import math
import re
import unicodedata
import warnings
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from rpi_opt.errors import InputError

# Longer numbers stay text, as Python refuses to convert thousands of digits.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:\.0+)?")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_TUPLE = re.compile(r"\((?=.*,).{2,1000}\)")
_SCIENTIFIC = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][+-][0-9]{2,3}")
# With a comma and three digits after it, this could be thousands.
_MEASURE = re.compile(r"(?![1-9-]\d*,\d{3}$)-?(0|[1-9][0-9]*)[.,][0-9]+|-0,[0-9]+")
FORMULA_STARTS = ("=", "+", "-", "@")


def read_label(cell: str) -> Hashable:
    """The label in a cell, or None if it is blank."""
    cell = cell.strip()
    if whole := _WHOLE.fullmatch(cell):
        return int(whole[1])
    if _DECIMAL.fullmatch(cell) and repr(float(cell)) == cell:
        return float(cell)
    if _SCIENTIFIC.fullmatch(cell) and math.isfinite(number := float(cell)):
        return int(number) if number.is_integer() and abs(number) < 1e16 else number
    if _TUPLE.fullmatch(cell):
        with suppress(ValueError, SyntaxError, TypeError), warnings.catch_warnings(action="ignore"):
            if repr(parts := ast.literal_eval(cell)) == cell:
                hash(parts)  # a tuple that holds a list is no label
                return parts
    if cell.startswith("'"):
        return cell[1:].removesuffix("'")
    # macOS stores an accent as a character of its own.
    return unicodedata.normalize("NFC", cell) or None


def read_coordinate(cell: str) -> Hashable:
    """The same for one coordinate, where 0.50 and 0,5 are numbers, and TRUE is true."""
    if _MEASURE.fullmatch(text := cell.strip()):
        return read_label(repr(float(text.replace(",", "."))))
    return {"true": True, "false": False}.get(text.lower(), read_label(text))


def look_alikes(labels: Iterable[Any]) -> list[list[int]]:
    """Groups of positions whose text labels differ only in case, width or a final full stop."""
    first: dict[str, int] = {}
    groups: dict[int, list[int]] = {}
    for position, label in enumerate(labels):
        if isinstance(label, str):
            key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if (earlier := first.setdefault(key, position)) != position:
                groups.setdefault(earlier, [earlier]).append(position)
    return list(groups.values())


def write_labels(labels: Iterable[Any], name: str) -> list[str]:
    """Cells that `read_label` turns back into these labels, or into their text. No formulas."""
    plain = plain_labels(labels, name)
    marked = {position for group in look_alikes(plain) for position in group}
    return [_write_label(label, position in marked) for position, label in enumerate(plain)]


def plain_labels(labels: Iterable[Any], name: str) -> list[Any]:
    plain = [plain_label(label) for label in labels]
    if len(set(plain)) < len(plain):
        raise InputError(f"Two of the {name} would be written alike. Write the model as netCDF.")
    return plain


def plain_label(label: Any) -> Any:
    """The label, or its text if a table cannot hold its type."""
    bare = _bare(label)
    is_kept = type(bare) in (int, float, tuple) and read_label(repr(bare)) == bare
    return bare if is_kept else str(bare)


def _bare(label: Any) -> Any:
    """Without the types of NumPy and of named tuples."""
    if isinstance(label, tuple):
        return tuple(map(_bare, label))
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def _write_label(label: Any, marked: bool) -> str:
    if not isinstance(label, str):
        return repr(label)
    if "\0" in label or "\r" in label:
        raise InputError(f"A table cannot hold the label {label!r}. Write the model as netCDF.")
    marked = marked or bool(_MEASURE.fullmatch(label))
    if marked or label.startswith(FORMULA_STARTS) or read_label(label) != label:
        return f"'{label}" if read_label(f"'{label}") == label else f"'{label}'"
    return label
