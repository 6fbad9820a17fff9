"""The states and actions of a table's rows, numbered."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints
from rpi_opt.errors import ModelError
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import kind_of
from rpi_opt.mdps.sources.tables.text_labels import look_alikes, read_coordinate, read_label


class Numbered(NamedTuple):
    """Columns that share their labels."""

    codes: Ints
    """(columns, rows) each cell's place among the labels, or -1 if it is blank."""
    labels: Any


def number(table: Table, roles: Sequence[str], strict: bool | None = None) -> Numbered:
    """The labels in these columns, in the order in which they first appear.

    Unless `strict` is None, a file's labels that look alike are checked for slips.
    """
    codes, found = zip(*(pd.factorize(table.cells[role]) for role in roles), strict=True)
    parts = [np.asarray(part) for part in found]
    alike = len({pd.api.types.infer_dtype(part) for part in parts}) == 1
    places, cells = pd.factorize(np.concatenate(parts, dtype=None if alike else object))
    labels = cells
    # One next state called "done" makes pandas read the numbers around it as text.
    if table.from_file or not alike:
        read = read_label if roles[0] == kind_of(roles[0]) else read_coordinate
        meant = np.fromiter((read(c) if isinstance(c, str) else c for c in cells), object)
        merged, labels = pd.factorize(meant)
        places = merged[places]
    own = np.split(places, np.cumsum([len(part) for part in parts[:-1]]))
    numbered = np.array([np.append(at, -1)[code] for at, code in zip(own, codes, strict=True)])
    if table.from_file and strict is not None and (groups := look_alikes(labels)):
        marked = set(merged[["'" in str(cell) for cell in cells]])
        unmarked = [group for group in groups if marked.isdisjoint(group)]
        _check_spelling(table, roles[0], Numbered(numbered, labels), unmarked, strict)
    return Numbered(numbered, labels)


def _check_spelling(table: Table, role: str, own: Numbered, groups: Any, strict: bool) -> None:
    """Refuse "Worn" beside "worn" if nothing leads to one, and "Run" if never beside "run"."""
    uses = np.array([np.bincount(codes + 1, minlength=len(own.labels) + 1) for codes in own.codes])
    state = number_states(table, None)[0].codes[0] if role == "action" else None
    for group in groups:
        counts = uses[:, 1:][:, group]
        if state is None:
            meant = counts[1].all()
        else:
            meant = np.isin(*(state[own.codes[0] == code] for code in group[:2])).any()
        if strict or not meant:
            *_, usual, odd = np.array(group)[np.argsort(-counts.sum(axis=0), kind="stable")]
            label, place = own.labels[odd], table.where((own.codes == odd).any(axis=0).argmax())
            raise ModelError(
                f"The {role} {label!r} in {place} looks like {own.labels[usual]!r}. Spell them "
                f"alike, or if they differ, put an apostrophe before one: '{label}"
            )


def number_states(table: Table, strict: bool | None) -> tuple[Numbered, tuple[str, ...] | None]:
    """Each row's state and next state, and the names of their coordinates."""
    roles = [role for role in table.cells if kind_of(role) == "state"]
    if "state" in roles:
        whole = number(table, ["state", "next_state"], strict)
        roles = [role for role in roles if role == "state" or not _describes(table, role, whole)]
        if len(roles) == 1:
            return whole, None
    names = tuple(str(read_label(str(table.header[role]))) for role in roles)
    columns = [number(table, [role, f"next_{role}"], strict=True) for role in roles]
    return _as_tuples(table, roles, columns) if len(roles) > 1 else columns[0], names


def _describes(table: Table, role: str, whole: Numbered) -> bool:
    """Whether each state always stands beside the same label in this column and its twin."""
    part = number(table, [role, f"next_{role}"])
    filled = (part.codes >= 0) & (whole.codes >= 0)
    own = whole.codes[filled]
    return len(np.unique(joint_codes([own, part.codes[filled]]))) == len(np.unique(own))


def _as_tuples(table: Table, roles: list[str], columns: list[Numbered]) -> Numbered:
    """A word of its own in the first column, such as "done", is a state with no coordinates."""
    codes = joint_codes([column.codes.ravel() for column in columns])
    cell = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))  # where each is first
    parts: Any = np.array([column.codes.ravel()[cell] for column in columns])
    values = (c.labels.astype(object)[part] for c, part in zip(columns, parts, strict=True))
    labels = np.fromiter(zip(*values, strict=True), object)
    whole, blank = (parts >= 0).all(axis=0), (parts < 0).all(axis=0)
    alone = (parts[1:] < 0).all(axis=0) & ~np.isin(parts[0], parts[0][whole])
    for state in np.flatnonzero(~whole & ~blank):
        if not (alone[state] and isinstance(labels[state][0], str)):
            side, row = divmod(cell[state], len(table.rows))
            role = "next_" * side + roles[parts[:, state].argmin()]
            table.require(role, excused=np.arange(len(table.rows)) != row)
        labels[state] = labels[state][0]
    return Numbered(np.where(blank[codes], -1, codes).reshape(2, -1), labels)


def joint_codes(columns: Sequence[Ints]) -> Ints:
    """A number for each combination of codes, in the order in which they first appear."""
    joint = np.zeros(len(columns[0]), dtype=np.int64)
    for codes in columns:
        if (base := int(codes.max(initial=0)) + 2) * int(joint.max(initial=0)) > 2**62:
            joint = pd.factorize(joint)[0]
        joint = joint * base + codes + 1
    return pd.factorize(joint)[0]
