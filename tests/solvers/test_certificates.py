import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rpi_opt as ro
from tests.reference import Arrays, assert_certificate_holds_exactly


@st.composite
def models(draw):
    seed, discount = draw(st.integers(0, 2**32)), draw(st.sampled_from([0, 0.3, 0.9, 1 - 1e-8]))
    model = Arrays.random(seed, draw(st.integers(1, 4)), draw(st.integers(1, 2)), discount)
    pay = model.rewards * draw(st.sampled_from([1e-6, 1, 1e9])) + draw(st.sampled_from([0, 1e3]))
    return ro.FiniteMDP(
        model.transitions,
        **{draw(st.sampled_from(["rewards", "costs"])): pay},
        discount=discount,
        terminal=draw(st.sampled_from([None, {0: 0}])),
    )


@settings(max_examples=120, derandomize=True, deadline=None)
@given(models(), st.sampled_from([0, 1e-15, 1e-9, 1]), st.sampled_from([0, -1e6, 1e6]))
def test_any_table_gets_bounds_that_hold_in_exact_arithmetic(mdp, noise, shift):
    solution = ro.solve(mdp)
    assert_certificate_holds_exactly(mdp, solution.certificate)
    error = noise * np.random.default_rng(0).normal(size=solution.q_values.shape)
    assert_certificate_holds_exactly(mdp, ro.certify(mdp, solution.q_values * (1 + error) + shift))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(models(), st.booleans())
def test_the_certificate_of_a_run_holds_in_exact_arithmetic(mdp, tabular):
    mdp = mdp.with_discount(min(mdp.discount, 0.999))
    features = ro.features.tabular(mdp) if tabular else ro.features.random(mdp, 3)
    assert_certificate_holds_exactly(mdp, ro.rpi(mdp, features).certificate)


def test_the_optimal_table_gets_a_tight_certificate():
    mdp = ro.mdps.inventory()
    assert ro.certify(mdp, ro.solve(mdp).q_values).gap < 1e-8


def test_bad_tables_are_named():
    with pytest.raises(ValueError, match="nan at state 1, action 'cut'"):
        ro.certify(ro.mdps.forest(), [[0, 0], [0, np.nan], [0, 0]])
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        ro.certify(ro.mdps.forest(), np.zeros((2, 3)))
