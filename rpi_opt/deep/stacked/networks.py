"""One ReLU network for each seed, evaluated and differentiated by batched matrix products.

Tensors are (seeds, features, batch). With the batch last, products with the narrow first and last
layers run several times faster than in the usual layout. At these sizes autograd's bookkeeping
costs as much as the arithmetic, so the backward pass is written out.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import FloatSchedule
from torch import Tensor
from torch.optim.adam import adam

# Each seed's parameters fill whole vector registers, so that rounding is the same in every row.
_ALIGNMENT = 16
# What torch.nn.utils.clip_grad_norm_ adds to the norm before it divides.
_CLIP_GUARD = 1e-6
# A wide layer times a few columns, as in acting, takes torch up to ten times as long as NumPy.
_WIDE, _FEW_COLUMNS = 64, 16

_relu_backward = torch.ops.aten.threshold_backward.grad_input
# One step of torch.optim.Adam with its defaults, without the class's overhead.
_adam = partial(adam, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, maximize=False)


def _affine(weights: Tensor, inputs: Tensor, biases: Tensor, out: Tensor) -> None:
    if inputs.shape[2] < _FEW_COLUMNS and min(weights.shape[1:]) >= _WIDE:
        product = np.matmul(weights.numpy(), inputs.numpy(), out=out.numpy())
        product += biases.numpy()
    else:
        torch.baddbmm(biases, weights, inputs, out=out)


class Networks:
    """A stack of networks with layer widths `sizes`, initialised like ``torch.nn.Linear``.

    A critic also takes `n_actions` inputs at `action_layer`. Row ``i`` of `parameters` holds all
    of seed ``i``'s, so that one call clips, steps or copies every network.
    """

    def __init__(
        self,
        streams: Sequence[np.random.Generator],
        sizes: Sequence[int],
        n_actions: int = 0,
        action_layer: int | None = None,
    ) -> None:
        self.action_layer = action_layer
        self._shapes, bounds = [], []
        for layer, (n_in, n_out) in enumerate(pairwise(sizes)):
            widths = [n_in, 1, n_actions] if layer == action_layer else [n_in, 1]
            self._shapes += [(n_out, width) for width in widths]
            bounds += [(sum(widths) - 1) ** -0.5] * (n_out * sum(widths))
        self._padding = torch.zeros(len(streams), -len(bounds) % _ALIGNMENT)
        limit = np.array(bounds)
        drawn = torch.tensor(np.array([stream.uniform(-limit, limit) for stream in streams]))
        self._hold(torch.cat([drawn.float(), self._padding], dim=1))

    def _hold(self, parameters: Tensor) -> None:
        self.parameters = parameters
        *parts, _ = parameters.split([*map(math.prod, self._shapes), self._padding.shape[1]], 1)
        views = [part.unflatten(1, shape) for part, shape in zip(parts, self._shapes, strict=True)]
        if self.action_layer is not None:
            self.action_weights = views.pop(2 * self.action_layer + 2)
        self.weights, self.biases = views[::2], views[1::2]
        self._transposed = [weights.mT for weights in self.weights]
        self._scratch: dict[int, list[Tensor]] = {}

    def clone(self) -> "Networks":
        """Return a copy with parameters of its own, to serve as a target network."""
        twin = copy.copy(self)
        twin._hold(self.parameters.clone())
        return twin

    def __call__(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        """Return the outputs, in a buffer that the next call with this batch size overwrites."""
        batch = inputs.shape[2]
        if batch not in self._scratch:
            self._scratch[batch] = [torch.empty(*bias.shape[:2], batch) for bias in self.biases]
        outputs = self._scratch[batch]
        self._inputs, self._actions = [inputs, *outputs[:-1]], actions
        for layer, output in enumerate(outputs):
            _affine(self.weights[layer], self._inputs[layer], self.biases[layer], output)
            if actions is not None and layer == self.action_layer:
                output.baddbmm_(self.action_weights, actions)
            if output is not outputs[-1]:
                output.relu_()
        return outputs[-1]

    def _back_through(self, layer: int, slope: Tensor) -> Tensor:
        below = torch.bmm(self._transposed[layer], slope)
        return _relu_backward(below, self._inputs[layer], 0, grad_input=below)

    def gradient(self, slope: Tensor) -> Tensor:
        """Turn a derivative in the last call's outputs into one in `parameters`."""
        parts = [self._padding]
        for layer in reversed(range(len(self.weights))):
            if self._actions is not None and layer == self.action_layer:
                parts.append(torch.bmm(slope, self._actions.mT).flatten(1))
            parts += [slope.sum(2), torch.bmm(slope, self._inputs[layer].mT).flatten(1)]
            if layer:
                slope = self._back_through(layer, slope)
        return torch.cat(parts[::-1], dim=1)

    def action_gradient(self, slope: Tensor) -> Tensor:
        """Turn a derivative in the last call's outputs into one in its actions."""
        for layer in range(len(self.weights) - 1, self.action_layer or 0, -1):
            slope = self._back_through(layer, slope)
        return torch.bmm(self.action_weights.mT, slope)


class Adam:
    """torch's fused Adam on a stack, with each seed's gradient clipped by its own norm."""

    def __init__(
        self, networks: Networks, rate: Any, decay: float = 0.0, max_norm: float | None = None
    ) -> None:
        self.networks, self.decay, self.max_norm = networks, decay, max_norm
        self.rate, self.progress_remaining = FloatSchedule(rate), 1.0
        self._mean, self._square = (torch.zeros_like(networks.parameters) for _ in range(2))
        self._count = torch.zeros(())

    def step(self, slope: Tensor) -> None:
        """Descend, given the loss's derivative in the outputs of the networks' last call."""
        gradient = self.networks.gradient(slope)
        if self.max_norm is not None:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.div_(norm.add_(_CLIP_GUARD).div_(self.max_norm).clamp_min_(1))
        state: tuple = [self._mean], [self._square], [], [self._count]
        rate = self.rate(self.progress_remaining)
        _adam([self.networks.parameters], [gradient], *state, lr=rate, weight_decay=self.decay)
