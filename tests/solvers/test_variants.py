"""Monotonicity in the mean, and conservative steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro
from tests.reference import Arrays, estimates


def test_in_the_mean_only_the_mean_rises_and_the_lower_bound_stays():
    model, features = Arrays.random(2, 20, 3), np.random.default_rng(2).normal(size=(60, 15))
    result = ro.rpi(model.mdp(), features, monotone="mean")
    f = estimates(result)
    assert np.diff(f, axis=0).min() < -1e-3
    assert np.diff(f.mean(axis=1)).min() > -1e-9
    for estimate, policy in zip(f[1:], result.history.policy.values[1:], strict=True):
        assert (estimate <= model.q_values(policy).ravel() + 1e-9).all()


@pytest.mark.parametrize("seed", range(5))
def test_conservative_steps_follow_the_theorem(seed):
    model, features = Arrays.random(seed, 8, 3), np.random.default_rng(seed).normal(size=(24, 12))
    result = ro.conservative_rpi(model.mdp(), features, max_iterations=1)
    f, row = result.pair_values, result.history.isel(iteration=1)
    old, greedy = np.full((8, 3), 1 / 3), np.eye(3)[f.reshape(8, 3).argmax(axis=1)]
    follow, start = model.following(old), np.full(24, 1 / 24)
    switch = (model.following(greedy) - follow) / 0.9
    visits = 0.1 * np.linalg.solve(np.eye(24) - follow.T, start)
    residual = model.rewards.ravel() + follow @ f - f
    distance = visits @ model.transitions.reshape(24, 8) @ abs(greedy - old).sum(axis=1)
    curve = 0.81 * distance * np.ptp(switch @ f) / 0.02
    slope = 9 * visits @ switch @ f + 0.9 * start @ switch @ residual
    size = min(1, slope / (2 * curve))
    assert_allclose(result.probabilities, size * greedy + (1 - size) * old)
    promised = size * slope - curve * size**2 + start @ (residual + follow @ residual)
    assert row.promised_gain == pytest.approx(promised)
    assert (model.q_values(result.probabilities.values).ravel() - f).mean() >= promised
