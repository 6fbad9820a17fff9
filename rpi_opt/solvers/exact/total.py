"""The total reward at discount 1.

Greedy is not enough here: a policy that is greedy for V* can wander for ever and earn nothing. So
we merge each set of states that can circle at no pay into one state, which may also stop, and set
aside the dead ends, from which no policy is sure to end. `episodes` solves what is left.
"""

import numpy as np

from rpi_opt.arrays import Floats, Ints, Mask
from rpi_opt.errors import ModelError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.graph import components, end_components, ending_chances, leaves, route, safe_pairs
from rpi_opt.mdps.pairs import PairModel
from rpi_opt.results import Solution
from rpi_opt.solvers.certificates import Bounds
from rpi_opt.solvers.exact.episodes import Circling, solve_episodes
from rpi_opt.solvers.exact.merging import merge
from rpi_opt.solvers.exact.request import Request


def solve_total(mdp: FiniteMDP, request: Request) -> Solution:
    model, request.method = mdp.pairs, "policy_iteration"
    strong = components(model)
    leaving = leaves(model, strong)
    circling, group = end_components(model, (model.rewards == 0) & ~leaving)
    resting = np.zeros(model.n_states, dtype=bool)
    resting[model.state[circling]] = True
    # If each component has a way on, so has every state, and the costly search is not needed.
    ways_out = np.bincount(strong[model.state[leaving | circling | (ending_chances(model) > 0)]])
    all_safe = np.count_nonzero(ways_out) > strong.max()
    safe = np.ones(model.n_pairs, dtype=bool) if all_safe else safe_pairs(model, resting)
    dead = np.zeros(model.n_states, dtype=bool) if all_safe else ~model.by_state.max(safe)

    place, stops = np.arange(model.n_states), np.where(resting | dead, 0.0, -np.inf)
    try:
        if (dead[model.state] & (model.rewards > 0)).any():
            # A dead end is worth -inf only if every cycle in it loses. This raises if one does not.
            merged, place = merge(model, group, dead[model.state] & ~circling, np.zeros(len(dead)))
            solve_episodes(merged, request)
        if dead.any() and not (safe & model.live & ~circling).any():
            raise Circling(dead, "no policy ever ends or stops paying, so it is unbounded")
        merged = model
        if (stops == 0).any():
            merged, place = merge(model, group, safe & ~circling, stops)
        values, bounds, pairs = solve_episodes(merged, request, strong if merged is model else None)
    except Circling as error:
        states = dead if error.states is dead else error.states[place]
        raise ModelError(
            f"At discount 1 there is no finite total in "
            f"{mdp.labels.name_states(np.flatnonzero(states))}: {error.why}. Use "
            "criterion='average', a horizon or a discount below 1, or declare the states where an "
            "episode ends as terminal."
        ) from None

    def spread(merged_values: Floats) -> Floats:
        return np.where(dead, -np.inf, np.where(model.terminal, 0.0, merged_values[place]))

    if merged is not model:
        pairs = _lead_to_exits(model, circling, merged.action[pairs])
    bounds = Bounds(spread(bounds.lower), spread(bounds.upper))
    return request.answer(mdp, spread(values), bounds, pairs)


def _lead_to_exits(model: PairModel, circling: Mask, exits: Ints) -> Ints:
    """Take each merged state's way out where it starts, and lead its other states there."""
    exits = exits[exits >= 0]
    # Where the choice was to stop, any circling pair earns that 0.
    pairs = model.by_state.argmax(circling)
    pairs[model.state[exits]] = exits
    goals = np.zeros(model.n_pairs)
    goals[exits] = model.by_state.max(circling)[model.state[exits]]
    led = route(model, circling, goals)
    led[model.state[exits]] = exits
    return np.where(led < 0, pairs, led)
