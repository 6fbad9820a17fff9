"""Critic losses: pure functions of estimates and targets, with no network or optimiser inside."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rpi_opt.errors import InputError


@dataclass(frozen=True)
class RPILoss:
    """The RPI critic loss, ``mean(-c q + lambda1 [q - target]+ + lambda2 [q_min - q]+)``.

    Above the floor this is quantile regression: the minimiser is the ``c / lambda1`` quantile of
    the targets, not their mean. No gradient flows into the target.

    Parameters
    ----------
    c
        The reward for a higher estimate.
    lambda1
        The penalty on exceeding the target. It must be greater than `c`.
    lambda2
        The penalty on falling below `q_min`.
    q_min
        A known lower bound on every Q-value. By default there is none.
    smoothing
        Round the kinks into parabolas over this distance, as Huber's loss does.
        At a kink, many samples that fit exactly outweigh a few that are far
        off, so the critic can stay flat where rewards are sparse. The paper has none.

    Examples
    --------
    Estimates and targets have the same shape, and the result is a scalar.

    >>> loss = RPILoss(c=1, lambda1=10, lambda2=2, q_min=1)
    >>> loss(torch.tensor([3.0, 0.0]), torch.tensor([2.0, 5.0]))  # (-3 + 10 + 2) / 2
    tensor(4.5000)
    """

    c: float = 1.0
    lambda1: float = 10.0
    lambda2: float = 2.0
    q_min: float | None = None
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not math.isfinite(value):
                raise InputError(f"{name} must be finite, not {value}.")
        if self.c <= 0:
            raise InputError(f"c must be positive, not {self.c}: nothing would raise the estimate.")
        if self.lambda1 <= self.c:
            raise InputError(
                f"lambda1 ({self.lambda1}) must be greater than c ({self.c}), "
                "or nothing stops the estimate from growing without bound."
            )
        for name in ("lambda2", "smoothing"):
            if getattr(self, name) < 0:
                raise InputError(f"{name} must be 0 or more, not {getattr(self, name)}.")

    def __call__(self, q: Tensor, target: Tensor) -> Tensor:
        if q.shape != target.shape:
            raise InputError(
                f"q has shape {tuple(q.shape)} but target has {tuple(target.shape)}; "
                "they must match, or each estimate would meet every target."
            )
        target = target.detach()
        if self.smoothing:  # the same sum, regrouped as a weighted distance from the target
            weights = torch.where(q > target, self.lambda1 - self.c, self.c)
            terms = weights * self._distance(q, target) - self.c * target
        else:
            terms = self.lambda1 * torch.relu(q - target) - self.c * q
        if self.q_min is not None:
            terms = terms + self.lambda2 * self._distance(q, q.detach().clamp_min(self.q_min))
        return terms.mean()

    def _distance(self, q: Tensor, goal: Tensor) -> Tensor:
        return functional.smooth_l1_loss(q, goal, reduction="none", beta=self.smoothing)

    def slope(self, q: Tensor, target: Tensor) -> Tensor:
        """Return each term's derivative in `q`, for trainers that do without autograd."""
        if self.smoothing:
            pull = (q - target).div_(self.smoothing).clamp_(-1, 1)
            slope = functional.leaky_relu_(pull, self.c / (self.lambda1 - self.c))
            slope.mul_(self.lambda1 - self.c)
        else:
            slope = (q - target).gt_(0).mul_(self.lambda1).sub_(self.c)
        if self.q_min is not None:
            lack = self.q_min - q
            push = lack.div_(self.smoothing).clamp_(0, 1) if self.smoothing else lack.gt_(0)
            slope.sub_(push, alpha=self.lambda2)
        return slope


@dataclass(frozen=True)
class HuberLoss:
    """The loss of Stable-Baselines3's DQN, for baselines."""

    def __call__(self, q: Tensor, target: Tensor) -> Tensor:
        return functional.smooth_l1_loss(q, target)

    def slope(self, q: Tensor, target: Tensor) -> Tensor:
        """Return each term's derivative in `q`."""
        return (q - target).clamp_(-1, 1)


@dataclass(frozen=True)
class SquaredLoss:
    """The loss of DDPG and TD3, for baselines."""

    def __call__(self, q: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(q, target)

    def slope(self, q: Tensor, target: Tensor) -> Tensor:
        """Return each term's derivative in `q`."""
        return (q - target).mul_(2)


Loss = RPILoss | HuberLoss | SquaredLoss
