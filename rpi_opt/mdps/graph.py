"""What can reach what under some choice of actions."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Floats, Ints, Mask, Matrix
from rpi_opt.mdps.pairs import PairModel

# A route counts a rarer move as this rare, so that adding up lengths loses none of them.
RAREST = 1e-7


def ending_chances(model: PairModel) -> Floats:
    """(n,) the chance that the episode ends on each pair."""
    return model.transitions.per_pair(model.transitions.ending)


def moves(model: PairModel, pairs: Ints | None = None) -> Matrix:
    """The sparse rows of P for these pairs, or for all."""
    rows = sparse.csr_array(model.transitions.matrix)
    return (
        model.transitions.per_pair(rows) if pairs is None else rows[model.transitions.row_of(pairs)]
    )


def components(model: PairModel, pairs: Ints | None = None) -> Ints:
    """(S,) each state's strongly connected component under these pairs, downstream ones first."""
    rows, first = moves(model, pairs), model.by_state.start
    if pairs is not None:
        first = np.cumsum(np.bincount(model.state[pairs] + 1, minlength=len(first)))
    parts = rows.data, rows.indices, rows.indptr[first]
    graph = sparse.csr_array(parts, (model.n_states,) * 2, copy=True)
    graph.sum_duplicates()
    return csgraph.connected_components(graph, connection="strong")[1]


def leaves(model: PairModel, group: Ints, pairs: Ints | None = None) -> Mask:
    """Whether each of these pairs, or of all, can lead out of its state's group."""
    rows, own = moves(model, pairs), group[model.state if pairs is None else model.state[pairs]]
    return _any(rows, group[rows.indices] != np.repeat(own, np.diff(rows.indptr)))


def _any(rows: Matrix, marks: Mask) -> Mask:
    """Whether each row has a marked entry."""
    marked = sparse.csr_array((marks, rows.indices, rows.indptr), rows.shape)
    return marked @ np.ones(rows.shape[1], dtype=bool)


def end_components(model: PairModel, allowed: Mask) -> tuple[Mask, Ints]:
    """The largest sets in which allowed pairs can circle for ever.

    Returns the pairs that stay inside such a set, and a group for each state, which is shared
    exactly by the states of one set.
    """
    inside = allowed & (ending_chances(model) == 0)
    while (pairs := np.flatnonzero(inside)).size:
        group = components(model, pairs)
        if not (leaving := leaves(model, group, pairs)).any():
            return inside, group
        inside[pairs[leaving]] = False
        _prune(model, inside, np.zeros(model.n_states, dtype=bool))
    return inside, np.arange(model.n_states)


def safe_pairs(model: PairModel, goals: Mask) -> Mask:
    """(n,) the pairs after which some policy is sure to end the episode or reach a goal state."""
    safe, ending = np.ones(model.n_pairs, dtype=bool), ending_chances(model) + goals[model.state]
    while (lost := safe & (route(model, safe, ending * safe) < 0)[model.state]).any():
        safe[lost] = False
        _prune(model, safe, goals)
        safe &= model.transitions @ (1.0 * ~model.by_state.max(safe)) == 0
    return safe


def _prune(model: PairModel, kept: Mask, goals: Mask) -> None:
    """Drop the pairs that lead to a state with no pair left to go on by, and so on.

    Following the cascade here keeps a long corridor linear, where a new search of the graph at each
    step would be quadratic. Goal states need no pair.
    """
    pairs = np.flatnonzero(kept)
    # A pair that only stays put cannot take its state anywhere.
    goes = leaves(model, np.arange(model.n_states), pairs) | (ending_chances(model)[pairs] > 0)
    pairs = pairs[goes]
    left = np.bincount(model.state[pairs], minlength=model.n_states) + goals
    into = moves(model, pairs).tocsc()
    stuck = np.flatnonzero((left == 0) & (np.diff(into.indptr) > 0)).tolist()
    # Reading single entries is several times quicker from a memoryview than from an array.
    start, source, keep = into.indptr.data, pairs[into.indices].data, kept.data
    owner, count = model.state.data, left.data
    for state in stuck:
        for pair in source[start[state] : start[state + 1]]:
            if keep[pair]:
                keep[pair] = False
                count[owner[pair]] -= 1
                if not count[owner[pair]]:
                    stuck.append(owner[pair])


def route(model: PairModel, allowed: Mask, goals: Floats) -> Ints:
    """(S,) the allowed pair that heads most surely for a goal.

    `goals` is the chance that each pair reaches one. A state with no such path gets -1. If every
    state has one, following them reaches a goal with probability 1.
    """
    pairs, size = np.flatnonzero(allowed | (goals > 0)), model.n_states
    if not goals.any():
        return np.full(size, -1)
    # The goal is one more state. A move is as long as the tries that it takes.
    rows = sparse.hstack([moves(model, pairs), sparse.csr_array(goals[pairs, None])], format="csr")
    first = np.cumsum(np.bincount(model.state[pairs] + 1, minlength=size + 2))
    parts = 1 / rows.data.clip(min=RAREST), rows.indices, rows.indptr[first]
    distance = csgraph.dijkstra(sparse.csr_array(parts, (size + 1,) * 2).T.tocsr(), indices=size)
    own = np.repeat(distance[model.state[pairs]], np.diff(rows.indptr))
    onward = _any(rows, distance[rows.indices] < own)
    farthest = 2 * distance[np.isfinite(distance)].max()
    merit = np.full(model.n_pairs, -np.inf)
    merit[pairs[onward]] = -(rows @ distance.clip(max=farthest))[onward]
    return np.where(np.isfinite(distance[:size]), model.by_state.argmax(merit), -1)
