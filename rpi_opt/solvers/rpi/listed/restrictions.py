"""A user's own convex constraints on the weights."""

from collections.abc import Callable
from typing import Any

from rpi_opt.errors import InputError


def checked_constraints(constraints: Any, size: int) -> Callable[[Any], list[Any]]:
    """`constraints` as a function that returns a list, once we have seen that they are convex."""
    import cvxpy as cp

    if not callable(constraints) or not size:
        raise InputError(
            "constraints must be a function from the weights of the given features to cvxpy "
            "constraints, such as lambda weights: [weights >= 0]."
        )

    def listed(weights: Any) -> list[Any]:
        made = constraints(weights)
        return list(made) if isinstance(made, list | tuple) else [made]

    weights = cp.Variable(size)
    for number, constraint in enumerate(listed(weights)):
        if not isinstance(constraint, cp.Constraint):
            raise InputError(f"Constraint {number} is {constraint!r}, not a cvxpy constraint.")
        if not constraint.is_dcp():
            raise InputError(f"Constraint {number} is not convex by cvxpy's rules: {constraint}.")
        if any(variable is not weights for variable in constraint.variables()):
            raise InputError(
                f"Constraint {number} has variables other than the weights, so we could not check "
                "that it holds."
            )
    return listed
