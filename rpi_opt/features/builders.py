"""Features from a function, from the state alone, or from several others."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Matrix, as_floats, check_count
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import FeatureMatrix, beside, checked_rows
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.labels import as_index
from rpi_opt.mdps.limits import check_size


def tabular(mdp: FiniteMDP) -> Matrix:
    """One indicator for each pair, sparse. With these, RPI is policy iteration.

    >>> import rpi_opt as ro
    >>> ro.features.tabular(ro.mdps.forest()).shape
    (6, 6)
    """
    return sparse.eye_array(mdp.n_pairs, format="csr")


def aggregation(mdp: FiniteMDP, groups: Any) -> Matrix:
    """One indicator for each group of states and each action, sparse.

    `groups` is a number of equal runs of consecutive states, a group for each state, or a function
    from a state to its group.

    >>> import rpi_opt as ro
    >>> ro.features.aggregation(ro.mdps.chain_walk(), lambda state: state // 10).shape
    (100, 10)
    """
    states = np.arange(mdp.n_states)
    if callable(groups):
        groups = [groups(state) for state in mdp.states]
    elif not np.iterable(groups):
        groups = states * min(check_count(groups, "groups"), mdp.n_states) // mdp.n_states
    group, _ = as_index(mdp.labels.align(groups, "groups")).factorize(use_na_sentinel=False)
    if len(group) != mdp.n_states:
        raise InputError(f"groups has {len(group)} entries for {mdp.n_states} states.")
    return per_action(mdp, sparse.csr_array((np.ones(len(group)), (states, group))))


def per_action(mdp: FiniteMDP, state_features: Any) -> Matrix:
    """Repeat (S, k) features of the state for each action: (n_pairs, A·k), sparse.

    >>> import rpi_opt as ro
    >>> ro.features.per_action(ro.mdps.forest(), [[1], [2], [3]]).toarray()[:3]
    array([[1., 0.],
           [0., 1.],
           [2., 0.]])
    """
    matrix = as_floats(mdp.labels.align(state_features, "state_features"), "state_features")
    if matrix.ndim != 2 or matrix.shape[0] != mdp.n_states:
        raise InputError(f"state_features must have shape ({mdp.n_states}, k), not {matrix.shape}.")
    matrix = sparse.csr_array(matrix)
    check_size(entries=int(np.diff(matrix.indptr) @ mdp.pairs.by_state.sizes), what="This basis")
    rows, width = matrix[mdp.pairs.state], matrix.shape[1]
    columns = rows.indices + width * np.repeat(mdp.pairs.action, np.diff(rows.indptr))
    return sparse.csr_array((rows.data, columns, rows.indptr), (mdp.n_pairs, width * mdp.n_actions))


def random(mdp: FiniteMDP, count: int, *, seed: Any = 0) -> Floats:
    """The paper's features, (n_pairs, count): a constant, then draws that are uniform on [1, 5].

    >>> import rpi_opt as ro
    >>> ro.features.random(ro.mdps.inventory(), 50, seed=1).shape
    (2500, 50)
    """
    check_size(entries=mdp.n_pairs * check_count(count, "count"), what="Holding these features")
    features = np.random.default_rng(seed).uniform(1, 5, (mdp.n_pairs, count))
    features[:, 0] = 1.0
    return features


def from_function(
    mdp: FiniteMDP,
    function: Callable[[Any, Any], Any],
    *,
    vectorized: bool = False,
    blocked: bool = False,
) -> Floats | FeatureMatrix:
    """Features from ``function(state, action)``, which gets labels and returns d numbers.

    With `vectorized`, it gets two arrays of m labels and returns (m, d). With `blocked`, it is
    called again whenever rows are needed, so the (n_pairs, d) matrix is never held. It must then
    give the same numbers each time.

    >>> import rpi_opt as ro
    >>> ro.features.from_function(ro.mdps.inventory(2), lambda s, a: [s, a, s * a])[-1]
    array([2., 2., 4.])
    """
    labels = mdp.labels
    names = labels.states.to_numpy(), labels.actions.to_numpy()

    def rows(pairs: Ints) -> Any:
        states, actions = names[0][labels.state[pairs]], names[1][labels.action[pairs]]
        if vectorized:
            return function(states, actions)
        return list(map(function, states.tolist(), actions.tolist()))

    return from_rows(mdp, rows, blocked)


def from_rows(mdp: FiniteMDP, rows: Callable[[Ints], Any], blocked: bool) -> Floats | FeatureMatrix:
    """Features from a function of the positions of pairs, checked as they are computed."""
    width: int | None = None

    def compute(pairs: Ints) -> Floats:
        if not len(pairs):
            return np.zeros((0, width or 0))
        block = as_floats(rows(pairs), "What the feature function returns")
        block = block[:, None] if block.ndim == 1 else block
        if block.ndim != 2 or len(block) != len(pairs) or width not in (None, block.shape[1]):
            raise InputError(
                f"For {len(pairs)} pairs from {mdp.labels.place(pairs[0])}, the feature function "
                f"gave shape {block.shape}, not ({len(pairs)}, {width or 'd'})."
            )
        return checked_rows(mdp, block if block.flags.owndata else block.copy(order="K"), pairs)

    width = compute(np.array([mdp.pairs.live.argmax()])).shape[1]
    matrix = FeatureMatrix((mdp.n_pairs, width), compute=compute)
    return matrix if blocked else matrix.whole()


def join(*parts: Any) -> Matrix | FeatureMatrix:
    """Put (n_pairs, d) features side by side: sparse if any part is, and blocked if any part is.

    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.chain_walk()
    >>> ro.features.join(ro.features.polynomial(mdp, 2), ro.features.random(mdp, 4)).shape
    (100, 10)
    """
    matrices = [
        part if isinstance(part, FeatureMatrix) else FeatureMatrix.of(as_floats(part, "features"))
        for part in parts
    ]
    shapes = [matrix.shape for matrix in matrices]
    if {len(shape) for shape in shapes} != {2} or len({shape[0] for shape in shapes}) != 1:
        raise InputError(f"Features to join must each have shape (n_pairs, d), not {shapes}.")
    joined = beside(*matrices)
    return joined if joined.held is None else joined.held
