"""What `solve` was asked for, what it has spent, and the answer that every criterion ends with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, Ints, largest
from rpi_opt.errors import SolverError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.results.records import Certificate, Solution, labelled
from rpi_opt.solvers.certificates import Bounds
from rpi_opt.solvers.programs.deadline import Deadline

DEFAULT_TOLERANCE = 1e-6
# A bound that misses the tolerance is still an answer if it is within this share of the values.
USEFUL = 1e-9


@dataclass
class Request:
    method: str
    """A criterion that has only one method puts its name here."""
    tolerance: float | None
    max_iterations: int
    deadline: Deadline
    horizon: int | None = None
    final: Any = None
    iterations: int = 0
    narrowest: float = np.inf
    """An estimate of the best error bound so far."""

    def target(self, values: Floats) -> float:
        """The error bound to reach, for values of this size."""
        return self.tolerance or DEFAULT_TOLERANCE * (min(largest(values), 1.0) or 1.0)

    def accepts(self, bounds: Bounds, values: Floats, pay: Floats) -> bool:
        """Whether bounds that miss the target are as near as rounding leaves values and `pay`."""
        return bounds.gap <= max(self.target(values), USEFUL * max(largest(values), largest(pay)))

    def count(self) -> None:
        """Start one more iteration, if the limits allow it."""
        self.deadline.check()
        if self.iterations == self.max_iterations:
            raise self.unfinished(f"{self.iterations:,} iterations", "max_iterations")
        self.iterations += 1

    def unfinished(self, spent: str, limit: str) -> SolverError:
        left = f"an error bound of about {self.narrowest:.3g}"
        return SolverError(
            f"solve had {left if self.narrowest < np.inf else 'no answer'} after {spent}. "
            f"Raise {limit} or tolerance."
        )

    def answer(
        self, mdp: FiniteMDP, values: Floats, bounds: Bounds, pairs: Ints, **others: Floats
    ) -> Solution:
        """The solution, in the user's labels and units. `others` are more values of the states."""
        # What it is worth to end in a terminal state counts in a bias, but not in a gain.
        to_user = mdp.signed if "bias" in others else mdp.user_values
        sides = bounds.lower, bounds.upper
        lower, upper = sides[::-1] if mdp.minimise else sides
        certificate = Certificate(
            labelled(mdp, to_user(lower), "lower"),
            labelled(mdp, to_user(upper), "upper"),
            labelled(mdp, mdp.labels.chosen(pairs), "policy"),
        )
        named = labelled(mdp, to_user(values.clip(bounds.lower, bounds.upper)), "values")
        more = {name: labelled(mdp, mdp.user_values(one), name) for name, one in others.items()}
        policy, gap = certificate.policy, certificate.gap
        return Solution(mdp, named, policy, certificate, gap, self.method, self.iterations, **more)
