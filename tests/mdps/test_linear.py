import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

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
