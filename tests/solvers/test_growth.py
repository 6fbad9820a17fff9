"""Growing features until the gap is closed."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro
from tests.reference import Arrays

GYMNASIUM = ["FrozenLake8x8-v1", "Taxi", "CliffWalking-v1"]


def exact_calls(work):
    """The answer of `work`, and the routines of exact solving or evaluation that it ran."""
    called = set()
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
    try:
        answer = work()
    finally:
        sys.setprofile(None)
    exact = {c.co_name for c in called if Path(c.co_filename).parent.name in ("exact", "chains")}
    return answer, exact - {"__init__", "__post_init__"}


def test_the_guard_sees_exact_solving():
    mdp = ro.mdps.forest()
    assert exact_calls(lambda: ro.solve(mdp))[1]
    assert exact_calls(lambda: ro.rpi(mdp, gap=1, true_return=True))[1]


@pytest.mark.parametrize("name", [*ro.mdps.CATALOGUE, *GYMNASIUM])
def test_gap_is_reached_without_features_or_the_exact_solver(name):
    if name in GYMNASIUM:
        mdp = ro.FiniteMDP.from_gymnasium(gymnasium.make(name), discount=0.99)
    else:
        mdp = ro.mdps.CATALOGUE[name](discount=0.99)
    optimum = ro.solve(mdp).values
    gap = 1e-3 * float(abs(optimum).max())
    result, exact = exact_calls(lambda: ro.rpi(mdp, gap=gap, true_return=False))
    assert not exact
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


class Broken(ro.backends.Backend):
    def solve(self, program):
        return ro.backends.Point(None)


@pytest.mark.parametrize("jumps", [True, False])
def test_a_failed_program_does_not_end_growth(jumps):
    mdp = ro.mdps.chain_walk(discount=0.99 if jumps else 0.5)
    result = ro.rpi(mdp, gap=1e-3, backend=Broken(), jumps=jumps)
    assert result.stop_reason == "gap_reached"
    assert "programs that failed" in result.message
    assert ro.verify(mdp, result).passed


@pytest.mark.parametrize("max_grown", [1, 2, 5])
def test_the_last_feature_jumps_all_the_way(max_grown):
    mdp = ro.mdps.controlled_queue(200, discount=0.999)
    result = ro.rpi(mdp, gap=1, max_grown=max_grown)
    assert (result.stop_reason, result.history.grown[-1]) == ("gap_reached", max_grown)
    assert ro.verify(mdp, result).passed


def test_a_corridor_that_policy_iteration_walks_state_by_state():
    moves = np.eye(1200)[np.c_[np.arange(1200), np.minimum(np.arange(1, 1201), 1199)]]
    mdp = ro.FiniteMDP(moves, np.eye(1200)[-1][:, None] * [1, 1], 0.999)
    result = ro.rpi(mdp, ro.features.tabular(mdp), gap=0.1, max_grown=1, true_return=False)
    assert result.stop_reason == "gap_reached"
    assert_allclose(result.certificate.lower, 1000 * 0.999 ** np.arange(1199, -1, -1), atol=0.1)


def test_growth_keeps_to_constraints_despite_a_terrible_reward():
    model, features = Arrays.random(0, 5, 3), np.random.default_rng(0).normal(size=(15, 3))
    model.rewards[1, 1] = -1e9
    result = ro.rpi(model.mdp(), features, gap=1e-4, constraints=lambda weights: weights >= 0)
    assert_allclose(result.certificate.lower, model.optimum(), atol=1e-4)
    assert result.history.weights.min() > -1e-7


@pytest.mark.parametrize("spread", 10.0 ** np.arange(-14, -5, 2))
def test_a_nearly_constant_feature_is_not_taken_for_the_constant(spread):
    mdp = ro.FiniteMDP(np.full((2, 1, 2), 0.5), [[1e6], [1e6 * (1 + spread)]], 0.5)
    for result in ro.rpi(mdp, gap=1.0), ro.rpi(mdp, [[1], [1 + spread]]):
        assert ro.verify(mdp, result).passed
