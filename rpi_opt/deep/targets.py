"""Bootstrapped targets and warm-up scales, shared by the agents and the stacked trainer.

Actions, or an action's components, lie along axis 1 of every tensor.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rpi_opt.deep.loss import ExpectileLoss, SquaredLoss
from rpi_opt.errors import InputError

# Data that spread less than this in the warm-up are taken as constant, and left unscaled.
NEGLIGIBLE_SPREAD = 1e-6
# After a shorter warm-up the scales wait for this many steps: fewer say little about the spread.
FEWEST_SAMPLES = 100
# States recur if at most this share of the warm-up's observations are new.
MOST_NEW = 0.9
# Returns are cut afresh once this many samples were drawn for each step held: a small added cost.
DRAWS_PER_CUT = 4


def greedy_target(
    rewards: Tensor, discounts: Tensor, next_q: Tensor, chooser: Tensor | None = None
) -> Tensor:
    """Return DQN's target, or Double DQN's if the Q-values `chooser` pick the next action."""
    if chooser is None:
        return torch.addcmul(rewards, discounts, next_q.amax(1, keepdim=True))
    return torch.addcmul(rewards, discounts, next_q.gather(1, chooser.max(1, keepdim=True)[1]))


def lowest_target(rewards: Tensor, discounts: Tensor, next_qs: Sequence[Tensor]) -> Tensor:
    """Return DDPG's target, or TD3's if there are several critics."""
    return torch.addcmul(rewards, discounts, reduce(torch.minimum, next_qs))


def smoothed(actions: Tensor, noise: Tensor, clip: float) -> Tensor:
    """Return TD3's target actions, in [-1, 1]."""
    return (actions + noise.clamp(-clip, clip)).clamp_(-1, 1)


def _check_finite(samples: np.ndarray, name: str) -> None:
    if len(bad := np.argwhere(~np.isfinite(samples))):
        raise InputError(
            f"The environment's {name} must be finite, but sample {bad[0, 0] + 1} of the warm-up "
            f"has {samples[tuple(bad[0])]}."
        )


def input_scaling(observations: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the gain and offset that standardise observations sampled along axis 0."""
    _check_finite(observations, "observations")
    mean, spread = observations.mean(0, dtype=float), observations.std(0, dtype=float)
    flags = np.isin(observations, (0, 1)).all(0)  # left alone: a rare one would get a huge gain
    gain = 1 / np.where((spread > NEGLIGIBLE_SPREAD) & ~flags, spread, 1.0)
    return torch.tensor(gain).float(), torch.tensor(-mean * gain * ~flags).float()


def reward_unit(rewards: np.ndarray) -> Tensor:
    """Return the typical size of rewards sampled along axis 0."""
    _check_finite(rewards, "rewards")
    size = np.abs(rewards).mean(0, dtype=float)
    return torch.tensor(np.where(size > NEGLIGIBLE_SPREAD, size, 1.0)).float()


def loss_unit(loss: object, unit: Any) -> Any:
    """Return what to divide a loss by, lest very large or small rewards overflow or stall Adam."""
    return unit**2 if isinstance(loss, ExpectileLoss | SquaredLoss) else 1.0


def states_recur(observations: np.ndarray) -> bool:
    """Whether a warm-up, sampled along axis 0, came back to the same states, as in a finite MDP."""
    return len({row.tobytes() for row in observations}) <= MOST_NEW * len(observations)
