"""Estimating a model from observed transitions."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Floats, Ints, Mask
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.sources.tables.columns import LOG, NUMBERS
from rpi_opt.mdps.sources.tables.moves import Moves, read_moves

NEVER_LEFT = ("refuse", "end", "drop")
# What programs write for a gap. No sum of probabilities would show it up, as it does in a table.
PLACEHOLDER = re.compile(r"\s*(#?n/?a|<na>|nan|null|#(div/0|ref|value|num|null)!|#name\?)\s*", re.I)


def from_log(
    source: Any,
    terminal: Any = None,
    decimal: Any = None,
    rewards: Any = None,
    never_left: str = "refuse",
) -> Draft:
    """Each pair's observed frequencies, with the mean reward of each of its outcomes."""
    if never_left not in NEVER_LEFT:
        raise InputError(f"never_left must be one of {', '.join(NEVER_LEFT)}, not {never_left!r}.")
    moves = read_moves(source, LOG, terminal, decimal, rewards)
    _refuse_placeholders(moves)
    seen = moves.numbers.setdefault("count", np.ones(len(moves.ends)))
    if (bad := (seen < 0) | np.isinf(seen)).any():
        row = bad.argmax()
        raise ModelError(
            f"The count in {moves.table.where(row)} is {seen[row]:g}: it must be 0 or more."
        )
    moves = moves.keep(seen > 0)
    if never_left == "refuse":
        moves.check_next_states(
            "or pass never_left='end' (--never-left) for all such states. If the log only stops "
            "there, never_left='drop' leaves out the rows that lead to them."
        )
    elif never_left == "drop":
        moves = moves.keep(moves.ends | _going_on(moves)[moves.successor])
    rows = moves.labels
    pair = pd.factorize(rows.state * len(rows.actions) + rows.action, sort=True)[0]
    counts = np.bincount(pair, moves.numbers["count"])
    kept, seen, mean = _merged(moves, (pair * len(rows.states) + moves.successor) * 2 + moves.ends)
    merged = replace(moves.keep(kept), numbers={moves.paid: mean})
    draft = merged.draft(seen / counts[pair[kept]])
    by_pair = np.zeros(len(draft.rewards))
    by_pair[draft.outcomes.pair[: len(kept)]] = counts[pair[kept]]  # type: ignore[union-attr]
    return replace(draft, counts=by_pair)


def _refuse_placeholders(moves: Moves) -> None:
    for role, cells in moves.table.cells.items():
        if moves.table.from_file and role not in NUMBERS and not isinstance(cells, np.ndarray):
            gaps = cells.isin(
                [c for c in cells.categories.tolist() if PLACEHOLDER.fullmatch(str(c))]
            )
            if (gaps := gaps & ~(moves.ends & role.startswith("next_"))).any():
                raise ModelError(
                    f"The {role} in {moves.table.where(row := gaps.argmax())} is {cells[row]!r}. "
                    "If unknown, delete the row. If that is its name, put an apostrophe first."
                )


def _merged(moves: Moves, outcomes: Ints) -> tuple[Ints, Floats, Floats]:
    """One row of each outcome, how often it was seen, and what it paid on average."""
    distinct, outcome = np.unique(outcomes, return_inverse=True)
    kept, seen, paid = np.zeros_like(distinct), moves.numbers["count"], moves.numbers[moves.paid]
    kept[outcome[::-1]] = np.arange(len(outcome))[::-1]
    counts, usual = np.bincount(outcome, seen), paid[kept][outcome]
    # As an offset from one of them, the mean of equal rewards is exact.
    offsets = np.subtract(paid, usual, out=np.zeros(len(paid)), where=np.isfinite(usual))
    return kept, counts, paid[kept] + np.bincount(outcome, seen * offsets) / counts


def _going_on(moves: Moves) -> Mask:
    """(S,) the states from which the log shows a way to an ending or to a cycle."""
    state, successor, size = moves.labels.state, moves.successor, len(moves.terminal)
    backwards = sparse.csr_array((np.ones(len(state)), (successor, state)), shape=(size, size))
    _, group = csgraph.connected_components(backwards, connection="strong")
    sure = moves.terminal.copy()
    sure[state[moves.ends | (group[state] == group[successor])]] = True
    if not sure.any():
        return sure
    return np.isfinite(csgraph.dijkstra(backwards, indices=np.flatnonzero(sure), min_only=True))
