"""Solving a program with far more rows than unknowns, by row generation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rpi_opt.arrays import Floats
from rpi_opt.errors import SolverError
from rpi_opt.solvers.programs.backends import Program
from rpi_opt.solvers.programs.checking import Solver

BrokenRows = Callable[[Floats], tuple[Floats, Floats] | None]
"""From x to some rows that it breaks, (m, d) and dense, and their (m,) upper bounds, or None."""

# Tens of rounds are usual. This only stops a search that keeps finding rows which it already has.
ROUNDS_PER_UNKNOWN = 200


def generate_rows(
    program: Program, broken_rows: BrokenRows, solver: Solver, above: float = -np.inf
) -> tuple[Floats, Program]:
    """Solve `program`, adding the rows that its answer breaks until there are none.

    Its box must keep it bounded. The search ends early, at a point that may break rows, once
    ``cost @ x`` is known not to exceed `above`. Returns x, and the program with the rows added and
    x as its guess, from which another objective can start.
    """
    for _ in range(ROUNDS_PER_UNKNOWN * (len(program.cost) + 1)):
        x, duals = solver.solve(program)
        if program.cost @ x <= above or (broken := broken_rows(x)) is None:
            return x, replace(program, guess=x, dual_guess=duals)
        rows, upper = broken
        program = replace(
            program,
            rows=np.concatenate([program.rows, rows]),
            upper=np.concatenate([program.upper, upper]),
            guess=x,
            dual_guess=None if duals is None else np.concatenate([duals, np.zeros(len(upper))]),
        )
    raise SolverError(f"row generation had not settled after {len(program.upper):,} rows")
