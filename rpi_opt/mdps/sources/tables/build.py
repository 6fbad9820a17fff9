"""From the cells of a table to a draft, with errors that name the line."""

from __future__ import annotations

import difflib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints, Mask
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import MAX_SUM_ERROR, NEGATIVE_NOISE, Draft
from rpi_opt.mdps.labels import Labels
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.sources import arrays
from rpi_opt.mdps.sources.libraries import in_order, resting_states
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import OUTCOMES
from rpi_opt.mdps.sources.tables.label_columns import number
from rpi_opt.mdps.sources.tables.numbers import read_flags, read_numbers
from rpi_opt.mdps.sources.tables.text_labels import look_alikes

# Past this many states, searching for the one that a typo meant would take seconds.
MAX_SUGGESTED = 10_000


def from_table(source: Any, terminal: Any = None, decimal: str | None = None) -> Draft:
    """The model in a `Table` or a data frame with one row for each outcome."""
    table = source if isinstance(source, Table) else Table.of_frame(source, OUTCOMES)
    paid, ends = "cost" if "cost" in table.cells else "reward", read_flags(table, "terminal")
    for role in "state", "action", "probability", paid:
        table.require(role)
    table.require("next_state", excused=ends)
    chances, amounts = read_numbers(table, ["probability", paid], decimal).values()
    visited, states, exact_states = number(table, ["state", "next_state"])
    (action,), actions, exact_actions = number(table, ["action"])
    np.copyto(visited[1], visited[0], where=visited[1] < 0)
    visited, states = in_order(visited.ravel(), states)
    action, actions = in_order(action, actions)
    state, successor = visited.reshape(2, -1)
    rows = Labels(states, actions, state, action)
    if (bad := (chances < NEGATIVE_NOISE) | (chances > 1 + MAX_SUM_ERROR)).any():
        row = bad.argmax()
        raise ModelError(
            f"The probability in {table.where(row)} ({rows.place(row)}) is {chances[row]:g}: it "
            "must be from 0 to 1, or a percentage such as 70%."
        )

    def locate(own_state: int, own_action: int) -> str:
        return f"first in {table.where(np.argmax((state == own_state) & (action == own_action)))}"

    rewards = 0.0 - amounts if paid == "cost" else amounts
    draft = arrays.from_outcomes(state, action, successor, chances, rewards, ends, states, actions)
    draft = replace(draft, labels=replace(draft.labels, locate=locate), minimise=paid == "cost")
    draft = draft.with_terminal(terminal).with_terminal(resting_states(draft))
    _check_next_states(table, rows, successor, ends | draft.terminal[successor])
    if table.from_file:
        _check_spelling(table, rows, successor, exact_states, exact_actions)
    return draft.with_terminal(np.bincount(state, minlength=len(states)) == 0)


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
