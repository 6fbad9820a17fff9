"""What can reach what: the graph questions behind undiscounted models."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Floats, Ints, Mask, Matrix
from rpi_opt.mdps.pairs import PairModel, Policy


def _moves(model: PairModel, pairs: Ints) -> Matrix:
    """The rows of P for these pairs, in coordinate form, with the others empty."""
    moves = sparse.csr_array(model.transitions.matrix)[model.transitions.row_of(pairs)].tocoo()
    shape = model.n_pairs, model.n_states
    return sparse.coo_array((moves.data, (pairs[moves.row], moves.col)), shape)


def _digraph(tails: Ints, heads: Ints, size: int) -> Matrix:
    return sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(size, size))


def ending_chances(model: PairModel) -> Floats:
    """(n,) the chance that the episode ends on each pair."""
    return model.transitions.per_pair(model.transitions.ending)


def end_components(model: PairModel, allowed: Mask) -> tuple[Mask, Ints]:
    """The largest sets in which allowed pairs can circle for ever.

    Returns the pairs that stay inside such a set, and a group for each state, which is shared
    exactly by the states of one set.
    """
    inside = allowed & (ending_chances(model) == 0)
    pair, successor = _moves(model, np.flatnonzero(inside)).coords
    while True:
        graph = _digraph(model.state[pair], successor, model.n_states)
        _, group = csgraph.connected_components(graph, connection="strong")
        leaving = pair[group[model.state[pair]] != group[successor]]
        if not leaving.size:
            return inside, group
        _discard(model, inside, leaving, pair, successor)
        pair, successor = pair[inside[pair]], successor[inside[pair]]


def _discard(model: PairModel, inside: Mask, leaving: Ints, pair: Ints, successor: Ints) -> None:
    """Drop pairs, then those that lead to a state left with none, and so on.

    Following the cascade here keeps a long corridor linear, where a new search for components
    at each step would be quadratic.
    """
    into = _digraph(successor, pair, max(model.n_states, model.n_pairs))
    # A pair that only stays put cannot connect its state to any other.
    travels = np.bincount(pair[successor != model.state[pair]], minlength=model.n_pairs) > 0
    left = np.bincount(model.state[inside & travels], minlength=model.n_states)
    while leaving.size:
        leaving = np.unique(leaving[inside[leaving] & travels[leaving]])
        inside[leaving] = False
        states = model.state[leaving]
        np.subtract.at(left, states, 1)
        emptied = np.unique(states[left[states] == 0])
        leaving = np.concatenate(
            [leaving[:0], *(into.indices[into.indptr[s] : into.indptr[s + 1]] for s in emptied)]
        )


def route(model: PairModel, allowed: Mask, goals: Floats) -> Ints:
    """(S,) the allowed pair that begins each state's likeliest short path to a goal.

    `goals` is the chance that each pair reaches one. A state with no such path gets -1. If every
    state has one, following them reaches a goal with probability 1.
    """
    moves = _moves(model, np.flatnonzero(allowed))
    options, targets = np.flatnonzero(allowed | (goals > 0)), np.flatnonzero(goals)
    # The search runs backwards, over nodes for the pairs, then the states, then one source.
    first, source = model.n_pairs, model.n_pairs + model.n_states
    tails = np.concatenate([np.full(len(targets), source), options, first + moves.col])
    heads = np.concatenate([targets, first + model.state[options], moves.row])
    chances = np.concatenate([goals[targets], np.ones(len(options)), moves.data])
    # A move is as long as the tries that it takes, so that the policy does not take aeons to end.
    graph = sparse.csr_array((1 / chances.clip(min=1e-100), (tails, heads)), (source + 1,) * 2)
    _, parent = csgraph.dijkstra(graph, indices=source, return_predecessors=True)
    return parent[first:source].clip(min=-1).astype(np.int64)


def endless_states(model: PairModel, policy: Policy) -> Mask:
    """(S,) the states that the policy, once there, revisits for ever."""
    moves = sparse.coo_array(model.chain(policy))
    _, group = csgraph.connected_components(moves, connection="strong")
    is_open = np.zeros(model.n_states, dtype=bool)
    is_open[group[moves.row[group[moves.row] != group[moves.col]]]] = True
    is_open[group[model.average(ending_chances(model), policy) > 0]] = True
    return ~is_open[group]
