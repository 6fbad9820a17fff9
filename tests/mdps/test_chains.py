import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import splu

from rpi_opt.mdps.chains import direct, solver
from rpi_opt.mdps.chains.long_run import LongRun
from rpi_opt.mdps.chains.solver import ChainSolver

SIZE = 400
RNG = np.random.default_rng(0)
STATES = np.arange(SIZE)


def moves(*successors):
    parts = [sparse.csr_array((np.ones(SIZE), (STATES, to)), (SIZE, SIZE)) for to in successors]
    return sum(parts) / len(parts)


FAST = moves(*RNG.integers(SIZE, size=(8, SIZE)))
CHAINS = {
    "banded": moves((STATES + 2).clip(max=SIZE - 1), (STATES - 1).clip(min=0)),
    "fast mixing": FAST,
    "dense": FAST.toarray(),
    "sticky": 0.02 * FAST + 0.98 * moves(STATES),
    "one long cycle": moves((STATES + 151) % SIZE),
    "periodic": moves(*((STATES + 1) % 50 + 50 * RNG.integers(8, size=(2, SIZE)))),
    "grid with a hub": 0.001 * moves(0 * STATES)
    + 0.999 * moves(*[(STATES + step) % SIZE for step in (1, -1, 20, -20)]),
}


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.9999])
@pytest.mark.parametrize("mass", [1.0, 0.97])
@pytest.mark.parametrize("name", CHAINS)
def test_every_kind_of_chain_is_solved_to_rounding(name, mass, discount):
    chain, rewards = mass * CHAINS[name], np.random.default_rng(1).random(SIZE)
    expected = np.linalg.solve(np.eye(SIZE) - discount * chain, rewards)
    values = ChainSolver(discount, stochastic=mass == 1).solve(chain, rewards)
    assert_allclose(values, expected, rtol=1e-13 / (1 - discount))


def test_a_random_chain_is_never_factorised():
    for name in "fast mixing", "sticky":
        solver = ChainSolver(0.999, stochastic=True)
        solver.solve(CHAINS[name], RNG.random(SIZE))
        assert not solver.factorising


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", ["sticky", "one long cycle", "periodic", "grid with a hub"])
def test_compiled_sweeps_solve_them_too(name, transposed, monkeypatch):
    monkeypatch.setattr(solver, "COMPILED_FROM", 0)
    monkeypatch.setattr(solver, "MAX_FACTORISING", 0)
    chain = CHAINS[name].T if transposed else CHAINS[name]
    expected = np.linalg.solve(np.eye(SIZE) - 0.9999 * chain, STATES == 0)
    values = ChainSolver(0.9999, stochastic=False).solve(chain, 1.0 * (STATES == 0))
    assert_allclose(values, expected, atol=1e-9 * expected.max())


@pytest.mark.parametrize("name", ["fast mixing", "one long cycle", "periodic", "grid with a hub"])
def test_a_plan_costs_no_less_than_its_factorisation(name, monkeypatch):
    made = []
    monkeypatch.setattr(direct, "splu", lambda *a, **k: made.append(splu(*a, **k)) or made[-1])
    plan = direct.plan(CHAINS[name], 0.9)
    assert_allclose(plan.solve(np.ones(SIZE)), 10)
    below, beside = np.diff(made[0].L.indptr) - 1, np.diff(made[0].U.tocsr().indptr) - 1
    assert below @ beside <= plan.cost


def test_the_long_run_of_a_chain_with_a_period_two_classes_and_an_end():
    chain = np.zeros((4, 4))
    chain[0, [1, 3]], chain[1, 2], chain[2, 1], chain[3, 3] = [0.5, 0.25], 1, 1, 1
    run, rewards = LongRun(chain, np.array([0.25, 0, 0, 0])), np.array([7.0, 1, 3, 4])
    assert_allclose(gain := run.gain(rewards), [2, 2, 2, 4])
    assert_allclose(run.bias(rewards - gain), [4.75, -0.5, 0.5, 0])
    assert_allclose(run.distribution(np.eye(4)[0]), [0, 0.25, 0.25, 0.25])
