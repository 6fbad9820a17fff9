"""The feasible set of one evaluation step, as a norm sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, Ints, largest
from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends import Point, Program
from rpi_opt.solvers.programs.generation import RowGeneration
from rpi_opt.solvers.rpi.listed.rows import Rows


@dataclass(frozen=True, eq=False)
class Increment:
    """A feasible f − f_k."""

    values: Floats
    """(n_pairs,)"""
    x: Floats
    """Its coordinates."""


@dataclass(frozen=True, eq=False)
class Region:
    """The increments f − f_k in the class with T_μ f ≥ f ≥ f_k.

    They are rewards, also for a cost model, and in units of the largest Bellman slack.
    """

    rows: Rows
    solve: Callable[[Program], Point]
    radius: float
    """A bound on the root mean square of the best increment."""
    constraints: Callable[[Any], list[Any]] | None = None
    hints: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))

    @property
    def n_pairs(self) -> int:
        return self.rows.model.n_pairs

    @cached_property
    def headroom(self) -> Floats:
        """(n_pairs,) Q_μ − f_k, which no increment exceeds. It costs a policy evaluation."""
        model, rows = self.rows.model, self.rows
        values = model.solver().solve(
            model.chain(rows.policy), model.average(rows.slack, rows.policy)
        )
        return rows.slack + model.transitions @ (model.discount * values)

    def maximise(self, weights: Floats) -> Increment:
        """The increment with the largest ``weights @ increment.values``: one linear program."""
        weights = np.asarray(weights, dtype=float)
        if weights.shape != (self.n_pairs,) or not np.isfinite(weights).all():
            raise InputError(f"maximise needs {self.n_pairs} finite weights, one for each pair.")
        return self.optimum(self.rows.basis.mix(weights / (largest(weights) or 1.0)))

    def optimum(self, cost: Floats, hessian: Floats | None = None) -> Increment:
        """The increment whose coordinates maximise ``cost @ x - x @ hessian @ x / 2``."""
        increment = self.beating(cost, -np.inf, hessian)
        assert increment is not None
        return increment

    def beating(
        self, cost: Floats, above: float, hessian: Floats | None = None
    ) -> Increment | None:
        """As `optimum`, but None as soon as ``cost @ x`` is known not to exceed `above`."""
        rows, size = self.rows, self.rows.basis.size
        unit = (largest(cost) if hessian is None else largest(hessian)) or 1.0
        hessian = None if hessian is None else hessian / unit
        box = self.radius if rows.basis.kind == "orthonormal" else np.inf
        program = Program(cost / unit, None, np.zeros(0), box, hessian, self._limits)
        if not rows.basis.is_sparse:
            found = self._generation.solve(program, above / unit)
            return None if found is None else Increment(found[1], found[0][:size])
        matrix, upper = self._lifted
        padded = np.pad(program.cost, (0, matrix.shape[1] - rows.size))
        x = self.solve(replace(program, cost=padded, rows=matrix, upper=upper)).x
        assert x is not None
        beaten = cost @ x[: rows.size] <= above
        return None if beaten else Increment(rows.basis.values(x[:size]), x[:size])

    def nearest_in_sup_norm(self) -> Increment:
        """An increment with the smallest max(headroom − increment)."""
        rows = replace(self.rows, target=self.headroom)
        return replace(self, rows=rows).optimum(np.append(np.zeros(self.rows.size), -1.0))

    def raised(self, increment: Increment) -> Increment:
        """A feasible increment at or above this one, which no other lies above."""
        slack = (-self.rows.bellman_excess(increment.values)).clip(min=0.0)
        given = self.constraints
        rest = replace(
            self,
            rows=replace(self.rows, slack=slack),
            constraints=None if given is None else lambda x: given(increment.x + x),
            hints=self.tight_rows(),
        ).maximise(np.ones(self.n_pairs))
        return Increment(increment.values + rest.values, increment.x + rest.x)

    def tight_rows(self) -> Ints:
        """Rows worth starting the next program from."""
        return self._generation.tight_rows() if "_generation" in vars(self) else self.hints

    @cached_property
    def _generation(self) -> RowGeneration:
        return RowGeneration(self.rows, self.solve, self.hints)

    @cached_property
    def _lifted(self) -> tuple[Any, Floats]:
        return self.rows.lifted()

    @cached_property
    def _limits(self) -> Callable[[Any], list[Any]] | None:
        """The user's constraints, on a program's unknowns."""
        given, basis = self.constraints, self.rows.basis
        if given is None:
            return None
        if basis.is_sparse:
            return lambda x: given(x[: basis.size])
        # The user's columns may be dependent, so no box on x is safe. Row generation gets one on
        # orthonormal coordinates instead.
        axes = np.linalg.qr(basis.source.whole(), mode="r") / np.sqrt(self.n_pairs)
        sides = np.vstack([axes, -axes])
        return lambda x: [*given(x[: basis.size]), sides @ x[: basis.size] <= self.radius]
