"""PIQP: a proximal interior-point solver."""

from typing import Any

import numpy as np
import piqp
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends.base import Backend, Point, Program

# These programs have no interior, so PIQP often has the answer but cannot tell.
DEFAULTS = {"eps_rel": 0.0, "max_iter": 60}


class PIQP(Backend):
    """PIQP, with any of its settings as keywords."""

    capabilities = frozenset({"sparse", "quadratic"})

    def __init__(self, **options: Any) -> None:
        self.options = DEFAULTS | options
        for name in options:
            if not hasattr(piqp.DenseSolver().settings, name):
                raise InputError(f"PIQP has no setting {name!r}.")

    def solve(self, program: Program) -> Point:
        size = len(program.cost)
        if sparse.issparse(program.rows):
            solver, layout = piqp.SparseSolver(), sparse.csc_matrix
            hessian = (size, size) if program.hessian is None else program.hessian
        else:
            solver, layout = piqp.DenseSolver(), np.asfortranarray
            hessian = np.zeros((size, size)) if program.hessian is None else program.hessian
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = program.tolerance / 10
        solver.settings.eps_duality_gap_rel = program.tolerance / 100
        for name, value in self.options.items():
            setattr(solver.settings, name, value)
        box = np.full(size, program.box)
        solver.setup(
            layout(hessian),
            -program.cost,
            G=layout(program.rows),
            h_u=program.upper,
            x_l=-box,
            x_u=box,
        )
        status = program.run(solver.solve)
        x, duals = np.array(solver.result.x), np.array(solver.result.z_u)
        return Point(x, status == piqp.PIQP_SOLVED, status.name, duals)
