"""Every norm on every backend, over a bank of hard problems."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import rpi_opt as ro
from benchmarks import stress
from tests.reference import Arrays

BASE = Arrays.random(0, 5, 3)
RNG = np.random.default_rng(0)
PLAIN = RNG.normal(size=(15, 4))
BARRED = np.where(np.arange(15).reshape(5, 3) == 4, -1e9, BASE.rewards)
BANK = {
    "ties": (
        Arrays(BASE.transitions[:, [0, 0, 1]], np.sign(BASE.rewards[:, [0, 0, 1]]), 0.9).mdp(),
        np.eye(15),
    ),
    "terminal states": (BASE.mdp(terminal={1: 0, 4: -2.5}), PLAIN),
    "costs": (ro.FiniteMDP(BASE.transitions, costs=BASE.rewards, discount=0.9), PLAIN),
    "discount 0": (BASE.mdp().with_discount(0), PLAIN),
    "discount 0.9999": (BASE.mdp().with_discount(0.9999), PLAIN),
    "rewards of 1e-6": (replace(BASE, rewards=1e-6 * BASE.rewards).mdp(), PLAIN),
    "rewards of 1e9": (replace(BASE, rewards=1e9 * BASE.rewards).mdp(), PLAIN),
    "barred by -1e9": (replace(BASE, rewards=BARRED).mdp(), np.c_[PLAIN, np.eye(15)[4]]),
    "raw powers": (BASE.mdp(), np.vander(np.arange(15.0), 9)),
    "duplicate columns": (BASE.mdp(), np.hstack([PLAIN, PLAIN])),
    "more features than pairs": (BASE.mdp(), RNG.normal(size=(15, 20))),
}
NORMS = [ro.L1(), ro.L1(RNG.uniform(0.1, 1, 15)), ro.LInf(), ro.Lp(2)]
NORMS += [ro.Nearest(p) for p in (1, 2, 3, np.inf)]
BACKENDS = ["auto", *(backend.name for backend in ro.backends.installed())]
# First-order methods may end with a clear failure. They may never end with a false claim.
LOOSE = {"cvxpy:SCS", "cvxpy:OSQP"}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("norm", NORMS, ids=str)
def test_the_bank(norm, backend):
    if norm.needs and backend == "cvxpy:SCIPY":
        with pytest.raises(ValueError, match="These can"):
            ro.rpi(*BANK["costs"], norm=norm, backend=backend)
        return
    for name, (mdp, features) in BANK.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ro.SolverWarning)
            result = ro.rpi(mdp, features, norm=norm, backend=backend)
        assert result.stop_reason == "converged" or backend in LOOSE, (name, result.message)
        assert not ro.verify(mdp, result, exact=True).failures, name


@pytest.mark.parametrize("first", [0, 100])
def test_a_slice_of_the_random_sweep(first):
    for seed in range(first, first + 50):
        assert stress.kind_of(seed) == "small run"
        row = stress.trial(seed)
        assert not stress.is_fault(row), row
        assert (row["auto"], row["ending"]) != (True, "solver_failure"), row


CONSTRAINED = {
    "weights of a billion": 1840,
    "badly scaled features": 455,
    "a solver that runs out of iterations": 2758,
    "tabular features beside the constant": 3504,
    "a random policy whose huge rewards cancel": 4013,
}


@pytest.mark.parametrize("case", CONSTRAINED)
def test_hard_runs_under_constraints_finish_and_claim_nothing_false(case):
    row = stress.trial(CONSTRAINED[case])
    assert "constraints" in row["traits"]
    assert row["ending"] in ("converged", "gap_reached"), row
