"""Getting a point from backends that we can use: checked, and repaired if it is loose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rpi_opt.arrays import EPS, Floats, largest
from rpi_opt.errors import SolverError
from rpi_opt.solvers.programs.backends.base import Backend, Constraints, Point, Program
from rpi_opt.solvers.programs.deadline import NEVER, Deadline
from rpi_opt.solvers.programs.tolerances import FEASIBLE, OPTIMAL, TIGHT

# A repair looks this many times the error away, and that much further each time it fails.
REPAIR_REACH = 30.0
REPAIR_ROUNDS = 8
# A point that is off by this share of its own size is wrong, and not merely loose.
MAX_REPAIRED_ERROR = 0.5
# A point that uses more than this share of a tolerance will do, but we first try for a better one.
PREFERRED_SHARE = 0.1


@dataclass(eq=False)
class Solver:
    """Backends to try in turn, whose answers are checked."""

    backends: Sequence[Backend]
    deadline: Deadline = NEVER
    tolerance: float = FEASIBLE
    """How far an answer may break a row. `TIGHT` and `OPTIMAL` are scaled with it."""
    used: dict[str, None] = field(default_factory=dict)
    """The names of the backends that have given an answer, in order."""

    def solve(self, program: Program) -> tuple[Floats, Floats | None]:
        """x, and the rows' multipliers if there are any. Raises `SolverError` if none passes."""
        self.deadline.check()
        asked = TIGHT * (self.tolerance / FEASIBLE)
        program = replace(program, tolerance=asked, deadline=self.deadline)
        failures: dict[str, SolverError] = {}
        # With constraints, the later backends are slow and seldom better.
        enough, answers = self.tolerance * (1 if program.constraints else PREFERRED_SHARE), []
        for forms in _exact_forms, _loosened_forms:
            for backend in self.backends:
                for form in forms(program):
                    try:
                        answers.append((*_accept(program, backend, _ask(form, backend)), backend))
                        break
                    except SolverError as failure:
                        failures.setdefault(backend.name, failure)
                if answers and answers[-1][1] <= enough:
                    break
            if answers:
                point, _, backend = min(answers, key=lambda answer: answer[1])
                assert point.x is not None
                self.used[backend.name] = None
                return point.x, point.duals
        raise SolverError("; ".join(f"{name} {failure}" for name, failure in failures.items()))


def breach(constraints: Constraints, x: Floats) -> float:
    """The most by which x breaks one of the constraints, relative to its sides if they exceed 1."""
    import cvxpy as cp

    worst = 0.0
    for constraint in constraints(cp.Variable(len(x), value=x)):
        sides = (largest(np.asarray(side.value)) for side in constraint.args)
        # A side near 0 carries the rounding of the vector of weights that the step starts from.
        vectors = (abs(term.value).max() for term in constraint.constants() if term.ndim == 1)
        size = max(1.0, *sides, 8 * EPS * max(vectors, default=0.0) / FEASIBLE)
        worst = max(worst, largest(np.asarray(constraint.violation())) / size)
    return worst


def _exact_forms(program: Program) -> Iterator[Program]:
    yield program
    cold = replace(program, guess=None, dual_guess=None)
    if program.guess is not None and program.constraints is None:
        yield cold  # a warm start on a degenerate vertex can cycle
    if program.hessian is not None:  # it is bounded anyway, and the box can trip HiGHS's QP solver
        yield replace(cold, box=np.inf)


def _loosened_forms(program: Program) -> Iterator[Program]:
    """With no interior, solvers may call a program infeasible although 0 is feasible.

    These have one. Their answers are still judged by the true program.
    """
    uneven = np.random.default_rng(0).uniform(0.5, 1.0, len(program.upper))
    for room in TIGHT, FEASIBLE / 2:
        yield replace(program, upper=program.upper + room * uneven, guess=None, dual_guess=None)


def _ask(program: Program, backend: Backend) -> Point:
    """The backend's answer, with no point unless it is finite and of the right shape."""
    try:
        point = backend.solve(program)
        x = None if point.x is None else np.array(point.x, dtype=float)
    except Exception as error:  # solvers report failure in types of their own
        x, point = None, Point(None, False, f"{type(error).__name__}: {error}")
    program.deadline.check()
    if x is not None and (x.shape != program.cost.shape or not np.isfinite(x).all()):
        return Point(None, False, f"x is not {len(program.cost)} finite numbers; {point.status}")
    return replace(point, x=x)


def _accept(program: Program, backend: Backend, point: Point) -> tuple[Point, float]:
    """The point and its violation. While it is loose, we solve for a magnified correction."""
    if point.x is None:
        raise SolverError(f"gave no point ({point.status})")
    if point.duals is None and not point.optimal:
        raise SolverError(f"did not finish ({point.status})")
    (broken, gap), reach = _errors(program, point), REPAIR_REACH
    feasible, optimal = (program.tolerance / TIGHT * limit for limit in (FEASIBLE, OPTIMAL))

    def badness(broken: float, gap: float) -> float:
        return max(broken / feasible, gap / optimal if gap > PREFERRED_SHARE * optimal else 0.0)

    for _ in range(REPAIR_ROUNDS):
        assert point.x is not None
        size = max(1.0, largest(point.x))
        unit = max(broken, gap * size * (gap > PREFERRED_SHARE * optimal))
        usable = broken <= feasible and gap <= optimal
        too_far = reach > REPAIR_REACH and reach * unit > size
        repairable = program.tolerance < unit < MAX_REPAIRED_ERROR * size
        if too_far or not repairable or (usable and reach > REPAIR_REACH**2):
            break
        repaired = _corrected(program, backend, point, unit, reach)
        errors = (np.inf, np.inf) if repaired is None else _errors(program, repaired)
        if repaired is not None and badness(*errors) < badness(broken, gap):
            point, (broken, gap) = repaired, errors
        else:
            reach *= REPAIR_REACH
    if not broken <= feasible:
        raise SolverError(f"broke a constraint by {broken:.1e} ({point.status})")
    if not gap <= optimal:
        raise SolverError(f"left a duality gap of {gap:.1e} ({point.status})")
    return point, broken


def _errors(program: Program, point: Point) -> tuple[float, float]:
    """How far the point is from feasible, and from optimal as far as we can tell."""
    assert point.x is not None
    slack = program.upper - program.rows @ point.x
    broken = -float(slack.min(initial=0.0))
    if program.constraints is not None:
        broken = max(broken, breach(program.constraints, point.x))
    return broken, 0.0 if point.duals is None else _gap(program, point.x, point.duals, slack)


def _gradient(program: Program, x: Floats) -> Floats:
    return program.cost if program.hessian is None else program.cost - program.hessian @ x


def _gap(program: Program, x: Floats, duals: Floats, slack: Floats) -> float:
    """How much better than x a point of its own size could be, relative to the objective."""
    duals, size = np.maximum(duals, 0.0), max(1.0, largest(x))
    unexplained = _gradient(program, x) - duals @ program.rows
    room = np.maximum(np.minimum(program.box - np.sign(unexplained) * x, size), 0.0)
    gap = duals @ np.maximum(slack, 0.0) + np.abs(unexplained) @ room
    return float(gap / max(size, abs(program.cost @ x)))


def _corrected(
    program: Program, backend: Backend, point: Point, unit: float, reach: float
) -> Point | None:
    """The best x + unit * y with |y| ≤ reach, if the backend finds one."""
    assert point.x is not None
    x, given, gradient = point.x, program.constraints, _gradient(program, point.x)
    slack, slope = (program.upper - program.rows @ x) / unit, max(largest(gradient), unit)
    near = np.flatnonzero(slack <= reach * abs(program.rows).sum(axis=1))
    magnified = replace(
        program,
        cost=gradient / slope,
        rows=program.rows[near],
        upper=slack[near],
        box=reach,
        hessian=None if program.hessian is None else program.hessian * (unit / slope),
        constraints=None if given is None else lambda y: given(x + unit * y),
        guess=None,
        dual_guess=None,
    )
    if (step := _ask(magnified, backend)).x is None:
        return None
    moved = replace(point, x=(x + unit * step.x).clip(-program.box, program.box))
    if point.duals is None or step.duals is None:
        return moved
    # Either set of multipliers proves what it proves, so keep the one that proves more.
    duals = np.bincount(near, slope * step.duals, len(slack))
    return min(moved, replace(moved, duals=duals), key=lambda one: _errors(program, one)[1])
