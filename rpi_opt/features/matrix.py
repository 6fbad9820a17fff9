"""Features over a model's pairs or states, reached only through products and chosen rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Mask, Matrix, as_floats, dense
from rpi_opt.errors import InputError
from rpi_opt.features.names import names_of
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import show

Of: TypeAlias = Literal["pairs", "states"]

# Numbers in one block: 4 MB, which stays in cache while a function builds it column by column.
BLOCK_ENTRIES = 1 << 19


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """An (n_pairs, d) or (S, d) matrix that is held, or computed block by block when needed."""

    shape: tuple[int, int]
    held: Matrix | None = None
    compute: Callable[[Ints], Floats] | None = None
    """From positions of pairs to their rows."""
    names: tuple[str, ...] | None = None
    """Of the columns."""

    @classmethod
    def of(cls, matrix: Matrix, names: tuple[str, ...] | None = None) -> FeatureMatrix:
        return cls(matrix.shape, held=matrix, names=names)

    def rows(self, pairs: Ints) -> Floats:
        """The dense rows of these pairs."""
        return self.compute(pairs) if self.compute else dense(self.whole()[pairs])

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Dense runs of rows, in order."""
        count, width = self.shape
        size = max(BLOCK_ENTRIES // max(width, 1), 8 * width)
        for first in range(0, count, size):
            run = slice(first, min(first + size, count))
            if self.held is None:
                yield run, self.rows(np.arange(run.start, run.stop))
            else:
                yield run, dense(self.held[run])

    def __matmul__(self, weights: Floats) -> Floats:
        if self.held is not None:
            return self.held @ weights
        product = np.empty(self.shape[:1] + weights.shape[1:])
        for run, block in self.blocks():
            product[run] = block @ weights
        return product

    def mix(self, weights: Matrix) -> Matrix:
        """weights @ features, for an (n_pairs,) vector or a sparse (m, n_pairs) matrix."""
        if self.held is not None:
            return weights @ self.held
        if not sparse.issparse(weights):
            return sum(weights[run] @ block for run, block in self.blocks())
        by_pair, total = weights.tocsc(), np.zeros((weights.shape[0], self.shape[1]))
        for run, block in self.blocks():
            part = by_pair[:, run]
            # A block touches few rows of the total, and adding all of them would be quadratic.
            touched, rows = np.unique(part.indices, return_inverse=True)
            shape = len(touched), len(block)
            total[touched] += sparse.csc_array((part.data, rows, part.indptr), shape) @ block
        return total

    def whole(self) -> Matrix:
        """All of it, dense or sparse."""
        if self.held is not None:
            return self.held
        check_size(entries=self.shape[0] * self.shape[1], what="Holding these features whole")
        matrix = np.empty(self.shape)
        for run, block in self.blocks():
            matrix[run] = block
        return matrix


def beside(*parts: FeatureMatrix) -> FeatureMatrix:
    """The columns of all the parts: computed if any part is, and else sparse if any part is."""
    held: list[Any] = [part.held for part in parts]
    if any(matrix is None for matrix in held):
        return FeatureMatrix(
            (parts[0].shape[0], sum(part.shape[1] for part in parts)),
            compute=lambda pairs: np.hstack([part.rows(pairs) for part in parts]),
        )
    if any(map(sparse.issparse, held)):
        return FeatureMatrix.of(sparse.hstack(list(map(sparse.csr_array, held)), format="csr"))
    return FeatureMatrix.of(np.hstack(held))


@dataclass(frozen=True, eq=False)
class Rows:
    """What features have a row for: a model's feasible pairs, or its states."""

    mdp: FiniteMDP
    of: Of

    def __post_init__(self) -> None:
        if not isinstance(self.mdp, FiniteMDP):
            raise InputError(
                f"These features are for a FiniteMDP, not a {type(self.mdp).__name__}. Those of a "
                "FactoredMDP are a list of tuples of part names."
            )
        if self.of not in ("pairs", "states"):
            raise InputError(f"of must be 'pairs' or 'states', not {self.of!r}.")

    def __len__(self) -> int:
        return self.mdp.n_pairs if self.of == "pairs" else self.mdp.n_states

    @cached_property
    def live(self) -> Mask:
        """Whether each row's state is not terminal."""
        return self.mdp.pairs.live if self.of == "pairs" else ~self.mdp.pairs.terminal

    def place(self, row: int) -> str:
        labels = self.mdp.labels
        return labels.place(row) if self.of == "pairs" else f"state {show(labels.states[row])}"

    def checked(self, block: Matrix, rows: Ints) -> Matrix:
        """Zero the rows of terminal states in place, and refuse anything that is not finite."""
        is_sparse = sparse.issparse(block)
        entries = block.data if is_sparse else block
        if self.mdp.pairs.can_end:
            ended = ~self.live[rows]
            entries[np.repeat(ended, np.diff(block.indptr)) if is_sparse else ended] = 0.0
        if not np.isfinite(entries).all():
            cells = sparse.coo_array(block)
            bad = np.isfinite(cells.data).argmin()
            place = self.place(rows[cells.row[bad]])
            raise InputError(f"Feature {cells.col[bad]} is {cells.data[bad]} at {place}.")
        if is_sparse:
            block.sum_duplicates()
            block.eliminate_zeros()
        return block


def read_features(mdp: FiniteMDP, features: Any, of: Of = "pairs") -> FeatureMatrix:
    """A checked copy of a user's features, in the model's order, and zero on terminal states.

    Those of states are (S, k). Those of pairs are (S, A, d) or (n_pairs, d). Rows for all S·A
    pairs are accepted too, and those of infeasible pairs are ignored.
    """
    rows, names = Rows(mdp, of), names_of(features)
    if isinstance(features, FeatureMatrix):
        if features.held is None:
            if features.shape[0] != len(rows):
                raise InputError(f"features have {features.shape[0]} rows for {len(rows)} {of}.")
            return features
        features = features.held
    matrix = _of_pairs(mdp, features) if of == "pairs" else of_states(mdp, features).copy()
    return FeatureMatrix.of(rows.checked(matrix, np.arange(len(rows))), names)


def of_states(mdp: FiniteMDP, features: Any) -> Matrix:
    """(S, k) features in the model's order. They may share memory with the user's."""
    name = "state_features"
    matrix = as_floats(mdp.labels.align(features, name, dims=("state",)), name)
    if matrix.ndim != 2 or matrix.shape[0] != mdp.n_states:
        per_pair = matrix.ndim == 2 and matrix.shape[0] == mdp.n_pairs
        raise InputError(
            f"{name} must have shape ({mdp.n_states}, k), not {matrix.shape}."
            + per_pair * ' For features of the state alone, give the builder of="states".'
        )
    return matrix


def _of_pairs(mdp: FiniteMDP, features: Any) -> Matrix:
    count, (n_states, n_actions) = mdp.n_pairs, mdp.labels.shape
    matrix = as_floats(mdp.labels.align(features, "features"), "features")
    if matrix.ndim == 3 and matrix.shape[:2] == (n_states, n_actions):
        matrix = matrix.reshape(n_states * n_actions, matrix.shape[2])
    if matrix.ndim != 2 or matrix.shape[0] not in (count, n_states * n_actions):
        per_state = matrix.ndim == 2 and matrix.shape[0] == n_states
        raise InputError(
            f"features must have shape ({n_states}, {n_actions}, d) or ({count}, d), not "
            f"{matrix.shape}."
            + per_state
            * " For features of the state, use state_features= or features.per_action."
        )
    everywhere = mdp.pairs.state * n_actions + mdp.pairs.action
    return matrix[np.arange(count) if matrix.shape[0] == count else everywhere]
