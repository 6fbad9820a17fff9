"""A smaller model at discount 1, in which each group of states is one state."""

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Mask
from rpi_opt.mdps.pairs import PairModel, Transitions


def merge(
    model: PairModel, group: Ints, kept: Mask, stops: Floats | None = None
) -> tuple[PairModel, Ints]:
    """The model in which a group may take any kept pair of its states, and each state's place.

    A group may also stop, for the most that `stops` (S,) offers its states, if that is not -inf.
    The new model's actions are the original pairs, with -1 for stopping.
    """
    # Numbering the groups in their original order keeps a banded model banded.
    _, first, group = np.unique(group, return_index=True, return_inverse=True)
    group, count = first.argsort().argsort()[group], len(first)
    offers = np.full(count, -np.inf)
    np.maximum.at(offers, group, -np.inf if stops is None else stops)
    pairs, stoppable = np.flatnonzero(kept), np.flatnonzero(offers > -np.inf)
    state = np.concatenate([stoppable, group[model.state[pairs]]])
    order = np.argsort(state, kind="stable")
    origin = np.concatenate([np.full(len(stoppable), -1), pairs])[order]
    rewards = np.concatenate([offers[stoppable], model.rewards[pairs]])[order]

    # A row keeps its entries apart where they now lead to one state, as their sum would be rounded.
    old, rows = model.transitions, sparse.csr_array(model.transitions.matrix)
    parts = rows.data, group[rows.indices], np.append(rows.indptr, rows.nnz)
    rows, ending = sparse.csr_array(parts, (len(old.ending) + 1, count)), np.append(old.ending, 1.0)
    index = np.where(origin < 0, len(old.ending), old.row_of(origin))
    if old.index is None:
        new = Transitions(rows[index], ending[index])
    else:
        new = Transitions(rows, ending, index)
    blank = np.zeros(count)
    return PairModel(state[order], origin, rewards, new, 1.0, blank.astype(bool), blank), group
