"""Running many episodes at once, on any kind of model, and an interval for their mean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rpi_opt.arrays import Floats, Ints, Mask
from rpi_opt.errors import InputError
from rpi_opt.mdps.limits import check_size
from rpi_opt.results.layout import around

# Episodes are cut once all that they could still earn is this share of the standard error.
NEGLIGIBLE = 0.01
# What summing the steps may lose to rounding, as a share of the largest return.
ROUNDING = 1e-10
# Enough for a discount of 0.9999, and few enough to give up within seconds.
MAX_STEPS = 300_000


class Step(NamedTuple):
    """One step of m episodes. States and actions are arrays with a row for each."""

    actions: Any
    rewards: Floats
    next_states: Any
    ended: Mask


class Simulator(Protocol):
    """A model under one policy. Its numbers are in the user's units."""

    discount: float
    minimise: bool
    horizon: int | None
    """How many steps count, or None for all of them."""
    largest_value: float
    """A bound on the size of the expected return from any state."""
    surprise: tuple[float, float]
    """The most by which one chance event lowers, and raises, an episode's expected return."""

    def start(self, count: int, rng: np.random.Generator) -> Any:
        """The first states."""

    def step(self, states: Any, time: int, rng: np.random.Generator) -> Step:
        """Act, and move."""

    def label(self, states: Any, actions: Any) -> pd.DataFrame:
        """A row for each step, with its state and action as the user names them."""


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """The answer of `simulate`."""

    returns: Floats
    """(episodes,) each episode's discounted return, or cost."""
    interval: tuple[float, float]
    """95% confidence, for the policy's exact value from the initial distribution."""
    steps: int
    """The length of the longest episode."""
    simulator: Simulator
    seed: int

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        return _standard_error(self.returns)

    def to_frame(self) -> pd.DataFrame:
        """The paths, with a row for each step: episode, time, state, action, and reward or cost.

        They are not kept, but played again from the seed.
        """
        count, simulator = len(self.returns), self.simulator
        pieces, rows = [], 0
        played = _play(simulator, count, self.seed)
        for time, (episodes, states, step) in zip(range(self.steps), played, strict=False):
            check_size(entries=(rows := rows + 4 * len(states) + states.size), what="These paths")
            pieces.append(
                (episodes, np.full(len(states), time), states, step.actions, step.rewards)
            )
        episode, times, states, actions, paid = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(episode, kind="stable")
        first = {"episode": episode[order], "time": times[order]}
        last = {"cost" if simulator.minimise else "reward": paid[order]}
        return around(first, simulator.label(states[order], actions[order]), last)

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"Mean {'cost' if self.simulator.minimise else 'return'} {self.mean:.6g} over "
            f"{len(self.returns):,} episodes, with a 95% interval from {low:.6g} to {high:.6g}"
        )


def run_episodes(simulator: Simulator, count: int, seed: int) -> Simulation:
    """Play `count` episodes until they end, reach the horizon, or have nothing left to earn."""
    returns, weight, steps = np.zeros(count), 1.0, 0
    scale = simulator.largest_value + max(simulator.surprise)
    least = max(max(simulator.surprise) / count, ROUNDING * scale)
    slack = ROUNDING * scale
    for episodes, _, step in _play(simulator, count, seed):
        returns[episodes] += weight * step.rewards
        weight, steps = weight * simulator.discount, steps + 1
        if simulator.horizon is not None or step.ended.all():
            continue
        if steps % 8 == 0 and weight * scale <= NEGLIGIBLE * max(_standard_error(returns), least):
            slack += weight * simulator.largest_value
            break
        if steps == MAX_STEPS:
            raise InputError(
                f"After {steps:,} steps, {len(episodes):,} episodes had not ended, and still had "
                "much to earn. Pass horizon=... to count only that many steps."
            )
    down, up = (_margin(returns, surprise) + slack for surprise in simulator.surprise)
    mean = float(returns.mean())
    return Simulation(returns, (mean - down, mean + up), steps, simulator, seed)


def _play(simulator: Simulator, count: int, seed: int) -> Iterator[tuple[Ints, Any, Step]]:
    """At each time, the episodes that are still running, their states and their step."""
    rng, episodes, time = np.random.default_rng(seed), np.arange(count), 0
    states = simulator.start(count, rng)
    while len(episodes) and time != simulator.horizon:
        step = simulator.step(states, time, rng)
        yield episodes, states, step
        states, time = step.next_states, time + 1
        if step.ended.any():
            episodes, states = episodes[~step.ended], states[~step.ended]


def _standard_error(returns: Floats) -> float:
    return float(returns.std(ddof=1) / len(returns) ** 0.5) if len(returns) > 1 else 0.0


def _margin(returns: Floats, surprise: float) -> float:
    """How far the exact value may lie to one side of the mean.

    Student's interval fails when an event is too rare for the sample to show its weight. If such
    events, each worth up to `surprise`, put the value δ further out, they also add δ · surprise to
    the variance. So we solve δ² = t² (s² + δ · surprise) / n, as Wilson did for a proportion.
    """
    if len(returns) == 1:
        return np.inf
    t = float(stdtrit(len(returns) - 1, 0.975))
    shift = t**2 * surprise / (2 * len(returns))
    return shift + float(np.hypot(shift, t * _standard_error(returns)))
