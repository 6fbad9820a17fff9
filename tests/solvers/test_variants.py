"""Growing features, dropping the floor, and conservative steps."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro
from tests.reference import Arrays, estimates

GYMNASIUM = ["FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1"]


@pytest.mark.parametrize("name", [*ro.mdps.CATALOGUE, *GYMNASIUM])
def test_gap_is_reached_without_features_or_the_exact_solver(name, monkeypatch):
    if name in GYMNASIUM:
        mdp = ro.FiniteMDP.from_gymnasium(gymnasium.make(name), discount=0.99)
    else:
        mdp = ro.mdps.CATALOGUE[name](discount=0.99)
    optimum = ro.solve(mdp).values
    gap = 1e-3 * float(abs(optimum).max())
    with monkeypatch.context() as patch:
        patch.delattr("rpi_opt.mdps.chains.solver.ChainSolver.solve")
        result = ro.rpi(mdp, gap=gap, true_return=False)
    assert result.stop_reason == "gap_reached"
    assert (result.certificate.upper - result.certificate.lower).max() <= gap
    assert abs(mdp.evaluate(result.policy) - optimum).max() <= gap
    assert ro.verify(mdp, result).passed


def test_growth_cures_the_stall_on_the_chain_and_the_summary_points_to_it():
    mdp = ro.mdps.chain_walk()
    features = ro.features.radial_basis(mdp, 10)
    stalled, grown = ro.rpi(mdp, features), ro.rpi(mdp, features, gap=1e-6)
    assert abs(stalled.q_values).max() < 1e-6
    assert "gap=" in str(stalled)
    assert grown.history.estimate[-1] == pytest.approx(2.619, abs=1e-3)
    assert "gap=" not in str(grown)


@pytest.mark.parametrize("seed", range(6))
def test_ill_conditioned_growth_still_verifies(seed):
    mdp, first = ro.mdps.chain_walk(), np.random.default_rng([seed, 1]).integers(np.full(50, 2))
    features = ro.features.radial_basis(mdp, 10)
    result = ro.rpi(mdp, features, gap=0.004, jumps=False, initial_policy=first)
    assert result.history.monotone_violation.max() < 3e-7
    assert not ro.verify(mdp, result).failures


def test_without_jumps_each_grown_feature_is_one_residual():
    mdp = ro.mdps.inventory()
    features = ro.features.random(mdp, 50)
    stalled = ro.rpi(mdp, features).q_values
    result = ro.rpi(mdp, features, gap=1e-9, max_grown=2, jumps=False)
    assert (result.stop_reason, result.history.sweeps[-1]) == ("feature_limit", 2)
    assert "jump" not in result.history.step
    assert_allclose(
        result.grown_features[:, 0], (mdp.bellman(stalled) - stalled).values.ravel(), atol=1e-8
    )


def test_growth_survives_a_terrible_reward_and_an_impossible_gap():
    model = Arrays.random(0, 5, 3)
    model.rewards[1, 1] = -1e9
    assert_allclose(ro.rpi(model.mdp(), gap=1e-4).certificate.lower, model.optimum(), atol=1e-4)
    assert ro.rpi(ro.mdps.chain_walk(), gap=1e-30).stop_reason == "precision_limit"


def test_rewards_count_as_in_the_span_only_if_the_small_ones_are_too():
    model = Arrays.random(0, 5, 3)
    model.rewards *= 0.1
    model.rewards[1, 1] = -1e9
    result = ro.rpi(model.mdp(), np.eye(15)[:, [4]], gap=1e-4, max_iterations=0)
    assert_allclose(result.grown_features[:, 0], model.rewards.ravel())


def test_without_the_floor_the_mean_rises_and_the_lower_bound_stays():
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
