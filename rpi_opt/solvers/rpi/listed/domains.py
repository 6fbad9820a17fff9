"""What an estimate runs over: the pairs, as in the paper, or the states.

RPI on state values evaluates a policy in the model that has only that policy's actions, where
states and pairs are the same thing. It improves by looking one step ahead with the whole model.
"""

from typing import Any

import numpy as np

from rpi_opt.arrays import Floats
from rpi_opt.features.matrix import Of, Rows
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import PairModel, Policy, Transitions


class Pairs:
    """Estimates of Q."""

    name: Of = "pairs"

    def __init__(self, mdp: FiniteMDP) -> None:
        self.mdp, self.model, self.rows = mdp, mdp.pairs, Rows(mdp, self.name)

    def under(self, policy: Policy) -> tuple[PairModel, Policy]:
        """The model in which to evaluate `policy`, with a pair for each entry, and the policy."""
        return self.model, policy

    def q_values(self, f: Floats) -> Floats:
        return f

    def values(self, f: Floats, policy: Policy) -> Floats:
        return self.model.average(f, policy)

    def of_q_values(self, q_values: Floats) -> Floats:
        return q_values

    def read(self, data: Any, name: str) -> Floats:
        return self.mdp.read_q_values(data, name)


class States(Pairs):
    """Estimates of V."""

    name = "states"
    _last: tuple[Policy, PairModel] | None = None

    def under(self, policy: Policy) -> tuple[PairModel, Policy]:
        model, states = self.model, np.arange(self.model.n_states)
        if self._last is None or not policy.same_as(self._last[0]):
            ending = model.average(model.transitions.per_pair(model.transitions.ending), policy)
            moves = Transitions(model.chain(policy), ending)
            paid = states, 0 * states, model.average(model.rewards, policy), moves
            self._last = policy, PairModel(*paid, model.discount, model.terminal, model.initial)
        return self._last[1], Policy(states)

    def q_values(self, f: Floats) -> Floats:
        return self.model.backup(f)

    def values(self, f: Floats, policy: Policy) -> Floats:
        return f

    def of_q_values(self, q_values: Floats) -> Floats:
        return self.model.by_state.max(q_values)

    def read(self, data: Any, name: str) -> Floats:
        return self.mdp.read_values(data, name)
