"""The evaluation step of RPI: the largest move in the class that keeps T_μ f ≥ f ≥ f_k.

We solve for the increment, scaled by the largest slack e = T_μ f − f. Then 0 is always feasible,
whatever rounding the last step left behind.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import EPS, Floats, dense, largest
from rpi_opt.errors import InputError, SolverError
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import Policy
from rpi_opt.solvers.programs import backends
from rpi_opt.solvers.programs.backends import Backend, Point, Program
from rpi_opt.solvers.programs.checking import solve_checked, violation
from rpi_opt.solvers.programs.tolerances import FEASIBLE, ROUNDING, SWAMPED
from rpi_opt.solvers.rpi.listed.basis import (
    Basis,
    indicator_columns,
    orthonormal_basis,
    scaled_basis,
)
from rpi_opt.solvers.rpi.listed.norms import L1, Norm
from rpi_opt.solvers.rpi.listed.partition import greatest_point
from rpi_opt.solvers.rpi.listed.recording import Estimate
from rpi_opt.solvers.rpi.listed.region import Increment, Region
from rpi_opt.solvers.rpi.listed.rows import Rows

# Sparse simplex beats row generation past this many indicator features, unless each has many pairs.
SPARSE_INDICATORS, PAIRS_PER_INDICATOR = 200, 30
# Past this many sparse features of any kind, we give up conditioning them to stay sparse.
SPARSE_ANYWAY = 2000
# Dense features with a smaller share of non-zeros are looked at as sparse ones.
SPARSE_DENSITY = 0.1
# Each further pass works at this share of the scale of the last, well above that one's noise.
ZOOM = 1e-4

Constraints = Callable[[Any], list[Any]]


class OutOfTime(Exception):
    """The run's time limit has passed."""


class Evaluator:
    """Takes evaluation steps in one class, with one norm and one choice of backend."""

    def __init__(
        self,
        mdp: FiniteMDP,
        features: FeatureMatrix,
        norm: Norm,
        backend: str | Backend,
        floor: bool = True,
        constraints: Constraints | None = None,
        deadline: float = np.inf,
    ) -> None:
        self.mdp, self.model, self.norm, self.floor = mdp, mdp.pairs, norm, floor
        self.constraints, self.deadline = constraints, deadline
        self.given = features.shape[1]
        self.norm_weights: Floats | None = norm.weights if isinstance(norm, L1) else None
        self.noise = 0.0
        """How far apart two values of the last step must be for the difference to be real."""
        self.solvers: dict[str, None] = {}
        """What solved the last step, in order."""
        self._auto = backends.is_auto(backend)
        self._backends = backends.choose(backend, norm.needs, constraints, self.given)
        self.backend_name = "auto" if self._auto else self._backends[0].name
        self._hints = np.zeros(0, dtype=int)
        self._chains = self.model.solver()
        self.use(features)

    def use(self, features: FeatureMatrix) -> None:
        """Take later steps in the span of these features."""
        self.features, self.basis = features, self._choose_basis(features)

    def _choose_basis(self, features: FeatureMatrix) -> Basis:
        live, held, width = self.model.live, features.held, features.shape[1]
        if self.constraints is not None:
            # The user's constraints are on their own weights, so no column may be dropped.
            whole = features.whole()
            stays_sparse = width > SPARSE_INDICATORS and not self.norm.needs
            return scaled_basis(whole if stays_sparse else dense(whole), live, free_constant=True)
        if isinstance(held, np.ndarray) and width:
            sample = held[:: max(len(held) // 100, 1)]
            if np.count_nonzero(sample) <= max(SPARSE_DENSITY * sample.size, len(sample)):
                held = sparse.csr_array(held)
        if sparse.issparse(held):
            basis = scaled_basis(held, live)
            if self._is_direct(basis):
                return basis
            many = width > max(SPARSE_INDICATORS, len(live) / PAIRS_PER_INDICATOR)
            indicators = many and indicator_columns(held)[: self.given].all()
            able = any("sparse" in backend.capabilities for backend in self._backends)
            if able and not self.norm.needs and (indicators or width > SPARSE_ANYWAY):
                return basis
        return orthonormal_basis(features, live)

    def _is_direct(self, basis: Basis) -> bool:
        return self._auto and basis.kind == "partition" and self.norm.kind != "custom"

    def step(self, estimate: Estimate, policy: Policy) -> Estimate:
        """f_{k+1} from f_k and μ_k. Raises `SolverError` if no answer passes the checks."""
        self.check_time()
        self.solvers = {}
        norm, floor, cap = self.norm, self.floor, np.inf
        while True:
            slack = (self.model.bellman(estimate.values, policy) - estimate.values).clip(0.0, cap)
            scale = float(slack.max())
            # A slack that is all rounding would be magnified into a program of pure noise.
            if scale > 4 * EPS * largest(self.model.average(estimate.values, policy)):
                rows = Rows(self.model, self.basis, policy, slack / scale, floor)
                estimate = self._advance(estimate, rows, scale, norm)
            stake = largest(self.model.by_state.max(estimate.values))
            self.noise = FEASIBLE * scale + ROUNDING * stake
            stake = max(stake, self._best_reward)
            if scale <= SWAMPED * stake or not stake:
                return estimate if cap == np.inf or self.constraints else self._reweighted(estimate)
            # One huge slack, as from a reward of -1e9, has drowned the values that choose the
            # policy. That move is now made, so go again with it capped, to pick up the rest.
            norm, floor, cap = L1(), True, max(ZOOM * scale, stake)

    def _advance(self, estimate: Estimate, rows: Rows, scale: float, norm: Norm) -> Estimate:
        basis = self.basis
        if self._is_direct(basis):
            x = greatest_point(rows, self._chains)
            increment, self.solvers["direct"] = Increment(basis.values(x), x), None
        else:
            limits = self.limits(estimate.weights, scale)
            region = Region(rows, self._solve, self._radius(rows), limits, self._hints)
            increment = norm.step(region)
            if not isinstance(increment, Increment):
                raise InputError(f"{norm}.step must return an increment from region.maximise.")
            if norm.kind == "custom":
                increment = Increment(basis.values(increment.x), increment.x)
                if self.breach(estimate.weights + scale * (basis.to_weights @ increment.x)):
                    raise SolverError("the step broke the constraints on the weights")
            self._hints = region.tight_rows()
        broken = max(block.max() for block in rows.excess(increment.x, increment.values))
        # A step may be the sum of two checked ones.
        if not broken <= 2 * FEASIBLE + basis.noise * np.abs(increment.x).sum():
            raise SolverError(f"the step broke a constraint by {broken:.1e}")
        moved = Estimate(
            estimate.values + scale * increment.values,
            estimate.weights + scale * (basis.to_weights @ increment.x),
        )
        return self.settled(moved, rows.policy)

    def _reweighted(self, estimate: Estimate) -> Estimate:
        """Weights that are a sum of huge steps have lost digits that the values still have."""
        f, weights, basis = estimate.values, estimate.weights, self.basis
        lost = f - self.features @ weights[:-1] - weights[-1] * basis.live
        return Estimate(f, weights + basis.to_weights @ basis.project(lost))

    def gain(self, before: Estimate, after: Estimate) -> float:
        """How far a step went: its largest rise, or without the floor its mean."""
        change = after.values - before.values
        if self.floor or not change.any():
            return float(change.max())
        return float(np.average(change, weights=self.norm_weights))

    def settled(self, estimate: Estimate, policy: Policy) -> Estimate:
        """The estimate, lowered by the least constant that makes T_μ f ≥ f hold to rounding.

        Since f never falls, what a solver's tolerance left above Q would otherwise stay for good.
        """
        f, model = estimate.values, self.model
        values = model.average(f, policy)
        excess = f - model.backup(values) - 4 * EPS * (np.abs(f) + largest(values))
        if (shift := (excess / self._drain).max()) <= 0:
            return estimate
        return Estimate(f - shift * model.live, estimate.weights - shift * self.basis.constant)

    def limits(self, weights: Floats, scale: float) -> Constraints | None:
        """The user's constraints, as ones on the coordinates of a step from `weights`."""
        if (constraints := self.constraints) is None:
            return None
        start = self.mdp.sign * weights[: self.given]
        slope = self.mdp.sign * scale * self.basis.to_weights[: self.given]
        return lambda x: constraints(start + slope @ x)

    def breach(self, weights: Floats) -> float:
        """By how much these weights break the user's constraints, or 0 if they hold."""
        origin = np.zeros(self.basis.size)
        program = Program(origin, origin[None], np.zeros(1), constraints=self.limits(weights, 1.0))
        return broken if (broken := violation(program, origin)) > FEASIBLE else 0.0

    def check_time(self) -> None:
        if time.perf_counter() > self.deadline:
            raise OutOfTime

    def _solve(self, program: Program) -> Point:
        self.check_time()
        chain = self._backends
        if sparse.issparse(program.rows):  # simplex first
            chain = [backend for backend in chain if "sparse" in backend.capabilities]
            chain.sort(key=lambda backend: backend.name != "highs")
        point, name = solve_checked(program, chain)
        self.solvers[name] = None
        return point

    def _radius(self, rows: Rows) -> float:
        """Twice a bound on the root mean square of the best increment."""
        height = 2 / (1 - self.model.discount)
        if rows.floor:
            return height
        # Entries may now be negative, but only so far as keeps the weighted mean from falling.
        weights = self.norm_weights
        weights = np.ones(self.model.n_pairs) if weights is None else weights[self.model.live]
        return height * (1 + weights.sum() / weights.min() / np.sqrt(self.model.n_pairs))

    @cached_property
    def _drain(self) -> Floats:
        """How much each Bellman row gains when f is lowered by 1."""
        model = self.model
        return 1 - model.transitions @ (model.discount * ~model.terminal)

    @cached_property
    def _best_reward(self) -> float:
        return largest(self.model.by_state.max(self.model.rewards))
