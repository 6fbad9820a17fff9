"""Reading a policy in any of the forms that users write one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import normalising_divisors
from rpi_opt.mdps.labels import Labels, show
from rpi_opt.mdps.pairs import PairModel, Policy


def read_policy(labels: Labels, model: PairModel, policy: Any, name: str) -> Policy:
    """(S,) action labels, a mapping from states to actions, or (S, A) probabilities."""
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


def _is_table(policy: Any, labels: Labels) -> bool:
    if hasattr(policy, "ndim"):
        return bool(policy.ndim > 1)
    first = next(iter(policy), None)
    is_row = isinstance(first, tuple) and first not in labels.actions
    return is_row or isinstance(first, list | np.ndarray)
