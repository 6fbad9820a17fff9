"""Estimating a model from observed transitions."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Mask
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.sources.tables.columns import LOG, NUMBERS
from rpi_opt.mdps.sources.tables.label_columns import firsts, joint_codes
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
    moves = _merged(moves)
    pair, seen = joint_codes([moves.labels.state, moves.labels.action]), moves.numbers["count"]
    draft = moves.draft(seen / np.bincount(pair, seen)[pair])
    own = draft.outcomes.pair[: len(seen)]  # type: ignore[union-attr]
    return replace(draft, counts=np.bincount(own, seen, len(draft.rewards)))


def _refuse_placeholders(moves: Moves) -> None:
    for role, cells in moves.table.cells.items():
        if moves.table.from_file and role not in NUMBERS and not isinstance(cells, np.ndarray):
            gaps = cells.isin(
                [c for c in cells.categories.tolist() if PLACEHOLDER.fullmatch(str(c))]
            )
            if (gaps := gaps & ~(moves.ends & role.startswith("next_"))).any():
                raise ModelError(
                    f"The {role} in {moves.table.where(gaps.argmax())} is {cells[gaps.argmax()]!r}. "
                    "If it is unknown, delete the row. If that is its name, put an apostrophe first."
                )


def _merged(moves: Moves) -> Moves:
    """One row for each outcome."""
    outcome = joint_codes([moves.labels.state, moves.labels.action, moves.successor, moves.ends])
    merged, seen = moves.keep(firsts(outcome)), moves.numbers["count"]
    counts, first = np.bincount(outcome, seen), merged.numbers[moves.paid]
    # As an offset from the first, the mean of equal rewards is exact.
    paid, usual = moves.numbers[moves.paid], first[outcome]
    offsets = np.subtract(paid, usual, out=np.zeros(len(paid)), where=np.isfinite(usual))
    mean = first + np.bincount(outcome, seen * offsets) / counts
    return replace(merged, numbers={"count": counts, moves.paid: mean})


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
