"""The two seams: the loop sees only a problem, and row generation only broken rows."""

import inspect

import numpy as np
import pytest

import rpi_opt as ro
from rpi_opt.solvers.programs.backends import DAQP, Program, choose
from rpi_opt.solvers.programs.checking import Solver
from rpi_opt.solvers.programs.generation import generate_rows
from rpi_opt.solvers.rpi.loop import Stop, iterate


class Counting:
    """A problem whose estimates are numbers and whose policies are words."""

    def __init__(self, ending):
        self.ending, self.kept = ending, []

    def start(self):
        return 0, ""

    def evaluate(self, estimate, policy):
        return estimate + 1

    def improve(self, estimate, policy):
        if estimate == 3:
            raise self.ending
        return policy + "a"

    def certify(self, estimate, policy):
        self.kept.append((estimate, policy))
        return {}


@pytest.mark.parametrize(
    ("ending", "reason"), [(Stop("tired", "enough"), "tired"), (KeyboardInterrupt, "interrupted")]
)
def test_any_problem_ends_at_its_last_certified_iterate(ending, reason):
    assert iterate(problem := Counting(ending), 10).reason == reason
    assert problem.kept == [(0, ""), (1, "a"), (2, "aa")]


@pytest.mark.parametrize("backend", ["daqp", "piqp", "highs"])
@pytest.mark.parametrize("tolerance", [1e-7, 1e-3])
def test_tangents_find_the_best_point_of_a_ball(backend, tolerance):
    def tangent(x):
        length = np.linalg.norm(x)
        return (x[None] / length, np.ones(1)) if length > 1 + 2 * tolerance else None

    program = Program(np.array([2.0, 3, 6]) / 7, np.eye(3), np.ones(3), box=2)
    x, _ = generate_rows(program, tangent, Solver(choose(backend), tolerance=tolerance))
    assert program.cost @ x == pytest.approx(1, abs=20 * tolerance)


@pytest.mark.parametrize("options", [{}, {"gap": 1e-3}, {"norm": ro.Lp(2)}, {"norm": ro.LInf()}])
def test_a_backend_is_at_most_ten_calls_below_rpi(options):
    depths = []

    class Watched(DAQP):
        def solve(self, program):
            callers = [frame.function for frame in inspect.stack(0)]
            depths.extend([callers.index("rpi")] if "rpi" in callers else [])
            return super().solve(program)

    mdp = ro.mdps.inventory(5)
    ro.rpi(mdp, ro.features.random(mdp, 4), backend=Watched(), **options)
    assert 0 < max(depths) <= 10
