"""LSPI: least-squares policy iteration (Lagoudakis and Parr, JMLR 4, 2003), with the model."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from rpi_opt.arrays import check_number, dense
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.baselines import loop
from rpi_opt.solvers.rpi.listed.recording import Recorder
from rpi_opt.solvers.rpi.listed.starts import estimate_at


def lspi(
    mdp: FiniteMDP,
    features: Any,
    *,
    ridge: float = 0.0,
    initial_policy: Any = None,
    max_iterations: int = 100,
    true_return: bool = True,
) -> Result:
    """Solve for the fixed point of the projected T_μ (LSTDQ), act greedily, and repeat.

    The projection weighs all pairs alike, and expectations are exact. It stops when the policy
    repeats, which it may never do.

    Parameters
    ----------
    mdp, features, initial_policy, max_iterations, true_return
        As for `rpi`.
    ridge : float
        Shrinks the projection by 1 / (1 + ridge), which steadies a nearly singular system.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> ro.lspi(mdp, ro.features.tabular(mdp)).values.values.round(3)
    array([26.244, 29.484, 33.484])
    """
    matrix, basis = loop.prepare("lspi", mdp, features)
    model, start = mdp.pairs, loop.first_policy(mdp, initial_policy)
    ridge = check_number(ridge, "ridge", 0, 1e100)
    # With Φ orthonormal, the system is ((1 + ridge) I − γ (ΦᵀP) Φ_μ / n) x = Φᵀr / n.
    transitions = model.transitions
    check_size(entries=max(transitions.matrix.shape) * basis.size, what="LSPI on these features")
    pair_rows = transitions.per_pair(sparse.eye_array(transitions.matrix.shape[0], format="csr"))
    arrivals = transitions.matrix.T @ dense(basis.mix(sparse.csr_array(pair_rows.T)))
    arrivals *= model.discount / model.n_pairs
    paid = basis.project(model.rewards)

    def iterates(policy: Policy) -> loop.Iterates:
        while True:
            followed = dense(basis.mix(model.selector(policy)))
            system = (1 + ridge) * np.eye(basis.size) - arrivals.T @ followed
            # Off the policy's own distribution, the system can be singular.
            f = estimate_at(basis, linalg.lstsq(system, paid, lapack_driver="gelsy")[0])
            previous, policy = policy, loop.improved(model, f, policy)
            yield f, policy
            if policy.same_as(previous):
                return

    recorder, settings = Recorder(mdp, matrix, true_return), {"ridge": ridge}
    return loop.record_run(
        "lspi", recorder, basis, start, iterates(start), max_iterations, settings
    )
