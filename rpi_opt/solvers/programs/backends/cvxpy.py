"""Any solver that is installed with cvxpy, and the way to put constraints on the weights."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends.base import Backend, Constraints, Point, Program
from rpi_opt.solvers.programs.backends.highs import iteration_limits

TIME_LIMITS = {"CLARABEL": "time_limit", "HIGHS": "time_limit", "SCS": "time_limit_secs"}
# A solve that we have stopped waiting for ends outside any `catch_warnings`.
warnings.filterwarnings("ignore", "Solution may be inaccurate", module=__name__)


@cache
def installed_solvers() -> tuple[str, ...]:
    """The names of the solvers that cvxpy can call here."""
    import cvxpy as cp

    return tuple(cp.installed_solvers())


@cache
def _takes_quadratics(solver: str) -> bool:
    import cvxpy as cp

    return _compiles(cp.Problem(cp.Minimize(cp.sum_squares(x := cp.Variable(2))), [x >= 1]), solver)


def _compiles(problem: Any, solver: str) -> bool:
    import cvxpy as cp

    try:
        problem.get_problem_data(solver)
    except cp.SolverError:
        return False
    return True


class Cvxpy(Backend):
    """A cvxpy solver by name, such as "CLARABEL" or "GUROBI", with its options as keywords."""

    def __init__(self, solver: str = "CLARABEL", **options: Any) -> None:
        self.solver, self.options = solver.upper(), options
        if self.solver not in installed_solvers():
            raise InputError(
                f"cvxpy has no solver {solver!r} here. It has {', '.join(installed_solvers())}."
            )
        quadratic = {"quadratic"} if _takes_quadratics(self.solver) else set()
        self.capabilities = frozenset({"sparse", "constraints"} | quadratic)

    @property
    def name(self) -> str:
        return f"cvxpy:{self.solver}"

    def expresses(self, constraints: Constraints, size: int) -> bool:
        import cvxpy as cp

        x = cp.Variable(size)
        return _compiles(cp.Problem(cp.Maximize(cp.sum(x)), constraints(x)), self.solver)

    def solve(self, program: Program) -> Point:
        import cvxpy as cp

        x: Any = cp.Variable(len(program.cost))
        objective = program.cost @ x
        if program.hessian is not None:
            objective -= cp.quad_form(x, cp.psd_wrap(program.hessian)) / 2
        constraints = [program.rows @ x <= program.upper]
        if np.isfinite(program.box):
            constraints += [x <= program.box, x >= -program.box]
        if program.constraints is not None:
            constraints += program.constraints(x)
        problem = cp.Problem(cp.Maximize(objective), constraints)
        limits: dict[str, Any] = iteration_limits(program) if self.solver == "HIGHS" else {}
        if self.solver in TIME_LIMITS and (seconds := program.deadline.check()) < np.inf:
            limits[TIME_LIMITS[self.solver]] = seconds
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")  # we check it anyway
            program.run(lambda: problem.solve(solver=self.solver, **limits | self.options))
        # The rows' multipliers prove nothing alone when there are other constraints.
        duals = constraints[0].dual_value if program.constraints is None else None
        # From SCS, "inaccurate" means that its iterations ran out, perhaps far from the optimum.
        nearly = problem.status == cp.OPTIMAL_INACCURATE and self.solver != "SCS"
        finished = nearly or problem.status == cp.OPTIMAL
        return Point(x.value, finished, problem.status, None if duals is None else np.ravel(duals))
