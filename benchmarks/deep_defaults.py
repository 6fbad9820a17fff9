"""The table of defaults in docs/results-deep.md, from the stacked trainer.

python benchmarks/deep_defaults.py [WORD ...]

With words, such as `CartPole Squared`, only the rows that hold them all are run.
"""

import sys
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch

import rpi_opt as ro
from rpi_opt.deep import HuberLoss, SquaredLoss, Task, settings_for
from rpi_opt.deep.stacked import train_seeds
from rpi_opt.deep.stacked.trainer import checkpoints, one_thread

FIRST_SEED = {"rpi-dqn": 500, "rpi-ddpg": 600}  # none of these guided the defaults
CHECKPOINTS, ROLLOUTS = 50, 5
LOSSES = {"Expectile": {}, "Squared": {"loss": SquaredLoss()}, "Huber": {"loss": HuberLoss()}}


def machine(chance):
    """The machine of examples/deep_bridge.py."""
    outcomes = []
    for state, damage in enumerate([0, 0, 4, 12]):
        for successor in (state, min(state + 1, 3)):
            outcomes.append((state, 0, successor, 0.5 * chance, 10 - damage / chance))
            outcomes.append((state, 0, successor, 0.5 * (1 - chance), 10))
        outcomes.append((state, 1, 0, 1.0, -5))
    return Finite.of(outcomes)


@dataclass(frozen=True)
class Finite:
    """A task with a model, so that a greedy policy's return from state 0 is known exactly."""

    mdp: ro.FiniteMDP
    max_steps: int
    reward_noise = 0

    @classmethod
    def of(cls, outcomes):
        return cls(ro.FiniteMDP.from_outcomes(*map(np.array, zip(*outcomes, strict=True)), 0.8), 20)

    def copies(self, seeds):
        return OneHotCopies(self, seeds)

    def curves(self, settings, seeds, steps):
        states = np.tile(np.eye(self.mdp.n_states), (len(seeds), 1))
        returns, estimates, known = [], [], {}
        with torch.inference_mode(), one_thread():
            for _, learner in checkpoints(self, settings, seeds, steps, steps // CHECKPOINTS):
                policies = [*map(tuple, learner.act(states).reshape(len(seeds), -1))]
                for policy in set(policies) - known.keys():
                    known[policy] = float(self.mdp.evaluate(np.array(policy))[0])
                returns.append([known[policy] for policy in policies])
                estimates.append(learner.estimate(states)[:: self.mdp.n_states].copy())
        return np.transpose(returns), np.transpose(estimates)


class OneHotCopies:
    """`mdp.to_gymnasium()` for all seeds in one call, with states as the agents see them."""

    def __init__(self, task, seeds):
        self.env = gym.wrappers.FlattenObservation(task.mdp.to_gymnasium())
        self.limit, self.starts = task.max_steps, self.env.unwrapped.initial_state_distrib.cumsum()
        table = self.env.unwrapped.P
        most = max(len(outcomes) for row in table.values() for outcomes in row.values())
        self.outcomes = np.zeros((task.mdp.n_states, task.mdp.n_actions, most, 4))
        for state, row in table.items():
            for action, outcomes in row.items():
                self.outcomes[state, action, : len(outcomes)] = outcomes
        self.streams = [np.random.default_rng(seed) for seed in seeds]
        self.one_hot = np.eye(task.mdp.n_states, dtype=np.float32)
        self.states, self.ages = np.zeros((2, len(seeds)), int)

    def reset(self, index):
        self.states[index] = self.starts.searchsorted(self.streams[index].random(), "right")
        self.ages[index] = 0
        return self.one_hot[self.states[index]]

    def reset_all(self):
        return np.array([self.reset(index) for index in range(len(self.streams))])

    def step(self, actions):
        outcomes = self.outcomes[self.states, actions]
        coins = np.array([stream.random() for stream in self.streams])
        drawn = (outcomes[..., 0].cumsum(1) > coins[:, None]).argmax(1)
        _, states, rewards, ends = outcomes[np.arange(len(drawn)), drawn].T
        self.states, self.ages = states.astype(int), self.ages + 1
        return self.one_hot[self.states], rewards, ends > 0, self.ages >= self.limit


def cases():
    """Yield each task's name, the task, the algorithm, its steps and seeds, and other settings."""
    for chance in 50, 500:
        task, steps = machine(1 / chance), 20_000 if chance == 50 else 30_000
        yield f"Machine, 1 in {chance}", task, "rpi-dqn", steps, 20, {}
        yield f"Machine, 1 in {chance}, one-step", task, "rpi-dqn", steps, 20, {"n_steps": 1}
    gain = Finite.of([(0, 0, 0, 1.0, 1), (0, 1, 0, 0.02, 150), (0, 1, 0, 0.98, 0)])
    yield "Rare gain", gain, "rpi-dqn", 20_000, 20, {}
    lake = Finite(ro.FiniteMDP.from_gymnasium(gym.make("FrozenLake-v1"), 0.99), 100)
    yield "FrozenLake", lake, "rpi-dqn", 50_000, 20, {}
    yield "CartPole, 8", Task("CartPole-v1"), "rpi-dqn", 100_000, 20, {"net_arch": (8,)}
    noisy = Task("CartPole-v1", reward_noise=1)
    yield "CartPole, 64, noise 1", noisy, "rpi-dqn", 100_000, 20, {"net_arch": (64,)}
    yield "Acrobot", Task("Acrobot-v1"), "rpi-dqn", 50_000, 10, {}
    small = {"net_arch": (32, 32)}
    yield "InvertedPendulum, 32-32", Task("InvertedPendulum-v5"), "rpi-ddpg", 100_000, 10, small
    yield "Pendulum-v1, 32-32", Task("Pendulum-v1"), "rpi-ddpg", 20_000, 10, small
    yield "Pendulum-v1, 32-32, longer", Task("Pendulum-v1"), "rpi-ddpg", 50_000, 10, small


def row(task, algorithm, steps, n_seeds, changes):
    seeds = [FIRST_SEED[algorithm] + offset for offset in range(n_seeds)]
    if isinstance(task, Finite):
        settings = settings_for(algorithm, gamma=task.mdp.discount, **changes)
        returns, estimates = task.curves(settings, seeds, steps)
    else:
        settings = settings_for(algorithm, **changes)
        scores = train_seeds(task, settings, seeds, steps, steps // CHECKPOINTS, ROLLOUTS)
        returns, estimates = scores["return"].values, scores["estimate"].values
    last_tenth, last_half = np.s_[:, -CHECKPOINTS // 10 :], np.s_[:, -CHECKPOINTS // 2 :]
    finals, digits = returns[last_tenth].mean(1), 3 if abs(returns).max() < 1 else 2
    return (
        f"{steps:,} | {n_seeds} | {finals.mean():.{digits}f} ± {finals.std(ddof=1):.{digits}f} | "
        f"{estimates[last_tenth].mean():.{digits}f} | {(estimates > returns)[last_half].mean():.1%}"
    )


if __name__ == "__main__":
    for name, task, algorithm, steps, n_seeds, changes in cases():
        for loss, change in LOSSES.items():
            if all(word in f"{name} {loss}" for word in sys.argv[1:]):
                figures = row(task, algorithm, steps, n_seeds, changes | change)
                print(f"| {name} | {loss} | {figures} |", flush=True)
