"""What a draft becomes: a model's data, and the crossing between its user and the solvers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft, assemble, check_discount, normalising_divisors
from rpi_opt.mdps.labels import Labels, show
from rpi_opt.mdps.outcomes import Outcomes
from rpi_opt.mdps.pairs import PairModel, Policy


@dataclass(frozen=True, eq=False, init=False, repr=False)
class CheckedModel:
    """What a `FiniteMDP` holds. It knows nothing of where models come from."""

    pairs: PairModel
    """The arrays that solvers work on. Costs are negated there."""
    labels: Labels
    minimise: bool
    """Whether the model was given in costs."""
    stored_outcomes: Outcomes | None
    """Each outcome's own reward, if the model was given that way."""

    @classmethod
    def from_draft(
        cls,
        draft: Draft,
        discount: Any = None,
        minimise: bool | None = None,
        terminal: Any = None,
        initial: Any = None,
    ) -> Self:
        """Validate a draft. These settings replace its own, but `terminal` adds to them."""
        given = {"discount": discount, "minimise": minimise, "initial": initial}
        draft = replace(draft, **{key: value for key, value in given.items() if value is not None})
        mdp = object.__new__(cls)
        vars(mdp).update(assemble(draft.with_terminal(terminal)))
        return mdp

    @property
    def states(self) -> pd.Index:
        return self.labels.states

    @property
    def actions(self) -> pd.Index:
        return self.labels.actions

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def n_pairs(self) -> int:
        """How many pairs are feasible. Vectors over them run by state, then by action."""
        return self.pairs.n_pairs

    @property
    def discount(self) -> float:
        return self.pairs.discount

    @property
    def sign(self) -> float:
        """-1 for a cost model, else 1: the factor between the user's numbers and `pairs`."""
        return -1.0 if self.minimise else 1.0

    @property
    def rewards(self) -> xr.DataArray:
        """(S, A) expected rewards, NaN on infeasible pairs. For a cost model, minus the costs."""
        return self.labels.over_pairs(self.pairs.rewards, "rewards")

    @property
    def costs(self) -> xr.DataArray:
        """(S, A) expected costs, which are minus the rewards."""
        return self.labels.over_pairs(0.0 - self.pairs.rewards, "costs")

    @property
    def transitions(self) -> sparse.csr_array:
        """(n_pairs, S) a sparse copy. What a row lacks of 1 is the chance that the episode ends."""
        transitions = self.pairs.transitions
        return transitions.per_pair(sparse.csr_array(transitions.matrix, copy=True))

    @property
    def feasible(self) -> xr.DataArray:
        """(S, A) booleans."""
        return self.labels.over_pairs(np.ones(self.n_pairs, dtype=bool), "feasible", fill=False)

    @property
    def terminal(self) -> xr.DataArray:
        """(S,) booleans."""
        return self.labels.over_states(self.pairs.terminal, "terminal")

    @property
    def initial(self) -> xr.DataArray:
        """(S,) the distribution of the first state."""
        return self.labels.over_states(self.pairs.initial, "initial")

    def outcomes(self) -> Outcomes:
        """Everything that can follow each pair, with its probability and reward."""
        return self.stored_outcomes or Outcomes.expected(self.pairs)

    def with_discount(self, discount: float) -> Self:
        """The same model at another discount."""
        mdp = object.__new__(type(self))
        vars(mdp).update(vars(self), pairs=replace(self.pairs, discount=check_discount(discount)))
        return mdp

    def signed(self, values: Any) -> Any:
        """Turn rewards into the user's units, or back."""
        return 0.0 - values if self.minimise else values

    def read_q_values(self, q_values: Any, name: str = "q_values") -> Any:
        """A user's Q table as rewards over the pairs. Terminal states are worth 0."""
        return self.signed(self.labels.pair_vector(q_values, name, self.pairs.live))

    def read_policy(self, policy: Any, name: str = "policy") -> Policy:
        """A user's policy, in any form that `evaluate` takes."""
        labels, model = self.labels, self.pairs
        policy = labels.align(policy, name)
        if isinstance(policy, str) or not np.iterable(policy):
            raise InputError(f"{name} must give an action for each state, not {policy!r}.")
        if isinstance(policy, Mapping) or not _is_table(policy, labels):
            return Policy(labels.find_pairs(policy, name, ~model.terminal))
        chances = labels.pair_vector(policy, name, model.live)
        if chances.min() < 0:
            raise InputError(f"{name} is negative at {labels.place(chances.argmin())}.")
        chances[model.by_state.start[:-1][model.terminal]] = 1.0
        sums = model.by_state.sum(chances)
        divisors = normalising_divisors(sums, model.by_state.sizes)
        if (wrong := np.isnan(divisors)).any():
            state = wrong.argmax()
            raise InputError(
                f"{name}'s probabilities of the feasible actions in state "
                f"{show(labels.states[state])} sum to {sums[state]:.10g}, not 1."
            )
        return model.stochastic(chances / divisors[model.state])

    def __deepcopy__(self, memo: Any) -> Self:
        # It is immutable, and every Gymnasium wrapper deep-copies the spec that holds it.
        return self


def _is_table(policy: Any, labels: Labels) -> bool:
    if hasattr(policy, "ndim"):
        return bool(policy.ndim > 1)
    first = next(iter(policy), None)
    is_row = isinstance(first, tuple) and first not in labels.actions
    return is_row or isinstance(first, list | np.ndarray)
