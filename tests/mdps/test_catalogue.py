import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro


def test_inventory_matches_its_definition():
    demand = [0.1, 0.2, 0.3, 0.1, 0.1, 0.2]
    transitions, rewards = np.zeros((4, 4, 4)), np.zeros((4, 4))
    for stock, order, asked in np.ndindex(4, 4, 6):
        stocked = min(stock + order, 3)
        left = max(stocked - asked, 0)
        transitions[stock, order, left] += demand[asked]
        rewards[stock, order] += demand[asked] * (7 * min(stocked, asked) - 2 * order - 0.5 * left)
    mdp = ro.mdps.inventory(3, price=7, unit_cost=2, holding_cost=0.5, demand=demand)
    assert_allclose(mdp.transitions.toarray(), transitions.reshape(16, 4))
    assert_allclose(mdp.rewards, rewards)


def test_the_papers_inventory():
    mdp = ro.mdps.inventory()
    solution = ro.solve(mdp)
    assert solution.values.mean() == pytest.approx(1058.492685, abs=1e-6)
    assert solution.q_values.mean() == pytest.approx(1007.694096, abs=1e-6)
    assert mdp.evaluate(np.full((50, 50), 0.02)).mean() == pytest.approx(671.122172, abs=1e-6)
    assert solution.policy.values.tolist() == [max(38 - stock, 0) for stock in range(50)]


def test_chain_walk():
    assert ro.solve(ro.mdps.chain_walk()).values.mean() == pytest.approx(2.619, abs=5e-4)


def test_forest():
    solution = ro.solve(ro.mdps.forest())
    assert_allclose(solution.values, [26.244, 29.484, 33.484])
    assert set(solution.policy.values) == {"wait"}


def test_machine_replacement():
    expected = [216.56004653, 190.62227392, 172.91363769, 169.90404187, 169.90404187]
    assert_allclose(ro.solve(ro.mdps.machine_replacement()).values, expected, atol=1e-8, rtol=0)


def test_sutton_and_bartos_grid():
    mdp = ro.mdps.grid_world()
    assert_allclose(ro.solve(mdp).values[:5], [22.0, 24.4, 22.0, 19.4, 17.5], atol=0.05)
    assert_allclose(mdp.evaluate(np.full((25, 4), 0.25))[:5], [3.3, 8.8, 4.4, 5.3, 1.5], atol=0.05)


def test_the_queue_has_the_birth_and_death_cost():
    mdp = ro.mdps.controlled_queue(30, service=[0.4], discount=1 - 1e-7)
    share = 0.5 ** np.arange(31)
    average = share @ np.arange(31) / share.sum() + 60 * 0.4**3
    assert ro.solve(mdp).values[0] * 1e-7 == pytest.approx(average, rel=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ro.mdps.inventory(10**6), "the limit is"),
        (lambda: ro.mdps.inventory(demand=[0.5]), "summing to 1"),
        (lambda: ro.mdps.chain_walk(success=2), "success must be"),
        (lambda: ro.mdps.controlled_queue(arrival=0.5), "arrival plus"),
        (lambda: ro.mdps.grid_world(terminal=[(9, 9)]), "outside"),
        (lambda: ro.mdps.garnet(3, 2, 4), "branching must be"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
