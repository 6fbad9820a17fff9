"""The numbers and flags of a table, as people type them."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Floats, Mask
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import MAX_SUM_ERROR, NEGATIVE_NOISE
from rpi_opt.mdps.labels import show
from rpi_opt.mdps.sources.tables.columns import Table

MARKS = (".", ",")
FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", ""), False
)
_SIGNS = str.maketrans("−–．，％\u00a0\u202f\u2009’", "--.,%   '", "$€£¥₹")
_EITHER = re.compile(r"\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)([.,]\d*)?")


def read_numbers(
    table: Table, paid: str, decimal: str | None, trust_points: bool
) -> tuple[Floats, Floats]:
    """The probabilities, and the column `paid`.

    A number such as 1,250 follows `decimal`, or else the table's other numbers. With no such
    guide it is refused, except that with `trust_points` 1.250 is five quarters.
    """
    if decimal not in (None, *MARKS):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    chances = _readings(table.cells["probability"], table.in_percent)
    # Only one reading of "1.000" is a probability, which also shows the table's decimal mark.
    chances[(chances > 1 + MAX_SUM_ERROR) & (chances[::-1] <= 1)] = np.nan
    readings = {"probability": chances, paid: _readings(table.cells[paid], False)}
    remedy = (
        "Say which mark is the decimal one, with decimal='.' or ',' "
        "(--decimal on the command line)."
    )
    columns = _choose(table, readings, decimal, trust_points, remedy)
    if (bad := (columns[0] < NEGATIVE_NOISE) | (columns[0] > 1 + MAX_SUM_ERROR)).any():
        row = bad.argmax()
        state, action = (show(table.cells[role][row]) for role in ("state", "action"))
        raise ModelError(
            f"The probability in {table.where(row)} (state {state}, action {action}) is "
            f"{columns[0][row]:g}: it must be from 0 to 1, or a percentage such as 70%."
        )
    return columns[0], columns[1]


def read_columns(table: Table, roles: Sequence[str], trust_points: bool) -> list[Floats]:
    """Columns of any numbers, whose decimal mark the table itself must show."""
    readings = {role: _readings(table.cells[role], False) for role in roles}
    remedy = "Use one decimal mark, and no mark between thousands."
    return _choose(table, readings, None, trust_points, remedy)


def _choose(
    table: Table, readings: dict[str, Floats], decimal: str | None, trust_points: bool, remedy: str
) -> list[Floats]:
    """The right one of each cell's two `readings`."""
    failed = np.concatenate([np.isnan(both) for both in readings.values()], axis=1)
    shown = [mark for i, mark in enumerate(MARKS) if (failed[1 - i] & ~failed[i]).any()]
    guides = [decimal] if decimal else shown
    columns = []
    for role, (point, comma) in readings.items():
        cells = table.cells[role]
        first, second = (comma, point) if guides == [","] else (point, comma)
        values = np.where(np.isnan(first), second, first)
        if (bad := np.isnan(values)).any():
            cell = cells[row := bad.argmax()]
            fault = "missing" if is_blank(cell) else f"{show(cell)}, which is not a number"
            raise ModelError(f"The {role} in {table.where(row)} is {fault}.")
        for row in np.flatnonzero(((point < comma) | (point > comma)) & (len(guides) != 1)):
            if guides or not trust_points or "," in cells[row]:
                raise ModelError(
                    f"The {role} {cells[row]!r} in {table.where(row)} could be {point[row]:g} or "
                    f"{comma[row]:g}. {remedy}"
                )
        columns.append(values)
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


def is_blank(cell: Any) -> bool:
    """Whether a cell holds nothing."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def _readings(cells: Any, percent: bool) -> Floats:
    """(2, n) each cell's value with a decimal point, and with a decimal comma. NaN if none."""
    if cells.dtype.kind in "iuf":
        return np.tile(cells.astype(float) / (100 if percent else 1), (2, 1))
    codes, distinct = pd.factorize(cells)
    both = [_read_cell(cell, percent) for cell in distinct]
    return np.array([*both, (math.nan, math.nan)]).T[:, codes]


def _read_cell(cell: Any, percent: bool) -> tuple[float, float]:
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
