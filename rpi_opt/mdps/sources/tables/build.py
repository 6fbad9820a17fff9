"""A model from a table with one row for each outcome."""

from typing import Any

import numpy as np

from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import MAX_SUM_ERROR, NEGATIVE_NOISE, Draft
from rpi_opt.mdps.sources.tables.columns import OUTCOMES
from rpi_opt.mdps.sources.tables.moves import read_moves


def from_table(source: Any, terminal: Any, decimal: Any, rewards: Any) -> Draft:
    """The model in a `Table` or a data frame."""
    moves = read_moves(source, OUTCOMES, terminal, decimal, rewards)
    (chances,) = moves.columns("probability")
    if (bad := (chances < NEGATIVE_NOISE) | (chances > 1 + MAX_SUM_ERROR)).any():
        pair = moves.labels.place(moves.rows.index[bad.argmax()])
        raise ModelError(
            f"The probability in {moves.first(bad)} ({pair}) is {chances[bad][0]:g}: it must be "
            "from 0 to 1, or a percentage such as 70%."
        )
    moves.check_next_states("or put true in a terminal column on that row.")
    draft, ignored = moves.draft(), moves.table.ignored
    sums = draft.matrix.sum(axis=1) + draft.ending
    several = (sums > 1.5) & (np.abs(sums - sums.round()) < MAX_SUM_ERROR)
    if (several := several & ~np.asarray(draft.terminal)[draft.labels.state]).any():
        apart = f", told apart by one of the columns {ignored}" if ignored else ""
        raise ModelError(
            f"The probabilities at {draft.labels.place(several.argmax())} sum to "
            f"{sums[several][0]:.0f}, not 1. If the table holds several models{apart}, keep the "
            "rows of one. A coordinate needs two columns, such as season and next_season."
        )
    return draft
