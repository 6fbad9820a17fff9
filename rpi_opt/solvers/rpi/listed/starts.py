"""The first estimate of a run, which must be in the class and satisfy T_μ f ≥ f."""

from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, check_number, largest
from rpi_opt.errors import InputError
from rpi_opt.mdps.labels import MAX_VALUE
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.solvers.programs.tolerances import START
from rpi_opt.solvers.rpi.listed.basis import Basis
from rpi_opt.solvers.rpi.listed.evaluation import Evaluator
from rpi_opt.solvers.rpi.listed.recording import Estimate


def floor_value(model: PairModel, rewards: Floats) -> float:
    """The least that a policy can earn if it is paid only these rewards."""
    return float(rewards.min(initial=0.0 if model.can_end else np.inf) / (1 - model.discount))


def constant_estimate(basis: Basis, level: float) -> Estimate:
    return Estimate(level * basis.live, level * basis.constant)


def estimate_at(basis: Basis, x: Floats) -> Estimate:
    return Estimate(basis.values(x), basis.to_weights @ x)


def member(basis: Basis, values: Floats) -> Estimate:
    """The member of the class nearest to `values`."""
    return estimate_at(basis, basis.project(values))


def first_estimate(evaluator: Evaluator, policy: Policy, start: Any) -> Estimate:
    """The user's `start`, checked, or by default the worst that any policy could earn."""
    mdp, model, basis = evaluator.mdp, evaluator.model, evaluator.basis
    if start is None:
        estimate = constant_estimate(basis, floor_value(model, model.rewards))
    elif np.ndim(start) == 0:
        level = check_number(np.asarray(start).item(), "start", -MAX_VALUE, MAX_VALUE)
        estimate = constant_estimate(basis, mdp.signed(level))
    else:
        estimate = member(basis, given := mdp.read_q_values(start, "start"))
        if (miss := np.abs(estimate.values - given)).max() > START * largest(given):
            raise InputError(
                f"start is not in the span of the features and a constant: the nearest member "
                f"misses it by {miss.max():.3g} at {mdp.labels.place(miss.argmax())}."
            )
    excess = estimate.values - model.bellman(estimate.values, policy)
    if excess.max() > START * largest(estimate.values):
        relation = "≤" if mdp.minimise else "≥"
        raise InputError(
            f"start breaks T f {relation} f for the initial policy, by {excess.max():.3g} at "
            f"{mdp.labels.place(excess.argmax())}. Leave it out for one that holds."
        )
    if broken := evaluator.breach(estimate.weights):
        raise InputError(
            f"The first weights break the constraints, by {broken:.3g}. They are 0 unless you give "
            "a start, so give one that meets the constraints."
        )
    return evaluator.settled(estimate, policy)
