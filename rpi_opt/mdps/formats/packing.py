"""A model as named arrays and back, losing nothing and needing no pickle."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from rpi_opt.arrays import Ints, Matrix
from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft, terminal_mask
from rpi_opt.mdps.labels import Labels, make_labels
from rpi_opt.mdps.model import FiniteMDP
from rpi_opt.mdps.outcomes import Outcomes

# Labels that JSON lacks are stored as {type name: value}. A datetime is a date, so it comes first.
TAGGED: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    frozenset: (list, lambda items: frozenset(map(_from_json, items))),
    bytes: (bytes.hex, bytes.fromhex),
    datetime: (lambda moment: moment.isoformat(), datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    Fraction: (str, Fraction),
    Decimal: (str, Decimal),
}
_READERS = {kind.__name__: read for kind, (_, read) in TAGGED.items()}


def pack_mdp(mdp: FiniteMDP) -> xr.Dataset:
    """Everything that defines `mdp`. Rewards and costs are stored with the user's sign."""
    model, transitions = mdp.pairs, mdp.pairs.transitions
    paid = "cost" if mdp.minimise else "reward"
    variables = {
        "terminal": ("state", model.terminal),
        "initial": ("state", model.initial),
        "pair_state": ("pair", model.state),
        "pair_action": ("pair", model.action),
        f"pair_{paid}": ("pair", mdp.signed(model.rewards)),
        "ending": ("row", transitions.ending),
        **pack_matrix(transitions.matrix, "transitions", ("row", "state")),
    }
    if transitions.index is not None:
        variables["pair_row"] = "pair", transitions.index
    if (outcomes := mdp.stored_outcomes) is not None:
        variables |= {
            "outcome_pair": ("outcome", outcomes.pair),
            "outcome_next_state": ("outcome", outcomes.next_state),
            "outcome_probability": ("outcome", outcomes.probability),
            f"outcome_{paid}": ("outcome", mdp.signed(outcomes.reward)),
            "outcome_ends": ("outcome", outcomes.ends),
        }
    attrs: dict[str, Any] = {"discount": mdp.discount}
    for name, labels in ("state", mdp.states), ("action", mdp.actions):
        if labels.dtype.kind in "iuf":
            variables[name] = name, labels.to_numpy()
        else:
            attrs[f"{name}_labels"] = json.dumps(labels.tolist(), default=_to_json)
    return xr.Dataset(variables, attrs=attrs)


def unpack_mdp(
    data: xr.Dataset, discount: Any = None, terminal: Any = None, initial: Any = None
) -> FiniteMDP:
    """The model that `pack_mdp` stored, validated like any other. The options are `read_mdp`'s."""
    minimise = "pair_cost" in data
    paid = "cost" if minimise else "reward"

    def rewards(name: str) -> Any:
        return 0.0 - data[name].values if minimise else data[name].values

    states, actions = _unpack_labels(data, "state"), _unpack_labels(data, "action")
    state = positions(data["pair_state"], len(states))
    labels = Labels(states, actions, state, positions(data["pair_action"], len(actions)))
    matrix = unpack_matrix(data, "transitions", (data.sizes["row"], len(states)))
    index = positions(data["pair_row"], matrix.shape[0]) if "pair_row" in data else None
    outcomes = None
    if "outcome_pair" in data:
        outcomes = Outcomes(
            positions(data["outcome_pair"], len(state)),
            positions(data["outcome_next_state"], len(states)),
            data["outcome_probability"].values,
            rewards(f"outcome_{paid}"),
            data["outcome_ends"].values,
        )
    ending, shares_rows = data["ending"].values, index is not None
    draft = Draft(labels, rewards(f"pair_{paid}"), matrix, index, ending, outcomes, shares_rows)
    return FiniteMDP.from_draft(
        draft,
        data.attrs["discount"] if discount is None else discount,
        minimise,
        data["terminal"].values | terminal_mask(terminal, labels),
        data["initial"].values if initial is None else initial,
    )


def pack_matrix(matrix: Matrix, name: str, dims: tuple[str, str]) -> dict[str, Any]:
    """The variables of a dense matrix, or the three of a CSR one."""
    if not sparse.issparse(matrix):
        return {name: (dims, matrix)}
    matrix = sparse.csr_array(matrix)
    return {
        f"{name}_data": (f"{name}_entry", matrix.data),
        f"{name}_indices": (f"{name}_entry", matrix.indices),
        f"{name}_indptr": (f"{name}_bound", matrix.indptr),
    }


def unpack_matrix(data: xr.Dataset, name: str, shape: tuple[int, int]) -> Matrix:
    """The matrix that `pack_matrix` stored."""
    if name in data:
        return data[name].values.reshape(shape)
    parts = tuple(data[f"{name}_{part}"].values for part in ("data", "indices", "indptr"))
    matrix = sparse.csr_array(parts, shape=shape)
    matrix.check_format()  # SciPy's products trust the indices
    return matrix


def positions(stored: xr.DataArray, count: int) -> Ints:
    """Stored positions among `count` things."""
    values = stored.values
    if values.dtype.kind != "i" or values.min(initial=0) < 0 or values.max(initial=0) >= count:
        raise ValueError(f"{stored.name} must hold whole numbers from 0 to {count - 1}")
    return values


def _unpack_labels(data: xr.Dataset, name: str) -> pd.Index:
    if name not in data.variables:
        labels: Any = [_from_json(label) for label in json.loads(data.attrs[f"{name}_labels"])]
    elif (labels := data[name].values).dtype.kind == "i" and (
        labels == np.arange(len(labels))
    ).all():
        labels = range(len(labels))
    return make_labels(labels, len(labels), f"{name}s")


def _to_json(label: Any) -> Any:
    if isinstance(label, np.number | np.bool_):
        return label.item()
    for kind, (write, _) in TAGGED.items():
        if isinstance(label, kind):
            return {kind.__name__: write(label)}
    raise InputError(
        f"Cannot save the label {label!r}: a {type(label).__name__} could only be stored as code. "
        "Label states and actions with numbers, text or tuples of them."
    )


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    if isinstance(value, dict):
        ((tag, content),) = value.items()
        return _READERS[tag](content)
    return value
