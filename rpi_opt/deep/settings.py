"""Every algorithm's settings, written once for the agents and the stacked trainer.

The classes' own values are the paper's. Names are Stable-Baselines3's wherever it has one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from stable_baselines3.common.utils import LinearSchedule

from rpi_opt.arrays import check_count, check_number
from rpi_opt.deep.loss import HuberLoss, Loss, RPILoss, SquaredLoss
from rpi_opt.errors import InputError

_CARTPOLE_LOSS = RPILoss(c=1, lambda1=10, lambda2=2, q_min=1)
_PENDULUM_LOSS = RPILoss(c=2, lambda1=10, lambda2=2, q_min=1)

RATES = ("learning_rate", "actor_learning_rate")  # the agents also take schedules for these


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
    learning_rate: float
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
    fit_loss: bool = False  # let the warm-up's rewards scale an RPILoss's smoothing, and floor it

    def __post_init__(self) -> None:
        _widths(self.net_arch)
        for name in ("n_steps", "batch_size"):
            check_count(getattr(self, name), name)
        for name in ("gamma", "tau"):
            check_number(getattr(self, name), name, 0, 1)
        check_number(self.buffer_size, "buffer_size", 1)
        for name in RATES:
            if not callable(rate := getattr(self, name, 0)):
                check_number(rate, name, 0)
        if self.output_scale is not None and not 0 < self.output_scale < math.inf:
            raise InputError(f"output_scale must be positive or None, not {self.output_scale}.")
        if self.fit_loss and not (isinstance(self.loss, RPILoss) and self.loss.q_min is None):
            raise InputError(f"fit_loss needs an RPILoss with no q_min, not {self.loss}.")
        if self.fit_loss and self.gamma >= 1:
            raise InputError(f"With gamma={self.gamma} there is no floor. Pass fit_loss=False.")


@dataclass(frozen=True, kw_only=True)
class DQNSettings(Settings):
    """Settings of the DQN family."""

    loss: Loss = _CARTPOLE_LOSS
    net_arch: tuple[int, ...] = (256, 256)
    learning_rate: float = 2.3e-3
    buffer_size: int = 100_000
    batch_size: int = 64
    tau: float = 1.0
    train_freq: int = 256
    gradient_steps: int = 128
    target_update_interval: int = 10
    exploration_fraction: float = 0.16
    exploration_final_eps: float = 0.04
    persistence: float = 0.0  # the chance that an exploring step repeats the last action
    max_grad_norm: float = 10.0
    double: bool = False  # the online network picks the next action, as in Double DQN

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.persistence < 1:
            raise InputError(f"persistence must be in [0, 1), not {self.persistence}.")
        check_number(self.target_update_interval, "target_update_interval", 1)


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(Settings):
    """Settings of DDPG and TD3. `learning_rate` and `weight_decay` are the critic's."""

    loss: Loss = _PENDULUM_LOSS
    net_arch: tuple[int, ...] = (400, 300)
    learning_rate: float = 1e-3
    buffer_size: int = 1_000_000
    batch_size: int = 256
    tau: float = 0.005
    train_freq: int = 1
    gradient_steps: int = 1
    actor_learning_rate: float = 1e-4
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


def _paper(family: str, net_arch: Sequence[int] | None) -> Settings:
    return DQNSettings() if family == "dqn" else DDPGSettings()


def _default(family: str, net_arch: Sequence[int] | None) -> Settings:
    layers = (64, 64) if net_arch is None else _widths(net_arch)
    width = max([1, *layers])
    shared: dict[str, Any] = {
        "net_arch": layers,
        # Adam moves every weight by about the rate, so a step moves a wide critic further.
        "learning_rate": 0.024 / math.sqrt(width),
        "fit_loss": True,
        "scale_inputs": True,
    }
    if family == "ddpg":
        return DDPGSettings(
            loss=RPILoss(c=2.75, smoothing=10),
            output_scale=5,
            n_steps=5,
            actor_learning_rate=1e-3,
            weight_decay=0.0,
            **shared,
        )
    # From 0 at width 8 to 1 at width 64. A narrow network needs more pessimism to guard against
    # its errors, and a larger unit, as it has few terms to add up.
    wide = min(max(math.log2(width / 8) / 3, 0), 1)
    return DQNSettings(
        loss=RPILoss(c=2.5 + 1.25 * wide, smoothing=10),
        output_scale=15 - 10 * wide,
        n_steps=10,
        exploration_fraction=0.1,
        exploration_final_eps=0.02,
        persistence=0.65,
        **shared,
    )


_PRESETS = {"default": _default, "paper": _paper}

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
ALGORITHMS: dict[str, tuple[str, dict[str, Any]]] = {
    "rpi-dqn": ("dqn", {}),
    "dqn": ("dqn", {"loss": HuberLoss()}),
    "double-dqn": ("dqn", {"loss": HuberLoss(), "double": True}),
    "rpi-ddpg": ("ddpg", {}),
    "ddpg": ("ddpg", {"loss": SquaredLoss()}),
    "td3": ("ddpg", _TD3),
}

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


def check_names(algorithm: str, preset: str, others: Sequence[str] = ()) -> None:
    """Refuse an unknown preset, or an algorithm that is neither off-policy nor among `others`."""
    for kind, name, known in (
        ("algorithm", algorithm, [*ALGORITHMS, *others]),
        ("preset", preset, [*_PRESETS]),
    ):
        if name not in known:
            raise InputError(f"Unknown {kind} {name!r}. Choose from {', '.join(known)}.")


def settings_for(algorithm: str, preset: str = "default", **changes: Any) -> Settings:
    """Return an algorithm's settings.

    Parameters
    ----------
    algorithm
        ``"rpi-dqn"``, ``"dqn"``, ``"double-dqn"``, ``"rpi-ddpg"``, ``"ddpg"`` or ``"td3"``.
    preset
        ``"default"``, or ``"paper"`` for the published settings.
    **changes
        Fields of `DQNSettings` or `DDPGSettings` to replace.

    Examples
    --------
    >>> settings_for("rpi-dqn", "paper", net_arch=(8,)).loss
    RPILoss(c=1, lambda1=10, lambda2=2, q_min=1, smoothing=0.0)
    """
    check_names(algorithm, preset)
    family, differences = ALGORITHMS[algorithm]
    base = _PRESETS[preset](family, changes.get("net_arch"))
    if unknown := changes.keys() - {field.name for field in fields(base)}:
        raise InputError(f"{algorithm} has no setting {', '.join(sorted(unknown))}.")
    changes = differences | changes
    if "loss" in changes:  # a loss that is given is used as it is
        changes.setdefault("fit_loss", False)
    return replace(base, **changes)
