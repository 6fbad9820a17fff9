"""A user's own convex constraints on the weights."""

from typing import Any

from rpi_opt.arrays import Floats
from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends.base import Constraints
from rpi_opt.solvers.programs.checking import breach
from rpi_opt.solvers.programs.tolerances import FEASIBLE
from rpi_opt.solvers.rpi.listed.basis import Basis


class Restrictions:
    """Constraints, seen to be convex, on the first `size` weights times `sign`."""

    def __init__(self, constraints: Any, size: int, sign: float) -> None:
        import cvxpy as cp

        if not callable(constraints) or not size:
            raise InputError(
                "constraints must be a function from the weights of the given features to cvxpy "
                "constraints, such as lambda weights: [weights >= 0]."
            )
        self._constraints, self._size, self._sign = constraints, size, sign
        weights = cp.Variable(size)
        for number, made in enumerate(self(weights)):
            if not isinstance(made, cp.Constraint):
                raise InputError(f"Constraint {number} is {made!r}, not a cvxpy constraint.")
            if not made.is_dcp():
                raise InputError(f"Constraint {number} is not convex by cvxpy's rules: {made}.")
            if any(variable is not weights for variable in made.variables()):
                raise InputError(
                    f"Constraint {number} has variables other than the weights, so we could not "
                    "check that it holds."
                )

    def __call__(self, weights: Any) -> list[Any]:
        """The constraints on an expression for the weights as the user sees them."""
        made = self._constraints(weights)
        return list(made) if isinstance(made, list | tuple) else [made]

    def on_step(self, basis: Basis, weights: Floats, scale: float) -> Constraints:
        """The constraints on the coordinates of a step from `weights`, in units of `scale`."""
        start = self._sign * weights[: self._size]
        slope = self._sign * scale * basis.to_weights[: self._size]
        return lambda x: self(start + slope @ x)

    def breach(self, weights: Floats) -> float:
        """By how much these weights break the constraints, or 0 if they hold."""
        broken = breach(self, self._sign * weights[: self._size])
        return broken if broken > FEASIBLE else 0.0
