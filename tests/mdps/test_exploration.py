"""`FiniteMDP.from_function`."""

import itertools

import numpy as np
import pytest

import rpi_opt as ro
from rpi_opt import FiniteMDP
from rpi_opt.mdps.sources import functions


def test_asset_replacement():
    def step(age, action):
        yield (1, age + 1, 50 - 2.5 * age - 2.5 * age**2) if action == "keep" else (1, 1, -25)

    mdp = FiniteMDP.from_function(3, lambda age: ["keep", "replace"][age == 5 :], step, 0.9)
    solution = ro.solve(mdp)
    published = [216.56004653, 190.62227392, 172.91363769, 169.90404187, 169.90404187]
    np.testing.assert_allclose(solution.values, published, atol=1e-6)
    assert solution.policy.values.tolist() == ["keep"] * 3 + ["replace"] * 2
    assert mdp.initial.values.tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("terminal", [lambda n: n in (0, 10), [0, 10], {0, 10}, range(0, 11, 10)])
def test_a_fair_walk_lasts_n_times_the_rest(terminal):
    def step(n, _):
        return [(0.5, n - 1, 1), (0.5, n + 1, 1)]

    mdp = FiniteMDP.from_function(5, ["bet"], step, 1, minimise=True, terminal=terminal)
    np.testing.assert_allclose(ro.solve(mdp).values, [n * (10 - n) for n in range(11)], atol=1e-6)


def test_what_cannot_follow_is_not_explored():
    def step(state, action):
        if action == "barred":
            return [(1, "never", -np.inf)]
        return [(0, "never", 1), (0.5, "over", 4, True), (0.5, state, 0)]

    mdp = FiniteMDP.from_function({(0, None): 0.25, 10**12: 0.75}, ["barred", "go"], step, 1)
    assert mdp.states.tolist() == [(0, None), 10**12]
    assert mdp.actions.tolist() == ["barred", "go"]
    assert mdp.n_pairs == 2
    np.testing.assert_allclose(mdp.evaluate(["go", "go"]), 4)


def test_a_tuple_is_one_state():
    mdp = FiniteMDP.from_function((0, 0), ["a"], lambda s, a: [(1, (1, 1), 1)], 1, terminal=(1, 1))
    assert mdp.terminal.values.tolist() == [False, True]


@pytest.mark.parametrize(
    ("actions", "step", "message"),
    [
        (["a"], lambda s, a: [(0.5, s, 0)], "state 0, action 'a' sum to 0.5"),
        (["a"], lambda s, a: [], "state 0, action 'a' sum to 0,"),
        (["a"], lambda s, a: [(1.5, s, 0), (-0.5, s, 0)], "state 0, action 'a' is -0.5"),
        (["a"], lambda s, a: [(1, s, np.nan)], "state 0, action 'a' is nan"),
        (["a"], lambda s, a: None, r"step\(0, 'a'\) must give"),
        (["a"], lambda s, a: (1, s, 0), r"step\(0, 'a'\) gave 1"),
        (["a"], lambda s, a: [(1, [s], 0)], "hashable"),
        (["a"], lambda s, a: [("up", 1, 0)], r"\(probability, next state, reward\)"),
        (["a", "a"], lambda s, a: [(0.5, s, 0)], "twice"),
        (lambda s: ["a"][s:], lambda s, a: [(1, 1, 0)], "no feasible action in state 1"),
        (lambda s: itertools.count(), lambda s, a: [(1, s, 0)], r"actions\(0\) gives more"),
        (["a"], lambda s, a: itertools.repeat((0, s, 0)), r"step\(0, 'a'\) gives more"),
    ],
)
def test_faults_name_their_place(actions, step, message):
    with pytest.raises(ro.ModelError, match=message):
        FiniteMDP.from_function(0, actions, step, 0.9)


def test_an_endless_model_is_found_without_trying_every_action(monkeypatch):
    monkeypatch.setattr(functions, "FIRST_SCOUT", 1000)
    calls = itertools.count()

    def step(state, action):
        next(calls)
        return [(1, state + 1, 0)]

    with pytest.raises(ro.ModelError, match=r"More than 5,000 states.*max_states"):
        FiniteMDP.from_function(0, range(100), step, 0.9, max_states=5000)
    assert next(calls) < 7000


def test_scouts_change_nothing_in_a_finite_model(monkeypatch):
    monkeypatch.setattr(functions, "FIRST_SCOUT", 10)
    mdp = FiniteMDP.from_function(
        0, [1, 2], lambda s, a: [(1, min(s + a, 499), 0)], 0.9, max_states=500
    )
    assert (mdp.states.tolist(), mdp.n_pairs) == (list(range(500)), 1000)


@pytest.mark.parametrize(("start", "grow"), [("", lambda s: s + "ab"), (1, lambda s: s * 3)])
def test_states_that_keep_growing_are_refused(start, grow):
    with pytest.raises(ro.ModelError, match="grown too large"):
        FiniteMDP.from_function(start, ["a"], lambda s, a: [(1, grow(s), 0)], 0.9)
