"""Critic losses: pure functions of estimates and targets, with no network or optimiser inside.

A loss's `slope` is each term's derivative in the estimate, for trainers that do without autograd.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rpi_opt.arrays import check_number, check_positive
from rpi_opt.errors import InputError


def _fixed(target: Tensor, q: Tensor) -> Tensor:
    """Return the targets of the estimates `q`, with no gradient flowing into them."""
    if q.shape != target.shape:
        raise InputError(
            f"q has shape {tuple(q.shape)} but target has {tuple(target.shape)}; "
            "they must match, or each estimate would meet every target."
        )
    return target.detach()


@dataclass(frozen=True)
class ExpectileLoss:
    """The default loss: squared errors, weighted `level` below the target and the rest above it.

    Its minimiser is at or below the mean of the targets, whatever their distribution.

    Examples
    --------
    >>> ExpectileLoss(0.25)(torch.tensor([3.0, 0.0]), torch.tensor([2.0, 2.0]))  # (0.75 + 1) / 2
    tensor(0.8750)
    """

    level: float = 0.45

    def __post_init__(self) -> None:
        if not 0 < check_number(self.level, "level") <= 0.5:
            raise InputError(f"level must be in (0, 0.5] to give a lower bound, not {self.level}.")

    def __call__(self, q: Tensor, target: Tensor) -> Tensor:
        error = q - _fixed(target, q)
        return (torch.where(error > 0, 1 - self.level, self.level) * error.square()).mean()

    def slope(self, q: Tensor, target: Tensor) -> Tensor:
        above = 1 - self.level
        return functional.leaky_relu_(q - target, self.level / above).mul_(2 * above)


@dataclass(frozen=True)
class RPILoss:
    """The paper's loss, ``mean(-c q + lambda1 [q - target]+ + lambda2 [q_min - q]+)``.

    Above the floor its minimiser is the ``c / lambda1`` quantile of the targets, which can lie on
    either side of their mean.

    Parameters
    ----------
    c, lambda1
        The reward for a higher estimate, and the greater penalty on exceeding the target.
    lambda2, q_min
        The penalty on falling below a known lower bound on Q. By default there is no such bound.
    smoothing
        Round the kinks into parabolas over this distance, as Huber's loss does. The paper has none.

    Examples
    --------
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
        if self.lambda1 <= check_positive(self.c, "c"):
            raise InputError(
                f"lambda1 ({self.lambda1}) must be greater than c ({self.c}), "
                "or nothing stops the estimate from growing without bound."
            )
        for name in ("lambda2", "smoothing"):
            check_number(getattr(self, name), name, 0)

    def __call__(self, q: Tensor, target: Tensor) -> Tensor:
        target = _fixed(target, q)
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
        return (q - target).clamp_(-1, 1)


@dataclass(frozen=True)
class SquaredLoss:
    """The loss of DDPG and TD3, for baselines."""

    def __call__(self, q: Tensor, target: Tensor) -> Tensor:
        return functional.mse_loss(q, target)

    def slope(self, q: Tensor, target: Tensor) -> Tensor:
        return (q - target).mul_(2)


Loss = ExpectileLoss | RPILoss | HuberLoss | SquaredLoss
