"""From a grid of settings and seeds to the list of units of work."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from rpi_opt.arrays import Seeds, check_seeds
from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.outputs import RESERVED_NAMES

Grid = Mapping[str, Iterable[Any]]


@dataclass(frozen=True)
class Unit:
    """One call of the run function: a cell of the grid, and one seed or one group of seeds."""

    labels: dict[str, Any]
    seeds: tuple[int, ...]


def labelled_grid(grid: Grid) -> dict[str, dict[Any, Any]]:
    """Return the grid as ``{setting: {label: value}}``."""
    return {name: _labelled(name, values) for name, values in grid.items()}


def _labelled(name: str, values: Iterable[Any]) -> dict[Any, Any]:
    if name in (*RESERVED_NAMES, "seeds"):
        raise InputError(f"A setting cannot be called {name!r}: the sweep uses that name.")
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"The grid's {name!r} must be a list or a dict of values, not {values!r}.")
    labels = [label.item() if isinstance(label, np.generic) else label for label in values]
    if not labels:
        raise InputError(f"The grid's {name!r} has no values.")
    all_numbers = all(isinstance(label, Real) and label == label for label in labels)
    if not (all_numbers or all(isinstance(label, str) for label in labels)):
        raise InputError(
            f"The grid's {name!r} must hold only numbers or only texts. Name other values with "
            "a dict, such as {'small': value, 'large': value}."
        )
    if len(set(labels)) < len(labels):
        raise InputError(f"The grid's {name!r} repeats a value: {labels}.")
    return dict(
        zip(labels, values.values() if isinstance(values, Mapping) else labels, strict=True)
    )


def plan_units(
    grid: dict[str, dict[Any, Any]],
    seeds: Seeds | Callable[..., Seeds],
    group_size: int | Callable[..., int],
) -> list[Unit]:
    """List the units, every cell's first seeds first, so that a broken sweep is still balanced."""
    shared = () if callable(seeds) else check_seeds(seeds)
    ranked: list[tuple[int, Unit]] = []
    for cell in itertools.product(*grid.values()):
        labels = dict(zip(grid, cell, strict=True))
        own = check_seeds(seeds(**labels)) if callable(seeds) else shared
        size = group_size(**labels) if callable(group_size) else group_size
        if not isinstance(size, Integral) or size < 1:
            raise InputError(f"group_size must be a positive integer, not {size!r}.")
        for start in range(0, len(own), size):
            ranked.append((start, Unit(labels, own[start : start + size])))
    if not ranked:
        raise InputError("The sweep has no seeds to run.")
    return [unit for _, unit in sorted(ranked, key=lambda pair: pair[0])]
