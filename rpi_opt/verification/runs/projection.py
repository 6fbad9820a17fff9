"""Whether an ℓ1 step went as far as it could, shown by duality and with no LP solver.

A feasible f lies below Q_μ, so its distance from Q_μ is a constant less its weighted mean. In an
orthonormal basis of the class, moving f by y gains c·y, subject to A y ≤ s, where s is the slack
that f has left. No better point is further away than some R. So for any multipliers λ ≥ 0,

    c·y  ≤  s·λ + R ‖c − Aᵀλ‖.

Non-negative least squares on the rows of least slack makes both terms small. Where it cannot, its
residual points to a better y, whose broken rows join the others until it is feasible.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from rpi_opt.arrays import Floats, Ints, dense, largest
from rpi_opt.mdps.pairs import Policy
from rpi_opt.verification.runs.domain import Domain
from rpi_opt.verification.runs.span import MAX_COLUMNS, Span

Shortfall = tuple[float, int | None]

# What an LP solver delivers, relative to the residual that its step set out to close.
STEP_ACCURACY = 1e-6
# A better point counts as feasible if it breaks no row by this share of its move. Solvers are held
# to 1e-7, so one that they were entitled to miss is not held against them.
WITNESS_ERROR = 1e-10
# Rounds of adding rows. A true step takes one or two.
MAX_ROUNDS = 40


@dataclass(frozen=True, eq=False)
class Step:
    """The program that an evaluation step solved, seen from its answer f."""

    policy: Policy
    columns: int
    """How many of the span's columns the class had."""
    weights: Floats
    """(N,) of the mean; they sum to 1."""
    headroom: Floats
    """(N,) Q_μ − f."""
    slack: Floats
    """T_μ f − f at each entry, followed by f − f_k if the step had that floor."""


def shortfall(domain: Domain, span: Span, step: Step, tolerance: float) -> Shortfall | None:
    """How much of the weighted mean the step left, or None if that could not be decided.

    It is either an upper bound within `tolerance`, or the gain of the best feasible point found,
    with the entry that gains most.
    """
    count, live = len(step.weights), span.live
    headroom, slack = step.headroom.clip(min=0), step.slack.clip(min=0)
    if (at_most := float(step.weights @ headroom)) <= tolerance:
        return at_most, None
    if span.width > MAX_COLUMNS:
        return None
    if len(slack) > count:
        radius = np.linalg.norm(np.maximum(headroom, slack[count:]))
    else:  # a better point loses no more of the mean on some entries than it gains on the rest
        radius = np.linalg.norm(headroom) + at_most / step.weights[live].min()
    basis = span.basis(step.columns)
    rank, gains = basis.shape[1], span.total(step.weights) @ basis
    chosen = span.columns.mix(domain.selector(step.policy))

    def constraints(rows: Ints) -> Floats:
        entries, bellman = rows % count, rows < count
        block = -span.columns.rows(entries)
        ahead = dense(domain.transitions(entries[bellman], step.policy) @ chosen)
        block[bellman] = -block[bellman] - domain.dynamics.discount * ahead
        return block @ basis

    looseness = np.where(np.resize(live, len(slack)), slack, np.inf)
    tight = np.count_nonzero(looseness <= tolerance)
    rows = _smallest(looseness, int(np.clip(tight, rank + 8, 6 * rank + 50)))
    matrix = constraints(rows)
    for _ in range(MAX_ROUNDS):
        try:
            system = np.vstack([matrix.T, slack[rows] / radius])
            multipliers, _ = nnls(system, np.append(gains, 0.0), maxiter=30 * len(rows))
        except RuntimeError:  # its iteration limit
            return None
        residual, spent = gains - multipliers @ matrix, float(slack[rows] @ multipliers)
        length = float(np.linalg.norm(residual))
        # Rows that f breaks by a hair were let off above. What that is worth is not a shortfall.
        let_off = float((slack - step.slack)[rows] @ multipliers)
        if (at_most := spent - let_off + radius * length) <= tolerance:
            return max(at_most, 0.0), None
        better, active = residual * radius / max(spent / radius, length), multipliers > 0
        # The residual has lost digits to cancellation, so put its point back on its tight rows.
        better += np.linalg.lstsq(matrix[active], (slack[rows] - matrix @ better)[active])[0]
        move = span @ (basis @ better)
        excess = np.concatenate([move - domain.ahead(move, step.policy), -move])
        excess = excess[: len(slack)] - slack - WITNESS_ERROR * largest(move)
        if excess.max() <= 0:
            # The bound is within a factor of 2 of this gain, unless rounding has spoilt both.
            gain = float(step.weights @ move) - let_off
            return (gain, int((step.weights * move).argmax())) if gain > tolerance / 4 else None
        excess[rows] = 0.0
        broken = _smallest(np.where(excess > 0, -excess, np.inf), 2 * rank + 8)
        if not broken.size:
            return None
        rows, matrix = np.append(rows, broken), np.vstack([matrix, constraints(broken)])
    return None


def _smallest(values: Floats, count: int) -> Ints:
    """The positions of up to `count` of the smallest finite values."""
    least = np.argpartition(values, min(count, len(values) - 1))[:count]
    return least[np.isfinite(values[least])]
