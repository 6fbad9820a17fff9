"""Dynamic programming below discount 1.

Every method is one loop: improve the policy, check the certificate, and move the values towards
the policy's own. They differ only in how far they move.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import EPS, Floats, Matrix, largest
from rpi_opt.errors import InputError, SolverError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.chains.direct import solve_if_cheap
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Solution
from rpi_opt.solvers.certificates import Bounds, bracket, is_contraction, tail
from rpi_opt.solvers.exact.advantages import advantages, outwards
from rpi_opt.solvers.exact.improving import DETOUR_EVERY, Improver, detour
from rpi_opt.solvers.exact.request import Request
from rpi_opt.solvers.exact.sweeping import Sweeper
from rpi_opt.solvers.programs.tolerances import ROUNDING

# Sweeps of each policy in modified policy iteration.
SWEEPS = 20
# "auto" evaluates a policy only down to this share of the Bellman residual, since it will change.
# The share shrinks at each iteration, so that a run that drags on becomes policy iteration.
LOOSE, TIGHTENING = 0.05, 0.9
# Its first few policies are so poor that, unless solving is cheap, they get only this many sweeps.
ROUGH_START, ROUGH_SWEEPS = 3, 5
# Iterations at the level of rounding that bring nothing, before we give up on this precision.
PATIENCE = 2
# How often to solve for the error of the values, where rounding has kept the bounds apart.
REFINEMENTS = 4
# A far-sighted policy looks this many steps ahead for each state, and is the best to this share.
FORESIGHT, ROUGHLY = 1000, 1e-5

UNDISCOUNTED = "Use discount 1, with criterion='average' if episodes do not end."


def solve_discounted(mdp: FiniteMDP, request: Request) -> Solution:
    model = mdp.pairs
    if not is_contraction(model):
        raise InputError(
            f"The discount {mdp.discount!r} is 1, or within rounding of it. {UNDISCOUNTED}"
        )
    bounds, policy = _iterate(model, request, request.method)
    for _ in range(REFINEMENTS):
        values = (bounds.lower + bounds.upper) / 2
        if bounds.gap <= max(request.target(values), 64 * EPS * largest(values)):
            break
        bounds, policy = _refine(model, request, values)
    values = (bounds.lower + bounds.upper) / 2
    if not request.accepts(bounds, values, model.rewards[policy.pairs] / (1 - model.discount)):
        raise SolverError(
            f"The discount {mdp.discount!r} is too near 1 to tell policies apart. {UNDISCOUNTED}"
        )
    return request.answer(mdp, values, bounds, policy.pairs)


def far_sighted(model: PairModel, request: Request) -> Policy:
    """A first policy at discount 1. A myopic one can linger so long that its values overflow."""
    steps = FORESIGHT * model.n_states
    tolerance = ROUGHLY * steps * (largest(model.by_state.max(model.rewards)) or 1.0)
    return _iterate(replace(model, discount=1 - 1 / steps), request, "auto", tolerance)[1]


def _refine(model: PairModel, request: Request, values: Floats) -> tuple[Bounds, Policy]:
    """Bounds from the model whose values are the error of `values`."""
    gains, error = advantages(model, values)
    target = max(request.target(values), EPS * largest(values)) / 4
    below, policy = _iterate(replace(model, rewards=gains - error), request, "auto", target)
    above, _ = _iterate(replace(model, rewards=gains + error), request, "auto", target)
    lower, upper = outwards(values + below.lower, -1), outwards(values + above.upper, 1)
    return Bounds(lower * ~model.terminal, upper * ~model.terminal), policy


def _iterate(
    model: PairModel, request: Request, method: str, tolerance: float | None = None
) -> tuple[Bounds, Policy]:
    """Bounds as narrow as the tolerance, or as rounding lets them be, and their policy."""
    values = _linear_program(model, request) if method == "lp" else np.zeros(model.n_states)
    sweeps = {"value_iteration": 0, "modified_policy_iteration": SWEEPS}.get(method)
    sweeper = Sweeper(model, request.deadline)
    solver, improver = replace(model.solver(), check_time=request.deadline.check), Improver(sweeper)
    narrowest, wasted, iteration = np.inf, 0, 0
    while True:
        request.count()
        size, iteration, before = largest(values), iteration + 1, improver.policy
        policy, own, best = improver.improve(values, noise=4 * EPS * size)
        residual = own - values
        low, high = residual.min(), (best - values).max()
        spread = float(high - low if solver.stochastic else max(high, -low))
        target = tolerance or request.target(best)
        width = tail(model, high, 1) - tail(model, low, -1)
        if spread <= (16 * EPS / (1 - model.discount) if sweeps is None else ROUNDING) * size:
            at_floor = max(high, -low) <= 16 * EPS * size
            stalled = sweeps is not None or not improver.changed or spread <= ROUNDING * size
            wasted += PATIENCE if at_floor else stalled and width >= narrowest / 2
        narrowest = min(narrowest, width)
        if tolerance is None:  # otherwise this model is only a means to the user's
            request.narrowest = narrowest
        if width <= target or wasted >= PATIENCE:
            bounds = bracket(model, values, own, best)
            if bounds.gap <= target or wasted >= PATIENCE:
                return bounds, policy

        if sweeps is not None:
            values = values + _sweep(model, improver.chain() if sweeps else None, residual, sweeps)
        elif method != "auto":
            values = values + solver.solve(improver.chain(), residual, None, EPS * size)
        elif iteration <= ROUGH_START:
            if (step := solve_if_cheap(improver.chain(), model.discount, residual)) is None:
                step = _sweep(model, improver.chain(), residual, ROUGH_SWEEPS)
            values = values + step
        else:
            unsettled = min(10 * improver.changed / len(values) + (iteration == ROUGH_START + 1), 1)
            enough = LOOSE * TIGHTENING**iteration * unsettled * spread
            enough = max(enough, EPS * size, target * (1 - model.discount) / 4)
            values = values + solver.solve(improver.chain(), residual, None, enough)
            if unsettled and iteration % DETOUR_EVERY == 0:
                bold = detour(model, before, policy, values)
                earned = solver.solve(model.chain(bold), model.rewards[bold.pairs], values, enough)
                values = np.maximum(values, earned)
            if unsettled:
                values = sweeper.look_ahead(model.rewards, values, iteration, solver.effort)


def _sweep(model: PairModel, chain: Matrix, residual: Floats, count: int) -> Floats:
    """What T_π and `count` more sweeps add to the values, less the error that all share."""
    step = residual.copy()
    for _ in range(count):
        residual = chain @ residual
        residual *= model.discount
        step += residual
    if not model.can_end:
        step += (residual.min() + residual.max()) / 2 * model.discount / (1 - model.discount)
    return step


def _linear_program(model: PairModel, request: Request) -> Floats:
    """Minimise the sum of v subject to v ≥ r + γPv."""
    from rpi_opt.solvers.programs.backends import HiGHS, Program

    transitions, count = model.transitions, model.n_pairs
    check_size(entries=count * transitions.width, what="The linear program")
    own: Any = sparse.csr_array((np.ones(count), model.state, np.arange(count + 1)))
    rows = model.discount * transitions.per_pair(sparse.csr_array(transitions.matrix)) - own
    unit = largest(model.by_state.max(model.rewards)) or 1.0
    cost, limits = -np.ones(model.n_states), -model.rewards / unit
    point = HiGHS().solve(Program(cost, rows, limits, deadline=request.deadline))
    if point.x is None or not point.optimal:
        raise SolverError(f"HiGHS did not solve the program ({point.status}). Use method 'auto'.")
    return unit * point.x
