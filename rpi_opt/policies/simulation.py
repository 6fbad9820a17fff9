"""`simulate`, for every kind of model."""

from typing import Any

import numpy as np

from rpi_opt.arrays import check_count
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.limits import check_size
from rpi_opt.policies.episodes import Simulation, run_episodes
from rpi_opt.policies.factored import FactoredSimulator
from rpi_opt.policies.listed import ListedSimulator

# For each kind of model, what makes its `Simulator` from (mdp, policy, horizon).
SIMULATORS: dict[type, Any] = {FiniteMDP: ListedSimulator, FactoredMDP: FactoredSimulator}


def simulate(
    mdp: Any, policy: Any, episodes: int = 1000, seed: int | None = 0, *, horizon: int | None = None
) -> Simulation:
    """Run a policy from the initial distribution, for its mean, a 95% interval and its paths.

    `policy` is an answer, a function of the state, or any form that `mdp.evaluate` takes. Only
    `horizon` steps count: by default those of a solution with a horizon, or else all of them.

    >>> import rpi_opt as ro
    >>> low, high = ro.simulate(ro.mdps.inventory(), lambda stock: max(38 - stock, 0)).interval
    >>> low < 1058.49 < high
    True
    """
    kind = next((kind for kind in SIMULATORS if isinstance(mdp, kind)), None)
    if kind is None:
        raise InputError(f"simulate needs a model and then a policy, not a {type(mdp).__name__}.")
    count = check_count(episodes, "episodes")
    check_size(entries=count, what="This many episodes")
    seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
    horizon = None if horizon is None else check_count(horizon, "horizon")
    return run_episodes(SIMULATORS[kind](mdp, policy, horizon), count, check_count(seed, "seed", 0))
