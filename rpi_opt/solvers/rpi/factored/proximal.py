"""Maximising the floor's mean, or minimising the ceiling's, over its `Rows`.

Plain row generation zigzags on these programs for hundreds of rounds. So we take proximal steps
from a fitted guess: each is a program that pays for distance, solved by row generation to half the
tolerance of the last. A backend without quadratic programs gets the plain ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.solvers.programs.backends import Program
from rpi_opt.solvers.programs.checking import Solver
from rpi_opt.solvers.programs.generation import generate_rows
from rpi_opt.solvers.rpi.factored.bellman import residual_error
from rpi_opt.solvers.rpi.factored.fitting import ANYWHERE
from rpi_opt.solvers.rpi.factored.rows import Rows

# The last tolerance, and the length of each step, as shares of the guess's worst violation.
ACCURACY = 5e-4
LENGTHS = np.minimum(0.3 * 1.5 ** np.arange(60), 100.0)
# A tolerance must stay above the backends' own, which is relative to the length of the step.
FINEST = 1e-6
# The constant is as good as free, but a quadratic program needs some curvature in it.
CONSTANT_CURVATURE = 1e-3
# Between steps we keep this many of the tightest rows for each unknown.
KEPT_ROWS = 4


def proximal_steps(rows: Rows, x: Floats, solver: Solver, accuracy: float) -> Iterator[Floats]:
    """The points from x on, until rows hold to `accuracy` or better and no step gains more."""
    basis, drain = rows.basis, 1 - rows.mdp.discount
    # The constant's unknown is in rewards a step, like the rows, so that they are well scaled.
    units = np.where(basis.constant, 1 / drain, 1.0)
    weights = (1 - ANYWHERE) * basis.initial_mean + ANYWHERE * basis.constant
    cost, hessian = rows.side * drain * units * weights, None
    if all("quadratic" in backend.capabilities for backend in solver.backends):
        hessian = np.diag(np.where(basis.constant, CONSTANT_CURVATURE, 1.0))
    kept, upper = rows.most_broken(x, -np.inf, certain=False)
    rounding = residual_error(rows.mdp, basis.tables(x)) / FINEST
    tolerance = scale = max(abs((kept @ x - upper).max()), rounding) or 1.0
    program = Program(cost, kept * units, upper - kept @ x, hessian=hessian)

    def broken_rows(length: float, finest: float, move: Floats) -> tuple[Floats, Floats] | None:
        nonlocal tolerance
        point, last = x + length * units * move, max(tolerance, length * cost @ move) <= finest
        found, upper = rows.most_broken(point, tolerance, certain=last)
        if (excess := found @ point - upper).max() <= tolerance:
            tolerance = excess.max() if tolerance > finest and excess.max() > finest else tolerance
            return None
        worst = np.argsort(-excess)[: min(basis.size, np.count_nonzero(excess > finest / 2))]
        return found[worst] * units, (upper - found @ x)[worst] / length

    for length in scale * LENGTHS:
        finest = max(min(accuracy, ACCURACY * scale), FINEST * length)
        tolerance = max(tolerance / 2, finest)
        box = np.inf if hessian is not None else 1 + 2 * largest((rows.last - x) / units) / length
        program = replace(program, upper=program.upper / length, box=box, guess=None)
        move, program = generate_rows(program, partial(broken_rows, length, finest), solver)
        yield (x := x + length * units * move)
        if max(tolerance, length * cost @ move) <= finest:
            return
        room, duals = length * (program.upper - program.rows @ move), program.dual_guess
        tight = np.sort(np.argsort(room)[: KEPT_ROWS * basis.size])
        duals = None if duals is None else duals[tight]
        program = replace(program, rows=program.rows[tight], upper=room[tight], dual_guess=duals)
