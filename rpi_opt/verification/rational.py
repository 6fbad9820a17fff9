"""Deciding a certificate in rational arithmetic, where nothing is rounded and nothing tolerated.

Every float is a fraction, so the stored model is taken exactly as it is.
"""

import math
from fractions import Fraction

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats
from rpi_opt.errors import InputError
from rpi_opt.mdps.pairs import PairModel, Policy

# Elimination takes S³ steps on numbers of up to 100·S bits: a few seconds at this size.
MAX_STATES = 64
MAX_PAIRS = 10_000


def require_small(model: PairModel, by_time: bool) -> None:
    """Refuse a model that would take long, or whose rows' rounding would decide the answer."""
    if model.n_states > MAX_STATES or model.n_pairs > MAX_PAIRS:
        raise InputError(
            f"Exact mode takes at most {MAX_STATES} states and {MAX_PAIRS:,} pairs, and this model "
            f"has {model.n_states:,} and {model.n_pairs:,}. Verify it without exact mode."
        )
    if model.discount * model.transitions.mass[1] >= 1 or model.discount == 1 or by_time:
        raise InputError("Exact mode needs a discount below 1, and no horizon.")


class Rational:
    """A model in fractions. Values are whole numerators over one denominator."""

    def __init__(self, model: PairModel) -> None:
        self.model, cells = model, sparse.coo_array(model.transitions.matrix)
        # Whole numbers spare every sum the search for a common factor.
        self.rewards, self.reward_unit = _whole(model.rewards)
        chances, self.unit = _whole(cells.data, Fraction(model.discount))
        self.moves = np.zeros(cells.shape, dtype=object)
        np.add.at(self.moves, cells.coords, chances)
        self.row = model.transitions.row_of(np.arange(model.n_pairs))

    def evaluate(self, policy: Policy) -> tuple[Floats, int]:
        """V_μ · reward_unit, as (S,) numerators and their positive denominator."""
        model = self.model
        system = np.zeros((model.n_states, model.n_states + 1), dtype=object)
        chances = model.probabilities(policy)
        for state, equation in enumerate(system):
            pairs = np.flatnonzero((model.state == state) & (chances > 0))
            whole, _ = _whole(chances[pairs])
            equation[:-1] = -whole @ self.moves[self.row[pairs]]
            equation[state] += whole.sum() * self.unit
            equation[-1] = whole @ self.rewards[pairs] * self.unit
            equation //= math.gcd(*equation)
        return _solve(system)

    def optimum(self, policy: Policy) -> tuple[Floats, int]:
        """V* in the same form, by policy iteration from a deterministic `policy`."""
        pairs, starts = policy.pairs.copy(), self.model.by_state.start
        while True:
            values, denominator = self.evaluate(Policy(pairs))
            q_values = self.rewards * (self.unit * denominator) + (self.moves @ values)[self.row]
            best = starts[:-1] + [run.argmax() for run in np.split(q_values, starts[1:-1])]
            if not (better := q_values[best] > q_values[pairs]).any():
                return values, denominator
            pairs = np.where(better, best, pairs)

    def excess(self, bounds: Floats, values: tuple[Floats, int]) -> Floats:
        """(S,) bounds − values, as floats of exactly the right sign."""
        excess = np.array(bounds, dtype=float)
        for state in np.flatnonzero(np.isfinite(bounds)):
            value = Fraction(values[0][state], values[1] * self.reward_unit)
            exact = Fraction(bounds[state]) - value
            excess[state] = float(exact) or ((exact > 0) - (exact < 0)) * math.ulp(0.0)
        return excess


def _whole(floats: Floats, factor: Fraction = Fraction(1)) -> tuple[Floats, int]:
    """`factor` times `floats`, as whole numbers over one denominator."""
    fractions = [factor * Fraction(number) for number in floats.tolist()]
    unit = math.lcm(*{fraction.denominator for fraction in fractions})
    return np.array([int(fraction * unit) for fraction in fractions], dtype=object), unit


def _solve(system: Floats) -> tuple[Floats, int]:
    """Bareiss's elimination, in whole numbers. Diagonal dominance keeps every pivot positive."""
    count, pivot = len(system), 1
    for k in range(count):
        rest = system[k + 1 :, k + 1 :]
        rest[:] = (rest * system[k, k] - np.outer(system[k + 1 :, k], system[k, k + 1 :])) // pivot
        pivot = system[k, k]
    values = np.zeros(count, dtype=object)
    for k in reversed(range(count)):
        known = sum(system[k, k + 1 : -1] * values[k + 1 :])
        values[k] = (system[k, -1] * pivot - known) // system[k, k]
    return values, pivot
