"""A model as a list of what can happen, which is how it is simulated and written as a table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Mask, freeze
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.pairs import PairModel, row_widths


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One entry for each thing that can follow a pair, sorted by pair.

    Terminal states have none. Rewards are rewards: costs are negated.
    """

    pair: Ints
    next_state: Ints
    probability: Floats
    reward: Floats
    ends: Mask
    """Whether this outcome ends the episode, whatever its next state is."""

    def __post_init__(self) -> None:
        freeze(self.pair, self.next_state, self.probability, self.reward, self.ends)

    @classmethod
    def expected(cls, model: PairModel) -> Outcomes:
        """The outcomes of a model that knows only expected rewards, each paying its pair's."""
        transitions = model.transitions
        total = transitions.per_pair(row_widths(transitions.matrix)).sum()
        check_size(entries=int(total), what="A list of this model's outcomes")
        moves = transitions.per_pair(sparse.csr_array(transitions.matrix)).tocoo()
        ending = transitions.per_pair(transitions.ending) * model.live
        ended = np.flatnonzero(ending)
        pair = np.concatenate([moves.row, ended])
        order = np.argsort(pair, kind="stable")
        return cls(
            pair=pair[order],
            next_state=np.concatenate([moves.col, model.state[ended]])[order],
            probability=np.concatenate([moves.data, ending[ended]])[order],
            reward=model.rewards[pair[order]],
            ends=order >= moves.nnz,
        )
