"""The training loop: Stable-Baselines3's off-policy schedule, for all seeds in step."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import xarray as xr
from gymnasium import spaces
from threadpoolctl import threadpool_limits

from rpi_opt.arrays import Seeds, check_count, check_seeds
from rpi_opt.deep.evaluation import as_history, roll_out, rollout_seeds
from rpi_opt.deep.settings import DQNSettings, Settings
from rpi_opt.deep.stacked.learners import DDPGLearner, DQNLearner, Learner
from rpi_opt.deep.stacked.replay import Replay, Streams, draws
from rpi_opt.deep.targets import DRAWS_PER_CUT, FEWEST_SAMPLES, states_recur
from rpi_opt.deep.tasks import Task, TaskLike, as_task
from rpi_opt.errors import InputError


def train_seeds(
    task: TaskLike,
    settings: Settings,
    seeds: Seeds,
    steps: int = 100_000,
    every: int = 1000,
    rollouts: int = 15,
) -> xr.Dataset:
    """Train one agent for each seed, as one model on one CPU thread, and return their scores.

    Each seed has its own networks, optimiser, replay buffer, environment and random numbers.
    The whole run's experience is held in memory.

    Parameters
    ----------
    task, settings
        As for `evaluate`, with vector observations; and from `settings_for`.
    seeds, steps
        A count, or distinct integers from 0 up; and the environment steps for each.
    every, rollouts
        Evaluate at step 0 and after each `every` steps, on this many greedy episodes.

    Returns
    -------
    xarray.Dataset
        The scores of `evaluate`, each (seed, step).

    Examples
    --------
    >>> from rpi_opt.deep import settings_for
    >>> settings = settings_for("rpi-dqn", net_arch=(16,))
    >>> train_seeds("CartPole-v1", settings, seeds=range(3), steps=2000)["return"].shape
    (3, 3)
    """
    task, seeds = as_task(task), list(check_seeds(seeds))
    if not isinstance(settings, Settings):
        raise InputError(f"settings must come from settings_for(algorithm), not be {settings!r}.")
    if not hasattr(settings.loss, "slope"):
        raise InputError(
            f"The stacked trainer does without autograd, so the loss {settings.loss!r} needs a "
            "method slope(q, target) that gives each term's derivative in q."
        )
    counts = {"seeds": len(seeds), "steps": steps, "every": every}
    for name, count in (counts | {"train_freq": settings.train_freq}).items():
        check_count(count, name)
    trials = task.copies([trial for seed in seeds for trial in rollout_seeds(seed, rollouts)])
    with torch.inference_mode(), one_thread():
        scores = {
            step: roll_out(trials, learner.act, learner.estimate, settings.gamma, (-1, rollouts))
            for step, learner in checkpoints(task, settings, seeds, steps, every)
        }
    return as_history(scores, "seed").assign_coords(seed=seeds)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep to one thread, so that a sweep's sums round alike on any number of workers.

    It treats denormal numbers as 0: idle units decay into them, and the CPU crawls over them.
    """
    threads, was_flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0  # no getter
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(was_flushing)


def check_spaces(settings: Settings, env: gym.Env) -> None:
    """Refuse an environment that the algorithm with these settings cannot be stacked on."""
    seen, moves = env.observation_space, env.action_space
    if not (isinstance(seen, spaces.Box) and len(seen.shape) == 1):
        raise InputError(
            f"The stacked trainer needs vector observations, not {seen}. "
            "Wrap the environment in gymnasium.wrappers.FlattenObservation."
        )
    if isinstance(settings, DQNSettings):
        if not (isinstance(moves, spaces.Discrete) and moves.start == 0):
            raise InputError(f"The DQN family needs discrete actions numbered from 0, not {moves}.")
    elif not (isinstance(moves, spaces.Box) and moves.is_bounded() and len(moves.shape) == 1):
        raise InputError(f"DDPG and TD3 need a bounded vector of actions, not {moves}.")


def make_learner(streams: Streams, settings: Settings, env: Any) -> Learner:
    """Return the learner for these settings and the environment's spaces."""
    check_spaces(settings, env)
    family: Any = DQNLearner if isinstance(settings, DQNSettings) else DDPGLearner
    return family(streams, settings, env.observation_space.shape[0], env.action_space)


def checkpoints(
    task: Task, settings: Settings, seeds: list[int], steps: int, every: int
) -> Iterator[tuple[int, Learner]]:
    """Train, and pause with the learner at step 0 and after each `every` steps."""
    envs = task.copies(seeds)
    streams = [np.random.default_rng(np.random.SeedSequence(s, spawn_key=(1,))) for s in seeds]
    learner = make_learner(streams, settings, envs.env)
    observations = envs.reset_all()
    replay = Replay(streams, settings, steps, observations.shape[1], learner.n_actions)
    noise = draws(streams, np.random.Generator.standard_normal, 1)
    updates = settings.gradient_steps if settings.gradient_steps >= 0 else settings.train_freq
    wanted = getattr(settings, "cut_returns", False) if settings.n_steps > 1 else False
    cutting, calibrated, drawn = np.full(len(seeds), bool(wanted)), False, 0

    yield 0, learner
    for step in range(1, steps + 1):
        actions, stored = learner.explore(observations, step - 1, steps)
        following, rewards, terminated, truncated = envs.step(actions)
        if task.reward_noise:
            rewards = rewards + task.reward_noise * next(noise)[:, 0]
        replay.add(observations, stored, (following, rewards, terminated, truncated))
        observations = following
        for index in (terminated | truncated).nonzero()[0].tolist():
            observations[index] = envs.reset(index)

        if step % every == 0:
            yield step, learner
        if step > settings.learning_starts and step % settings.train_freq == 0:
            if not calibrated and step >= FEWEST_SAMPLES:
                learner.calibrate(replay.observations[:step], replay.rewards[:step])
                if wanted is None:
                    cutting[:] = [*map(states_recur, replay.observations[:step].swapaxes(0, 1))]
                calibrated = True
            drawn += updates * settings.batch_size
            if cutting.any() and drawn >= DRAWS_PER_CUT * replay.held:
                replay.cut(learner.act, cutting)
                drawn = 0
            for adam in learner.adams:
                adam.progress_remaining = 1 - step / steps
            for _ in range(updates):
                learner.update(replay.sample())
