"""Getting a point from backends that we can use: checked, and repaired if it is loose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.errors import SolverError
from rpi_opt.solvers.backends import Backend, Point, Program
from rpi_opt.solvers.tolerances import FEASIBLE, OPTIMAL, TIGHT

# A repair looks this many times the violation away, and that much further each time it fails.
REPAIR_REACH = 30.0
REPAIR_ROUNDS = 6


def solve_checked(program: Program, backends: Sequence[Backend]) -> tuple[Point, str]:
    """The first answer that passes our checks, and the name of the backend that gave it."""
    failures = []
    for backend in backends:
        try:
            return _solve(program, backend), backend.name
        except SolverError as failure:
            failures.append(f"{backend.name} {failure}")
    raise SolverError("; ".join(failures))


def violation(program: Program, x: Floats) -> float:
    """The most by which x breaks a row, or one of the user's constraints."""
    worst = float((program.rows @ x - program.upper).max(initial=0.0))
    if program.constraints is not None:
        import cvxpy as cp

        variable = cp.Variable(len(x), value=x)
        for constraint in program.constraints(variable):
            size = max(1.0, *(largest(np.asarray(side.value)) for side in constraint.args))
            worst = max(worst, largest(np.asarray(constraint.violation())) / size)
    return worst


def _solve(program: Program, backend: Backend) -> Point:
    point = _ask(program, backend)
    warm = program.guess is not None or program.dual_guess is not None
    try:
        return _accept(program, backend, point)
    except SolverError:
        if not warm:
            raise
    # A warm start on a degenerate vertex is the commonest reason for a failure.
    cold = replace(program, guess=None, dual_guess=None)
    return _accept(cold, backend, _ask(cold, backend))


def _ask(program: Program, backend: Backend) -> Point:
    """The backend's answer, with no point unless it is finite and of the right shape."""
    try:
        point = backend.solve(program)
        x = None if point.x is None else np.array(point.x, dtype=float)
    except Exception as error:  # solvers report failure in types of their own
        return Point(None, False, f"{type(error).__name__}: {error}")
    if x is not None and (x.shape != program.cost.shape or not np.isfinite(x).all()):
        return Point(None, False, f"x is not {len(program.cost)} finite numbers; {point.status}")
    return replace(point, x=x)


def _accept(program: Program, backend: Backend, point: Point) -> Point:
    if point.x is None:
        raise SolverError(f"gave no point ({point.status})")
    if point.duals is None and not point.optimal:
        raise SolverError(f"did not finish ({point.status})")
    if point.duals is not None and not (gap := _gap(program, point.x, point.duals)) <= OPTIMAL:
        raise SolverError(f"left a duality gap of {gap:.1e} ({point.status})")
    x, broken = _repair(program, backend, point.x)
    if broken > FEASIBLE:
        raise SolverError(f"broke a constraint by {broken:.1e} ({point.status})")
    return replace(point, x=x)


def _gradient(program: Program, x: Floats) -> Floats:
    return program.cost if program.hessian is None else program.cost - program.hessian @ x


def _gap(program: Program, x: Floats, duals: Floats) -> float:
    """How much better than x a point of its own size could be, relative to the objective."""
    duals, size = np.maximum(duals, 0.0), max(1.0, largest(x))
    unexplained = _gradient(program, x) - program.rows.T @ duals
    room = np.minimum(program.box - np.sign(unexplained) * x, size).clip(min=0.0)
    gap = abs(duals @ (program.upper - program.rows @ x)) + np.abs(unexplained) @ room
    return float(gap / max(size, abs(program.cost @ x)))


def _repair(program: Program, backend: Backend, x: Floats) -> tuple[Floats, float]:
    """Iterative refinement: solve again for the correction, magnified to the violation's size."""
    broken, reach = violation(program, x), REPAIR_REACH
    for _ in range(REPAIR_ROUNDS):
        if broken <= TIGHT:
            break
        step = _ask(_magnified(program, x, broken, reach), backend).x
        if step is not None and (left := violation(program, x + broken * step)) < broken / 2:
            x, broken = x + broken * step, left
        elif broken <= FEASIBLE and reach > REPAIR_REACH:
            break
        else:
            reach *= REPAIR_REACH
    return x, broken


def _magnified(program: Program, x: Floats, unit: float, reach: float) -> Program:
    """The program for y, where x + unit * y is the new point."""
    slack = (program.upper - program.rows @ x) / unit
    near = np.flatnonzero(slack <= reach * abs(program.rows).sum(axis=1))
    given, gradient = program.constraints, _gradient(program, x)
    return Program(
        cost=gradient / (largest(gradient) or 1.0),
        rows=program.rows[near],
        upper=slack[near],
        box=reach,
        constraints=None if given is None else lambda y: given(x + unit * y),
    )
