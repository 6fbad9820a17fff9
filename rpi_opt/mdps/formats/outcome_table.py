"""A model as a table with one row for each outcome."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats.containers import FilePath
from rpi_opt.mdps.formats.frames import read_table, write_frame
from rpi_opt.mdps.model import FiniteMDP
from rpi_opt.mdps.sources.tables.build import from_table
from rpi_opt.mdps.sources.tables.columns import OUTCOMES
from rpi_opt.mdps.sources.tables.text_labels import plain_labels


def read(path: FilePath, terminal: Any, decimal: str | None) -> Draft:
    """The model in a table of outcomes."""
    return from_table(read_table(path, OUTCOMES, decimal), terminal, decimal)


def write(mdp: FiniteMDP, path: FilePath) -> None:
    """A terminal state gets rows that end on the spot for nothing."""
    model, outcomes = mdp.pairs, mdp.outcomes()
    resting = np.flatnonzero(~model.live)
    places = outcomes.pair.searchsorted(resting)
    pair = np.insert(outcomes.pair, places, resting)
    successor = np.insert(outcomes.next_state, places, model.state[resting])
    paid = "cost" if mdp.minimise else "reward"
    columns = {
        "state": _column(mdp.states, model.state[pair], "states"),
        "action": _column(mdp.actions, model.action[pair], "actions"),
        "next_state": _column(mdp.states, successor, "states"),
        "probability": np.insert(outcomes.probability, places, 1.0),
        paid: np.insert(mdp.signed(outcomes.reward), places, 0.0),
    }
    if (ends := np.insert(outcomes.ends, places, True)).any():
        columns["terminal"] = pd.Categorical.from_codes(ends.astype(int), ["false", "true"])
    write_frame(pd.DataFrame(columns, copy=False), path)


def _column(labels: Any, codes: Ints, name: str) -> Any:
    return pd.Categorical.from_codes(codes, pd.Index(plain_labels(labels, name), dtype=object))
