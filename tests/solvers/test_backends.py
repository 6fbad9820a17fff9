import _thread
import gc
import signal
import subprocess
import threading
from dataclasses import replace

import cvxpy as cp
import highspy
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import rpi_opt as ro
from rpi_opt.solvers.programs.backends import DAQP, PIQP, Backend, Cvxpy, HiGHS, Point, Program
from rpi_opt.solvers.programs.deadline import Deadline
from tests.reference import Arrays

MODEL = Arrays.random(0, 8, 3)
FEATURES = np.random.default_rng(0).normal(size=(24, 6))
GOOD = ro.rpi(MODEL.mdp(), FEATURES)


class Spoilt(Backend):
    """DAQP, spoilt after its first answer."""

    def __init__(self, spoil):
        self.spoil, self.calls = spoil, 0

    def solve(self, program):
        self.calls += 1
        point = DAQP().solve(program)
        return point if self.calls == 1 else self.spoil(point)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda point: Point(None, False, "infeasible"), "no point .infeasible"),
        (lambda point: Point(point.x, False, "iteration limit"), "did not finish"),
        (lambda point: Point(point.x + 100), "broke a constraint"),
        (lambda point: Point(point.x * np.nan), "finite"),
        (lambda point: Point(point.x[1:]), "finite"),
        (lambda point: replace(point, x=0 * point.x), "duality gap"),
        (lambda point: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failed_solve_is_never_used(spoil, message):
    with pytest.warns(ro.SolverWarning, match=message):
        result = ro.rpi(MODEL.mdp(), FEATURES, backend=Spoilt(spoil))
    assert (result.stop_reason, result.iterations) == ("solver_failure", 1)
    assert_allclose(result.weights, GOOD.history.weights[1], atol=1e-9)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda point: replace(point, optimal=False, status="iteration limit"),
        lambda point: Point(point.x + 1e-4 * np.cos(np.arange(len(point.x)))),
    ],
)
def test_a_point_that_passes_our_checks_or_can_be_repaired_is_used(spoil):
    result = ro.rpi(MODEL.mdp(), FEATURES, backend=Spoilt(spoil))
    assert_allclose(result.q_values, GOOD.q_values, atol=1e-6)


def test_scs_at_its_defaults_is_repaired_on_inventory():
    mdp = ro.mdps.inventory(19)
    features = ro.features.random(mdp, 20)
    result = ro.rpi(mdp, features, backend="cvxpy:SCS")
    assert_allclose(result.q_values, ro.rpi(mdp, features).q_values, atol=1e-2)
    assert result.history.bellman_violation.max() < 1e-10


def test_auto_moves_on_and_says_what_it_used(monkeypatch):
    monkeypatch.setattr(DAQP, "solve", lambda self, program: Point(None))
    result = ro.rpi(MODEL.mdp(), FEATURES)
    assert set(result.history.solver.values[1:]) == {"piqp"}
    assert_allclose(result.q_values, GOOD.q_values, atol=1e-6)


@pytest.mark.parametrize(
    "backend",
    [DAQP(iter_limit=1), PIQP(max_iter=1), HiGHS(simplex_iteration_limit=0), Cvxpy(max_iter=0)],
)
def test_options_reach_the_solver_and_a_named_backend_is_not_swapped(backend):
    with pytest.warns(ro.SolverWarning, match=backend.name):
        assert ro.rpi(MODEL.mdp(), FEATURES, backend=backend).iterations == 0


@pytest.mark.parametrize("backend", [PIQP, HiGHS, DAQP])
def test_a_misspelt_option_is_refused(backend):
    with pytest.raises(ValueError, match="tolerence"):
        backend(tolerence=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": ro.Nearest(2), "backend": "cvxpy:SCIPY"}, "quadratic.*'daqp', 'piqp', 'highs'"),
        ({"constraints": lambda w: [w >= 0], "backend": "daqp"}, "'cvxpy:CLARABEL'"),
        ({"constraints": lambda w: [cp.norm(w) <= 1], "backend": "cvxpy:HIGHS"}, "'cvxpy:SCS'"),
        ({"constraints": lambda w: [cp.norm(w) >= 1]}, "not convex"),
        ({"constraints": lambda w: [w >= 1]}, "first weights break"),
    ],
)
def test_impossible_pairings_are_refused_before_solving(options, message):
    with pytest.raises(ValueError, match=message):
        ro.rpi(MODEL.mdp(), FEATURES, **options)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("limit", [lambda w: w >= 0, lambda w: cp.norm(w) <= 0.05])
def test_constraints_apply_to_the_weights_that_the_user_sees(limit, sign):
    pay = {"rewards" if sign > 0 else "costs": sign * MODEL.rewards}
    mdp, policy = ro.FiniteMDP(MODEL.transitions, discount=0.9, **pay), np.zeros(8, dtype=int)
    options = {"constraints": limit, "initial_policy": policy}
    start, columns, rows, upper = MODEL.first_step(FEATURES, policy)
    x = cp.Variable(7)
    program = cp.Problem(cp.Maximize(cp.sum(columns @ x)), [rows @ x <= upper, limit(sign * x[:6])])
    first = ro.rpi(mdp, FEATURES, max_iterations=1, **options)
    assert (sign * first.pair_values - start).sum() == pytest.approx(program.solve("CLARABEL"))
    for norm in ro.L1(), ro.LInf(), ro.Nearest(2), ro.Nearest(np.inf):
        result = ro.rpi(mdp, FEATURES, norm=norm, **options)
        assert np.max(limit(cp.Constant(result.weights.values)).violation()) < 1e-7
        assert ro.verify(mdp, result).passed


def test_highs_takes_a_count_of_threads_after_other_runs_and_frees_its_solvers():
    program = Program(np.ones(2), np.eye(2), np.ones(2))
    for backend in HiGHS(), HiGHS(threads=1), HiGHS(threads=2):
        assert_allclose(backend.solve(program).x, 1)
    gc.collect()
    gc.disable()
    try:
        for _ in range(5):
            HiGHS().solve(replace(program, rows=sparse.eye_array(2, format="csr")))
        assert sum(type(one) is highspy.Highs for one in gc.get_objects()) <= 1
    finally:
        gc.enable()


@pytest.mark.parametrize("reason", ["time_limit", "interrupted"])
def test_a_run_stops_without_waiting_for_its_program(reason):
    released = threading.Event()

    class Endless(Backend):
        def solve(self, program):
            def work():
                if reason == "interrupted":
                    _thread.interrupt_main()
                released.wait(60)

            return replace(program, rows=sparse.csr_array(program.rows)).run(work)

    limit = 0.2 if reason == "time_limit" else None
    # A job that was started in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = ro.rpi(MODEL.mdp(), FEATURES, backend=Endless(), time_limit=limit)
    signal.signal(signal.SIGINT, before)
    released.set()
    assert (result.stop_reason, result.iterations) == (reason, 0)
    assert ro.verify(MODEL.mdp(), result).passed


def test_piqp_gives_the_same_answer_from_a_process_that_can_be_stopped(monkeypatch):
    monkeypatch.setattr("rpi_opt.solvers.programs.backends.piqp.LARGE_SIZE", 0)
    result = ro.rpi(MODEL.mdp(), FEATURES, backend=PIQP(verbose=True))
    assert_allclose(result.q_values, GOOD.q_values, atol=1e-6)
    with pytest.raises(subprocess.TimeoutExpired):
        PIQP().solve(Program(np.ones(2), np.eye(2), np.ones(2), deadline=Deadline(0.02)))
