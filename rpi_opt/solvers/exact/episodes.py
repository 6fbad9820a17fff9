"""Solving a model at discount 1 that can be ended from every state, and cannot circle at no pay.

Around the values v that policy iteration finds, we solve two nearby models, which pay a little less
and a little more at every step. If T_π l > l and T u < u despite rounding, then π ends and
l ≤ V_π ≤ V* ≤ u. That holds for the model whose rows are scaled to sum to exactly 1.

The model that pays more seeks the longest episodes, and among states of almost equal value it can
make them last for aeons. Then we merge those states: moving among them freely can only raise u.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rpi_opt.arrays import EPS, Floats, Ints, Mask, largest
from rpi_opt.errors import SolverError
from rpi_opt.mdps.chains.long_run import LongRun, can_reach
from rpi_opt.mdps.chains.solver import ChainSolver
from rpi_opt.mdps.graph import end_components, ending_chances, leaves, moves, route
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.solvers.certificates import Bounds
from rpi_opt.solvers.exact.advantages import advantages, outwards
from rpi_opt.solvers.exact.discounted import far_sighted
from rpi_opt.solvers.exact.improving import DETOUR_EVERY, detour
from rpi_opt.solvers.exact.merging import merge
from rpi_opt.solvers.exact.request import Request
from rpi_opt.solvers.exact.sweeping import Sweeper
from rpi_opt.solvers.programs.tolerances import ROUNDING

# For each try at the bounds, the share of the largest value within which states may be merged.
FLATNESS = 0.0, 1e-13, 1e-12, 1e-11, 1e-10, 1e-9, 1e-8
# A policy whose episodes last this many steps is evaluated too poorly to be improved.
LONGEST = 1e12
# The extra pay when every value is 0, which must still be more than an underflow.
LEAST_BONUS = 1e-200

TOO_SLOW = (
    "Some states take too long to leave for a bound to hold in floating point. Use a horizon, or a "
    "discount below 1."
)


@dataclass
class Circling(Exception):
    """These states can circle for ever without a loss."""

    states: Mask
    why: str


def solve_episodes(
    model: PairModel, request: Request, components: Ints | None = None
) -> tuple[Floats, Bounds, Ints]:
    """The values, their bounds, and the pairs of the policy."""
    search = _Search(model, request, components)
    # Sweeps carry news fastest from below, where states lean on those that have it.
    start = np.full(model.n_states, min(model.rewards.min(), 0.0) * model.n_states)
    values, policy = search.optimise(model.rewards, start)
    if not largest(values) < LONGEST * (largest(model.rewards) or 1.0):
        values, policy = search.optimise(model.rewards, start, far_sighted(model, request))
    if not np.isfinite(values).all():
        raise SolverError(TOO_SLOW)
    bounds, bonus, target = Bounds(values - np.inf, values + np.inf), 0.0, request.target(values)
    for flatness in FLATNESS:
        gains, error = advantages(model, values)
        residual = max((gains + error).max(), (error - gains)[policy.pairs].max()) + LEAST_BONUS
        bonus, guess = bonus or 4 * residual, _in_proportion(model, values, 1.1 * residual)
        above, _, holds = search.bound(gains + error, bonus, policy, guess, target)
        above = above if holds else values + np.inf
        upper = outwards(values + above, 1)
        if flatness and largest(above) > target:
            flat = flatness * largest(values)
            upper = np.minimum(upper, _merged_upper(model, request, values, gains, flat, bonus))
        # The mirror image of the upper bound is a lower one, if the bonus dwarfs the residual.
        below, quicker, holds = search.bound(gains - error, -bonus, policy, -above, target)
        if holds:
            bounds, policy = replace(bounds, lower=outwards(values + below, -1)), quicker
        bounds = replace(bounds, upper=np.minimum(bounds.upper, upper))
        request.narrowest = bounds.gap
        if bounds.gap <= max(target, 64 * EPS * largest(values)):
            break
        if largest(below) < np.inf:  # around better values, a smaller bonus will do
            least = search.rounding(np.abs(below) + EPS * np.abs(values) + target)
            bonus = min(bonus, max(least, bonus * target / bounds.gap / 4))
            values = values + below
    if not request.accepts(bounds, values, model.rewards[policy.pairs]):
        raise SolverError(TOO_SLOW)
    return values, bounds, policy.pairs


def _in_proportion(model: PairModel, values: Floats, bonus: float) -> Floats:
    """What a bonus adds at most, if every step pays or every step costs. Otherwise infinite."""
    rewards = model.rewards[model.live]
    least = max(rewards.min(initial=np.inf), -rewards.max(initial=-np.inf))
    return bonus * (1 + np.abs(values) / least) if least > 0 else values + np.inf


def _merged_upper(
    model: PairModel, request: Request, values: Floats, gains: Floats, flat: float, bonus: float
) -> Floats:
    """An upper bound from merging the neighbours whose values differ by at most `flat`."""
    pairs = np.flatnonzero((gains >= -flat) & (model.rewards <= 0))
    pair, successor = moves(model, pairs).tocoo().coords
    state = model.state[pairs[pair]]
    close = np.abs(values[state] - values[successor]) <= flat
    links = sparse.coo_array((close[close], (state[close], successor[close])), (len(values),) * 2)
    merged, place = merge(model, csgraph.connected_components(links)[1], model.rewards < np.inf)
    group = end_components(merged, merged.rewards == 0)[1][place]  # the cycles that merging made
    levels = np.full(group.max() + 1, -np.inf)
    np.maximum.at(levels, group, values)
    gains, error = advantages(model, levels[group])
    # A pair that stays in its group and gains nothing meets T u ≤ u exactly.
    kept = leaves(model, group) | (model.rewards > 0) | (ending_chances(model) > 0)
    merged, place = merge(model, group, kept)
    search = _Search(merged, request)
    bonus += search.rounding(model.n_states * (levels[group] - values))
    first, guess = merged.greedy(gains[merged.action]), levels + np.inf
    try:
        above, _, holds = search.bound((gains + error)[merged.action], bonus, first, guess, 0.0)
    except Circling:  # a cycle that only the merging made
        holds = False
    return outwards(levels[group] + above[place], 1) if holds else values + np.inf


class _Search:
    """Policy iteration over the policies that end, for any rewards."""

    def __init__(self, model: PairModel, request: Request, components: Ints | None = None) -> None:
        self.model, self.request, self.ending = model, request, ending_chances(model)
        self.sweeper = Sweeper(model, request.deadline, components)
        self.solver = ChainSolver(1.0, stochastic=False, check_time=request.deadline.check)

    def rounding(self, values: Floats) -> float:
        """Many times the error of P v, in which a row may miss its sum of 1 by rounding too."""
        return 32 * (self.model.transitions.width + 4) * EPS * largest(values)

    def bound(
        self, gains: Floats, bonus: float, policy: Policy, guess: Floats, target: float
    ) -> tuple[Floats, Policy, bool]:
        """Values and a policy for `gains` plus `bonus`, and whether they bound those without.

        The guess will do if it is a bound, and within half of `target`.
        """
        if largest(guess) < target / 2 and self._holds(gains, guess, bonus, policy):
            return guess, policy, True
        values, policy = self.optimise(gains + bonus, np.zeros(len(guess)), policy, abs(bonus) / 4)
        return values, policy, self._holds(gains, values, bonus, policy)

    def _holds(self, gains: Floats, values: Floats, bonus: float, policy: Policy) -> bool:
        model = self.model
        residual = gains + (model.transitions @ values - values[model.state])
        excess = residual.max() if bonus > 0 else -residual[policy.pairs].min()
        return bool(excess + self.rounding(values) / 8 < 0)

    def optimise(
        self, rewards: Floats, values: Floats, policy: Policy | None = None, noise: float = 0.0
    ) -> tuple[Floats, Policy]:
        """Values that a greedy step raises by at most `noise`, or by rounding, and their policy."""
        model, count = self.model, 0
        self.request.count()
        if self.sweeper.settles:
            values, swept = self.sweeper.settle(rewards, values, noise)
            if self.sweeper.settles:
                return values, swept
            policy = policy or swept
        policy = self._ending(policy or model.greedy(self.ending), None)
        values = self._evaluate(rewards, policy, values, noise)
        while np.isfinite(values).all():
            within = noise or ROUNDING * largest(values)
            improved = model.greedy(rewards + model.transitions @ values, policy, within)
            if improved.same_as(policy):
                break
            self.request.count()
            if (count := count + 1) % DETOUR_EVERY == 0:
                bold = self._ending(detour(model, policy, improved, values), policy)
                earned = self._evaluate(rewards, bold, values, noise)
                values = np.where(earned > values + within, earned, values)
                improved = Policy(np.where(earned == values, bold.pairs, improved.pairs))
            ahead = self.sweeper.look_ahead(rewards, values, count, self.solver.effort)
            improved = model.greedy(rewards + model.transitions @ ahead, improved, within)
            improved = self._ending(improved, policy)
            better = self._evaluate(rewards, improved, ahead, noise)
            if not (better - values).sum() > 0 and count % DETOUR_EVERY:  # noise, which could cycle
                break
            policy, values = improved, better
        return values, policy

    def _evaluate(self, rewards: Floats, policy: Policy, guess: Floats, noise: float) -> Floats:
        try:
            return self.solver.solve(self.model.chain(policy), rewards[policy.pairs], guess, noise)
        except np.linalg.LinAlgError:  # its episodes are too long for floating point
            return np.full(len(guess), np.nan)

    def _ending(self, policy: Policy, fallback: Policy | None) -> Policy:
        """The policy, with another's actions wherever it would never end. Raises `Circling`."""
        model, pairs = self.model, policy.pairs
        run = LongRun(model.chain(policy), self.ending[pairs], self.request.deadline.check)
        if not (endless := run.classes >= 0).any():
            return policy
        rewards = model.rewards[pairs]
        if (rewards[endless] > 0).any():
            gain, noise = run.gain(rewards), ROUNDING * run.gain(np.abs(rewards))
            if (states := endless & (gain > noise)).any():
                why = "a gain each time round, so it is unbounded"
            else:
                states = endless & (gain > -noise)
                why = "gains and losses that cancel, so it has no limit"
            if states.any():
                raise Circling(states, f"a policy can circle for ever with {why}")
        others = fallback or Policy(route(model, np.ones(model.n_pairs, dtype=bool), self.ending))
        return Policy(np.where(can_reach(run.chain, self.ending[pairs] > 0), pairs, others.pairs))
