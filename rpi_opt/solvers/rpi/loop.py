"""The loop that RPI and its variants share: evaluate, improve, record."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, check_count
from rpi_opt.errors import SolverError, SolverWarning
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Result
from rpi_opt.solvers.rpi.listed.evaluation import Evaluator, OutOfTime
from rpi_opt.solvers.rpi.listed.growth import Growth
from rpi_opt.solvers.rpi.listed.recording import Estimate, Recorder
from rpi_opt.solvers.rpi.listed.starts import first_estimate

Improve = Callable[[PairModel, Floats, Policy, float], tuple[Policy, dict[str, float]]]
Iterate = tuple[Estimate, Policy, dict[str, Any]]
Callback = Callable[[Mapping[str, Any]], Any]

MESSAGES = {
    "converged": "no further step is possible in this class",
    "gap_reached": "the certificate is as narrow as was asked",
    "max_iterations": "max_iterations ran out",
    "time_limit": "time_limit ran out",
    "feature_limit": "max_grown features did not close the gap",
    "precision_limit": "rounding keeps the certificate from narrowing further",
    "callback": "the callback asked to stop",
}


@dataclass
class Loop:
    """One run."""

    name: str
    evaluator: Evaluator
    improve: Improve
    growth: Growth | None = None
    reason: str = "converged"

    def iterates(self, f: Estimate, policy: Policy) -> Iterator[Iterate]:
        """Algorithm 1, until it stalls."""
        evaluator, model, idle = self.evaluator, self.evaluator.model, 0
        while True:
            previous, evaluated = f, policy
            f = evaluator.step(f, policy)
            policy, notes = self.improve(model, f.values, policy, evaluator.noise)
            yield f, policy, {"solver": "+".join(evaluator.solvers), **notes}

            idle = idle + 1 if evaluator.gain(previous, f) <= evaluator.noise else 0
            if policy.same_as(evaluated) and (evaluator.norm.maximal or idle):
                return
            if idle > 1 and not evaluator.floor:  # f and the policy could wander among ties
                return

    def with_growth(self, f: Estimate, policy: Policy, record: Recorder) -> Iterator[Iterate]:
        """The start, and then Algorithm 1 again after each stall that growth can cure."""
        yield f, policy, {}
        while True:
            for iterate in self.iterates(f, policy):
                yield iterate
            f, policy, _ = iterate
            if self.growth is None:
                return
            if self.growth.is_spent:
                self.reason = "feature_limit"
                return
            if (grown := self.growth.grow(f, record.bounds.gap)) is None:
                self.reason = "precision_limit"
                return
            f, jumped = grown
            if jumped:
                policy = self.evaluator.model.greedy(f.values, policy)
                yield f, policy, {"step": "jump"}

    def run(
        self,
        initial_policy: Any,
        start: Any,
        max_iterations: int,
        callback: Callback | None,
        true_return: bool,
    ) -> Result:
        evaluator, growth = self.evaluator, self.growth
        check_count(max_iterations, "max_iterations", 0)
        record = Recorder(evaluator.mdp, evaluator.features, true_return)
        added_constant, message = evaluator.basis.added_constant, None
        iterates = self.with_growth(*self._first(initial_policy, start), record)
        try:
            for k, (f, policy, notes) in enumerate(iterates):
                if growth is not None:
                    notes |= {"sweeps": growth.sweeps, "grown": len(growth.columns)}
                record.add(f, policy, **notes)
                stop = callback is not None and callback({"iteration": k, **record.rows[-1]})
                if growth is not None and record.bounds.gap <= growth.gap:
                    self.reason = "gap_reached"
                elif stop is True or stop is np.True_:
                    self.reason = "callback"
                elif k >= max_iterations:
                    self.reason = "max_iterations"
                else:
                    continue
                break
        except OutOfTime:
            self.reason = "time_limit"
        except SolverError as failure:
            self.reason = "solver_failure"
            message = f"a solve failed, so this is the last checked iterate: {failure}"
            warnings.warn(f"{self.name} stopped early: {message}", SolverWarning, stacklevel=3)
        return self._result(record, added_constant, message or MESSAGES[self.reason])

    def _first(self, initial_policy: Any, start: Any) -> tuple[Estimate, Policy]:
        mdp, growth = self.evaluator.mdp, self.growth
        if initial_policy is not None:
            policy = mdp.read_policy(initial_policy, "initial_policy")
        elif start is None and growth is not None and growth.may_start:
            return growth.start()
        else:
            policy = mdp.pairs.uniform()
        return first_estimate(self.evaluator, policy, start), policy

    def _result(self, record: Recorder, added_constant: bool, message: str) -> Result:
        evaluator, norm, growth = self.evaluator, self.evaluator.norm, self.growth
        # A feature that was grown just before the run ended has no weight in any row.
        grown = growth.columns[: record.rows[-1]["grown"]] if growth else []
        settings = {
            "norm": str(norm),
            "norm_kind": norm.kind,
            "strictly_monotone": bool(norm.strictly_monotone),
            "backend": evaluator.backend_name,
            "added_constant": added_constant,
            "constrained": evaluator.constraints is not None,
            "gap": growth.gap if growth else None,
        }
        return record.result(
            self.name,
            settings,
            self.reason,
            message,
            grown_features=np.column_stack(grown) if grown else None,
            norm_weights=evaluator.norm_weights,
            constraints=evaluator.constraints,
        )
