"""Guessing which rows are tight at the optimum, with a rough interior-point method.

With many features, an active-set solver spends most of its time finding those rows one by one.
A few Mehrotra steps rank them all at once. Both blocks of rows share Φ, and the coupling is thin,
so a step costs one rank-n update. It runs in single precision, since it only guesses: a backend
then solves the program on the best rows, and every row is checked afterwards.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from rpi_opt.arrays import Floats
from rpi_opt.solvers.rpi.listed.step.rows import Rows

MAX_STEPS = 25
# Stop once the rows ranked 1.5 d and 0.5 d are this far apart: the top d have then stood out.
SEPARATION = 3e-3
# How far towards the boundary a step goes.
STEP = 0.99


def rank_rows(rows: Rows, cost: Floats) -> tuple[Floats, Floats, Floats]:
    """A point near the optimum, its multipliers, and a score that is high for tight rows."""
    single = np.float32
    features, cost = rows.basis.source.whole().astype(single), cost.astype(single)
    left, right = (factor.astype(single) for factor in rows.coupling())
    across = left.T.tocsr() if sparse.issparse(left) else left.T
    halfway = features - left @ (right / 2)
    count, size = features.shape
    scaled = np.empty_like(features)

    def times(x: Floats) -> Floats:
        values = features @ x
        return np.concatenate([values - left @ (right @ x), -values][: rows.blocks])

    def transposed(y: Floats) -> Floats:
        net = y[:count] - y[count:] if rows.pointwise else y
        return net @ features - (across @ y[:count]) @ right

    def factorise(score: Floats) -> Floats | None:
        np.multiply(features, np.sqrt(score.reshape(-1, count).sum(axis=0))[:, None], out=scaled)
        if sparse.issparse(across):
            weighted = across.copy()
            weighted.data *= score[across.indices]
        else:
            weighted = across * score[:count]
        normal = blas.ssyrk(1.0, scaled.T)
        normal = blas.ssyr2k(-1.0, (weighted @ halfway).T, right.T, 1.0, normal, overwrite_c=True)
        normal.flat[:: size + 1] *= 1 + 1e-6  # keeps it definite despite single precision
        factor, failed = lapack.spotrf(normal, overwrite_a=True, clean=False)
        return None if failed else factor

    upper = rows.upper.astype(single)
    x, slack = np.zeros(size, single), upper + 0.3 * upper[:count].mean()
    duals = 1 / slack
    duals /= single(1 - rows.model.discount) * duals[:count].sum()
    primal_error, dual_error = upper - slack, cost - transposed(duals)
    ranks = [len(slack) - size - size // 2, len(slack) - size // 2]

    def direction(factor: Floats, aim: Floats) -> tuple[Floats, Floats, Floats]:
        dx = lapack.spotrs(factor, dual_error - transposed(aim - score * primal_error))[0]
        ds = primal_error - times(dx)
        return dx, ds, aim - score * ds

    def reach(point: Floats, move: Floats) -> float:
        return STEP / max(-float((move / point).min()), STEP)

    score = duals / slack
    with np.errstate(all="ignore"):  # a breakdown only ends the guessing early
        for _ in range(MAX_STEPS):
            low, high = np.partition(score, ranks)[ranks]
            if low < SEPARATION * high or (factor := factorise(score)) is None:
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
            primal_error, dual_error = (1 - primal) * primal_error, (1 - dual) * dual_error
            score = duals / slack
    return x.astype(float), duals.astype(float), score
