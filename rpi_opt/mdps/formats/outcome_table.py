"""A model as a table with one row for each outcome."""

import os
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats.containers import FilePath, reading
from rpi_opt.mdps.formats.frames import read_table, write_frame
from rpi_opt.mdps.model import FiniteMDP
from rpi_opt.mdps.sources.logs import from_log
from rpi_opt.mdps.sources.tables.build import from_table
from rpi_opt.mdps.sources.tables.columns import LOG, OUTCOMES, kind_of
from rpi_opt.mdps.sources.tables.rewards import rewards_layout
from rpi_opt.mdps.sources.tables.text_labels import plain_label, plain_labels


def read(
    path: FilePath,
    terminal: Any = None,
    decimal: str | None = None,
    rewards: Any = None,
    sheet: str | None = None,
    log: bool = False,
    never_left: str | None = None,
) -> Draft:
    """The model in a table of outcomes, or the one that a log suggests."""
    if never_left and not log:
        raise InputError("never_left applies to a log. Pass log=True (--log) too.")
    table = read_table(path, (LOG if log else OUTCOMES).for_rewards(rewards), decimal, sheet)
    if isinstance(rewards, str | os.PathLike):
        layout = rewards_layout(table)
        with reading(rewards, "a table of rewards"):
            paid, name = read_table(rewards, layout, decimal), Path(rewards).name
        rewards = replace(paid, locate=lambda row: f"{paid.locate(row)} of {name}")
    given = table, terminal, decimal, rewards
    return from_log(*given, never_left or "refuse") if log else from_table(*given)


def write(mdp: FiniteMDP, path: FilePath) -> None:
    """A terminal state gets rows that end on the spot for nothing, and one more for any value."""
    model, outcomes, valued = mdp.pairs, mdp.outcomes(), np.flatnonzero(mdp.terminal_rewards)
    resting = np.flatnonzero(~model.live)
    places = outcomes.pair.searchsorted([*resting, *[model.n_pairs] * len(valued)])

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
        columns.append(("terminal", _categories(["false", "true"]).take(ends.astype(int))))
    if mdp.pair_counts is not None:
        columns.append(("pair_count", np.append(mdp.pair_counts, np.nan)[pair]))
    roles = OUTCOMES.roles([name for name, _ in columns])
    kinds = [kind_of(role or "") for role in dict.fromkeys(roles)]
    names = mdp.labels.coordinate_names or parts
    if len(kinds) < len(roles) or kinds.count("state") != len(names) or "" in kinds:
        raise InputError(
            f"A table could not tell the coordinates {mdp.labels.coordinate_names} from its other "
            "columns, or a state that is no tuple from them. Rename those, or write netCDF."
        )
    write_frame(pd.DataFrame(dict(columns), copy=False), path)


def _state_columns(mdp: FiniteMDP) -> list[tuple[str, Any]]:
    """Each coordinate's name, and its value in each state. A word among tuples stands alone."""
    states, names = mdp.states.tolist(), list(mdp.labels.coordinates)
    rows = [(label,) for label in plain_labels(states, "states")]
    if len(names) > 1:
        parts = [tuple(map(plain_label, s if isinstance(s, tuple) else [s])) for s in states]
        words, firsts = ({part[0] for part in parts if len(part) == n} for n in (1, len(names)))
        clear = all(isinstance(word, str) for word in words) and words.isdisjoint(firsts)
        names, rows = (names, parts) if clear and len({*parts}) == len(rows) else (["state"], rows)
    return list(zip(names, map(_categories, zip_longest(*rows)), strict=True))


def _categories(labels: Any) -> Any:
    codes, distinct = pd.factorize(np.fromiter(labels, object))
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=object, tupleize_cols=False))
