"""What comes with the transitions in every array layout, and the labels that all are matched to."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import pandas as pd
import xarray as xr

from rpi_opt.arrays import Ints, Matrix, as_floats
from rpi_opt.errors import ModelError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.labels import Labels, coordinate_names, make_labels
from rpi_opt.mdps.matching import align, own_labels

DIMS = ("state", "action", "next_state")


@dataclass(eq=False)
class Given:
    """The other arguments of `FiniteMDP`. Labels that are None stand for 0, 1, 2, ..."""

    rewards: Any
    discount: Any
    _: KW_ONLY
    costs: Any = None
    states: Any = None
    actions: Any = None
    terminal: Any = None
    initial: Any = None
    coordinates: Any = None

    def __post_init__(self) -> None:
        if (self.rewards is None) == (self.costs is None):
            raise ModelError("Give either rewards or costs, and not both.")
        self.kind = "rewards" if self.costs is None else "costs"
        self.paid = getattr(self, self.kind)
        if self.coordinates is None and isinstance(self.states, pd.MultiIndex):
            self.coordinates = self.states.names if all(self.states.names) else None
        if self.states is not None:
            self.states = make_labels(self.states, None, "states")
            self.coordinates = coordinate_names(self.states, self.coordinates)
        if self.actions is not None:
            self.actions = make_labels(self.actions, None, "actions")

    def adopt(self, found: Mapping[str, pd.Index], *others: Container[str]) -> None:
        """Take the labels `found` in the transitions, where none were given.

        `others` are the labelled dimensions of the other inputs. Beside an input without labels
        the order would be a guess, so then they are not taken.
        """
        for dim in DIMS[:2]:
            if dim in found and getattr(self, f"{dim}s") is None:
                index = found[dim].sort_values() if found[dim].dtype.kind == "i" else found[dim]
                if all(dim in one for one in others) or index.equals(pd.RangeIndex(len(index))):
                    setattr(self, f"{dim}s", index)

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
        if isinstance(first, pd.Series):
            return self.align(data, name, dims, fill, first.index)
        own = own_labels(data, dims).get("row")
        if own is not None and (own.dtype.kind != "i" or not own.is_monotonic_increasing):
            raise ModelError(
                f"The rows of {name} have labels, but state_indices has none to match them to. "
                "Take both from one frame, or pass .to_numpy() if they are in one order."
            )
        return self.align(data, name, dims, fill, own)

    def signed(self, paid: Any) -> Matrix:
        """The aligned rewards or costs, as rewards."""
        amounts = as_floats(paid, self.kind, ModelError)
        return -amounts if self.kind == "costs" else amounts

    def labels(self, n_states: int, n_actions: int, state: Ints, action: Ints) -> Labels:
        states = make_labels(self.states, n_states, "states")
        actions = make_labels(self.actions, n_actions, "actions")
        return Labels(states, actions, state, action, coordinate_names=self.coordinates)

    def whole(self, draft: Draft) -> Draft:
        """A draft of pairs, with the rest of the model."""
        minimise = self.kind == "costs"
        draft = replace(draft, minimise=minimise, discount=self.discount, initial=self.initial)
        return draft.with_terminal(self.terminal)


def table_labels(table: Any) -> Container[str]:
    """The dimensions in which a table over states and actions does not depend on their order."""
    labels = DIMS if table is None else own_labels(table, DIMS)
    return DIMS if labels and getattr(table, "ndim", 1) == 1 else labels
