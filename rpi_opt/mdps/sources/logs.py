"""Estimating a model from observed transitions."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Mask
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.sources.tables.columns import LOG, NUMBERS
from rpi_opt.mdps.sources.tables.moves import Moves, read_moves

NEVER_LEFT = ("refuse", "end", "drop")
# What programs write for a gap. No sum of probabilities would show it up, as it does in a table.
PLACEHOLDER = re.compile(r"\s*(#?n/?a|<na>|nan|null|#(div/0|ref|value|num|null)!|#name\?)\s*", re.I)


def from_log(source: Any, terminal: Any, decimal: Any, rewards: Any, never_left: str) -> Draft:
    """Each pair's observed frequencies, with the mean reward of each of its outcomes."""
    if never_left not in NEVER_LEFT:
        raise InputError(f"never_left must be one of {', '.join(NEVER_LEFT)}, not {never_left!r}.")
    moves = read_moves(source, LOG, terminal, decimal, rewards)
    _refuse_placeholders(moves)
    rows = moves.rows if "count" in moves.rows else moves.rows.assign(count=1.0)
    if (bad := (rows["count"] < 0) | np.isinf(rows["count"])).any():
        wrong = rows["count"][bad].iloc[0]
        raise ModelError(f"The count in {moves.first(bad)} is {wrong:g}: it must be 0 or more.")
    if rewards is None and (bad := np.isinf(rows["paid"])).any():  # it would bar the action
        raise ModelError(f"The {moves.table.paid} observed in {moves.first(bad)} is infinite.")
    moves = replace(moves, rows=rows[rows["count"] > 0])
    if never_left == "refuse":
        moves.check_next_states(
            "or pass never_left='end' (--never-left) for all such states. If the log only stops "
            "there, never_left='drop' leaves out the rows that lead to them."
        )
    elif never_left == "drop":
        moves = replace(moves, rows=moves.rows[_going_on(moves)])
    return replace(moves, rows=_merged(moves)).draft()


def _refuse_placeholders(moves: Moves) -> None:
    for role, cells in moves.table.cells.items() if moves.table.from_file else ():
        if role not in NUMBERS and isinstance(cells, pd.Categorical):
            marks = [cell for cell in cells.categories.tolist() if PLACEHOLDER.fullmatch(str(cell))]
            gaps = cells.isin(marks)[moves.rows.index] if marks else False
            if (gaps := gaps & ~(moves.rows["ends"] & role.startswith("next_"))).any():
                raise ModelError(
                    f"The {role} in {moves.first(gaps)} is {cells[gaps.idxmax()]!r}. If unknown, "
                    "delete the row. If that is its name, put an apostrophe first."
                )


def _merged(moves: Moves) -> pd.DataFrame:
    """One row for each outcome, with its share of its pair and what it paid on average."""
    state, action, successor, ends = moves.columns("state", "action", "successor", "ends")
    (seen, paid), (n_states, n_actions) = moves.columns("count", "paid"), moves.labels.shape
    pair = pd.factorize(state * n_actions + action, sort=True)[0]
    distinct, outcome = np.unique((pair * n_states + successor) * 2 + ends, return_inverse=True)
    kept = np.zeros_like(distinct)
    kept[outcome[::-1]] = np.arange(len(outcome))[::-1]
    counts, totals = np.bincount(outcome, seen), np.bincount(pair, seen)[pair[kept]]
    # As an offset from one of them, the mean of equal rewards is exact.
    usual = paid[kept][outcome]
    offsets = np.subtract(paid, usual, out=np.zeros(len(paid)), where=np.isfinite(usual))
    mean = paid[kept] + np.bincount(outcome, seen * offsets) / counts
    return moves.rows.iloc[kept].assign(probability=counts / totals, pair_count=totals, paid=mean)


def _going_on(moves: Moves) -> Mask:
    """The rows after which the log shows a way to an ending or to a cycle."""
    state, successor, ends = moves.columns("state", "successor", "ends")
    sure = moves.terminal.copy()
    backwards = sparse.csr_array((np.ones(len(state)), (successor, state)), shape=sure.shape * 2)
    _, group = csgraph.connected_components(backwards, connection="strong")
    sure[state[ends | (group[state] == group[successor])]] = True
    steps = csgraph.dijkstra(backwards, indices=np.flatnonzero(sure), min_only=True)
    return ends | np.isfinite(steps)[successor]
