"""Where states and actions lie, for the features that depend on that.

A coordinate that is a number is scaled to [0, 1]. One that is text is a category, with no order.
"""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Floats, Ints, Mask
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import Rows
from rpi_opt.mdps.labels import coordinate_frame


@dataclass(frozen=True, eq=False)
class Category:
    """A split of the points into groups."""

    group: Ints
    """Of each point, or -1 if it is in none."""
    names: list[str]


class Space:
    """The coordinates of a model's states, or of its pairs if the action is `joint` with them."""

    def __init__(self, rows: Rows, joint: bool) -> None:
        if joint and rows.of == "states":
            raise InputError("Features of states have no action to be joint with.")
        mdp, model = rows.mdp, rows.mdp.pairs
        self.size = mdp.n_pairs if joint else mdp.n_states
        self.names: list[str] = []
        """Of the numeric coordinates."""
        self.categories: list[Category] = []
        self._numbers: list[tuple[Floats, Ints]] = []
        self._add(mdp.coordinates, ~model.terminal, model.state if joint else np.arange(self.size))
        if joint:
            actions = coordinate_frame(mdp.actions, "action")
            self._add(actions, np.ones(mdp.n_actions, dtype=bool), model.action)

    @property
    def rank(self) -> int:
        return len(self.names)

    def points(self, positions: Ints) -> Floats:
        """(m, rank) the numeric coordinates of some points."""
        return np.hstack([numbers[owner[positions]] for numbers, owner in self._numbers])

    def crossed(self, categories: Any, *, skip_first: bool = False) -> Category:
        """The groups that share a level of each category, perhaps none of them a first level."""
        group, names = np.zeros(self.size, dtype=int), [""]
        for category in categories:
            count, kept = len(category.names), (group >= 0) & (category.group >= skip_first)
            keys, found = np.unique((group * count + category.group)[kept], return_inverse=True)
            group[kept], group[~kept] = found, -1
            names = [f"{names[key // count]}, {category.names[key % count]}" for key in keys]
        return Category(group, names)

    def _add(self, frame: pd.DataFrame, live: Mask, owner: Ints) -> None:
        columns = [np.zeros((len(frame), 0))]
        for name, column in frame.items():
            plain = column.dtype.kind in "biuf"
            numbers = np.array(column if plain else list(map(_as_number, column)), dtype=float)
            known = np.isfinite(numbers)
            if known.any() and (extent := np.ptp(numbers[known])):
                columns.append(np.where(known, numbers - numbers[known].min(), 0)[:, None] / extent)
                self.names.append(str(name))
            if (live & ~known).any():
                # A state such as "closed" among tuples has no coordinates, and is its own level.
                texts = np.where(column.isna(), frame.index, column)
                levels = np.array(
                    ["" if k else f"{name}={t}" for k, t in zip(known, texts, strict=True)]
                )
                names = np.unique(levels[live])
                group = np.where(live, names.searchsorted(levels), 0)
                self.categories.append(Category(group[owner], [n or name for n in names.tolist()]))
        self._numbers.append((np.hstack(columns), owner))


def _as_number(value: Any) -> float:
    if isinstance(value, date):
        return pd.Timestamp(value).value
    return float(value) if isinstance(value, Real | Decimal) else np.nan
