import numpy as np
import pytest
import torch

from rpi_opt.deep.stacked.networks import Networks


@pytest.mark.parametrize("width", [8, 70])
@pytest.mark.parametrize("batch", [1, 5, 40])
def test_each_seeds_outputs_are_its_own_networks(width, batch):
    def stack(seeds):
        return Networks([np.random.default_rng(seed) for seed in seeds], [3, width, width, 2], 1, 1)

    networks = stack(range(3))
    drawn = torch.tensor(np.random.default_rng(0).normal(size=(3, 4, batch))).float()
    inputs, actions = drawn.split([3, 1], dim=1)
    outputs = networks(inputs, actions)

    for seed in range(3):
        w, b = ([x[seed].double() for x in part] for part in (networks.weights, networks.biases))
        first = (w[0] @ inputs[seed].double() + b[0]).relu()
        second = (w[1] @ first + b[1] + networks.action_weights[seed] @ actions[seed]).relu()
        torch.testing.assert_close(outputs[seed], (w[2] @ second + b[2]).float())
    assert torch.equal(stack([0, 2])(inputs[::2], actions[::2])[1], outputs[2])
