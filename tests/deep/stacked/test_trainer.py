import sys

import gymnasium as gym
import numpy as np
import pytest
import xarray as xr

import rpi_opt as ro
from rpi_opt.deep import Task, settings_for
from rpi_opt.deep.stacked import train_seeds
from rpi_opt.deep.stacked.trainer import make_learner
from rpi_opt.errors import InputError


@pytest.mark.parametrize(
    ("algorithm", "env", "steps"),
    [
        ("rpi-dqn", "CartPole-v1", 800),
        ("rpi-ddpg", "InvertedPendulum-v5", 200),
        ("td3", "Pendulum-v1", 200),
    ],
)
def test_seeds_do_not_affect_each_other(algorithm, env, steps):
    settings = settings_for(algorithm, net_arch=(9, 7), learning_starts=120, batch_size=32)
    first, second = (
        train_seeds(Task(env, reward_noise=1), settings, seeds, steps, steps, rollouts=2)
        for seeds in ([7, 1, 2], [3, 4, 5, 7])
    )
    xr.testing.assert_equal(first.sel(seed=7), second.sel(seed=7))
    assert len(np.unique(first["estimate"])) == 6


def test_the_defaults_learn_cartpole_through_noise():
    settings = settings_for("rpi-dqn", net_arch=(16,))
    last = train_seeds(Task("CartPole-v1", 1), settings, range(5), 6000, 6000).sel(step=6000)
    assert last["return"].median() > 70  # an untrained network gets about 12
    assert (last["looseness"] > 0).all()


def test_a_time_limit_is_not_an_ending():
    def one_step():
        return gym.make("CartPole-v1", max_episode_steps=1)

    settings = settings_for("dqn", net_arch=(8,), gamma=0.5, learning_starts=100)
    last = train_seeds(one_step, settings, [0], 1500, 1500).sel(seed=0, step=1500)
    assert last["return"] == 1
    assert last["estimate"] > 1.5


def test_a_rate_follows_its_schedule():
    settings = settings_for("dqn", learning_starts=100, learning_rate=lambda left: left // 0.5 / 99)
    estimates = train_seeds("CartPole-v1", settings, [0], 1200, 300)["estimate"].values[0]
    assert estimates[2] > 3 * abs(estimates[0])
    assert estimates[4] == pytest.approx(estimates[2], rel=0.05)  # the episodes differ


@pytest.mark.parametrize(("cut_returns", "estimate"), [(None, 2), (False, 1.5)])
def test_where_states_recur_random_play_teaches_the_greedy_value(cut_returns, estimate):
    # Always taking the reward is worth 2. Taking it once and then half the time is worth 1.5.
    mdp = ro.FiniteMDP(np.ones((1, 2, 1)), [[0, 1]], 0.5)
    options = {"exploration_final_eps": 1, "persistence": 0, "train_freq": 64, "gradient_steps": 32}
    settings = settings_for(
        "rpi-dqn", net_arch=(8,), gamma=0.5, learning_starts=100, cut_returns=cut_returns, **options
    )
    task = Task(lambda: gym.wrappers.FlattenObservation(mdp.to_gymnasium(max_steps=50)))
    scores = train_seeds(task, settings, [0], 1200, 1200, rollouts=1)
    assert scores["estimate"][0, -1] == pytest.approx(estimate, abs=0.15)


def test_epsilon_falls_on_schedule():
    settings = settings_for("dqn", "paper", net_arch=(4,), learning_starts=10)
    streams = [np.random.default_rng(seed) for seed in range(1000)]
    learner, seen = make_learner(streams, settings, gym.make("CartPole-v1")), np.ones((1000, 4))
    for step, epsilon in (0, 1), (80, 0.52), (500, 0.04):
        other = learner.explore(seen, step, 1000)[0] != learner.act(seen)
        assert other.mean() == pytest.approx(epsilon / 2, rel=0.1, abs=0.015)


def test_denormal_numbers_come_back_afterwards():
    train_seeds("CartPole-v1", settings_for("dqn"), [0], steps=1)
    assert sys.float_info.min / 2 > 0


@pytest.mark.parametrize(
    ("env", "algorithm", "options", "message"),
    [
        ("CartPole-v1", "dqn", {"seeds": [1, 1]}, "a seed twice"),
        ("CartPole-v1", "dqn", {"seeds": []}, "seeds"),
        ("CartPole-v1", "dqn", {"steps": 1e3}, "steps must be a whole number"),
        ("CartPole-v1", "dqn", {"every": 0}, "every"),
        ("CartPole-v1", "dqn", {"rollouts": 0}, "rollouts"),
        ("CartPole-v1", "td3", {}, "bounded vector of actions"),
        ("Pendulum-v1", "dqn", {}, "discrete actions"),
        ("FrozenLake-v1", "dqn", {}, "FlattenObservation"),
    ],
)
def test_bad_input_is_refused(env, algorithm, options, message):
    with pytest.raises(InputError, match=message):
        train_seeds(env, settings_for(algorithm), **{"seeds": [0], "steps": 1} | options)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("dqn", "settings_for"),
        (settings_for("dqn", train_freq=(1, "episode")), "train_freq"),
        (settings_for("dqn", loss=lambda q, target: (q - target).abs().mean()), "slope"),
    ],
)
def test_settings_that_only_an_agent_can_follow_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        train_seeds("CartPole-v1", settings, [0], steps=1)


def test_a_count_stands_for_seeds_from_zero():
    counted, listed = (train_seeds("CartPole-v1", settings_for("dqn"), s, 1) for s in (2, [0, 1]))
    xr.testing.assert_equal(counted, listed)
