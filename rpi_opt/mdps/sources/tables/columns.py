"""Which column of a table holds what."""

import difflib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints, Mask
from rpi_opt.errors import ModelError

# The names that each column goes by, ignoring case, spaces, punctuation and a unit in brackets.
NAMES = {
    "state": ("state", "idstatefrom", "from", "fromstate", "statefrom", "currentstate"),
    "action": ("action", "idaction"),
    "next_state": ("nextstate", "idstateto", "to", "tostate", "stateto"),
    "probability": ("probability", "probabilities", "prob"),
    "reward": ("reward", "rewards"),
    "cost": ("cost", "costs"),
    "terminal": ("terminal", "terminated", "done", "isterminal", "isdone", "ends"),
}
EXPECTED = "state, action, next_state, probability, and reward or cost"
_ROLES = {name: role for role, names in NAMES.items() for name in names}
_IGNORED = re.compile(r"\(.*?\)|\[.*?\]|[\W_]")


def role_of(name: Any) -> str | None:
    """The key of `NAMES` that a column's name stands for, if any."""
    return _ROLES.get(letters(name))


def letters(name: Any) -> str:
    """A column's name without its case, spaces, punctuation and unit."""
    return _IGNORED.sub("", str(name).casefold())


def find_columns(header: Iterable[Any]) -> dict[str, int]:
    """The position of each column that a model needs. Any others are ignored."""
    names = list(header)
    found: dict[str, int] = {}
    for position, name in enumerate(names):
        if (role := role_of(name)) in found:
            raise ModelError(
                f"The columns {names[found[role]]!r} and {name!r} both give the {role}. Keep one."
            )
        if role is not None:
            found[role] = position
    if "reward" in found and "cost" in found:
        raise ModelError("The table has both a reward and a cost column. Keep one.")
    missing = [r for r in ("state", "action", "next_state", "probability") if r not in found]
    if not found.keys() & {"reward", "cost"}:
        missing.append("reward or cost")
    if missing:
        raise ModelError(
            f"The table has no {' column, no '.join(missing)} column. It needs {EXPECTED}, and "
            f"has {', '.join(map(repr, names[:20])) or 'none'}."
        )
    # The one optional column would be ignored in silence if it were misspelt.
    for name in () if "terminal" in found else names:
        if "termin" in letters(name) or difflib.get_close_matches(
            letters(name), ["terminal"], cutoff=0.8
        ):
            raise ModelError(
                f"If the column {name!r} marks the transitions that end an episode, call it "
                "terminal. If not, give it a name less like that."
            )
    return found


@dataclass(frozen=True, eq=False)
class Table:
    """The cells that matter, by the role of their column."""

    cells: dict[str, Any]
    """Arrays, or `pd.Categorical`s."""
    in_percent: bool
    """Whether the header says that probabilities are percentages."""
    rows: Ints
    """Each row's position in the source."""
    locate: Callable[[int], str]
    """From such a position to "line 7" or "row 'a'"."""

    @classmethod
    def of(cls, frame: pd.DataFrame, header: list[Any], locate: Callable[[int], str]) -> "Table":
        found = find_columns(header)
        cells = {role: _cells(frame.iloc[:, position]) for role, position in found.items()}
        return cls(cells, "%" in str(header[found["probability"]]), np.arange(len(frame)), locate)

    def where(self, row: int | np.integer) -> str:
        return self.locate(int(self.rows[row]))

    def keep(self, rows: Mask) -> "Table":
        cells = {role: column[rows] for role, column in self.cells.items()}
        return replace(self, cells=cells, rows=self.rows[rows])


def _cells(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    # Through `object`, a nullable integer column with gaps keeps its integers.
    plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufO"
    return column.to_numpy() if plain else column.astype(object).to_numpy()
