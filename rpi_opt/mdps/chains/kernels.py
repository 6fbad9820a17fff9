"""The loops that NumPy cannot write, in which each state uses the newest values of the others.

Importing numba takes longer than solving a small model, so this module is imported only where it
is used. Indices are unsigned, which spares numba a test for negative ones at every access. No
kernel returns an array, since numba would turn a Ctrl-C that came meanwhile into a SystemError.
"""

from typing import Any

import numba
import numpy as np

from rpi_opt.arrays import EPS, Floats, Ints, Matrix, freeze

Rows = tuple[Ints, Ints, Floats]

# The share of the moves that may lead backwards in an order that is worth sweeping in.
NEARLY_ACYCLIC = 0.03
# How many times more sweeps a short run of states may have.
MORE = 8

compiled = numba.njit(cache=True, error_model="numpy")


def rows_of(matrix: Matrix) -> Rows:
    """A CSR matrix as the kernels take it."""
    start, successor = (np.asarray(part, np.int32) for part in (matrix.indptr, matrix.indices))
    rows = start.view(np.uint32), successor.view(np.uint32), matrix.data.view()
    freeze(*rows)  # or numba would compile once for arrays that are read-only, and again for others
    return rows


@compiled
def split(chain: Rows, discount: float, lumping: float, parts: Any) -> None:
    """Write (I − γP) / d as k + (I − L) + (I − U), and put L, U, d and k in `parts`.

    Then (I − L)(I − U) is an incomplete factorisation. The share `lumping` of what it leaves out is
    put on the pivots, so that it is nearly exact for errors that vary slowly. With none, it is a
    Gauss-Seidel sweep in each direction.
    """
    (start, successor, chance), (lower, upper, pivots, rest) = chain, parts
    onward = np.empty(len(pivots))
    below = above = lower[0][0] = upper[0][0] = 0
    for state in range(len(pivots)):
        diagonal, left_out, later = 1.0, 0.0, 0.0
        for k in range(start[state], start[state + 1]):
            if successor[k] < state:
                left_out += discount * chance[k] * onward[successor[k]]
            elif successor[k] > state:
                later += discount * chance[k]
            else:
                diagonal -= discount * chance[k]
        # Only a transposed chain, whose rows can sum to more than 1, needs the second term.
        pivot = max(diagonal - lumping * left_out, (1 - lumping) * diagonal)
        scale = discount / pivot
        pivots[state], rest[state], onward[state] = pivot, diagonal / pivot - 2, later / pivot
        for k in range(start[state], start[state + 1]):
            if successor[k] < state:
                lower[1][below], lower[2][below] = successor[k], scale * chance[k]
                below += 1
            elif successor[k] > state:
                upper[1][above], upper[2][above] = successor[k], scale * chance[k]
                above += 1
        lower[0][state + 1], upper[0][state + 1] = below, above


@compiled
def substitute(triangle: Rows, values: Floats, backwards: bool) -> None:
    """Overwrite `values` with (I − triangle)⁻¹ values."""
    start, successor, chance = triangle
    for step in range(len(values)):
        state = np.uint32(len(values) - 1 - step if backwards else step)
        total = values[state]
        for k in range(start[state], start[state + np.uint32(1)]):
            total += chance[k] * values[successor[k]]
        values[state] = total


@compiled
def upstream_first(start: Ints, successor: Ints, order: Ints) -> bool:
    """Fill `order` from its end, as a depth-first search finishes with the states.

    Returns whether nearly all moves then lead forwards, so that a sweep carries values far.
    """
    size = len(start) - 1
    path, position = np.empty(size, np.uint32), start.copy()
    seen, on_path = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    left, backward = size, 0
    for root in range(size):
        depth, path[0] = -1 if seen[root] else 0, root
        while depth >= 0:
            state = path[depth]
            seen[state] = on_path[state] = True
            if position[state] == start[state + 1]:
                left, depth = left - 1, depth - 1
                order[left], on_path[state] = state, False
                continue
            following = successor[position[state]]
            position[state] += 1
            backward += on_path[following] and following != state
            if not seen[following]:
                depth += 1
                path[depth] = following
    return backward <= NEARLY_ACYCLIC * len(successor)


@compiled
def back_up(model: Any, values: Floats, q_values: Floats, choices: Ints) -> None:
    """Put r + γPv in `q_values`, and in `choices` each state's first best pair."""
    first, (start, successor, chance), rewards, discount = model
    one = np.uint32(1)
    for state in range(len(values)):
        best, choice = -np.inf, first[state]
        for pair in range(first[state], first[state + 1]):
            later = 0.0
            for k in range(start[pair], start[pair + one]):
                later += chance[k] * values[successor[k]]
            q_values[pair] = value = rewards[pair] + discount * later
            if value > best:
                best, choice = value, pair
        choices[state] = choice


@compiled
def sweep_components(
    model: Any, order: Ints, cuts: Ints, values: Floats, choices: Ints, count: int, enough: float
) -> int:
    """Value iteration in place, on each run of `order` in turn, back and forth up to `count` times.

    `model` is each state's first pair, the pairs' rows and rewards, and the discount. Returns how
    many states still moved by more than `enough` in their last sweep.
    """
    first, (start, successor, chance), rewards, discount = model
    unsettled, one = 0, np.uint32(1)
    for component in range(len(cuts) - 1):
        low, high, moved = cuts[component], cuts[component + 1], 0
        # A short run can have more sweeps, unless it depends on values that are still moving.
        for sweep in range(count * (1 if unsettled else min(len(order) // (high - low), MORE))):
            moved = 0
            for step in range(high - low):
                state = order[np.uint32(low + step if sweep % 2 else high - 1 - step)]
                best, choice = -np.inf, first[state]
                for pair in range(first[state], first[state + one]):
                    later, stay = 0.0, 0.0
                    for k in range(start[pair], start[pair + one]):
                        if successor[k] == state:
                            stay += chance[k]
                        else:
                            later += chance[k] * values[successor[k]]
                    if discount * stay >= 1:  # staying for ever is either the worst or unbounded
                        unsettled += rewards[pair] > 0
                        continue
                    value = (rewards[pair] + discount * later) / (1 - discount * stay)
                    if value > best:
                        best, choice = value, pair
                moved += high - low > 1 and abs(best - values[state]) > enough + 4 * EPS * abs(best)
                values[state], choices[state] = best, choice
            if not moved:
                break
        unsettled += moved
    return unsettled
