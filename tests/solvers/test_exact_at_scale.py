"""What `solve` does only on large or slow models, tried on small ones where that can be forced."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro
from benchmarks import structured
from rpi_opt.mdps.chains import direct, solver
from rpi_opt.solvers.exact import sweeping
from tests.reference import assert_certificate_holds_exactly


def corridor(length, may_stop=False):
    """Only the far end is free. Heading away from it costs a little less, or ends at a price."""
    state = np.arange(length)
    successor = np.stack([(state - 1).clip(0), (state + 1).clip(max=length - 1)], axis=1)
    successor, cost = np.repeat(successor[:, None], 2, axis=1), np.tile([0.99, 1], (length, 1))
    if may_stop:
        successor[:, 0], cost[:, 0] = length - 1, 2 * length
    chance, cost[-1] = np.array([[0.7, 0.3], [0.3, 0.7]]), 0
    return structured.regular(successor, chance, cost, (state == length - 1) & may_stop)


def ladder(length=400):
    """Nearly acyclic, in a shuffled order: climb one or three rungs, and perhaps fall back."""
    rng = np.random.default_rng(0)
    name = rng.permutation(length)
    successor = name[(name.argsort()[:, None, None] + [[1, 1], [1, 3]]).clip(max=length - 1)]
    successor[name[-2], :, 0] = name[length // 2]
    return structured.regular(
        successor, 0.5, rng.integers(3, size=(length, 2)), name.argsort() == length - 1
    )


@pytest.mark.parametrize(
    ("model", "discount", "options"),
    [
        (structured.tandem(25), 0.999, {}),
        (structured.tandem(25), 1, {"criterion": "average"}),
        (structured.tandem(25), 1, {"horizon": 9}),
        (structured.slippery_grid(25), 1, {}),
        (ladder(), 1, {}),
        (ladder(), 0.999, {}),
        (corridor(2000, may_stop=True), 1, {}),
    ],
)
def test_compiled_sweeps_give_the_answer_of_factorising(model, discount, options, monkeypatch):
    mdp = structured.to_mdp(model, discount)
    expected = ro.solve(mdp, **options)
    for module in solver, sweeping:
        monkeypatch.setattr(module, "COMPILED_FROM", 0)
    monkeypatch.setattr(direct, "MAX_DIAGONALS", 0)
    monkeypatch.setattr(solver, "MAX_FACTORISING", 0)
    solution = ro.solve(mdp, **options)
    assert solution.error_bound <= 1e-6
    assert_allclose(solution.values, expected.values, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("discount", "may_stop"), [(0.99999, False), (1, True)])
def test_news_does_not_creep_down_a_corridor(discount, may_stop):
    solution = ro.solve(structured.to_mdp(corridor(10_000, may_stop), discount))
    assert solution.iterations < 40
    assert solution.error_bound <= 1e-6


def test_a_network_that_would_fill_in_is_not_factorised(monkeypatch):
    monkeypatch.delattr(direct, "splu")
    mdp = structured.to_mdp(structured.four_queues(11), 0.999)
    solution = ro.solve(mdp)
    assert_allclose(mdp.evaluate(solution.policy), solution.values, rtol=0, atol=1e-6)


def test_doubles_alone_keep_the_bound_tight_near_discount_one():
    assert ro.solve(ro.mdps.inventory().with_discount(0.9999)).error_bound < 1e-7
    mdp = ro.mdps.garnet(6, 3, 3, discount=1 - 1e-9)
    solution = ro.solve(mdp)
    assert_certificate_holds_exactly(mdp, solution.certificate)
    assert solution.error_bound < 1e-11 * abs(solution.values).max()


def test_very_near_discount_one_the_policy_is_the_average_criterions_or_refused():
    model = structured.lost_sales(2, 20)
    best = ro.solve(structured.to_mdp(model, 1), criterion="average")
    assert (ro.solve(structured.to_mdp(model, 1 - 1e-9)).policy == best.policy).all()
    for discount in 1 - 1e-13, 1 - 1e-16:
        with pytest.raises((ro.SolverError, ro.InputError), match="criterion='average'"):
            ro.solve(structured.to_mdp(model, discount))


@pytest.mark.parametrize(
    ("discount", "options"),
    [
        (0.9, {}),
        (0.9, {"method": "lp"}),
        (1, {}),
        (1, {"horizon": 5}),
        (1, {"criterion": "average"}),
    ],
)
def test_running_out_of_time_is_an_error(discount, options):
    with pytest.raises(ro.SolverError, match="Raise time_limit"):
        ro.solve(
            structured.to_mdp(structured.slippery_grid(5), discount), time_limit=1e-9, **options
        )


def test_small_models_do_not_load_the_compiler():
    code = "import sys, rpi_opt as ro; ro.solve(ro.mdps.grid_world(40, 40, discount=0.99))"
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('numba' in sys.modules)"], check=True)
