"""What solvers return. Every number here is in the user's units: costs for a cost model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, singledispatch
from typing import TYPE_CHECKING, Any

import xarray as xr

from rpi_opt.arrays import Floats
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.mdps import FiniteMDP

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """Bounds, from the model alone and valid despite rounding.

    In every state, both the value of `policy` and the optimal value lie from `lower` to `upper`.
    """

    lower: xr.DataArray
    upper: xr.DataArray
    policy: xr.DataArray

    @property
    def gap(self) -> float:
        """The widest interval: the most that the policy can lose to the optimum in any state."""
        return float((self.upper.values - self.lower.values).max())

    def __repr__(self) -> str:
        return f"Certificate({len(self.lower):,} states, at most {self.gap:.4g} from the optimum)"


class Answer:
    """What every answer can do. Each kind registers how with the functions below."""

    def plot(self) -> Figure:
        """A solution's values and policy, or a run's returns and certified band by iteration."""
        return draw(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this answer, with its model, as netCDF. `read_result` reads it back."""
        write(self, path)

    def __repr__(self) -> str:
        return summarise(self)


@singledispatch
def summarise(answer: Answer) -> str:
    raise NotImplementedError


@singledispatch
def draw(answer: Answer) -> Figure:
    raise NotImplementedError


@singledispatch
def write(answer: Answer, path: str | os.PathLike[str]) -> None:
    raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Answer):
    """The answer of `solve`."""

    mdp: FiniteMDP
    values: xr.DataArray
    """(S,)"""
    policy: xr.DataArray
    """(S,) action labels."""
    certificate: Certificate
    error_bound: float
    """`values`, the policy's value and the optimum are all within this of each other."""
    method: str
    iterations: int

    @cached_property
    def q_values(self) -> xr.DataArray:
        """(S, A), NaN on infeasible pairs."""
        q_values = self.mdp.pairs.backup(self.mdp.signed(self.values.values))
        return self.mdp.labels.over_pairs(self.mdp.signed(q_values), "q_values")


@dataclass(frozen=True, eq=False, repr=False)
class Result(Answer):
    """The record of a run of RPI, one of its variants, or a baseline.

    On states that are not terminal, the estimate is
    ``features @ weights + intercept + grown_features @ grown_weights``. On the others it is 0.

    `history` has a row for each iterate k, the start being 0. Row k holds the estimate f_k and
    the policy μ_k that was chosen from it:

    ==================  ==========================================================================
    weights, intercept  f_k, with `grown_weights` if features were grown
    policy              μ_k as action labels, the likeliest if it is stochastic
    probabilities       μ_k over the feasible pairs, for each `stochastic_iteration` alone
    estimate            the mean of f_k(s, μ_k(s)) over the initial distribution
    true_return         the same mean of the exact value of μ_k; NaN if it was switched off
    lower, upper        the same mean of the certificate of μ_k
    gap                 the widest interval of that certificate
    bellman_violation   the most by which f_k breaks T f ≥ f, for the policy that it evaluates
    monotone_violation  the most by which f_k is worse than f_(k-1)
    step                "start", "evaluate", or "jump" for sweeps of value iteration
    solver, seconds     what made this row, and how long it took
    sweeps              sweeps of the model that growth has spent up to here
    ==================  ==========================================================================
    """

    mdp: FiniteMDP
    features: FeatureMatrix
    algorithm: str
    """"rpi", "rpi_mean", "conservative_rpi", or the name of a baseline."""
    settings: Mapping[str, Any]
    """How it was run, as JSON values."""
    pair_values: Floats
    """(n_pairs,) the last estimate."""
    certificate: Certificate
    history: xr.Dataset
    stop_reason: str
    """"converged", "gap_reached", "max_iterations", "time_limit", "feature_limit",
    "precision_limit", "callback", "solver_failure", or for AMPI-Q "diverged"."""
    message: str
    """The reason in a sentence."""
    grown_features: Floats | None = None
    """(n_pairs, g) the features that growth added."""
    norm_weights: Floats | None = None
    """(n_pairs,) the weights of a weighted ℓ1 norm."""
    constraints: Callable[[Any], Any] | None = field(default=None)
    """The user's constraints on the weights. Being code, they are not saved."""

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
        """(S,) the last estimate under the policy."""
        values = self.mdp.pairs.by_state.sum(self.pair_values * self.pair_probabilities())
        return self.mdp.labels.over_states(values, "values")

    @property
    def weights(self) -> xr.DataArray:
        """(d,) the last weights, on the features as they were given."""
        return self.history["weights"].isel(iteration=-1, drop=True)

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
