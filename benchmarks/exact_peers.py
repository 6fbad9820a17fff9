"""QuantEcon's and Storm's sound methods on a `structured.Model`, each to an absolute 1e-6.

Every method is a name and a function of no arguments. It is timed without the building of the
peer's own model, and returns a function that reads the values, which is not timed either.
"""

import multiprocessing
import signal
import time
from functools import partial

import numpy as np
import stormpy
from quantecon.markov import DiscreteDP
from scipy import sparse
from stormpy import datastructures, environments, models

TOLERANCE = 1e-6
STORM_METHODS = "TOPOLOGICAL", "OPTIMISTIC_VALUE_ITERATION"
STORM_METHODS += "SOUND_VALUE_ITERATION", "INTERVAL_ITERATION"


def _to_quantecon(model, discount):
    sign = -1.0 if model.minimise else 1.0
    matrix = sparse.csr_matrix(model.P) if sparse.issparse(model.P) else model.P
    return DiscreteDP(sign * model.pay, matrix, discount, model.state, model.action), sign


def quantecon_methods(model, discount):
    """Modified policy iteration with several numbers of sweeps, and policy iteration."""
    ddp, sign = _to_quantecon(model, discount)
    ddp.compute_greedy(ddp.bellman_operator(np.zeros(ddp.num_states)))  # compiles its kernels

    def run(method, sweeps=20):
        answer = ddp.solve(method, epsilon=TOLERANCE, max_iter=10**9, k=sweeps)
        return lambda: sign * answer.v

    methods = [(f"QuantEcon mpi (k = {k})", partial(run, "mpi", k)) for k in (100, 500, 20, 5)]
    return [*methods, ("QuantEcon pi", partial(run, "pi"))]


def quantecon_from(model, discount, values):
    """QuantEcon's answer when it starts from these values. It stops by its own test."""
    ddp, sign = _to_quantecon(model, discount)
    return sign * ddp.solve("mpi", sign * values, TOLERANCE, max_iter=10**9, k=100).v


def storm_methods(built, wanted, count):
    """Storm's sound methods for one property, with values for the first `count` states."""

    def run(method):
        environment = stormpy.Environment()
        environment.solver().force_soundness = True
        environment.solver().min_max().method = getattr(environments.MinMaxMethod, method)
        environment.solver().min_max().precision = stormpy.Rational(TOLERANCE)
        environment.solver().min_max().relative_termination_criterion = False
        answer = stormpy.model_checking(built, wanted, environment=environment)
        return lambda: np.array([answer.get_value(state) for state in range(count)])

    return [(f"Storm {m.lower().replace('_', ' ')}", partial(run, m)) for m in STORM_METHODS]


def to_storm(model, discount):
    """Storm's model and property. The discount becomes a chance of moving to one more state."""
    n, S = model.P.shape
    leaving = sparse.csr_array(np.full((n, 1), 1 - discount))
    rows = sparse.block_array([[discount * sparse.csr_array(model.P), leaving], [None, [[1.0]]]])
    rows = rows.tocsr().sorted_indices().tocoo()
    builder = datastructures.SparseMatrixBuilder[float](
        n + 1, S + 1, rows.nnz, has_custom_row_grouping=True, row_groups=S + 1
    )
    first = np.append(np.searchsorted(model.state, np.arange(S)), n)
    builder.add_next_values(*(part.tolist() for part in (*rows.coords, rows.data, first)))
    labels = models.StateLabeling(S + 1)
    for label, states in ("init", [model.start]), ("end", [*np.flatnonzero(model.terminal), S]):
        labels.add_label(label)
        labels.set_states(label, datastructures.BitVector(S + 1, list(map(int, states))))
    pay = models.SparseRewardModel[float](None, [*model.pay.tolist(), 0.0])
    parts = models.SparseModelComponents[float](builder.build(), labels, {"": pay})
    wanted = stormpy.parse_properties(f'R{"min" if model.minimise else "max"}=? [F "end"]')
    return models.SparseMdp[float](parts), wanted[0]


def quickest(methods, limit):
    """The name, CPU seconds and values of the quickest method. No values if none is in time."""
    best = "every method", float(limit), None
    for name, run in methods:
        if (outcome := _within(best[1], run)) is not None and outcome[0] < best[1]:
            best = name, *outcome
    return best


def _within(limit, run):
    """Time a method in a forked process, since neither library can be stopped from Python."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        times = []
        while sum(times) < 1 and len(times) < 3:  # the least of three, if they are short
            signal.setitimer(signal.ITIMER_PROF, 1.1 * limit + 0.1)
            start = time.process_time()
            read = run()
            times.append(time.process_time() - start)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sender.send((min(times), read()))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        if process.exitcode != -signal.SIGPROF:
            raise
        return None
    finally:
        process.join()
