"""The feasible set of one evaluation step, as a norm sees it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rpi_opt.arrays import Floats, Ints, largest
from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends.base import Constraints, Program
from rpi_opt.solvers.programs.checking import Solver
from rpi_opt.solvers.programs.generation import generate_rows
from rpi_opt.solvers.rpi.listed.step.rows import Rows
from rpi_opt.solvers.rpi.listed.step.scan import Scan


@dataclass(frozen=True, eq=False)
class Increment:
    """A feasible f − f_k."""

    values: Floats
    """(n_pairs,)"""
    x: Floats
    """Its coordinates."""


@dataclass(eq=False)
class Region:
    """The increments f − f_k in the class with T_μ f ≥ f ≥ f_k.

    They are rewards, also for a cost model, and in units of the largest Bellman slack.
    """

    rows: Rows
    solver: Solver
    radius: float
    """A bound on the root mean square of the best increment."""
    constraints: Constraints | None
    hints: Ints
    """Rows that were tight in a similar region."""
    _last: Program | None = field(default=None, init=False)

    @property
    def n_pairs(self) -> int:
        return self.rows.model.n_pairs

    @cached_property
    def headroom(self) -> Floats:
        """(n_pairs,) Q_μ − f_k, which no increment exceeds. It costs a policy evaluation."""
        model, rows = self.rows.model, self.rows
        chains = replace(model.solver(), check_time=self.solver.deadline.check)
        values = chains.solve(model.chain(rows.policy), model.average(rows.slack, rows.policy))
        return rows.slack + model.transitions @ (model.discount * values)

    def maximise(self, weights: Floats) -> Increment:
        """The increment with the largest ``weights @ increment.values``: one linear program."""
        weights = np.asarray(weights, dtype=float)
        if weights.shape != (self.n_pairs,) or not np.isfinite(weights).all():
            raise InputError(f"maximise needs {self.n_pairs} finite weights, one for each pair.")
        return self.optimum(self.rows.basis.mix(weights / (largest(weights) or 1.0)))

    def optimum(
        self, cost: Floats, hessian: Floats | None = None, above: float = -np.inf
    ) -> Increment:
        """The increment whose coordinates maximise ``cost @ x - x @ hessian @ x / 2``.

        It is 0 instead, as soon as ``cost @ x`` is known not to exceed `above`.
        """
        basis = self.rows.basis
        unit = (largest(cost) if hessian is None else largest(hessian)) or 1.0
        cost, hessian = cost / unit, None if hessian is None else hessian / unit
        given = self.constraints
        limits = given and (lambda x: given(x[: basis.size]))
        if basis.is_sparse:
            matrix, upper = self.rows.whole
            cost = np.pad(cost, (0, matrix.shape[1] - len(cost)))
            x, _ = self.solver.solve(Program(cost, matrix, upper, constraints=limits))
        else:
            if self._last is None:
                empty = Program(cost, None, np.zeros(0), self.radius, hessian, limits)
                empty = replace(empty, deadline=self.solver.deadline)
                self._last = self._scan.with_first_rows(empty)
            program = replace(self._last, cost=cost, hessian=hessian)
            x, self._last = generate_rows(
                program, self._scan.broken_rows, self.solver, above / unit
            )
        if cost @ x <= above / unit:
            return Increment(np.zeros(self.n_pairs), np.zeros(basis.size))
        x = x[: basis.size]
        return Increment(basis.values(x) if basis.is_sparse else self._scan.values, x)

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
        ).optimum(self.rows.basis.mix(np.ones(self.n_pairs)))
        return Increment(increment.values + rest.values, increment.x + rest.x)

    def tight_rows(self) -> Ints:
        """Rows worth starting the next program from."""
        return self.hints if self._last is None else self._scan.tight_rows()

    @cached_property
    def _scan(self) -> Scan:
        return Scan(self.rows, self.hints)
