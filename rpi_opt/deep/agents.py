"""RPIDQN and RPIDDPG: Stable-Baselines3's DQN and DDPG with the RPI critic."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DDPG, DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule, polyak_update, update_learning_rate
from torch import Tensor

from rpi_opt.deep import policies, targets
from rpi_opt.deep.settings import Settings, settings_for
from rpi_opt.errors import InputError

# The most numbers in the observations of one draw, so that images are not drawn by the gigabyte.
_MOST_DRAWN = 1_000_000
_PACE = {"train_freq", "gradient_steps"}


def library_arguments(parent: type, settings: Settings, given: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that `parent`'s constructor takes, overridden by those `given`."""
    known = inspect.signature(parent).parameters
    arguments = {name: value for name, value in vars(settings).items() if name in known} | given
    network = {"net_arch": list(settings.net_arch)} | (given.get("policy_kwargs") or {})
    return arguments | {"policy_kwargs": network}


def exploration_noise(deviation: float, space: spaces.Space) -> NormalActionNoise:
    """Return Gaussian noise for actions that are scaled to [-1, 1]."""
    zeros = np.zeros(space.shape or ())
    return NormalActionNoise(zeros, zeros + deviation)


class _Agent(OffPolicyAlgorithm):
    """Presets, warm-up scales and replay batches, for both agents."""

    algorithm: ClassVar[str]
    parent: ClassVar[type[OffPolicyAlgorithm]]
    loss: Callable[[Tensor, Tensor], Tensor]
    scale_inputs: bool
    output_scale: float | None
    _calibrated = False
    _unit = 1.0  # of the critic's output
    _fit_loss = False  # only in an agent that version 1 saved before its warm-up ended

    def __init__(
        self,
        policy: Any,
        env: GymEnv | str,
        *,
        preset: str = "default",
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        names = vars(settings_for(self.algorithm, preset))
        ours = {name: kwargs.pop(name) for name in names if name in kwargs}
        if (layers := (kwargs.get("policy_kwargs") or {}).get("net_arch")) is not None:
            # Some defaults depend on the critic's widths.
            ours["net_arch"] = layers.get("qf") if isinstance(layers, dict) else layers
        # The library's own policy classes lack our scales, so they stand for their names.
        policy = {cls: name for name, cls in self.parent.policy_aliases.items()}.get(policy, policy)
        settings = settings_for(self.algorithm, preset, **ours)
        arguments = library_arguments(self.parent, settings, kwargs)
        super().__init__(policy, env, **arguments, _init_setup_model=False)  # type: ignore[call-arg]
        # `load` restores attributes, so the settings that the parent lacks must be attributes too.
        for name in names.keys() - arguments.keys() - {"net_arch"}:
            setattr(self, name, getattr(settings, name))
        # The number of environments that the schedule is for, or None if it is the user's own.
        self._paced_for = None if ours.keys() & _PACE else 1
        if "optimizer_class" not in self.policy_kwargs:
            self.policy_kwargs.setdefault("optimizer_kwargs", {"fused": True})
        if env is not None:
            for space in (self.observation_space, self.action_space):
                if isinstance(space, spaces.Discrete) and space.start:
                    raise InputError(
                        f"Stable-Baselines3 needs {space} to start at 0. Shift it with "
                        "gymnasium.wrappers.TransformAction or TransformObservation."
                    )
            # The library has n-step returns only in its plain buffer.
            special = self.replay_buffer_class or isinstance(self.observation_space, spaces.Dict)
            if "n_steps" not in ours and (special or self.optimize_memory_usage):
                self.n_steps = 1
            self._complete(settings, kwargs)
        if _init_setup_model:
            self._setup_model()
            self._keep_pace()

    @classmethod
    def load(cls, *args: Any, policy_kwargs: Any = None, **kwargs: Any) -> Self:
        """Load an agent as the library does, with the loss and settings that it had."""
        model = super().load(*args, **kwargs)
        stored = model.policy_kwargs  # these also hold our additions
        if stored | (policy_kwargs or {}) != stored:
            raise InputError(f"policy_kwargs {policy_kwargs} differ from the stored {stored}.")
        if "fit_loss" in vars(model):  # version 1, which neither cut returns nor kept pace
            model._fit_loss, model._paced_for = vars(model).pop("fit_loss"), None
            vars(model)["cut_returns"] = kwargs.get("cut_returns", False)
        if kwargs.keys() & _PACE:
            model._paced_for = None
        model._keep_pace()
        return model

    def _keep_pace(self) -> None:
        """Keep the updates for each step taken: the library counts all environments' as one."""
        if self._paced_for not in (None, self.n_envs):
            old: Any = self.train_freq
            steps = old.frequency * self._paced_for
            self.train_freq = old._replace(frequency=(new := max(steps // self.n_envs, 1)))
            self.gradient_steps = math.ceil(self.gradient_steps * new * self.n_envs / steps)
            self._paced_for = self.n_envs

    def _setup_model(self) -> None:
        # On loading, the library takes its own n-step buffer for a custom one, and wrongly warns.
        if self.n_steps > 1 and self.replay_buffer_class is NStepReplayBuffer:
            self.replay_buffer_class = None
        super()._setup_model()

    def _complete(self, settings: Any, given: dict[str, Any]) -> None:
        """Apply the settings that need the environment's spaces, or belong to the policy."""

    def _calibrate(self, buffer: Any, optimizer: torch.optim.Optimizer) -> None:
        """Fix the scales of all networks and targets from the experience so far."""
        size, normalizer = buffer.size(), self._vec_normalize_env
        rewards = buffer._normalize_reward(buffer.rewards[:size], normalizer).ravel()
        unit = float(targets.reward_unit(rewards))
        if self._fit_loss:
            loss: Any = self.loss
            floor = min(float(rewards.mean(dtype=float)), 0) / (1 - self.gamma)
            self.loss = replace(loss, q_min=floor, smoothing=loss.smoothing * unit)
        kinds = policies.InputScale, policies.OutputScale
        scales = [module for module in self.policy.modules() if isinstance(module, kinds)]
        # Weights that were trained elsewhere, as from `set_parameters`, keep their own scales.
        inherited = optimizer.state and not self._n_updates
        fresh = not inherited and all(scale.gain.eq(1).all() for scale in scales)
        for scale in scales:
            if isinstance(scale, policies.OutputScale):
                if fresh and self.output_scale is not None:
                    scale.gain.fill_(self.output_scale * unit)
                self._unit = scale.gain.item()
            elif fresh and self.scale_inputs:
                seen = buffer._normalize_obs(buffer.observations[:size], normalizer)
                gain, offset = targets.input_scaling(seen.reshape(size * buffer.n_envs, -1))
                scale.load_state_dict({"gain": gain, "offset": offset})
        self._calibrated = True

    def _draw(self, buffer: Any, count: int, batch_size: int) -> Iterator[Any]:
        """Yield batches. Small ones from a plain buffer are drawn together, which is quicker."""
        together = count > 1 and type(buffer) in (ReplayBuffer, NStepReplayBuffer)
        if together and count * batch_size * buffer.observations[0, 0].size <= _MOST_DRAWN:
            drawn = buffer.sample(count * batch_size, env=self._vec_normalize_env)
            columns = [[None] * count if part is None else part.split(batch_size) for part in drawn]
            yield from map(type(drawn), *columns)
        else:
            for _ in range(count):
                yield buffer.sample(batch_size, env=self._vec_normalize_env)

    def _batches(self, count: int, batch_size: int, optimizer: Any) -> Iterator[tuple[Any, Tensor]]:
        """Yield replay samples, each with its discounts, which are 0 after termination."""
        buffer: Any = self.replay_buffer
        if not self._calibrated and buffer.size() * buffer.n_envs >= targets.FEWEST_SAMPLES:
            self._calibrate(buffer, optimizer)
        self.policy.set_training_mode(True)
        for batch in self._draw(buffer, count, batch_size):
            discounts = self.gamma if batch.discounts is None else batch.discounts
            self._n_updates += 1
            yield batch, (1 - batch.dones) * discounts
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")


class RPIDQN(_Agent, DQN):
    """DQN whose critic keeps below the expected target, for discrete actions.

    It takes the arguments of Stable-Baselines3's ``DQN``, any field of `DQNSettings`, such as
    ``loss`` or ``net_arch``, and ``preset="paper"`` for the published loss and settings.

    Examples
    --------
    >>> model = RPIDQN("MlpPolicy", "CartPole-v1", net_arch=(16,), seed=0).learn(1000)
    >>> action, _ = model.predict(np.zeros(4), deterministic=True)
    >>> action in model.action_space
    True
    """

    algorithm = "rpi-dqn"
    parent = DQN
    policy_aliases = policies.DQN_POLICIES
    double: bool
    persistence: float
    cut_returns: bool | None
    _drawn = 0  # samples since the returns were last cut
    _last_actions: np.ndarray | None = None

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """ε-greedy, in which an exploring step may repeat the last action."""
        epsilon = 1.0 if self.num_timesteps < learning_starts else self.exploration_rate
        coin = np.random.random(n_envs)  # noqa: NPY002 (the stream that the agent's seed sets)
        actions = np.zeros(n_envs, np.int64)
        if coin.max() >= epsilon:
            with torch.no_grad():
                seen, _ = self.policy.obs_to_tensor(self._last_obs)  # type: ignore[arg-type]
                actions = self.q_net(seen).cpu().numpy().argmax(1)
        for index in np.flatnonzero(coin < epsilon):
            actions[index] = self.action_space.sample()
        if self._last_actions is not None and len(self._last_actions) == n_envs:
            actions = np.where(coin < epsilon * self.persistence, self._last_actions, actions)
        self._last_actions = actions
        return actions, actions

    def _draw(self, buffer: Any, count: int, batch_size: int) -> Iterator[Any]:
        if isinstance(buffer, NStepReplayBuffer) and buffer.handle_timeout_termination:
            if self.cut_returns is None and self._calibrated:
                seen = buffer.observations[: buffer.size()]
                self.cut_returns = targets.states_recur(np.concatenate(seen))
            self._drawn += count * batch_size
            held = buffer.size() * buffer.n_envs
            if self.cut_returns and self._drawn >= targets.DRAWS_PER_CUT * held:
                self._cut(buffer)
                self._drawn = 0
        return super()._draw(buffer, count, batch_size)

    def _cut(self, buffer: Any) -> None:
        """Stop the n-step sums, as a time limit does, before each action that is not greedy now."""
        for rows in np.array_split(range(buffer.size()), -(buffer.size() // -self.batch_size)):
            seen = buffer._normalize_obs(buffer.next_observations[rows], self._vec_normalize_env)
            greedy, _ = self.policy.predict(seen.reshape(-1, *self.observation_space.shape or ()))
            taken = buffer.actions[(rows + 1) % buffer.buffer_size, :, 0]
            strayed = greedy.reshape(taken.shape) != taken
            buffer.timeouts[rows] = np.where(buffer.dones[rows], buffer.timeouts[rows], strayed)
        self.policy.set_training_mode(True)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        optimizer, parameters = self.policy.optimizer, list(self.q_net.parameters())
        self._update_learning_rate(optimizer)
        losses = []
        for batch, discounts in self._batches(gradient_steps, batch_size, optimizer):
            with torch.no_grad():
                next_q = self.q_net_target(batch.next_observations)
                chooser = self.q_net(batch.next_observations) if self.double else None
                target = targets.greedy_target(batch.rewards, discounts, next_q, chooser)
            loss = self.loss(self.q_net(batch.observations).gather(1, batch.actions.long()), target)
            optimizer.zero_grad()
            (loss / targets.loss_unit(self.loss, self._unit)).backward()
            if self.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm)
            optimizer.step()
            losses.append(loss.item())
        self.logger.record("train/loss", np.mean(losses))


class DoubleDQN(RPIDQN):
    """Double DQN with the usual Huber loss: a baseline with `RPIDQN`'s arguments and presets."""

    algorithm = "double-dqn"


class RPIDDPG(_Agent, DDPG):
    """DDPG whose critic keeps below the expected target, for continuous actions.

    It takes the arguments of Stable-Baselines3's ``DDPG``, any field of `DDPGSettings`, and
    ``preset="paper"``. Exploration is Gaussian unless ``action_noise`` is given.

    Examples
    --------
    >>> model = RPIDDPG("MlpPolicy", "Pendulum-v1", net_arch=(32, 32), seed=0).learn(200)
    >>> model.predict(np.zeros(3))[0].shape
    (1,)
    """

    algorithm = "rpi-ddpg"
    parent = DDPG
    policy_aliases = policies.DDPG_POLICIES
    actor_learning_rate: float | Schedule
    weight_decay: float

    def _complete(self, settings: Any, given: dict[str, Any]) -> None:
        if "action_noise" not in given:
            self.action_noise = exploration_noise(settings.exploration_noise, self.action_space)
        if "n_critics" not in (given.get("policy_kwargs") or {}):
            self.policy_kwargs["n_critics"] = settings.n_critics
        if issubclass(self.policy_class, policies.MlpDDPGPolicy):
            self.policy_kwargs.setdefault("late_action", settings.late_action)

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.weight_decay:
            self.critic.optimizer.param_groups[0]["weight_decay"] = self.weight_decay
        # Listed once, since a walk through the layers costs as much as a small update.
        leading = [*self.actor.parameters(), *self.critic.parameters()]
        lagging = [*self.actor_target.parameters(), *self.critic_target.parameters()]
        self._pairs: tuple[Any, Any] = lagging, leading

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_pairs"]

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._update_learning_rate(self.critic.optimizer)
        actor_rate = FloatSchedule(self.actor_learning_rate)(self._current_progress_remaining)
        update_learning_rate(self.actor.optimizer, actor_rate)
        for batch, discounts in self._batches(gradient_steps, batch_size, self.critic.optimizer):
            with torch.no_grad():
                actions = self.actor_target(batch.next_observations)
                if self.target_policy_noise:
                    noise = torch.randn_like(actions) * self.target_policy_noise
                    actions = targets.smoothed(actions, noise, self.target_noise_clip)
                next_qs = self.critic_target(batch.next_observations, actions)
                target = targets.lowest_target(batch.rewards, discounts, next_qs)
            estimates = self.critic(batch.observations, batch.actions)
            loss = torch.stack([self.loss(estimate, target) for estimate in estimates]).sum()
            self.critic.optimizer.zero_grad()
            (loss / targets.loss_unit(self.loss, self._unit)).backward()
            self.critic.optimizer.step()
            self.logger.record_mean("train/critic_loss", loss.item())
            if self._n_updates % self.policy_delay == 0:
                self._improve_actor(batch.observations)

    def _improve_actor(self, observations: Any) -> None:
        """Step the actor up the critic, and move both targets."""
        actor = self.actor.optimizer.param_groups[0]["params"]
        loss = -self.critic.q1_forward(observations, self.actor(observations)).mean()
        self.actor.optimizer.zero_grad()
        loss.backward(inputs=[parameter for parameter in actor if parameter.requires_grad])
        self.actor.optimizer.step()
        self.logger.record_mean("train/actor_loss", loss.item())
        with torch.no_grad():
            torch._foreach_lerp_(*self._pairs, self.tau)
        polyak_update(self.critic_batch_norm_stats, self.critic_batch_norm_stats_target, 1.0)
        polyak_update(self.actor_batch_norm_stats, self.actor_batch_norm_stats_target, 1.0)
