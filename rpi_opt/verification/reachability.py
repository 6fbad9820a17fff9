"""Where a model or a chain can go, decided from which chances are not 0 and so with no rounding.

`moves` is the sparse (n, S) transition matrix, and `state` is each pair's own state.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import Ints, Mask, Matrix


def reaching(chain: Matrix, targets: Mask) -> Mask:
    """(S,) the states with a path to a target."""
    sources = np.flatnonzero(targets)
    return np.isfinite(csgraph.dijkstra(chain.T, indices=sources, unweighted=True, min_only=True))


def recurrent_classes(chain: Matrix, ends: Mask) -> Ints:
    """(S,) a number for each class that is never left, and -1 elsewhere. `ends` can leave."""
    _, group = csgraph.connected_components(chain, connection="strong")
    tails, heads = (group[side] for side in chain.nonzero())
    return np.where(np.isin(group, np.append(tails[tails != heads], group[ends])), -1, group)


def sustainable(moves: Matrix, state: Ints, allowed: Mask) -> Mask:
    """(n,) the allowed pairs after which a policy need never take another kind."""
    into, allowed = sparse.csr_array(moves.T), allowed.copy()
    options = np.bincount(state[allowed], minlength=moves.shape[1])
    lost = np.flatnonzero(options == 0)
    while lost.size:
        pairs = np.unique(into[lost].indices)
        pairs = pairs[allowed[pairs]]
        allowed[pairs] = False
        np.subtract.at(options, state[pairs], 1)
        lost = np.unique(state[pairs][options[state[pairs]] == 0])
    return allowed


def surely_reaching(moves: Matrix, state: Ints, goals: Mask) -> Mask:
    """(S,) the states from which some policy ends, or takes goal pairs for ever, for certain."""
    allowed, count = np.ones(len(state), dtype=bool), moves.shape[1]
    while True:
        pairs, heads = moves[allowed].nonzero()
        graph = sparse.csr_array(
            (np.ones(len(heads)), (state[allowed][pairs], heads)), (count,) * 2
        )
        able = reaching(graph, np.bincount(state[allowed & goals], minlength=count) > 0)
        if able[state[allowed]].all():
            return able
        allowed = sustainable(moves, state, allowed & able[state])
