"""From a grid of settings and seeds to the list of units of work."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rpi_opt.arrays import Seeds, check_count, check_seeds
from rpi_opt.errors import InputError

RESERVED_NAMES = ("seed", "status", "error", "cpu_seconds")

Choices = dict[str, dict[Any, Any]]
"""A grid as ``{setting: {label: value}}``."""


class Unit(NamedTuple):
    """One call of the run function: a label for each setting, and a seed or a group of seeds."""

    labels: tuple[Any, ...]
    seeds: tuple[int, ...]


def labelled(name: str, values: Iterable[Any]) -> dict[Any, Any]:
    """Return one setting's values by their labels."""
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
    named = values.values() if isinstance(values, Mapping) else labels
    return dict(zip(labels, named, strict=True))


def plan_units(
    choices: Choices,
    seeds: Seeds | Callable[..., Seeds] | None,
    group_size: int | Callable[..., int] | None,
) -> list[Unit]:
    """List the units, every cell's first seeds first, so that a broken sweep is still balanced."""
    if seeds is None and group_size is not None:
        raise InputError("group_size needs seeds.")
    shared = (0,) if seeds is None or callable(seeds) else check_seeds(seeds)
    starts: dict[Unit, int] = {}
    for cell in itertools.product(*choices.values()):
        labels = dict(zip(choices, cell, strict=True))
        own = check_seeds(seeds(**labels)) if callable(seeds) else shared
        size = group_size(**labels) if callable(group_size) else group_size
        size = 1 if size is None else check_count(size, "group_size")
        starts |= {Unit(cell, own[i : i + size]): i for i in range(0, len(own), size)}
    if not starts:
        raise InputError("The sweep has no seeds to run.")
    return sorted(starts, key=starts.__getitem__)
