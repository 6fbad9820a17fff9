"""BiCGSTAB for (I − γP) v = r, and the two ways in which we make the system easier first."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from rpi_opt.arrays import Floats, Ints, Matrix, largest

# Chains that drift make BiCGSTAB's second half-step tiny, and it then stalls. Sleijpen and van der
# Vorst (1995) keep that step's cosine at this or more.
LEAST_COSINE = 0.7

Map = Callable[[Floats], Floats]
Check = Callable[[], object]


class System(NamedTuple):
    """The values are `after(x)`, where `times(x)` is `before(r)`."""

    before: Map
    times: Map
    after: Map


def by_diagonal(chain: Matrix, discount: float) -> System:
    """Without the slowness that comes from staying put."""
    scale = 1 / (1 - discount * chain.diagonal())
    return System(scale.__mul__, lambda v: scale * (v - discount * (chain @ v)), np.asarray)


def by_triangles(chain: Matrix, discount: float, lumping: float, order: Ints | None) -> System:
    """(I − L)⁻¹ A (I − U)⁻¹, which by Eisenstat's trick costs no more to apply than A does."""
    from rpi_opt.mdps.chains.kernels import rows_of, split, substitute

    there = back = slice(None) if order is None else order
    if order is not None:
        chain, back = chain[order][:, order], np.argsort(order)
    rows, pivots, rest = rows_of(chain), np.empty(chain.shape[0]), np.empty(chain.shape[0])
    lower, upper = (tuple(map(np.empty_like, rows)) for _ in range(2))
    split(rows, float(discount), lumping, (lower, upper, pivots, rest))

    def solved(triangle: Any, values: Floats) -> Floats:
        substitute(triangle, values, triangle is upper)
        return values

    def times(point: Floats) -> Floats:
        values = solved(upper, point.copy())
        return daxpy(solved(lower, daxpy(point, rest * values)), values)

    return System(
        lambda residual: solved(lower, residual[there] / pivots),
        times,
        lambda point: solved(upper, point)[back],
    )


def acyclic_order(chain: Matrix) -> Ints | None:
    """An order of the states in which nearly all moves lead forwards, if one is easily found."""
    from rpi_opt.mdps.chains.kernels import rows_of, upstream_first

    order = np.empty(chain.shape[0], dtype=np.uint32)
    found = upstream_first(chain.indptr.astype(np.uint32), rows_of(chain)[1], order)
    return order if found else None


def relax(times: Map, target: Floats, enough: float, steps: int, check: Check) -> Floats:
    """Like `bicgstab`, by plain sweeps."""
    point = target.copy()
    for _ in range(steps):
        check()
        point += (residual := target - times(point))
        if largest(residual) <= enough:
            break
    return point


def bicgstab(times: Map, target: Floats, enough: float, steps: int, check: Check) -> Floats:
    """A point whose residual is at most `enough` in every entry, if `steps` are enough for that."""
    point, residual, direction = np.zeros(len(target)), target.copy(), target.copy()
    # The usual choice, the first residual, is often 0 but for a few states, and then breaks down.
    shadow = np.random.default_rng(0).random(len(target))
    overlap = shadow @ residual
    for _ in range(steps):
        check()
        image = times(direction)
        first = overlap / (shadow @ image)
        point, residual = daxpy(direction, point, a=first), daxpy(image, residual, a=-first)
        if not largest(residual) > enough:
            break
        turned = times(residual)
        along, length = turned @ residual, turned @ turned
        least = LEAST_COSINE * np.sqrt(residual @ residual / length)
        second = np.copysign(max(abs(along) / length, least), along)
        point, residual = daxpy(residual, point, a=second), daxpy(turned, residual, a=-second)
        last, overlap = overlap, shadow @ residual
        direction = daxpy(image, direction, a=-second)
        direction *= overlap / last * first / second
        direction += residual
        if not largest(residual) > enough:
            break
    return point
