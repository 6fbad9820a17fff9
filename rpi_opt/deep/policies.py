"""Stable-Baselines3's policies, with scaled inputs and outputs and the paper's DDPG critic."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy, ContinuousCritic
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn import policies as dqn
from stable_baselines3.td3 import policies as td3
from torch import Tensor, nn


class Rescale(nn.Module):
    """A fixed ``gain * x + offset``, held in buffers so that it is saved with the weights."""

    gain: Tensor
    offset: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(size))
        self.register_buffer("offset", torch.zeros(size))

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.offset, values, self.gain)


class InputScale(Rescale):
    """Standardises observations."""


class OutputScale(Rescale):
    """Gives a critic's output its unit."""


def _input_scale(network: BaseModel) -> list[nn.Module]:
    """Only plain real observations are scaled: a rare one-hot state would get a huge gain."""
    space, extractor = network.observation_space, network.features_extractor
    plain = isinstance(space, spaces.Box) and not is_image_space(space)
    return (
        [InputScale(extractor.features_dim)]
        if plain and type(extractor) is FlattenExtractor
        else []
    )


class _LazyMode(BasePolicy):
    """The library sets the mode at every step, and visiting every layer costs a tenth of a run."""

    def set_training_mode(self, mode: bool) -> None:
        if mode != self.training:
            super().set_training_mode(mode)


class ScaledQNetwork(dqn.QNetwork):
    """DQN's network, between two fixed scales."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.q_net = nn.Sequential(*_input_scale(self), *self.q_net, OutputScale(1))


class ScaledActor(td3.Actor):
    """TD3's actor, after a fixed scale."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.mu = nn.Sequential(*_input_scale(self), *self.mu)


class MlpDQNPolicy(_LazyMode, dqn.DQNPolicy):
    """DQN's policy, between two fixed scales."""

    def make_q_net(self) -> dqn.QNetwork:
        return ScaledQNetwork(**self._update_features_extractor(self.net_args)).to(self.device)


class _ActionValue(nn.Module):
    """One critic: `before` sees the observation alone, and `after` the action too."""

    def __init__(self, critic: ContinuousCritic, layers: nn.Sequential, late_action: bool) -> None:
        super().__init__()
        space: Any = critic.action_space
        self.widths = [critic.features_extractor.features_dim, space.shape[0]]
        self.units = Rescale(self.widths[1])
        before = _input_scale(critic)
        after: list[Any] = list(layers)
        if late_action:
            first, activation, second, *rest = after
            before += [nn.Linear(self.widths[0], first.out_features), activation]
            after = [nn.Linear(second.in_features + self.widths[1], second.out_features), *rest]
            self.units.gain.copy_(torch.tensor(space.high - space.low) / 2)
            self.units.offset.copy_(torch.tensor(space.high + space.low) / 2)
        self.before, self.after = nn.Sequential(*before), nn.Sequential(*after, OutputScale(1))

    def forward(self, joined: Tensor) -> Tensor:
        features, actions = joined.split(self.widths, dim=1)
        return self.after(torch.cat([self.before(features), self.units(actions)], dim=1))


class MlpDDPGPolicy(_LazyMode, td3.TD3Policy):
    """TD3's policy between fixed scales, whose critic can take the action at its second layer."""

    def __init__(self, *args: Any, late_action: bool = True, **kwargs: Any) -> None:
        self.late_action = late_action
        super().__init__(*args, **kwargs)

    def make_actor(self, features_extractor: Any = None) -> td3.Actor:
        arguments = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return ScaledActor(**arguments).to(self.device)

    def make_critic(self, features_extractor: Any = None) -> ContinuousCritic:
        critic: Any = super().make_critic(features_extractor)
        for index, layers in enumerate(critic.q_networks):
            critic.q_networks[index] = _ActionValue(critic, layers, self.late_action)
            critic.add_module(f"qf{index}", critic.q_networks[index])
        return critic.to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"late_action": self.late_action}


class CnnDQNPolicy(MlpDQNPolicy, dqn.CnnPolicy):
    """For images."""


class MultiInputDQNPolicy(MlpDQNPolicy, dqn.MultiInputPolicy):
    """For dictionaries of observations."""


class CnnDDPGPolicy(MlpDDPGPolicy, td3.CnnPolicy):
    """For images."""


class MultiInputDDPGPolicy(MlpDDPGPolicy, td3.MultiInputPolicy):
    """For dictionaries of observations."""


DQN_POLICIES: dict[str, type[BasePolicy]] = {
    "MlpPolicy": MlpDQNPolicy,
    "CnnPolicy": CnnDQNPolicy,
    "MultiInputPolicy": MultiInputDQNPolicy,
}
DDPG_POLICIES: dict[str, type[BasePolicy]] = {
    "MlpPolicy": MlpDDPGPolicy,
    "CnnPolicy": CnnDDPGPolicy,
    "MultiInputPolicy": MultiInputDDPGPolicy,
}
