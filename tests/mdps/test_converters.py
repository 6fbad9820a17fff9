"""Every way in gives the model that the dense arrays give."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP
from scipy import sparse

import rpi_opt as ro
from rpi_opt import FiniteMDP


def random_arrays(seed, n_states, n_actions):
    rng = np.random.default_rng(seed)
    shape = n_states, n_actions, n_states
    chances = rng.random(shape) * (rng.random(shape) < 0.5)
    chances[..., rng.integers(n_states)] += 0.1
    feasible = rng.random(shape[:2]) < 0.7
    feasible[0], feasible[:, 0] = True, True
    return chances / chances.sum(axis=2, keepdims=True), rng.normal(size=shape), feasible, rng


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 4))
def test_every_way_in_gives_the_dense_model(seed, n_states, n_actions):
    chances, paid, feasible, rng = random_arrays(seed, n_states, n_actions)
    means = np.where(feasible, (chances * paid).sum(axis=2), -np.inf)
    moves = np.nonzero(chances * feasible[..., None])
    frame = pd.DataFrame(dict(zip(["state", "action", "next_state"], moves, strict=True)))
    frame = frame.assign(probability=chances[moves], reward=paid[moves])
    by_action, paid_by_action = chances.swapaxes(0, 1), paid.swapaxes(0, 1)
    matrices = np.empty(n_actions, dtype=object)
    matrices[:] = [sparse.csr_matrix(matrix) for matrix in by_action]
    ddp = DiscreteDP(means, chances, 0.9)
    dense = FiniteMDP(chances, paid, 0.9, feasible=feasible)
    ways = [
        FiniteMDP.from_function(
            range(n_states),
            lambda s: rng.permutation(np.flatnonzero(feasible[s])),
            lambda s, a: zip(chances[s, a], range(n_states), paid[s, a], strict=True),
            0.9,
        ),
        FiniteMDP.from_table(frame.sample(frac=1, random_state=seed), 0.9),
        FiniteMDP.from_table(frame.set_index(["state", "action"]), 0.9),
        FiniteMDP.from_toolbox(by_action, paid_by_action, 0.9, feasible=feasible),
        FiniteMDP.from_toolbox(by_action.tolist(), means.tolist(), 0.9),
        FiniteMDP.from_toolbox(matrices, paid_by_action, 0.9, feasible=feasible),
        FiniteMDP.from_toolbox(
            by_action,
            costs=[sparse.csr_array(-m) for m in paid_by_action],
            discount=0.9,
            feasible=feasible,
        ),
        FiniteMDP.from_quantecon(ddp),
        FiniteMDP.from_quantecon(ddp.to_sa_pair_form()),
        FiniteMDP.from_gymnasium(dense.to_gymnasium(), 0.9),
    ]
    for mdp in ways:
        np.testing.assert_array_equal(mdp.feasible, feasible)
        np.testing.assert_allclose(mdp.transitions.toarray(), chances[feasible], atol=1e-15)
        np.testing.assert_allclose(mdp.rewards.values[feasible], means[feasible], atol=1e-14)


def test_forest_in_the_toolbox_layout():
    wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    mdp = FiniteMDP.from_toolbox([wait, [[1, 0, 0]] * 3], [[0, 0], [0, 1], [4, 2]], discount=0.9)
    np.testing.assert_allclose(ro.solve(mdp).values, [26.244, 29.484, 33.484], atol=1e-6)


def test_a_large_toolbox_model_stays_sparse():
    stay = sparse.eye_array(100_000, format="csr")
    mdp = FiniteMDP.from_toolbox([stay, stay[::-1]], [stay * 3, stay[::-1] * 2], 0.9)
    assert mdp.transitions.nnz == 200_000
    assert mdp.rewards.values[7].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        (np.full((3, 2, 3), 1 / 3), np.zeros((3, 2)), "call FiniteMDP itself"),
        (np.eye(2), [0, 0], "one .* matrix for each action"),
        ([], [], "one .* matrix for each action"),
        ([np.eye(3)] * 2, np.zeros((2, 3)), r"shape \(3, 2\)"),
        ([np.eye(3)] * 2, [np.eye(3)], "1 reward matrices for 2 actions"),
        ([np.eye(2), np.eye(2) / 2], [0, 0], "state 0, action 1 sum to 0.5"),
        ([np.eye(2)], None, "rewards or costs"),
    ],
)
def test_toolbox_faults_are_named(transitions, rewards, message):
    with pytest.raises(ro.ModelError, match=message):
        FiniteMDP.from_toolbox(transitions, rewards, 0.9)


def test_putermans_two_states_from_quantecon():
    ddp = DiscreteDP([5, 10, -1], [[0.5, 0.5], [0, 1], [0, 1]], 0.95, [0, 0, 1], [0, 1, 0])
    values = ro.solve(FiniteMDP.from_quantecon(ddp)).values
    np.testing.assert_allclose(values, [-8.57142857, -20], atol=1e-6)
    tied = ro.solve(FiniteMDP.from_quantecon(ddp, 10 / 11)).q_values.values[0]
    assert tied[0] == pytest.approx(tied[1])
    with pytest.raises(ro.InputError, match="DiscreteDP"):
        FiniteMDP.from_quantecon(np.eye(2))


@pytest.mark.parametrize(
    ("name", "discount", "state", "value"),
    [
        ("FrozenLake8x8-v1", 0.99, 0, 0.4146403618),
        ("FrozenLake8x8-v1", 1, 0, 1),
        ("CliffWalking-v1", 0.99, 36, -12.2478977001),
        ("CliffWalking-v1", 1, 36, -13),
    ],
)
def test_toy_text_values(name, discount, state, value):
    mdp = FiniteMDP.from_gymnasium(gymnasium.make(name), discount)
    solution = ro.solve(mdp)
    assert mdp.initial.values[state] == 1
    assert solution.values.values[state] == pytest.approx(value, abs=1e-6)
    assert mdp.evaluate(solution.policy).values[state] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(("name", "message"), [("CartPole-v1", "no table P"), ("No-v0", "make")])
def test_environments_without_a_table_are_refused(name, message):
    with pytest.raises(ro.InputError, match=message):
        FiniteMDP.from_gymnasium(name, 0.9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ro.mdps.CATALOGUE)
def test_gymnasiums_checker_passes(name):
    mdp = ro.mdps.CATALOGUE[name]()
    check_env(mdp.to_gymnasium())
    again = FiniteMDP.from_gymnasium(mdp.to_gymnasium(), mdp.discount)
    np.testing.assert_allclose(again.transitions.toarray(), mdp.transitions.toarray())
    np.testing.assert_allclose(again.rewards, mdp.rewards, atol=1e-12)


def test_the_simulator_pays_each_outcomes_own_reward():
    mdp = FiniteMDP.from_outcomes(
        [0, 0, 0], [0, 0, 0], [0, 0, 1], [0.5, 0.3, 0.2], costs=[1, 2, 3], discount=1,
        ends=[0, 1, 0], terminal=[1],
    )  # fmt: skip
    env, seen = mdp.to_gymnasium(), []
    env.reset(seed=0)
    for _ in range(3000):
        env.reset()
        seen.append(env.step(0)[:3])
    expected = {(0, -1, False): 0.5, (0, -2, True): 0.3, (1, -3, True): 0.2}
    assert pd.Series(seen).value_counts(normalize=True).to_dict() == pytest.approx(
        expected, abs=0.03
    )


def test_infeasible_actions_and_truncation():
    mdp = ro.mdps.machine_replacement()
    env = mdp.to_gymnasium(max_steps=2)
    state, info = env.reset(options={"state": 5})
    assert (state, info["action_mask"].tolist()) == (4, [0, 1])
    assert env.action_space.sample(info["action_mask"]) == 1
    state, reward, _, truncated, info = env.step(0)
    assert (state, reward, truncated, info["infeasible"]) == (0, -25, False, True)
    assert env.step(0)[3]
    with pytest.raises(ro.InputError, match="from 0 to 1"):
        env.step(2)
    strict = mdp.to_gymnasium(on_infeasible="raise")
    strict.reset(options={"state": 5})
    with pytest.raises(ro.InputError, match="'keep' is not feasible in state 5"):
        strict.step(0)
