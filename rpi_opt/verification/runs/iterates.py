"""One form for what is verified, read from a `Result` or from a user's own sequence."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.arrays import EPS, Floats, largest
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import FeatureMatrix, read_features
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.verification.runs.domain import Domain
from rpi_opt.verification.runs.span import Span

RPI_FAMILY = ("rpi", "rpi_mean", "conservative_rpi")
# The error of rebuilding f from its weights, relative to max |Φ||w|. It does not compound.
REBUILDING = 64 * EPS


@dataclass(frozen=True, eq=False)
class Iterate:
    """f_k, in rewards, and the policy μ_k that was chosen from it."""

    values: Floats
    policy: Policy
    step: str
    """"start", "evaluate" or "jump"."""
    columns: int = 0
    """How many of the span's columns the class had."""
    weights: Floats = field(default_factory=lambda: np.zeros(0))
    """On the span's columns, in the user's units."""
    outside: Floats | None = None
    """(N,) how far `values` is from a member of the class, if it is not one by construction."""
    rebuilding: float = 0.0
    """The rounding in making a member from `weights`."""
    row: Mapping[str, float] = field(default_factory=dict)
    """The numbers that the history records for it."""


@dataclass(frozen=True, eq=False)
class Run:
    """Iterates, to be read once and in order, and what the run claims of them."""

    domain: Domain
    iterates: Iterable[Iterate]
    last_policy: Policy
    span: Span | None
    weights: Floats
    """(N,) of the mean that an ℓ1 step maximises; they sum to 1."""
    pointwise: bool = True
    """Whether f never falls anywhere, and not only in that mean."""
    conservative: bool = False
    l1: bool = False
    strictly_monotone: bool = False
    """Whether each step claims to maximise a strictly monotone norm."""
    converged: bool = False
    constrained: bool = False
    constraints: Any = None


def in_order_of(mdp: FiniteMDP, result: Result) -> Result:
    """`result` with its states and pairs in the order that `mdp` has them."""
    own = result.mdp.labels
    state = mdp.states.get_indexer(own.states)
    action = mdp.actions.get_indexer(own.actions)[own.action]
    cells = np.where(action < 0, -1, state[own.state] * mdp.n_actions + action)
    pairs = np.argsort(cells)
    if not np.array_equal(cells[pairs], mdp.pairs.state * mdp.n_actions + mdp.pairs.action):
        raise InputError(f"The result has other actions or feasible pairs than {mdp}.")
    if (np.diff(cells) > 0).all():
        return result
    order = pairs if result.state_values is None else np.argsort(state)
    arrays = {
        name: getattr(result, name) for name in ("grown_features", "norm_weights", "state_values")
    }
    return replace(
        result,
        features=FeatureMatrix.of(result.features.whole()[order]),
        pair_values=result.pair_values[pairs],
        history=result.history.isel(state=np.argsort(state), pair=pairs, missing_dims="ignore"),
        **{name: array[order] for name, array in arrays.items() if array is not None},
    )


def of_result(mdp: FiniteMDP, domain: Domain, result: Result) -> Run:
    """The run that `result` stores, read against `mdp`."""
    history, settings, count = result.history, result.settings, result.history.sizes["iteration"]
    span = Span(domain.live, result.features, result.grown_features)
    names = [name for name in ("intercept", "weights", "grown_weights") if name in history]
    weights = np.column_stack([history[name].values for name in names])
    given = 1 + result.features.shape[1]
    if not given <= weights.shape[1] <= span.width:
        raise InputError(
            f"The history has {weights.shape[1] - 1} weights for {span.width - 1} features."
        )
    weights = np.pad(weights, [(0, 0), (0, span.width - weights.shape[1])])
    # Weights are sums of steps, so they keep the rounding of the largest weights before them.
    rebuilding = REBUILDING * np.fmax.accumulate(span.sizes(weights))
    steps = history["step"].values
    numbers = {
        str(name): column.values
        for name, column in history.items()
        if column.dims == ("iteration",) and column.dtype.kind in "fiu"
    }
    mixed = {int(k): row for row, k in enumerate(history.indexes.get("stochastic_iteration", ()))}
    last = result.pair_values if result.state_values is None else result.state_values
    actions = history["policy"].values

    def policy(k: int) -> Policy:
        name = f"The policy of iteration {k}"
        pairs = mdp.labels.find_pairs(actions[k], name, ~mdp.pairs.terminal)
        if k not in mixed:
            return Policy(pairs)
        table = mdp.labels.over_pairs(history["probabilities"].values[mixed[k]], name, fill=0.0)
        return Policy(pairs, mdp.read_policy(table, name).probabilities)

    def iterates() -> Iterator[Iterate]:
        for k in range(count):
            row = {name: float(column[k]) for name, column in numbers.items()}
            columns = given + int(np.nan_to_num(row.get("grown", span.width - given)))
            values = member = mdp.signed(span @ weights[k])
            if weights[k, columns:].any():
                member = mdp.signed(span @ (weights[k] * (np.arange(span.width) < columns)))
            if k == count - 1:
                values = domain.in_rewards(mdp, last)
            step = str(steps[k]) if k else "start"
            outside = None if member is values else values - member
            yield Iterate(values, policy(k), step, columns, weights[k], outside, rebuilding[k], row)

    ours = result.algorithm in RPI_FAMILY
    return Run(
        domain,
        iterates(),
        policy(count - 1),
        span,
        _normalised(domain, result.norm_weights),
        pointwise=settings.get("monotone") != "mean" and result.algorithm != "rpi_mean",
        conservative=result.algorithm == "conservative_rpi",
        l1=ours and settings.get("norm_kind") == "l1",
        strictly_monotone=ours and bool(settings.get("strictly_monotone")),
        converged=result.stop_reason == "converged",
        constrained=bool(settings.get("constrained")),
        constraints=result.constraints,
    )


def of_sequence(
    mdp: FiniteMDP, domain: Domain, estimates: Any, policies: Any, features: Any, l1: Any
) -> Run:
    """A user's own estimates, and the policies chosen from them."""
    tables = _read_each(estimates, "estimates", mdp.read_q_values)
    if policies is None:
        chosen = [domain.dynamics.greedy(values) for values in tables]
    else:
        chosen = _read_each(policies, "policies", mdp.read_policy)
    if len(chosen) != len(tables):
        raise InputError(
            f"There are {len(tables)} estimates and {len(chosen)} policies. Give one policy for "
            "each estimate: the first policy with the start, and then the one chosen from each."
        )
    span = None if features is None else Span(mdp.pairs.live, read_features(mdp, features))
    is_l1, weights = l1 is not None and l1 is not False, None
    if is_l1 and span is None:
        raise InputError("l1 needs features: they are the class over which each step maximised.")
    if is_l1 and l1 is not True:
        weights = mdp.labels.pair_vector(l1, "l1", mdp.pairs.live)
        if (wrong := mdp.pairs.live & (weights <= 0)).any():
            raise InputError(
                f"l1 must be positive, and is not at {mdp.labels.place(wrong.argmax())}."
            )

    def iterates() -> Iterator[Iterate]:
        rebuilding = 0.0
        for k, (values, policy) in enumerate(zip(tables, chosen, strict=True)):
            step = "evaluate" if k else "start"
            if span is None:
                yield Iterate(values, policy, step)
                continue
            fitted = span.fit(values)
            rebuilding = max(rebuilding, REBUILDING * span.sizes(fitted[None])[0])
            yield Iterate(
                values, policy, step, span.width, fitted, values - span @ fitted, rebuilding
            )

    return Run(
        domain,
        iterates(),
        chosen[-1],
        span,
        _normalised(domain, weights),
        l1=is_l1,
        strictly_monotone=is_l1,
        converged=len(tables) > 1 and largest(tables[-1] - tables[-2]) == 0,
    )


def _read_each(sequence: Any, name: str, read: Callable[[Any, str], Any]) -> list[Any]:
    if isinstance(sequence, str | Mapping) or not np.iterable(sequence):
        raise InputError(f"{name} must be a sequence with an entry for each iteration.")
    if isinstance(sequence, xr.DataArray):  # its iterations may be along any dimension
        sequence = sequence.transpose(*(set(sequence.dims) - {"state", "action"}), ...)
    elif isinstance(sequence, pd.DataFrame):
        raise InputError(f"{name} is one frame. Give a list with an entry for each iteration.")
    if not (items := [read(item, f"{name}[{k}]") for k, item in enumerate(sequence)]):
        raise InputError(f"{name} is empty.")
    return items


def _normalised(domain: Domain, weights: Floats | None) -> Floats:
    weights = domain.live * (1.0 if weights is None else weights)
    return weights / (weights.sum() or 1.0)
