"""Any algorithm of the paper's comparison, by name."""

import warnings
from typing import Any

import gymnasium as gym
from stable_baselines3 import DQN, PPO, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

from rpi_opt.deep.agents import RPIDDPG, RPIDQN, exploration_noise, library_arguments
from rpi_opt.deep.settings import ALGORITHMS, DDPGSettings, check_names, settings_for
from rpi_opt.deep.tasks import TaskLike, as_task

# With the paper's settings these need nothing of ours. The library's DDPG is not the paper's.
_FROM_LIBRARY: dict[str, type] = {"dqn": DQN, "td3": TD3}

PPO_DISCRETE: dict[str, Any] = {
    "n_envs": 8,
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 20,
    "gae_lambda": 0.8,
    "learning_rate": LinearSchedule(1e-3, 0.0, 1.0),
    "clip_range": LinearSchedule(0.2, 0.0, 1.0),
}
PPO_CONTINUOUS: dict[str, Any] = {
    "n_envs": 1,
    "n_steps": 32,
    "batch_size": 64,
    "n_epochs": 5,
    "gamma": 0.999,
    "gae_lambda": 0.9,
    "learning_rate": 2.22425e-4,
    "clip_range": 0.4,
    "ent_coef": 1.37976e-7,
    "vf_coef": 0.19816,
    "max_grad_norm": 0.3,
}


def make_agent(
    algorithm: str,
    task: TaskLike,
    preset: str = "default",
    net_arch: tuple[int, ...] = (64, 64),
    **kwargs: Any,
) -> BaseAlgorithm:
    """Return an untrained agent: "ppo", or any that `settings_for` names. It is given `kwargs`.

    With the default preset, an off-policy baseline has all of the RPI agent's other settings. PPO
    has the paper's under either: CartPole's for discrete actions, and InvertedPendulum's otherwise.

    Examples
    --------
    >>> type(make_agent("td3", "Pendulum-v1", preset="paper")).__module__
    'stable_baselines3.td3.td3'
    """
    check_names(algorithm, preset, others=["ppo"])
    task = as_task(task)
    env = task.make()
    if algorithm == "ppo":
        discrete = isinstance(env.action_space, gym.spaces.Discrete)
        arguments = (PPO_DISCRETE if discrete else PPO_CONTINUOUS) | kwargs
        network = {"net_arch": list(net_arch), "optimizer_kwargs": {"eps": 1e-5, "fused": True}}
        arguments["policy_kwargs"] = network | arguments.get("policy_kwargs", {})
        with warnings.catch_warnings():
            # The published batch for InvertedPendulum is longer than its rollout.
            warnings.filterwarnings("ignore", "You have specified a mini-batch size of 64")
            return PPO("MlpPolicy", make_vec_env(task.make, arguments.pop("n_envs")), **arguments)

    settings = settings_for(algorithm, preset, net_arch=net_arch)
    if preset == "paper" and algorithm in _FROM_LIBRARY:
        if isinstance(settings, DDPGSettings):
            noise = exploration_noise(settings.exploration_noise, env.action_space)
            kwargs.setdefault("action_noise", noise)
        library = _FROM_LIBRARY[algorithm]
        return library("MlpPolicy", env, **library_arguments(library, settings, kwargs))
    agent = RPIDDPG if isinstance(settings, DDPGSettings) else RPIDQN
    changes = ALGORITHMS[algorithm][1] | kwargs
    return agent("MlpPolicy", env, preset=preset, net_arch=net_arch, **changes)
