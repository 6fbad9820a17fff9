"""HiGHS, through highspy: the simplex method, and the choice for sparse programs."""

from threading import Event
from typing import Any

import highspy
import numpy as np
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends.base import Backend, Point, Program
from rpi_opt.solvers.programs.deadline import Deadline

DEFAULTS = {
    "output_flag": False,
    # By default HiGHS drops coefficients under 1e-9, and then overshoots Q.
    "small_matrix_value": 1e-12,
}


def iteration_limits(program: Program) -> dict[str, int]:
    """Degenerate programs can make HiGHS cycle, and by default it would never return."""
    count, size = program.rows.shape
    return {
        "simplex_iteration_limit": 1000 + 50 * (count + size),
        "qp_iteration_limit": 1000 + 50 * size,
    }


class HiGHS(Backend):
    """HiGHS, with any of its options as keywords."""

    capabilities = frozenset({"sparse", "quadratic"})

    def __init__(self, **options: Any) -> None:
        self.options = options
        if options:
            self._configured({})

    def _configured(self, tuned: dict[str, Any]) -> highspy.Highs:
        solver = highspy.Highs()
        for name, value in (DEFAULTS | tuned | self.options).items():
            if solver.setOptionValue(name, value) == highspy.HighsStatus.kError:
                raise InputError(f"HiGHS refuses the option {name}={value!r}.")
        return solver

    def solve(self, program: Program) -> Point:
        count, size = program.rows.shape
        presolve = "on" if sparse.issparse(program.rows) else "off"
        accuracy = {
            f"{side}_feasibility_tolerance": program.tolerance for side in ("primal", "dual")
        }
        solver = self._configured({"presolve": presolve, **accuracy, **iteration_limits(program)})
        rows, box = sparse.csr_array(program.rows), np.full(size, program.box)
        solver.addVars(size, -box, box)
        solver.changeColsCost(size, np.arange(size), -program.cost)
        lower = np.full(count, -np.inf)
        solver.addRows(count, lower, program.upper, rows.nnz, rows.indptr, rows.indices, rows.data)
        if program.hessian is not None:
            half = sparse.csc_array(np.tril(program.hessian))
            triangular = int(highspy.HessianFormat.kTriangular)
            solver.passHessian(size, half.nnz, triangular, half.indptr, half.indices, half.data)
        # A thread's scheduler keeps its first count of threads, so a count needs a new thread.
        if program.is_quick and "threads" not in self.options:
            solver.run()
        else:
            _run_in_thread(solver, program.deadline)
        status, solution = solver.getModelStatus(), solver.getSolution()
        return Point(
            np.array(solution.col_value) if solution.value_valid else None,
            status == highspy.HighsModelStatus.kOptimal,
            solver.modelStatusToString(status),
            -np.array(solution.row_dual) if solution.dual_valid else None,
        )


def _run_in_thread(solver: highspy.Highs, deadline: Deadline) -> None:
    """Solve, and have HiGHS give up if we stop waiting. Its own handling would swallow Ctrl-C."""
    abandoned = Event()
    # Unlike HandleUserInterrupt, this does not refer to the solver, which would then not be freed.
    for interrupt in solver.cbSimplexInterrupt, solver.cbIpmInterrupt:
        interrupt.subscribe(lambda event: event.interrupt(abandoned.is_set()))

    def run() -> None:
        solver.run()
        highspy.Highs.resetGlobalScheduler(False)  # or on Windows the thread's end can deadlock

    try:
        deadline.wait_for(run, at_exit=None)  # it aborts the process if Python shuts down under it
    finally:
        abandoned.set()
        solver.setOptionValue("time_limit", 0.0)  # presolve has no callback
