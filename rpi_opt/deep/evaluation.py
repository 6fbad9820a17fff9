"""Greedy rollouts, side by side, that compare what a critic promises with what it earns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import xarray as xr
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from rpi_opt.arrays import check_count, check_number
from rpi_opt.deep.tasks import Copies, TaskLike, as_task
from rpi_opt.errors import InputError

# An episode that has not ended is cut once the discount has left this much of its value.
NEGLIGIBLE_WEIGHT = 1e-6

Scores = dict[str, np.ndarray]


def rollout_seeds(seed: int, rollouts: int) -> list[int]:
    """Return seeds for evaluation episodes, unrelated to the streams used in training."""
    check_count(rollouts, "rollouts")
    return np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(rollouts).tolist()


def roll_out(
    copies: Copies,
    act: Callable[[np.ndarray], np.ndarray],
    estimate: Callable[[np.ndarray], np.ndarray],
    discount: float,
    shape: tuple[int, ...] = (-1,),
) -> Scores:
    """Play one episode in every copy, and average over the last axis of `shape`."""
    if not 0 <= discount < 1:
        raise InputError(f"Evaluation needs a discount in [0, 1), not {discount}.")
    observations = copies.reset_all()
    estimates = estimate(observations).astype(float).reshape(shape)
    earned, active, weight = np.zeros(len(copies)), np.ones(len(copies), bool), 1.0
    while weight > NEGLIGIBLE_WEIGHT and active.any():
        observations, rewards, terminated, truncated = copies.step(act(observations), active)
        earned += np.where(active, rewards.astype(float), 0.0) * weight
        active &= ~(terminated | truncated)
        weight *= discount
    returns = earned.reshape(shape)
    return {
        "return": returns.mean(-1),
        "estimate": estimates.mean(-1),
        "above": (estimates > returns).mean(-1),
        "looseness": (returns - estimates).mean(-1),
    }


def as_history(scores: Mapping[int, Scores], *dims: str) -> xr.Dataset:
    """Join the scores of each step into a dataset over `dims` and ``step``."""
    variables = {
        name: ((*dims, "step"), np.stack([score[name] for score in scores.values()], axis=-1))
        for name in next(iter(scores.values()), ())
    }
    return xr.Dataset(variables, coords={"step": list(scores)})


def in_reward_units(model: BaseAlgorithm, values: torch.Tensor) -> np.ndarray:
    """Return a critic's values, undoing any scaling of the rewards by ``VecNormalize``."""
    normalizer, array = model.get_vec_normalize_env(), values.cpu().numpy()
    return normalizer.unnormalize_reward(array) if normalizer else array


def _roll_out_agent(model: Any, copies: Copies, discount: float | None) -> Scores:
    normalizer = model.get_vec_normalize_env()

    def seen(observations: np.ndarray) -> np.ndarray:
        return normalizer.normalize_obs(observations) if normalizer else observations

    def act(observations: np.ndarray) -> np.ndarray:
        return model.predict(seen(observations), deterministic=True)[0]

    @torch.no_grad()
    def estimate(observations: np.ndarray) -> np.ndarray:
        model.policy.set_training_mode(False)
        tensor, _ = model.policy.obs_to_tensor(seen(observations))
        if isinstance(model, DQN):
            values = model.q_net(tensor).amax(dim=1)
        elif isinstance(model, TD3 | SAC):
            values = model.critic(tensor, model.actor._predict(tensor, deterministic=True))[0]
        elif hasattr(model.policy, "predict_values"):
            values = model.policy.predict_values(tensor)
        else:
            raise InputError(f"Evaluation reads DQN, DDPG, TD3, SAC, A2C and PPO, not {model}.")
        return in_reward_units(model, values)

    return roll_out(copies, act, estimate, model.gamma if discount is None else discount)


def evaluate(
    model: BaseAlgorithm,
    task: TaskLike,
    rollouts: int = 15,
    discount: float | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Play greedy episodes, and compare their returns with the critic's estimates at their starts.

    Parameters
    ----------
    model
        A DQN, DDPG, TD3, SAC, A2C or PPO agent, ours or Stable-Baselines3's.
    task
        A `Task`, a Gymnasium id, or a function that makes an environment.
    rollouts, discount, seed
        The number of episodes, their discount (by default the agent's), and what fixes them.

    Returns
    -------
    dict
        The means over episodes of ``return`` (discounted), ``estimate``, ``above`` (whether the
        estimate exceeds the return) and ``looseness`` (return minus estimate).

    Examples
    --------
    >>> from rpi_opt.deep import RPIDQN
    >>> scores = evaluate(RPIDQN("MlpPolicy", "CartPole-v1", seed=0), "CartPole-v1")
    >>> scores["above"], scores["looseness"] > 0
    (0.0, True)
    """
    copies = as_task(task).copies(rollout_seeds(seed, rollouts))
    return {name: float(mean) for name, mean in _roll_out_agent(model, copies, discount).items()}


class EvaluationCallback(BaseCallback):
    """Run `evaluate` when training starts and after each `every` steps.

    The scores go to the agent's logger, under ``eval/``, and to `history`.

    Examples
    --------
    >>> from rpi_opt.deep import RPIDQN
    >>> callback = EvaluationCallback("CartPole-v1", every=100)
    >>> _ = RPIDQN("MlpPolicy", "CartPole-v1").learn(256, callback)
    >>> callback.history.step.values
    array([  0, 100, 200])
    """

    def __init__(
        self,
        task: TaskLike,
        every: int = 1000,
        rollouts: int = 15,
        discount: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_number(every, "every", 1)
        self.every, self.discount = every, discount
        self._copies = as_task(task).copies(rollout_seeds(seed, rollouts))
        self._scores: dict[int, Scores] = {}
        self._due = 0

    @property
    def history(self) -> xr.Dataset:
        """The scores, as a dataset over ``step``."""
        return as_history(self._scores)

    def _on_training_start(self) -> None:
        if self.num_timesteps == 0:
            self._scores, self._due = {}, 0
        self._on_step()

    def _on_step(self) -> bool:
        if self.num_timesteps >= self._due:
            self._due = (self.num_timesteps // self.every + 1) * self.every
            scores = _roll_out_agent(self.model, self._copies, self.discount)
            self._scores[self.num_timesteps] = scores
            for name, mean in scores.items():
                self.logger.record(f"eval/{name}", float(mean))
        return True
