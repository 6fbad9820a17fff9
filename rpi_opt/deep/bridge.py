"""From a trained critic back to the finite MDP that it was trained on."""

import numpy as np
import torch
import xarray as xr
from gymnasium import spaces
from stable_baselines3 import DQN

from rpi_opt.deep.evaluation import in_reward_units
from rpi_opt.errors import InputError
from rpi_opt.mdps.model import FiniteMDP


def q_table(model: DQN, mdp: FiniteMDP) -> xr.DataArray:
    """Read out the critic of an agent trained on ``mdp.to_gymnasium()``, for `rpi_opt.certify`.

    The table is (S, A), in the labels and units of the ``q_values`` of `rpi_opt.solve`.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> from rpi_opt.deep import RPIDQN
    >>> mdp = ro.mdps.forest()
    >>> model = RPIDQN("MlpPolicy", mdp.to_gymnasium(max_steps=50), gamma=mdp.discount)
    >>> q_table(model.learn(500), mdp).sizes
    Frozen({'state': 3, 'action': 2})
    """
    expected = spaces.Discrete(mdp.n_states), spaces.Discrete(mdp.n_actions)
    if (model.observation_space, model.action_space) != expected:
        raise InputError(
            f"The agent sees {model.observation_space} and acts in {model.action_space}, but "
            f"the model has {mdp.n_states} states and {mdp.n_actions} actions."
        )
    if model.gamma != mdp.discount:
        raise InputError(
            f"The agent's gamma is {model.gamma} but the model's discount is {mdp.discount}. "
            "Train with gamma=mdp.discount."
        )
    model.policy.set_training_mode(False)
    # States become one-hot rows, so all of them at once would make an S-by-S matrix.
    blocks = torch.arange(mdp.n_states, device=model.device).split(model.batch_size)
    with torch.no_grad():
        table = in_reward_units(model, torch.cat([model.q_net(block) for block in blocks]))
    pairs = mdp.pairs
    values = np.where(pairs.live, table[pairs.state, pairs.action].astype(float), 0.0)
    return mdp.labels.over_pairs(mdp.user_q_values(values), "q_values")
