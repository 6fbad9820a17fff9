"""Finding the model behind functions that take arrays, a batch of states at a time."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from rpi_opt.arrays import Ints, Mask
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import NEGATIVE_NOISE, Draft
from rpi_opt.mdps.labels import coordinate_frame
from rpi_opt.mdps.limits import MAX_ENTRIES, check_size
from rpi_opt.mdps.matching import as_index
from rpi_opt.mdps.sources.functions import MAX_YIELDED, OUTCOME_FIELDS, Dynamics, Findings, listed
from rpi_opt.mdps.sources.numbering import Columns, Numbering, common_type, join

# Outcomes in one batch: enough to hide the cost of a call, and few enough to stay in the cache.
BATCH = 40_000
# Each step away from the start needs a call of its own, and this many take several seconds.
MAX_DEPTH = 30_000


def explore(dynamics: Dynamics) -> Draft:
    """A draft of everything that the starts lead to, in the order that single calls find it."""
    search = _Search(dynamics)
    blocks, chances = search.numbering.blocks, search.found.chances
    visited, first, size = 0, 0, 16
    for _ in range(MAX_DEPTH):
        level = [join(parts) for parts in zip(*blocks[visited:], strict=True)]
        visited, done = len(blocks), 0
        while done < len(level[0]):
            batch, before = [part[done : done + size] for part in level], len(chances)
            search.visit(batch, first + done)
            done += (count := len(batch[0]))
            size = min(BATCH * count // max(len(chances) - before, 1) + 1, 4 * size, BATCH)
        first += done
        if visited == len(blocks):
            states = [join(parts) for parts in zip(*blocks, strict=True)]
            return search.found.draft(dynamics, _labels(states, search.sample))
    raise ModelError(
        f"Some states lie more than {MAX_DEPTH:,} steps from the start, and each step takes a call "
        "of its own. If they never end, cap them in step. Otherwise give them all as start, such "
        "as a range, and the true start as initial=."
    )


class _Store:
    """A list of numbers in NumPy's memory, whose large pages fill faster than an `array`'s."""

    def __init__(self, kind: str) -> None:
        self._room, self._count = np.empty(0, kind), 0

    def extend(self, items: Any) -> None:
        if (count := self._count + len(items)) > len(self._room):
            held, self._room = np.asarray(self), np.empty(4 * count, self._room.dtype)
            self._room[: len(held)] = held
        self._room[self._count : count], self._count = items, count

    def __len__(self) -> int:
        return self._count

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._room[: self._count]


class _Search:
    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics, self.found = dynamics, Findings(_Store)
        self.sample = next(iter(dynamics.initial))
        """A state, whose form all the others have."""
        self.numbering = Numbering(len(starts := _columns(list(dynamics.initial))))
        self.numbering.number(starts)
        self._offers: dict[tuple[Hashable, ...], tuple[Ints, Columns]] = {}

    def visit(self, states: Columns, first: int) -> None:
        """Keep the outcomes of these states, whose numbers run from `first`."""
        dynamics, found, sample = self.dynamics, self.found, self.sample
        numbers = np.arange(first, first + len(states[0]))
        if dynamics.terminal:
            if callable(dynamics.terminal):
                ended = _flags(dynamics.terminal(_pack(states, sample)), len(numbers), "terminal")
            else:
                ended = np.array([state in dynamics.terminal for state in _labels(states, sample)])
            found.ended += numbers[ended].tolist()
            states, numbers = [part[~ended] for part in states], numbers[~ended]
        if not len(numbers) or not (pairs := self._pairs(states)):
            return
        owner, column, action = pairs
        given = dynamics.step(_pack([part[owner] for part in states], sample), action)
        chance, paid, ends, *successor = _tables(given, len(owner), sample)
        state, sizes, kept = numbers[owner], np.full(len(owner), chance.shape[1]), None
        by_pair = paid.shape[1] == 1 and not ends.any() and not len(found.ends)
        if not by_pair:
            if not len(found.ends):  # from here on each outcome has its own pay
                spread, found.pays = np.repeat(found.pays, found.sizes), _Store("d")
                found.pays.extend(spread)
                found.ends.extend(np.zeros(len(spread), dtype=bool))
            paid, ends = (np.broadcast_to(table, chance.shape) for table in (paid, ends))
        allowed: Any = slice(None)
        if not chance.min() > 0 or (paid == dynamics.barred).any():
            kept = ~((chance >= NEGATIVE_NOISE) & (chance <= 0))
            allowed = ~(kept & (paid == dynamics.barred)).any(axis=1)
            kept &= allowed[:, None]
            state, column, sizes = state[allowed], column[allowed], kept.sum(axis=1)[allowed]

        def flat(table: Any) -> Any:
            return table.ravel() if kept is None else table[kept]

        paid, ends = (paid[allowed, 0], ends[:0, 0]) if by_pair else (flat(paid), flat(ends))
        if len(chance := flat(chance)):
            found.successors.extend(self._number(list(map(flat, successor)), ends, state, sizes))
        stores = found.pair_state, found.pair_action, found.sizes, found.chances, found.pays
        for store, items in zip(stores, (state, column, sizes, chance, paid), strict=True):
            store.extend(items)
        found.ends.extend(ends)
        found.check_size()

    def _number(self, states: Columns, ends: Mask, origin: Ints, sizes: Ints) -> Ints:
        """The numbers of these next states. One that ends the episode is not followed."""
        dynamics, wanted = self.dynamics, ~ends if ends.any() else None
        if wanted is not None and dynamics.values:
            last = _labels([part[ends] for part in states], self.sample)
            wanted[ends] = [state in dynamics.values for state in last]
        numbers = self.numbering.number(states, wanted)
        if self.numbering.count > dynamics.max_states:
            newest = _labels(self.numbering.blocks[-1], self.sample)[-1]
            dynamics.check_growth(self.numbering.count, newest)
        return numbers if wanted is None else np.where(numbers < 0, origin.repeat(sizes), numbers)

    def _pairs(self, states: Columns) -> tuple[Ints, Ints, Any] | None:
        """For each feasible pair: its place in `states`, its action's number, and the action."""
        offered, size = self.dynamics.actions, len(states[0])
        if callable(offered) and not isinstance(
            offered := offered(_pack(states, self.sample)), Mapping
        ):
            raise ModelError(
                "With vectorized=True, actions(states) must give a dict from each action to where "
                "it is feasible, such as {order: stock + order <= 20 for order in range(21)}."
            )
        check_size(size * len(offered))
        allowed = np.ones((size, len(offered)), dtype=bool)
        for place, mask in enumerate(offered.values() if isinstance(offered, Mapping) else ()):
            allowed[:, place] = _flags(mask, size, "actions")
        owner, choice = allowed.nonzero()
        if not len(owner):
            return None
        if (actions := tuple(offered)) not in self._offers:
            numbers = [
                self.found.actions.setdefault(one, len(self.found.actions)) for one in actions
            ]
            self._offers[actions] = np.array(numbers), _columns(list(actions))
        column, parts = self._offers[actions]
        return owner, column[choice], _pack([part[choice] for part in parts], actions[0])


def _tables(given: Any, size: int, sample: Any) -> list[Any]:
    """What `step` gave, as (pairs, yields) tables: probability, pay, ends, then the next state."""

    def copied(outcome: Any) -> list[Any]:
        # At once, since a generator may change its arrays before it yields again.
        chance, successor, paid, ends = outcome if len(outcome) != 3 else (*outcome, False)
        parts: Any = successor if isinstance(sample, tuple) else (successor,)
        if isinstance(sample, tuple) and (isinstance(parts, str) or len(parts) != len(sample)):
            raise ValueError(f"a next state must be a tuple with as many parts as {sample!r}")
        return [np.array(item) for item in (chance, paid, ends, *parts)]

    limit = min(MAX_ENTRIES // (OUTCOME_FIELDS * size), MAX_YIELDED)
    try:
        if not (fields := list(zip(*listed(map(copied, given), "step", limit=limit), strict=True))):
            raise ValueError("it gave nothing")
        kinds, tables = (float, float, bool, *map(common_type, fields[3:])), []
        for field, (items, kind) in enumerate(zip(fields, kinds, strict=True)):
            # A pay or an end that all outcomes share is kept once.
            shared = field in (1, 2) and all(_same(one, items[0]) for one in items[1:])
            tables.append(table := np.empty((size, 1 if shared else len(items)), kind))
            for place in range(table.shape[1]):
                table[:, place] = items[place]
    except (TypeError, ValueError) as cause:
        raise ModelError(
            "step must yield (probability, next state, reward), each a single value or an array "
            f"with an entry for each of the {size} pairs that it was given: {cause}."
        ) from cause
    return tables


def _same(one: Any, other: Any) -> bool:
    return one.dtype == other.dtype and one.tobytes() == other.tobytes()


def _flags(given: Any, size: int, name: str) -> Mask:
    if (flags := np.asarray(given)).dtype != bool or flags.shape not in {(), (size,)}:
        raise ModelError(
            f"{name} must say true or false for each of the {size} states it is given."
        )
    return flags if flags.ndim else np.full(size, flags)


def _columns(labels: list[Any]) -> Columns:
    if len({len(label) if isinstance(label, tuple) else 0 for label in labels}) > 1:
        raise ModelError("To go into arrays, all states, and all actions, must have as many parts.")
    return [column.to_numpy() for _, column in coordinate_frame(as_index(labels)).items()]


def _pack(columns: Columns, sample: Any) -> Any:
    """Columns in the form of the label `sample`: one array, a tuple of them, or a named tuple."""
    own = [column.copy() for column in columns]  # the user's function may change them
    return getattr(sample, "_make", tuple)(own) if isinstance(sample, tuple) else own[0]


def _labels(columns: Columns, sample: Any) -> list[Any]:
    lists = [column.tolist() for column in columns]
    if not isinstance(sample, tuple):
        return lists[0]
    rows = zip(*lists, strict=True)
    return list(map(sample._make, rows) if hasattr(sample, "_make") else rows)
