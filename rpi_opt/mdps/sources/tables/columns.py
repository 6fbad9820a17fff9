"""Which column of a table holds what."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
# The header must be among this many first rows of a file.
HEAD_ROWS = 200
_IGNORED = re.compile(r"\(.*?\)|\[.*?\]|[\W_]")


def letters(name: Any) -> str:
    """A column's name without its case, spaces, punctuation and unit."""
    return _IGNORED.sub("", str(name).casefold())


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table. Any others are ignored."""

    names: Mapping[str, Iterable[str]]
    """The names that each role's column goes by."""
    needed: Sequence[str]
    """Roles, or a choice of them such as "reward or cost"."""

    def roles(self, header: Sequence[Any]) -> list[str | None]:
        """What each column holds, if anything that is wanted."""
        known = {letters(name): role for role, names in self.names.items() for name in names}
        return [known.get(letters(name)) for name in header]

    def header_among(self, rows: Sequence[Sequence[Any]]) -> int:
        """The first row that names as many columns as are needed, or else the most."""
        best, most = None, 1
        for position, row in enumerate(rows):
            if len(row) > most and (count := len(set(self.roles(row)) - {None})) > most:
                best, most = position, count
                if most >= len(self.needed):
                    break
        if best is None:
            raise ModelError(
                "No header was found. The table needs a row that names the columns "
                f"{', '.join(self.needed)}, separated in text by commas, semicolons or tabs."
            )
        return best

    def find(self, header: Sequence[Any]) -> dict[str, int]:
        """The position of each role's column."""
        found: dict[str, int] = {}
        for position, role in enumerate(self.roles(header)):
            if role in found:
                first, second = header[found[role]], header[position]
                raise ModelError(
                    f"The columns {first!r} and {second!r} both give the {role}. Keep one."
                )
            if role is not None:
                found[role] = position
        if "reward" in found and "cost" in found:
            raise ModelError("The table has both a reward and a cost column. Keep one.")
        if missing := [need for need in self.needed if found.keys().isdisjoint(need.split(" or "))]:
            raise ModelError(
                f"The table has no {' column, no '.join(missing)} column. It needs "
                f"{', '.join(self.needed)}, and has {', '.join(map(repr, header[:20])) or 'none'}."
            )
        # This optional column would be ignored in silence if it were misspelt.
        for name in header if "terminal" in self.names.keys() - found.keys() else ():
            key = letters(name)
            if "termin" in key or difflib.get_close_matches(key, ["terminal"], cutoff=0.8):
                raise ModelError(
                    f"If the column {name!r} marks the transitions that end an episode, call it "
                    "terminal. If not, give it a name less like that."
                )
        return found


OUTCOMES = Layout(NAMES, ("state", "action", "next_state", "probability", "reward or cost"))
