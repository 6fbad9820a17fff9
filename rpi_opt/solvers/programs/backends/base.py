"""What a backend is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Matrix
from rpi_opt.solvers.programs.deadline import NEVER, Deadline
from rpi_opt.solvers.programs.tolerances import TIGHT

# A dense program with fewer numbers than this takes well under a second.
QUICK_ENTRIES = 50_000

Constraints = Callable[[Any], list[Any]]
"""From a cvxpy expression for a vector to constraints on it."""


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise ``cost @ x - x @ hessian @ x / 2`` with ``rows @ x <= upper`` and ``|x| <= box``.

    A backend gets sparse rows, a Hessian or constraints only if it lists that capability.
    """

    cost: Floats
    """(d,)"""
    rows: Matrix
    """(m, d)"""
    upper: Floats
    """(m,)"""
    box: float = np.inf
    hessian: Floats | None = None
    """(d, d), positive definite. None for a linear program."""
    constraints: Constraints | None = None
    """Further constraints on x."""
    guess: Floats | None = None
    """(d,) a point near the answer, which a backend is free to ignore."""
    dual_guess: Floats | None = None
    """(m,) likewise for the rows' multipliers."""
    tolerance: float = TIGHT
    """How closely the rows should hold."""
    deadline: Deadline = NEVER

    @property
    def is_quick(self) -> bool:
        return not sparse.issparse(self.rows) and self.rows.size < QUICK_ENTRIES

    def run(self, solver: Callable[[], Any]) -> Any:
        """Call a solver's compiled code so that Ctrl-C and the time limit need not wait for it."""
        return solver() if self.is_quick else self.deadline.wait_for(solver)


@dataclass(frozen=True, eq=False)
class Point:
    """A backend's answer. It is checked before it is used, whatever it claims."""

    x: Floats | None
    optimal: bool = True
    """The solver's own claim, which counts only when there are no `duals` to judge it by."""
    status: str = ""
    """The solver's own words."""
    duals: Floats | None = None
    """(m,) non-negative multipliers of the rows."""


class Backend:
    """A solver of programs. Subclass it, write `solve`, and pass an instance as `backend`."""

    capabilities: frozenset[str] = frozenset()
    """Beyond dense linear programs: any of "sparse", "quadratic" and "constraints"."""

    @property
    def name(self) -> str:
        """What the history calls it."""
        return type(self).__name__.lower()

    def solve(self, program: Program) -> Point:
        raise NotImplementedError

    def expresses(self, constraints: Constraints, size: int) -> bool:
        """Whether it can take these cvxpy constraints on a vector of this size."""
        return "constraints" in self.capabilities
