"""The evaluation step for tabular and aggregation features, which needs no program.

Each group g has one unknown, and its Bellman rows say x_g ≤ min over its pairs of e + γ P Φ_μ x.
The right side is monotone and a contraction, so its fixed point is feasible and lies above every
other feasible point. That makes it the best step in every norm. It is found by policy iteration
over which pair binds each group.
"""

import numpy as np
from scipy import sparse

from rpi_opt.arrays import largest
from rpi_opt.mdps.chains.solver import ChainSolver
from rpi_opt.mdps.pairs import Segments
from rpi_opt.solvers.programs.tolerances import ROUNDING
from rpi_opt.solvers.rpi.listed.step.region import Increment
from rpi_opt.solvers.rpi.listed.step.rows import Rows


def greatest_increment(rows: Rows, solver: ChainSolver) -> Increment:
    """The largest feasible increment."""
    model, basis = rows.model, rows.basis
    order = np.argsort(basis.groups, kind="stable")
    members = np.flatnonzero(model.live)[order]
    used, group = np.unique(basis.groups[order], return_inverse=True)
    groups = Segments.of(group, len(used))
    followed = basis.mix(model.selector(rows.policy))[:, used]
    # Only the groups that the policy visits depend on each other. The rest follow from them.
    visited = np.unique(followed.indices)
    followed = sparse.csr_array(followed[:, visited])

    binding, x = groups.argmax(-rows.slack[members]), None
    while True:
        pairs = members[binding[visited]]
        if len(visited) <= model.n_states:
            x = solver.solve(model.transitions.take(pairs) @ followed, rows.slack[pairs], x)
            values = followed @ x
        else:
            choice = followed.data, pairs[followed.indices], followed.indptr
            weights = sparse.csr_array(choice, shape=(model.n_states, model.n_pairs))
            values = solver.solve(model.transitions.mix(weights), weights @ rows.slack)
        limits = (rows.slack + model.transitions @ (model.discount * values))[members]
        tightest = groups.argmax(-limits)
        tighter = limits[tightest] < limits[binding] - ROUNDING * largest(values)
        if not tighter[visited].any():
            point = np.zeros(basis.size)
            point[used] = limits[tightest].clip(min=0.0)
            return Increment(basis.values(point), point)
        binding = np.where(tighter, tightest, binding)
