"""Models from other libraries, and what the ways in that list outcomes have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rpi_opt.arrays import Ints, Mask, Matrix, as_floats
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.matching import as_index, own_labels
from rpi_opt.mdps.sources import arrays
from rpi_opt.mdps.sources.given import Given, table_labels

ACTION_FIRST = ("action", "state", "next_state")


def in_order(codes: Ints, labels: Any) -> tuple[Ints, pd.Index]:
    """Drop the labels that no code uses, and sort the rest if all are whole numbers."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(labels)))
    index = as_index(labels[used])
    if index.dtype.kind in "iu" or (index.dtype.kind == "f" and (index % 1 == 0).all()):
        index, order = index.sort_values(return_indexer=True)
        used = used[order]
    rank = np.zeros(len(labels), dtype=np.int64)
    rank[used] = np.arange(len(used))
    return rank[codes], index


def resting_states(draft: Draft) -> Mask:
    """(S,) the states whose every outcome ends the episode on the spot for nothing."""
    outcomes, count = draft.outcomes, len(draft.labels.states)
    if outcomes is None or not outcomes.ends.any():
        return np.zeros(count, dtype=bool)
    state = draft.labels.state[outcomes.pair]
    rests = outcomes.ends & (outcomes.reward == 0) & (outcomes.next_state == state)
    return (np.bincount(state, rests, count) > 0) & (np.bincount(state, ~rests, count) == 0)


def from_toolbox(transitions: Any, feasible: Any, given: Given) -> Draft:
    """The toolbox's arrays, which put the action first."""
    if isinstance(transitions, np.ndarray):
        arrays.refuse_matlab_layout(transitions)
    paid = given.paid
    per_action = np.ndim(_first(paid)) == 2 or getattr(paid, "ndim", 0) == 3
    labelled = _toolbox_labels(paid) if per_action else table_labels(paid)
    given.adopt(_toolbox_labels(transitions), labelled, table_labels(feasible))
    matrices = _per_action(transitions, "transitions", given, fill=0.0)
    n_states, n_actions = matrices[0].shape[0] if matrices[0].ndim else 0, len(matrices)
    stacked = _interleave(matrices, n_states, "transitions")
    if per_action:
        if len(paid := _per_action(paid, given.kind, given)) != n_actions:
            raise ModelError(f"There are {len(paid)} reward matrices for {n_actions} actions.")
        given.paid = _interleave(paid, n_states, given.kind)
    else:
        given.paid = as_floats(given.align(paid, given.kind), given.kind, ModelError)
        if given.paid.shape not in {(n_states, n_actions), (n_states,)}:
            raise ModelError(
                f"For {n_actions} actions and {n_states} states, the {given.kind} must have shape "
                f"{(n_states, n_actions)}, ({n_states},) or {(n_actions, n_states, n_states)}, not "
                f"{given.paid.shape}."
            )
    return arrays.from_arrays(stacked, feasible, given)


def _first(data: Any) -> Any:
    """The first item of a list or a mapping."""
    if isinstance(data, Mapping):
        return next(iter(data.values()), None)
    listed = isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim == 1)
    return next(iter(data), None) if listed else None


def _toolbox_labels(data: Any) -> dict[str, pd.Index]:
    return own_labels(_first(data), ACTION_FIRST[1:]) | own_labels(data, ACTION_FIRST)


def _per_action(data: Any, name: str, given: Given, fill: Any = None) -> list[Matrix]:
    data = given.align(data, name, ACTION_FIRST)
    matrices = [] if sparse.issparse(data) or not np.iterable(data) else list(data)
    if not matrices:
        raise ModelError(f"{name} must hold one (S, S) matrix for each action.")
    aligned = (given.align(matrix, name, ACTION_FIRST[1:], fill) for matrix in matrices)
    return [as_floats(matrix, name, ModelError) for matrix in aligned]


def _interleave(matrices: list[Matrix], n_states: int, name: str) -> Matrix:
    for action, matrix in enumerate(matrices):
        if matrix.shape != (n_states, n_states):
            raise ModelError(
                f"{name} must hold one (S, S) matrix for each action, but that of action {action} "
                f"has shape {matrix.shape}. For an (S, A, S) array, call FiniteMDP itself."
            )
    if not any(map(sparse.issparse, matrices)):
        return np.stack(matrices, axis=1)
    stacked = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]


def from_quantecon(ddp: Any, **options: Any) -> Draft:
    """The model of a DiscreteDP in either of its forms."""
    if not all(hasattr(ddp, name) for name in ("R", "Q", "beta")):
        raise InputError(f"Expected a quantecon.markov.DiscreteDP, not {type(ddp).__name__}.")
    given = Given(ddp.R, ddp.beta, **options)
    if ddp.Q.ndim == 3:
        return arrays.from_arrays(ddp.Q, None, given)
    return arrays.from_pairs(ddp.s_indices, ddp.a_indices, ddp.Q, given)
