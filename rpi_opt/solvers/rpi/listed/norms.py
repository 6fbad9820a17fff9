"""What the evaluation step maximises.

On the feasible set f − f_k ≥ 0, and the step *maximises* a norm, so only ℓ1 is a convex program.
The theorems need only feasibility, so they hold whichever point a norm picks.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from rpi_opt.arrays import Floats, check_number, largest
from rpi_opt.errors import InputError, SolverError
from rpi_opt.features.matrix import Of
from rpi_opt.mdps import FiniteMDP
from rpi_opt.solvers.programs.tolerances import FEASIBLE, TIGHT
from rpi_opt.solvers.rpi.listed.step.region import Increment, Region

# Successive programs almost always settle within ten. This only stops one that never would.
MAX_PROGRAMS = 200
# The ratio of the largest to the smallest curvature that a Newton step may use.
MAX_CURVATURE = 1e6


class Norm:
    """A rule for choosing the step. Subclass it, write `step`, and pass an instance as `norm`."""

    kind = "custom"
    needs: frozenset[str] = frozenset()
    """The capabilities that its backend must have."""
    strictly_monotone = False
    """Whether raising any entry makes the norm larger, which two of the theorems assume."""
    maximal = False
    """Whether no feasible point lies above its step, so that a repeated policy ends the run."""

    def bind(self, mdp: FiniteMDP) -> Norm:
        """This norm, made ready for a model. The place to check anything given for each pair."""
        return self

    def step(self, region: Region) -> Increment:
        """The increment to take, from `region.maximise`."""
        raise NotImplementedError

    def __str__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True, eq=False)
class L1(Norm):
    """The ℓ1 norm, which is one linear program, and the paper's choice.

    `weights` are positive: (S, A), one for each feasible pair, or (S,), which is the only form for
    `state_features`. The default is equal ones.

    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> ro.rpi(mdp, ro.features.tabular(mdp), norm=ro.L1([3, 2, 1])).policy.values.tolist()
    ['wait', 'wait', 'wait']
    """

    weights: Any = field(default=None, repr=False)
    kind = "l1"
    strictly_monotone = maximal = True

    def bind(self, mdp: FiniteMDP, of: Of = "pairs") -> L1:
        if self.weights is None:
            return self
        labels, name = mdp.labels, "The norm's weight"
        weights = labels.align(self.weights, f"{name}s")
        if of == "states" or np.shape(weights) == (mdp.n_states,):
            weights = labels.state_vector(weights, name, ~mdp.pairs.terminal)[labels.state]
        weights = labels.pair_vector(weights, name, live := mdp.pairs.live)
        if (bad := live & (weights <= 0)).any():
            pair = bad.argmax()
            raise InputError(
                f"A norm needs positive weights, but the weight at {labels.place(pair)} is "
                f"{weights[pair]:g}."
            )
        return replace(self, weights=weights if of == "pairs" else mdp.pairs.by_state.max(weights))

    def step(self, region: Region) -> Increment:
        return region.maximise(np.ones(region.n_pairs) if self.weights is None else self.weights)

    def __str__(self) -> str:
        return "L1" if self.weights is None else "L1, weighted"


@dataclass(frozen=True)
class LInf(Norm):
    """The sup norm, exactly: the best of one linear program for each pair.

    Among the steps that tie, it takes one that no other lies above.

    >>> print(LInf())
    LInf
    """

    kind = "linf"
    maximal = True

    def step(self, region: Region) -> Increment:
        rows, model = region.rows, region.rows.model
        best = first = region.maximise(np.ones(region.n_pairs))
        # No entry can pass the headroom, nor the largest possible sum.
        bounds = np.minimum(region.headroom, first.values.clip(min=0.0).sum())
        # The policy's own pairs go first, since their bounds tighten all the others.
        queue = list(rows.policy.pairs) if rows.policy.probabilities is None else []
        while True:
            record = best.values.max() * (1 + FEASIBLE) + TIGHT
            if bounds.max() <= record:
                return best if best is first else region.raised(best)
            exactly = bool(queue)
            pair = queue.pop() if exactly else bounds.argmax()
            cost = rows.basis.rows(np.array([pair]))[0]
            found = region.optimum(cost, above=(above := -np.inf if exactly else record))
            bounds[pair] = min(bounds[pair], max(found.values[pair], above))
            if found.values.max() > record:
                best = found
            if exactly and not queue:
                bounds = np.minimum(bounds, bounds - rows.bellman_excess(bounds))
                bounds[~model.live] = 0.0


@dataclass(frozen=True)
class Lp(Norm):
    """The ℓp norm, to a *local* optimum: linear programs on its gradient, from the ℓ1 step.

    >>> print(Lp(2))
    Lp(2), a local optimum
    """

    p: float = 2.0
    kind = "lp"
    strictly_monotone = maximal = True

    def __post_init__(self) -> None:
        if check_number(self.p, "p", 1) == np.inf:
            raise InputError("For the sup norm use LInf(), which is exact.")

    def step(self, region: Region) -> Increment:
        best = first = region.maximise(np.ones(region.n_pairs))
        for _ in range(MAX_PROGRAMS):
            if self.p == 1 or (size := _length(best.values, self.p)) <= TIGHT:
                break
            found = region.maximise((best.values.clip(min=0.0) / size) ** (self.p - 1))
            if _length(found.values, self.p) <= size * (1 + FEASIBLE):
                break
            best = found
        return best if best is first else region.raised(best)

    def __str__(self) -> str:
        return f"Lp({self.p:g}), a local optimum"


@dataclass(frozen=True)
class Nearest(Norm):
    """The feasible point nearest to Q of the policy in ℓp, for p from 1 to infinity.

    This is a convex program. For p = 1 it is the ℓ1 step, for infinity one linear program, and
    otherwise Newton's method, with a quadratic program for each of its steps.

    >>> print(Nearest(float("inf")))
    Nearest(inf)
    """

    p: float = 2.0
    kind = "nearest"
    maximal = True

    def __post_init__(self) -> None:
        curved = 1 < check_number(self.p, "p", 1) < np.inf
        object.__setattr__(self, "needs", frozenset({"quadratic"} if curved else ()))
        object.__setattr__(self, "strictly_monotone", self.p < np.inf)

    def step(self, region: Region) -> Increment:
        if self.p == np.inf:
            return region.raised(region.nearest_in_sup_norm())
        best = first = region.maximise(np.ones(region.n_pairs))
        if self.p == 1:
            return best
        negligible = FEASIBLE * largest(region.headroom)
        for _ in range(MAX_PROGRAMS):
            distance = self._distance(region, best)
            if distance <= negligible or largest(first.values) <= TIGHT:
                return best
            best = self._newton(region, best, distance)
            gain = distance - self._distance(region, best)
            if self.p == 2 or gain <= TIGHT * distance:
                # Past p = 2, entries with a small gap barely count, and may have been left low.
                return region.raised(best) if self.p > 2 else best
        raise SolverError(f"Newton's method for {self} did not settle in {MAX_PROGRAMS} steps")

    def _distance(self, region: Region, increment: Increment) -> float:
        return _length((region.headroom - increment.values).clip(min=0.0), self.p)

    def _newton(self, region: Region, start: Increment, distance: float) -> Increment:
        """One step on half the squared distance, with an exact line search."""
        basis, p = region.rows.basis, self.p
        gap = (region.headroom - start.values).clip(min=0.0)
        unit = gap / distance
        descent = basis.mix(unit ** (p - 1))
        curvature = np.maximum(unit / unit.max(), TIGHT) ** (p - 2)
        curvature = curvature.clip(1 / MAX_CURVATURE, MAX_CURVATURE) * unit.max() ** (p - 2)
        hessian = (p - 1) * basis.gram(curvature) - (p - 2) * np.outer(descent, descent)
        end = region.optimum(hessian @ start.x + distance * descent, hessian)
        move = end.values - start.values

        def after(share: float) -> float:
            return _length(gap - share * move, p)

        inner = minimize_scalar(after, bounds=(0, 1), method="bounded").x
        share = min((1.0, inner, 0.0), key=after)
        return Increment(start.values + share * move, start.x + share * (end.x - start.x))

    def __str__(self) -> str:
        return f"Nearest({self.p:g})"


def _length(values: Floats, p: float) -> float:
    """The ℓp norm, which does not overflow for a large p."""
    size = largest(values)
    return size * float(np.linalg.norm(values / size, p)) if size else 0.0


def parse_norm(text: str) -> Norm:
    """A norm from its name on the command line: l1, linf, l2, l1.5, nearest:2, nearest:inf.

    >>> parse_norm("L2")
    Lp(p=2.0)
    """
    match = re.fullmatch(r"(l|lp:|nearest:)(inf|\d+\.?\d*)", text.strip().lower())
    if not match:
        raise InputError(f"Unknown norm {text!r}. Use l1, linf, lP or nearest:P, such as l2.")
    p = float(match[2])
    if match[1] == "nearest:":
        return Nearest(p)
    return L1() if p == 1 else LInf() if p == np.inf else Lp(p)
