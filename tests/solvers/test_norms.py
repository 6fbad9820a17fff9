import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro
from rpi_opt.solvers.rpi.listed.norms import parse_norm
from tests.reference import Arrays, maximum


class Step:
    """One step from the default start, with its program written out."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.model, self.policy = Arrays.random(seed, 15, 4), rng.integers(4, size=15)
        self.features = rng.normal(size=(60, 3 + 5 * (seed % 4)))
        program = self.model.first_step(self.features, self.policy)
        self.start, self.columns, self.rows, self.upper = program
        self.headroom = self.model.q_values(self.policy).ravel() - self.start

    def gain(self, norm):
        options = {"norm": norm, "initial_policy": self.policy, "max_iterations": 1}
        return ro.rpi(self.model.mdp(), self.features, **options).pair_values - self.start

    def best(self, weights):
        return maximum(weights @ self.columns, self.rows, self.upper)


@pytest.fixture(params=range(6))
def step(request):
    return Step(request.param)


def test_weighted_l1_is_the_linear_program(step):
    weights = np.random.default_rng(0).random((15, 4)) ** 3
    gain = step.gain(ro.L1(weights))
    assert weights.ravel() @ gain == pytest.approx(step.best(weights.ravel()), rel=1e-7)


def test_linf_matches_brute_force_over_all_pairs(step):
    assert step.gain(ro.LInf()).max() == pytest.approx(max(map(step.best, np.eye(60))), rel=1e-7)


@pytest.mark.parametrize("p", [1, 1.3, 2, 3, 12, np.inf])
@pytest.mark.filterwarnings("ignore:pnorm with")
def test_nearest_matches_the_convex_program(step, p):
    x = cp.Variable(step.columns.shape[1])
    distance = cp.norm(step.headroom - step.columns @ x, p)
    least = cp.Problem(cp.Minimize(distance), [step.rows @ x <= step.upper]).solve("CLARABEL")
    ours = np.linalg.norm(step.headroom - step.gain(ro.Nearest(p)), p)
    assert ours == pytest.approx(least, rel=1e-6)


def test_nearest_one_is_l1(step):
    assert_allclose(step.gain(ro.Nearest(1)), step.gain(ro.L1()), atol=1e-8)


def test_lp_is_a_local_optimum_no_worse_than_l1_and_says_so(step):
    gain = step.gain(ro.Lp(3))
    assert np.linalg.norm(gain, 3) >= np.linalg.norm(step.gain(ro.L1()), 3) - 1e-9
    assert gain**2 @ gain == pytest.approx(step.best(gain**2), rel=1e-6)
    assert "local" in str(ro.rpi(step.model.mdp(), step.features, norm=ro.Lp(3)))


def test_a_users_norm_cannot_take_an_infeasible_step():
    class Doubled(ro.Norm):
        def step(self, region):
            found = region.maximise(np.ones(region.n_pairs))
            return type(found)(found.values, 2 * found.x)

    step = Step(0)
    with pytest.warns(ro.SolverWarning, match="broke a constraint"):
        assert_allclose(step.gain(Doubled()), 0, atol=1e-12)


def test_norms_by_name():
    names = [str(parse_norm(text)) for text in ("L1", "linf", "l2.5", "nearest:inf")]
    assert names == ["L1", "LInf", "Lp(2.5), a local optimum", "Nearest(inf)"]
    for text, message in ("sup", "Unknown norm"), ("l0.5", "p must be"):
        with pytest.raises(ValueError, match=message):
            parse_norm(text)
