"""A factored result, with its model, as named arrays and back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.parts import PartTables
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Table, Tables, union
from rpi_opt.mdps.formats.packing import label_from_json, label_to_json
from rpi_opt.results.factored.records import FactoredCertificate, FactoredResult

PART_LABELS = ("name", "states", "actions", "parents")
PART_ARRAYS = ("transitions", "rewards", "initial")
TEXTS = ("algorithm", "stop_reason", "message")


def pack(result: FactoredResult) -> xr.Dataset:
    """Arrays of one kind are stored end to end, with costs negated. Labels are stored as JSON."""
    mdp, certificate, policy = result.mdp, result.certificate, result.policy
    sums = {"floor": certificate.floor, "ceiling": certificate.ceiling}
    sums |= {"ranks": policy.ranks, "choices": policy.choices}
    arrays = {name: tables.flat for name, tables in sums.items()}
    for name in PART_ARRAYS:
        arrays[name] = np.concatenate([getattr(part, name).ravel() for part in mdp.parts])
    outline = {
        "parts": [[getattr(part, name) for name in PART_LABELS] for part in mdp.parts],
        "model": [mdp.discount, mdp.budget, mdp.minimise],
        "scopes": {name: [t.scope for t in tables.tables] for name, tables in sums.items()},
        "features": result.features,
        "settings": result.settings,
    }
    attrs = {name: getattr(result, name) for name in TEXTS}
    attrs |= {"outline": json.dumps(outline, default=label_to_json), "format_version": 2}
    variables = {name: (f"{name}_entry", array) for name, array in arrays.items()}
    return result.history.assign(variables).assign_attrs(attrs)


def unpack(data: xr.Dataset) -> FactoredResult:
    """The result that `pack` stored."""
    outline = json.loads(data.attrs["outline"])
    labels = label_from_json(outline["parts"])
    sizes = [len(states) for _, states, _, _ in labels]
    families = [union([(i, *part[3])]) for i, part in enumerate(labels)]
    pairs = [(*(sizes[i] for i in f), len(p[2])) for f, p in zip(families, labels, strict=True)]
    columns = (
        _split(data["transitions"], ((*pair, s) for pair, s in zip(pairs, sizes, strict=True))),
        _split(data["rewards"], pairs),
        _split(data["initial"], ((size,) for size in sizes)),
    )
    parts = [PartTables(*own, *rest) for own, *rest in zip(labels, families, *columns, strict=True)]
    mdp = FactoredMDP.from_tables(parts, *outline["model"])

    def tables(name: str) -> Tables:
        scopes = label_from_json(outline["scopes"][name])
        arrays = _split(data[name], ([sizes[i] for i in scope] for scope in scopes))
        return Tables(list(map(Table, scopes, arrays)))

    history = data.drop_dims([dim for dim in data.dims if dim != "iteration"]).drop_attrs()
    policy = Ranking(mdp.parts, mdp.budget, tables("ranks"), tables("choices"))
    bounds = tables("floor"), tables("ceiling"), float(history["gap"][-1])
    return FactoredResult(
        mdp,
        list(label_from_json(outline["features"])),
        settings=outline["settings"],
        certificate=FactoredCertificate(mdp, policy, *bounds),
        history=history,
        **{name: data.attrs[name] for name in TEXTS},
    )


def _split(stored: xr.DataArray, shapes: Iterable[Sequence[int]]) -> list[Any]:
    shapes = list(shapes)
    pieces = np.split(stored.values, np.cumsum([*map(prod, shapes)])[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
