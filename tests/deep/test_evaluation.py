import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rpi_opt as ro
from rpi_opt.deep import RPIDQN, EvaluationCallback, Task, evaluate, make_agent, q_table
from rpi_opt.deep.evaluation import rollout_seeds
from rpi_opt.errors import InputError


def agent_with_table(mdp, table, env=None):
    """With no hidden layer, the weights on one-hot states are a Q table."""
    env = env or mdp.to_gymnasium()
    model = RPIDQN("MlpPolicy", env, gamma=mdp.discount, net_arch=(), batch_size=2)
    weights, bias = model.q_net.parameters()
    weights.data.copy_(torch.tensor(table).T)
    bias.data.zero_()
    return model


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("rpi-dqn", "CartPole-v1"), ("ppo", "CartPole-v1"), ("td3", "InvertedPendulum-v5")],
)
def test_batched_returns_equal_one_episode_at_a_time(algorithm, env):
    model, returns = make_agent(algorithm, env, net_arch=(8, 8), seed=0), []
    for seed in rollout_seeds(5, 4):
        single, rewards, ended = gym.make(env), [], [False]
        seen, _ = single.reset(seed=seed)
        while not any(ended):
            seen, reward, *ended, _ = single.step(model.predict(seen, deterministic=True)[0])
            rewards.append(reward)
        returns.append(np.polyval(rewards[::-1], 0.9))
    scores = evaluate(model, Task(env, reward_noise=5), rollouts=4, discount=0.9, seed=5)
    assert scores["return"] == pytest.approx(np.mean(returns))


def test_scores_of_an_endless_task_with_a_known_critic():
    # Two absorbing states, worth 2 and 4; the critic says 3 for both.
    mdp = ro.FiniteMDP(np.eye(2)[:, None], [1, 2], 0.5)
    scores = evaluate(agent_with_table(mdp, [[3.0], [3.0]]), mdp.to_gymnasium, rollouts=20)
    assert 0 < scores["above"] < 1
    assert scores["estimate"] == 3
    assert scores["return"] == pytest.approx(4 - 2 * scores["above"], rel=1e-5)
    assert scores["looseness"] == pytest.approx(scores["return"] - 3)


def test_estimates_are_in_the_rewards_own_units_under_normalisation():
    mdp = ro.FiniteMDP(np.ones((1, 1, 1)), [[3]], 0.5)
    env = VecNormalize(make_vec_env(mdp.to_gymnasium), norm_obs=False)
    env.ret_rms.var = np.float64(16)
    model = agent_with_table(mdp, [[1.5]], env)
    assert evaluate(model, mdp.to_gymnasium)["estimate"] == pytest.approx(6)
    assert q_table(model, mdp).item() == pytest.approx(6)


def test_sacs_estimate_is_of_its_mean_action():
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=1, seed=0, device="cpu")
    seen, _ = gym.make("Pendulum-v1").reset(seed=rollout_seeds(0, 1)[0])
    action = model.predict(seen, deterministic=True)[0] / 2
    value = model.critic(torch.tensor(seen[None]), torch.tensor(action[None]))[0].item()
    assert evaluate(model, "Pendulum-v1", 1, 0.5)["estimate"] == pytest.approx(value, rel=1e-4)


def test_the_callback_keeps_its_schedule_across_calls_and_leaves_training_alone():
    def train(callback):
        model = RPIDQN("MlpPolicy", "CartPole-v1", seed=0, learning_starts=100, gradient_steps=2)
        return model.learn(256, callback).learn(256, callback, reset_num_timesteps=False)

    callback = EvaluationCallback("CartPole-v1", every=200, rollouts=2)
    watched, alone = train(callback), train(None)
    assert callback.history.step.values.tolist() == [0, 200, 400]
    assert all(map(torch.equal, watched.q_net.parameters(), alone.q_net.parameters()))


def test_q_table_restores_costs_labels_and_infeasible_pairs():
    transitions = np.full((3, 2, 3), 1 / 3)
    options = {"feasible": [[True, False], [True, True], [True, True]], "terminal": ["c"]}
    costs = [[1, 2], [3, 4], [0, 0]]
    mdp = ro.FiniteMDP(transitions, costs=costs, discount=0.9, states=list("abc"), **options)
    exact = ro.solve(mdp).q_values
    rewards = np.nan_to_num(-exact.values, nan=7)
    rewards[2] = 5  # nothing trains a terminal state's outputs
    table = q_table(agent_with_table(mdp, rewards), mdp)
    np.testing.assert_allclose(table, exact, rtol=1e-6)
    assert table.state.values.tolist() == list("abc")
    assert ro.certify(mdp, table).gap < 1e-4


def test_q_table_refuses_another_model():
    mdp = ro.mdps.forest()
    with pytest.raises(InputError, match=r"gamma=mdp\.discount"):
        q_table(RPIDQN("MlpPolicy", mdp.to_gymnasium()), mdp)
    with pytest.raises(InputError, match="3 states and 2 actions"):
        q_table(RPIDQN("MlpPolicy", "CartPole-v1"), mdp)


def test_a_trained_critic_finds_the_optimal_policy_of_a_small_model():
    mdp = ro.mdps.machine_replacement()
    model = RPIDQN("MlpPolicy", mdp.to_gymnasium(20), gamma=mdp.discount, seed=0)
    table, exact = q_table(model.learn(4000), mdp), ro.solve(mdp)
    assert mdp.greedy(table).equals(exact.policy)
    certificate = ro.certify(mdp, table)
    assert ((certificate.lower <= exact.values) & (exact.values <= certificate.upper)).all()
