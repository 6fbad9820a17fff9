"""What tables of outcomes and logs have in common: rows that lead from a pair to a state."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Floats, Ints, Mask
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.labels import Labels
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.sources import arrays
from rpi_opt.mdps.sources.libraries import in_order, resting_states
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import LOG, NUMBERS, Layout, kind_of
from rpi_opt.mdps.sources.tables.label_columns import number, number_states
from rpi_opt.mdps.sources.tables.numbers import read_flags, read_numbers
from rpi_opt.mdps.sources.tables.rewards import as_columns, join_rewards, rewards_layout

# Past this many states, searching for the one that a typo meant would take seconds.
MAX_SUGGESTED = 10_000


@dataclass(frozen=True, eq=False)
class Moves:
    """The rows that have an action, and what the table says of each state."""

    table: Table
    labels: Labels
    """With a state and an action for each row."""
    successor: Ints
    ends: Mask
    numbers: dict[str, Floats]
    """By role, in the user's units. One of them is `paid`."""
    paid: str
    terminal: Mask
    terminal_values: Floats
    listed: Floats
    """(S,) what a second table lists as paid in each state, or 0."""

    @property
    def has_rows(self) -> Mask:
        return np.bincount(self.labels.state, minlength=len(self.terminal)) > 0

    def keep(self, rows: Mask | Ints) -> Moves:
        """These rows, and the labels that they use. Terminal states stay."""
        if rows.dtype == bool and rows.all():
            return self
        state, successor = self.labels.state[rows], self.successor[rows]
        used = self.terminal.copy()
        used[state] = used[successor] = True
        action, actions = in_order(self.labels.action[rows], self.labels.actions)
        states, place = self.labels.states[used], used.cumsum() - 1
        labels = replace(
            self.labels, states=states, actions=actions, state=place[state], action=action
        )
        numbers = {role: column[rows] for role, column in self.numbers.items()}
        by_state = self.terminal[used], self.terminal_values[used], self.listed[used]
        table, ends = self.table.keep(rows), self.ends[rows]
        return Moves(table, labels, place[successor], ends, numbers, self.paid, *by_state)

    def check_next_states(self, remedy: str) -> None:
        """Refuse a state that is entered and never left. `remedy` is formatted with its label."""
        has_rows, states, names = self.has_rows, self.labels.states, self.labels.coordinate_names
        if not (dangling := ~(has_rows | self.terminal)[self.successor] & ~self.ends).any():
            return
        label = states[self.successor[row := dangling.argmax()]]
        others = len(np.unique(self.successor[dangling])) - 1
        known = [name for name in states[has_rows][:MAX_SUGGESTED] if isinstance(name, str)]
        close = difflib.get_close_matches(str(label), known, n=1)
        raise ModelError(
            f"The next state {show(label)} in {self.table.where(row)} has no rows of its own"
            + (f", like {others:,} more. " if others else ". ")
            + (
                f"Its coordinates are the columns with a twin: {', '.join(names)}. "
                if names
                else ""
            )
            + (f"Did you mean {close[0]!r}? " if close else "")
            + f"If the episode ends there, declare it terminal: pass terminal=[{show(label)}] "
            f"(--terminal on the command line), {remedy}"
        )

    def draft(self, chances: Floats) -> Draft:
        """The model with these probabilities, where a state with no rows is terminal."""
        rows, has_rows = self.labels, self.has_rows
        if not len(chances):
            raise ModelError("No row is left that has an action.")
        columns = [
            rows.state,
            rows.action,
            self.successor,
            chances,
            self.numbers[self.paid],
            self.ends,
        ]
        # A terminal state's listed reward goes on a pair, so that it is checked like any other.
        if (idle := np.flatnonzero(~has_rows & (self.listed != 0))).size:
            added = idle, 0, idle, 1.0, self.listed[idle], True
            columns = [
                np.append(c, np.resize(a, len(idle))) for c, a in zip(columns, added, strict=True)
            ]
        if minimise := self.paid == "cost":
            columns[4] = 0.0 - columns[4]
        draft = arrays.from_outcomes(*columns, rows.states, rows.actions, rows.coordinate_names)

        def locate(state: int, action: int) -> str:
            own = self.table.rows[(rows.state == state) & (rows.action == action)]
            return f"first in {self.table.locate(own.min())}" if own.size else "in rewards="

        return replace(
            draft,
            labels=replace(draft.labels, locate=locate),
            minimise=minimise,
            terminal=self.terminal | ~has_rows | resting_states(draft),
            terminal_values=self.terminal_values,
        )


def read_moves(source: Any, layout: Layout, terminal: Any, decimal: Any, rewards: Any) -> Moves:
    """The moves in a `Table` or a data frame. So is `rewards`, unless it is None."""
    table = Table.of_frame(source, layout.for_rewards(rewards))
    visited, names = number_states(table, strict=layout is LOG)
    (action,), actions = number(table, ["action"], strict=layout is LOG)
    (state, successor), ends = visited.codes, read_flags(table, "terminal")
    # A terminal row with no action and no next state gives its state's value.
    declares = ends & (action < 0) & (successor < 0)
    excused = {"state": state >= 0, "next_state": ends | (successor >= 0), "terminal": True}
    for role in table.cells:
        table.require(role, excused.get(kind_of(role), declares))
    numbers, listed = read_numbers(table, NUMBERS, decimal), np.zeros(len(state))
    paid = table.paid
    if rewards is not None:
        rewards = Table.of_frame(as_columns(rewards), rewards_layout(table))
        paid = rewards.paid
        numbers[paid], listed = join_rewards(table, rewards, decimal, declares, layout is LOG)

    codes, states = in_order(
        np.append(state, np.where(successor < 0, state, successor)), visited.labels
    )
    (state, successor), (action[~declares], actions) = (
        codes.reshape(2, -1),
        in_order(action[~declares], actions),
    )
    labels = Labels(states, actions, state, action, coordinate_names=names)
    values, ahead = np.full(len(states), np.nan), np.zeros(len(states))
    ahead[successor[~declares]] = listed[~declares]
    valued = declares & pd.notna(numbers[paid])
    values[state[valued]] = numbers[paid][valued]
    if (differs := valued & ((values[state] != numbers[paid]) | np.isinf(values[state]))).any():
        raise ModelError(
            f"The terminal state in {table.where(differs.argmax())} needs one finite value."
        )
    declared = np.bincount(state[declares], minlength=len(states)) > 0
    ended = Draft(labels, listed, None, terminal=declared, terminal_values=values).with_terminal(
        terminal
    )
    moves = Moves(
        table, labels, successor, ends, numbers, paid, ended.terminal, ended.terminal_values, ahead
    )
    return moves.keep(~declares)
