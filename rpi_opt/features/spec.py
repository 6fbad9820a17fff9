"""Features by name, for the command line."""

import inspect
from collections.abc import Callable
from typing import Any

from rpi_opt.errors import InputError
from rpi_opt.features.builders import aggregation, join, random, tabular
from rpi_opt.features.matrix import Of
from rpi_opt.features.smooth import polynomial, radial_basis, tile_coding
from rpi_opt.mdps import FiniteMDP

BUILDERS: dict[str, Callable[..., Any]] = {
    "tabular": tabular,
    "aggregation": aggregation,
    "polynomial": polynomial,
    "rbf": radial_basis,
    "tiles": tile_coding,
    "random": random,
}
USAGE = (
    "Use tabular, aggregation:GROUPS, polynomial:DEGREE, rbf:COUNT, tiles:TILES[:TILINGS] or "
    "random:COUNT, and join them with +. Polynomial, rbf and tiles can end in :joint."
)


def from_spec(mdp: FiniteMDP, spec: str, *, of: Of = "pairs") -> Any:
    """Features from text such as ``"polynomial:3+rbf:10"`` or ``"tiles:8:4:joint"``.

    >>> import rpi_opt as ro
    >>> ro.features.from_spec(ro.mdps.chain_walk(), "polynomial:3+rbf:10").shape
    (100, 28)
    """
    parts = []
    for part in spec.lower().replace(" ", "").split("+"):
        name, *words = part.split(":")
        options = {"joint": True} if words[-1:] == ["joint"] else {}
        try:
            build, numbers = BUILDERS[name], [int(w) for w in words[: len(words) - len(options)]]
            inspect.signature(build).bind(mdp, *numbers, **options)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"Cannot read the features {part!r}. {USAGE}") from None
        parts.append(build(mdp, *numbers, **options, of=of))
    return join(*parts)
