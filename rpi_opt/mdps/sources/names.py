"""The labels of a model that is being read from arrays, to which every input is matched."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from rpi_opt.arrays import Ints
from rpi_opt.errors import ModelError
from rpi_opt.mdps.labels import Labels, coordinate_names, make_labels
from rpi_opt.mdps.matching import align, own_labels

DIMS = ("state", "action", "next_state")


@dataclass(frozen=True, eq=False)
class Names:
    """Labels of states and actions. None stands for 0, 1, 2, ..."""

    states: pd.Index | None = None
    actions: pd.Index | None = None
    coordinates: Any = None

    @classmethod
    def of(cls, states: Any = None, actions: Any = None, coordinates: Any = None) -> Names:
        if coordinates is None and isinstance(states, pd.MultiIndex) and all(states.names):
            coordinates = list(states.names)
        if states is not None and len(states := make_labels(states, None, "states")):
            coordinates = coordinate_names(states, coordinates)
        actions = None if actions is None else make_labels(actions, None, "actions")
        return cls(states, actions, coordinates)

    def adopt(self, found: Mapping[str, pd.Index], others: list[Container[str]]) -> Names:
        """Take the labels `found` in the transitions, where none were given.

        `others` are the labelled dimensions of the other inputs. Beside an input without labels
        the order would be a guess, so then they are not taken.
        """
        chosen = {"state": self.states, "action": self.actions}
        for dim in [dim for dim in chosen if dim in found and chosen[dim] is None]:
            labels = found[dim].sort_values() if found[dim].dtype.kind == "i" else found[dim]
            if all(dim in other for other in others) or labels.equals(pd.RangeIndex(len(labels))):
                chosen[dim] = labels
        return Names.of(chosen["state"], chosen["action"], self.coordinates) if found else self

    def align(
        self, data: Any, name: str, dims: Iterable[str] = DIMS, fill: Any = None, rows: Any = None
    ) -> Any:
        """`data` in the order of these labels. The dimension "row" has the labels `rows`."""
        known = {"state": self.states, "action": self.actions, "next_state": self.states}
        orders = {dim: known.get(dim, rows) for dim in dims}
        return align(data, name, orders, fill, self.coordinates or ())

    def align_rows(self, data: Any, name: str, first: Any, fill: Any = None) -> Any:
        """A column, or rows over the next states, in the order of the column `first`."""
        dims = "row", "next_state"
        first = first.to_series() if isinstance(first, xr.DataArray) else first
        rows = first.index if isinstance(first, pd.Series) else None
        own = own_labels(data, dims).get("row") if rows is None else None
        if own is not None and (own.dtype.kind != "i" or not own.is_monotonic_increasing):
            raise ModelError(
                f"The rows of {name} have labels, but state_indices has none to match them to. "
                "Take both from one frame, or pass .to_numpy() if they are in one order."
            )
        return self.align(data, name, dims, fill, rows if own is None else own)

    def labels(self, n_states: int, n_actions: int, state: Ints, action: Ints) -> Labels:
        states = make_labels(self.states, n_states, "states")
        actions = make_labels(self.actions, n_actions, "actions")
        return Labels(states, actions, state, action, coordinate_names=self.coordinates)


def table_labels(table: Any) -> Container[str]:
    """The dimensions in which a table over states and actions does not depend on their order."""
    labels = DIMS if table is None else own_labels(table, DIMS)
    return DIMS if labels and getattr(table, "ndim", 1) == 1 else labels
