"""Comparing solvers on one model, over sets of features and seeds."""

import inspect
from collections.abc import Callable, Mapping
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
    features: Mapping[Any, Any],
    seeds: Seeds | Callable[..., Seeds],
    *,
    points: int = 20,
    **options: Any,
) -> xr.Dataset:
    """Run every algorithm on every set of features. For one seed, all get the same random draws.

    Parameters
    ----------
    mdp
        With a discount below 1.
    algorithms
        By name, functions like `rpi`, called as ``algorithm(mdp, features)``. Each also gets those
        of ``initial_policy`` (random and deterministic), ``seed`` and ``max_iterations``
        (``points - 1``) that it has as parameters, unless `functools.partial` has set them.
    features
        By label, an array, or a function called as ``function(mdp, seed=seed)`` that returns one.
    seeds, **options
        As for `sweep`: `store`, `workers`, `scheduler` and so on.
    points
        The length of the curves, counting the start. A run that stops sooner is carried forward.

    Returns
    -------
    xarray.Dataset
        Over ``(algorithm, features, seed)``: the curves ``true_return`` and ``estimate``; the last
        row's ``terminal_return``, ``lower``, ``upper``, ``gap``, ``sweeps`` and ``grown``;
        ``iterations`` and ``stop_reason``; and, at their worst over all iterations and pairs,
        ``overshoot``, by which f_k exceeded the exact Q of its policy, and ``fall``, by which it
        was below f_(k-1). For a cost model, returns are costs and those two are mirrored.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> runs = compare(mdp, {"RPI": ro.rpi}, {"table": ro.features.tabular(mdp)}, seeds=2)
    >>> runs["terminal_return"].values.round(2)
    array([[[29.74, 29.74]]])
    """
    require_discounted(mdp, "compare")
    for name, given in {"algorithms": algorithms, "features": features}.items():
        if not isinstance(given, Mapping):
            raise InputError(f"{name} must be a dict by name, not a {type(given).__name__}.")
    grid = {"algorithm": algorithms, "features": features}
    fixed = {"mdp": mdp, "points": check_count(points, "points", 2)}
    return sweep(_run, grid, seeds, fixed=fixed, **options)


def _run(
    algorithm: Callable[..., Result], features: Any, mdp: FiniteMDP, points: int, seed: int
) -> dict[str, Any]:
    by_state = mdp.pairs.by_state
    # A stream of its own, so that the first policy is not a function of the first features.
    first = by_state.start[:-1] + np.random.default_rng([seed, 1]).integers(by_state.sizes)
    offered = {
        "initial_policy": mdp.labels.chosen(first),
        "seed": seed,
        "max_iterations": points - 1,
    }
    unset = inspect.signature(algorithm).parameters.keys() - getattr(algorithm, "keywords", {})
    result = algorithm(
        mdp,
        features(mdp, seed=seed) if callable(features) else features,
        **{name: value for name, value in offered.items() if name in unset},
    )
    history = result.history
    carried = np.minimum(np.arange(points), result.iterations)
    return {
        "true_return": ("iteration", history["true_return"].values[carried]),
        "estimate": ("iteration", history["estimate"].values[carried]),
        "terminal_return": history["true_return"].values[-1],
        **{name: history[name].values[-1] for name in ("lower", "upper", "gap", "sweeps")},
        "grown": history.sizes.get("grown_feature", 0),
        "iterations": result.iterations,
        "stop_reason": result.stop_reason,
        **_breaches(result),
    }


def _breaches(result: Result) -> dict[str, float]:
    """How far the estimates, rebuilt from their weights, break the two promises of RPI."""
    mdp, model, history = result.mdp, result.mdp.pairs, result.history
    estimates = result.features @ history["weights"].values.T
    estimates += np.outer(model.live, history["intercept"].values)
    if result.grown_features is not None:
        estimates += result.grown_features @ history["grown_weights"].values.T
    estimates = mdp.signed(estimates.T)

    mixed = {}
    if "probabilities" in history:
        mixed = dict(
            zip(
                history["stochastic_iteration"].values, history["probabilities"].values, strict=True
            )
        )
    solver, overshoot = model.solver(), 0.0
    for k, (f, actions) in enumerate(zip(estimates, history["policy"].values, strict=True)):
        policy = Policy(mdp.read_policy(actions).pairs, mixed.get(k))
        overshoot = max(overshoot, (f - model.backup(model.evaluate(policy, solver))).max())
    return {"overshoot": overshoot, "fall": largest(np.diff(estimates, axis=0).clip(max=0.0))}
