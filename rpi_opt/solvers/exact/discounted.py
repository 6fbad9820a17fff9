"""Dynamic programming below discount 1.

Every method is one loop: improve the policy, check the certificate, and move the values towards
the policy's own. They differ only in how far they move.
"""

from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Matrix, largest
from rpi_opt.errors import SolverError
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.solvers.certificates import Bounds, bracket, tail
from rpi_opt.solvers.exact.improving import Improver, lookahead
from rpi_opt.solvers.programs.backends.base import Program
from rpi_opt.solvers.programs.tolerances import ROUNDING

DEFAULT_TOLERANCE = 1e-6
# Sweeps of each policy in modified policy iteration.
SWEEPS = 20
# "auto" sweeps a policy only down to this share of the Bellman residual, since it will change.
LOOSE = 0.05
# By this many rounds of sweeps, "auto" has spent what a full solve would cost, so it makes one.
SOLVE_EVERY = 25
# Iterations at the level of rounding that bring nothing, before we give up on this precision.
PATIENCE = 2


def solve_discounted(
    model: PairModel, method: str, tolerance: float | None, max_iterations: int
) -> tuple[Bounds, Policy, int]:
    """The certificate, its policy, and the iterations that it took."""
    values = _linear_program(model) if method == "lp" else np.zeros(model.n_states)
    sweeps = {"value_iteration": 0, "modified_policy_iteration": SWEEPS}.get(method)
    solver, improver = model.solver(), Improver(model)
    narrowest, wasted, precise = np.inf, 0, False
    for iteration in range(1, max_iterations + 1):
        size, eps = largest(values), float(np.finfo(values.dtype).eps)
        policy, own, best = improver.improve(values, noise=4 * eps * size)
        residual = own - values
        low, high = residual.min(), (best - values).max()
        spread = float(high - low if solver.stochastic else max(high, -low))
        target = tolerance or DEFAULT_TOLERANCE * (min(largest(best), 1.0) or 1.0)
        width = tail(model, high, 1) - tail(model, low, -1)
        if spread <= (16 * eps / (1 - model.discount) if sweeps is None else ROUNDING) * size:
            at_floor = max(high, -low) <= 16 * eps * size
            wasted += PATIENCE if at_floor else width >= narrowest / 2
        narrowest = min(narrowest, width)

        if width <= target or wasted >= PATIENCE:
            bounds = bracket(model, values, own, best)
            if bounds.gap <= target or (precise and wasted >= PATIENCE):
                return bounds, policy, iteration
            if wasted >= PATIENCE:
                # The certificate multiplies rounding by 1 / (1 − γ). Residuals in extended
                # precision, where the machine has it, take that factor back.
                values, method = values.astype(np.longdouble), "policy_iteration"
                sweeps, wasted, precise = None, 0, True
                continue

        residual, enough = residual.astype(float, copy=False), eps * size
        if sweeps is not None:
            values = values + _sweep(model, improver.chain() if sweeps else None, residual, sweeps)
        elif method != "auto":
            values = values + solver.solve(improver.chain(), residual, None, enough)
        elif (step := solver.solve_if_cheap(improver.chain(), residual)) is not None:
            values = values + step
        else:
            enough = max(enough, target * (1 - model.discount) / 4)
            if improver.changed and iteration % SOLVE_EVERY:
                enough = max(enough, LOOSE * spread * min(1.0, 10 * improver.changed / len(values)))
                values = values + _sweep(model, improver.chain(), residual, 2 * SWEEPS, enough)
            else:
                values = values + solver.solve(improver.chain(), residual, None, enough)
        if method == "auto" and improver.changed:
            for _ in range(lookahead(model, iteration)):
                values = model.by_state.max(model.backup(values))
    raise SolverError(
        f"{method} left an error bound of about {narrowest:.3g} after {max_iterations:,} "
        "iterations. Raise max_iterations or tolerance, or use the method 'auto'."
    )


def _sweep(
    model: PairModel, chain: Matrix, residual: Floats, count: int, enough: float = 0.0
) -> Floats:
    """What T_π and up to `count` more sweeps add to the values, less the error that all share."""
    step = residual.copy()
    for sweep in range(count):
        residual = chain @ residual
        residual *= model.discount
        step += residual
        if enough and (sweep < 8 or sweep % 4 == 0):
            left = largest(residual) if model.can_end else np.ptp(residual) / 2
            if left <= enough:
                break
    if not model.can_end:
        step += (residual.min() + residual.max()) / 2 * model.discount / (1 - model.discount)
    return step


def _linear_program(model: PairModel) -> Floats:
    """Minimise the sum of v subject to v ≥ r + γPv."""
    from rpi_opt.solvers.programs.backends.highs import HiGHS

    transitions, count = model.transitions, model.n_pairs
    check_size(entries=count * transitions.width, what="The linear program")
    own: Any = sparse.csr_array((np.ones(count), model.state, np.arange(count + 1)))
    rows = model.discount * transitions.per_pair(sparse.csr_array(transitions.matrix)) - own
    unit = largest(model.by_state.max(model.rewards)) or 1.0
    point = HiGHS().solve(Program(-np.ones(model.n_states), rows, -model.rewards / unit))
    if point.x is None or not point.optimal:
        raise SolverError(f"HiGHS did not solve the program ({point.status}). Use method 'auto'.")
    return unit * point.x
