"""Where a policy spends its time."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.chains.solver import ChainSolver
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
    start, endless = model.initial * ~model.terminal, long_run or model.discount == 1
    if not start.any():
        raise InputError("Every episode starts in a terminal state, so no step is ever taken.")
    visits = plan.long_run.distribution(start) if endless else np.zeros(len(start))
    if not visits.any():
        # A circle that is never reached would leave the equations at discount 1 without a solution.
        counted = ~model.terminal & (plan.long_run.classes < 0 if endless else True)
        backwards = sparse.diags_array(1.0 * counted) @ model.chain(plan.stationary()).T
        solver = ChainSolver(1.0 if endless else mdp.discount, stochastic=False)
        # With the right total to start from, no slow part is left on a chain that mixes quickly.
        guess = None if endless else counted / counted.sum() / (1 - mdp.discount)
        visits = solver.solve(backwards, start, guess).clip(min=0)
    columns = mdp.labels.coordinates.drop(columns="state", errors="ignore").items()
    shares = mdp.labels.over_states(visits / visits.sum(), "share")
    return shares.assign_coords({name: as_variable("state", column) for name, column in columns})
