"""What rules of thumb lose to the optimum."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.policies.plans import Plan
from rpi_opt.solvers.exact import solve


def compare_policies(mdp: FiniteMDP, policies: Mapping[Any, Any], **options: Any) -> pd.DataFrame:
    """The exact value of the optimum and of each policy, and what each loses.

    `policies` maps names to answers, functions of the state, or what `mdp.evaluate` takes. The
    `options` of `solve`, such as `criterion` or `horizon`, hold for them too. `value` or `cost`,
    `loss` and `relative_loss` are from the initial distribution, and `worst_loss` from any state.

    >>> import rpi_opt as ro
    >>> compare_policies(ro.mdps.forest(), {"cut": lambda age: "cut"})["value"].round(2).to_dict()
    {'optimum': 29.74, 'cut': 1.0}
    """
    if not isinstance(policies, Mapping) or "optimum" in policies:
        raise InputError("policies must map names other than 'optimum' to policies.")
    horizon = options.get("horizon")
    plans = {
        name: Plan.read(mdp, rule, horizon, f"Policy {name!r}") for name, rule in policies.items()
    }
    best = solve(mdp, **options)
    plans = {"optimum": Plan.read(mdp, best, horizon)} | plans

    def values(plan: Plan) -> Any:
        policy = plan.policies[0] if horizon else plan.stationary()
        if best.criterion == "average":
            return plan.long_run.gain(mdp.pairs.average(mdp.pairs.rewards, policy))
        plan = replace(plan, final=plans["optimum"].final)
        return deque(plan.backwards(), maxlen=1)[0][1] + mdp.terminal_rewards

    table, starts = np.array([values(plan) for plan in plans.values()]), mdp.pairs.initial > 0
    # A policy may beat the optimum by its tolerance, and loses nothing where both are infinite.
    losses = np.subtract(table[0], table, np.zeros_like(table), where=table < table[0])
    value, loss = (array[:, starts] @ mdp.pairs.initial[starts] for array in (table, losses))
    frame = pd.DataFrame({"cost" if mdp.minimise else "value": mdp.signed(value), "loss": loss})
    frame["relative_loss"] = (frame["loss"] / abs(value[0])).where(loss > 0, 0.0)
    names = pd.Index(list(plans), name="policy", dtype=object, tupleize_cols=False)
    return frame.assign(worst_loss=losses.max(axis=1)).set_axis(names)
