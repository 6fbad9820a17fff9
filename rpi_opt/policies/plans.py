"""A policy with the time that it is followed for: for ever, or up to a horizon."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.chains.long_run import LongRun
from rpi_opt.mdps.graph import ending_chances
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results.records import Result, Solution


@dataclass(frozen=True, eq=False)
class Plan:
    """Its numbers are rewards, and 0 in terminal states, as in the model's `pairs`."""

    mdp: FiniteMDP
    policies: list[Policy]
    """One for each time, or one for all."""
    horizon: int | None
    final: Floats
    """(S,) what it is worth to be in each state at the horizon."""

    @classmethod
    def read(cls, mdp: FiniteMDP, policy: Any, horizon: int | None, name: str = "policy") -> Plan:
        """An answer, a policy over (time, state), or one in any form that `evaluate` takes."""
        if not isinstance(mdp, FiniteMDP):
            raise InputError(f"Pass a FiniteMDP and then the policy, not a {type(mdp).__name__}.")
        final = np.zeros(mdp.n_states)
        if isinstance(policy, Solution):
            final = final if policy.final is None else mdp.read_values(policy.final, "final")
            policy = policy.policy
        elif isinstance(policy, Result):
            mixed = (policy.pair_probabilities() % 1).any()
            policy = policy.probabilities if mixed else policy.policy
        if "time" not in getattr(policy, "dims", ()):
            return cls(mdp, [mdp.read_policy(policy, name)], horizon, final)
        if horizon not in (None, count := policy.sizes["time"]):
            raise InputError(f"{name} is for a horizon of {count}, not {horizon}.")
        rows = policy.sortby("time").transpose("time", ...)
        return cls(mdp, [mdp.read_policy(row, name) for row in rows], count, final)

    def at(self, time: int) -> Policy:
        return self.policies[min(time, len(self.policies) - 1)]

    def stationary(self) -> Policy:
        if self.horizon is not None:
            raise InputError(
                f"A policy for a horizon of {self.horizon} cannot be followed for ever."
            )
        return self.policies[0]

    @cached_property
    def long_run(self) -> LongRun:
        model, policy = self.mdp.pairs, self.stationary()
        return LongRun(model.chain(policy), model.average(ending_chances(model), policy))

    def backwards(self) -> Iterator[tuple[Policy, Floats, Floats]]:
        """From the last time to time 0: the policy, its exact values, and those a step later."""
        mdp, values = self.mdp, self.final
        if self.horizon is None:
            policy, labels = self.policies[0], mdp.labels
            mixed = policy.probabilities
            given = (
                labels.chosen(policy.pairs) if mixed is None else labels.over_pairs(mixed, "policy")
            )
            values = mdp.signed(mdp.evaluate(given).values) - mdp.terminal_rewards
            yield policy, values, values
        for time in reversed(range(self.horizon or 0)):
            later, policy = values, self.at(time)
            values = mdp.pairs.average(mdp.pairs.backup(later), policy)
            yield policy, values, later
