"""LSPI: least-squares policy iteration (Lagoudakis and Parr, JMLR 4, 2003), with the model."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from rpi_opt.arrays import Floats, check_number, dense
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.pairs import Policy
from rpi_opt.results import Result
from rpi_opt.solvers.baselines.problem import Baseline
from rpi_opt.solvers.rpi.listed.estimates import Estimate, estimate_at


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
    problem = _Lspi(mdp, features, initial_policy, true_return)
    problem.ridge = check_number(ridge, "ridge", 0, 1e100)
    return problem.run(max_iterations, ridge=problem.ridge)


class _Lspi(Baseline):
    """With Φ orthonormal, the system is ((1 + ridge) I − γ (ΦᵀP) Φ_μ / n) x = Φᵀr / n."""

    name = "lspi"
    ridge: float

    def fit(self, estimate: Estimate, policy: Policy) -> Estimate:
        basis, (arrivals, paid) = self.basis, self._sides
        followed = dense(basis.mix(self.model.selector(policy)))
        system = (1 + self.ridge) * np.eye(basis.size) - arrivals.T @ followed
        # Off the policy's own distribution, the system can be singular.
        return estimate_at(basis, linalg.lstsq(system, paid, lapack_driver="gelsy")[0])

    @cached_property
    def _sides(self) -> tuple[Floats, Floats]:
        """γ PᵀΦ / n and Φᵀr / n, which no policy changes."""
        model, basis, matrix = self.model, self.basis, self.model.transitions.matrix
        check_size(entries=max(matrix.shape) * basis.size, what="LSPI on these features")
        pair_rows = model.transitions.per_pair(sparse.eye_array(matrix.shape[0], format="csr"))
        arrivals = matrix.T @ dense(basis.mix(sparse.csr_array(pair_rows.T)))
        return arrivals * (model.discount / model.n_pairs), basis.project(model.rewards)
