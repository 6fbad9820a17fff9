"""Each seed's experience and random numbers, kept apart but read together."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rpi_opt.deep.settings import Settings
from rpi_opt.deep.tasks import Step

Streams = Sequence[np.random.Generator]

# Random numbers are drawn for this many steps at once, to spread the cost of a call per seed.
_BLOCK = 128
# Old steps are revisited this many at a time, to keep the temporary arrays small.
_SLICE = 512


def draws(streams: Streams, method: Callable[..., np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Yield (seeds, size) arrays for ever, each row from its own seed's stream."""
    while True:
        yield from np.stack([method(stream, (_BLOCK, size)) for stream in streams], axis=1)


class Batch(NamedTuple):
    """Transitions of up to `n_steps` steps, as (seeds, features, batch) tensors."""

    observations: Tensor
    actions: Tensor  # one-hot, or scaled to [-1, 1]
    rewards: Tensor
    discounts: Tensor  # 0 where the episode terminated
    next_observations: Tensor


class Replay:
    """Stable-Baselines3's n-step replay buffer for every seed, with room for the whole run.

    A transition's n-step sum is worked out when it is new rather than whenever it is drawn,
    and is kept in one row, so that a draw costs one cache miss.
    """

    def __init__(
        self, streams: Streams, settings: Settings, steps: int, n_inputs: int, n_actions: int
    ) -> None:
        shape = (steps, len(streams))
        self._settings = settings
        self._widths = [n_inputs, n_actions, 1, 1, n_inputs]
        self._rows = np.zeros((*shape, sum(self._widths)), np.float32)
        self._flat = self._rows.reshape(-1, sum(self._widths))
        self.observations, self._actions, self._sums, self._discounts, self._landings = np.split(
            self._rows, np.cumsum(self._widths[:-1]), axis=2
        )
        self.rewards = np.zeros(shape, np.float32)
        self._next = np.zeros((*shape, n_inputs), np.float32)
        self._terminated, self._ended = np.zeros(shape, bool), np.zeros(shape, bool)
        self._cut = np.zeros(shape, bool)
        self._seeds = np.arange(len(streams))
        self._uniform = draws(streams, np.random.Generator.random, settings.batch_size)
        self.count = self.held = self._summed = 0

    def add(self, observations: np.ndarray, actions: np.ndarray, outcome: Step) -> None:
        """Store one step of every seed, and its outcome as `Copies.step` gives it."""
        now = self.count
        self.observations[now], self._actions[now] = observations, actions
        self._next[now], self.rewards[now], terminated, truncated = outcome
        self._terminated[now], self._ended[now] = terminated, terminated | truncated
        self.count += 1
        self.held = min(self.count, self._settings.buffer_size)

    def cut(self, act: Callable[[np.ndarray], np.ndarray], seeds: np.ndarray) -> None:
        """In a mask of seeds, stop every sum before an action that `act` would not take."""
        for first in reversed(range(self.count - self.held, self.count, _SLICE)):
            steps = np.arange(first, min(first + _SLICE, self.count))
            greedy = act(self._next[steps].swapaxes(0, 1)).reshape(len(seeds), -1).T
            taken = self._actions[(steps + 1) % len(self._actions)].argmax(2)
            self._cut[steps] = seeds & (greedy != taken)
            self._sum(steps)

    def _sum(self, starts: np.ndarray) -> None:
        ahead = np.arange(self._settings.n_steps)
        powers = self._settings.gamma ** np.arange(len(ahead) + 1)
        window = np.minimum(starts[:, None] + ahead, self.count - 1)
        stops = self._ended[window] | self._cut[window] | (window == window[:, -1:])[..., None]
        extra = stops.argmax(1)
        weights = (ahead[:, None] <= extra[:, None]) * powers[:-1, None]
        last = (starts[:, None] + extra, self._seeds)
        self._sums[starts, :, 0] = (self.rewards[window] * weights).sum(1)
        self._discounts[starts, :, 0] = powers[extra + 1] * ~self._terminated[last]
        self._landings[starts] = self._next[last]

    def at(self, steps: np.ndarray) -> Batch:
        """Return the transitions that start at `steps`, a (seeds, batch) array."""
        if self._summed < self.count:  # new steps lengthen the sums that start just before them
            self._sum(np.arange(max(self._summed - self._settings.n_steps + 1, 0), self.count))
            self._summed = self.count
        rows = self._flat.take(steps * len(self._seeds) + self._seeds[:, None], axis=0)
        return Batch(*torch.from_numpy(rows.mT.copy()).split_with_sizes(self._widths, 1))

    def sample(self) -> Batch:
        """Draw a batch for each seed from its last `buffer_size` steps."""
        return self.at((next(self._uniform) * self.held).astype(np.int64) + self.count - self.held)
