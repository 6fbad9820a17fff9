"""Bounds on a policy's value and on the optimum, from the model alone.

For any policy π and any state values v, with residuals e_π = T_π v − v and e = T v − v,

    T_π v + tail(min e_π)  ≤  V_π  ≤  V*  ≤  T v + tail(max e),

where tail(x) bounds Σ_{k≥1} (γP)^k x. It is γx / (1 − γ) when rows sum to exactly 1. We use the
rows' true smallest and largest sums, which covers both episodes that end and floats that miss 1.
Each quantity is widened by its rounding error, so the bounds hold in exact arithmetic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpi_opt.arrays import EPS, Floats, largest
from rpi_opt.errors import InputError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Certificate

# Covers every product that underflows.
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Bounds:
    """(S,) bounds, in rewards, on both a policy's value and the optimum."""

    lower: Floats
    upper: Floats

    @property
    def gap(self) -> float:
        return float((self.upper - self.lower).max())

    def capped(self, other: "Bounds") -> "Bounds":
        """With the upper bound of `other` where it is less: that one is no matter of policy."""
        return Bounds(self.lower, np.minimum(self.upper, other.upper))

    def labelled(self, mdp: FiniteMDP, policy: Policy) -> Certificate:
        lower, upper = (self.upper, self.lower) if mdp.minimise else (self.lower, self.upper)
        return Certificate(
            mdp.labels.over_states(mdp.user_values(lower), "lower"),
            mdp.labels.over_states(mdp.user_values(upper), "upper"),
            mdp.labels.over_states(mdp.labels.chosen(policy.pairs), "policy"),
        )


def require_discounted(mdp: FiniteMDP, name: str) -> None:
    """Refuse discount 1, where the theorems do not hold."""
    if not isinstance(mdp, FiniteMDP):
        way_out = " Use rpi, or mdp.flatten() if it is small." * isinstance(mdp, FactoredMDP)
        raise InputError(f"{name} needs a FiniteMDP, not a {type(mdp).__name__}.{way_out}")
    if not is_contraction(mdp.pairs):
        raise InputError(
            f"{name} needs a discount below 1, and this model's is {mdp.discount:.17g}. Use solve "
            "for the undiscounted answer, or mdp.with_discount(0.999) to come close to it."
        )


def is_contraction(model: PairModel) -> bool:
    """Whether the discount is below 1 by more than the rows' rounding."""
    return model.discount * max(model.transitions.mass[1], 1.0) < 1 - 16 * EPS


def backup_error(model: PairModel, values: Floats, q_values: Floats) -> Floats:
    """A bound on the rounding error in entries of r + γPv."""
    products = (model.transitions.width + 2) * model.discount * largest(values)
    # A rounding errs by eps / 2 at most, so these factors leave room for their own rounding.
    return EPS * (0.6 * products + 2 * np.abs(q_values)) + TINY


def tail(model: PairModel, residual: Any, side: int, slack: float = 0.0) -> Any:
    """Bound Σ_{k≥1} (γP)^k · residual from below (side -1) or above (side 1)."""
    grows = side * residual > 0
    mass = model.transitions.mass[1] + slack if grows else model.transitions.mass[0] - slack
    rate = model.discount * max(mass, 0.0) * (1 + (2 * EPS if grows else -2 * EPS))
    if rate >= 1:
        return side * np.inf
    total = residual * rate / (1 - rate)
    return total + side * 8 * EPS * abs(total)


def bracket(
    model: PairModel, values: Floats, own: Floats, best: Floats, mixing: float = 0.0
) -> Bounds:
    """The bounds from v, T_π v (`own`) and T v (`best`), as computed in floating point.

    `mixing` bounds the relative error of a stochastic policy's probabilities.
    """
    low = own - backup_error(model, values, own)
    high = best + backup_error(model, values, best)
    lower = low + tail(model, (low - values).min(), -1, mixing)
    upper = high + tail(model, (high - values).max(), 1, mixing)
    lower -= EPS * np.abs(lower)
    upper += EPS * np.abs(upper)
    lower[model.terminal] = upper[model.terminal] = 0.0
    return Bounds(lower, upper)


def reward_bounds(model: PairModel) -> Bounds:
    """What the rewards alone imply, for the policy that is greedy for them."""
    best = model.by_state.max(model.rewards)
    return bracket(model, np.zeros(model.n_states), best, best)


def bound_policy(model: PairModel, values: Floats, policy: Policy) -> Bounds:
    """The bounds that any (S,) `values` give for `policy`."""
    q_values = model.backup(values)
    own, mixing = model.average(q_values, policy), 0.0
    best = model.by_state.max(q_values)
    if policy.probabilities is not None:
        defect = largest(model.by_state.sum(policy.probabilities) - 1)
        mixing = 2 * (defect + (model.by_state.sizes.max() + 2) * EPS)
        error = mixing * (model.average(np.abs(q_values), policy) + largest(values))
        own, best = own - error, best + error
    return bracket(model, values, own, best, mixing)


def certify(mdp: FiniteMDP | FactoredMDP, q_values: Any) -> Any:
    """Bound the value of the greedy policy of any Q table, and the optimum, in every state.

    It costs one sweep of the model, and trusts nothing about where the table came from.

    Parameters
    ----------
    mdp : FiniteMDP or FactoredMDP
        With a discount below 1.
    q_values : (S, A) array, or for a FactoredMDP a priority rule
        Costs for a cost model. Infeasible pairs and terminal states are ignored.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> certificate = ro.certify(ro.mdps.forest(), [[26, 23], [29, 24], [33, 25]])
    >>> certificate.lower.values.round(2), certificate.upper.values.round(2)
    (array([24.3 , 27.54, 31.54]), array([26.46, 29.7 , 33.7 ]))
    """
    if isinstance(mdp, FactoredMDP):
        from rpi_opt.solvers.rpi.factored import entry as factored

        return factored.certify(mdp, q_values)
    require_discounted(mdp, "certify")
    table = mdp.read_q_values(q_values)
    policy = mdp.pairs.greedy(table)
    bounds = bound_policy(mdp.pairs, table[policy.pairs], policy)
    return bounds.capped(reward_bounds(mdp.pairs)).labelled(mdp, policy)
