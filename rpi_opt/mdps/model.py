"""`FiniteMDP`: a validated, immutable, labelled model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from rpi_opt.errors import ModelError
from rpi_opt.mdps.chains.long_run import LongRun
from rpi_opt.mdps.checked import CheckedModel
from rpi_opt.mdps.draft import check_discount
from rpi_opt.mdps.graph import ending_chances
from rpi_opt.mdps.sources import arrays, environments, functions, libraries, logs
from rpi_opt.mdps.sources import vectorized as batches
from rpi_opt.mdps.sources.given import Given
from rpi_opt.mdps.sources.tables import build as tables

if TYPE_CHECKING:
    import gymnasium


@dataclass(frozen=True, eq=False, init=False, repr=False)
class FiniteMDP(CheckedModel):
    """A Markov decision process with S states and A actions.

    Parameters
    ----------
    transitions : (S, A, S) array, or (S * A, S) dense or sparse with row ``s * A + a``
        The probability of each next state. Rows that miss 1 by rounding are normalised.
    rewards, costs : (S, A), (S,), or shaped like `transitions`
        Give one of the two. Costs are minimised, and every answer comes back as a cost.
        A reward of ``-inf``, or a cost of ``inf``, bars the action.
    discount : float
        From 0 to 1. Only `solve` and `evaluate` take 1.
    feasible : (S, A) booleans, optional
        The actions allowed in each state. The data of other pairs are ignored.
    states, actions : sequences of hashable labels, optional
        Data from pandas or xarray are matched to them by label.
    terminal : state labels, (S,) booleans, or a mapping from states to values, optional
        States where the episode is over. It is worth 0 to be there, or what the mapping says.
        Without a value, their rewards must be 0 or the one that every step pays.
    initial : a state, a mapping from states to probabilities, or (S,) array, optional
        Where episodes start, which weights reported returns. Uniform over the states that are
        not terminal by default.
    coordinates : sequence of str, optional
        A name for each part of a tuple state. Named tuples bring their own.

    Examples
    --------
    >>> mdp = FiniteMDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 0], [2, 2]], discount=0.5)
    >>> mdp.evaluate([1, 0]).values
    array([2., 4.])
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any = None,
        discount: float | None = None,
        *,
        costs: Any = None,
        feasible: Any = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        terminal: Any = None,
        initial: Any = None,
        coordinates: Any = None,
    ) -> None:
        labels = {"states": states, "actions": actions, "coordinates": coordinates}
        given = Given(rewards, discount, costs=costs, terminal=terminal, initial=initial, **labels)
        vars(self).update(vars(self.from_draft(arrays.from_arrays(transitions, feasible, given))))

    @classmethod
    def from_pairs(
        cls,
        state_indices: Any,
        action_indices: Any,
        transitions: Any,
        rewards: Any = None,
        discount: float | None = None,
        **options: Any,
    ) -> FiniteMDP:
        """A model from its n feasible pairs, in any order.

        The indices and the rewards are (n,), and `transitions` is (n, S), dense or sparse. The
        `options` are the constructor's keywords, such as `costs`, `states` and `terminal`.

        >>> FiniteMDP.from_pairs([0, 0, 1], [0, 1, 0], [[1, 0], [0, 1], [0, 1]], [5, 9, -1], 0.9)
        FiniteMDP(2 states, 2 actions, 3 pairs, rewards, discount 0.9)
        """
        given = Given(rewards, discount, **options)
        return cls.from_draft(arrays.from_pairs(state_indices, action_indices, transitions, given))

    @classmethod
    def from_post_decision(
        cls,
        post_state: Any,
        transitions: Any,
        rewards: Any = None,
        discount: float | None = None,
        *,
        feasible: Any = None,
        **options: Any,
    ) -> FiniteMDP:
        """A model whose actions lead for certain to one of K points, from which chance moves.

        `post_state` is (S, A) integers below K, and `transitions` is (K, S). The product is never
        formed, so a sweep costs S·A + K·S and not S·A·S. The constructor's keywords apply.

        >>> FiniteMDP.from_post_decision([[0, 1], [1, 1]], [[1, 0], [0.5, 0.5]], [0, 1], 0.9)
        FiniteMDP(2 states, 2 actions, 4 pairs, rewards, discount 0.9)
        """
        given = Given(rewards, discount, **options)
        return cls.from_draft(arrays.from_post_decision(post_state, transitions, feasible, given))

    @classmethod
    def from_outcomes(
        cls,
        state_indices: Any,
        action_indices: Any,
        next_state_indices: Any,
        probabilities: Any,
        rewards: Any = None,
        discount: float | None = None,
        *,
        ends: Any = None,
        **options: Any,
    ) -> FiniteMDP:
        """A model from equally long arrays with one entry for each outcome, in any order.

        `ends` marks the outcomes that end the episode. A pair may repeat a next state. The
        constructor's keywords apply.

        >>> FiniteMDP.from_outcomes([0, 0], [0, 0], [0, 0], [0.5, 0.5], [1, 0], 1, ends=[0, 1])
        FiniteMDP(1 states, 1 actions, 1 pairs, rewards, discount 1)
        """
        given = Given(rewards, discount, **options)
        indices = state_indices, action_indices, next_state_indices
        return cls.from_draft(arrays.from_outcomes(*indices, probabilities, ends, given))

    @classmethod
    def from_function(
        cls,
        start: Any,
        actions: Any,
        step: Callable[[Any, Any], Iterable[Any]],
        discount: float,
        *,
        minimise: bool = False,
        terminal: Any = None,
        initial: Any = None,
        coordinates: Any = None,
        vectorized: bool = False,
        max_states: int = functions.MAX_STATES,
    ) -> FiniteMDP:
        """The model of every state that can be reached from `start`. States are any hashables.

        Parameters
        ----------
        start : a state, a list of states, or a mapping from states to probabilities
            It is also the initial distribution. A tuple is one state.
        actions : ``actions(state)`` giving the feasible actions, or one list for all states
        step : ``step(state, action)`` yielding (probability, next state, reward)
            A fourth item, if true, ends the episode.
        discount : float
        minimise : bool
            Whether `step` yields costs.
        terminal : ``terminal(state)`` giving true or false, a list of states, or a mapping from
            states to what it is worth to be there, optional
        initial, coordinates : optional
            As for the constructor. `initial` replaces the distribution that `start` gives.
        vectorized : bool
            Whether the functions take arrays, with a tuple of arrays for tuples. `step` then
            yields arrays or single values, and ``actions(states)`` maps each action to where it
            is feasible.
        max_states : int
            With more states than this, the model is refused as endless.

        Examples
        --------
        >>> step = lambda stock, order: [(0.5, stock + order, 0), (0.5, 0, stock)]
        >>> FiniteMDP.from_function(0, lambda stock: range(3 - stock), step, 0.9)
        FiniteMDP(3 states, 3 actions, 6 pairs, rewards, discount 0.9)
        """
        check_discount(discount)
        dynamics = functions.Dynamics(start, actions, step, terminal, minimise, max_states)
        draft = (batches if vectorized else functions).explore(dynamics)
        labels = replace(draft.labels, coordinate_names=coordinates)
        return cls.from_draft(replace(draft, labels=labels), discount, initial=initial)

    @classmethod
    def from_table(
        cls,
        frame: Any,
        discount: float,
        *,
        terminal: Any = None,
        initial: Any = None,
        decimal: str | None = None,
        rewards: Any = None,
    ) -> FiniteMDP:
        """A model from a data frame with one row for each outcome.

        Its columns are state, action, next_state, probability, and reward or cost. In an optional
        column terminal, true ends the episode. A state may have a column for each coordinate, as
        in stock, season, next_stock and next_season. `rewards` is a second frame, with rewards or
        costs by state, pair or outcome. `decimal` is as for `read_mdp`.

        >>> row = {"state": "ok", "action": "run", "next_state": "ok", "probability": 1, "cost": 2}
        >>> FiniteMDP.from_table([row], discount=0.5).evaluate(["run"]).values
        array([4.])
        """
        draft = tables.from_table(frame, terminal, decimal, rewards)
        return cls.from_draft(draft, discount, initial=initial)

    @classmethod
    def from_log(
        cls,
        frame: Any,
        discount: float,
        *,
        never_left: str = "refuse",
        terminal: Any = None,
        initial: Any = None,
        decimal: str | None = None,
        rewards: Any = None,
    ) -> FiniteMDP:
        """The model estimated from observed transitions, which keeps their `counts`.

        The columns and keywords are those of `from_table`, with no probability, and an optional
        count of how often each row was seen. A state offers the actions that were seen in it.
        `never_left` is for states that are entered and never left: "refuse" them, "end" the
        episode there, or "drop" the rows that lead only to them.

        >>> log = {"state": [0, 0, 0], "action": "a", "next_state": [0, 0, 1], "reward": [1, 3, 9]}
        >>> FiniteMDP.from_log(log, discount=0.5, never_left="drop").rewards.values
        array([[2.]])
        """
        draft = logs.from_log(frame, terminal, decimal, rewards, never_left)
        return cls.from_draft(draft, discount, initial=initial)

    @classmethod
    def from_toolbox(
        cls, transitions: Any, rewards: Any = None, discount: float | None = None, **options: Any
    ) -> FiniteMDP:
        """A model in the layout of pymdptoolbox: one dense or sparse (S, S) matrix per action.

        `rewards` is (S, A), (S,), or one (S, S) matrix per action. The constructor's keywords
        apply, `costs` among them.

        >>> FiniteMDP.from_toolbox([np.eye(3), np.eye(3)[::-1]], [0, 1, 2], discount=0.9)
        FiniteMDP(3 states, 2 actions, 6 pairs, rewards, discount 0.9)
        """
        feasible = options.pop("feasible", None)
        given = Given(rewards, discount, **options)
        return cls.from_draft(libraries.from_toolbox(transitions, feasible, given))

    @classmethod
    def from_quantecon(cls, ddp: Any, discount: float | None = None, **options: Any) -> FiniteMDP:
        """The model of a ``quantecon.markov.DiscreteDP``, at its own discount by default.

        The keywords `states`, `actions`, `terminal` and `initial` are as for the constructor.

        >>> from quantecon.markov import DiscreteDP
        >>> FiniteMDP.from_quantecon(DiscreteDP([[1, -np.inf]], [[[1], [1]]], 0.9))
        FiniteMDP(1 states, 2 actions, 1 pairs, rewards, discount 0.9)
        """
        return cls.from_draft(libraries.from_quantecon(ddp, **options), discount)

    @classmethod
    def from_gymnasium(cls, env: Any, discount: float) -> FiniteMDP:
        """The model of an environment with a toy-text table ``P``, of its id, or of a bare ``P``.

        A transition marked terminated ends the episode. Wrappers count, time limits aside. An
        environment whose `step` is seen to depart from its table is refused.

        >>> FiniteMDP.from_gymnasium("FrozenLake-v1", discount=0.99)
        FiniteMDP(16 states, 4 actions, 64 pairs, rewards, discount 0.99)
        """
        return cls.from_draft(environments.from_gymnasium(env), discount)

    def to_gymnasium(
        self, max_steps: int | None = None, on_infeasible: str = "replace"
    ) -> gymnasium.Env:
        """A simulator whose observations and actions are positions in `states` and `actions`.

        Each outcome pays its own reward, or minus its cost. ``info["action_mask"]`` marks the
        feasible actions, and ``reset(options={"state": label})`` picks the start.

        Parameters
        ----------
        max_steps : int, optional
            Truncate episodes at this length.
        on_infeasible : "replace" or "raise"
            "replace" takes the state's first feasible action instead and sets
            ``info["infeasible"]``, so an agent that ignores the mask meets the same optimum.

        Examples
        --------
        >>> env = FiniteMDP([[[0, 1]], [[1, 0]]], [3, 4], 0.9, initial=0).to_gymnasium()
        >>> env.reset(seed=0)[0], env.step(0)[:3]
        (0, (1, 3.0, False))
        """
        from rpi_opt.mdps.environment import MDPEnv

        return MDPEnv(self, max_steps, on_infeasible)

    def bellman(self, q_values: Any, policy: Any = None) -> xr.DataArray:
        """Apply a policy's Bellman operator to (S, A) `q_values`, or without one the optimal."""
        chosen = None if policy is None else self.read_policy(policy)
        updated = self.pairs.bellman(self.read_q_values(q_values), chosen)
        return self.labels.over_pairs(self.user_q_values(updated), "q_values")

    def greedy(self, q_values: Any) -> xr.DataArray:
        """(S,) the first best action in each state, by its label."""
        best = self.pairs.greedy(self.read_q_values(q_values))
        return self.labels.over_states(self.labels.chosen(best.pairs), "policy")

    def evaluate(self, policy: Any) -> xr.DataArray:
        """(S,) the exact value of a policy.

        `policy` is (S,) action labels, a mapping from states to actions, a function of the state,
        or (S, A) probabilities. If no action's label is a number, positions in `actions` will do.
        At discount 1 the value is -inf, or a cost of inf, wherever it may go on losing for ever.
        """
        model, chosen = self.pairs, self.read_policy(policy)
        if model.discount < 1:
            return self.labels.over_states(self.user_values(model.evaluate(chosen)), "values")
        run = LongRun(model.chain(chosen), model.average(ending_chances(model), chosen))
        pays = model.average(np.abs(model.rewards), chosen) > 0
        values, unbounded = run.total(model.average(model.rewards, chosen), pays)
        if unbounded.any():
            raise ModelError(
                "At discount 1 this policy's total has no finite limit: it returns for ever to "
                f"{self.labels.name_states(np.flatnonzero(unbounded))}, where the pay is not 0."
            )
        return self.labels.over_states(self.user_values(values), "values")

    def __repr__(self) -> str:
        return (
            f"FiniteMDP({self.n_states:,} states, {self.n_actions:,} actions, {self.n_pairs:,} "
            f"pairs, {'costs' if self.minimise else 'rewards'}, discount {self.discount:.15g})"
        )
