"""The numbers and flags of a table, as people type them."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Floats, Mask
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import MAX_SUM_ERROR
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.sources.tables.cells import Table

MARKS = (".", ",")
FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", ""), False
)
_SIGNS = str.maketrans("−–．，％\u00a0\u202f\u2009’", "--.,%   '", "$€£¥₹")
_EITHER = re.compile(r"\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)([.,]\d*)?")


def read_numbers(
    table: Table, roles: Iterable[str], decimal: str | None = None
) -> dict[str, Floats]:
    """Those of these columns that the table has. A blank cell is NaN.

    A number such as 1,250 follows `decimal`, or else the table's other numbers. With no such
    guide it is refused, unless the table's points can be trusted.
    """
    if decimal not in (None, *MARKS):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    readings = {role: _readings(table, role) for role in roles if role in table.cells}
    shown = [
        mark
        for i, mark in enumerate(MARKS)
        if any((np.isnan(both[1 - i]) & ~np.isnan(both[i])).any() for both in readings.values())
    ]
    guides = [decimal] if decimal else shown
    columns = {}
    for role, (point, comma) in readings.items():
        cells = table.cells[role]
        first, second = (comma, point) if guides == [","] else (point, comma)
        columns[role] = np.where(np.isnan(first), second, first)
        if (bad := np.isnan(columns[role]) & pd.notna(cells)).any():
            row = bad.argmax()
            raise ModelError(
                f"The {role} in {table.where(row)} is {show(cells[row])}, which is not a number."
            )
        for row in np.flatnonzero(((point < comma) | (point > comma)) & (len(guides) != 1)):
            if guides or not table.trust_points or "," in cells[row]:
                raise ModelError(
                    f"The {role} {cells[row]!r} in {table.where(row)} could be {point[row]:g} or "
                    f"{comma[row]:g}. Remove any marks between thousands, or for a model say which "
                    "is the decimal one, with decimal='.' or ',' (--decimal on the command line)."
                )
    return columns


def read_flags(table: Table, role: str) -> Mask:
    """A column of true and false. An empty cell, or no such column, is false."""
    if role not in table.cells:
        return np.zeros(len(table.rows), dtype=bool)
    codes, cells = pd.factorize(table.cells[role])
    flags = [FLAGS.get(str(cell).strip().casefold()) for cell in cells]
    if None in flags:
        row = np.argmax(codes == flags.index(None))
        raise ModelError(
            f"The {role} column has {show(cells[codes[row]])} in {table.where(row)}: it must be "
            "true, false, 1, 0 or empty."
        )
    return np.array([*flags, False])[codes]


def _readings(table: Table, role: str) -> Floats:
    """(2, n) each cell's value with a decimal point, and with a decimal comma. NaN if none."""
    cells, is_chance = table.cells[role], role == "probability"
    percent = is_chance and "%" in str(table.header[role])
    if isinstance(cells, np.ndarray):
        return np.broadcast_to(cells.astype(float) / (100 if percent else 1), (2, len(cells)))
    read = [_read_cell(cell, percent) for cell in cells.categories.tolist()]
    both = np.array([*read, (math.nan, math.nan)]).T
    if is_chance:  # only one reading of "1.000" is a probability, which shows the decimal mark
        both[(both > 1 + MAX_SUM_ERROR) & (both[::-1] <= 1)] = np.nan
    return both[:, cells.codes]


def _read_cell(cell: Any, percent: bool) -> tuple[float, float]:
    if isinstance(cell, int | float) and not isinstance(cell, bool) and not percent:
        return cell, cell  # it shows no decimal mark
    text = str(cell)
    if not percent and not _EITHER.fullmatch(text):
        try:  # most cells are plain, and this way is ten times faster
            value = float(text.replace(",", "."))
        except ValueError:
            pass
        else:
            return math.nan if "," in text else value, math.nan if "." in text else value
    text = text.translate(_SIGNS).strip()
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = "-" + text[1:-1].strip()
    if text.endswith("%"):
        text, percent = text[:-1].rstrip(), True
    point, comma = _read_text(text, ".", percent), _read_text(text, ",", percent)
    return (point, comma) if isinstance(cell, str) else (point, point)


def _read_text(text: str, mark: str, percent: bool) -> float:
    if text.count("/") == 1:
        above, below = text.split("/")
        divisor = _read_text(below.strip(), mark, False)
        return _read_text(above.strip(), mark, percent) / divisor if divisor else math.nan
    if (grouped := _GROUPED.fullmatch(text)) and grouped[2] != mark:
        text = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    if ("," if mark == "." else ".") in text:
        return math.nan
    # Moving the exponent gives the double nearest to 33.3%, which dividing by 100 does not.
    digits, marked, exponent = text.replace(",", ".").lower().partition("e")
    try:
        return float(f"{digits}e{int(exponent if marked else 0) - 2 * percent}")
    except ValueError:
        return {"inf": math.inf, "-inf": -math.inf}.get(text.lower(), math.nan)
