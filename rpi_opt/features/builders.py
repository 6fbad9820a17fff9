"""Features from a function, from the state alone, or from several others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Matrix, as_floats, check_count
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import FeatureMatrix, Of, Rows, beside, of_states, read_features
from rpi_opt.features.names import distinct, named, names_of
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import as_index


def tabular(mdp: FiniteMDP, *, of: Of = "pairs") -> Matrix:
    """One indicator for each pair or state, sparse. With these, RPI is policy iteration.

    >>> import rpi_opt as ro
    >>> ro.features.tabular(ro.mdps.forest()).shape
    (6, 6)
    """
    rows = Rows(mdp, of)
    return named(sparse.eye_array(len(rows), format="csr"), map(rows.place, range(len(rows))))


def aggregation(mdp: FiniteMDP, groups: Any, *, of: Of = "pairs") -> Matrix:
    """One indicator for each group of states and each action, sparse.

    `groups` is a number of equal runs of consecutive states, a group for each state, or a function
    from a state to its group.

    >>> import rpi_opt as ro
    >>> ro.features.aggregation(ro.mdps.chain_walk(), lambda state: state // 10).shape
    (100, 10)
    """
    rows, states = Rows(mdp, of), np.arange(mdp.n_states)
    if callable(groups):
        groups = mdp.labels.call(groups, states >= 0)
    elif not np.iterable(groups):
        groups = states * min(check_count(groups, "groups"), mdp.n_states) // mdp.n_states
    groups = as_index(mdp.labels.align(groups, "groups", dims=("state",)))
    group, names = groups.factorize(use_na_sentinel=False)
    if len(group) != mdp.n_states:
        raise InputError(f"groups has {len(group)} entries for {mdp.n_states} states.")
    matrix = sparse.csr_array((np.ones(len(group)), (states, group)))
    return for_rows(rows, named(matrix, (f"group {name}" for name in names)))


def per_action(mdp: FiniteMDP, state_features: Any) -> Matrix:
    """Repeat (S, k) features of the state for each action: (n_pairs, A·k), sparse.

    >>> import rpi_opt as ro
    >>> ro.features.per_action(ro.mdps.forest(), [[1], [2], [3]]).toarray()[:3]
    array([[1., 0.],
           [0., 1.],
           [2., 0.]])
    """
    matrix, names = sparse.csr_array(of_states(mdp, state_features)), names_of(state_features)
    check_size(entries=int(np.diff(matrix.indptr) @ mdp.pairs.by_state.sizes), what="This basis")
    repeated = per_group(matrix[mdp.pairs.state], mdp.pairs.action, mdp.n_actions)
    return named(repeated, names and (f"{n}, action {a}" for a in mdp.actions for n in names))


def for_rows(rows: Rows, state_features: Matrix) -> Matrix:
    """(S, k) features as they are for states, and repeated for each action for pairs."""
    return state_features if rows.of == "states" else per_action(rows.mdp, state_features)


def per_group(matrix: Matrix, group: Ints, count: int) -> Matrix:
    """Give each of `count` groups of rows its own copy of the columns. Group -1 gets none."""
    rows, width = sparse.csr_array(matrix), matrix.shape[1]
    if group.min() < 0:
        rows = sparse.csr_array(sparse.diags_array(1.0 * (group >= 0)) @ rows)
    columns = rows.indices + width * np.repeat(group, np.diff(rows.indptr))
    return sparse.csr_array((rows.data, columns, rows.indptr), (len(group), width * count))


def random(mdp: FiniteMDP, count: int, *, seed: Any = 0, of: Of = "pairs") -> Floats:
    """The paper's features, (n_pairs, count): a constant, then draws that are uniform on [1, 5].

    >>> import rpi_opt as ro
    >>> ro.features.random(ro.mdps.inventory(), 50, seed=1).shape
    (2500, 50)
    """
    shape = len(Rows(mdp, of)), check_count(count, "count")
    check_size(entries=shape[0] * shape[1], what="Holding these features")
    features = np.random.default_rng(seed).uniform(1, 5, shape)
    features[:, 0] = 1.0
    return features


def from_function(
    mdp: FiniteMDP,
    function: Callable[..., Any],
    *,
    vectorized: bool = False,
    blocked: bool = False,
    of: Of = "pairs",
) -> Floats | FeatureMatrix:
    """Features from ``function(state, action)``, or of states from ``function(state)``.

    It gets labels, and returns d numbers, or a mapping from their names to them. With `vectorized`,
    it gets arrays of m labels and returns (m, d). With `blocked`, it is called again whenever rows
    are needed, so the whole matrix is never held. It must then give the same numbers each time.

    >>> import rpi_opt as ro
    >>> ro.features.from_function(ro.mdps.inventory(2), lambda s, a: [s, a, s * a])[-1]
    array([2., 2., 4.])
    """
    domain = Rows(mdp, of)
    states, actions, model = mdp.states.to_numpy(), mdp.actions.to_numpy(), mdp.pairs
    if not vectorized:  # as a policy gets them, with their coordinates by name
        states = mdp.labels.call(lambda state: state, np.ones(mdp.n_states, dtype=bool))

    def evaluate(rows: Ints) -> Any:
        labels = [states[rows if of == "states" else model.state[rows]]]
        labels += [] if of == "states" else [actions[model.action[rows]]]
        if vectorized:
            block = function(*labels)
            if not isinstance(block, Mapping):
                return block
            return pd.DataFrame({n: np.broadcast_to(c, len(rows)) for n, c in block.items()})
        block = list(map(function, *(column.tolist() for column in labels)))
        return pd.DataFrame(block) if isinstance(block[0], Mapping | pd.Series) else block

    features = from_rows(domain, evaluate, blocked)
    return with_names(features, features.names)


def from_rows(rows: Rows, evaluate: Callable[[Ints], Any], blocked: bool) -> FeatureMatrix:
    """Features from a function of the positions of rows, checked as they are computed."""
    first = evaluate(np.array([rows.live.argmax()]))
    width = as_floats(first, "What the feature function returns").size

    def compute(positions: Ints) -> Floats:
        if not len(positions):
            return np.zeros((0, width))
        block = evaluate(positions)
        if isinstance(first, pd.DataFrame) and np.shape(block)[1:] == (width,):
            block = pd.DataFrame(block).reindex(columns=first.columns)
        block = as_floats(block, "What the feature function returns")
        block = block[:, None] if block.ndim == 1 else block
        if block.shape != (len(positions), width):
            raise InputError(
                f"For {len(positions)} {rows.of} from {rows.place(positions[0])}, the feature "
                f"function gave shape {block.shape}, not ({len(positions)}, {width})."
            )
        return rows.checked(block if block.flags.owndata else block.copy(order="K"), positions)

    matrix = FeatureMatrix((len(rows), width), compute=compute, names=names_of(first))
    return matrix if blocked else FeatureMatrix.of(matrix.whole(), matrix.names)


def join(*parts: Any, mdp: FiniteMDP | None = None, of: Of = "pairs") -> Matrix | FeatureMatrix:
    """Put features side by side: sparse if any part is, and blocked if any part is.

    Parts with labelled rows need `mdp` to be matched to, and `of` if they are of states.

    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.chain_walk()
    >>> ro.features.join(ro.features.polynomial(mdp, 2), ro.features.random(mdp, 4)).shape
    (100, 10)
    """
    matrices = [_unlabelled(p) if mdp is None else read_features(mdp, p, of) for p in parts]
    shapes = [matrix.shape for matrix in matrices]
    if {len(shape) for shape in shapes} != {2} or len({shape[0] for shape in shapes}) != 1:
        raise InputError(f"Features to join must be matrices of equal height, not {shapes}.")
    given = [name for matrix in matrices for name in matrix.names or [""] * matrix.shape[1]]
    names = (name or f"feature {position}" for position, name in enumerate(given))
    return with_names(beside(*matrices), names if any(given) else None)


def with_names(features: FeatureMatrix, names: Iterable[str] | None) -> Matrix | FeatureMatrix:
    """What a builder returns: a plain matrix, unless it is blocked."""
    if features.held is not None:
        return named(features.held, names)
    return replace(features, names=None if names is None else distinct(names))


def _unlabelled(part: Any) -> FeatureMatrix:
    if isinstance(part, FeatureMatrix):
        return part
    frame = part.to_pandas() if isinstance(part, xr.DataArray) and part.ndim == 2 else part
    index = frame.index if isinstance(frame, pd.DataFrame) else pd.RangeIndex(0)
    if index.name == "state" or not index.equals(pd.RangeIndex(len(index))):
        raise InputError("To join features whose rows have labels, pass mdp=... to match them to.")
    return FeatureMatrix.of(as_floats(part, "features"), names_of(part))
