"""A model as named arrays and back, losing nothing and needing no pickle."""

import json
from collections.abc import Callable
from dataclasses import replace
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
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats.containers import FilePath, read_npz
from rpi_opt.mdps.labels import Labels, make_labels
from rpi_opt.mdps.model import FiniteMDP
from rpi_opt.mdps.outcomes import Outcomes
from rpi_opt.mdps.sources.arrays import from_arrays
from rpi_opt.mdps.sources.given import Given

# Labels that JSON lacks are stored as {type name: value}. A datetime is a date, so it comes first.
TAGGED: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    frozenset: (list, lambda items: frozenset(map(label_from_json, items))),
    bytes: (bytes.hex, bytes.fromhex),
    datetime: (lambda moment: moment.isoformat(), lambda text: _read_moment(text)),
    date: (date.isoformat, date.fromisoformat),
    Fraction: (str, Fraction),
    Decimal: (str, Decimal),
}
_READERS = {kind.__name__: read for kind, (_, read) in TAGGED.items()}
# The arguments of FiniteMDP that an archive saved with NumPy may hold, beside its three arrays.
OPTIONAL = ("discount", "feasible", "states", "actions", "terminal", "initial")


def read_archive(path: FilePath) -> Draft:
    """One of our archives, or plain arrays that are named like the arguments of `FiniteMDP`."""
    if isinstance(data := read_npz(path), xr.Dataset):
        return unpack_draft(data)
    if "transitions" not in data or data.keys() - {"transitions", "rewards", "costs", *OPTIONAL}:
        raise InputError(
            f"The archive holds {', '.join(data) or 'nothing'}. It needs transitions, of shape "
            f"(S, A, S), and rewards or costs, and may also hold {', '.join(OPTIONAL)}."
        )
    held = {name: array if array.ndim else array.item() for name, array in data.items()}
    transitions, feasible = held.pop("transitions"), held.pop("feasible", None)
    given = Given(held.pop("rewards", None), held.pop("discount", None), **held)
    return from_arrays(transitions, feasible, given)


def pack_mdp(mdp: FiniteMDP) -> xr.Dataset:
    """Everything that defines `mdp`. Rewards and costs are stored with the user's sign."""
    model, transitions = mdp.pairs, mdp.pairs.transitions
    paid = "cost" if mdp.minimise else "reward"
    variables = {
        "terminal": ("state", model.terminal),
        "initial": ("state", model.initial),
        "pair_state": ("pair", model.state),
        "pair_action": ("pair", model.action),
        f"pair_{paid}": ("pair", mdp.signed(mdp.step_rewards)),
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
    if mdp.terminal_rewards.any():  # which version 1 would leave out
        variables["terminal_values"] = "state", mdp.terminal_values.values
        attrs["format_version"] = 2
    if mdp.pair_counts is not None:
        variables["counts"] = "pair", mdp.pair_counts
    if mdp.labels.coordinate_names:  # netCDF gives the name "coordinates" a meaning of its own
        attrs["coordinate_names"] = json.dumps(mdp.labels.coordinate_names)
    for name, labels in ("state", mdp.states), ("action", mdp.actions):
        if labels.dtype.kind in "iuf":
            variables[name] = name, labels.to_numpy()
        else:
            attrs[f"{name}_labels"] = json.dumps(labels.tolist(), default=label_to_json)
    return xr.Dataset(variables, attrs=attrs)


def unpack_mdp(data: xr.Dataset) -> FiniteMDP:
    """The model that `pack_mdp` stored, validated like any other."""
    return FiniteMDP.from_draft(unpack_draft(data))


def unpack_draft(data: xr.Dataset) -> Draft:
    if data.attrs.get("holds") == "factored":
        raise InputError("The file holds a factored model. It is the mdp of read_result(path).")
    minimise = "pair_cost" in data
    paid = "cost" if minimise else "reward"

    def rewards(name: str) -> Any:
        return 0.0 - data[name].values if minimise else data[name].values

    states, actions = _unpack_labels(data, "state"), _unpack_labels(data, "action")
    state = positions(data["pair_state"], len(states))
    names = json.loads(data.attrs.get("coordinate_names", "null"))
    action = positions(data["pair_action"], len(actions))
    labels = Labels(states, actions, state, action, coordinate_names=names)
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
    fields = data.keys() & {"terminal", "terminal_values", "initial", "counts"}
    stored: dict[str, Any] = {str(name): data[name].values for name in fields}
    return replace(draft, minimise=minimise, discount=data.attrs["discount"], **stored)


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
        labels: Any = [label_from_json(label) for label in json.loads(data.attrs[f"{name}_labels"])]
    else:
        labels = data[name].values
        if labels.dtype.kind == "i" and (labels == np.arange(len(labels))).all():
            labels = range(len(labels))
    return make_labels(labels, len(labels), f"{name}s")


def label_to_json(label: Any) -> Any:
    if isinstance(label, np.number | np.bool_):
        return label.item()
    for kind, (write, _) in TAGGED.items():
        if isinstance(label, kind):
            return {kind.__name__: write(label)}
    raise InputError(
        f"Cannot save the label {label!r}: a {type(label).__name__} could only be stored as code. "
        "Label states and actions with numbers, text or tuples of them."
    )


def _read_moment(text: str) -> datetime:
    """Python's own type would drop the nanoseconds."""
    return moment if (moment := pd.Timestamp(text)).nanosecond else datetime.fromisoformat(text)


def label_from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(label_from_json, value))
    if isinstance(value, dict):
        ((tag, content),) = value.items()
        return _READERS[tag](content)
    return value
