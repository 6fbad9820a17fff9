"""What the baselines share: reading their input, and recording their iterates."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from rpi_opt.arrays import check_count, largest
from rpi_opt.features.matrix import FeatureMatrix, read_features
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.results import Result
from rpi_opt.solvers.certificates import require_discounted
from rpi_opt.solvers.programs.tolerances import ROUNDING
from rpi_opt.solvers.rpi.listed.basis import Basis, orthonormal_basis
from rpi_opt.solvers.rpi.listed.recording import Estimate, Recorder
from rpi_opt.solvers.rpi.listed.starts import estimate_at

Iterates = Iterator[tuple[Estimate, Policy]]

# An estimate this many times the most that a policy could earn has lost the rewards to rounding.
DIVERGED = 1e16

_MESSAGES = {
    "converged": "another step would change nothing",
    "max_iterations": "max_iterations ran out",
    "diverged": "the estimate was growing without bound",
}


def prepare(name: str, mdp: FiniteMDP, features: Any) -> tuple[FeatureMatrix, Basis]:
    """The checked features, and an orthonormal basis of the class that RPI would search."""
    require_discounted(mdp, name)
    matrix = read_features(mdp, features)
    return matrix, orthonormal_basis(matrix, mdp.pairs.live)


def first_policy(mdp: FiniteMDP, initial_policy: Any) -> Policy:
    if initial_policy is None:
        return mdp.pairs.uniform()
    return mdp.read_policy(initial_policy, "initial_policy")


def improved(model: PairModel, f: Estimate, policy: Policy) -> Policy:
    """The greedy policy, which keeps the current action where only rounding is against it."""
    return model.greedy(f.values, policy, ROUNDING * largest(model.by_state.max(f.values)))


def record_run(
    name: str,
    recorder: Recorder,
    basis: Basis,
    policy: Policy,
    iterates: Iterates,
    max_iterations: int,
    settings: dict[str, Any],
) -> Result:
    """Record the start, f = 0 with `policy`, and then `iterates`, which end if they converge."""
    model, reason = recorder.mdp.pairs, "converged"
    limit = DIVERGED * largest(model.rewards) / (1 - model.discount)
    recorder.add(estimate_at(basis, np.zeros(basis.size)), policy)
    for f, chosen in islice(iterates, check_count(max_iterations, "max_iterations", 0)):
        if not largest(f.values) <= limit:
            reason = "diverged"
            break
        recorder.add(f, chosen, name)
    if len(recorder.rows) > max_iterations:
        reason = "max_iterations"
    settings = {**settings, "added_constant": basis.added_constant}
    return recorder.result(name, settings, reason, _MESSAGES[reason])
