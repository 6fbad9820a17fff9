"""What a draft becomes: a model's data, and the crossing between its user and the solvers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from rpi_opt.arrays import Floats
from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft, assemble, check_discount, normalising_divisors
from rpi_opt.mdps.labels import Labels
from rpi_opt.mdps.matching import show
from rpi_opt.mdps.outcomes import Outcomes
from rpi_opt.mdps.pairs import PairModel, Policy


@dataclass(frozen=True, eq=False, init=False, repr=False)
class CheckedModel:
    """What a `FiniteMDP` holds. It knows nothing of where models come from."""

    pairs: PairModel
    """The arrays that solvers work on. Costs are negated there, and terminal states are worth 0:
    their values are folded into the rewards of the pairs that lead to them."""
    labels: Labels
    minimise: bool
    """Whether the model was given in costs."""
    step_rewards: Floats
    """(n_pairs,) the rewards without that folding."""
    terminal_rewards: Floats
    """(S,) what each terminal state is worth, as a reward, and 0 in other states."""
    pair_counts: Floats | None
    """(n_pairs,) how often each pair was observed, if the model was estimated from a log."""
    stored_outcomes: Outcomes | None
    """Each outcome's own reward, if the model was given that way."""

    @classmethod
    def from_draft(
        cls, draft: Draft, discount: Any = None, *, terminal: Any = None, initial: Any = None
    ) -> Self:
        """Validate a draft, with these settings in place of its own, and more terminal states."""
        given = {"discount": discount, "initial": initial}
        draft = replace(draft, **{key: value for key, value in given.items() if value is not None})
        mdp = object.__new__(cls)
        vars(mdp).update(assemble(draft.with_terminal(terminal)))
        return mdp.with_discount(mdp.discount) if mdp.terminal_rewards.any() else mdp

    @property
    def states(self) -> pd.Index:
        return self.labels.states

    @property
    def actions(self) -> pd.Index:
        return self.labels.actions

    @property
    def coordinates(self) -> pd.DataFrame:
        """A row for each state, in the order of `states`, and a column for each coordinate."""
        return self.labels.coordinates.copy()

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
        """(S, A) expected rewards, NaN on infeasible pairs. For a cost model, minus the costs.

        A terminal state's pairs pay its value, and end the episode.
        """
        rewards = self.step_rewards + self.terminal_rewards[self.pairs.state]
        return self.labels.over_pairs(rewards, "rewards")

    @property
    def costs(self) -> xr.DataArray:
        """(S, A) expected costs, which are minus the rewards."""
        return (0.0 - self.rewards).rename("costs")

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
    def terminal_values(self) -> xr.DataArray:
        """(S,) what it is worth to be in each terminal state, and 0 in other states."""
        return self.labels.over_states(self.signed(self.terminal_rewards), "terminal_values")

    @property
    def counts(self) -> xr.DataArray | None:
        """(S, A) how often each pair was observed, if the model was estimated from a log."""
        counts = self.pair_counts
        return None if counts is None else self.labels.over_pairs(counts, "counts", fill=0.0)

    @property
    def initial(self) -> xr.DataArray:
        """(S,) the distribution of the first state."""
        return self.labels.over_states(self.pairs.initial, "initial")

    def outcomes(self) -> Outcomes:
        """Everything that can follow each pair, with its probability and own reward."""
        own = replace(self.pairs, rewards=self.step_rewards)
        return self.stored_outcomes or Outcomes.expected(own)

    def with_discount(self, discount: float) -> Self:
        """The same model at another discount."""
        discount, rewards = check_discount(discount), self.step_rewards
        if (worth := self.terminal_rewards).any():
            ahead = self.pairs.transitions @ worth
            if (listed := self.stored_outcomes) is not None:  # those that end are in no row
                earned = listed.ends * listed.probability * worth[listed.next_state]
                ahead += np.bincount(listed.pair, earned, self.n_pairs)
            rewards = rewards + discount * ahead
        mdp = object.__new__(type(self))
        vars(mdp).update(vars(self), pairs=replace(self.pairs, rewards=rewards, discount=discount))
        return mdp

    def signed(self, values: Any) -> Any:
        """Turn rewards into the user's units, or back."""
        return 0.0 - values if self.minimise else values

    def user_values(self, values: Floats) -> Floats:
        """A solver's (..., S) values in the user's units, with terminal states at their own."""
        return self.signed(values + self.terminal_rewards)

    def user_q_values(self, q_values: Floats) -> Floats:
        """The same for (..., n_pairs) values."""
        return self.signed(q_values + self.terminal_rewards[self.pairs.state])

    def user_return(self, values: Floats) -> float:
        """The mean of a solver's (S,) values over the first state, in the user's units."""
        return float(self.pairs.initial @ self.user_values(values))

    def read_values(self, values: Any, name: str = "values") -> Floats:
        """A user's values of the states as a solver's, which are 0 in terminal states."""
        return self.signed(self.labels.state_vector(values, name, ~self.pairs.terminal))

    def read_q_values(self, q_values: Any, name: str = "q_values") -> Any:
        """A user's Q table as a solver's vector over the pairs, which is 0 in terminal states."""
        return self.signed(self.labels.pair_vector(q_values, name, self.pairs.live))

    def read_policy(self, policy: Any, name: str = "policy") -> Policy:
        """A user's policy, in any form that `evaluate` takes."""
        labels, model, live = self.labels, self.pairs, ~self.pairs.terminal
        if callable(policy):
            return Policy(labels.find_pairs(labels.call(policy, live), name, live))
        given, policy = policy, labels.align(policy, name, fill=np.nan)
        if isinstance(policy, str) or not np.iterable(policy):
            raise InputError(f"{name} must give an action for each state, not {policy!r}.")
        if not _is_table(policy, labels):
            return Policy(labels.find_pairs(policy, name, live))
        chances = labels.pair_vector(labels.align(given, name, fill=0.0), name, model.live)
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
