"""The model of a Gymnasium environment: its table P, seen through its wrappers, and then tried."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import cycle, islice, product
from random import Random
from typing import Any

import numpy as np

from rpi_opt.arrays import as_floats
from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.sources import arrays
from rpi_opt.mdps.sources.given import Given
from rpi_opt.mdps.sources.libraries import resting_states

# The trial takes this many steps for each pair, within these bounds, and as many in episodes.
STEPS_PER_PAIR, MIN_STEPS, MAX_STEPS = 20, 1_000, 10_000
# An outcome is refused if a true table would let it come that often with less than this chance.
SURPRISE = 1e-12
# Rewards may come back in single precision.
REWARD_ERROR = 1e-6
DEPARTS = "The environment does not follow its table P and its initial_state_distrib."
RESET = "reset"
WAY_OUT = "Describe it with FiniteMDP.from_function, or pass the table P itself to model only that."

# (probability, next state, reward, terminated) for each state and action.
Table = dict[tuple[int, int], list[tuple[Any, ...]]]


def from_gymnasium(env: Any) -> Draft:
    """The model of an environment, of its id, or of a bare table P."""
    if isinstance(env, Mapping | list | tuple):
        return _draft(_read(env), len(env))
    import gymnasium

    try:
        layers = [gymnasium.make(env) if isinstance(env, str) else env]
    except (gymnasium.error.Error, ImportError) as cause:
        raise InputError(f"Gymnasium cannot make {env!r}: {cause}") from None
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    if not (owners := [layer for layer in layers if hasattr(layer, "P")]):
        raise InputError(
            f"{type(layers[-1]).__name__} has no table P of transitions, as FrozenLake, "
            "CliffWalking and Taxi have. Describe it with FiniteMDP.from_function instead."
        )
    env, owner = layers[0], owners[0]
    initial = next(filter(np.ndim, (getattr(x, "initial_state_distrib", 0) for x in layers)), None)
    draft = _draft(table := _read(owner.P), len(owner.P))
    if getattr(type(layers[-1]), "step", gymnasium.Env.step) is not gymnasium.Env.step:
        try:
            with _borrowed(layers):
                table = table if owner is env else _through_wrappers(table, layers, owner)
            with _borrowed(layers):
                _try(table, layers, initial)
        except InputError:
            raise
        except Exception as cause:  # it is the user's code, which may raise anything
            raise InputError(f"Trying the environment raised {cause!r}. {WAY_OUT}") from cause
        draft = _draft(table, len(owner.P))
    return replace(draft, initial=initial)


def _read(given: Any) -> Table:
    def items(table: Any) -> Any:
        return table.items() if isinstance(table, Mapping) else enumerate(table)

    try:
        return {
            # A pair with no outcomes is kept, so that its sum of 0 is reported.
            (state, action): [(float(p), to, float(r), bool(end)) for p, to, r, end in each]
            or [(0.0, state, 0.0, False)]
            for state, choices in items(given)
            for action, each in items(choices)
        }
    except (TypeError, ValueError) as cause:
        raise ModelError(
            "P[state][action] must list (probability, next state, reward, terminated), with "
            f"states and actions as whole numbers: {cause}"
        ) from None


def _draft(table: Table, n_states: int) -> Draft:
    rows = [(*pair, to, p, r, end) for pair, each in table.items() for p, to, r, end in each]
    state, action, to, chance, paid, ends = as_floats(rows, "P", ModelError).reshape(-1, 6).T
    given = Given(paid, None, states=range(n_states))
    draft = arrays.from_outcomes(state, action, to, chance, ends, given)
    return replace(draft, terminal=resting_states(draft))


@contextmanager
def _borrowed(layers: list[Any]) -> Iterator[None]:
    """Let the layers run on copies of their attributes, so that the user's are left as they were.

    A copy of the whole would not do, since a wrapper's function may hold the original.
    """
    own = [vars(layer) for layer in layers]
    kept = [*layers, *(held.get(key) for held in own for key in ("P", "window_surface", "clock"))]
    shared = {id(thing): thing for thing in kept}
    try:
        for layer in layers:
            layer.__dict__ = deepcopy(vars(layer), shared)
        if getattr(layers[-1], "render_mode", None) == "human":
            layers[-1].render_mode = None
        layers[0].reset(seed=0)
        yield
    finally:
        for layer, held in zip(layers, own, strict=True):
            layer.__dict__ = held


def _through_wrappers(table: Table, layers: list[Any], owner: Any) -> Table:
    """The table that the wrappers round `owner` make of its own, by playing them each outcome."""
    env, inner, seen = layers[0], layers[-1], Table()
    played: list[Any] = []

    def step(action: Any) -> tuple[Any, ...]:
        played[:] = table[state, int(action)]
        _, inner.s, reward, ends = played[len(each) % len(played)]
        return inner.s, reward, ends, False, {}

    owner.step = step
    first, count = int(env.action_space.start), int(env.action_space.n)
    same = env.action_space == owner.action_space
    states = dict.fromkeys(state for state, _ in table)
    for state, action in table if same else product(states, range(first, first + count)):
        each = seen[state, action] = []
        while not each or len(each) < len(played):
            inner.s = state
            observed, reward, ends, truncated, _ = env.step(action)
            chance, successor, *_ = played[len(each) % len(played)]
            if np.ndim(observed) or observed != successor:
                raise InputError(
                    f"A wrapper shows state {successor} as {observed!r:.60}. Pass the environment "
                    "inside the wrapper that changes observations."
                )
            each.append((chance, successor, float(reward), bool(ends)))
            if ends or truncated:
                env.reset()
    return seen


def _try(table: Table, layers: list[Any], initial: Any) -> None:
    """Refuse an environment whose steps, from every state and in episodes, are not the table's."""
    env, inner, rng = layers[0], layers[-1], Random(0)
    actions: dict[int, list[int]] = {}
    for state, action in table:
        actions.setdefault(state, []).append(action)
    steps = min(max(STEPS_PER_PAIR * len(table), MIN_STEPS), MAX_STEPS)
    # The toy-text environments keep their state in `s`, so they can be put in any.
    movable = env.reset()[0] == getattr(inner, "s", None)
    jumps = islice(cycle(table), max(steps, len(table)) * int(movable))
    counts, over = defaultdict[Any, Counter[Any]](Counter), True
    for jump in [None] * steps + list(jumps):
        if over:
            state = env.reset()[0]
            counts[RESET][state, 0.0, False] += 1
        if jump:
            inner.s = state = jump[0]
        pair = jump or (state, rng.choice(actions[state]))
        state, reward, ends, truncated, _ = env.step(pair[1])
        counts[pair][state, float(reward), bool(ends)] += 1
        over = ends or truncated
    if initial is None:
        del counts[RESET]
    starts = [] if initial is None else [(p, to, 0.0, False) for to, p in enumerate(initial)]
    _check_counts({**table, RESET: starts}, counts)


def _check_counts(table: dict[Any, Any], counts: dict[Any, Counter[Any]]) -> None:
    """Test each pair's outcomes, and then all first outcomes together, all second ones, and so on.

    Pooled, a small shift shows. A binomial's tail bounds that of a sum of unequal chances.
    """
    from scipy.special import bdtrc

    seen, expected = Counter[Any](), defaultdict[Any, float](float)
    tries = Counter[Any]({None: sum(met.total() for met in counts.values())})
    for pair, met in counts.items():
        tries[pair], chances = met.total(), defaultdict[Any, float](float)
        for chance, *outcome in table[pair]:
            chances[*outcome] += chance
        for (state, reward, ends), count in met.items():
            errors = [
                abs(paid - reward) if (to, end) == (state, ends) and chance > 0 else np.inf
                for (to, paid, end), chance in chances.items()
            ]
            if not min(errors) <= REWARD_ERROR * abs(reward):
                raise InputError(
                    f"{DEPARTS} {_name(pair).capitalize()} gave state {state}, reward {reward:g} "
                    f"and terminated={ends}, which they rule out. {WAY_OUT}"
                )
            seen.update({(group, errors.index(min(errors))): count for group in (pair, None)})
        for group, (rank, chance) in product((pair, None), enumerate(chances.values())):
            expected[group, rank] += chance * tries[pair]
    for (group, rank), count in seen.items():
        if bdtrc(count - 1, tries[group], min(expected[group, rank] / tries[group], 1)) < SURPRISE:
            raise InputError(
                f"{DEPARTS} Outcome {rank + 1} of {_name(group)} came {count} times in "
                f"{tries[group]}, where they make it about {expected[group, rank]:.0f}. {WAY_OUT}"
            )


def _name(pair: Any) -> str:
    return f"state {pair[0]}, action {pair[1]}" if isinstance(pair, tuple) else pair or "each pair"
