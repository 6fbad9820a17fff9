import random
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest

from rpi_opt.deep import Task
from rpi_opt.errors import InputError

CHANGED = {"gravity": 2, "cart_mass": 0.5, "pole_mass": 2}


@pytest.mark.parametrize(
    "task",
    [
        Task("CartPole-v1"),
        Task("CartPole-v1", **CHANGED),
        Task("InvertedPendulum-v5"),
        Task("InvertedPendulum-v5", **CHANGED),
        Task("Pendulum-v1"),
    ],
)
def test_copies_follow_gymnasium_across_episodes(task):
    seeds = [3, 8]
    copies, envs = task.copies(seeds), [task.make() for _ in seeds]
    starts = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
    np.testing.assert_array_equal(copies.reset_all(), starts)
    envs[0].action_space.seed(0)
    endings = 0
    for _ in range(210):
        actions = np.array([envs[0].action_space.sample() for _ in seeds])
        ours = copies.step(actions)
        for index, env in enumerate(envs):
            observation, *outcome, _ = env.step(actions[index])
            np.testing.assert_allclose(ours[0][index], observation, atol=1e-6)
            assert [column[index] for column in ours[1:]] == outcome
            if any(outcome[1:]):
                endings += 1
                np.testing.assert_array_equal(copies.reset(index), env.reset()[0])
    assert endings >= 2


@pytest.mark.parametrize(("name", "limit"), [("CartPole-v1", 500), ("InvertedPendulum-v5", 1000)])
def test_balanced_copies_are_cut_at_the_time_limit(name, limit):
    copies = Task(name).copies([0])
    for _ in range(2):
        seen, steps, ended = copies.reset_all(), 0, False
        while not ended:
            push = seen @ ([0.1, 0.3, 3, 1] if limit == 500 else [0.5, 8, 0.8, 1])
            seen, _, fallen, cut = copies.step(
                (push > 0).astype(int) if limit == 500 else push[None]
            )
            steps, ended = steps + 1, fallen[0] or cut[0]
        assert (steps, fallen[0]) == (limit, False)


def test_perturbed_cartpole_obeys_the_equations_of_motion():
    env = Task("CartPole-v1", **CHANGED).make()
    env.reset(seed=0)
    env.unwrapped.state = np.array([0, 0, 0.1, 0])
    g, cart, pole, length = 19.6, 0.5, 0.2, 0.5
    coupling = pole * length * np.cos(0.1)
    inertia = [[cart + pole, coupling], [coupling, 4 / 3 * pole * length**2]]
    accelerations = np.linalg.solve(inertia, [10, pole * g * length * np.sin(0.1)])
    np.testing.assert_allclose(env.step(1)[0][[1, 3]], 0.02 * accelerations, rtol=1e-6)


def test_perturbed_pendulum_changes_masses_and_keeps_inertia():
    plain = gym.make("InvertedPendulum-v5").unwrapped.model
    model = Task("InvertedPendulum-v5", **CHANGED).make().unwrapped.model
    np.testing.assert_allclose(model.body_mass, plain.body_mass * [1, 0.5, 2])
    np.testing.assert_array_equal(model.body_inertia, plain.body_inertia)
    assert model.body_subtreemass[0] == pytest.approx(model.body_mass.sum())
    assert model.opt.gravity[2] == -19.62


def test_an_unhashable_factory_of_environments_with_their_own_generator_is_repeatable():
    class Dice(gym.Env):
        def reset(self, *, seed=None, options=None):
            if seed is not None or not hasattr(self, "dice"):
                self.dice = random.Random(seed)
            return self.dice.random(), {}

    @dataclass
    class Factory:
        def __call__(self):
            return Dice()

    first, again = (Task(Factory()).copies([1, 2]) for _ in range(2))
    starts = [first.reset_all(), first.reset_all()]
    np.testing.assert_array_equal([again.reset_all(), again.reset_all()], starts)
    assert len(np.unique(starts)) == 4


def test_reward_noise_is_seeded_and_has_the_stated_spread():
    def rewards(noisy):
        env = Task("Pendulum-v1", reward_noise=2).make(noisy)
        env.reset(seed=0)
        return np.array([env.step(np.zeros(1))[1] for _ in range(200)])

    noise = rewards(True) - rewards(False)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 2), abs=0.3)
    np.testing.assert_array_equal(rewards(True), rewards(True))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Task("Acrobot-v1", gravity=2), "gravity can be changed only"),
        (lambda: Task("CartPole-v1", pole_mass=0), "pole_mass must be a positive"),
        (lambda: Task("CartPole-v1", reward_noise=-1), "reward_noise"),
        (lambda: Task(gym.make("CartPole-v1")), "function that makes one"),
        (lambda: Task("Nowhere-v0").make(), "no environment 'Nowhere-v0'"),
    ],
)
def test_bad_tasks_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize("seeds", [[0], [0, 1, 2]])
def test_one_environment_cannot_serve_as_many(seeds):
    env = gym.make("CartPole-v1")
    with pytest.raises(InputError, match="same environment twice"):
        Task(lambda: gym.wrappers.TimeLimit(env, 9)).copies(seeds)
