"""Labels as the cells of a text file, and back.

A cell is a number if it is spelled as Python spells one, so -1 and 0.5 are, and 007 is not.
As in a spreadsheet, a leading apostrophe marks the rest as text.
"""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from rpi_opt.errors import InputError

# Longer numbers stay text, as Python refuses to convert thousands of digits.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:\.0+)?")
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?")
_FORMULA_STARTS = ("=", "+", "-", "@")


def read_label(cell: str) -> Hashable:
    """The label in a cell, or None if it is blank."""
    cell = cell.strip()
    if whole := _WHOLE.fullmatch(cell):
        return int(whole[1])
    if _DECIMAL.fullmatch(cell) and repr(float(cell)) == cell:
        return float(cell)
    if cell.startswith("'"):
        return cell[1:].removesuffix("'")
    # macOS stores an accent as a character of its own.
    return unicodedata.normalize("NFC", cell) or None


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


def plain_labels(labels: Iterable[Any], name: str) -> list[int | float | str]:
    """Distinct labels as the numbers and text that a table can hold."""
    plain = [_plain(label) for label in labels]
    if len(set(plain)) < len(plain):
        raise InputError(f"Two of the {name} would be written alike. Write the model as netCDF.")
    return plain


def _plain(label: Any) -> int | float | str:
    label = label.item() if isinstance(label, np.number) else label
    is_number = type(label) in (int, float) and read_label(repr(label)) == label
    return label if is_number else str(label)


def _write_label(label: int | float | str, marked: bool) -> str:
    if not isinstance(label, str):
        return repr(label)
    if "\0" in label or "\r" in label:
        raise InputError(f"A table cannot hold the label {label!r}. Write the model as netCDF.")
    if marked or label.startswith(_FORMULA_STARTS) or read_label(label) != label:
        return f"'{label}" if read_label(f"'{label}") == label else f"'{label}'"
    return label
