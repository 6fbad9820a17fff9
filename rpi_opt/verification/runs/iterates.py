"""One form for what is verified, read from a `Result` or from a user's own sequence."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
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
from rpi_opt.verification.arithmetic import PolicyValue
from rpi_opt.verification.runs.domain import Domain
from rpi_opt.verification.runs.projection import STEP_ACCURACY
from rpi_opt.verification.runs.span import Span

RPI_FAMILY = ("rpi", "rpi_mean", "conservative_rpi")
# The error of rebuilding f from its weights, relative to max |Φ||w|. It does not compound.
REBUILDING = 64 * EPS


@dataclass(frozen=True, eq=False)
class Run:
    """What a run stored, in rewards, and what it claims."""

    domain: Domain
    span: Span | None
    weights: Floats
    """(iterates, width) on the span's columns."""
    stored: Mapping[int, Floats]
    """The estimates that were kept whole. The others are made from their weights."""
    policy: Callable[[int], Policy]
    rows: list[dict[Any, Any]]
    """What the history records for each iterate, if anything."""
    mean: Floats
    """(N,) the weights of the mean that an ℓ1 step maximises; they sum to 1."""
    pointwise: bool = True
    """Whether f never falls anywhere, and not only in that mean."""
    conservative: bool = False
    l1: bool = False
    strictly_monotone: bool = False
    """Whether each step claims to maximise a strictly monotone norm."""
    converged: bool = False
    constrained: bool = False
    constraints: Any = None

    @cached_property
    def rebuilding(self) -> Floats:
        """The rounding in making each estimate. Weights are sums of steps, so it never falls."""
        if self.span is None:
            return np.zeros(len(self.rows))
        return REBUILDING * np.fmax.accumulate(self.span.sizes(self.weights))


class Iterate:
    """The estimate f_k with the policy μ that was chosen from it, as the model sees them."""

    def __init__(self, run: Run, k: int, last: Iterate | None, tolerance: float) -> None:
        domain, dynamics = run.domain, run.domain.dynamics
        self.k, self.row, self.policy = k, run.rows[k], run.policy(k)
        self.f = f = run.stored[k] if k in run.stored else run.span @ run.weights[k]
        self.evaluates = k > 0 and self.row.get("step") != "jump"
        """Whether f evaluates the policy before it."""
        repeated = last if last and last.policy.same_as(self.policy) else None
        self.true: PolicyValue = repeated.true if repeated else dynamics.evaluate(self.policy)
        self.target: Floats = repeated.target if repeated else domain.of_values(self.true.values)
        """Q_μ, or V_μ if f is over the states."""
        self.residual: Floats = domain.bellman(f, self.policy) - f
        self.best_residual = domain.bellman(f) - f
        self.slack = (
            domain.bellman(f, last.policy) - f if last and self.evaluates else self.residual
        )
        """The residual for the policy that f evaluates."""
        self.solver_error = STEP_ACCURACY * last.residual.max(initial=0.0) if last else 0.0
        """How far the step to f may be from the best one, before that compounds."""
        # Where the answer is 0, f is the solver's noise less a correction, and rounds like them.
        size = max(largest(f), self.solver_error)
        self.step_tolerance = tolerance * size + run.rebuilding[k]
        """For one step of arithmetic on f."""
        for policy in (last or self).policy, self.policy:
            if domain.of_states and policy.probabilities is not None:  # its rewards may cancel
                mixed = dynamics.mean(np.abs(dynamics.model.rewards), policy)
                self.step_tolerance += 4 * EPS * largest(mixed)
        compounded = max(size, self.true.size) * dynamics.compounding
        self.value_tolerance = tolerance * compounded + run.rebuilding[k]
        """For comparing f with a policy's value."""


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
    optional = {name: vars(result)[name] for name in ("grown_features", "norm_weights")}
    return replace(
        result,
        features=FeatureMatrix.of(result.features.whole()[order]),
        pair_values=result.pair_values[pairs],
        history=result.history.isel(state=np.argsort(state), pair=pairs, missing_dims="ignore"),
        state_values=None if result.state_values is None else result.state_values[order],
        **{name: array[order] for name, array in optional.items() if array is not None},
    )


def of_result(mdp: FiniteMDP, domain: Domain, result: Result) -> Run:
    """The run that `result` stores, read against `mdp`."""
    history, settings = result.history, result.settings
    span = Span(domain.live, result.features, result.grown_features)
    names = [name for name in ("intercept", "weights", "grown_weights") if name in history]
    weights = np.column_stack([history[name].values for name in names])
    if not span.given <= (width := weights.shape[1]) <= span.width:
        raise InputError(f"The history has {width - 1} weights for {span.width - 1} features.")
    columns = {name: one.values for name, one in history.items() if one.dims == ("iteration",)}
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

    ours = result.algorithm in RPI_FAMILY
    return Run(
        domain,
        span,
        mdp.signed(np.pad(weights, [(0, 0), (0, span.width - width)])),
        {result.iterations: domain.in_rewards(mdp, last)},
        policy,
        pd.DataFrame(columns).to_dict("records"),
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
    return Run(
        domain,
        span,
        np.array([span.fit(values) if span else [] for values in tables]),
        dict(enumerate(tables)),
        chosen.__getitem__,
        [{}] * len(tables),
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
