"""Reading each array layout that users bring into a draft of pairs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Mask, Matrix, as_floats, dense
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import MAX_SUM_ERROR, Draft
from rpi_opt.mdps.labels import Labels
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import own_labels
from rpi_opt.mdps.outcomes import Outcomes
from rpi_opt.mdps.sources.given import DIMS, Given, table_labels

TOOLBOX_HINT = "For one (S, S) matrix per action, use FiniteMDP.from_toolbox."


def refuse_matlab_layout(transitions: Any) -> None:
    """Name the cause if an array has its next states on the second of three axes."""
    if getattr(transitions, "ndim", 0) != 3 or transitions.shape[0] != transitions.shape[1]:
        return

    def sums_to_one(axis: int) -> bool:
        sums = np.asarray(as_floats(transitions, "transitions", ModelError).sum(axis))
        return bool(np.allclose(sums[sums != 0], 1, atol=MAX_SUM_ERROR))

    if transitions.shape[1] != transitions.shape[2] or (not sums_to_one(2) and sums_to_one(1)):
        raise ModelError(
            f"transitions, of shape {transitions.shape}, has the next states on its second axis, "
            "as in MATLAB's (S, S, A). If that is its layout, give transitions.transpose(0, 2, 1) "
            "to FiniteMDP itself, or the .mat file to read_mdp."
        )


def _dims(table: Any, flat: bool) -> tuple[str, ...]:
    """What the axes of a table run over, if it may be (S * A, S)."""
    rows = getattr(table, "index", None)
    if not flat or getattr(table, "ndim", 0) != 2 or "action" in getattr(rows, "names", ()):
        return DIMS
    if table.shape[0] == table.shape[1]:
        return "state", "next_state"
    return DIMS if isinstance(rows, pd.MultiIndex) else ("row", "next_state")


def from_arrays(transitions: Any, feasible: Any, given: Given) -> Draft:
    """(S, A, S) transitions, or (S * A, S) with row s * A + a."""
    dims = _dims(transitions, flat=True)
    given.adopt(own_labels(transitions, dims), table_labels(given.paid), table_labels(feasible))
    transitions = given.align(transitions, "transitions", dims, fill=0.0)
    if isinstance(transitions, list | tuple) and any(map(sparse.issparse, transitions)):
        raise ModelError(f"transitions is a list of sparse matrices. {TOOLBOX_HINT}")
    matrix = as_floats(transitions, "transitions", ModelError)
    refuse_matlab_layout(matrix)
    shape = matrix.shape
    if len(shape) == 3 and shape[0] == shape[2]:
        matrix = matrix.reshape(shape[0] * shape[1], shape[2])
    elif len(shape) != 2 or not shape[1] or shape[0] % shape[1]:
        raise ModelError(
            f"transitions must have shape (S, A, S), or (S * A, S), not {shape}. "
            + (TOOLBOX_HINT if len(shape) == 3 and shape[1] == shape[2] else "")
        )
    n_states = matrix.shape[1]
    labels, cells = _grid(n_states, matrix.shape[0] // max(n_states, 1), feasible, given)
    flat = getattr(given.paid, "shape", None) == matrix.shape != labels.shape
    rewards = given.signed(given.align(given.paid, given.kind, _dims(given.paid, flat)))
    if rewards.shape in {(*labels.shape, n_states), matrix.shape} - {labels.shape}:
        each = rewards.reshape(matrix.shape)[cells]
        return given.whole(_with_outcome_rewards(labels, matrix[cells], each))
    return given.whole(Draft(labels, _table_rewards(rewards, labels, cells), matrix, cells))


def from_post_decision(post_state: Any, transitions: Any, feasible: Any, given: Given) -> Draft:
    """(S, A) post-decision states, and (K, S) transitions from them."""
    post = _integers(given.align(post_state, "post_state"), "post_state")
    matrix = _matrix(given.align(transitions, "transitions", ("row", "next_state"), fill=0.0))
    rewards = given.signed(given.align(given.paid, given.kind))
    if post.ndim != 2 or len(post) != matrix.shape[1]:
        raise ModelError(
            f"post_state must have shape (S, A) and transitions (K, S), not {post.shape} and "
            f"{matrix.shape}."
        )
    labels, cells = _grid(post.shape[0], post.shape[1], feasible, given)
    rewards, index = _table_rewards(rewards, labels, cells), post.ravel()[cells]
    if (outside := ((index < 0) | (index >= matrix.shape[0])) & (rewards != -np.inf)).any():
        pair = outside.argmax()
        raise ModelError(
            f"post_state is {index[pair]} at {labels.place(pair)}, but transitions has rows 0 to "
            f"{matrix.shape[0] - 1}."
        )
    return given.whole(Draft(labels, rewards, matrix, index, shares_rows=True))


def from_pairs(state: Any, action: Any, transitions: Any, given: Given) -> Draft:
    """One row of (n, S) transitions for each listed pair."""
    matrix = _matrix(given.align_rows(transitions, "transitions", state, fill=0.0))
    rewards = given.signed(given.align_rows(given.paid, given.kind, state))
    labels = _listed(state, action, matrix.shape[1], given)
    count = len(labels.state)
    if matrix.shape[0] != count or rewards.shape not in {(count,), matrix.shape}:
        raise ModelError(
            f"For {count} pairs, transitions must have shape ({count}, S) and the rewards or "
            f"costs ({count},) or ({count}, S), not {matrix.shape} and {rewards.shape}."
        )
    if rewards.ndim == 2:
        return given.whole(_with_outcome_rewards(labels, matrix, rewards))
    return given.whole(Draft(labels, dense(rewards), matrix))


def from_outcomes(
    state: Any, action: Any, next_state: Any, chance: Any, ends: Any, given: Given
) -> Draft:
    """One entry for each outcome of each pair, in any order."""
    column = partial(given.align_rows, first=state)
    successor = _integers(column(next_state, "next_state_indices"), "next_state_indices")
    chance = as_floats(column(chance, "probabilities"), "probabilities", ModelError)
    rewards = given.signed(column(given.paid, given.kind))
    ends = np.zeros(successor.shape, bool) if ends is None else np.array(column(ends, "ends"), bool)
    seen = max(successor.max(initial=-1), _integers(state, "state_indices").max(initial=-1)) + 1
    rows = _listed(state, action, seen if given.states is None else len(given.states), given)
    if {array.shape for array in (successor, chance, rewards, ends)} != {rows.state.shape}:
        raise ModelError("Every array of outcomes must be one-dimensional, and of one length.")
    if (outside := (successor < 0) | (successor >= len(rows.states))).any():
        row = outside.argmax()
        raise ModelError(
            f"The next state {successor[row]} at {rows.place(row)} is out of range: the model "
            f"has states 0 to {len(rows.states) - 1}."
        )
    return given.whole(from_rows(rows, successor, chance, rewards, ends))


def from_rows(rows: Labels, *columns: Any) -> Draft:
    """Outcomes in any order, from their pairs and the other fields of `Outcomes`."""
    keys = rows.state.astype(np.int64) * len(rows.actions) + rows.action
    order = np.argsort(keys, kind="stable")
    opens = np.diff(keys[order], prepend=-1) > 0
    pairs = replace(rows, state=rows.state[order[opens]], action=rows.action[order[opens]])
    return sum_outcomes(pairs, Outcomes(opens.cumsum() - 1, *(part[order] for part in columns)))


def sum_outcomes(labels: Labels, outcomes: Outcomes) -> Draft:
    """The draft of the pairs in `labels`, from their outcomes."""
    pair, chance, count = outcomes.pair, outcomes.probability, len(labels.state)
    ends = np.flatnonzero(outcomes.ends)
    ending = np.bincount(pair[ends], chance[ends].clip(min=0.0), count).astype(float)
    # Nothing is added up yet, nor an ending taken out if it is below 0, so that checks see each.
    moves = np.where(outcomes.ends & (chance > 0), 0.0, chance) if ends.size else chance
    starts = pair.searchsorted(np.arange(count + 1, dtype=pair.dtype)).astype(np.int32)
    matrix = sparse.csr_array((moves, outcomes.next_state, starts), (count, len(labels.states)))
    with np.errstate(invalid="ignore"):
        paid = chance * outcomes.reward
    if some_impossible := not chance.min(initial=1.0) > 0:  # their infinite rewards are dropped
        paid[~(chance > 0)] = 0.0
    rewards = np.bincount(pair, paid, count).astype(float)
    if some_impossible:  # a pair with no possible outcome has no mean, but -inf still bars it
        impossible = np.bincount(pair, chance > 0, count) == 0
        rewards[pair[impossible[pair] & (outcomes.reward == -np.inf)]] = -np.inf
    return Draft(labels, rewards, matrix, None, ending, outcomes)


def _with_outcome_rewards(labels: Labels, matrix: Matrix, rewards: Matrix) -> Draft:
    moves = sparse.coo_array(matrix)
    paid = dense(rewards[moves.row, moves.col]) if moves.nnz else np.zeros(0)
    ends = np.zeros(moves.nnz, dtype=bool)
    draft = sum_outcomes(labels, Outcomes(moves.row, moves.col, moves.data.copy(), paid, ends))
    draft.rewards[dense(rewards.max(axis=1)) == -np.inf] = -np.inf
    return replace(draft, matrix=matrix)


def _matrix(transitions: Any) -> Matrix:
    matrix = as_floats(transitions, "transitions", ModelError)
    if matrix.ndim != 2:
        raise ModelError(f"transitions must have two dimensions, not shape {matrix.shape}.")
    return matrix


def _integers(data: Any, name: str) -> Ints:
    if isinstance(data, np.ndarray) and data.dtype.kind == "i":
        return data.astype(np.int64, copy=False)
    values = as_floats(data, name, ModelError)
    if not (whole := (np.abs(values) < 2.0**53) & (values == np.floor(values))).all():
        where = [int(i) for i in np.unravel_index(whole.argmin(), values.shape)]
        raise ModelError(f"{name}{where} is {values[tuple(where)]}, which is not an index.")
    return values.astype(np.int64)


def _grid(n_states: int, n_actions: int, feasible: Any, given: Given) -> tuple[Labels, Ints]:
    """The feasible pairs of an (S, A) table, and their flat positions in it."""
    if feasible is None:
        check_size(n_states * n_actions)
        cells = np.arange(n_states * n_actions)
    else:
        feasible = given.align(feasible, "feasible", fill=0.0)
        mask: Mask = dense(as_floats(feasible, "feasible", ModelError))
        if mask.shape != (n_states, n_actions) or not np.isin(mask, (0, 1)).all():
            raise ModelError(
                f"feasible must be a boolean array of shape {(n_states, n_actions)}; it has shape "
                f"{mask.shape}."
            )
        cells = np.flatnonzero(mask)
    return given.labels(n_states, n_actions, *np.divmod(cells, max(n_actions, 1))), cells


def _listed(state: Any, action: Any, n_states: int, given: Given) -> Labels:
    action = given.align_rows(action, "action_indices", state)
    state, action = _integers(state, "state_indices"), _integers(action, "action_indices")
    if state.ndim != 1 or state.shape != action.shape:
        raise ModelError(
            "state_indices and action_indices must be one-dimensional and of one length, not "
            f"{state.shape} and {action.shape}."
        )
    n_actions = int(action.max(initial=-1)) + 1 if given.actions is None else len(given.actions)
    check_size(int(max(n_states, n_actions)), what="Numbered this way, the model")
    for name, indices, count in ("state", state, n_states), ("action", action, n_actions):
        if (outside := (indices < 0) | (indices >= count)).any():
            row = outside.argmax()
            raise ModelError(
                f"Entry {row} (state {state[row]}, action {action[row]}) is out of range: the "
                f"model has {name}s 0 to {count - 1}."
            )
    return given.labels(n_states, n_actions, state, action)


def _table_rewards(rewards: Matrix, labels: Labels, cells: Ints) -> Floats:
    n_states, n_actions = labels.shape
    if rewards.shape in {labels.shape, (n_states * n_actions,)}:
        return dense(rewards).ravel()[cells]
    if rewards.shape == (n_states,):
        return dense(rewards)[labels.state]
    raise ModelError(
        f"For {n_states} states and {n_actions} actions, the rewards or costs must have shape "
        f"{labels.shape} or ({n_states},), or that of transitions, not {rewards.shape}. "
        + (TOOLBOX_HINT if rewards.shape == (n_actions, n_states, n_states) else "")
    )
