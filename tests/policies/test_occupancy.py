import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro


@pytest.mark.parametrize("seed", range(20))
def test_shares_agree_with_powers_of_the_chain(seed):
    rng = np.random.default_rng(seed)
    # One or two successors give periods and several classes.
    moves = np.eye(7)[rng.integers(7, size=(7, 2, 1 + seed % 2))].mean(axis=2)
    policy, start = rng.integers(2, size=7), rng.dirichlet(np.ones(7))
    mdp, chain = ro.FiniteMDP(moves, np.ones(7), 0.8, initial=start), moves[np.arange(7), policy]
    discounted = 0.2 * start @ np.linalg.inv(np.eye(7) - 0.8 * chain)
    limit = start @ np.linalg.matrix_power((chain + np.eye(7)) / 2, 4096)
    assert_allclose(ro.state_distribution(mdp, policy), discounted, atol=1e-10)
    assert_allclose(ro.state_distribution(mdp, policy, long_run=True), limit, atol=1e-10)


def test_an_episode_that_ends_is_followed_by_a_new_one():
    moves = [[[0, 1, 0, 0]], [[0, 0.75, 0.25, 0]], [[0, 0, 1, 0]], [[0, 0, 0, 1]]]
    mdp = ro.FiniteMDP(moves, np.zeros(4), 1, terminal=[2], initial=0)
    assert_allclose(ro.state_distribution(mdp, [0] * 4), [0.2, 0.8, 0, 0])


def test_coordinates_come_with_the_shares():
    def step(state, _):
        return [(1, ((state[0] + 1) % 3, "ab"[state[0] == 0]), 0)]

    mdp = ro.FiniteMDP.from_function((0, "a"), [0], step, 1, coordinates=["day", "kind"])
    share = ro.state_distribution(mdp, lambda _: 0)
    assert float(share @ share.day) == pytest.approx(1)
    assert_allclose(share.groupby("kind").sum(), [2 / 3, 1 / 3])
