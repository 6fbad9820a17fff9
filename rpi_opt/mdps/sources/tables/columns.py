"""Which column of a table holds what."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rpi_opt.errors import ModelError

# The names that each column goes by, ignoring case, spaces, punctuation and a unit in brackets.
NAMES = {
    "state": ("state", "idstatefrom", "from", "fromstate", "statefrom", "currentstate"),
    "action": ("action", "idaction"),
    "next_state": ("nextstate", "idstateto", "to", "tostate", "stateto", "statenext"),
    "reward": ("reward", "rewards"),
    "cost": ("cost", "costs"),
    "terminal": ("terminal", "terminated", "done", "isterminal", "isdone", "ends"),
}
PAID = "reward or cost"
NUMBERS = ("probability", "reward", "cost", "count", "pair_count")
# These serve only where no column has a full name for the role.
SYMBOLS = {
    "state": ("s",),
    "action": ("a",),
    "next_state": ("snext", "nexts", "sp", "sprime"),
    "probability": ("p", "pr"),
    "reward": ("r",),
}
# An optional column would be ignored in silence under a name that is only like its own.
DOUBTFUL = {
    "terminal": (".*termin.*", "marks the transitions that end an episode"),
    "count": (
        "0|n|nobs|num(ber)?|times|size|weights?|visits|observations|occurrences|.*[^sc]count"
        "|prob(abilit.*)?|pr?",
        "says how often each row is seen",
    ),
}
HINTS = {
    "probability": " If it is a log of observed transitions or their counts, read it with "
    "FiniteMDP.from_log, or log=True (--log on the command line).",
    PAID: " If they are in another file or sheet, pass rewards=FILE (--rewards).",
}
# The header must be among this many first rows of a file.
HEAD_ROWS = 200
_IGNORED = re.compile(r"\(.*?\)|\[.*?\]|[\W_]")
_PRIME = re.compile(r"^(\w.*)['′’]$")


def letters(name: Any) -> str:
    """A column's name without its case, spaces, punctuation and unit. A prime stands for "next"."""
    return _IGNORED.sub("", _PRIME.sub(r"\1next", str(name).strip()).casefold())


def kind_of(role: str) -> str:
    """The kind of a role such as "next_state (stock)", which is a coordinate's: next_state."""
    return role.partition(" (")[0]


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table. Any others are ignored."""

    names: Mapping[str, Iterable[str]]
    """The names that each role's column goes by."""
    needed: Sequence[str]
    """Roles, or a choice of them such as "reward or cost"."""

    def for_rewards(self, rewards: Any) -> "Layout":
        """This layout, needing no rewards if there are others."""
        return self if rewards is None else replace(self, needed=self.needed[:-1])

    def roles(self, header: Sequence[Any]) -> list[str | None]:
        """What each column holds, if anything that is wanted."""
        known = {letters(name): role for role, names in self.names.items() for name in names}
        keys = list(map(letters, header))
        roles = [known.get(key) for key in keys]
        taken = {"reward" if role == "cost" else role for role in roles}
        lacking = SYMBOLS.keys() & self.names.keys() - taken
        spare = {key: role for role in lacking for key in SYMBOLS[role]}
        roles = [role or spare.get(key) for role, key in zip(roles, keys, strict=True)]
        # A column with a twin for the next step is a coordinate, but logs also list next actions.
        followed = set(map(_before, keys)) - {"", "reward"} if "next_state" in self.needed else ()
        coordinates = {
            key: f"state ({str(name).strip()})"
            for key, name, role in zip(keys, header, roles, strict=True)
            if key in followed and role not in ("state", "action")
        }
        for position, key in enumerate(keys):
            if key in coordinates:
                roles[position] = coordinates[key]
            elif _before(key) in coordinates:
                roles[position] = f"next_{coordinates[_before(key)]}"
        return roles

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
        kinds = set(found if found.keys() & {"state", "next_state"} else map(kind_of, found))
        if missing := [need for need in self.needed if kinds.isdisjoint(need.split(" or "))]:
            raise ModelError(
                f"The table has no {' column, no '.join(missing)} column. It needs "
                f"{', '.join(self.needed)}, and has {', '.join(map(repr, header[:20])) or 'none'}."
                + "".join(HINTS.get(need, "") for need in missing if "action" in self.needed)
            )
        keys = {"", *map(letters, header)}
        for position in sorted(set(range(len(header))) - set(found.values())):
            self._check_ignored(header[position], keys, found)
        return found

    def _check_ignored(self, name: Any, keys: set[str], found: dict[str, int]) -> None:
        key = letters(name)
        meant = "terminal" if difflib.get_close_matches(key, ["terminal"], cutoff=0.8) else key
        for role, (pattern, purpose) in DOUBTFUL.items():
            if re.fullmatch(pattern, meant) and role in self.names and role not in found:
                raise ModelError(
                    f"If the column {name!r} {purpose}, call it {role}. If not, give it a name "
                    "less like that."
                )
        if _before(key) not in keys and "next_state" in self.needed and "state" not in found:
            raise ModelError(
                f"The column {name!r} has no twin. A coordinate needs two columns, such as stock "
                "and next_stock. If it is not one, give it a name without 'next'."
            )


def _before(key: str) -> str:
    """The column whose next value this one holds, or "" if none."""
    return key[4:] if key.startswith("next") else key[:-4] if key.endswith("next") else ""


_MOVE = ("state", "action", "next_state")
_CHANCES = {"probability": ("probability", "probabilities", "prob"), "pair_count": ("pair_count",)}
OUTCOMES = Layout(NAMES | _CHANCES, (*_MOVE, "probability", PAID))
LOG = Layout(NAMES | {"count": ("count", "counts", "frequency", "freq")}, (*_MOVE, PAID))
