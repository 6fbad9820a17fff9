"""One call of PIQP. As a script it takes pickled arguments, so it imports nothing of ours."""

import os
import pickle
import sys
import time
from typing import Any

import numpy as np
import piqp


def call(is_sparse: bool, settings: dict[str, Any], data: dict[str, Any]) -> tuple[Any, ...]:
    """x, the rows' multipliers, the status, and the CPU seconds that it took."""
    start, solver = time.process_time(), piqp.SparseSolver() if is_sparse else piqp.DenseSolver()
    for name, value in settings.items():
        setattr(solver.settings, name, value)
    solver.setup(**data)
    status = solver.solve().name
    x, duals = np.array(solver.result.x), np.array(solver.result.z_u)
    return x, duals, status, time.process_time() - start


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # what PIQP prints must not mix with the answer
        pickle.dump(call(*pickle.load(sys.stdin.buffer)), answer)
