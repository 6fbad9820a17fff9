from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from quantecon.markov import DiscreteDP
from scipy import sparse

import rpi_opt as ro
from rpi_opt.solvers.exact.improving import Improver
from rpi_opt.solvers.exact.sweeping import Sweeper
from rpi_opt.solvers.programs.deadline import Deadline
from tests.reference import Arrays, assert_certificate_holds_exactly

METHODS = ["auto", "policy_iteration", "modified_policy_iteration", "value_iteration", "lp"]
SEEDS = st.integers(0, 2**32)


def quantecon(mdp):
    pairs = mdp.pairs
    arrays = pairs.rewards.copy(), sparse.csr_matrix(mdp.transitions), mdp.discount
    return (
        mdp.sign
        * DiscreteDP(*arrays, pairs.state.copy(), pairs.action.copy()).solve("pi", max_iter=1000).v
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(SEEDS, st.sampled_from([0, 0.5, 0.95, 0.99]), st.sampled_from(METHODS))
def test_every_method_agrees_with_quantecon(seed, discount, method):
    mdp = ro.mdps.garnet(12, 3, 1 + seed % 4, seed=seed, discount=discount)
    solution = ro.solve(mdp, method)
    assert solution.error_bound <= 1e-6
    for values in solution.values, mdp.evaluate(solution.policy):
        assert_allclose(values, quantecon(mdp), rtol=1e-13, atol=solution.error_bound)


@pytest.mark.parametrize(
    "mdp",
    [
        ro.mdps.garnet(600, 20, 20),
        ro.mdps.garnet(600, 3, 1, discount=0.999),
        ro.mdps.controlled_queue(3000, discount=0.999),
        ro.mdps.grid_world(20, 20, slip=0.3, discount=0.99),
        ro.mdps.forest(500, fire=0.001, discount=0.999),
        ro.mdps.chain_walk(1000, success=0.7, discount=0.99),
        ro.mdps.inventory(160),
    ],
    ids=repr,
)
def test_the_default_suits_fast_and_slow_models(mdp):
    solution = ro.solve(mdp)
    assert solution.error_bound <= 1e-6
    assert solution.iterations < 150
    assert_allclose(solution.values, quantecon(mdp), rtol=1e-12, atol=solution.error_bound)


def test_skipping_pairs_changes_nothing():
    model, rng = ro.mdps.garnet(600, 20, 20).pairs, np.random.default_rng(0)
    improver, values = Improver(Sweeper(model, Deadline())), np.zeros(600)
    for size in [0.1, 0.05, 0.01, -0.1, 5, 0.01, 0.01]:
        improver.chain()
        values = values + size * rng.random(600)
        policy, _, best = improver.improve(values, 0.0)
        q_values = model.backup(values).reshape(600, 20)
        assert_allclose(best, q_values.max(axis=1), rtol=1e-14)
        assert (model.action[policy.pairs] == q_values.argmax(axis=1)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "discount"), [(1e-9, 0.9), (1e9, 0.99), (1e4, 0.9999)])
def test_the_bound_is_true_and_near_rounding_at_any_scale(method, scale, discount):
    model = Arrays.random(3, 3, 2, discount)
    mdp = ro.FiniteMDP(model.transitions, scale * model.rewards, discount)
    solution = ro.solve(mdp, method)
    assert_certificate_holds_exactly(mdp, solution.certificate)
    assert solution.error_bound <= 1e-6 * min(1, abs(solution.values).max()) + 1e-10 * scale / (
        1 - discount
    )


def test_putermans_two_states():
    data = [0, 0, 1], [0, 1, 0], [[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1]
    assert_allclose(ro.solve(ro.FiniteMDP.from_pairs(*data, 0.95)).values, [-60 / 7, -20])
    tied = ro.solve(ro.FiniteMDP.from_pairs(*data, 10 / 11)).q_values
    assert tied[0, 0] == pytest.approx(float(tied[0, 1]), abs=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_models(method):
    model = Arrays.random(1, 4, 2)
    for reward in 0, 2:
        constant = ro.FiniteMDP(model.transitions, np.full(4, reward), 0.9)
        assert_allclose(ro.solve(constant, method).values, 10 * reward, atol=1e-6)
    assert_allclose(ro.solve(ro.FiniteMDP([[[1]]], [[3]], 0.5), method).values, 6)
    assert_allclose(ro.solve(model.mdp().with_discount(0), method).values, model.rewards.max(1))


def test_running_out_of_iterations_is_an_error():
    with pytest.raises(ro.SolverError, match="after 5 iterations"):
        ro.solve(ro.mdps.chain_walk(), "value_iteration", max_iterations=5)
    with pytest.raises(ValueError, match="Unknown method"):
        ro.solve(ro.mdps.forest(), "newton")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SEEDS)
def test_discount_one_matches_the_best_policy_with_a_finite_total(seed):
    rng = np.random.default_rng(seed)
    transitions = np.eye(5)[rng.integers(5, size=(5, 2, 2))].mean(axis=2)
    transitions[:, 0] = (transitions[:, 0] + np.eye(5)[4]) / 2
    rewards = np.column_stack([rng.normal(size=5), -rng.integers(2, size=5)])
    transitions[4], rewards[4] = np.eye(5)[4], 0
    totals = []
    for policy in product(range(2), repeat=5):
        chain, total = transitions[range(5), policy], rewards[range(5), policy]
        for _ in range(20):  # the total of a million steps, by doubling
            chain, total = chain @ chain, total + chain @ total
        totals.append(total)
    mdp = ro.FiniteMDP(transitions, rewards, 1)
    solution = ro.solve(mdp)
    assert solution.error_bound < 1e-9
    assert_allclose(solution.values, np.max(totals, axis=0), atol=1e-9)
    assert_allclose(mdp.evaluate(solution.policy), solution.values, atol=1e-9)


def test_a_long_fair_game_has_its_closed_form():
    state, step = np.indices((1999, 2)).reshape(2, -1)
    after = state + 2 * step
    mdp = ro.FiniteMDP.from_outcomes(
        state + 1, 0 * state, after, 0.5 + 0 * state, after == 2000, 1, terminal=[0, 2000]
    )
    solution = ro.solve(mdp)
    assert solution.error_bound < 1e-6
    assert_allclose(solution.values[:-1], np.arange(2000) / 2000, atol=solution.error_bound, rtol=0)


@pytest.mark.parametrize(
    ("there", "back", "may_leave", "message"),
    [
        (2, -1, True, "gain each time round"),
        (1, -1, True, "cancel"),
        (-1, -1, False, "no policy ever ends"),
    ],
)
def test_totals_without_a_limit_are_refused_by_name(there, back, may_leave, message):
    leave = 0 if may_leave else -np.inf
    mdp = ro.FiniteMDP(
        np.eye(3)[[[1, 2], [0, 2], [2, 2]]],
        [[there, leave], [back, leave], [0, 0]],
        1,
        states="abc",
    )
    with pytest.raises(ValueError, match=f"states 'a', 'b': .*{message}"):
        ro.solve(mdp)
    if there + back < 0:
        assert mdp.evaluate([0, 0, 0]).values.tolist() == [-np.inf, -np.inf, 0]
    else:
        with pytest.raises(ValueError, match="states 'a', 'b'"):
            mdp.evaluate([0, 0, 0])
