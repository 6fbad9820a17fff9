"""The approximate LP by cutting planes, for models with far more states than features.

f ≥ T f says that (Φ − γ P Φ_π) x ≥ r for every policy π. Each round adds the rows that x breaks
most, which belong to its greedy policy, so the programs have only the d unknowns x and one more:
t, which is held above the mean of f(s, π(s)) over the states for each policy met.
"""

from collections.abc import Sequence

import numpy as np

from rpi_opt.arrays import Floats, largest
from rpi_opt.errors import SolverError
from rpi_opt.mdps.pairs import PairModel
from rpi_opt.solvers.programs.backends import Backend, Program
from rpi_opt.solvers.programs.checking import solve_checked
from rpi_opt.solvers.programs.generation import smallest
from rpi_opt.solvers.programs.tolerances import FEASIBLE
from rpi_opt.solvers.rpi.listed.basis import Basis
from rpi_opt.solvers.rpi.listed.rows import Rows

# Above what a backend may leave on a row that it has, so that every row added is a new one.
BROKEN = 2 * FEASIBLE
# The first box holds a constant that is feasible. One that binds is widened by this factor.
WIDEN = 10.0
ROUNDS_PER_UNKNOWN = 200


def solve_by_cuts(
    model: PairModel, basis: Basis, objective: str, unit: float, chain: Sequence[Backend]
) -> tuple[Floats, str]:
    """The coordinates of the answer in `unit`s, on an orthonormal basis, and the last backend."""
    size, rewards = basis.size + 1, model.rewards / unit
    # Dividing by the count of all pairs or states only rescales: terminal ones are 0.
    if by_states := objective == "states":
        cost = -np.eye(size)[-1]
    else:
        cost = np.append(-basis.mix(np.full(model.n_pairs, 1 / model.n_pairs)), 0.0)
    rows, upper, box = np.zeros((0, size)), np.zeros(0), WIDEN
    x, solver, duals = np.append(np.zeros(basis.size), -box), "", None
    for _ in range(ROUNDS_PER_UNKNOWN * size):
        f = basis.values(x[:-1])
        policy = model.greedy(f)
        room = f - rewards - model.discount * (model.transitions @ f[policy.pairs])
        worst = np.sort(smallest(room, 4 * size))
        # Before the first solve, x is no answer, whether or not it breaks a row.
        worst = worst[room[worst] < -BROKEN] if solver else worst
        new = np.pad(-Rows(model, basis, policy, rewards).take(worst), ((0, 0), (0, 1)))
        bounds = -rewards[worst]
        if by_states and f[policy.pairs].mean() > x[-1] + BROKEN:
            mean = basis.mix(model.probabilities(policy)) / model.n_states
            new, bounds = np.vstack([new, np.append(mean, -1.0)]), np.append(bounds, 0.0)
        if not len(bounds):
            if largest(x if by_states else x[:-1]) < box / 2:
                return x[:-1], solver
            box *= WIDEN
        rows, upper = np.vstack([rows, new]), np.append(upper, bounds)
        duals = None if duals is None else np.pad(duals, (0, len(bounds)))
        point, solver = solve_checked(Program(cost, rows, upper, box, dual_guess=duals), chain)
        assert point.x is not None
        x, duals = point.x, point.duals
    raise SolverError(f"The approximate LP had not settled after {len(upper):,} cutting planes.")
