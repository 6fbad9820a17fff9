from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv, SimpleMultiObsEnv
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

from rpi_opt.deep import RPIDDPG, RPIDQN, DoubleDQN, RPILoss, evaluate, make_agent, settings_for
from rpi_opt.deep.targets import greedy_target, input_scaling
from rpi_opt.errors import InputError

SHORT = {"learning_starts": 100, "train_freq": 60, "gradient_steps": 4, "net_arch": (8, 8)}
agents = pytest.mark.parametrize(
    ("agent", "env"),
    [(RPIDQN, "CartPole-v1"), (DoubleDQN, "Acrobot-v1"), (RPIDDPG, "Pendulum-v1")],
)


def weights(model):
    return torch.cat([value.flatten() for value in model.policy.state_dict().values()])


@agents
@pytest.mark.parametrize("preset", ["paper", "default"])
def test_save_and_load_keep_weights_scales_and_settings(agent, env, preset, tmp_path):
    model = agent("MlpPolicy", env, preset=preset, seed=0, device="cpu", **SHORT).learn(120)
    model.save(tmp_path / "agent")
    model.policy.save(tmp_path / "policy")
    loaded = agent.load(tmp_path / "agent", env=gym.make(env), device="cpu")
    for name in vars(settings_for(agent.algorithm)).keys() - {"net_arch"}:
        assert repr(getattr(loaded, name)) == repr(getattr(model, name)), name
    assert torch.equal(weights(loaded), weights(model))
    seen = model.replay_buffer.observations[:50, 0]
    policy = type(model.policy).load(tmp_path / "policy", device="cpu")
    for other in (policy, agent.load(tmp_path / "agent", device="cpu")):
        np.testing.assert_array_equal(
            other.predict(seen, deterministic=True)[0], model.predict(seen, deterministic=True)[0]
        )

    loaded.learn(120, reset_num_timesteps=False)
    assert not torch.equal(weights(loaded), weights(model))
    assert all(map(torch.equal, loaded.policy.buffers(), model.policy.buffers()))
    assert loaded.loss == model.loss


@agents
def test_the_seed_decides_the_run(agent, env):
    first, again, other = (
        weights(agent("MlpPolicy", env, seed=seed, device="cpu", **SHORT).learn(180))
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@agents
def test_normalised_vector_environments_and_logging(agent, env, tmp_path):
    model = agent("MlpPolicy", VecNormalize(make_vec_env(env, 3)), seed=0, **SHORT)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(360).logger.dump()
    assert model._n_updates == 8
    assert "loss" in (tmp_path / "progress.csv").read_text().splitlines()[0]


@pytest.mark.parametrize(("agent", "discrete"), [(RPIDQN, True), (RPIDDPG, False)])
@pytest.mark.parametrize("policy", ["CnnPolicy", "MultiInputPolicy"])
def test_images_and_dictionaries(agent, discrete, policy):
    if policy == "CnnPolicy":
        env = FakeImageEnv(screen_height=36, screen_width=36, discrete=discrete)
    else:
        env = SimpleMultiObsEnv(discrete_actions=discrete)
    options = SHORT | {"buffer_size": 200, "batch_size": 4, "gradient_steps": 1}
    model = agent(policy, env, seed=0, **options)
    before = weights(model)
    after = weights(model.learn(120))
    assert after.isfinite().all()
    assert not torch.equal(before, after)


def test_the_papers_ddpg():
    model = RPIDDPG("MlpPolicy", "InvertedPendulum-v5", preset="paper", device="cpu", **SHORT)
    model.learn(120)
    (actor,), (critic,) = model.actor.optimizer.param_groups, model.critic.optimizer.param_groups
    assert (actor["lr"], actor["weight_decay"]) == (1e-4, 0)
    assert (critic["lr"], critic["weight_decay"]) == (1e-3, 1e-2)
    assert model.loss == RPILoss(2, 10, 2, 1)
    assert model.action_noise._sigma.tolist() == [0.1]
    w1, b1, w2, b2, w3, b3 = model.critic.parameters()
    seen, action = torch.randn(5, 4), torch.rand(5, 1)
    joined = torch.cat([(seen @ w1.T + b1).relu(), 3 * action], dim=1)
    expected = (joined @ w2.T + b2).relu() @ w3.T + b3
    torch.testing.assert_close(model.critic(seen, action)[0], expected)


def test_double_dqn_lets_one_network_choose_and_the_other_value():
    reward, discount = torch.tensor([[1.0]]), torch.tensor([[0.5]])
    values, chooser = torch.tensor([[10.0, 4.0]]), torch.tensor([[0.0, 1.0]])
    assert greedy_target(reward, discount, values).item() == 6
    assert greedy_target(reward, discount, values, chooser).item() == 3


@pytest.mark.parametrize(
    ("agent", "env", "n_envs", "steps", "updates"),
    [
        (RPIDQN, "CartPole-v1", 1, 256, 128),
        (RPIDQN, "CartPole-v1", 8, 256, 128),
        (RPIDQN, "CartPole-v1", 3, 255, 128),
        (RPIDDPG, "Pendulum-v1", 4, 4, 4),
    ],
)
def test_more_environments_keep_the_updates_for_each_step(
    agent, env, n_envs, steps, updates, tmp_path
):
    envs, options = make_vec_env(env, n_envs), {"net_arch": (4, 4), "buffer_size": 99}
    agent("MlpPolicy", make_vec_env(env, 2), **options).save(tmp_path / "two")
    for model in agent("MlpPolicy", envs, **options), agent.load(tmp_path / "two", envs):
        assert (model.train_freq.frequency * n_envs, model.gradient_steps) == (steps, updates)
    assert agent("MlpPolicy", envs, gradient_steps=3, **options).gradient_steps == 3
    assert agent.load(tmp_path / "two", envs, gradient_steps=3).gradient_steps == 3


@pytest.mark.parametrize(("env", "cut"), [("FrozenLake-v1", True), ("CartPole-v1", False)])
def test_returns_are_cut_where_states_recur(env, cut):
    model = RPIDQN("MlpPolicy", env, seed=0, **SHORT | {"gradient_steps": 8}).learn(120)
    assert model.cut_returns is cut
    assert model.replay_buffer.timeouts.any() == cut


@pytest.mark.parametrize("unit", [2.0**-19, 2.0**40])
def test_the_rewards_unit_does_not_change_the_run(unit):
    def trained(unit):
        env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: unit * reward)
        model = RPIDQN("MlpPolicy", env, seed=0, **SHORT).learn(120)
        return torch.nn.utils.parameters_to_vector(model.q_net.parameters())

    torch.testing.assert_close(trained(unit), trained(1))


def test_flags_among_the_observations_are_not_scaled():
    gain, offset = input_scaling(np.array([[0, 2], [0, 6], [0, 2], [1, 6]]))
    assert (gain.tolist(), offset.tolist()) == ([1, 0.5], [0, -2])


@pytest.mark.parametrize(("agent", "env"), [(RPIDQN, "CartPole-v1"), (RPIDDPG, "Pendulum-v1")])
@pytest.mark.parametrize("preset", ["paper", "default"])
def test_weights_from_elsewhere_keep_their_scales(agent, env, preset):
    trained = agent("MlpPolicy", env, preset=preset, seed=0, **SHORT).learn(120)
    model = agent("MlpPolicy", env, seed=1, **SHORT)
    model.set_parameters(trained.get_parameters())
    assert all(map(torch.equal, model.learn(120).policy.buffers(), trained.policy.buffers()))


@pytest.mark.parametrize(
    ("agent", "env", "part"), [(RPIDQN, "CartPole-v1", "q_net"), (RPIDDPG, "Pendulum-v1", "actor")]
)
def test_a_network_loads_alone_and_an_agent_with_its_policy_kwargs(agent, env, part, tmp_path):
    given = {"activation_fn": torch.nn.Tanh}
    model = agent("MlpPolicy", env, policy_kwargs=given, device="cpu", **SHORT).learn(120)
    network, seen = getattr(model, part), torch.randn(5, *model.observation_space.shape)
    network.save(tmp_path / "part")
    assert torch.equal(type(network).load(tmp_path / "part", "cpu")(seen), network(seen))

    model.save(tmp_path / "agent")
    loaded = agent.load(tmp_path / "agent", device="cpu", policy_kwargs=given)
    assert torch.equal(weights(loaded), weights(model))
    with pytest.raises(InputError, match="differ from the stored"):
        agent.load(tmp_path / "agent", policy_kwargs={"activation_fn": torch.nn.ReLU})


def test_actions_that_do_not_start_at_zero_are_refused():
    shifted = gym.spaces.Discrete(2, start=-1)
    env = gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda move: move + 1, shifted)
    with pytest.raises(InputError, match="start at 0"):
        RPIDQN("MlpPolicy", env)


@pytest.mark.parametrize("persistence", [0, 0.6])
def test_exploration_repeats_actions(persistence):
    model = RPIDQN("MlpPolicy", "CartPole-v1", persistence=persistence, seed=0).learn(768)
    repeats = np.diff(model.replay_buffer.actions[:768].ravel()) == 0
    assert repeats.mean() == pytest.approx((1 + persistence) / 2, abs=0.05)


def test_policy_kwargs_and_net_arch_are_the_same_thing():
    one = RPIDQN("MlpPolicy", "CartPole-v1", seed=0, policy_kwargs={"net_arch": [16]})
    two = RPIDQN("MlpPolicy", "CartPole-v1", seed=0, net_arch=(16,))
    assert torch.equal(weights(one), weights(two))
    assert one.learning_rate(1) == two.learning_rate(1) == 0.006


def test_the_critics_widths_set_the_rate_when_the_actor_has_others():
    split = {"net_arch": {"pi": [4], "qf": [16, 16]}}
    model = RPIDDPG("MlpPolicy", "Pendulum-v1", policy_kwargs=split)
    assert model.learning_rate(1) == settings_for("rpi-ddpg", net_arch=(16, 16)).learning_rate(1)
    assert next(model.actor.parameters()).shape == (4, 3)


@agents
def test_the_librarys_policy_class_is_the_same_as_its_name(agent, env):
    by_class, by_name = (
        weights(agent(policy, env, seed=0, device="cpu", **SHORT).learn(120))
        for policy in (agent.parent.policy_aliases["MlpPolicy"], "MlpPolicy")
    )
    assert torch.equal(by_class, by_name)


def test_the_actors_rate_may_be_a_schedule():
    model = RPIDDPG("MlpPolicy", "Pendulum-v1", actor_learning_rate=lambda left: left, **SHORT)
    rates = []

    def record(*_):
        rates.append(model.actor.optimizer.param_groups[0]["lr"])
        return True

    model.learn(240, record)
    assert (rates[120], rates[180]) == (0.5, 0.25)


@pytest.mark.filterwarnings("ignore:.*observation space")
@pytest.mark.parametrize("spoilt", ["rewards", "observations"])
def test_an_environment_that_gives_nan_is_named(spoilt):
    env = gym.make("CartPole-v1")
    if spoilt == "rewards":
        env = gym.wrappers.TransformReward(env, lambda _: np.nan)
    else:
        env = gym.wrappers.TransformObservation(env, lambda seen: seen * np.nan, None)
    with pytest.raises(InputError, match=f"{spoilt} must be finite, but sample 1 "):
        RPIDQN("MlpPolicy", env, **SHORT).learn(120)


@pytest.mark.parametrize(
    ("agent", "env", "earned", "estimate"),
    [(RPIDQN, "CartPole-v1", 9.5618, -0.018018), (RPIDDPG, "Pendulum-v1", -448.51, -6.6519)],
)
def test_agents_saved_by_the_first_release_load_and_learn(agent, env, earned, estimate):
    path = Path(__file__).parents[1] / "data" / f"{agent.algorithm.replace('-', '_')}_v1.zip"
    model = agent.load(path, gym.make(env), device="cpu")
    scores = evaluate(model, env, rollouts=2)
    assert (scores["return"], scores["estimate"]) == pytest.approx((earned, estimate), rel=1e-4)
    assert isinstance(model.loss, RPILoss)
    assert not vars(model).get("cut_returns")
    several = agent.load(path, make_vec_env(env, 2))
    assert (several.train_freq, several.gradient_steps) == (model.train_freq, model.gradient_steps)
    before = weights(model)
    assert not torch.equal(weights(model.learn(110)), before)


def test_rpi_ddpg_finds_the_best_action():
    class Aim(gym.Env):
        observation_space = gym.spaces.Box(-1, 1, (1,))
        action_space = gym.spaces.Box(0, 4, (1,))

        def reset(self, *, seed=None, options=None):
            # With the agent's own seed, the marks would be the warm-up's random actions.
            super().reset(seed=None if seed is None else seed + 1)
            self.mark = self.np_random.uniform(-1, 1, 1).astype(np.float32)
            return self.mark, {}

        def step(self, action):
            return self.mark, -float(abs(action - 2 - self.mark)[0]), True, False, {}

    options = {"learning_starts": 300, "net_arch": (16, 16), "batch_size": 64}
    model = RPIDDPG("MlpPolicy", Aim(), seed=0, **options).learn(900)
    assert evaluate(model, Aim, 50)["return"] > -0.2  # the best constant action gets -0.5


def test_baselines_come_from_the_library_where_they_can():
    assert type(make_agent("dqn", "CartPole-v1", "paper")) is DQN
    assert type(make_agent("td3", "Pendulum-v1", "paper")) is TD3
    assert make_agent("ppo", "CartPole-v1").n_envs == 8
    assert make_agent("ppo", "InvertedPendulum-v5").gamma == 0.999


def test_unknown_names_are_refused_for_ppo_too():
    with pytest.raises(InputError, match="td3, ppo"):
        make_agent("pp0", "CartPole-v1")
    with pytest.raises(InputError, match="Unknown preset"):
        make_agent("ppo", "CartPole-v1", "best")


@pytest.mark.parametrize("baseline", ["dqn", "ddpg"])
def test_fair_baselines_differ_only_in_the_loss(baseline):
    ours, theirs = vars(settings_for(f"rpi-{baseline}")), vars(settings_for(baseline))
    assert {name for name in ours if repr(ours[name]) != repr(theirs[name])} == {"loss"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "sac"}, "Unknown algorithm 'sac'"),
        ({"preset": "best"}, "Unknown preset 'best'"),
        ({"width": 3}, "no setting width"),
        ({"net_arch": (0,)}, "positive widths"),
        ({"net_arch": 8}, "positive widths"),
        ({"net_arch": (8.5,), "preset": "paper"}, "positive widths"),
        ({"batch_size": 0}, "batch_size"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"gamma": 99}, "gamma must be a number from 0 to 1"),
        ({"algorithm": "td3", "policy_delay": 0}, "policy_delay"),
        ({"max_grad_norm": -1}, "max_grad_norm"),
        ({"cut_returns": "no"}, "True, False or None"),
        ({"persistence": 1}, "persistence"),
        ({"algorithm": "ddpg", "net_arch": ()}, "needs a hidden layer"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        settings_for(**{"algorithm": "rpi-dqn"} | arguments)
