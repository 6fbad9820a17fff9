"""The stacked trainer and the single agents beside Stable-Baselines3, on one thread.

python benchmarks/deep.py

Both sides take the same shortened number of steps, without evaluation, and both have denormal
numbers flushed. They take turns, and each one's least time counts.
"""

import sys
from functools import partial

import torch
from harness import Row, seconds, timed
from stable_baselines3 import DDPG

from rpi_opt.deep import make_agent, settings_for
from rpi_opt.deep.agents import exploration_noise, library_arguments
from rpi_opt.deep.stacked import train_seeds
from rpi_opt.deep.stacked.trainer import one_thread

SEEDS = 25
ROUNDS = 3
CARTPOLE, PENDULUM = "CartPole-v1", "InvertedPendulum-v5"
STEPS = {CARTPOLE: 15_000, PENDULUM: 4000}
# The task, the baseline, the hidden layers, and the speed-up wanted of the stacked trainer.
CASES = [
    (CARTPOLE, "dqn", (8,), 30),
    (CARTPOLE, "dqn", (64,), 30),
    (CARTPOLE, "dqn", (64, 64), 30),
    (PENDULUM, "ddpg", (32, 32), 15),
]


def _library(env, algorithm, net_arch):
    if algorithm == "dqn":
        return make_agent("dqn", env, "paper", net_arch, seed=0, device="cpu")
    settings = settings_for("ddpg", "paper", net_arch=net_arch)
    agent = DDPG(
        "MlpPolicy", env, **library_arguments(DDPG, settings, {"seed": 0, "device": "cpu"})
    )
    agent.action_noise = exploration_noise(settings.exploration_noise, agent.action_space)
    return agent


def _learning_time(agent, steps):
    with one_thread():
        return timed(partial(agent.learn, steps))[0]


def _row(work, ours, theirs, target):
    peer, ratio = f"Stable-Baselines3: {seconds(theirs)}", theirs / ours
    return Row(work, seconds(ours), peer, f"{ratio:.3g}x", f"{target}x", ratio >= target)


def training():
    torch.set_num_threads(1)
    for env, algorithm, net_arch, target in CASES:
        steps = STEPS[env]
        size = f"{'-'.join(map(str, net_arch))}, {steps:,} steps"
        settings = settings_for(algorithm, "paper", net_arch=net_arch)
        stacked = partial(train_seeds, env, settings, SEEDS, steps, steps + 1, 1)
        presets = ("paper", "default") if len(net_arch) == 2 else ()
        single = partial(make_agent, f"rpi-{algorithm}", env, net_arch=net_arch, seed=0)
        rounds = [
            [
                _learning_time(_library(env, algorithm, net_arch), steps),
                timed(stacked)[0] / SEEDS,
                *(_learning_time(single(preset, device="cpu"), steps) for preset in presets),
            ]
            for _ in range(ROUNDS)
        ]
        theirs, ours, *alone = map(min, zip(*rounds, strict=True))
        yield _row(f"Stacked {algorithm.upper()} {size}, per seed", ours, theirs, target)
        for preset, time in zip(presets, alone, strict=True):
            yield _row(f"One RPI{algorithm.upper()} {size}, {preset} preset", time, theirs, 1)


if __name__ == "__main__":
    met = True
    for row in training():
        print(row, flush=True)
        met &= row.met
    sys.exit(not met)
