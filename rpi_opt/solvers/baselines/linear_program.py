"""The approximate linear program (de Farias and Van Roy, 2003), for Q functions.

    minimise the mean of v   subject to   r + γ P v ≤ f ≤ v(s) on every pair,   f in the class.

The S unknowns v stand for the maxima of f, so that f ≥ T f and therefore f ≥ Q*: it approaches the
optimum from above, as RPI does from below.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, dense, largest
from rpi_opt.errors import InputError
from rpi_opt.features.matrix import read_features
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.pairs import PairModel
from rpi_opt.results import Certificate, Result
from rpi_opt.solvers.certificates import require_discounted
from rpi_opt.solvers.programs import backends
from rpi_opt.solvers.programs.checking import Solver
from rpi_opt.solvers.programs.generation import generate_rows
from rpi_opt.solvers.programs.tolerances import FEASIBLE
from rpi_opt.solvers.rpi.listed.basis import Basis, orthonormal_basis, scaled_basis
from rpi_opt.solvers.rpi.listed.domains import Pairs
from rpi_opt.solvers.rpi.listed.estimates import estimate_at
from rpi_opt.solvers.rpi.listed.recording import Recorder
from rpi_opt.solvers.rpi.listed.step.rows import Rows
from rpi_opt.solvers.rpi.listed.step.scan import worst
from rpi_opt.solvers.rpi.loop import Stop

# Cutting planes are quicker than the whole program past this many states for each feature, or this
# many numbers in its rows, unless the features are sparse and more than this many.
STATES_PER_FEATURE = 4
WHOLE_ENTRIES = 20_000_000
SPARSE_FEATURES = 200
# Above what a backend may leave on a row that it has, so that every row added is a new one.
BROKEN = 2 * FEASIBLE
# The first box holds a constant that is feasible. One that binds is widened by this factor.
WIDEN = 10.0


def approximate_lp(
    mdp: FiniteMDP | FactoredMDP,
    features: Any = None,
    *,
    objective: Literal["pairs", "states"] = "pairs",
    backend: str | backends.Backend = "auto",
    true_return: bool = True,
) -> Any:
    """Find the lowest estimate in the class with f ≥ T f, and act greedily on it.

    The estimate is an upper bound on the optimum, or a lower bound for a cost model. Where
    states far outnumber features, it is found by cutting planes, which need only products.

    Parameters
    ----------
    mdp, features, backend, true_return
        As for `rpi`.
    objective : "pairs" or "states"
        Minimise the mean of f over the pairs, or of its maxima over the states. A FactoredMDP
        has only the second.

    Raises
    ------
    SolverError
        If no backend gives a point that passes the checks.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.forest()
    >>> ro.approximate_lp(mdp, ro.features.tabular(mdp)).values.values.round(3)
    array([26.244, 29.484, 33.484])
    """
    if objective not in ("pairs", "states"):
        raise InputError(f"objective must be 'pairs' or 'states', not {objective!r}.")
    if isinstance(mdp, FactoredMDP):
        from rpi_opt.solvers.rpi.factored import entry as factored

        return factored.approximate_lp(mdp, features, backend, true_return)
    require_discounted(mdp, "approximate_lp")
    if features is None:
        raise InputError("approximate_lp needs features, such as features.polynomial(mdp, 3).")
    model, matrix = mdp.pairs, read_features(mdp, features)
    width, is_sparse = matrix.shape[1] + 1, sparse.issparse(matrix.held)
    entries = 2 * model.n_pairs * (width + model.n_states)
    small = model.n_states <= STATES_PER_FEATURE * width and entries <= WHOLE_ENTRIES
    whole = small or (is_sparse and width > SPARSE_FEATURES)
    if whole and is_sparse:
        basis = scaled_basis(matrix.held, model.live)
    else:
        basis = orthonormal_basis(matrix, model.live)
    recorder = Recorder(Pairs(mdp), matrix, true_return)
    recorder.add(estimate_at(basis, np.zeros(basis.size)), model.uniform())

    # No optimal value is larger than this unit, however bad the worst action is.
    unit = largest(model.by_state.max(model.rewards)) / (1 - model.discount) or 1.0
    # Asking "auto" for sparse solvers leaves out DAQP, which is slow on so many rows.
    needs = {"sparse"} if whole and backends.is_auto(backend) else set()
    solver = Solver(backends.choose(backend, needs))
    x = (_solve_whole if whole else _solve_by_cuts)(model, basis, objective, unit, solver)
    f = replace(estimate_at(basis, unit * x[: basis.size]), solver="+".join(solver.used))
    recorder.add(f, model.greedy(f.values))
    settings = {"objective": objective, "added_constant": basis.added_constant}
    return recorder.result("approximate_lp", settings, Stop("converged", "the program was solved"))


def _solve_by_cuts(
    model: PairModel, basis: Basis, objective: str, unit: float, solver: Solver
) -> Floats:
    """The answer in `unit`s, on an orthonormal basis, without the unknowns v.

    f ≥ T f says that (Φ − γ P Φ_π) x ≥ r for every policy π, and the rows that x breaks most are
    its greedy policy's. One more unknown is held above the mean of f(s, π(s)) for each policy met.
    """
    size, rewards, by_states = basis.size + 1, model.rewards / unit, objective == "states"

    def broken_rows(x: Floats, least: float = BROKEN) -> tuple[Floats, Floats] | None:
        policy = model.greedy(f := basis.values(x[:-1]))
        room = f - rewards - model.discount * (model.transitions @ f[policy.pairs])
        broken = np.flatnonzero(room < -least)
        broken = broken[worst(room[broken], 4 * size)]
        rows = np.pad(-Rows(model, basis, policy, rewards).take(broken), ((0, 0), (0, 1)))
        if by_states and f[policy.pairs].mean() > x[-1] + least:
            mean = basis.mix(model.probabilities(policy)) / model.n_states
            return np.vstack([rows, np.append(mean, -1.0)]), np.append(-rewards[broken], 0.0)
        return (rows, -rewards[broken]) if len(broken) else None

    # Dividing by the count of all pairs or states only rescales: terminal ones are 0.
    by_pairs = np.append(basis.mix(np.full(model.n_pairs, 1 / model.n_pairs)), 0.0)
    first = broken_rows(np.zeros(size), -np.inf)
    assert first is not None
    program = backends.Program(-np.eye(size)[-1] if by_states else -by_pairs, *first, WIDEN)
    while True:
        x, program = generate_rows(program, broken_rows, solver)
        if largest(x if by_states else x[:-1]) < program.box / 2:
            return x
        program = replace(program, box=WIDEN * program.box)


def _solve_whole(
    model: PairModel, basis: Basis, objective: str, unit: float, solver: Solver
) -> Floats:
    """The coordinates of f and then v, without terminal states, in `unit`s."""
    pairs, states = np.flatnonzero(model.live), np.flatnonzero(~model.terminal)
    columns = sparse.csr_array(
        basis.source.whole()[pairs] if basis.is_sparse else basis.rows(pairs)
    )
    moves = sparse.csr_array(model.transitions.matrix)[model.transitions.row_of(pairs)]
    own = sparse.eye_array(model.n_states, format="csr")[model.state[pairs]]
    rows = [[-columns, model.discount * moves[:, states]], [columns, -own[:, states]]]
    if objective == "pairs":
        cost = np.append(dense(columns.sum(axis=0)), np.zeros(len(states)))
    else:
        cost = np.append(np.zeros(basis.size), np.ones(len(states)))
    upper = np.append(-model.rewards[pairs] / unit, np.zeros(len(pairs)))
    matrix = sparse.block_array(rows, format="csr")
    if not (basis.is_sparse and "sparse" in solver.backends[0].capabilities):
        check_size(entries=int(np.prod(matrix.shape)), what="The approximate LP")
        matrix = matrix.toarray()
    return solver.solve(backends.Program(-cost / (largest(cost) or 1.0), matrix, upper))[0]


def tighten(result: Result, other: Result) -> Certificate:
    """The certificate of `result`, narrowed by the bound on the optimum that `other` has.

    Any two results for one model will do. The approximate LP is a natural `other`, as that bound
    is what it optimises.

    Examples
    --------
    >>> import rpi_opt as ro
    >>> mdp = ro.mdps.chain_walk()
    >>> features = ro.features.radial_basis(mdp, 10)
    >>> result = ro.rpi(mdp, features)
    >>> ro.tighten(result, ro.approximate_lp(mdp, features)).gap < result.certificate.gap
    True
    """
    if other.mdp is not result.mdp or not isinstance(result.mdp, FiniteMDP):
        raise InputError("tighten needs two results for the same FiniteMDP object.")
    ours, theirs = result.certificate, other.certificate
    if result.mdp.minimise:
        return replace(ours, lower=ours.lower.clip(min=theirs.lower.values))
    return replace(ours, upper=ours.upper.clip(max=theirs.upper.values))
