"""Comparing solvers on one model, over sets of features and seeds."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from rpi_opt.arrays import Seeds, check_count, largest
from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.runner import sweep
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.certificates import require_discounted


def compare(
    mdp: FiniteMDP,
    algorithms: Mapping[str, Callable[..., Result]],
    features: Mapping[Any, Any] | None = None,
    seeds: Seeds | Callable[..., Seeds] = 1,
    *,
    state_features: Mapping[Any, Any] | None = None,
    points: int = 20,
    **options: Any,
) -> xr.Dataset:
    """Run every algorithm on every set of features of a discounted model, with shared draws.

    `algorithms` are functions like `rpi`, by name. Each gets those of ``initial_policy`` (random
    and deterministic), ``seed`` and ``max_iterations`` (``points - 1``) that it has as parameters,
    unless `functools.partial` has set them. `features` and `state_features` hold, by label, arrays
    or functions called as ``function(mdp, seed=seed)``. `seeds` and `options` go to `sweep`.

    The Dataset is over ``(algorithm, features, seed)``. It has the curves ``true_return`` and
    ``estimate``, carried forward to `points` entries; the last row's ``terminal_return``,
    ``lower``, ``upper``, ``gap``, ``sweeps`` and ``grown``; ``iterations`` and ``stop_reason``; and
    the worst ``overshoot``, by which f_k exceeded the exact value of its policy, and ``fall``, by
    which it was below f_(k-1). For a cost model, returns are costs and those two are mirrored.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> runs = compare(mdp, {"RPI": ro.rpi}, {"table": ro.features.tabular(mdp)}, seeds=2)
    >>> runs["terminal_return"].values.round(2)
    array([[[29.74, 29.74]]])
    """
    require_discounted(mdp, "compare")
    kinds = {"features": features, "state_features": state_features}
    for name, given in {"algorithms": algorithms, **kinds}.items():
        if not isinstance(given, Mapping | None):
            raise InputError(f"{name} must be a dict by name, not a {type(given).__name__}.")
    if both := (features or {}).keys() & (state_features or {}).keys():
        raise InputError(f"{both.pop()!r} labels both features and state_features. Rename one.")
    sets = {at: (kind, each) for kind, given in kinds.items() for at, each in (given or {}).items()}
    fixed = {"mdp": mdp, "points": check_count(points, "points", 2)}
    return sweep(_run, {"algorithm": algorithms, "features": sets}, seeds, fixed=fixed, **options)


def _run(
    algorithm: Callable[..., Result], features: Any, mdp: FiniteMDP, points: int, seed: int
) -> dict[str, Any]:
    by_state = mdp.pairs.by_state
    # A stream of its own, so that the first policy is not a function of the first features.
    first = by_state.start[:-1] + np.random.default_rng([seed, 1]).integers(by_state.sizes)
    policy = mdp.labels.chosen(first)
    offered = {"initial_policy": policy, "seed": seed, "max_iterations": points - 1}
    unset = inspect.signature(algorithm).parameters.keys() - getattr(algorithm, "keywords", {})
    solver = partial(algorithm, mdp, **{name: offered[name] for name in offered.keys() & unset})
    kind, given = features
    matrix = given(mdp, seed=seed) if callable(given) else given
    result = solver(matrix) if kind == "features" else solver(state_features=matrix)
    history, noun = result.history, "cost (lower is better)" if mdp.minimise else "return"
    carried = np.minimum(np.arange(points), result.iterations)
    title = {"long_name": noun.capitalize()}
    returns, estimates = history["true_return"].values, history["estimate"].values
    return {
        "true_return": ("iteration", returns[carried], title),
        "estimate": ("iteration", estimates[carried], title),
        "terminal_return": ((), returns[-1], {"long_name": f"Terminal {noun}"}),
        **{name: history[name].values[-1] for name in ("lower", "upper", "gap", "sweeps")},
        "grown": history.sizes.get("grown_feature", 0),
        "iterations": result.iterations,
        "stop_reason": result.stop_reason,
        **_breaches(result),
    }


def _breaches(result: Result) -> dict[str, float]:
    """How far the estimates, rebuilt from their weights, break the two promises of RPI."""
    mdp, model, history = result.mdp, result.mdp.pairs, result.history
    over_states = result.settings.get("estimates") == "states"
    estimates = result.features @ history["weights"].values.T + history["intercept"].values
    if result.grown_features is not None:
        estimates += result.grown_features @ history["grown_weights"].values.T
    estimates = mdp.signed(estimates.T) * (~model.terminal if over_states else model.live)

    mixed = list(history.indexes.get("stochastic_iteration", ()))
    solver, overshoot = model.solver(), 0.0
    for k, (f, actions) in enumerate(zip(estimates, history["policy"].values, strict=True)):
        chances = history["probabilities"].values[mixed.index(k)] if k in mixed else None
        values = model.evaluate(Policy(mdp.read_policy(actions).pairs, chances), solver)
        overshoot = max(overshoot, (f - (values if over_states else model.backup(values))).max())
    return {"overshoot": overshoot, "fall": largest(np.diff(estimates, axis=0).clip(max=0.0))}
