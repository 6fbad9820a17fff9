"""`from_gymnasium` gives the model of the environment that it is handed, or refuses."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_allclose

import rpi_opt as ro
from rpi_opt import FiniteMDP


def lake(**settings):
    return gym.make("FrozenLake-v1", **settings)


def edited(change):
    """The lake's table, with ``change(state, next state, reward, ends)`` giving the last two."""
    return {
        state: {
            a: [(p, to, *change(state, to, r, end)) for p, to, r, end in each]
            for a, each in moves.items()
        }
        for state, moves in lake().unwrapped.P.items()
    }


def q_values(env):
    return ro.solve(FiniteMDP.from_gymnasium(env, 0.99)).q_values.values


class EndsEarly(gym.Wrapper):
    def step(self, action):
        before = self.unwrapped.s
        state, reward, ends, *rest = self.env.step(action)
        return state, reward + (state - before), ends or state == 10, *rest


class Sticky(gym.Wrapper):
    last = 0

    def step(self, action):
        self.last = self.last if self.np_random.random() < 0.25 else action
        return self.env.step(self.last)


class Repeats(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class Tires(gym.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward - 0.001 * self.steps


class StartsElsewhere(gym.Wrapper):
    def reset(self, **settings):
        self.env.reset(**settings)
        self.unwrapped.s = 2
        return 2, {}


class PaysMoreAtTheGoal(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 10 * reward, *rest


class SlipsLess(FrozenLakeEnv):
    def step(self, action):
        _, self.s, reward, ends = self.P[self.s][action][
            self.np_random.choice([0, 1, 1, 1, 2]) % len(self.P[self.s][action])
        ]
        return self.s, reward, ends, False, {}


def test_a_bare_table_is_a_model():
    table = edited(lambda state, to, reward, ends: (reward - 0.1, ends))
    assert q_values(table)[0].max() == pytest.approx(-0.425, abs=5e-4)
    assert_allclose(q_values([list(moves.values()) for moves in table.values()]), q_values(table))


def test_wrappers_that_change_rewards_and_endings_count():
    env = wrappers.Autoreset(wrappers.TransformReward(lake(), lambda r: r - 0.1))
    assert_allclose(q_values(env), q_values(edited(lambda s, to, r, end: (r - 0.1, end))))
    table = edited(lambda s, to, r, end: (r + to - s, end or to == 10))
    assert_allclose(q_values(EndsEarly(lake())), q_values(table))
    inner = lake()
    env = wrappers.TransformReward(inner, lambda r: inner.unwrapped.s)
    assert_allclose(q_values(env), q_values(edited(lambda s, to, r, end: (to, end))))


def test_wrappers_that_change_actions_count():
    env = wrappers.TransformAction(lake(), lambda a: 3 - a, None)
    assert_allclose(q_values(env), q_values(lake())[:, ::-1], atol=1e-6)
    env = wrappers.TransformAction(lake(), lambda a: a + 1, gym.spaces.Discrete(2))
    table = {s: [moves[1], moves[2]] for s, moves in lake().unwrapped.P.items()}
    assert_allclose(q_values(env), q_values(table))


def with_its_own_table():
    env = gym.Wrapper(lake())
    env.P = edited(lambda s, to, r, end: (r - 0.1, end))
    return env


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.make("Taxi", fickle_passenger=True), "does not follow its table"),
        (with_its_own_table, "does not follow its table"),
        (lambda: Sticky(lake(is_slippery=False)), "does not follow its table"),
        (lambda: Repeats(lake()), "does not follow its table"),
        (lambda: Tires(lake()), "does not follow its table"),
        (lambda: PaysMoreAtTheGoal(map_name="8x8"), "reward 10 and terminated=True"),
        (SlipsLess, "where they make it about"),
        (lambda: StartsElsewhere(lake()), "Reset gave state 2"),
        (lambda: StartsElsewhere(gym.make("Taxi")), "of reset came"),
        (lambda: wrappers.FlattenObservation(lake()), "changes observations"),
    ],
)
def test_what_departs_from_its_table_is_refused(make, message):
    with pytest.raises(ro.InputError, match=message):
        FiniteMDP.from_gymnasium(make(), 0.9)


def test_the_plain_taxi_has_its_known_return():
    mdp = FiniteMDP.from_gymnasium("Taxi", 1)
    assert float(mdp.initial @ ro.solve(mdp).values) == pytest.approx(7.93)


def test_the_environment_is_left_as_it_was():
    used, fresh = lake(), lake()
    for env in used, fresh:
        env.reset(seed=3)
        env.step(3)
    FiniteMDP.from_gymnasium(used, 0.9)
    assert [used.step(3) for _ in range(120)] == [fresh.step(3) for _ in range(120)]


def test_our_environment_takes_no_render_mode_but_none():
    spec = ro.mdps.forest().to_gymnasium().spec
    assert gym.make(spec, render_mode=None).reset(seed=0)[0] in np.arange(3)
    with pytest.raises(ro.InputError, match="render_mode"):
        type(gym.make(spec).unwrapped)(ro.mdps.forest(), render_mode="human")
