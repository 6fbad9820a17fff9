"""DAQP: a dense active-set solver, and the quickest on the small programs of row generation."""

from functools import partial
from typing import Any

import daqp
import numpy as np

from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends.base import Backend, Point, Program

INFINITY = 1e30
STATUS = {-1: "infeasible", -2: "cycling", -3: "unbounded", -4: "iteration limit", -5: "not convex"}


class DAQP(Backend):
    """DAQP, with any of its settings as keywords."""

    capabilities = frozenset({"quadratic"})

    def __init__(self, **options: Any) -> None:
        self.options = options
        try:
            if options:
                self.solve(Program(np.ones(1), np.ones((1, 1)), np.ones(1)))
        except TypeError as error:
            raise InputError(f"DAQP refuses the settings {options}: {error}.") from None

    def solve(self, program: Program) -> Point:
        count, size = program.rows.shape
        # DAQP reads the bounds that come before the rows' as bounds on x.
        box = np.full(size, min(program.box, INFINITY))
        # It solves an LP by proximal steps. Its own eta_prox ends them with gaps up to 1e-4.
        accuracy = {"primal_tol": program.tolerance / 10, "eta_prox": program.tolerance}
        options = {**accuracy, "iter_limit": 500 + 40 * size, **self.options}
        if (seconds := program.deadline.check()) < np.inf:
            options.setdefault("time_limit", seconds)
        if program.guess is not None:
            options["primal_start"] = program.guess.copy()
        if program.dual_guess is not None:
            options["dual_start"] = np.concatenate([np.zeros(size), program.dual_guess])
        solve = partial(
            daqp.solve,
            program.hessian,
            -program.cost,
            np.ascontiguousarray(program.rows),
            np.concatenate([box, program.upper]),
            np.concatenate([-box, np.full(count, -INFINITY)]),
            np.zeros(size + count, dtype=np.intc),
            **options,
        )
        x, _, flag, info = program.run(solve)
        if flag < 1:
            return Point(None, False, STATUS.get(flag, f"exit flag {flag}"))
        return Point(x, True, "optimal", info["lam"][size:])
