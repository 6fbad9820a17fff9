"""A finite MDP as a Gymnasium environment."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Mask, check_count
from rpi_opt.errors import InputError
from rpi_opt.mdps.checked import CheckedModel
from rpi_opt.mdps.matching import show


class MDPEnv(gymnasium.Env):
    """What `FiniteMDP.to_gymnasium` returns, and documents."""

    def __init__(
        self,
        mdp: CheckedModel,
        max_steps: int | None = None,
        on_infeasible: str = "replace",
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise InputError(f"render_mode must be None, not {render_mode!r}: there is no picture.")
        if on_infeasible not in ("replace", "raise"):
            raise InputError(f"on_infeasible must be 'replace' or 'raise', not {on_infeasible!r}.")
        self.mdp, self.on_infeasible = mdp, on_infeasible
        self.max_steps = np.inf if max_steps is None else check_count(max_steps, "max_steps")
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.initial_state_distrib = mdp.pairs.initial
        settings = {"mdp": mdp, "max_steps": max_steps, "on_infeasible": on_infeasible}
        self.spec = EnvSpec("FiniteMDP-v0", f"{__name__}:MDPEnv", kwargs=settings)
        self._starts = mdp.pairs.initial.cumsum()
        self._state: int | None = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Draw a first state, or take the label in ``options["state"]``."""
        super().reset(seed=seed)
        if options and "state" in options:
            self._state = int(self.mdp.labels.find_states([options["state"]], "options")[0])
        else:
            self._state = self._draw(self._starts)
        self._steps = 0
        return self._state, {"action_mask": self.action_masks().view(np.int8)}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take the action at this position of `mdp.actions`."""
        model, pairs = self.mdp.pairs, self._current_pairs()
        if not self.action_space.contains(action):
            last = self.mdp.n_actions - 1
            raise InputError(f"An action is a whole number from 0 to {last}, not {action!r}.")
        pair = pairs.start + int(model.action[pairs].searchsorted(action))
        infeasible = bool(pair == pairs.stop or model.action[pair] != action)
        if infeasible and self.on_infeasible == "raise":
            raise InputError(
                f"Action {show(self.mdp.actions[int(action)])} is not feasible in state "
                f"{show(self.mdp.states[self._state])}."
            )
        chances, successors, rewards, ends = self._outcomes(pairs.start if infeasible else pair)
        drawn = self._draw(chances.cumsum())
        self._state = int(successors[drawn])
        self._steps += 1
        info = {"action_mask": self.action_masks().view(np.int8), "infeasible": infeasible}
        truncated = self._steps >= self.max_steps
        return self._state, float(rewards[drawn]), bool(ends[drawn]), truncated, info

    def action_masks(self) -> Mask:
        """(A,) which actions are feasible now, under the name that sb3-contrib looks for."""
        mask = np.zeros(self.mdp.n_actions, dtype=bool)
        mask[self.mdp.pairs.action[self._current_pairs()]] = True
        return mask

    @cached_property
    def P(self) -> dict[int, dict[int, list[tuple[Any, ...]]]]:
        """The toy-text table over the feasible pairs: (probability, next state, reward, ends)."""
        model = self.mdp.pairs
        table: dict[int, dict[int, list[Any]]] = {state: {} for state in range(model.n_states)}
        for pair in range(model.n_pairs):
            columns = (column.tolist() for column in self._outcomes(pair))
            table[int(model.state[pair])][int(model.action[pair])] = [*zip(*columns, strict=True)]
        return table

    def _current_pairs(self) -> slice:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset() before using the environment.")
        return slice(*self.mdp.pairs.by_state.start[self._state : self._state + 2].tolist())

    def _draw(self, cumulative: Floats) -> int:
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], "right"))

    def _outcomes(self, pair: int) -> tuple[Floats, Ints, Floats, Mask]:
        chances, successors, rewards, ends = self._own_outcomes(pair)
        # The step into a terminal state is the last, so it also pays what that state is worth.
        wait = self.mdp.discount if self.mdp.pairs.live[pair] else 1.0
        return chances, successors, rewards + wait * self.mdp.terminal_rewards[successors], ends

    def _own_outcomes(self, pair: int) -> tuple[Floats, Ints, Floats, Mask]:
        model, stored = self.mdp.pairs, self.mdp.stored_outcomes
        if stored is not None and model.live[pair]:
            run = slice(*stored.pair.searchsorted([pair, pair + 1]))
            successors = stored.next_state[run]
            ends = stored.ends[run] | model.terminal[successors]
            return stored.probability[run], successors, stored.reward[run], ends
        # One row at a time, as listing every outcome would expand a post-decision model.
        matrix, row = model.transitions.matrix, model.transitions.row_of(np.asarray(pair))
        if sparse.issparse(matrix):
            run = slice(matrix.indptr[row], matrix.indptr[row + 1])
            chances, successors = matrix.data[run], matrix.indices[run]
        else:
            successors = np.flatnonzero(matrix[row])
            chances = matrix[row, successors]
        ends = model.terminal[successors]
        if (ending := model.transitions.ending[row]) > 0:
            chances, ends = np.append(chances, ending), np.append(ends, True)
            successors = np.append(successors, model.state[pair])
        return chances, successors, np.full(len(chances), self.mdp.step_rewards[pair]), ends
