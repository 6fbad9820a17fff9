"""Rewards from a second table, which lists them by state, by pair or by outcome."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Floats, Ints, Mask
from rpi_opt.errors import ModelError
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.sources.tables.cells import Table
from rpi_opt.mdps.sources.tables.columns import NAMES, PAID, Layout, kind_of
from rpi_opt.mdps.sources.tables.label_columns import joint_codes, number
from rpi_opt.mdps.sources.tables.numbers import read_numbers


def rewards_layout(moves: Table) -> Layout:
    """The columns of rewards that go with this table, whose coordinates they may use."""
    if given := moves.cells.keys() & {"reward", "cost"}:
        raise ModelError(f"The table has a {given.pop()} column, so it takes no other rewards.")
    names = {role: NAMES[role] for role in ("state", "action", "next_state", "reward", "cost")}
    own = {role: [moves.header[role]] for role in moves.cells if role != kind_of(role)}
    return Layout(names | own, [PAID])


def join_rewards(
    moves: Table, rewards: Any, decimal: str | None, needed: Mask, is_log: bool
) -> tuple[str, Floats, Floats]:
    """Their kind, what each move pays, and the most listed for being in its next state."""
    if isinstance(rewards, Mapping) and all(map(np.isscalar, rewards.values())):
        rewards = pd.Series(rewards)
    if isinstance(rewards, pd.Series):  # rewards by state, unless its names say otherwise
        rewards = rewards.rename_axis("state") if rewards.index.names == [None] else rewards
        rewards = rewards.rename(rewards.name or "reward")
    rewards = Table.of_frame(rewards, rewards_layout(moves))
    rewards.require(paid := rewards.paid)
    given = read_numbers(rewards, [paid], decimal)[paid]
    keys = [role for role in rewards.cells if role != paid]
    if not keys or not moves.cells.keys() >= set(keys):
        raise ModelError(
            f"Beside the {paid}s, their table needs columns that say where each is paid. Name its "
            f"state, action or next state as the other table does: {list(moves.header.values())}."
        )
    ours, theirs = _keys((moves, keys), (rewards, keys))

    def first(table: Table, rows: Mask) -> str:
        row = rows.argmax()
        named = ", ".join(f"{table.header[key]} {show(table.cells[key][row])}" for key in keys)
        return f"{named} in {table.where(row)}"

    if (twice := pd.Index(theirs).duplicated()).any():
        raise ModelError(f"The {first(rewards, twice)} has a {paid} already.")
    source = pd.Index(theirs).get_indexer(pd.Index(ours))
    if (lacking := (source < 0) & needed).any():
        raise ModelError(f"No {paid} is listed for the {first(moves, lacking)}.")

    finite, ahead = np.where(np.isfinite(given), given, 0.0), np.zeros(len(ours))
    spare = (finite != 0) & ~np.isin(theirs, ours)
    if states := [role for role in keys if kind_of(role) == "state"]:
        following = [f"next_{role}" for role in states]
        left, entered, own = _keys((moves, states), (moves, following), (rewards, states))
        spare &= np.isin(own, left) | ~np.isin(own, entered)
        largest, order = np.zeros(max(entered.max(), own.max()) + 1), np.abs(finite).argsort()
        largest[own[order]] = finite[order]
        ahead = largest[entered]
    # A log need not have seen every pair, and a table may leave out what cannot follow one.
    if spare.any() and not is_log and "next_state" not in map(kind_of, keys):
        raise ModelError(
            f"The {first(rewards, spare)} has no transitions. Add them, or delete the row."
        )
    return paid, np.append(given, np.nan)[source], ahead


def _keys(*sides: tuple[Table, Sequence[str]]) -> list[Ints]:
    """A number for each row of each table: the same where their columns hold the same labels."""
    tables, columns = [table for table, _ in sides], []
    for roles in zip(*(roles for _, roles in sides), strict=True):
        found = [number(table, [role]) for table, role in zip(tables, roles, strict=True)]
        places = pd.factorize(np.concatenate([own.labels for own in found], dtype=object))[0]
        starts = np.cumsum([0, *(len(own.labels) for own in found)])
        codes = [np.where(c < 0, -1, c + at) for ((c,), _), at in zip(found, starts, strict=False)]
        columns.append(np.append(places, -1)[np.concatenate(codes)])
    return np.split(joint_codes(columns), np.cumsum([len(table.rows) for table in tables[:-1]]))
