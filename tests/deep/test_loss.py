import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from rpi_opt.deep import ExpectileLoss, HuberLoss, RPILoss, SquaredLoss, settings_for
from rpi_opt.errors import InputError

# Halves are exact in floating point, and often land on a kink.
halves = st.lists(st.integers(-8, 8).map(lambda n: n / 2), min_size=6, max_size=6)


def minimiser(loss, targets):
    """The best constant estimate, found from the loss's values alone."""
    search = minimize_scalar(
        lambda q: loss(torch.full_like(targets, q), targets).item(),
        bounds=(targets.min().item(), targets.max().item()),
        options={"xatol": 1e-9},
    )
    return search.x


@pytest.mark.parametrize("algorithm", ["rpi-dqn", "rpi-ddpg"])
@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    seed=st.integers(0, 999),
    skew=st.floats(0.1, 3),
    scale=st.sampled_from([-1e4, -1, -1e-2, 1e-2, 1, 1e4]),
    rare=st.floats(-1e4, 1e4),
)
def test_the_default_loss_is_least_at_or_below_the_mean(algorithm, seed, skew, scale, rare):
    common = np.random.default_rng(seed).lognormal(0, skew, 499)
    targets = torch.tensor(scale * np.append(common, rare))
    best = minimiser(settings_for(algorithm).loss, targets)
    assert targets.mean() - targets.std() < best <= targets.mean()


def test_a_rare_loss_puts_the_papers_loss_above_the_mean_but_not_the_expectile():
    targets = torch.tensor([10.0] * 49 + [-190.0], dtype=float)  # the mean is 6
    assert minimiser(RPILoss(), targets) == pytest.approx(10)
    # At level 0.4, the one target below weighs 0.6 and each of those above 0.4.
    exact = (0.4 * 49 * 10 - 0.6 * 190) / (0.4 * 49 + 0.6)
    assert minimiser(ExpectileLoss(0.4), targets) == pytest.approx(exact)


@pytest.mark.parametrize("level", [0, 0.51, float("nan"), "low"])
def test_a_level_that_gives_no_bound_is_refused(level):
    with pytest.raises(InputError, match="level must be"):
        ExpectileLoss(level)


def test_equation_4_worked_on_paper():
    q, target = torch.tensor([5.0, 2.0, -1.0]), torch.tensor([3.0, 4.0, -2.0])
    # Terms: -10 + 20, -4, and 2 + 10 + 6.
    assert RPILoss(2, 10, 3, 1)(q, target).item() == pytest.approx(24 / 3)
    assert RPILoss(2, 10, 3)(q, target).item() == pytest.approx(18 / 3)


def test_there_is_no_floor_by_default():
    q = torch.tensor([-1e6], requires_grad=True)
    RPILoss()(q, torch.tensor([-2e6])).backward()
    assert q.grad.item() == 9


@pytest.mark.parametrize(("c", "lambda1"), [(1, 10), (2, 10), (3, 4)])
def test_the_best_constant_is_a_quantile(c, lambda1):
    targets = torch.tensor(np.random.default_rng(0).normal(size=101))
    losses = [RPILoss(c, lambda1)(value.expand(101), targets) for value in targets]
    assert targets[np.argmin(losses)] == np.quantile(targets, c / lambda1, method="inverted_cdf")


def test_smoothing_is_a_parabola_nearby_and_the_same_lines_afar():
    smooth, sharp, zero = RPILoss(2, 10, smoothing=4), RPILoss(2, 10), torch.zeros(1)
    assert smooth(zero + 2, zero).item() == 8 * 2**2 / (2 * 4)
    assert smooth(zero - 2, zero).item() == 2 * 2**2 / (2 * 4)
    for far, weight in (9, 8), (-9, 2):
        assert smooth(zero + far + 1, zero + 1) == sharp(zero + far + 1, zero + 1) - weight * 4 / 2


@pytest.mark.parametrize(
    "loss",
    [
        RPILoss(),
        RPILoss(2, 10, 2, 1),
        RPILoss(3, 10, 2, -1, 1.5),
        HuberLoss(),
        SquaredLoss(),
        ExpectileLoss(0.2),
    ],
)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(q=halves, target=halves)
def test_slope_is_the_derivative(loss, q, target):
    q, target = torch.tensor(q, requires_grad=True), torch.tensor(target)
    (gradient,) = torch.autograd.grad(loss(q, target), q)
    torch.testing.assert_close(loss.slope(q.detach(), target) / len(q), gradient)


@pytest.mark.parametrize("loss", [RPILoss(), ExpectileLoss()])
def test_no_gradient_reaches_the_target(loss):
    q, target = torch.ones(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    loss(q, target).backward()
    assert target.grad is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"c": 10}, "without bound"),
        ({"c": 11}, "without bound"),
        ({"c": 0}, "c must be a positive"),
        ({"lambda2": -1}, "lambda2"),
        ({"smoothing": -1}, "smoothing"),
        ({"q_min": float("nan")}, "q_min must be finite"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        RPILoss(**arguments)


@pytest.mark.parametrize("loss", [RPILoss(), ExpectileLoss()])
def test_shapes_that_would_broadcast_are_refused(loss):
    with pytest.raises(InputError, match=r"\(3, 1\) but target has \(3,\)"):
        loss(torch.zeros(3, 1), torch.zeros(3))
