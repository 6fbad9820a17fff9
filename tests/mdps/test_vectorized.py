"""`from_function(vectorized=True)` gives the model that single calls give."""

from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rpi_opt as ro
from rpi_opt import FiniteMDP
from rpi_opt.mdps.sources import numbering, vectorized

Stock = namedtuple("Stock", "level season")
# Ways to write the numbers 0 to 11 as states.
FORMS = [
    lambda n: (n,),
    lambda n: (n % 3 - 1, n // 3),
    lambda n: (n % 3 * 10**17, n // 3 * -(10**17)),
    lambda n: (n // 2 / 4 or 0, "ab"[n % 2] * (1 + n % 2)),
    lambda n: (n % 2 == 0, n // 2 * 10**7),
]


def assert_same(mdp, other):
    assert mdp.states.tolist() == other.states.tolist()
    assert_allclose(mdp.transitions.toarray(), other.transitions.toarray(), atol=1e-15)
    assert_allclose(mdp.rewards, other.rewards, atol=1e-14)
    assert_allclose(mdp.pairs.rewards, other.pairs.rewards, atol=1e-14)
    assert_allclose(mdp.initial, other.initial)
    assert mdp.terminal.equals(other.terminal)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(FORMS), st.booleans(), st.booleans())
def test_arrays_and_single_calls_give_one_model(seed, form, endings, minimise):
    rng, states = np.random.default_rng(seed), [form(n) for n in range(12)]
    successor, chance = rng.integers(12, size=(3, 12, 3)), rng.integers(3, size=(3, 12, 3))
    chance[0] += 1
    chance, paid = chance / chance.sum(axis=0), rng.normal(size=(3, 12, 3))
    paid[:, :, 2][:, rng.random(12) < 0.3] = np.inf if minimise else -np.inf
    ends, offered = endings & (rng.random((3, 12, 3)) < 0.2), rng.random(12) < 0.7
    parts = [np.array(part) for part in zip(*states, strict=True)]
    number = np.vectorize(lambda *state: states.index(state))

    def step(state, action):
        n = number(*state)
        shared = paid[0, n, action]
        for k in range(3):
            # Some batches pay by pair and some by outcome, though each pair pays the same in both.
            pay = shared if (n % 4 > 0).all() else np.where(n % 4, shared, paid[k, n, action])
            after = tuple(part[successor[k, n, action]] for part in parts)
            ending = [ends[k, n, action]] if endings else []
            yield chance[k, n, action], after, pay, *ending

    def feasible(state):
        return {0: True, 1: offered[number(*state)], 2: True}

    options = {"minimise": minimise, "terminal": {states[5]: 3, states[7]: -1}}
    single = FiniteMDP.from_function(
        states[0], lambda s: [a for a, on in feasible(s).items() if on], step, 0.9, **options
    )
    assert_same(
        FiniteMDP.from_function(states[0], feasible, step, 0.9, vectorized=True, **options), single
    )


def test_a_fair_walk_lasts_n_times_the_rest():
    def step(n, _):
        return [(0.5, n - 1, 1), (0.5, n + 1, 1)]

    options = {"minimise": True, "terminal": lambda n: n % 10 == 0, "vectorized": True}
    for start in 5, range(11):
        mdp = FiniteMDP.from_function(start, ["bet"], step, 1, initial=4, **options)
        assert_allclose(ro.solve(mdp).values, [n * (10 - n) for n in range(11)], atol=1e-6)
        assert mdp.initial.values[4] == 1


def test_functions_may_change_their_arrays_in_place():
    def actions(stock):
        stock += 1
        return {1: True}

    def step(stock, order):
        stock += order
        cost = 0 * stock
        for _ in range(2):
            cost += 1
            yield 0.5, np.clip(stock, 0, 4, out=stock), cost
            stock -= 2

    mdp = FiniteMDP.from_function(0, actions, step, 0.9, vectorized=True)
    assert_allclose(mdp.rewards, np.full((5, 1), 1.5))
    assert mdp.transitions.toarray()[2].tolist() == [0, 0.5, 0, 0.5, 0]


@pytest.mark.parametrize("table", [numbering.MAX_TABLE, 0])
def test_named_tuples_text_and_many_batches(monkeypatch, table):
    monkeypatch.setattr(vectorized, "BATCH", 20)
    monkeypatch.setattr(numbering, "MAX_TABLE", table)

    def step(state, action):
        level = np.minimum(state.level + action[0], 30)
        cost = level + (action[1] == "air")
        yield 0.6, Stock(np.maximum(level - 1 - (state.season == "high"), 0), "high"), cost
        yield 0.4, Stock(level, "low"), cost

    rules = Stock(3, "low"), [(0, "none"), (2, "sea"), (5, "air")], step, 0.9
    mdp = FiniteMDP.from_function(*rules, vectorized=True)
    assert_same(mdp, FiniteMDP.from_function(*rules))
    assert mdp.coordinates.columns.tolist() == ["level", "season"]


@pytest.mark.parametrize(
    ("actions", "step", "message"),
    [
        (["a"], lambda s, a: [(0.5, s, 0)], "state 0, action 'a' sum to 0.5"),
        (["a"], lambda s, a: [(0, s, 0)], "state 0, action 'a' sum to 0,"),
        (["a"], lambda s, a: [(1.5, s, 0), (-0.5, s, 0)], "state 0, action 'a' is -0.5"),
        (["a"], lambda s, a: [(1, s, np.nan)], "state 0, action 'a' is nan"),
        (["a"], lambda s, a: [(1, s, -np.inf)], "no feasible action in state 0"),
        (["a"], lambda s, a: [], "gave nothing"),
        (["a", "b"], lambda s, a: [([1, 1, 1], s, 0)], "each of the 2 pairs"),
        (["a"], lambda s, a: [(1, (s, s), 0)], "must yield"),
        (lambda s: ["a"], lambda s, a: [(1, s, 0)], "a dict from each action"),
        (lambda s: {"a": s + 1}, lambda s, a: [(1, s, 0)], "true or false"),
        (lambda s: {"a": s < 1}, lambda s, a: [(1, 1, 0)], "no feasible action in state 1"),
        ([0, 1], lambda s, a: [(1, 2 * s + a, 0)], "More than 500 states"),
        ([0], lambda s, a: [(1, s + 1, 0)], "more than 100 steps from the start"),
    ],
)
def test_faults_name_their_cause(monkeypatch, actions, step, message):
    monkeypatch.setattr(vectorized, "MAX_DEPTH", 100)
    with pytest.raises(ro.ModelError, match=message):
        FiniteMDP.from_function(0, actions, step, 0.9, vectorized=True, max_states=500)
