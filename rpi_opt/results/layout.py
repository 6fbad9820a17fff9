"""The order in which states are shown: sorted by their coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.arrays import Ints
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.matching import as_index

MAX_LABEL = 20


@dataclass(frozen=True, eq=False)
class Scale:
    """One coordinate: its distinct levels in order, and where each point lies among them."""

    name: str
    levels: pd.Index
    place: Ints
    """-1 for a point that lacks the coordinate."""

    @classmethod
    def of_labels(cls, name: str, labels: pd.Index) -> Scale:
        """Numbers go by size. Any other labels keep their order, which may well be meant."""
        order = labels.argsort() if is_numeric(labels) else np.arange(len(labels))
        return cls(name, labels[order], order.argsort())


def is_numeric(labels: pd.Index) -> bool:
    return labels.dtype.kind in "iuf" or all(isinstance(label, Real) for label in labels)


def scales(mdp: FiniteMDP) -> list[Scale]:
    """A scale for each coordinate of the states, or one for their labels if most have none."""
    columns = mdp.labels.coordinates
    if (alone := columns.shape[1] == 1) or columns.isna().all(axis=1).mean() > 0.5:
        name = str(columns.columns[0]) if alone else "state"
        return [Scale.of_labels(name, as_index(columns[name]) if alone else mdp.states)]
    found = []
    for name, column in columns.items():
        place, levels = pd.factorize(column.convert_dtypes().to_numpy(object))
        order = sorted(range(len(levels)), key=lambda i: _sort_key(levels[i]))
        place = np.append(np.argsort(order), -1)[place]
        found.append(Scale(str(name), as_index(levels[order]), place))
    return found


def grid_scales(mdp: FiniteMDP, shape: tuple[int, ...]) -> list[Scale]:
    """Scales for a flattened (S,) or (horizon, S) array. The first two go down and across."""
    found = scales(mdp)
    plane = sorted(found, key=lambda scale: -len(scale.levels))[:2]
    found.sort(key=lambda scale: (scale not in plane, scale.name == "x"))
    if len(shape) == 1:
        return found
    time, state = np.indices(shape).reshape(2, -1)
    found = [replace(scale, place=scale.place[state]) for scale in found]
    return [*found, Scale("time", pd.RangeIndex(shape[0]), time)]


def slices(scales: list[Scale], most: int) -> dict[str, Ints]:
    """The points of a few planes, from the first level of the other scales to the last, by name."""
    points, others = np.flatnonzero((scales[0].place >= 0) & (scales[1].place >= 0)), scales[2:]
    key = np.zeros(len(points), dtype=int)
    for scale in others:
        key = np.unique(key * (len(scale.levels) + 1) + scale.place[points], return_inverse=True)[1]
    planes = {}
    for chosen in np.unique(np.linspace(0, key.max(), most).round()):
        inside = points[key == chosen]
        levels = (f"{short(s.name)} = {short(s.levels[s.place[inside[0]]])}" for s in others)
        planes[", ".join(levels)] = inside
    return planes


def _sort_key(level: Any) -> tuple[bool, Any]:
    return (False, level) if isinstance(level, Real) else (True, str(level))


def state_order(mdp: FiniteMDP) -> Ints:
    """The states' positions, sorted by coordinate. Those that have none come last."""
    return np.lexsort([scale.place % (mdp.n_states + 1) for scale in reversed(scales(mdp))])


def state_frame(mdp: FiniteMDP, states: Ints) -> pd.DataFrame:
    """The coordinates of some states. A state that has none stands in the first column."""
    frame = mdp.labels.coordinates.reset_index(drop=True)
    if (odd := frame.isna().all(axis=1).to_numpy()).any():
        frame = frame.convert_dtypes().astype(object)
        frame[frame.columns[0]] = as_index(np.where(odd, mdp.states, frame.iloc[:, 0]))
    return frame.take(states).reset_index(drop=True)


def around(before: Mapping[str, Any], frame: pd.DataFrame, after: Mapping[str, Any]) -> Any:
    """`frame` between further columns. A coordinate that has one of their names gives way."""
    middle = {f"state_{n}" if n in before or n in after else n: c for n, c in frame.items()}
    return pd.DataFrame({**before, **middle, **after})


def spaced(count: int, most: int) -> Ints:
    """At most `most` evenly spaced positions out of `count`, from the first."""
    return np.arange(0, count, -(-count // most))


def short(label: Any) -> str:
    """A label on one short line, with nothing that could act on a terminal."""
    text = "".join(c if c.isprintable() else "?" for c in " ".join(str(label).split()))
    return text if len(text) <= MAX_LABEL else text[: MAX_LABEL - 1] + "…"
