"""From the cells of a table to a model, with errors that name the line."""

from __future__ import annotations

import difflib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints, Mask
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import terminal_mask
from rpi_opt.mdps.labels import Labels, show
from rpi_opt.mdps.sources import arrays
from rpi_opt.mdps.sources.libraries import in_order, resting_states
from rpi_opt.mdps.sources.tables.columns import Table, role_of
from rpi_opt.mdps.sources.tables.numbers import is_blank, read_flags, read_numbers
from rpi_opt.mdps.sources.tables.text_labels import look_alikes, read_label

if TYPE_CHECKING:
    from rpi_opt.mdps.model import FiniteMDP

# A row with one cell that starts like this is a remark, or the fence of a pasted block.
REMARKS = ("#", "```")
# Past this many states, searching for the one that a typo meant would take seconds.
MAX_SUGGESTED = 10_000


def frame_table(frame: Any) -> Table:
    """The cells of a data frame, or of anything that makes one."""
    try:
        frame = pd.DataFrame(frame)
    except (TypeError, ValueError) as cause:
        raise ModelError(f"The table must be a pandas DataFrame: {cause}") from None
    index = frame.index
    if levels := [name for name in index.names if role_of(name) and name not in frame]:
        frame = frame.reset_index(levels)
    return Table.of(frame, list(frame.columns), lambda row: f"row {show(index[row])}")


def from_table(
    cls: type[FiniteMDP],
    table: Table,
    discount: Any,
    terminal: Any,
    initial: Any,
    decimal: str | None,
    separator: str | None = None,
) -> FiniteMDP:
    """The model in `table`. It is from a text file, whose labels need reading, if `separator`."""
    cells, from_text = table.cells, separator is not None
    visited, states, exact_states = _number([cells["state"], cells["next_state"]], from_text)
    (action,), actions, exact_actions = _number([cells["action"]], from_text)
    if (partial := (visited[0] < 0) | (action < 0)).any():
        _check_empty(table.keep(partial))
        table, visited, action = table.keep(~partial), visited[:, ~partial], action[~partial]
    if not len(action):
        raise ModelError("The table has a header and no rows.")

    paid = "cost" if "cost" in cells else "reward"
    chances, amounts = read_numbers(table, paid, decimal, trust_points=separator != ";")
    ends = read_flags(table, "terminal")
    if (lost := (visited[1] < 0) & ~ends).any():
        raise ModelError(f"The next state in {table.where(lost.argmax())} is missing.")
    np.copyto(visited[1], visited[0], where=visited[1] < 0)
    visited, states = in_order(visited.ravel(), states)
    action, actions = in_order(action, actions)
    state, successor = visited.reshape(2, -1)
    rewards = 0.0 - amounts if paid == "cost" else amounts
    draft = arrays.from_outcomes(state, action, successor, chances, rewards, ends, states, actions)

    rows = Labels(draft.labels.states, draft.labels.actions, state, action)
    ended = terminal_mask(terminal, rows) | resting_states(draft)
    _check_next_states(table, rows, successor, ends | ended[successor])
    if from_text:
        _check_spelling(table, rows, successor, exact_states, exact_actions)
    ended |= np.bincount(state, minlength=len(states)) == 0

    options = discount, paid == "cost", ended, initial
    with suppress(ModelError):
        return cls.from_draft(draft, *options)
    # The same error again, now with its line. A model must not keep labels that hold the table.
    located = _Located(**vars(draft.labels), table=table, rows=rows)
    return cls.from_draft(replace(draft, labels=located), *options)


@dataclass(frozen=True, eq=False)
class _Located(Labels):
    """Labels whose messages say where in the table a pair begins."""

    table: Table
    rows: Labels

    def place(self, pair: int | np.integer) -> str:
        own = (self.rows.state == self.state[pair]) & (self.rows.action == self.action[pair])
        return f"{super().place(pair)} (first in {self.table.where(own.argmax())})"


def _number(columns: list[Any], from_text: bool) -> tuple[Ints, Any, set[Any]]:
    """Each cell's place among the labels, -1 if blank; the labels; those marked as exact."""
    codes, found = zip(*map(pd.factorize, columns), strict=True)
    parts = [np.asarray(part) for part in found]
    alike = len({part.dtype for part in parts}) == 1
    places, labels = pd.factorize(np.concatenate(parts, dtype=None if alike else object))
    exact = set()
    # One next state called "done" makes pandas read the numbers around it as text.
    if from_text or not alike:
        read = np.fromiter((read_label(c) if isinstance(c, str) else c for c in labels), object)
        exact = {label for cell, label in zip(labels, read, strict=True) if "'" in str(cell)}
        merged, labels = pd.factorize(read)
        places = merged[places]
    own = np.split(places, np.cumsum([len(part) for part in parts[:-1]]))
    numbered = [np.append(place, -1)[code] for place, code in zip(own, codes, strict=True)]
    return np.array(numbered), labels, exact


def _check_empty(table: Table) -> None:
    """Rows without a state or an action must be blank, or remarks."""
    columns = table.cells.values()
    for row in np.flatnonzero(np.any([pd.notna(column) for column in columns], axis=0)):
        filled = [str(column[row]).strip() for column in columns if not is_blank(column[row])]
        if filled and not (len(filled) == 1 and filled[0].startswith(REMARKS)):
            missing = "state" if is_blank(table.cells["state"][row]) else "action"
            raise ModelError(
                f"The {missing} in {table.where(row)} is missing; the row has "
                f"{', '.join(map(repr, filled))}. Fill it in, or delete the row."
            )


def _check_next_states(table: Table, rows: Labels, successor: Ints, ends: Mask) -> None:
    has_rows = np.bincount(rows.state, minlength=len(rows.states)) > 0
    if not (dangling := ~has_rows[successor] & ~ends).any():
        return
    label = rows.states[successor[row := dangling.argmax()]]
    known = [name for name in rows.states[has_rows][:MAX_SUGGESTED] if isinstance(name, str)]
    close = difflib.get_close_matches(str(label), known, n=1)
    raise ModelError(
        f"The next state {show(label)} in {table.where(row)} has no rows of its own. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"If the episode ends there, declare it terminal: pass terminal=[{show(label)}] "
        "(--terminal on the command line), or put true in a terminal column on that row."
    )


def _check_spelling(
    table: Table, rows: Labels, successor: Ints, exact_states: set[Any], exact_actions: set[Any]
) -> None:
    """Refuse "Worn" beside "worn" if nothing leads to one, and "Run" if never beside "run"."""

    def refuse(name: str, labels: pd.Index, codes: Ints, odd: int, group: list[int]) -> None:
        other = next(code for code in group if code != odd)
        raise ModelError(
            f"The {name} {labels[odd]!r} in {table.where(np.argmax(codes == odd))} looks like "
            f"{labels[other]!r}. Spell them alike, or if they differ, put an apostrophe before "
            f"one: '{labels[odd]}"
        )

    def unmarked(labels: pd.Index, exact: set[Any]) -> list[list[int]]:
        groups = look_alikes(labels) if labels.dtype == object else []
        return [group for group in groups if exact.isdisjoint(labels[group])]

    entered = np.bincount(successor, minlength=len(rows.states)) > 0
    for group in unmarked(rows.states, exact_states):
        if not entered[group].all():
            refuse("state", rows.states, rows.state, group[entered[group].argmin()], group)
    for group in unmarked(rows.actions, exact_actions):
        offered = [rows.state[rows.action == code] for code in group[:2]]
        if not np.isin(*offered).any():
            refuse("action", rows.actions, rows.action, group[1], group)
