"""Turning the iterates of any algorithm into a `Result`, with its history and certificate."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rpi_opt.arrays import Floats
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.mdps.labels import as_variable
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.certificates import bound_policy, reward_bounds
from rpi_opt.solvers.programs.deadline import NEVER, Deadline, OutOfTime
from rpi_opt.solvers.rpi.listed.domains import Pairs
from rpi_opt.solvers.rpi.listed.estimates import Estimate
from rpi_opt.solvers.rpi.loop import Stop


class Recorder:
    """Collects one row of history for each iterate. It takes rewards, and restores costs."""

    def __init__(
        self, domain: Pairs, features: FeatureMatrix, true_return: bool, deadline: Deadline = NEVER
    ) -> None:
        self.domain, self.mdp, self.features = domain, domain.mdp, features
        self.bounds = reward_bounds(domain.model)
        """The certificate of the latest row, with the least upper bound of any row."""
        self.rows: list[dict[str, Any]] = []
        self._true_return, self._chains = (
            true_return,
            replace(domain.model.solver(), check_time=deadline.check),
        )
        self._iterates: list[tuple[Floats, Policy]] = []
        self._values = np.zeros(0)
        self._clock = time.perf_counter()

    def add(self, estimate: Estimate, policy: Policy, **extras: float) -> dict[str, Any]:
        """Record f_k and the policy chosen from it, and return their row.

        `extras` become variables of the history, as they are, and NaN in rows without them.
        """
        mdp, model, f = self.mdp, self.mdp.pairs, estimate.values
        seconds = time.perf_counter() - self._clock
        step = estimate.step if self.rows else "start"
        previous = self._iterates[-1][1] if self.rows else policy
        fixed, evaluated = self.domain.under(previous if step == "evaluate" else policy)
        values = self.domain.values(f, policy)
        bounds = bound_policy(model, values, policy).capped(self.bounds)
        true_return = np.nan
        if self.rows and policy.same_as(previous):
            true_return = self.rows[-1]["true_return"]
        elif self._true_return:
            with suppress(OutOfTime):  # the row is certified all the same
                true_return = mdp.user_return(model.evaluate(policy, self._chains))
        lower, top = sorted(map(mdp.user_return, (bounds.lower, bounds.upper)))
        row = {
            "estimate": mdp.user_return(values),
            "true_return": true_return,
            "lower": lower,
            "upper": top,
            "gap": bounds.gap,
            "bellman_violation": (f - fixed.bellman(f, evaluated)).max(initial=0.0),
            "monotone_violation": (self._values - f).max(initial=0.0) if self.rows else 0.0,
            "step": step,
            "solver": estimate.solver,
            "seconds": seconds,
            "sweeps": 0,
            **extras,
        }
        kept = [*self.rows, row], [*self._iterates, (estimate.weights, policy)], bounds, f
        # With no call in it, this line cannot be cut in two by Ctrl-C.
        self.rows, self._iterates, self.bounds, self._values = kept
        self._clock = time.perf_counter()
        return row

    def result(self, algorithm: str, settings: dict[str, Any], stop: Stop, **more: Any) -> Result:
        """The run, ending at the latest row. `more` fills the optional fields of `Result`."""
        mdp, domain = self.mdp, self.domain
        return Result(
            mdp=mdp,
            features=self.features,
            algorithm=algorithm,
            settings={**settings, "estimates": domain.name},
            pair_values=mdp.user_q_values(domain.q_values(self._values)),
            state_values=mdp.user_values(self._values) if domain.name == "states" else None,
            certificate=self.bounds.labelled(mdp, self._iterates[-1][1]),
            history=self._history(),
            stop_reason=stop.reason,
            message=stop.message,
            **more,
        )

    def _history(self) -> xr.Dataset:
        mdp, given = self.mdp, self.features.shape[1]
        weights = np.zeros((len(self.rows), len(self._iterates[-1][0])))
        for row, (own, _) in zip(weights, self._iterates, strict=True):
            row[: len(own) - 1], row[-1] = mdp.signed(own[:-1]), mdp.signed(own[-1])
        policies = [policy for _, policy in self._iterates]
        names = dict.fromkeys(name for row in self.rows for name in row)
        data: dict[str, Any] = {
            name: ("iteration", np.array([row.get(name, np.nan) for row in self.rows]))
            for name in names
        }
        data["weights"] = ("iteration", "feature"), weights[:, :given]
        data["intercept"] = "iteration", weights[:, -1]
        if weights.shape[1] > given + 1:
            data["grown_weights"] = ("iteration", "grown_feature"), weights[:, given:-1]
        chosen = mdp.labels.chosen(np.array([policy.pairs for policy in policies]))
        data["policy"] = ("iteration", "state"), chosen
        coords = {"iteration": np.arange(len(self.rows)), "state": mdp.states}
        mixed = {k: p.probabilities for k, p in enumerate(policies) if p.probabilities is not None}
        if mixed:
            data["probabilities"] = ("stochastic_iteration", "pair"), np.array([*mixed.values()])
            coords["stochastic_iteration"] = np.array([*mixed])
        variables = {name: as_variable(*parts) for name, parts in data.items()}
        for name in "estimate", "true_return", "lower", "upper":
            variables[name].attrs["long_name"] = "Cost" if mdp.minimise else "Return"
        return xr.Dataset(variables, coords)
