"""The verifier's own mathematics, against closed forms, dense algebra and an LP solver."""

import ast
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

import rpi_opt as ro
from rpi_opt import verification
from rpi_opt.features.matrix import FeatureMatrix
from rpi_opt.mdps.pairs import Policy
from rpi_opt.verification import optimum as optima
from rpi_opt.verification.arithmetic import Dynamics
from rpi_opt.verification.optimum import Optimum
from rpi_opt.verification.rational import Rational
from rpi_opt.verification.runs import span

seeds = st.integers(0, 10**6)
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def test_it_imports_nothing_from_the_solvers():
    imported = [
        f"{getattr(node, 'module', '')}.{alias.name}"
        for path in Path(verification.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    assert "rpi_opt.mdps.FiniteMDP" in imported
    assert not [name for name in imported if re.search(r"solvers|mdps.(chains|graph)", name)]


def few_rows():
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.ones(30), 4)
    return ro.FiniteMDP.from_post_decision(
        rng.integers(4, size=(30, 2)), moves, rng.random(30), 0.9
    )


@pytest.mark.parametrize(
    "make",
    [
        few_rows,
        ro.mdps.inventory,
        lambda: ro.mdps.garnet(600, 2, 3, discount=0.9999),
        lambda: ro.mdps.chain_walk(900).with_discount(0.9999),
    ],
)
def test_evaluation_matches_a_dense_solve(make):
    mdp = make()
    dynamics, model = Dynamics(mdp.pairs), mdp.pairs
    for policy in model.uniform(), Policy(model.by_state.start[:-1]):
        choices = model.selector(policy)
        system = np.eye(mdp.n_states) - mdp.discount * (choices @ mdp.transitions).toarray()
        expected = np.linalg.solve(system, choices @ model.rewards)
        error = np.abs(dynamics.evaluate(policy).values - expected).max()
        assert error <= 1e-13 * np.abs(expected).max() / (1 - mdp.discount)


def test_the_optimum_of_the_forest():
    dynamics = Dynamics(ro.mdps.forest().pairs)
    optimum = Optimum(dynamics, Policy(np.array([1, 3, 5])))
    assert optimum.low.values == pytest.approx([26.244, 29.484, 33.484])


@pytest.mark.parametrize("error", [-1e-6, 1e-6])
def test_a_lazy_optimum_goes_on_until_the_claim_is_settled(monkeypatch, error):
    monkeypatch.setattr(optima, "EAGER_PAIRS", 0)
    mdp = ro.mdps.chain_walk()
    best = ro.solve(mdp).values.values
    optimum = Optimum(Dynamics(mdp.pairs), Policy(np.arange(0, 100, 2)))
    assert optimum.margins(lambda values: 1000 - values, 0.0).min() > 0
    assert not optimum.found
    assert (optimum.margins(lambda values: best + error - values, 1e-9).min() > 0) == (error > 0)


def test_rational_values_match_a_closed_form():
    mdp = ro.FiniteMDP.from_pairs(
        [0, 0, 1], [0, 1, 0], [[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1], 0.95
    )
    model, discount = Rational(mdp.pairs), Fraction(0.95)
    last = -1 / (1 - discount)
    stay, leave = (5 + discount * last / 2) / (1 - discount / 2), 10 + discount * last

    def fractions(values):
        return [Fraction(value, values[1] * model.reward_unit) for value in values[0]]

    assert fractions(model.optimum(Policy(np.array([1, 2])))) == [stay, last]
    assert fractions(model.evaluate(Policy(np.array([1, 2])))) == [leave, last]
    mixed = (Fraction(15, 2) + discount * last * 3 / 4) / (1 - discount / 4)
    assert fractions(model.evaluate(mdp.pairs.uniform())) == [mixed, last]


@quick
@given(seeds, st.booleans())
def test_the_projection_agrees_with_an_lp_solver(seed, short):
    rng, mdp = np.random.default_rng(seed), ro.mdps.garnet(12, 3, 3, seed=seed, discount=0.8)
    columns = np.column_stack([np.ones(36), rng.normal(size=(36, rng.integers(1, 12)))])
    ahead = 0.8 * mdp.transitions @ columns[::3]
    limits = np.append(mdp.rewards.values.ravel(), np.zeros(36))
    best = linprog(
        -columns.mean(0), np.vstack([columns - ahead, -columns]), limits, bounds=(None, None)
    )
    step = columns @ best.x * (0.9 if short else 1.0)
    report = ro.verify(
        mdp,
        estimates=[np.zeros(36), step],
        policies=[[0] * 12] * 2,
        features=columns[:, 1:],
        l1=True,
        tolerance=1e-10,
    )
    check = report["l1 projection"]
    assert check.status == ("fail" if short else "pass")
    if short:
        assert -0.05 * best.fun <= -check.margin <= -0.1 * best.fun * (1 + 1e-6)


@pytest.mark.parametrize("limit", ["MAX_QR_WORK", "MAX_COLUMNS"])
def test_large_sparse_features_are_fitted_too(monkeypatch, limit):
    monkeypatch.setattr(span, limit, 0)
    rng = np.random.default_rng(0)
    columns = sparse.random_array((60, 12), density=0.2, rng=rng, format="csr")
    space, values = span.Span(np.ones(60, bool), FeatureMatrix.of(columns)), rng.normal(size=60)
    whole = np.column_stack([np.ones(60), columns.toarray()])
    assert space @ space.fit(values) == pytest.approx(whole @ np.linalg.lstsq(whole, values)[0])


@quick
@given(seeds)
def test_sound_runs_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    base = ro.mdps.garnet(6, 3, 2, seed=seed)
    rewards = rng.integers(-1, 2, (6, 3)) * rng.choice([1e-6, 1, 1e9])
    discount, terminal = rng.choice([0, 0.9, 0.9999]), {0: 0} if rng.integers(2) else None
    mdp = ro.FiniteMDP(base.transitions, rewards, discount, terminal=terminal)
    features = rng.normal(size=(18, rng.integers(1, 22)))
    options = [{}, {"monotone": "mean"}, {"norm": ro.Nearest(2)}, {"gap": 1e-3}][rng.integers(4)]
    result = ro.rpi(mdp, features * 10.0 ** rng.integers(-4, 5, features.shape[1]), **options)
    report = ro.verify(mdp, result, exact=True)
    assert report.passed, report


def test_a_large_random_model_with_features_that_are_never_held():
    mdp = ro.mdps.garnet(20_000, 2, 3)
    table = np.random.default_rng(0).random((mdp.n_pairs, 4))
    result = ro.rpi(mdp, FeatureMatrix(table.shape, compute=table.__getitem__), max_iterations=2)
    report = ro.verify(mdp, result)
    assert report.passed
    assert report["l1 projection"].status == "pass"
