"""A model as a table with one row for each outcome."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats.containers import FilePath, reading
from rpi_opt.mdps.formats.frames import read_table, write_frame
from rpi_opt.mdps.matching import as_index
from rpi_opt.mdps.model import FiniteMDP
from rpi_opt.mdps.sources.logs import from_log
from rpi_opt.mdps.sources.tables.build import from_table
from rpi_opt.mdps.sources.tables.columns import LOG, OUTCOMES, kind_of
from rpi_opt.mdps.sources.tables.rewards import rewards_layout
from rpi_opt.mdps.sources.tables.text_labels import plain_labels

_BLANK = object()


def read(
    path: FilePath,
    terminal: Any,
    decimal: str | None = None,
    rewards: Any = None,
    sheet: str | None = None,
    log: bool = False,
    **estimating: Any,
) -> Draft:
    """The model in a table of outcomes, or the one that a log suggests."""
    if estimating and not log:
        raise InputError("never_left applies to a log. Pass log=True (--log) too.")
    table = read_table(path, (LOG if log else OUTCOMES).for_rewards(rewards), decimal, sheet)
    if isinstance(rewards, str | os.PathLike):
        layout = rewards_layout(table)
        with reading(rewards, "a table of rewards"):
            paid, name = read_table(rewards, layout, decimal), Path(rewards).name
        rewards = replace(paid, locate=lambda row: f"{paid.locate(row)} of {name}")
    return (from_log if log else from_table)(table, terminal, decimal, rewards, **estimating)


def write(mdp: FiniteMDP, path: FilePath) -> None:
    """A terminal state gets rows that end on the spot for nothing, and one more for any value."""
    model, outcomes, valued = mdp.pairs, mdp.outcomes(), np.flatnonzero(mdp.terminal_rewards)
    resting = np.flatnonzero(~model.live)
    places = np.append(
        outcomes.pair.searchsorted(resting), np.full(len(valued), len(outcomes.pair))
    )

    def rows(listed: Any, at_rest: Any, of_value: Any) -> Any:
        added = np.append(np.resize(at_rest, len(resting)), np.resize(of_value, len(valued)))
        return np.insert(listed, places, added)

    pair = rows(outcomes.pair, resting, -1)
    state = rows(model.state[outcomes.pair], model.state[resting], valued)
    successor = rows(outcomes.next_state, model.state[resting], -1)
    parts = _state_columns(mdp)
    columns = [(name, part.take(state)) for name, part in parts]
    actions = _categories(plain_labels(mdp.actions, "actions"))
    columns.append(("action", actions[model.action].take(pair, allow_fill=True)))
    columns += [(f"next_{name}", part.take(successor, allow_fill=True)) for name, part in parts]
    columns.append(("probability", rows(outcomes.probability, 1.0, np.nan)))
    paid = mdp.signed(rows(outcomes.reward, 0.0, mdp.terminal_rewards[valued]))
    columns.append(("cost" if mdp.minimise else "reward", paid))
    if (ends := rows(outcomes.ends, True, True)).any():
        columns.append(("terminal", _categories(["false", "true"])[ends.astype(int)]))
    if mdp.pair_counts is not None:
        columns.append(("pair_count", np.append(mdp.pair_counts, np.nan)[pair]))
    roles = OUTCOMES.roles([name for name, _ in columns])
    kinds = [kind_of(role or "") for role in dict.fromkeys(roles)]
    if len(kinds) < len(roles) or kinds[: len(parts)] != ["state"] * len(parts) or "" in kinds:
        raise InputError(
            f"A table could not tell the coordinates {[name for name, _ in parts]} from its other "
            "columns. Rename them, or write the model as netCDF."
        )
    write_frame(pd.DataFrame(dict(columns), copy=False), path)


def _state_columns(mdp: FiniteMDP) -> list[tuple[str, Any]]:
    """Each coordinate's name, and its value in each state. A word among tuples stands alone."""
    states, names = mdp.states.tolist(), list(mdp.labels.coordinates)
    if len(names) > 1:
        tuples = [state for state in states if isinstance(state, tuple)]
        words = {state for state in states if not isinstance(state, tuple)}
        if all(isinstance(w, str) for w in words) and words.isdisjoint(s[0] for s in tuples):
            padded = (
                s if isinstance(s, tuple) else (s, *[_BLANK] * (len(names) - 1)) for s in states
            )
            return [
                (name, _coordinate(part, name))
                for name, part in zip(names, zip(*padded, strict=True), strict=True)
            ]
    named = len(names) == 1 and mdp.labels.coordinate_names
    return [(names[0] if named else "state", _categories(plain_labels(states, "states")))]


def _coordinate(values: tuple[Any, ...], name: str) -> Any:
    distinct = [value for value in dict.fromkeys(values) if value is not _BLANK]
    place = {value: code for code, value in enumerate(distinct)} | {_BLANK: -1}
    cells = _categories(plain_labels(distinct, f"values of {name}"))
    return cells.take([place[value] for value in values], allow_fill=True)


def _categories(labels: list[Any]) -> Any:
    return pd.Categorical.from_codes(np.arange(len(labels)), as_index(labels))
