"""The DQN and DDPG updates on stacks. Each mirrors the `train` method of its agent.

A learner's `act` and `estimate` give greedy actions and their values. `explore` gives the actions
after `step` of `steps`, as the environments and as the replay take them. Arrays have one row for
each environment, seed after seed.
"""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor

from rpi_opt.deep import targets
from rpi_opt.deep.settings import DDPGSettings, DQNSettings, Settings
from rpi_opt.deep.stacked.networks import Adam, Networks
from rpi_opt.deep.stacked.replay import Batch, Streams, draws


class _Scales:
    """Each seed's scales for its inputs and its critic's output."""

    def __init__(self, streams: Streams, settings: Settings) -> None:
        self.settings, self.n_seeds = settings, len(streams)
        self._scaling: tuple[Tensor, Tensor] | None = None
        self._unit: Tensor | None = None
        self._per_sample = self._per_loss = torch.tensor(1 / settings.batch_size)

    def calibrate(self, observations: np.ndarray, rewards: np.ndarray) -> None:
        """Fix each seed's scales from its warm-up: (steps, seeds, inputs) and (steps, seeds)."""
        if self.settings.scale_inputs:
            gain, offset = targets.input_scaling(observations)
            self._scaling = gain[..., None], offset[..., None]
        reward = targets.reward_unit(rewards)[:, None, None]
        if self.settings.output_scale is not None:
            self._unit = self.settings.output_scale * reward
            self._per_sample = self._unit / self.settings.batch_size
            self._per_loss = self._per_sample / targets.loss_unit(self.settings.loss, self._unit)

    def _slope(self, q_values: Tensor, target: Tensor) -> Tensor:
        """The derivative of the batch's loss in the critic's raw outputs."""
        return self.settings.loss.slope(q_values, target).mul_(self._per_loss)

    def _scaled(self, observations: Tensor) -> Tensor:
        if self._scaling is None:
            return observations
        gain, offset = self._scaling
        return (observations * gain).add_(offset)

    def _inputs(self, observations: np.ndarray) -> Tensor:
        by_seed = observations.reshape(self.n_seeds, -1, observations.shape[-1]).mT
        return self._scaled(torch.from_numpy(np.ascontiguousarray(by_seed, np.float32)))

    def _in_units(self, outputs: Tensor) -> Tensor:
        return outputs if self._unit is None else outputs.mul_(self._unit)


class DQNLearner(_Scales):
    """DQN, Double DQN and RPIDQN."""

    settings: DQNSettings

    def __init__(
        self, streams: Streams, settings: DQNSettings, n_inputs: int, space: spaces.Discrete
    ) -> None:
        super().__init__(streams, settings)
        self.n_actions = int(space.n)
        self.q_net = Networks(streams, [n_inputs, *settings.net_arch, self.n_actions])
        self.q_net_target = self.q_net.clone()
        self.adams = [Adam(self.q_net, settings.learning_rate, max_norm=settings.max_grad_norm)]
        final, fraction = settings.exploration_final_eps, settings.exploration_fraction
        self._epsilon = LinearSchedule(1.0, final, fraction)
        self._uniform = draws(streams, np.random.Generator.random, 2)
        self._last = np.zeros(len(streams), np.int64)
        self._one_hot = np.eye(self.n_actions, dtype=np.float32)

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self.q_net(self._inputs(observations)).numpy().argmax(1).ravel()

    def estimate(self, observations: np.ndarray) -> np.ndarray:
        return self._in_units(self.q_net(self._inputs(observations))).amax(1).numpy().ravel()

    def explore(
        self, observations: np.ndarray, step: int, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        settings = self.settings
        if (step + 1) % settings.target_update_interval == 0:
            self.q_net_target.parameters.lerp_(self.q_net.parameters, settings.tau)
        coin, pick = next(self._uniform).T
        actions, epsilon = (pick * self.n_actions).astype(np.int64), 1.0
        if step >= settings.learning_starts:
            epsilon = self._epsilon(1 - step / steps)
            actions = np.where(coin < epsilon, actions, self.act(observations))
        if settings.persistence and step:
            actions = np.where(coin < epsilon * settings.persistence, self._last, actions)
        self._last = actions
        return actions, self._one_hot[actions]

    def update(self, batch: Batch) -> None:
        following = self._scaled(batch.next_observations)
        next_q = self._in_units(self.q_net_target(following))
        chooser = self.q_net(following) if self.settings.double else None
        target = targets.greedy_target(batch.rewards, batch.discounts, next_q, chooser)
        q_values = self._in_units(self.q_net(self._scaled(batch.observations)))
        self.adams[0].step(self._slope(q_values, target).mul_(batch.actions))


class DDPGLearner(_Scales):
    """DDPG, TD3 and RPIDDPG."""

    settings: DDPGSettings

    def __init__(
        self, streams: Streams, settings: DDPGSettings, n_inputs: int, space: spaces.Box
    ) -> None:
        super().__init__(streams, settings)
        self.n_actions = space.shape[0]
        self._centre, self._radius = (space.high + space.low) / 2, (space.high - space.low) / 2
        self._action_gain, self._action_offset = (
            torch.tensor(array).float()[:, None] for array in (self._radius, self._centre)
        )
        hidden = [n_inputs, *settings.net_arch]
        self.actor = Networks(streams, [*hidden, self.n_actions])
        self.critics = [
            Networks(streams, [*hidden, 1], self.n_actions, int(settings.late_action))
            for _ in range(settings.n_critics)
        ]
        self.actor_target = self.actor.clone()
        self.critic_targets = [critic.clone() for critic in self.critics]
        self.adams = [Adam(q, settings.learning_rate, settings.weight_decay) for q in self.critics]
        self.adams.append(Adam(self.actor, settings.actor_learning_rate))
        normal = np.random.Generator.standard_normal
        self._uniform = draws(streams, np.random.Generator.random, self.n_actions)
        self._normal = draws(streams, normal, self.n_actions)
        self.target_noise = draws(streams, normal, self.n_actions * settings.batch_size)
        self._updates = 0

    def _q(self, critic: Networks, inputs: Tensor, actions: Tensor) -> Tensor:
        if self.settings.late_action:
            actions = (actions * self._action_gain).add_(self._action_offset)
        return self._in_units(critic(inputs, actions))

    def _unit_actions(self, observations: np.ndarray) -> np.ndarray:
        actions = self.actor(self._inputs(observations)).tanh_().numpy()
        return actions.mT.reshape(-1, self.n_actions)

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self._centre + self._radius * self._unit_actions(observations)

    def estimate(self, observations: np.ndarray) -> np.ndarray:
        inputs = self._inputs(observations)
        return self._q(self.critics[0], inputs, self.actor(inputs).tanh_()).numpy().flatten()

    def explore(
        self, observations: np.ndarray, step: int, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if step < self.settings.learning_starts:
            actions = 2 * next(self._uniform) - 1
        else:
            actions = self._unit_actions(observations)
        actions = (actions + self.settings.exploration_noise * next(self._normal)).clip(-1, 1)
        return self._centre + self._radius * actions, actions

    def update(self, batch: Batch) -> None:
        settings = self.settings
        inputs, following = self._scaled(batch.observations), self._scaled(batch.next_observations)
        next_actions = self.actor_target(following).tanh_()
        if settings.target_policy_noise:
            noise = torch.from_numpy(next(self.target_noise)).float().view_as(next_actions)
            next_actions = targets.smoothed(
                next_actions, noise * settings.target_policy_noise, settings.target_noise_clip
            )
        next_qs = [self._q(critic, following, next_actions) for critic in self.critic_targets]
        target = targets.lowest_target(batch.rewards, batch.discounts, next_qs)
        for critic, adam in zip(self.critics, self.adams[:-1], strict=True):
            adam.step(self._slope(self._q(critic, inputs, batch.actions), target))

        self._updates += 1
        if self._updates % settings.policy_delay == 0:
            self._improve_actor(inputs)
            self.actor_target.parameters.lerp_(self.actor.parameters, settings.tau)
            for lagging, critic in zip(self.critic_targets, self.critics, strict=True):
                lagging.parameters.lerp_(critic.parameters, settings.tau)

    def _improve_actor(self, inputs: Tensor) -> None:
        actions = self.actor(inputs).tanh_()
        q_values = self._q(self.critics[0], inputs, actions)
        slope = self.critics[0].action_gradient(q_values.copy_(-self._per_sample))
        if self.settings.late_action:
            slope.mul_(self._action_gain)
        self.adams[-1].step(slope.addcmul_(slope, actions.square(), value=-1))


Learner = DQNLearner | DDPGLearner
