"""Members of the class of estimates: making them, and keeping them true despite rounding."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from rpi_opt.arrays import EPS, Floats, check_number, largest
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.labels import MAX_VALUE
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.solvers.rpi.listed.basis import Basis
from rpi_opt.solvers.rpi.listed.domains import Pairs

# A start may miss the class, or break T f ≥ f, by this share of its size, as rounding does.
START_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Estimate:
    """A member of the class, in rewards, and how it was come by."""

    values: Floats
    """Over the pairs or the states."""
    weights: Floats
    """On the user's d features, then on any grown ones, and last on the constant."""
    step: str = "evaluate"
    solver: str = ""
    noise: float = 0.0
    """How far apart two of its values must be for the difference to be real."""


def worst_value(model: PairModel, rewards: Floats) -> float:
    """The least that a policy can earn if it is paid only these rewards."""
    return float(rewards.min(initial=0.0 if model.can_end else np.inf) / (1 - model.discount))


def constant_estimate(basis: Basis, level: float) -> Estimate:
    return Estimate(level * basis.live, level * basis.constant)


def estimate_at(basis: Basis, x: Floats) -> Estimate:
    return Estimate(basis.values(x), basis.to_weights @ x)


def member(basis: Basis, values: Floats) -> Estimate:
    """The member of the class nearest to `values`."""
    return estimate_at(basis, basis.project(values))


def settled(model: PairModel, basis: Basis, estimate: Estimate, policy: Policy) -> Estimate:
    """The estimate, lowered by the least constant that makes T_μ f ≥ f hold to rounding.

    Since f never falls, what a solver's tolerance left above Q would otherwise stay for good.
    """
    f = estimate.values
    values = model.average(f, policy)
    excess = f - model.backup(values) - 4 * EPS * (np.abs(f) + largest(values))
    if excess.max() <= 0:
        return estimate
    # Lowering f by 1 gives each row this much slack.
    shift = (excess / (1 - model.transitions @ (model.discount * ~model.terminal))).max()
    return Estimate(f - shift * model.live, estimate.weights - shift * basis.constant)


def first_estimate(domain: Pairs, basis: Basis, policy: Policy, start: Any) -> Estimate:
    """The user's `start`, checked, or by default the worst that any policy could earn."""
    mdp, (model, policy) = domain.mdp, domain.under(policy)
    if start is None:
        estimate = constant_estimate(basis, worst_value(model, model.rewards))
    elif isinstance(start, Real) or getattr(start, "ndim", None) == 0:
        level = check_number(np.asarray(start).item(), "start", -MAX_VALUE, MAX_VALUE)
        estimate = constant_estimate(basis, mdp.signed(level))
    else:
        estimate = member(basis, given := domain.read(start, "start"))
        if (miss := np.abs(estimate.values - given)).max() > START_TOLERANCE * largest(given):
            raise InputError(
                f"start is not in the span of the features and a constant: the nearest member "
                f"misses it by {miss.max():.3g} at {domain.rows.place(int(miss.argmax()))}."
            )
    excess = estimate.values - model.bellman(estimate.values, policy)
    if excess.max() > START_TOLERANCE * largest(estimate.values):
        relation = "≤" if mdp.minimise else "≥"
        raise InputError(
            f"start breaks T f {relation} f for the initial policy, by {excess.max():.3g} at "
            f"{domain.rows.place(int(excess.argmax()))}. Leave it out for one that holds."
        )
    return settled(model, basis, estimate, policy)


def first_policy(mdp: FiniteMDP, initial_policy: Any) -> Policy:
    if initial_policy is None:
        return mdp.pairs.uniform()
    return mdp.read_policy(initial_policy, "initial_policy")
