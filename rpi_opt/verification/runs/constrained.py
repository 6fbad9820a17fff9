"""The checks that need a user's constraints on the weights, and so need cvxpy."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.verification.runs.domain import Domain
from rpi_opt.verification.runs.projection import STEP_ACCURACY, WITNESS_ERROR, Shortfall, Step
from rpi_opt.verification.runs.span import Span

Constraints = Callable[[Any], list[Any]]

# The largest program that is solved again whole: a few seconds for each iteration.
MAX_ENTRIES = 200_000
# Clarabel aims at the accuracy that a better point needs, and settles for enough to show none.
ACCURACY = {
    f"{prefix}tol_{name}": accuracy
    for prefix, accuracy in [("", WITNESS_ERROR / 10), ("reduced_", STEP_ACCURACY / 10)]
    for name in ("feas", "gap_abs", "gap_rel")
}


def violations(constraints: Constraints, weights: Floats) -> list[float]:
    """By how much (d,) weights break each constraint."""
    import cvxpy as cp

    variable = cp.Variable(len(weights))
    variable.value = np.nan_to_num(weights)
    return [float(np.max(constraint.violation())) for constraint in constraints(variable)]


def shortfall(
    domain: Domain,
    span: Span,
    step: Step,
    tolerance: float,
    constraints: Constraints,
    weights: Floats,
    sign: float,
) -> Shortfall | None:
    """As `projection.shortfall`, within the constraints, by solving the step again from its answer.

    `weights` are the answer's on the given features, in rewards: the user's units times `sign`.
    """
    import cvxpy as cp

    count, scale = len(step.weights), largest(step.headroom)
    if count * span.width > MAX_ENTRIES:
        return None
    columns = span.columns.rows(np.arange(count))[:, : step.columns]
    sizes = np.abs(columns).max(axis=0)
    sizes[sizes == 0] = 1.0
    columns = columns / sizes
    ahead = domain.ahead(columns, step.policy)
    rows, slack = np.vstack([columns - ahead, -columns])[: len(step.slack)], step.slack.clip(min=0)
    move, given = cp.Variable(step.columns), slice(1, 1 + len(weights))
    moved = sign * (weights + cp.multiply(scale / sizes[given], move[given]))
    limits = [rows @ move <= slack / scale, *constraints(moved)]
    program = cp.Problem(cp.Maximize(step.weights @ columns @ move), limits)
    with warnings.catch_warnings(action="ignore"):  # the status says the same
        try:
            program.solve("CLARABEL", **ACCURACY)
        except cp.SolverError:
            return None
    if program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE) or move.value is None:
        return None
    gains = scale * step.weights * (columns @ move.value)
    if gains.sum() <= tolerance:
        return max(float(gains.sum()), 0.0), None
    broken = (rows @ move.value - slack / scale).max() / largest(columns @ move.value)
    outside = max(violations(constraints, moved.value), default=0.0)
    if broken > WITNESS_ERROR or outside > WITNESS_ERROR * largest(moved.value):
        return None
    return float(gains.sum()), int(gains.argmax())
