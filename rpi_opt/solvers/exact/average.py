"""The long-run average, by Howard's policy iteration for models with any number of classes.

For any h, the gain of a recurrent class lies between the least and the greatest of r + Ph − h on
it. That bounds what the policy earns in each of its classes, and what any policy could earn in each
set that it could stay in. Where these differ, a state's gain is a total: that of the model which
pays once, on settling in a set. The bounds hold for rows that are scaled to sum to exactly 1.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from rpi_opt.arrays import Floats, Mask, largest
from rpi_opt.errors import SolverError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.chains.long_run import LongRun
from rpi_opt.mdps.graph import end_components, ending_chances
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Solution
from rpi_opt.solvers.certificates import Bounds
from rpi_opt.solvers.exact.advantages import advantages, outwards
from rpi_opt.solvers.exact.discounted import far_sighted
from rpi_opt.solvers.exact.episodes import TOO_SLOW, solve_episodes
from rpi_opt.solvers.exact.merging import merge
from rpi_opt.solvers.exact.request import USEFUL, Request
from rpi_opt.solvers.programs.tolerances import ROUNDING

# Two gains count as equal within this share of the rewards. Solving for them loses some digits.
SAME_GAIN = 1e-11
# How often to take the bias found so far out of the rewards, and solve for what is left.
TRIES = 3
# Two regions of equal gain may take aeons to reach each other, and the equations are then singular
# in floating point. Discounting by this much parts them, and the bounds judge the result.
LEAK = 1e-14


def solve_average(mdp: FiniteMDP, request: Request) -> Solution:
    first, request.method = far_sighted(mdp.pairs, request), "policy_iteration"
    for leak in 0.0, LEAK:
        with suppress(np.linalg.LinAlgError):
            if (solution := _solve(mdp, first, leak, request)) is not None:
                return solution
    raise SolverError(TOO_SLOW)


def _solve(mdp: FiniteMDP, policy: Policy, leak: float, request: Request) -> Solution | None:
    model = shifted = mdp.pairs
    error, bias = np.zeros(model.n_pairs), np.zeros(model.n_states)
    for tries_left in reversed(range(TRIES)):
        policy, gain, change = _optimise(shifted, policy, leak, request)
        residuals, more = advantages(shifted, change)
        bias, error, pay = bias + change, error + more, model.rewards[policy.pairs]
        chosen, target = model.probabilities(policy) > 0, request.target(pay)
        if largest(residuals[chosen] - gain) <= max(target, USEFUL * largest(pay)):
            half = replace(request, tolerance=target / 2)
            lower = 0.0 - _most_gain(model, chosen, error - residuals, -gain, half)
            upper = _most_gain(model, chosen | True, residuals + error, gain, half)
            bounds = Bounds(lower, upper)
            if bounds.gap <= target or (not tries_left and request.accepts(bounds, gain, pay)):
                return request.answer(mdp, gain, bounds, policy.pairs, bias=bias)
        rewards, error = advantages(model, bias)
        shifted = replace(model, rewards=rewards)
    return None


def _optimise(
    model: PairModel, policy: Policy, leak: float, request: Request
) -> tuple[Policy, Floats, Floats]:
    """The policy, its gain and its bias. Each step improves the gain, or failing that the bias."""
    seen: set[int] = set()
    while True:
        request.count()
        seen.add(hash(policy.pairs.tobytes()))
        rewards, ending = model.rewards[policy.pairs], ending_chances(model)[policy.pairs]
        run = LongRun(model.chain(policy), ending, request.deadline.check)
        run.solver.discount -= leak
        gain = run.gain(rewards)
        bias = run.bias(rewards - gain)
        if not np.isfinite(bias).all():
            raise np.linalg.LinAlgError
        onward, same = model.transitions @ gain, SAME_GAIN * largest(rewards)
        if (improved := model.greedy(onward, policy, same)).same_as(policy):
            keeps_gain = onward >= onward[policy.pairs][model.state] - same
            q_values = np.where(keeps_gain, model.backup(bias), -np.inf)
            improved = model.greedy(q_values, policy, ROUNDING * (largest(bias) + largest(rewards)))
        if hash(improved.pairs.tobytes()) in seen:
            return policy, gain, bias
        policy = improved


def _most_gain(
    model: PairModel, allowed: Mask, residuals: Floats, gain: Floats, request: Request
) -> Floats:
    """(S,) an upper bound on the long-run mean of (n,) `residuals`, under the allowed pairs."""
    most = max(residuals[allowed].max(), 0.0 if model.can_end else -np.inf)
    if most - gain.min() <= request.target(gain):
        return np.where(model.terminal, 0.0, outwards(most, 1))
    inside, group = end_components(model, allowed)
    offers = model.by_state.max(np.where(inside, outwards(residuals, 1), -np.inf))
    unpaid = replace(model, rewards=np.zeros(model.n_pairs))
    merged, place = merge(unpaid, group, allowed & ~inside, offers)
    return np.where(model.terminal, 0.0, solve_episodes(merged, request)[1].upper[place])
