"""What can reach what: the graph questions behind undiscounted models."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Ints, Mask, Matrix
from rpi_opt.mdps.pairs import PairModel, Policy


def _moves(model: PairModel, pairs: Ints) -> tuple[Ints, Ints]:
    """The pair and the next state of every possible move of these pairs."""
    moves = sparse.csr_array(model.transitions.matrix)[model.transitions.row_of(pairs)].tocoo()
    return pairs[moves.row], moves.col


def _digraph(tails: Ints, heads: Ints, size: int) -> Matrix:
    return sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(size, size))


def ending_pairs(model: PairModel) -> Mask:
    """(n,) whether the episode may end on this pair."""
    return model.transitions.per_pair(model.transitions.ending) > 0


def end_components(model: PairModel, allowed: Mask) -> tuple[Mask, Ints]:
    """The largest sets in which allowed pairs can circle for ever.

    Returns the pairs that stay inside such a set, and a group for each state, which is shared
    exactly by the states of one set.
    """
    inside = allowed & ~ending_pairs(model)
    pair, successor = _moves(model, np.flatnonzero(inside))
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


def route(model: PairModel, allowed: Mask, goals: Mask) -> Ints:
    """(S,) an allowed pair for each state that may lead, in fewest moves, to taking a goal pair.

    It is -1 where there is no such route. If every state has one, following them takes a goal
    pair with probability 1.
    """
    pair, successor = _moves(model, np.flatnonzero(allowed & ~goals))
    options, targets = np.flatnonzero(allowed | goals), np.flatnonzero(goals)
    # The search runs backwards, over nodes for the pairs, then the states, then one source.
    first, source = model.n_pairs, model.n_pairs + model.n_states
    tails = np.concatenate([np.full(len(targets), source), options, first + successor])
    heads = np.concatenate([targets, first + model.state[options], pair])
    _, parent = csgraph.breadth_first_order(_digraph(tails, heads, source + 1), source)
    return parent[first:source].clip(min=-1).astype(np.int64)


def endless_states(model: PairModel, policy: Policy) -> Mask:
    """(S,) the states that the policy, once there, revisits for ever."""
    moves = sparse.coo_array(model.chain(policy))
    _, group = csgraph.connected_components(moves, connection="strong")
    is_open = np.zeros(model.n_states, dtype=bool)
    is_open[group[moves.row[group[moves.row] != group[moves.col]]]] = True
    is_open[group[model.average(ending_pairs(model).astype(float), policy) > 0]] = True
    return ~is_open[group]
