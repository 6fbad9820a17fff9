"""Where a policy spends its time."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.labels import as_variable
from rpi_opt.policies.plans import Plan


def state_distribution(mdp: FiniteMDP, policy: Any, *, long_run: bool = False) -> xr.DataArray:
    """(S,) the share of its steps that a policy takes in each state, from `mdp.initial`.

    Step t counts as discount ** t. With `long_run`, or at discount 1, all count alike, and an
    episode that ends is followed by a new one. The states' coordinates come with the shares.

    >>> import rpi_opt as ro
    >>> state_distribution(ro.mdps.forest(), lambda age: "wait", long_run=True).values.round(2)
    array([0.1 , 0.09, 0.81])
    """
    plan, model = Plan.read(mdp, policy, None), mdp.pairs
    start, live = model.initial * ~model.terminal, ~model.terminal
    if not start.any():
        raise InputError("Every episode starts in a terminal state, so no step is ever taken.")
    backwards, endless = model.chain(plan.stationary()).T, long_run or model.discount == 1
    visits = plan.long_run.distribution(start) if endless else 0 * start
    if not visits.any():
        solver = replace(
            model.solver(), discount=1.0 if endless else mdp.discount, stochastic=False
        )
        # A circle that is never reached would leave the equations at discount 1 without a solution.
        passing = 1.0 * (plan.long_run.classes < 0) if endless else np.ones(len(start))
        visits = solver.solve(backwards @ sparse.diags_array(passing), start).clip(min=0) * live
    columns = mdp.labels.coordinates.drop(columns="state", errors="ignore").items()
    shares = mdp.labels.over_states(visits / visits.sum(), "share")
    return shares.assign_coords({name: as_variable("state", column) for name, column in columns})
