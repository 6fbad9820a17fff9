"""A model from a table with one row for each outcome."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import MAX_SUM_ERROR, NEGATIVE_NOISE, Draft
from rpi_opt.mdps.sources.tables.columns import OUTCOMES
from rpi_opt.mdps.sources.tables.moves import read_moves


def from_table(
    source: Any, terminal: Any = None, decimal: Any = None, rewards: Any = None
) -> Draft:
    """The model in a `Table` or a data frame."""
    moves = read_moves(source, OUTCOMES, terminal, decimal, rewards)
    table, chances = moves.table, moves.numbers["probability"]
    if (bad := (chances < NEGATIVE_NOISE) | (chances > 1 + MAX_SUM_ERROR)).any():
        row = bad.argmax()
        raise ModelError(
            f"The probability in {table.where(row)} ({moves.labels.place(row)}) is "
            f"{chances[row]:g}: it must be from 0 to 1, or a percentage such as 70%."
        )
    moves.check_next_states("or put true in a terminal column on that row.")
    draft = moves.draft(chances)
    pair, size = draft.outcomes.pair[: len(chances)], len(draft.rewards)  # type: ignore[union-attr]
    sums = np.bincount(pair, chances, size) * ~moves.terminal[draft.labels.state]
    if (several := (sums > 1.5) & (np.abs(sums - sums.round()) < MAX_SUM_ERROR)).any():
        ignored = f", told apart by one of the columns {table.ignored}" * bool(table.ignored)
        raise ModelError(
            f"The probabilities at {draft.labels.place(several.argmax())} sum to "
            f"{sums[several][0]:.0f}, not 1. If the table holds several models{ignored}, keep the "
            "rows of one. A coordinate of the state needs two columns, such as season and "
            "next_season."
        )
    if (seen := moves.numbers.get("pair_count")) is None:
        return draft
    counts = np.zeros(size)
    counts[pair] = seen
    if (bad := (counts[pair] != seen) | (seen < 0)).any():
        raise ModelError(
            f"The pair_count in {table.where(bad.argmax())} must be 0 or more, and the same in "
            "every row of its pair."
        )
    return replace(draft, counts=counts)
