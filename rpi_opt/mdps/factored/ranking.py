"""The policies of a factored model: a list of conditions, served in order up to the budget."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from math import prod
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints
from rpi_opt.errors import InputError
from rpi_opt.mdps.factored.parts import PartTables, positions
from rpi_opt.mdps.factored.tables import Table, Tables
from rpi_opt.mdps.matching import show

# The rank of a condition under which a part stays idle, however much of the budget is left.
NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """A policy: go down `to_frame()`, and act on each line that holds until the budget is spent.

    Call it on a tuple of states, or a mapping by name, for the tuple of actions.
    """

    parts: Sequence[PartTables]
    budget: int
    ranks: Tables
    """For each part, its place in the list under each condition, or `NEVER`."""
    choices: Tables
    """The action that it then takes, which is 0 where it never acts."""

    @classmethod
    def by_priority(
        cls, parts: Sequence[PartTables], budget: int, priorities: Sequence[Table]
    ) -> Ranking:
        """Serve the highest positive priorities, with ties in the order of the parts.

        Part i's table is over some states, its family's among them, and last its action.
        """
        best, choices = [], []
        for part, table in zip(parts, priorities, strict=True):
            rewards = Table((*part.family, table.scope[-1]), part.rewards)
            allowed = rewards.over(table.scope) > -np.inf
            values = np.where(allowed, table.values, -np.inf)
            values[..., 0] = np.where(allowed[..., 0], 0.0, -np.inf)
            choices.append(Table(table.scope[:-1], values.argmax(axis=-1) * (budget > 0)))
            best.append(np.where(allowed[..., 0], values.max(axis=-1), np.inf).ravel())
        order = np.argsort(-np.concatenate(best), kind="stable").argsort()
        ranks = [
            Table(choice.scope, np.where(choice.values, own.reshape(choice.values.shape), NEVER))
            for choice, own in zip(
                choices, np.split(order, np.cumsum([*map(len, best)])[:-1]), strict=True
            )
        ]
        return cls(parts, budget, Tables(ranks), Tables(choices))

    @classmethod
    def by_rule(cls, parts: Sequence[PartTables], budget: int, rule: Callable[..., Any]) -> Ranking:
        """The ranking of a user's rule, as `FactoredMDP.ranking` describes it."""
        priorities = []
        for number, part in enumerate(parts):
            values, members = np.full(part.rewards.shape, -1.0), (number, *part.parents)
            for cell in product(*(range(len(parts[member].states)) for member in members)):
                at = dict(zip(members, cell, strict=True))
                given = part.name, *(parts[member].states[at[member]] for member in members)
                place = tuple(at[member] for member in part.family)
                values[place] = _asked(rule, given, part.actions, part.rewards[place] > -np.inf)
            priorities.append(Table((*part.family, len(parts) + number), values))
        return cls.by_priority(parts, budget, priorities)

    @classmethod
    def idle(cls, parts: Sequence[PartTables]) -> Ranking:
        """No action at all, even where that is barred: for searches that involve no actions."""
        ranks = [Table((i,), np.full(len(part.states), NEVER)) for i, part in enumerate(parts)]
        return cls(parts, 0, Tables(ranks), Tables([Table(r.scope, 0 * r.values) for r in ranks]))

    def with_actions(self, states: Ints) -> Ints:
        """(2n, batch) these states, and below them their actions."""
        return np.vstack([states, self.act(states)])

    def act(self, states: Ints) -> Ints:
        """(n, batch) actions for (n, batch) states."""
        cells = self.ranks.cells(states)
        ranks, last = self.ranks.flat[cells], max(self.budget - 1, 0)
        cut = ranks.min(axis=0) if not last else np.partition(ranks, last, axis=0)[last]
        return self.choices.flat[cells] * (ranks <= cut)

    def same_as(self, other: Ranking) -> bool:
        return all(
            np.array_equal(ours.flat, theirs.flat)
            for ours, theirs in ((self.ranks, other.ranks), (self.choices, other.choices))
        )

    def to_frame(self) -> pd.DataFrame:
        """A line for each condition, in order: the part, its state, other states, the action."""
        parts, entries, lines = self.parts, [], []
        for i, ranks in enumerate(self.ranks.tables):
            for cell in zip(*np.nonzero(ranks.values < NEVER), strict=True):
                held = dict(zip(ranks.scope, cell, strict=True))
                job = i, held.pop(i), self.choices.tables[i].values[cell]
                entries.append((ranks.values[cell], job, held))
        for (i, own, action), run in groupby(sorted(entries), key=itemgetter(1)):
            for held in _merged([entry[2] for entry in run], parts):
                others = ", ".join(f"{parts[v].name} is {parts[v].states[s]}" for v, s in held)
                lines.append(
                    (parts[i].name, parts[i].states[own], others, parts[i].actions[action])
                )
        frame = pd.DataFrame(lines, columns=["part", "state", "while", "action"])
        frame.insert(0, "rank", frame.index + 1)
        return frame if frame["while"].any() else frame.drop(columns="while")

    def __call__(self, state: Any) -> tuple[Hashable, ...]:
        chosen = self.act(positions(self.parts, state)[:, None])[:, 0]
        return tuple(part.actions[a] for part, a in zip(self.parts, chosen, strict=True))

    def __repr__(self) -> str:
        if (frame := self.to_frame()).empty:
            return "Leave every part idle."
        table = frame.to_string(index=False, max_rows=10)
        return f"Act on the first {self.budget} of these lines that hold:\n{table}"


def _merged(conditions: list[dict[int, int]], parts: Sequence[PartTables]) -> list[Any]:
    """Neighbouring conditions as one, if together they cover every state of the parts that vary."""
    fixed = {v: s for v, s in conditions[0].items() if all(c[v] == s for c in conditions)}
    covered = prod(len(parts[v].states) for v in conditions[0] if v not in fixed)
    return [held.items() for held in ([fixed] if covered == len(conditions) else conditions)]


def _asked(
    rule: Callable[..., Any], given: tuple[Any, ...], actions: tuple[Hashable, ...], allowed: Any
) -> Any:
    """A priority for each action of one part in one condition, from the rule's answer."""
    call = f"rule({', '.join(map(show, given))})"
    try:
        answer = rule(*given)
    except TypeError as cause:
        raise InputError(
            f"{call} failed: {cause}. A priority rule takes a part's name, its state and its "
            "parents' states."
        ) from cause
    options = [actions[a] for a in np.flatnonzero(allowed) if a]
    named = isinstance(answer, tuple) and len(answer) == 2
    priority = answer[0] if named else 0 if answer is None else answer
    if not isinstance(priority, Real | np.bool_) or not np.isfinite(float(priority)):
        raise InputError(f"{call} must give a finite priority or (priority, action): {answer!r}.")
    values = np.full(len(actions), -1.0)
    if named and answer[1] == actions[0]:
        priority = 0
    if float(priority) > 0 or not allowed[0]:
        wanted = [answer[1]] if named else options
        if len(wanted) != 1 or wanted[0] not in options:
            raise InputError(
                f"{call} gave {answer!r}, and the actions there other than the idle one are "
                f"{options}. Give (priority, action) with one of them, or 0 to stay idle."
            )
        values[actions.index(wanted[0])] = max(float(priority), 0.0)
    return values
