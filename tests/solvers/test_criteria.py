"""The total, a horizon and the average, against enumeration, closed forms and published figures."""

from fractions import Fraction
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import rpi_opt as ro
from benchmarks import structured

SEEDS = st.integers(0, 2**32)


def patchy(seed, size, ends=False):
    """Two actions with one or two outcomes each, so that periods and several classes are common."""
    rng = np.random.default_rng(seed)
    successors = rng.integers(size, size=(size, 2, 2))
    certain = rng.random((size, 2)) < 0.6
    successors[certain, 1] = successors[certain, 0]
    stays = rng.random(size) < 0.2
    successors[stays] = np.flatnonzero(stays)[:, None, None]
    transitions, rewards = np.eye(size)[successors].mean(axis=2), rng.integers(-3, 4, (size, 2))
    if ends:
        transitions[0], rewards[0] = np.eye(size)[0], 0
    return transitions, rewards.astype(float)


def limit(chain):
    """The long-run mean of the chain's powers. Staying put half the time removes any period."""
    chain = (chain + np.eye(len(chain))) / 2
    for _ in range(30):
        chain = chain @ chain
        chain /= chain.sum(axis=1, keepdims=True)
    return chain


def assert_between(certificate, values, slack=1e-12):
    assert (certificate.lower.values <= values + slack).all()
    assert (values - slack <= certificate.upper.values).all()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(SEEDS, st.booleans(), st.booleans())
def test_the_average_is_the_best_of_all_policies(seed, ends, costs):
    transitions, rewards = patchy(seed, 5, ends)
    sign, states = -1 if costs else 1, range(5)
    gains = [limit(transitions[states, p]) @ rewards[states, p] for p in product((0, 1), repeat=5)]
    pay = {"costs" if costs else "rewards": sign * rewards}
    mdp = ro.FiniteMDP(transitions, discount=1, terminal=[0] * ends, **pay)
    solution = ro.solve(mdp, criterion="average")
    assert solution.error_bound < 1e-6
    assert_between(solution.certificate, sign * np.max(gains, axis=0))
    chain, earned = transitions[states, solution.policy], sign * rewards[states, solution.policy]
    gain, bias = solution.gain.values, solution.bias.values
    assert_allclose(gain, sign * np.max(gains, axis=0), atol=1e-10)
    assert_allclose(limit(chain) @ earned, gain, atol=1e-10)
    assert_allclose(gain + bias, earned + chain @ bias, atol=1e-10)
    assert_allclose(limit(chain) @ bias, 0, atol=1e-10)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(SEEDS, st.sampled_from([0.5, 1]))
def test_a_horizon_is_the_best_of_all_policies(seed, discount):
    transitions, rewards = patchy(seed, 3)
    final, states = np.random.default_rng(seed).normal(size=3), range(3)

    def earns(rules):
        values = final
        for rule in reversed(rules):
            values = rewards[states, rule] + discount * transitions[states, rule] @ values
        return values

    solution = ro.solve(ro.FiniteMDP(transitions, rewards, discount), horizon=3, final=final)
    assert solution.values.dims == solution.policy.dims == ("time", "state")
    for time in range(3):
        best = np.max([earns(p) for p in product(product((0, 1), repeat=3), repeat=3 - time)], 0)
        assert_allclose(solution.values[time], best, atol=1e-12)
        assert_allclose(earns(solution.policy.values[time:]), best, atol=1e-12)


def test_the_bound_of_a_horizon_holds_in_exact_arithmetic():
    solution = ro.solve(ro.FiniteMDP([[[1]]], [[0.1]], 1), horizon=1000, final=0.7)
    for time in range(1000):
        lower, upper = solution.certificate.lower.values, solution.certificate.upper.values
        assert lower[time, 0] <= (1000 - time) * Fraction(0.1) + Fraction(0.7) <= upper[time, 0]
    assert solution.error_bound < 1e-9


def test_the_secretary_problem():
    def step(best_so_far, action):
        seen, is_best = best_so_far
        if action == "hire" or seen == 100:
            yield 1.0, best_so_far, is_best * seen / 100, True
        else:
            yield 1 / (seen + 1), (seen + 1, True), 0.0
            yield seen / (seen + 1), (seen + 1, False), 0.0

    mdp = ro.FiniteMDP.from_function((1, True), ["pass", "hire"], step, 1)
    solution, start = ro.solve(mdp, horizon=100), mdp.states.get_loc((1, True))
    assert float(solution.values[0, start]) == pytest.approx(0.37104, abs=5e-6)
    rule = [solution.policy.values[k - 1, mdp.states.get_loc((k, True))] for k in (37, 38)]
    assert rule == ["pass", "hire"]


@pytest.mark.parametrize(("lead", "cap", "cost"), [(2, 20, 4.40), (3, 24, 4.60), (4, 28, 4.73)])
def test_zipkins_lost_sales(lead, cap, cost):
    mdp = structured.to_mdp(structured.lost_sales(lead, cap, penalty=4.0), 1)
    solution = ro.solve(mdp, criterion="average")
    assert solution.error_bound < 1e-6
    assert_allclose(solution.gain, cost, atol=0.005)


def test_a_long_queue_has_its_closed_form_gain():
    state, step = np.indices((20_000, 2)).reshape(2, -1)
    after, chance = (state + 2 * step - 1).clip(0, 19_999), np.where(step, 0.49, 0.51)
    mdp = ro.FiniteMDP.from_outcomes(state, 0 * state, after, chance, discount=1, costs=state)
    solution = ro.solve(mdp, criterion="average")
    assert solution.error_bound < 1e-6
    assert_between(solution.certificate, 0.49 / 0.02, 1e-11)


def test_terminal_values_count_under_every_criterion():
    mdp = ro.FiniteMDP(
        [[[0.5, 0.5]], [[0, 1]]], costs=[1, 0], discount=1, states="ab", terminal={"b": 10}
    )
    assert_allclose(ro.solve(mdp).values, [12, 10])
    assert_allclose(ro.solve(mdp, horizon=2, final=4).values, [[10, 10], [8, 10]])
    assert_allclose(ro.solve(mdp, horizon=1, final={"a": 4}).final, [4, 10])
    average = ro.solve(mdp, criterion="average")
    assert_allclose(average.gain, 0)
    assert_allclose(average.bias, [12, 10])
    with pytest.raises(ro.InputError, match="terminal state 'b'"):
        ro.solve(mdp, horizon=2, final=[4, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "average"}, r"with_discount\(1\)"),
        ({"criterion": "mean"}, "Unknown criterion"),
        ({"criterion": "discounted", "horizon": 3}, "no horizon"),
        ({"final": 1}, "horizon=12"),
        ({"horizon": 0}, "whole number"),
        ({"horizon": 10**9}, "limit"),
    ],
)
def test_arguments_that_disagree_are_refused(options, message):
    with pytest.raises(ro.InputError, match=message):
        ro.solve(ro.mdps.forest(), **options)


def test_a_dead_end_that_can_be_avoided_is_infinite():
    def step(state, action):
        if state == "stuck":
            return [(1.0, "stuck", 1)]
        if action == "safe":
            return [(0.5, "dock", 2), (0.5, "dock", 2, True)]
        return [(0.1, "stuck", 1), (0.9, "dock", 1, True)]

    mdp = ro.FiniteMDP.from_function("dock", ["risky", "safe"], step, 1, minimise=True)
    solution = ro.solve(mdp)
    assert solution.policy.sel(state="dock") == "safe"
    assert solution.error_bound < 1e-9
    for values in solution.values, mdp.evaluate(solution.policy):
        assert_allclose(values.sel(state=["dock", "stuck"]), [4, np.inf])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(SEEDS)
def test_totals_with_dead_ends_and_free_cycles_are_the_best_of_all_policies(seed):
    transitions, rewards = patchy(seed, 5, ends=True)
    transitions[1, 0], rewards[1, 0] = np.eye(5)[0], -3
    rewards, totals = -np.abs(rewards) // 2, []
    for policy in product(range(2), repeat=5):
        chain, total = transitions[range(5), policy], rewards[range(5), policy]
        for _ in range(30):  # the total of a billion steps, by doubling
            chain, total = chain @ chain, total + chain @ total
        totals.append(np.where(total < -1e6, -np.inf, total))
    mdp = ro.FiniteMDP(transitions, rewards, 1)
    solution = ro.solve(mdp)
    assert_between(solution.certificate, np.max(totals, axis=0))
    assert_allclose(solution.values, np.max(totals, axis=0), atol=1e-9)
    assert_allclose(mdp.evaluate(solution.policy), solution.values, atol=1e-9)


@pytest.mark.parametrize(("size", "frozen", "seed"), [(32, 0.9, 1), (20, 0.9, 2), (32, 0.92, 16)])
def test_frozen_lakes_agree_with_value_iteration(size, frozen, seed):
    env = gymnasium.make("FrozenLake-v1", desc=generate_random_map(size, frozen, seed))
    mdp = ro.FiniteMDP.from_gymnasium(env, 1)
    solution, values = ro.solve(mdp), np.zeros(mdp.n_states)
    moves, rewards = sparse.csr_array(mdp.transitions), mdp.pairs.rewards
    for _ in range(10_000):
        values = np.maximum.reduceat(rewards + moves @ values, mdp.pairs.by_state.start[:-1])
    assert solution.error_bound <= 1e-6
    assert_allclose(solution.values, values, atol=1e-6)
    assert_allclose(mdp.evaluate(solution.policy), values, atol=1e-6)


@pytest.mark.parametrize("length", [50, 100, 230])
def test_two_regions_of_equal_gain_that_hardly_ever_meet(length):
    mdp = ro.mdps.chain_walk(length)
    solution = ro.solve(mdp.with_discount(1), criterion="average")
    assert solution.error_bound < 1e-9
    assert_allclose(solution.gain, 1e-7 * ro.solve(mdp.with_discount(1 - 1e-7)).values, atol=2e-5)
