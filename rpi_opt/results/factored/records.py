"""What solvers return for a `FactoredMDP`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.parts import positions
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Tables
from rpi_opt.results.records import Answer


@dataclass(frozen=True, eq=False, repr=False)
class FactoredCertificate:
    """Bounds, in the user's units, from the model alone and valid despite rounding.

    In every state, both the value of `policy` and the optimum lie from `lower` to `upper`.
    """

    mdp: FactoredMDP
    policy: Ranking
    floor: Tables
    """Under the policy's value, with costs negated."""
    ceiling: Tables
    """Over the optimum, likewise."""
    gap: float
    """The widest interval: the most that the policy can lose to the optimum in any state."""

    def lower(self, state: Any) -> float:
        """The lower bound in a state: a tuple of the parts' states, or a mapping by name."""
        return self._at(self.ceiling if self.mdp.minimise else self.floor, state)

    def upper(self, state: Any) -> float:
        """The upper bound in a state."""
        return self._at(self.floor if self.mdp.minimise else self.ceiling, state)

    @property
    def mean_lower(self) -> float:
        """The mean of `lower` over the initial distribution."""
        return self._mean(self.ceiling if self.mdp.minimise else self.floor)

    @property
    def mean_upper(self) -> float:
        """The same for `upper`."""
        return self._mean(self.floor if self.mdp.minimise else self.ceiling)

    def _at(self, bound: Tables, state: Any) -> float:
        return float(self.mdp.signed(bound(positions(self.mdp.parts, state)[:, None])[0]))

    def _mean(self, bound: Tables) -> float:
        return float(self.mdp.signed(bound.mean([part.initial for part in self.mdp.parts])))

    def __repr__(self) -> str:
        return (
            f"Certificate(the policy and the optimum lie in [{self.mean_lower:.6g}, "
            f"{self.mean_upper:.6g}] from the initial distribution)"
        )


@dataclass(frozen=True, eq=False, repr=False)
class FactoredResult(Answer):
    """The record of `rpi` or `approximate_lp` on a `FactoredMDP`.

    `history` has a row for each iterate, the start being 0. `lower` and `upper` are the means of
    its certificate over the initial distribution, and `gap` is its widest interval. `simulated` is
    its policy's mean return or cost, with a 95% interval from `simulated_lower` to
    `simulated_upper`. `solver` and `seconds` say what made the row, and how long it took.
    """

    mdp: FactoredMDP
    features: list[tuple[Hashable, ...]]
    """The groups of parts that have a table."""
    algorithm: str
    settings: Mapping[str, Any]
    certificate: FactoredCertificate
    history: xr.Dataset
    stop_reason: str
    message: str

    @property
    def policy(self) -> Ranking:
        """Call it on a tuple of states for the tuple of actions."""
        return self.certificate.policy

    @property
    def iterations(self) -> int:
        return self.history.sizes["iteration"] - 1
