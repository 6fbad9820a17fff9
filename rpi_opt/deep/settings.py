"""Every algorithm's settings, written once for the agents and the stacked trainer.

The classes' own values are the paper's. Names are Stable-Baselines3's wherever it has one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule

from rpi_opt.arrays import check_count, check_number
from rpi_opt.deep.loss import ExpectileLoss, HuberLoss, Loss, RPILoss, SquaredLoss
from rpi_opt.errors import InputError

_CARTPOLE_LOSS = RPILoss(c=1, lambda1=10, lambda2=2, q_min=1)
_PENDULUM_LOSS = RPILoss(c=2, lambda1=10, lambda2=2, q_min=1)


def _falling(rate: float) -> Schedule:
    """A learning rate that falls to a tenth over the run, so that the networks settle."""
    return LinearSchedule(rate, rate / 10, 1.0)


def _widths(net_arch: Any) -> tuple[int, ...]:
    if not isinstance(net_arch, Iterable) or not all(
        isinstance(width, Integral) and int(width) >= 1 for width in net_arch
    ):
        raise InputError(f"net_arch must list positive widths, such as (64,), not {net_arch!r}.")
    return tuple(net_arch)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the off-policy algorithms have in common."""

    loss: Loss
    net_arch: tuple[int, ...]
    learning_rate: float | Schedule
    buffer_size: int
    batch_size: int
    tau: float
    train_freq: int
    gradient_steps: int
    learning_starts: int = 1000
    gamma: float = 0.99
    n_steps: int = 1
    scale_inputs: bool = False  # standardise observations by their spread in the warm-up
    output_scale: float | None = None  # the critic's unit, in typical warm-up rewards

    def __post_init__(self) -> None:
        _widths(self.net_arch)
        for name in ("n_steps", "batch_size"):
            check_count(getattr(self, name), name)
        for name in ("gamma", "tau"):
            check_number(getattr(self, name), name, 0, 1)
        check_number(self.buffer_size, "buffer_size", 1)
        for name in ("learning_rate", "actor_learning_rate"):
            if not callable(rate := getattr(self, name, 0)):
                check_number(rate, name, 0)
        if self.output_scale is not None and not 0 < self.output_scale < math.inf:
            raise InputError(f"output_scale must be positive or None, not {self.output_scale}.")


@dataclass(frozen=True, kw_only=True)
class DQNSettings(Settings):
    """Settings of the DQN family."""

    loss: Loss = _CARTPOLE_LOSS
    net_arch: tuple[int, ...] = (256, 256)
    learning_rate: float | Schedule = 2.3e-3
    buffer_size: int = 100_000
    batch_size: int = 64
    tau: float = 1.0
    train_freq: int = 256
    gradient_steps: int = 128
    target_update_interval: int = 10
    exploration_fraction: float = 0.16
    exploration_final_eps: float = 0.04
    persistence: float = 0.0  # the chance that an exploring step repeats the last action
    max_grad_norm: float | None = 10.0
    cut_returns: bool | None = False  # before an action that is not greedy; None: if states recur
    double: bool = False  # the online network picks the next action, as in Double DQN

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.persistence < 1:
            raise InputError(f"persistence must be in [0, 1), not {self.persistence}.")
        check_number(self.target_update_interval, "target_update_interval", 1)
        check_number(self.max_grad_norm or 0, "max_grad_norm", 0)
        if self.cut_returns not in (True, False, None):
            raise InputError(f"cut_returns must be True, False or None, not {self.cut_returns!r}.")


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(Settings):
    """Settings of DDPG and TD3. `learning_rate` and `weight_decay` are the critic's."""

    loss: Loss = _PENDULUM_LOSS
    net_arch: tuple[int, ...] = (400, 300)
    learning_rate: float | Schedule = 1e-3
    buffer_size: int = 1_000_000
    batch_size: int = 256
    tau: float = 0.005
    train_freq: int = 1
    gradient_steps: int = 1
    actor_learning_rate: float | Schedule = 1e-4
    weight_decay: float = 1e-2
    exploration_noise: float = 0.1  # as a share of the largest action
    late_action: bool = True  # the action, in environment units, enters the critic's second layer
    n_critics: int = 1
    policy_delay: int = 1
    target_policy_noise: float = 0.0
    target_noise_clip: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("n_critics", "policy_delay"):
            check_count(getattr(self, name), name)
        if self.late_action and not self.net_arch:
            raise InputError("late_action needs a hidden layer, but net_arch is empty.")


def _default(family: type, net_arch: Sequence[int] | None) -> Settings:
    layers = (64, 64) if net_arch is None else _widths(net_arch)
    width = max([1, *layers])
    shared: dict[str, Any] = {
        "net_arch": layers,
        # Adam moves every weight by about the rate, so a step moves a wide critic further.
        "learning_rate": _falling(0.024 / math.sqrt(width)),
        "scale_inputs": True,
    }
    if family is DDPGSettings:
        return DDPGSettings(
            loss=ExpectileLoss(0.3),  # lower than DQN's, as the actor seeks out overestimates
            output_scale=5,
            n_steps=5,
            actor_learning_rate=_falling(1e-3),
            weight_decay=0.0,
            policy_delay=2,
            tau=0.01,
            batch_size=128,
            **shared,
        )
    return DQNSettings(
        loss=ExpectileLoss(),
        # From 15 at width 8 to 5 at width 64: a narrow network has few terms to add up.
        output_scale=15 - 10 * min(max(math.log2(width / 8) / 3, 0), 1),
        n_steps=10,
        cut_returns=None,
        max_grad_norm=None,  # clipping would hide the rare large losses
        exploration_fraction=0.1,
        exploration_final_eps=0.02,
        persistence=0.65,
        **shared,
    )


_TD3 = {
    "loss": SquaredLoss(),
    "learning_rate": 3e-4,
    "actor_learning_rate": 3e-4,
    "weight_decay": 0.0,
    "late_action": False,
    "n_critics": 2,
    "policy_delay": 2,
    "target_policy_noise": 0.2,
}

# A baseline is its family's RPI agent with these changes and no others, so it shares every gain.
ALGORITHMS: dict[str, tuple[type, dict[str, Any]]] = {
    "rpi-dqn": (DQNSettings, {}),
    "dqn": (DQNSettings, {"loss": HuberLoss()}),
    "double-dqn": (DQNSettings, {"loss": HuberLoss(), "double": True}),
    "rpi-ddpg": (DDPGSettings, {}),
    "ddpg": (DDPGSettings, {"loss": SquaredLoss()}),
    "td3": (DDPGSettings, _TD3),
}


def check_names(algorithm: str, preset: str, others: Sequence[str] = ()) -> None:
    """Refuse an unknown preset, or an algorithm that is neither off-policy nor among `others`."""
    if algorithm not in (known := [*ALGORITHMS, *others]):
        raise InputError(f"Unknown algorithm {algorithm!r}. Choose from {', '.join(known)}.")
    if preset not in ("default", "paper"):
        raise InputError(f"Unknown preset {preset!r}. Choose from default, paper.")


def settings_for(algorithm: str, preset: str = "default", **changes: Any) -> Settings:
    """Return an algorithm's settings, with `changes` to fields of `DQNSettings` or `DDPGSettings`.

    The algorithm is "rpi-dqn", "dqn", "double-dqn", "rpi-ddpg", "ddpg" or "td3", and the preset is
    "default", or "paper" for the published settings.

    Examples
    --------
    >>> settings_for("rpi-dqn", "paper", net_arch=(8,)).loss
    RPILoss(c=1, lambda1=10, lambda2=2, q_min=1, smoothing=0.0)
    """
    check_names(algorithm, preset)
    family, differences = ALGORITHMS[algorithm]
    base = family() if preset == "paper" else _default(family, changes.get("net_arch"))
    if unknown := changes.keys() - {field.name for field in fields(base)}:
        raise InputError(f"{algorithm} has no setting {', '.join(sorted(unknown))}.")
    return replace(base, **differences | changes)
