"""The stacked updates against Stable-Baselines3 agents, from the same weights and batches."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.logger import Logger
from torch import nn

from rpi_opt.deep import make_agent, settings_for
from rpi_opt.deep.stacked.replay import Batch, Replay
from rpi_opt.deep.stacked.trainer import make_learner

WARM_UP = 300
SEEDS = (0, 1)


def lopsided_pendulum():
    """Two action components, with bounds that are neither equal nor centred."""
    space = gym.spaces.Box(np.float32([-1, 0]), np.float32([3, 1]))
    return gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda a: a[:1] - a[1:], space)


def warmed_up(algorithm, preset, env, net_arch, seed, **kwargs):
    agent = make_agent(algorithm, env, preset, net_arch, seed=seed, train_freq=WARM_UP, **kwargs)
    agent.set_logger(Logger(None, []))
    return agent.learn(WARM_UP)


def pairs(agent, learner):
    """Each torch network of the agent, with the stack that stands for it."""
    if hasattr(learner, "q_net"):
        return [(agent.q_net, learner.q_net), (agent.q_net_target, learner.q_net_target)]
    return [
        (agent.actor, learner.actor),
        (agent.actor_target, learner.actor_target),
        *zip(agent.critic.q_networks, learner.critics, strict=True),
        *zip(agent.critic_target.q_networks, learner.critic_targets, strict=True),
    ]


def tensors(agent, learner, seed):
    for module, stack in pairs(agent, learner):
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        assert len(layers) == len(stack.weights)
        for index, layer in enumerate(layers):
            width = stack.weights[index].shape[2]
            yield layer.weight.data[:, :width], stack.weights[index][seed]
            yield layer.bias.data, stack.biases[index][seed, :, 0]
            if index == stack.action_layer:
                yield layer.weight.data[:, width:], stack.action_weights[seed]


def stacked(samples, learner):
    def columns(sample):
        discounts = learner.settings.gamma if sample.discounts is None else sample.discounts
        actions = sample.actions
        if hasattr(learner, "q_net"):
            actions = nn.functional.one_hot(actions[:, 0].long(), learner.n_actions)
        discounts = (1 - sample.dones) * discounts
        return sample.observations, actions, sample.rewards, discounts, sample.next_observations

    parts = zip(*map(columns, samples), strict=True)
    return Batch(*(torch.stack(part).float().mT.contiguous() for part in parts))


@pytest.mark.parametrize("preset", ["paper", "default"])
@pytest.mark.parametrize(
    ("algorithm", "env", "net_arch"),
    [
        ("rpi-dqn", "CartPole-v1", (16,)),
        ("dqn", "CartPole-v1", (16, 8)),
        ("double-dqn", "Acrobot-v1", (16, 8)),
        ("rpi-ddpg", "InvertedPendulum-v5", (16, 8)),
        ("ddpg", lopsided_pendulum, (16, 8, 8)),
        ("td3", lopsided_pendulum, (16, 8)),
    ],
)
def test_updates_equal_the_agents(algorithm, env, net_arch, preset):
    agents = [warmed_up(algorithm, preset, env, net_arch, seed) for seed in SEEDS]
    settings = settings_for(algorithm, preset, net_arch=net_arch)
    streams = [np.random.default_rng(seed) for seed in SEEDS]
    learner = make_learner(streams, settings, agents[0].env)
    buffers = [agent.replay_buffer for agent in agents]
    learner.calibrate(
        np.hstack([buffer.observations[:WARM_UP] for buffer in buffers]),
        np.hstack([buffer.rewards[:WARM_UP] for buffer in buffers]),
    )
    for adam in learner.adams:
        adam.progress_remaining = 0.5
    for seed, agent in enumerate(agents):
        agent._current_progress_remaining = 0.5
        for theirs, ours in tensors(agent, learner, seed):
            theirs.add_(0.05 * torch.randn_like(theirs))  # so that targets differ from their nets
            ours.copy_(theirs)
    trained = pairs(agents[0], learner)[0][1].parameters
    start = trained.clone()

    for update in range(6):
        samples = [type(buffer).sample(buffer, settings.batch_size) for buffer in buffers]
        torch.manual_seed(update)
        noise = torch.randn(settings.batch_size, learner.n_actions).T.flatten()
        learner.target_noise = itertools.repeat(noise.repeat(len(SEEDS), 1).numpy())
        learner.update(stacked(samples, learner))
        for agent, sample in zip(agents, samples, strict=True):
            agent.replay_buffer.sample = lambda *_, sample=sample, **__: sample
            torch.manual_seed(update)
            agent.train(1, settings.batch_size)

    assert (trained - start).abs().max() > 2e-4
    for seed, agent in enumerate(agents):
        for theirs, ours in tensors(agent, learner, seed):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=3e-6)
        seen = buffers[seed].observations[:5, 0]
        actions = learner.act(np.tile(seen, (len(SEEDS), 1)))[5 * seed : 5 * seed + 5]
        np.testing.assert_allclose(actions, agent.predict(seen, deterministic=True)[0], atol=1e-4)


@pytest.mark.parametrize("n_steps", [2, 7])
@pytest.mark.parametrize(("draw_every", "cut"), [(1, False), (64, False), (64, True)])
def test_n_step_transitions_equal_the_agents(n_steps, draw_every, cut, monkeypatch):
    def env():
        short = gym.make("CartPole-v1", max_episode_steps=18)
        return gym.wrappers.TransformReward(short, lambda _: short.unwrapped.state[0])

    agent = warmed_up("rpi-dqn", "default", env, (4,), 0, n_steps=n_steps)
    theirs = agent.replay_buffer
    assert 0 < theirs.timeouts.sum() < theirs.dones.sum()
    settings = settings_for("rpi-dqn", n_steps=n_steps)
    ours = Replay([np.random.default_rng(0)], settings, WARM_UP, 4, 2)
    for t in range(WARM_UP):
        ends = theirs.dones[t] > theirs.timeouts[t], theirs.timeouts[t] > 0
        outcome = theirs.next_observations[t], theirs.rewards[t], *ends
        ours.add(theirs.observations[t], np.eye(2)[theirs.actions[t, 0]], outcome)
        if t % draw_every == 0:
            ours.sample()
    if cut:
        monkeypatch.setattr("rpi_opt.deep.stacked.replay._SLICE", 70)
        for _ in range(2):  # the second policy's cuts replace the first's
            for weights in agent.q_net.parameters():
                weights.data.normal_()
            agent._cut(theirs)
            ours.cut(lambda seen: agent.policy.predict(seen[0])[0], np.array([True]))
        assert theirs.timeouts.sum() > 2 * theirs.dones.sum()

    expected = theirs._get_samples(np.arange(WARM_UP))
    batch = Batch(*(part[0].T for part in ours.at(np.arange(WARM_UP)[None])))
    torch.testing.assert_close(batch.rewards, expected.rewards)
    torch.testing.assert_close(batch.discounts, expected.discounts * (1 - expected.dones))
    torch.testing.assert_close(batch.next_observations, expected.next_observations)


def test_draws_come_from_the_last_buffer_size_steps():
    settings = settings_for("rpi-dqn", buffer_size=10, batch_size=500)
    replay = Replay([np.random.default_rng(0)], settings, 30, 1, 1)
    for step in range(30):
        replay.add(step, 0, (step + 1, 0, False, False))
    assert replay.sample().observations.unique().tolist() == list(range(20, 30))
