"""RPI on state values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rpi_opt as ro
from tests.reference import Arrays, maximum


def test_a_cubic_in_the_stock_is_optimal_on_the_inventory():
    mdp = ro.mdps.inventory()
    result = ro.rpi(mdp, state_features=ro.features.polynomial(mdp, 3, of="states"))
    assert mdp.evaluate(result.policy).mean() > 1058.4
    assert 1054 < result.values.mean() <= result.certificate.lower.mean()


@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_the_linear_program_and_then_a_look_ahead(seed):
    model, rng = Arrays.random(seed, 12, 3), np.random.default_rng(seed)
    features, chances = rng.normal(size=(12, 4)), rng.dirichlet(np.ones(3), 12)
    result = ro.rpi(model.mdp(), state_features=features, initial_policy=chances, max_iterations=1)
    moves, paid = (
        np.einsum("sa,sat->st", chances, model.transitions),
        (chances * model.rewards).sum(1),
    )
    columns, start = np.c_[features, np.ones(12)], 10 * paid.min()
    rows, upper = (
        np.r_[columns - 0.9 * moves @ columns, -columns],
        np.r_[paid - 0.1 * start, 0 * paid],
    )
    values = result.values.values
    assert (values - start).sum() == pytest.approx(maximum(columns.sum(axis=0), rows, upper))
    assert_allclose(features @ result.weights.values + result.intercept, values)
    assert_allclose(result.q_values, model.rewards + 0.9 * model.transitions @ values)
    assert_array_equal(result.policy, result.q_values.argmax("action"))


@pytest.mark.parametrize("backend", ["auto", "highs"])
def test_one_feature_for_each_state_is_policy_iteration_despite_a_terrible_reward(backend):
    model = Arrays.random(0, 6, 3)
    model.rewards[2, 1] = -1e9
    result = ro.rpi(model.mdp(), state_features=np.eye(6), backend=backend)
    assert_allclose(result.values, model.optimum(), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"norm": ro.L1(np.arange(1.0, 10))},
        {"norm": ro.LInf()},
        {"norm": ro.Nearest(2)},
        {"monotone": "mean"},
        {"gap": 1e-6},
        {"gap": 1e-2, "jumps": False},
        {"constraints": lambda weights: weights >= 0},
    ],
    ids=lambda options: " ".join(options),
)
@pytest.mark.parametrize("seed", range(3))
def test_every_variant_keeps_the_guarantees(seed, options):
    model, features = Arrays.random(seed, 9, 3), np.random.default_rng(seed).normal(size=(9, 3))
    mdp = ro.FiniteMDP(model.transitions, costs=model.rewards, discount=0.9, terminal={4: seed})
    result = ro.rpi(mdp, state_features=features, **options)
    assert result.stop_reason == ("gap_reached" if "gap" in options else "converged")
    assert (mdp.evaluate(result.policy) <= result.values + 1e-9).all()
    assert ro.verify(mdp, result, exact=True).passed


def test_features_are_matched_by_label():
    mdp, features = Arrays.random(0, 9, 3).mdp(), np.random.default_rng(0).normal(size=(9, 3))
    shuffled = ro.rpi(mdp, state_features=pd.DataFrame(features)[::-1])
    assert_allclose(shuffled.values, ro.rpi(mdp, state_features=features).values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": np.ones((6, 1))}, "not both"),
        ({"state_features": np.ones((6, 1))}, 'of="states"'),
        ({"norm": ro.L1(np.ones((3, 2)))}, r"shape \(3,\)"),
        ({"start": 100}, "breaks T f ≥ f .* at state 0"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ro.InputError, match=message):
        ro.rpi(ro.mdps.forest(), **{"state_features": np.eye(3)} | options)
