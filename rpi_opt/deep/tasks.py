"""Control tasks, and many independent copies of one stepped together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformReward

from rpi_opt.errors import InputError

CARTPOLE = "CartPole-v1"
INVERTED_PENDULUM = "InvertedPendulum-v5"

Step = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Task:
    """An environment: a Gymnasium id, or a function that returns a new one.

    `reward_noise` is the standard deviation of Gaussian noise on the rewards in training.
    `gravity`, `cart_mass` and `pole_mass` are factors on the physics of ``CartPole-v1`` or
    ``InvertedPendulum-v5``. In the second, a mass changes and its inertia does not.

    Examples
    --------
    >>> Task("CartPole-v1", gravity=2).make().unwrapped.gravity
    19.6
    """

    env: str | Callable[[], gym.Env]
    reward_noise: float = 0.0
    gravity: float = 1.0
    cart_mass: float = 1.0
    pole_mass: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.env, str) or callable(self.env)):
            raise InputError(
                f"env must be a Gymnasium id or a function that makes one, not {self.env!r}."
            )
        if not 0 <= self.reward_noise < math.inf:
            raise InputError(f"reward_noise must be 0 or more, not {self.reward_noise}.")
        for name in ("gravity", "cart_mass", "pole_mass"):
            factor = getattr(self, name)
            if not 0 < factor < math.inf:
                raise InputError(f"{name} must be a positive factor, not {factor}.")
            if factor != 1 and self._copier is Copies:
                raise InputError(f"{name} can be changed only in {' and '.join(_FAST_COPIES)}.")

    @property
    def _copier(self) -> type["Copies"]:
        return _FAST_COPIES.get(self.env, Copies) if isinstance(self.env, str) else Copies

    def make(self, noisy: bool = True) -> gym.Env:
        """Return one environment; ``noisy=False`` leaves the reward noise out."""
        try:
            env = gym.make(self.env) if isinstance(self.env, str) else self.env()
        except gym.error.UnregisteredEnv as error:
            raise InputError(f"Gymnasium has no environment {self.env!r}: {error}") from error
        self._copier.perturb(env.unwrapped, self)
        if not (noisy and (noise := self.reward_noise)):
            return env
        return TransformReward(env, lambda reward: float(reward) + env.np_random.normal(0, noise))

    def copies(self, seeds: Sequence[int]) -> "Copies":
        """Return one noise-free copy of the environment for each seed."""
        return self._copier(self, seeds)


TaskLike = Task | str | Callable[[], gym.Env]


def as_task(task: TaskLike) -> Task:
    """Let an id or a function stand for the plain task."""
    return task if isinstance(task, Task) else Task(task)


class Copies:
    """Copies of an environment, each with its own random stream, that reset only when asked.

    Gymnasium's vector environments will not do: the native ones share one stream between their
    copies, so that one seed's episodes would depend on another's.
    """

    def __init__(self, task: Task, seeds: Sequence[int]) -> None:
        self.env: Any = task.make(noisy=False)
        self._unused_seeds = dict(enumerate(map(int, seeds)))
        self.streams = [np.random.default_rng(seed) for seed in seeds]
        self._build(task)

    def __len__(self) -> int:
        return len(self.streams)

    def _build(self, task: Task) -> None:
        # Always a second one: a lone copy might be the very environment that an agent trains in.
        self._envs = [self.env, *(task.make(noisy=False) for _ in range(max(len(self) - 1, 1)))]
        if len({id(env.unwrapped) for env in self._envs}) < len(self._envs):
            raise InputError(
                "The function returned the same environment twice, but episodes run side by side. "
                "Make a new one in each call: write `lambda: MyEnv()`, not `lambda: env`."
            )
        self._latest: list[Any] = [None] * len(self)

    @staticmethod
    def perturb(env: Any, task: Task) -> None:
        """Apply the task's factors to an unwrapped environment."""

    def reset(self, index: int) -> np.ndarray:
        """Start a new episode in one copy, and return its observation."""
        return self._envs[index].reset(seed=self._unused_seeds.pop(index, None))[0]

    def reset_all(self) -> np.ndarray:
        """Start a new episode in every copy, and return the observations."""
        return np.array([self.reset(index) for index in range(len(self))])

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        """Return observations, rewards, terminated and truncated, one row for each copy.

        Copies outside the mask `active` may be skipped, and their rows mean nothing.
        """
        for index in range(len(self)) if active is None else np.flatnonzero(active):
            self._latest[index] = self._envs[index].step(actions[index])[:4]
        return tuple(map(np.array, zip(*self._latest, strict=True)))


class _CartPoles(Copies):
    """Gymnasium's own vectorised dynamics, with starts drawn from each copy's stream."""

    def _build(self, task: Task) -> None:
        self._vector: Any = gym.make_vec(CARTPOLE, len(self), "vector_entry_point")
        self.perturb(self._vector, task)
        self._vector.reset(seed=0)

    @staticmethod
    def perturb(env: Any, task: Task) -> None:
        env.gravity *= task.gravity
        env.masscart *= task.cart_mass
        env.masspole *= task.pole_mass
        env.total_mass = env.masscart + env.masspole
        env.polemass_length = env.masspole * env.length

    def reset(self, index: int) -> np.ndarray:
        single, vector = self.env.unwrapped, self._vector
        single.np_random = self.streams[index]
        observation, _ = single.reset()
        vector.state[:, index] = single.state
        vector.steps[index] = 0
        vector.prev_done[index] = False  # or the next step would be spent on a reset of its own
        return observation

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        return self._vector.step(actions)[:4]


class _InvertedPendulums(Copies):
    """Gymnasium's MuJoCo model, stepped in one call."""

    FALLEN = 0.2  # radians; Gymnasium keeps this inside its step function

    def _build(self, task: Task) -> None:
        from mujoco.batch import Batch

        self._batch = Batch(self.env.unwrapped.model, nsim=len(self), nthread=1)
        self._position, self._velocity, self._control = map(
            self._batch.bind, ("qpos", "qvel", "ctrl")
        )
        self._steps = np.zeros(len(self), int)
        self._limit = self.env.spec.max_episode_steps
        self._frames = self.env.unwrapped.frame_skip

    @staticmethod
    def perturb(env: Any, task: Task) -> None:
        import mujoco

        env.model.opt.gravity *= task.gravity
        env.model.body("cart").mass *= task.cart_mass
        env.model.body("pole").mass *= task.pole_mass
        mujoco.mj_setConst(env.model, mujoco.MjData(env.model))  # scratch: it overwrites qpos

    def reset(self, index: int) -> np.ndarray:
        single = self.env.unwrapped
        single.np_random = self.streams[index]
        observation, _ = single.reset()
        self._batch.reset([index])
        self._position[index], self._velocity[index] = single.data.qpos, single.data.qvel
        self._steps[index] = 0
        return observation

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Step:
        self._control[:] = actions
        self._batch.step(nstep=self._frames, ids=active)
        self._steps += 1
        observations = np.concatenate([self._position, self._velocity], axis=1)
        upright = np.abs(observations[:, 1]) <= self.FALLEN
        return observations, upright.astype(float), ~upright, self._steps >= self._limit


_FAST_COPIES: dict[str, type[Copies]] = {
    CARTPOLE: _CartPoles,
    INVERTED_PENDULUM: _InvertedPendulums,
}
