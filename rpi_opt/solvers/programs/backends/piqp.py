"""PIQP: a proximal interior-point solver."""

import pickle
import subprocess
import sys
from typing import Any

import numpy as np
import piqp
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends import piqp_call
from rpi_opt.solvers.programs.backends.base import Backend, Point, Program

# These programs have no interior, so PIQP often has the answer but cannot tell.
DEFAULTS = {"eps_rel": 0.0, "max_iter": 60}
# Past this many unknowns or numbers, a program may take more than a few seconds, unless the last
# such program took fewer than BRIEF.
LARGE_SIZE, LARGE_ENTRIES, BRIEF = 1300, 1_000_000, 2.0


class PIQP(Backend):
    """PIQP, with any of its settings as keywords."""

    capabilities = frozenset({"sparse", "quadratic"})

    def __init__(self, **options: Any) -> None:
        self.options, self._seconds = DEFAULTS | options, np.inf
        for name in options:
            if not hasattr(piqp.DenseSolver().settings, name):
                raise InputError(f"PIQP has no setting {name!r}.")

    def solve(self, program: Program) -> Point:
        size, is_sparse = len(program.cost), sparse.issparse(program.rows)
        layout = sparse.csc_matrix if is_sparse else np.asfortranarray
        zero = (size, size) if is_sparse else np.zeros((size, size))
        data = {"P": layout(zero if program.hessian is None else program.hessian)}
        data |= {"c": -program.cost, "G": layout(program.rows), "h_u": program.upper}
        data |= {"x_l": np.full(size, -program.box), "x_u": np.full(size, program.box)}
        asked = dict.fromkeys(["eps_abs", "eps_duality_gap_abs"], program.tolerance / 10)
        asked["eps_duality_gap_rel"] = program.tolerance / 100
        arguments = is_sparse, asked | self.options, data
        large = size > LARGE_SIZE or program.rows.size > LARGE_ENTRIES
        if large and self._seconds > BRIEF:
            # PIQP has no time limit and holds the interpreter, so only a process can be stopped.
            command, left = [sys.executable, "-P", piqp_call.__file__], program.deadline.check()
            options: dict[str, Any] = {"timeout": min(left, 1e6), "stdout": subprocess.PIPE}
            done = subprocess.run(command, input=pickle.dumps(arguments), check=True, **options)
            x, duals, status, seconds = pickle.loads(done.stdout)
        else:
            x, duals, status, seconds = piqp_call.call(*arguments)
        self._seconds = seconds if large else self._seconds
        return Point(x, status == "PIQP_SOLVED", status, duals)
