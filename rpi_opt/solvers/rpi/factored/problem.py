"""RPI's four steps on a factored model.

A floor that is solved to a tolerance may dip below the last one in some state. So the floor that we
report is the estimate less a small reserve, which pays for such dips and is released at the end.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import EPS, Floats
from rpi_opt.errors import SolverError
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Scope
from rpi_opt.policies.episodes import Simulation, run_episodes
from rpi_opt.policies.factored import FactoredSimulator
from rpi_opt.results.factored.records import FactoredCertificate, FactoredResult
from rpi_opt.solvers.programs.checking import Solver
from rpi_opt.solvers.programs.deadline import Deadline, OutOfTime
from rpi_opt.solvers.rpi.factored.basis import TableBasis
from rpi_opt.solvers.rpi.factored.bellman import greedy_ranking, residual
from rpi_opt.solvers.rpi.factored.fitting import fit_values, fitted_rankings
from rpi_opt.solvers.rpi.factored.groups import AFFORDABLE_WORK, search_work
from rpi_opt.solvers.rpi.factored.proximal import proximal_steps
from rpi_opt.solvers.rpi.factored.rows import Rows
from rpi_opt.solvers.rpi.loop import Stop

# The reserve, as a share of the span of the values. One step may use about half of what is left.
RESERVE = 3e-3
# A step that raises the mean floor by less than this share of the distance to the ceiling is the
# last. Later ones only shuffle conditions that are nearly tied.
LEAST_GAIN = 0.02
# Each policy is simulated for 1,000 episodes at a discount of 0.95, and as many steps at others.
EPISODES, SIMULATED_HORIZONS = (30, 1000), 20_000
# Fitting may take this share of a time limit, and leaves the rest for the bounds.
FITTING_TIME = 0.3
# Seconds after Ctrl-C or the time limit in which to certify the point that a program had reached.
GRACE = 2.0


@dataclass(eq=False)
class Estimate:
    """Coordinates with T_μ v ≥ v in exact arithmetic, and what the floor holds back of them."""

    x: Floats
    reserve: float


class FactoredProblem:
    """RPI from `first`. Without one, from a fitted ranking and only at no cost in earnings."""

    def __init__(
        self,
        mdp: FactoredMDP,
        groups: list[Scope],
        solver: Solver,
        first: Ranking | None,
        simulated: bool,
        show: Callable[[str], None],
    ) -> None:
        self.mdp, self.basis, self.solver = mdp, TableBasis(mdp, groups), solver
        self.first, self.simulated, self.deadline = first, simulated, solver.deadline
        # The rewards alone bound every value. Their sums and this division round a little.
        error = 4 * (len(mdp.parts) + 2) * EPS * mdp.rewards.magnitude
        ends = (np.array(mdp.reward_range()) + np.array([-error, error])) / (1 - mdp.discount)
        self.lowest, self.ceiling = np.outer(ends, self.basis.constant)
        self.ending: BaseException | None = None
        """Why the run ends once the iterate in hand is certified."""
        self.rng, self._clock, self._show = np.random.default_rng(0), time.perf_counter(), show
        self._iterates: list[tuple[FactoredCertificate, dict[str, Any]]] = []
        self._simulations: dict[Ranking, Simulation] = {}

    def start(self) -> tuple[Estimate, Ranking]:
        mdp, ranking = self.mdp, self.first or greedy_ranking(self.mdp, self.mdp.rewards)
        with self._phase("fitting a first policy"):
            kept = (1 - FITTING_TIME) * self.deadline.check()
            for fitted in () if self.first else fitted_rankings(mdp, self.rng):
                ranking = fitted
                if self.deadline.check() < kept:
                    break
        span = sum(np.ptp([part.paid[..., 0], part.rewards.max(axis=-1)]) for part in mdp.parts)
        return Estimate(self.lowest, RESERVE * span / (1 - mdp.discount)), ranking

    def evaluate(self, estimate: Estimate, ranking: Ranking) -> Estimate:
        if self.ending is not None:
            raise self.ending
        rows = Rows(self.basis, ranking, estimate.x, self.deadline)
        guess, raised = fit_values(self.basis, ranking, self.rng), estimate
        x = self._solve(rows, guess, (1 - self.mdp.discount) * estimate.reserve / 4)
        with self._phase("checking the floor"):
            dip = max(rows.largest(estimate.x - x), 0.0)
            if dip <= estimate.reserve:
                raised = Estimate(x, estimate.reserve - dip)
        if len(self._iterates) == 1:
            self.lower_ceiling(guess)
            return raised
        gain, room = (np.array([raised.x, self.ceiling]) - estimate.x) @ self.basis.initial_mean
        if not gain > LEAST_GAIN * room:
            self.ending = self.ending or Stop("converged", "the floor had stopped rising")
        return raised

    def improve(self, estimate: Estimate, ranking: Ranking) -> Ranking:
        """The greedy ranking, if the floor holds for it. What that takes comes off the reserve."""
        with self._phase("improving the policy"):
            if self.ending is not None:
                return ranking
            if search_work(self.mdp, self.basis.groups, greedy=True) > 10 * AFFORDABLE_WORK:
                raise Stop("converged", "a greedier policy would be too large to certify")
            if (greedy := self.greedy(estimate.x)).same_as(ranking):
                raise Stop("converged", "the policy is greedy for its floor")
            mended = Rows(self.basis, greedy, estimate.x, self.deadline).mended(estimate.x)
            if (dip := max(estimate.x[0] - mended[0], 0.0)) > estimate.reserve:
                raise Stop("converged", "the floor would not hold for a greedier policy")
            if self.first is None and self._earns_less(greedy):
                raise Stop("converged", "another step would cost simulated earnings")
            estimate.x, estimate.reserve = mended if dip else estimate.x, estimate.reserve - dip
            return greedy
        return ranking

    def certify(self, estimate: Estimate, ranking: Ranking) -> dict[str, Any]:
        mdp, basis, run = self.mdp, self.basis, None
        with self._phase("simulating"):
            run = self._simulation(ranking) if self.simulated else None
        floor = estimate.x - (0.0 if self.ending else estimate.reserve) * basis.constant
        rows = Rows(basis, ranking, floor, Deadline())
        bounds = basis.tables(floor), basis.tables(self.ceiling)
        certificate = FactoredCertificate(mdp, ranking, *bounds, rows.largest(self.ceiling - floor))
        low, high = run.interval if run else (np.nan, np.nan)
        row = {
            "lower": certificate.mean_lower,
            "upper": certificate.mean_upper,
            "gap": certificate.gap,
            "simulated": run.mean if run else np.nan,
            "simulated_lower": low,
            "simulated_upper": high,
            "solver": "+".join(self.solver.used),
            "seconds": time.perf_counter() - self._clock,
        }
        self._clock = time.perf_counter()
        self._iterates.append((certificate, row))
        return row

    def result(self, algorithm: str, stop: Stop, settings: dict[str, Any]) -> FactoredResult:
        """The run, ending at the last iterate that was certified."""
        history = pd.DataFrame([row for _, row in self._iterates]).rename_axis("iteration")
        features = [tuple(self.mdp.names[i] for i in group) for group in self.basis.groups]
        certificate, reasons = self._iterates[-1][0], (stop.reason, stop.message)
        return FactoredResult(
            self.mdp, features, algorithm, settings, certificate, history.to_xarray(), *reasons
        )

    def greedy(self, x: Floats) -> Ranking:
        return greedy_ranking(self.mdp, residual(self.mdp, self.basis.tables(x)))

    def lower_ceiling(self, guess: Floats) -> None:
        """Solve the approximate LP, unless the run is ending."""
        if self.ending is None:
            x = self._solve(Rows(self.basis, None, self.ceiling, self.deadline), guess, np.inf)
            self.ceiling = min(self.ceiling, x, key=lambda ours: ours @ self.basis.initial_mean)

    def _solve(self, rows: Rows, x: Floats, accuracy: float) -> Floats:
        """A point that meets the Bellman rows, as good as there was time to make it."""
        doing = "lowering the ceiling" if rows.ranking is None else "raising the floor"
        with self._phase(doing):
            for reached in proximal_steps(rows, x, self.solver, accuracy):
                x = reached
        with self._phase(doing):
            rows.deadline = self.deadline
            return rows.mended(x)
        return rows.last

    def _earns_less(self, ranking: Ranking) -> bool:
        """Whether it is clearly behind our best policy so far, on the same random numbers."""
        earlier = [self._simulation(certificate.policy) for certificate, _ in self._iterates]
        best = max((self.mdp.signed(run.returns) for run in earlier), key=np.mean)
        lead = self.mdp.signed(self._simulation(ranking).returns) - best
        return bool(lead.mean() < -lead.std() / np.sqrt(len(lead)))

    def _simulation(self, ranking: Ranking) -> Simulation:
        if ranking not in self._simulations:
            count = round(np.clip(SIMULATED_HORIZONS * (1 - self.mdp.discount), *EPISODES))
            simulator = FactoredSimulator(self.mdp, ranking, None, self.deadline.check)
            self._simulations[ranking] = run_episodes(simulator, count, seed=0)
        return self._simulations[ranking]

    @contextmanager
    def _phase(self, doing: str) -> Iterator[None]:
        """Show what is going on. If it is cut short, keep the cause, and go on to certify."""
        bounds = self._iterates[-1][1] if len(self._iterates) > 1 else None
        known = f" (certified {bounds['lower']:.6g} to {bounds['upper']:.6g})" if bounds else ""
        self._show(f"Iteration {len(self._iterates)}: {doing}{known}")
        try:
            yield
        except Stop as stop:
            self.ending = stop
        except (OutOfTime, KeyboardInterrupt, SolverError) as cause:
            if self.ending is None or isinstance(self.ending, Stop):
                self.ending, self.deadline = cause, Deadline(GRACE)
