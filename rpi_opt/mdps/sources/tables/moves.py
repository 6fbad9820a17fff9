"""What tables of outcomes and logs have in common: rows that lead from a pair to a state."""

import difflib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Floats, Mask
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.labels import Labels
from rpi_opt.mdps.matching import as_index, show
from rpi_opt.mdps.sources import arrays
from rpi_opt.mdps.sources.libraries import in_order, resting_states
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import LOG, NUMBERS, Layout, kind_of
from rpi_opt.mdps.sources.tables.label_columns import number, number_states
from rpi_opt.mdps.sources.tables.numbers import read_flags, read_numbers
from rpi_opt.mdps.sources.tables.rewards import join_rewards

# Past this many states, searching for the one that a typo meant would take seconds.
MAX_SUGGESTED = 10_000


@dataclass(frozen=True, eq=False)
class Moves:
    """The rows that have an action, and what the table says of each state."""

    table: Table
    rows: pd.DataFrame
    """Indexed by position in `table`: the numbers by role; the positions `state`, `action` and
    `successor`; `ends`; `paid`; and `ahead`, a second table's pay for being in `successor`."""
    labels: Labels
    minimise: bool
    terminal: Mask
    terminal_values: Floats

    def columns(self, *names: str) -> list[Any]:
        return [self.rows[name].to_numpy() for name in names]

    def first(self, wrong: Any) -> str:
        """Where the first of these rows is."""
        return self.table.where(self.rows.index[wrong].min())

    def check_next_states(self, remedy: str) -> None:
        """Refuse a state that is entered and never left."""
        state, successor, ends = self.columns("state", "successor", "ends")
        states, names = self.labels.states, self.labels.coordinate_names
        has_rows = np.bincount(state, minlength=len(states)) > 0
        if not (dangling := ~(has_rows | self.terminal)[successor] & ~ends).any():
            return
        label, others = states[successor[dangling][0]], len(set(successor[dangling])) - 1
        known = [name for name in states[has_rows][:MAX_SUGGESTED] if isinstance(name, str)]
        close = difflib.get_close_matches(str(label), known, n=1)
        raise ModelError(
            f"The next state {show(label)} in {self.first(dangling)} has no rows of its own"
            + (f", like {others:,} more. " if others else ". ")
            + (f"The columns {names} have twins, so they are its coordinates. " if names else "")
            + (f"Did you mean {close[0]!r}? " if close else "")
            + f"If the episode ends there, declare it terminal: pass terminal=[{show(label)}] "
            f"(--terminal on the command line), {remedy}"
        )

    def draft(self) -> Draft:
        """The model, with only the labels that it uses. A state with no rows is terminal."""
        if not len(rows := self.rows):
            raise ModelError("No row is left that has an action.")
        left = np.bincount(rows["state"], minlength=len(self.terminal)) > 0
        # A terminal state's listed reward goes on a pair, so that it is checked like any other.
        if len(idle := rows[~left[rows["successor"]] & (rows["ahead"] != 0)]):
            resting = {"state": idle["successor"], "action": rows["action"].min(), "ends": True}
            idle = idle.assign(**resting, paid=idle["ahead"], probability=1.0, pair_count=0.0)
            rows = pd.concat([rows, idle[rows.columns].drop_duplicates("state")])
        state, successor, ends, paid = (
            rows[name].to_numpy() for name in ("state", "successor", "ends", "paid")
        )
        used = left | self.terminal
        used[successor] = True
        state, successor = (used.cumsum() - 1)[np.array([state, successor])]
        action, actions = in_order(rows["action"].to_numpy(), self.labels.actions)
        pairs = replace(self.labels, states=self.labels.states[used], actions=actions)
        outcomes = successor, rows["probability"].to_numpy(), 0.0 - paid if self.minimise else paid
        draft = arrays.from_rows(replace(pairs, state=state, action=action), *outcomes, ends)

        def locate(own_state: int, own_action: int) -> str:
            own = ((state == own_state) & (action == own_action))[: len(self.rows)]
            return f"first in {self.first(own)}" if own.any() else "in rewards="

        counts = None
        if "pair_count" in rows:
            pair = np.unique(state * len(actions) + action, return_inverse=True)[1]
            counts, seen = np.zeros(len(draft.rewards)), rows["pair_count"].to_numpy()
            counts[pair] = seen
            if (wrong := (counts[pair] != seen) | (seen < 0))[: len(self.rows)].any():
                raise ModelError(
                    f"The pair_count in {self.first(wrong[: len(self.rows)])} must be 0 or more, "
                    "and the same in every row of its pair."
                )
        return replace(
            draft,
            labels=replace(draft.labels, locate=locate),
            minimise=self.minimise,
            terminal=(self.terminal | ~left)[used] | resting_states(draft),
            terminal_values=self.terminal_values[used],
            counts=counts,
        )


def read_moves(source: Any, layout: Layout, terminal: Any, decimal: Any, rewards: Any) -> Moves:
    """The moves in a `Table` or a data frame. So is `rewards`, unless it is None."""
    table, is_log = Table.of_frame(source, layout.for_rewards(rewards)), layout is LOG
    ((state, successor), found), names = number_states(table, strict=is_log)
    (action,), actions = number(table, ["action"], strict=is_log)
    ends = read_flags(table, "terminal")
    # A terminal row with no action and no next state gives its state's value.
    moving = ~ends | (action >= 0) | (successor >= 0)
    excused = {"state": state >= 0, "next_state": ends | (successor >= 0), "terminal": True}
    for role in table.cells:
        table.require(role, excused.get(kind_of(role), ~moving))
    numbers, kind = read_numbers(table, NUMBERS, decimal), table.paid
    if rewards is None:
        paid, ahead = numbers.pop(kind), np.zeros(len(ends))
    else:
        kind, paid, ahead = join_rewards(table, rewards, decimal, moving, is_log)
    codes, states = in_order(np.append(state, np.where(successor < 0, state, successor)), found)
    state, successor = codes.reshape(2, -1)

    values, valued = np.full(len(states), np.nan), ~moving & ~np.isnan(paid)
    values[state[valued]] = paid[valued]
    if (wrong := valued & ((values[state] != paid) | np.isinf(paid))).any():
        place = table.where(wrong.argmax())
        raise ModelError(f"The terminal state in {place} needs one finite value.")
    labels = Labels(states, as_index(actions), state, action, coordinate_names=names)
    declared = np.bincount(state[~moving], minlength=len(states)) > 0
    ended = Draft(labels, paid, None, terminal=declared, terminal_values=values)
    ended = ended.with_terminal(terminal)
    numbers |= {"state": state, "action": action, "successor": successor, "ends": ends}
    rows = pd.DataFrame(numbers | {"paid": paid, "ahead": ahead}, copy=False)[moving]
    by_state = np.asarray(ended.terminal), np.asarray(ended.terminal_values)
    return Moves(table, rows, labels, kind == "cost", *by_state)
