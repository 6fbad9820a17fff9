"""Factorising I − γP, and knowing beforehand what that will cost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from rpi_opt.arrays import Floats, Ints, Matrix, dense

# Up to this many states, a dense factorisation costs less than deciding what else to do.
SMALL = 150
# LAPACK's banded solver beats SuperLU up to about this many diagonals.
MAX_DIAGONALS = 64
# LAPACK does about this many multiplications in the time that a sweep takes for one.
DENSE_SPEED = 10
MINIMUM_DEGREE = "MMD_AT_PLUS_A"


def solve_if_cheap(chain: Matrix, discount: float, rewards: Floats) -> Floats | None:
    """The values, if the chain is small or banded, so that they cost only a few sweeps."""
    size = len(rewards)
    if size <= SMALL:
        return _solve_dense(dense(chain), discount, rewards)
    if not sparse.issparse(chain):
        return None
    if chain.indices[: chain.indptr[MAX_DIAGONALS]].max(initial=0) > 2 * MAX_DIAGONALS:
        return None
    offsets = np.repeat(np.arange(size), np.diff(chain.indptr)) - chain.indices
    below, above = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
    if below + above >= MAX_DIAGONALS:
        return None
    cells = (offsets + above) * size + chain.indices
    bands = np.bincount(cells, -discount * chain.data, (below + above + 1) * size)
    bands = bands.astype(float, copy=False).reshape(-1, size)
    bands[above] += 1
    return linalg.solve_banded(
        (below, above), bands, rewards, overwrite_ab=True, check_finite=False
    )


@dataclass(frozen=True)
class Plan:
    """A factorisation that has not been made yet."""

    cost: float
    """At most about this many multiplications."""
    solve: Callable[[Floats], Floats]
    order: Ints | None = None
    """An order of the states that keeps neighbours much closer than their own order does."""


def plan(chain: Matrix, discount: float) -> Plan:
    """Order the states breadth first. Elimination then stays within each row's first neighbour."""
    size = chain.shape[0]
    if not sparse.issparse(chain):
        return Plan(size**3 / 3 / DENSE_SPEED, partial(_solve_dense, chain, discount))
    links = sparse.csr_array(chain + chain.T + sparse.eye_array(size))
    # A hub, such as the state after a replacement, would make neighbours of all. It goes last.
    is_hub = np.diff(links.indptr) > 10 * size**0.5
    order, hubs = np.flatnonzero(~is_hub), np.flatnonzero(is_hub)
    if hubs.size:
        links = links[order][:, order]
    cost = len(hubs) ** 2 * float(size)
    if not order.size:
        return Plan(cost, partial(_solve_ordered, chain, discount, hubs, "NATURAL"))
    inner = csgraph.reverse_cuthill_mckee(links, symmetric_mode=True)
    widths = _widths(links, np.argsort(inner)) + len(hubs)
    helps = 4 * widths.sum() < _widths(links, np.arange(len(inner))).sum()
    order = np.concatenate([order[inner], hubs])
    # Minimum degree does better than our order, but takes quadratic time to find if there are hubs.
    solve = partial(
        _solve_ordered, chain, discount, order, "NATURAL" if hubs.size else MINIMUM_DEGREE
    )
    return Plan(cost + widths @ widths, solve, order if helps else None)


def _widths(links: Matrix, position: Ints) -> Floats:
    """For each pivot, how many later rows have a neighbour at or before it."""
    first = np.minimum.reduceat(position[links.indices], links.indptr[:-1])
    return np.cumsum(np.bincount(first, minlength=len(first)) - 1.0)


def _solve_dense(chain: Floats, discount: float, rewards: Floats) -> Floats:
    system = -discount * chain
    system.flat[:: len(rewards) + 1] += 1
    return np.linalg.solve(system, rewards)


def _solve_ordered(
    chain: Matrix, discount: float, order: Ints, reordering: str, rewards: Floats
) -> Floats:
    values = np.empty(len(order))
    values[order] = solve_sparse(chain[order][:, order], discount, rewards[order], reordering)
    return values


def solve_sparse(
    chain: Matrix, discount: float, rewards: Floats, reordering: str = MINIMUM_DEGREE
) -> Floats:
    system = (sparse.eye_array(len(rewards), format="csr") - discount * chain).tocsc()
    # The system is diagonally dominant, so it needs no pivoting that would add fill.
    options = {"SymmetricMode": True, "DiagPivotThresh": 0.0}
    try:
        return splu(system, reordering, relax=1, panel_size=1, options=options).solve(rewards)
    except RuntimeError as cause:
        raise np.linalg.LinAlgError(cause) from None
