"""A fixed number of decisions, by backward induction.

The only error is rounding. Each step adds its own to what it inherits, times the discount, and the
sum bounds the distance of the values both from the optimum and from what the policy earns.
"""

from numbers import Real

import numpy as np

from rpi_opt.arrays import EPS, Floats, check_count
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size
from rpi_opt.results import Solution
from rpi_opt.solvers.certificates import Bounds, backup_error
from rpi_opt.solvers.exact.request import Request
from rpi_opt.solvers.exact.sweeping import Sweeper


def solve_horizon(mdp: FiniteMDP, request: Request) -> Solution:
    if request.horizon is None:
        raise InputError("Say how many decisions there are before the end, as in horizon=12.")
    model, horizon = mdp.pairs, check_count(request.horizon, "horizon")
    # The values, two bounds and the policy, each in the solver's terms and in the user's.
    check_size(entries=8 * horizon * model.n_states, what=f"The answer for {horizon:,} times")
    values = np.empty((horizon, model.n_states))
    pairs, errors = np.empty(values.shape, dtype=int), np.empty((horizon, 1))
    later = final = _final_values(mdp, request)
    sweeper = Sweeper(model, request.deadline)
    error, rate = 0.0, model.discount * model.transitions.mass[1] * (1 + 4 * EPS)
    for time in reversed(range(horizon)):
        request.deadline.check()
        q_values, pairs[time] = sweeper.back_up(later)
        values[time] = q_values[pairs[time]]
        errors[time] = error = rate * error + backup_error(model, later, values[time]).max()
        later = values[time]
    request.method, request.iterations = "backward_induction", horizon
    errors = errors * ~model.terminal
    bounds = Bounds(values - errors, values + errors)
    return request.answer(mdp, values, bounds, pairs, final=final)


def _final_values(mdp: FiniteMDP, request: Request) -> Floats:
    final = 0.0 if request.final is None else request.final
    if isinstance(final, Real):
        return mdp.read_values(np.full(mdp.n_states, final), "final")
    values = mdp.read_values(final, "final")
    if not callable(final):
        given = mdp.signed(np.asarray(mdp.labels.align(final, "final", ["state"], 0.0), float))
        clash = mdp.pairs.terminal & (np.abs(given) > 0) & (given != mdp.terminal_rewards)
        if clash.any():
            raise InputError(
                f"final gives a value to terminal {mdp.labels.name_states(np.flatnonzero(clash))}, "
                "where the episode is over before time is up. Give 0 there, and say what it is "
                "worth to end there with terminal={state: value} in the model."
            )
    return values
