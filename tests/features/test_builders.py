import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rpi_opt as ro

CHAIN, STOCK = ro.mdps.chain_walk(10), ro.mdps.inventory(9)


def test_polynomials_span_the_monomials():
    stock, order = np.indices((10, 10)).reshape(2, -1)
    monomials = np.column_stack([stock**i * order**j for i in range(4) for j in range(4 - i)])
    features = ro.features.polynomial(STOCK, 3, joint=True)
    assert features.shape == monomials.shape
    assert_allclose(features @ np.linalg.lstsq(features, monomials)[0], monomials, atol=1e-9)


def test_tuple_states_give_one_coordinate_each():
    features = ro.features.polynomial(ro.mdps.grid_world(3, 3), 1).toarray()
    assert_allclose(features[::4, :3], [[1, r - 1, c - 1] for r, c in np.ndindex(3, 3)])


def test_radial_bases_are_gaussians_one_spacing_wide():
    expected = np.exp(-(((np.arange(10)[:, None] - [0, 3, 6, 9]) / 3) ** 2) / 2)
    features = ro.features.radial_basis(CHAIN, 4).toarray()
    assert_allclose(features[::2], np.hstack([expected, 0 * expected]))
    assert_allclose(features[1::2], np.hstack([0 * expected, expected]))


def test_tiles_are_offset_runs():
    first, second = [0] * 5 + [1] * 5, [2] * 3 + [3] * 4 + [4] * 3
    features = ro.features.tile_coding(CHAIN, 2, 2).toarray()
    assert_array_equal(features[::2, :5], np.eye(5)[first] + np.eye(5)[second])


@pytest.mark.parametrize("groups", [2, list("aaaaabbbbb"), lambda state: state >= 5])
def test_aggregation_takes_a_count_a_list_or_a_function(groups):
    columns = [2 * action + (state >= 5) for state, action in np.ndindex(10, 2)]
    assert_array_equal(ro.features.aggregation(CHAIN, groups).toarray(), np.eye(4)[columns])


def test_functions_get_the_labels_of_feasible_pairs():
    mdp = ro.mdps.machine_replacement(2)
    expected = [[1, 1], [1, 0], [2, 0]]
    assert_array_equal(ro.features.from_function(mdp, lambda s, a: [s, a == "keep"]), expected)
    blocked = ro.features.from_function(
        mdp, lambda s, a: np.column_stack([s, a == "keep"]), vectorized=True, blocked=True
    )
    joined = ro.features.join(blocked, ro.features.tabular(mdp))
    assert joined.held is None
    assert_array_equal(joined.whole(), np.hstack([expected, np.eye(3)]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ro.features.from_function(CHAIN, lambda s, a: np.nan if s == 3 else 1), "state 3"),
        (lambda: ro.features.from_function(CHAIN, lambda s, a: [1] * (s + 1)), "rectangular"),
        (lambda: ro.features.per_action(CHAIN, np.ones((3, 2))), r"\(10, k\)"),
        (lambda: ro.features.join(np.ones((3, 2)), np.ones((4, 2))), "to join"),
        (lambda: ro.features.polynomial(STOCK, 10**5, joint=True), "the limit is"),
        (lambda: ro.features.from_spec(CHAIN, "polynomial"), "polynomial:DEGREE"),
        (lambda: ro.features.from_spec(CHAIN, "random:3:joint"), "Cannot read"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
