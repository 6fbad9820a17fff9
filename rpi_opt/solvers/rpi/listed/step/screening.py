"""Guessing which rows are tight at the optimum, with a rough interior-point method.

With many features, an active-set solver spends most of its time finding those rows one by one.
A few Mehrotra steps rank them all at once. Only the top rows enter the normal equations with their
own weights: the rest of each block share one, so a step costs little more than four products. It
runs in single precision, since it only guesses: a backend then solves the program on the best rows,
and every row is checked afterwards.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from rpi_opt.arrays import Floats
from rpi_opt.solvers.programs.backends import Program
from rpi_opt.solvers.rpi.listed.step.rows import Rows

MAX_STEPS = 25
# The rows that have weights of their own, for each unknown.
TOP_ROWS = 3
# Stop once the rows ranked 1.5 d and 0.5 d are this far apart: the top d have then stood out.
SEPARATION = 1e-3
# How far towards the boundary a step goes.
STEP = 0.99


def rank_rows(rows: Rows, program: Program) -> tuple[Floats, Floats, Floats]:
    """A point near the optimum, its multipliers, and a score that is high for tight rows."""
    single = np.float32
    features, cost = rows.basis.single, program.cost.astype(single)
    left, right = (factor.astype(single) for factor in rows.coupling())
    across = left.T.tocsr() if sparse.issparse(left) else left.T
    count, size = features.shape
    # The Bellman rows' own Gram matrix, from the thin factors and the orthonormal basis.
    twice = (across @ left) @ right if sparse.issparse(left) else across @ (left @ right)
    gram = blas.ssyr2k(-1.0, (across @ features - twice / 2).T, right.T)
    gram.flat[:: size + 1] += count

    def times(x: Floats) -> Floats:
        values = features @ x
        return np.concatenate([values - left @ (right @ x), -values][: rows.blocks])

    def transposed(y: Floats) -> Floats:
        net = y[:count] - y[count:] if rows.pointwise else y
        return net @ features - (across @ y[:count]) @ right

    def factorise(score: Floats, least: float) -> Floats | None:
        shared = np.minimum(score, least).reshape(-1, count).sum(axis=1) / count
        top = np.flatnonzero(score > least)
        chosen = rows.take(top).astype(single)
        chosen *= np.sqrt(np.abs(score[top] - shared[top // count]))[:, None]
        normal = blas.ssyrk(1.0, chosen.T, shared[0], gram)
        diagonal = normal.ravel("K")[:: size + 1]
        diagonal += count * shared[1:].sum()
        diagonal *= 1 + 1e-6  # keeps it definite despite single precision
        factor, failed = lapack.spotrf(normal, overwrite_a=True, clean=False)
        return None if failed else factor

    upper = rows.upper.astype(single)
    x: Floats = np.zeros(size, single)
    slack = upper + 0.3 * upper[:count].mean()
    duals = 1 / slack
    duals /= single(1 - rows.model.discount) * duals[:count].sum()
    primal_error, score = upper - slack, duals / slack
    ranks = len(slack) - np.array([TOP_ROWS * size, size + size // 2, size // 2])

    def direction(factor: Floats, aim: Floats) -> tuple[Floats, Floats, Floats]:
        dx = lapack.spotrs(factor, cost - transposed(duals + aim - score * primal_error))[0]
        ds = primal_error - times(dx)
        return dx, ds, aim - score * ds

    def reach(point: Floats, move: Floats) -> float:
        return STEP / max(-float((move / point).min()), STEP)

    with np.errstate(all="ignore"):  # a breakdown only ends the guessing early
        for _ in range(MAX_STEPS):
            program.deadline.check()
            least, low, high = np.sort(score)[ranks]
            if low < SEPARATION * high or (factor := factorise(score, least)) is None:
                break
            _, ds, dy = direction(factor, -duals)
            gap = slack @ duals
            predicted = (slack + reach(slack, ds) * ds) @ (duals + reach(duals, dy) * dy)
            centre = (predicted / gap) ** 3 * gap / len(slack)
            dx, ds, dy = direction(factor, (centre - ds * dy) / slack - duals)
            if not np.isfinite(dy).all():
                break
            primal, dual = reach(slack, ds), reach(duals, dy)
            x, slack, duals = x + primal * dx, slack + primal * ds, duals + dual * dy
            primal_error, score = (1 - primal) * primal_error, duals / slack
    return x.astype(float), duals.astype(float), score
