import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rpi_opt as ro
from tests.reference import Arrays, estimates, maximum

NATIVE = ["daqp", "piqp", "highs"]
MODEL = Arrays.random(0, 8, 3)
FEATURES = np.random.default_rng(0).normal(size=(24, 6))
FIRST = np.zeros(8, dtype=int)


@pytest.mark.parametrize("backend", ["auto", *NATIVE])
@pytest.mark.parametrize("barred", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_tabular_rpi_is_policy_iteration(seed, barred, backend):
    model = Arrays.random(seed, 6, 3)
    model.rewards[2, 1] = -1e9 if barred else 0.0
    result = ro.rpi(model.mdp(), np.eye(18), backend=backend, initial_policy=FIRST[:6])
    policy = FIRST[:6]
    for f, chosen in zip(estimates(result)[1:], result.history.policy.values[1:], strict=True):
        q_values = model.q_values(policy)
        assert_allclose(f, q_values.ravel(), rtol=1e-9, atol=1e-6)
        assert_array_equal(chosen, policy := q_values.argmax(axis=1))
    assert result.stop_reason == "converged"
    assert_allclose(result.values, model.optimum(), atol=1e-6)
    assert result.certificate.gap < 1e-5


@pytest.mark.parametrize("seed", range(20))
def test_one_terrible_reward_does_not_hide_the_optimum_from_a_uniform_start(seed):
    model = Arrays.random(seed, 5, 3)
    model.rewards[seed % 5, seed % 3] = -1e9
    result = ro.rpi(model.mdp(), np.eye(15), backend=["auto", *NATIVE][seed % 4])
    assert_allclose(result.values, model.optimum(), atol=1e-6)


def test_the_theorems_hold_on_inventory_and_backends_agree():
    mdp = ro.mdps.inventory()
    features = ro.features.random(mdp, 50)
    first, *others = (ro.rpi(mdp, features, backend=backend) for backend in NATIVE)
    f, policies = estimates(first), first.history.policy.values
    assert np.diff(f, axis=0).min() > -1e-4
    for estimate, policy in zip(f[1:], policies[1:], strict=True):
        q_values = mdp.rewards.values.ravel() + 0.9 * mdp.transitions @ mdp.evaluate(policy).values
        assert (estimate <= q_values + 1e-4).all()
    for other in others:
        assert_allclose(estimates(other), f, atol=1e-4, rtol=0)
        assert set(other.history.solver.values[1:]) == {other.settings["backend"]}


@pytest.mark.parametrize(
    ("n_states", "kind"),
    [(8, "few"), (150, "few"), (120, "screened"), (150, "pooled"), (150, "blocked")]
    + [(90, kind) for kind in ("aggregation", "sparse")],
)
def test_every_path_solves_the_whole_program(n_states, kind, monkeypatch):
    model, rng = Arrays.random(1, n_states, 3), np.random.default_rng(1)
    mdp, policy = model.mdp(), rng.dirichlet(np.ones(3), n_states)
    table = given = rng.normal(size=(3 * n_states, 85 if kind == "screened" else 5))
    if kind in ("pooled", "blocked"):
        monkeypatch.setattr("rpi_opt.solvers.rpi.listed.step.scan.POOL_ENTRIES", 1)
    if kind == "blocked":
        monkeypatch.setattr("rpi_opt.features.matrix.BLOCK_ENTRIES", 1)
        given = ro.features.from_function(mdp, lambda s, a: table[3 * s + a], blocked=True)
    if kind == "aggregation":
        table = (given := ro.features.aggregation(mdp, 7)).toarray()
    if kind == "sparse":
        table = (given := sparse.csr_array(rng.random((270, 210)) < 0.02) * 1.0).toarray()
    result = ro.rpi(mdp, given, initial_policy=policy, max_iterations=1)
    start, columns, rows, upper = model.first_step(table, policy)
    gain = result.pair_values - start
    assert gain.sum() == pytest.approx(maximum(columns.sum(axis=0), rows, upper), rel=1e-7)
    assert (rows @ np.linalg.lstsq(columns, gain)[0] - upper).max() < 1e-7
    expected = {"aggregation": "direct", "sparse": "piqp"}.get(kind, "daqp")
    assert result.history.solver[1] == expected


@pytest.mark.parametrize(
    "features",
    [
        FEATURES.reshape(8, 3, 6),
        FEATURES * 10.0 ** np.array([-150, -9, 0, 3, 9, 150]),
        np.hstack([FEATURES, FEATURES[:, :2] + FEATURES[:, 2:4], np.zeros((24, 1))]),
        np.hstack([FEATURES + 1e5, np.ones((24, 1))]),
        sparse.csr_matrix(FEATURES),
    ],
)
def test_only_the_span_of_the_features_matters(features):
    plain, result = ro.rpi(MODEL.mdp(), FEATURES), ro.rpi(MODEL.mdp(), features)
    assert_allclose(result.q_values, plain.q_values, atol=1e-7)
    rebuilt = features @ result.weights.values + result.intercept
    assert_allclose(rebuilt.reshape(8, 3), result.q_values, atol=1e-7)
    assert (result.intercept == 0) == (features.shape[-1] == 7)


@pytest.mark.parametrize(
    "options", [{}, {"monotone": "mean", "norm": ro.L1(np.ones(8))}, {"gap": 1}]
)
def test_a_model_with_only_terminal_states_is_worth_nothing(options):
    assert not ro.rpi(
        MODEL.mdp(terminal=dict.fromkeys(range(8), 0)), FEATURES, **options
    ).q_values.any()


def test_a_cost_model_mirrors_its_reward_model():
    costs = ro.rpi(ro.FiniteMDP(MODEL.transitions, costs=-MODEL.rewards, discount=0.9), FEATURES)
    rewards = ro.rpi(MODEL.mdp(), FEATURES)
    for name in "estimate", "true_return", "weights", "intercept":
        assert_allclose(costs.history[name], -rewards.history[name])
    assert_allclose(costs.certificate.upper, -rewards.certificate.lower)


def test_the_history_has_the_true_return_from_the_initial_distribution():
    history = ro.rpi(MODEL.mdp(initial=2), FEATURES, initial_policy=FIRST).history
    assert_allclose(history.true_return, [MODEL.values(p)[2] for p in history.policy.values])
    assert ro.rpi(MODEL.mdp(), FEATURES, true_return=False).history.true_return.isnull().all()


def test_a_run_resumes_from_an_earlier_estimate():
    mdp = MODEL.mdp()
    part = ro.rpi(mdp, FEATURES, max_iterations=1)
    rest = ro.rpi(mdp, FEATURES, start=part.q_values, initial_policy=part.policy)
    assert_allclose(rest.q_values, ro.rpi(mdp, FEATURES).q_values, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "reason", "iterations"),
    [
        ({"max_iterations": 1}, "max_iterations", 1),
        ({"time_limit": 1e-9}, "time_limit", 0),
        ({"callback": lambda row: row["iteration"] == 1}, "callback", 1),
    ],
)
def test_a_run_says_why_it_stopped(options, reason, iterations):
    result = ro.rpi(MODEL.mdp(), FEATURES, **options)
    assert (result.stop_reason, result.iterations) == (reason, iterations)
    assert result.message in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": None}, "Give features"),
        ({"features": FEATURES[:8]}, "per_action"),
        (
            {"features": np.where(np.arange(24)[:, None] == 5, np.nan, FEATURES)},
            "state 1, action 2",
        ),
        ({"start": 100}, r"breaks T f ≥ f .* at state \d, action \d"),
        ({"start": MODEL.rewards - 100}, "not in the span"),
        ({"backend": "gurobi"}, "Unknown backend"),
        ({"backend": "cvxpy:NONE"}, "CLARABEL"),
        ({"norm": "l1"}, "norm must be"),
        ({"norm": ro.L1(np.arange(24))}, "state 0, action 0 is 0"),
        ({"norm": ro.LInf(), "monotone": "mean"}, "needs L1"),
        ({"gap": 0}, "gap must be"),
        ({"mdp": MODEL.mdp().with_discount(1)}, "Use solve"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ro.rpi(**({"mdp": MODEL.mdp(), "features": FEATURES} | options))


@pytest.mark.parametrize("method", [ro.rpi, ro.lspi])
def test_the_bound_on_the_optimum_is_the_best_that_any_iterate_or_the_rewards_give(method):
    queue = ro.mdps.controlled_queue()
    least_costs = method(queue, ro.features.polynomial(queue, 1)).history.lower.values
    assert (np.diff(least_costs) >= 0).all()
    assert least_costs[0] >= float(queue.costs.min()) / (1 - queue.discount)
    wild = ro.certify(MODEL.mdp(), 1e6 * FEATURES[:, 0])
    assert (MODEL.optimum() <= wild.upper).all()
    assert wild.upper.max() <= 10 * MODEL.rewards.max() + 1e-9


def test_labelled_inputs_are_matched_by_label():
    mdp, rng = MODEL.mdp(), np.random.default_rng(0)
    earlier = ro.rpi(mdp, FEATURES, max_iterations=1)
    table = pd.DataFrame(rng.uniform(0.01, 1, (8, 3)) ** 3)
    for weights in table, table[0]:
        given = weights, earlier.q_values.to_pandas(), earlier.policy.to_pandas()
        runs = [
            ro.rpi(mdp, FEATURES, ro.L1(norm), start=start, initial_policy=policy).q_values
            for norm, start, policy in ([x.values for x in given], [x[::-1] for x in given])
        ]
        assert_allclose(*runs, atol=1e-9)


@pytest.mark.parametrize("kind", ["rewards", "costs"])
@pytest.mark.parametrize("given", ["features", "state_features"])
def test_terminal_values_are_in_every_part_of_a_result(kind, given):
    moves = np.eye(2)[[[1], [1]]]
    mdp = ro.FiniteMDP(moves, discount=0.5, terminal={1: 10}, **{kind: [[2], [0]]})
    result = ro.rpi(mdp, **{given: np.eye(2)})
    bounds = result.certificate.lower, result.certificate.upper
    for values in result.values, result.q_values[:, 0], *bounds:
        assert_allclose(values, [7, 10])
    for name in "estimate", "true_return", "lower", "upper":
        assert result.history[name][-1] == pytest.approx(mdp.initial.values @ [7, 10])
    again = ro.rpi(mdp, **{given: np.eye(2)}, start=result.values, max_iterations=0)
    assert_allclose(again.values, [7, 10])
