"""Simulating a factored model. A step pays its expected reward."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csgraph, csr_array

from rpi_opt.arrays import Ints
from rpi_opt.errors import InputError
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.parts import positions
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.policies.episodes import Step


class FactoredSimulator:
    """Runs a ranking, an answer's policy, or any function from a tuple of states to actions."""

    def __init__(
        self, mdp: FactoredMDP, policy: Any, horizon: int | None, pause: Callable[[], Any] = int
    ) -> None:
        """`pause` is called before each step, and may raise."""
        self.mdp, self.horizon, self._pause = mdp, horizon, pause
        self.discount, self.minimise = mdp.discount, mdp.minimise
        self._policy = policy = getattr(policy, "policy", policy)
        ranked = isinstance(policy, Ranking) or not callable(policy)
        self._act = mdp.ranking(policy).act if ranked else self._ask
        self.largest_value = max(map(abs, mdp.reward_range())) / (1 - mdp.discount)
        # One part's move can sway the rewards of the parts that descend from it.
        links = np.array([(j, i) for i, part in enumerate(mdp.parts) for j in part.family]).T
        descends = np.isfinite(csgraph.shortest_path(csr_array((np.ones(links.shape[1]), links))))
        spans = [np.ptp(part.rewards[part.rewards > -np.inf]) for part in mdp.parts]
        self.surprise = (most := (descends @ spans).max() / (1 - mdp.discount)), most

    def start(self, count: int, rng: np.random.Generator) -> Ints:
        return self.mdp.draw_initial(count, rng).T

    def step(self, states: Ints, time: int, rng: np.random.Generator) -> Step:
        self._pause()
        mdp, actions = self.mdp, self._act(states.T)
        cells = mdp.rewards.cells(np.vstack([states.T, actions]))
        paid = mdp.signed(mdp.rewards.flat[cells].sum(axis=0))
        return Step(actions.T, paid, mdp.draw_next(cells, rng).T, np.zeros(len(states), dtype=bool))

    def label(self, states: Ints, actions: Ints) -> pd.DataFrame:
        columns = {}
        for i, part in enumerate(self.mdp.parts):
            columns[str(part.name)] = pd.Series(part.states).to_numpy()[states[:, i]]
            columns[f"{part.name} action"] = pd.Series(part.actions).to_numpy()[actions[:, i]]
        return pd.DataFrame(columns)

    def _ask(self, states: Ints) -> Ints:
        """The actions of a user's function, checked."""
        parts, chosen = self.mdp.parts, []
        for column in states.T.tolist():
            state = tuple(part.states[s] for part, s in zip(parts, column, strict=True))
            try:
                chosen.append(positions(parts, self._policy(state), "action"))
            except (TypeError, InputError) as cause:
                raise InputError(
                    f"The policy failed in state {state}: {cause} (A policy takes the whole state. "
                    "For a priority rule, pass mdp.ranking(rule).)"
                ) from cause
        actions = np.array(chosen).T
        cells = self.mdp.rewards.cells(np.vstack([states, actions]))
        barred = np.concatenate([part.rewards.ravel() for part in parts])[cells] == -np.inf
        if (wrong := barred.any(axis=0) | ((actions > 0).sum(axis=0) > self.mdp.budget)).any():
            state = tuple(
                p.states[s] for p, s in zip(parts, states[:, wrong.argmax()], strict=True)
            )
            raise InputError(
                f"In state {state} the policy takes a barred action, or acts on more parts than "
                f"the budget of {self.mdp.budget}."
            )
        return actions
