"""What solvers return. Every number here is in the user's units: costs for a cost model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.arrays import Floats, Ints
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.labels import as_variable
from rpi_opt.mdps.matching import as_index

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def labelled(mdp: FiniteMDP, values: Any, name: str) -> xr.DataArray:
    """(S,) values over the states, or (horizon, S) values over time and state."""
    if np.ndim(values) == 1:
        return mdp.labels.over_states(values, name)
    coords = {"time": np.arange(len(values)), "state": mdp.states}
    return xr.DataArray(as_variable(("time", "state"), values), coords, name=name)


def chosen_pairs(mdp: FiniteMDP, policy: xr.DataArray) -> Ints:
    """The pairs of an answer's policy, shaped like it."""
    action = mdp.actions.get_indexer(as_index(policy.values.ravel())).reshape(policy.shape)
    keys = mdp.pairs.state * mdp.n_actions + mdp.pairs.action
    return keys.searchsorted(np.arange(mdp.n_states) * mdp.n_actions + action)


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """Bounds, from the model alone and valid despite rounding.

    In every state, both the value of `policy` and the optimal value lie from `lower` to `upper`.
    With a horizon all three are over (time, state), and on average the bounds are on the gain.
    """

    lower: xr.DataArray
    upper: xr.DataArray
    policy: xr.DataArray

    @property
    def gap(self) -> float:
        """The widest interval: the most that the policy can lose to the optimum in any state."""
        lower, upper = self.lower.values, self.upper.values
        differ = lower != upper  # a state that is known to be infinite has no gap
        return float((upper[differ] - lower[differ]).max()) if differ.any() else 0.0

    def __repr__(self) -> str:
        count = self.lower.shape[-1]
        return f"Certificate({count:,} states, at most {self.gap:.4g} from the optimum)"


class Answer:
    """What every answer can do. Each kind registers how with the functions below."""

    def summary(self) -> str:
        """What printing shows, without the policy."""
        return summarise(self)

    def to_frame(self) -> pd.DataFrame:
        """A row for each state, sorted by coordinate: its action, value, and certified bounds."""
        return tabulate(self)

    def to_json(self) -> str:
        """One object, whose `policy`, `values`, `lower` and `upper` are keyed by state."""
        return report(self)

    def plot(self) -> Figure:
        """A solution's values and policy, or a run's returns and certified band by iteration."""
        return draw(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole answer as .nc, which `read_result` reads back.

        As .csv, .tsv or .xlsx it writes `to_frame()`, and as .json `to_json()`.
        """
        write(self, path)

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.summary(), show_policy(self)]))


def _view(name: str) -> Any:
    """A function of an answer, which a module above this one registers for each kind."""

    def missing(answer: Answer, *_: Any) -> Any:
        raise InputError(f"A {type(answer).__name__} has no {name}.")

    return singledispatch(missing)


summarise, tabulate, report = _view("summary"), _view("table"), _view("JSON report")
draw, draw_values, write = _view("picture"), _view("picture of its values"), _view("file")
show_policy = singledispatch(lambda answer: "")


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Answer):
    """The answer of `solve`. With a horizon its arrays are over (time, state), from time 0."""

    mdp: FiniteMDP
    values: xr.DataArray
    """(S,) or (horizon, S). For the average criterion they are the gain."""
    policy: xr.DataArray
    """Action labels, shaped like `values`."""
    certificate: Certificate
    error_bound: float
    """`values`, the policy's value and the optimum are all within this of each other."""
    method: str
    iterations: int
    final: xr.DataArray | None = None
    """(S,) with a horizon, what it is worth to be in each state when time is up."""
    bias: xr.DataArray | None = None
    """(S,) for the average criterion, the total by which a start there exceeds the gain."""

    @property
    def criterion(self) -> str:
        """What was optimised: "discounted", "total", "horizon" or "average"."""
        if self.final is not None:
            return "horizon"
        if self.bias is not None:
            return "average"
        return "total" if self.mdp.discount == 1 else "discounted"

    @property
    def horizon(self) -> int | None:
        return None if self.final is None else len(self.values)

    @property
    def gain(self) -> xr.DataArray | None:
        """(S,) for the average criterion, the long-run reward or cost of a step."""
        return None if self.bias is None else self.values.rename("gain")

    @cached_property
    def q_values(self) -> xr.DataArray:
        """(S, A) or (horizon, S, A), NaN on infeasible pairs. On average, r - gain + P bias."""
        if self.final is not None:
            later = [*self.values.values[1:], self.final.values]
            times = xr.DataArray(np.arange(len(later)), dims="time", name="time")
            return xr.concat([self._backup(values) for values in later], times)
        if self.bias is not None:
            return (self._backup(self.bias.values) - self.values.values[:, None]).rename("q_values")
        return self._backup(self.values.values)

    def _backup(self, values: Floats) -> xr.DataArray:
        mdp, model = self.mdp, self.mdp.pairs
        rewards = mdp.signed(values) - mdp.terminal_rewards
        # A dense product would make 0 · inf of every dead end that a pair avoids.
        q_values = model.backup(np.where(lost := np.isinf(rewards), 0.0, rewards))
        q_values[model.transitions @ (1.0 * lost) > 0] = -np.inf
        return mdp.labels.over_pairs(mdp.user_q_values(q_values), "q_values")


@dataclass(frozen=True, eq=False, repr=False)
class Result(Answer):
    """The record of a run of RPI, one of its variants, or a baseline.

    On states that are not terminal, the estimate is
    ``features @ weights + intercept + grown_features @ grown_weights``. The others keep theirs.
    It is over the pairs, or over the states if ``settings["estimates"]`` is "states".

    `history` has a row for each iterate k, the start being 0: the estimate f_k, the policy that
    was chosen from it, and their returns and bounds. docs/api.md lists its variables.
    """

    mdp: FiniteMDP
    features: FeatureMatrix
    algorithm: str
    """"rpi", "rpi_mean", "conservative_rpi", or the name of a baseline."""
    settings: Mapping[str, Any]
    """How it was run, as JSON values."""
    pair_values: Floats
    """(n_pairs,) the last estimate, or r + γPv for an estimate v over the states."""
    certificate: Certificate
    history: xr.Dataset
    stop_reason: str
    """"converged", "gap_reached", "max_iterations", "time_limit", "feature_limit",
    "precision_limit", "callback", "interrupted", "solver_failure", or for AMPI-Q "diverged"."""
    message: str
    """The reason in a sentence."""
    grown_features: Floats | None = None
    """(n_pairs, g) or (S, g), the features that growth added."""
    norm_weights: Floats | None = None
    """(n_pairs,) or (S,), the weights of a weighted ℓ1 norm."""
    constraints: Callable[[Any], Any] | None = None
    """The user's constraints on the weights. Being code, they are not saved."""
    state_values: Floats | None = None
    """(S,) the last estimate, if it is over the states."""

    @cached_property
    def q_values(self) -> xr.DataArray:
        """(S, A) the last estimate, NaN on infeasible pairs."""
        return self.mdp.labels.over_pairs(self.pair_values, "q_values")

    @property
    def policy(self) -> xr.DataArray:
        """(S,) action labels: the likeliest, if the policy is stochastic."""
        return self.certificate.policy

    @property
    def probabilities(self) -> xr.DataArray:
        """(S, A) the policy's chance of each action."""
        return self.mdp.labels.over_pairs(self.pair_probabilities(), "probabilities", fill=0.0)

    @property
    def values(self) -> xr.DataArray:
        """(S,) the last estimate, under the policy if it is over the pairs."""
        if (values := self.state_values) is None:
            values = self.mdp.pairs.by_state.sum(self.pair_values * self.pair_probabilities())
        return self.mdp.labels.over_states(values, "values")

    @property
    def weights(self) -> xr.DataArray:
        """(d,) the last weights, on the features as they were given, and by their names if any."""
        weights, names = self.history["weights"].isel(iteration=-1, drop=True), self.features.names
        return weights if names is None else weights.assign_coords(feature=list(names))

    @property
    def intercept(self) -> float:
        """The weight of the added constant, which is 0 if the features already span one."""
        return float(self.history["intercept"][-1])

    @property
    def iterations(self) -> int:
        return self.history.sizes["iteration"] - 1

    def pair_probabilities(self) -> Floats:
        """(n_pairs,) the policy's chance of each feasible pair."""
        if self.iterations in self.history.indexes.get("stochastic_iteration", ()):
            return self.history["probabilities"].values[-1]
        return self.mdp.pairs.probabilities(self.mdp.read_policy(self.policy))

    def plot_values(self) -> Figure:
        """The policy and the last estimate over the states, as a solution's `plot` draws them."""
        return draw_values(self)
