import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rpi_opt as ro
from rpi_opt.arrays import dense
from rpi_opt.features.matrix import read_features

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


def walk(seasons, start=0):
    def step(s, a):
        return [(0.5, ((s[0] + a) % 6, season), s[0]) for season in seasons[:2]]

    starts = [(start, season) for season in seasons]
    return ro.FiniteMDP.from_function(starts, [1, 2], step, 0.9, coordinates=["stock", "season"])


def same_span(one, other):
    ranks = map(np.linalg.matrix_rank, (dense(one), other, np.hstack([dense(one), other])))
    return len(set(ranks)) == 1


def test_text_is_a_category_beside_the_numbers():
    mdp = walk(["low", "high", "shut"])
    stock, kinds = mdp.coordinates.stock.to_numpy(), pd.get_dummies(mdp.coordinates.season)
    expected = np.column_stack([stock**2, kinds, kinds.mul(stock, axis=0)]).astype(float)
    assert same_span(ro.features.polynomial(mdp, 2, of="states"), expected)
    assert same_span(ro.features.polynomial(mdp, 2, of="states", blocked=True).whole(), expected)
    assert same_span(ro.features.tile_coding(mdp, 1, 1, of="states"), kinds.to_numpy(float))


@pytest.mark.parametrize("spec", ["polynomial:2", "rbf:3", "tiles:2:3", "polynomial:2:joint"])
def test_the_order_of_discovery_changes_no_feature(spec):
    frames = []
    for mdp in walk(["low", "high"]), walk(["high", "low"], start=3):
        features, pairs = ro.features.from_spec(mdp, spec), map(mdp.labels.place, range(24))
        frames.append(pd.DataFrame(dense(features), pairs, features.names).sort_index())
    pd.testing.assert_frame_equal(*frames)


def test_a_text_among_numbers_leaves_them_numbers():
    mdp = ro.FiniteMDP(np.full((4, 1, 4), 0.25), np.ones(4), 0.5, states=[4, "shut", 0, 1])
    expected = np.array([[1, 4, 0], [0, 0, 1], [1, 0, 0], [1, 1, 0]])
    assert same_span(ro.features.polynomial(mdp, 1, of="states"), expected)


@pytest.mark.parametrize("spec", ["tabular", "aggregation:3", "polynomial:2", "rbf:3", "tiles:3"])
def test_features_of_pairs_repeat_those_of_states(spec):
    repeated = ro.features.per_action(CHAIN, ro.features.from_spec(CHAIN, spec, of="states"))
    assert same_span(ro.features.from_spec(CHAIN, spec), repeated.toarray())


def test_labelled_features_are_matched_by_label_and_keep_their_names():
    mdp = walk(["low", "high"])
    by_state = mdp.coordinates.assign(level=lambda frame: frame.stock**2.0)
    by_pair = by_state.merge(pd.DataFrame({"action": [1, 2]}), how="cross")
    by_pair["level"] += by_pair.action
    shuffled = by_pair.sample(frac=1, random_state=0).set_index(["action", "season", "stock"])
    read = read_features(mdp, shuffled)
    assert (read.names, read.held[:, 0].tolist()) == (("level",), by_pair.level.tolist())
    joined = ro.features.join(shuffled, ro.features.random(mdp, 1), mdp=mdp)
    assert_array_equal(joined[:, 0], by_pair.level)
    with pytest.raises(ro.InputError, match="pass mdp="):
        ro.features.join(shuffled, ro.features.random(mdp, 1))
    backwards = by_state[::-1].set_index(["stock", "season"])
    assert_array_equal(read_features(mdp, backwards, "states").held[:, 0], by_state.level)
    assert_array_equal(ro.features.per_action(mdp, backwards)[::2, [0]].sum(1), by_state.level)
    groups = {state: state[1] for state in mdp.states[::-1]}
    assert_array_equal(ro.features.aggregation(mdp, groups, of="states").sum(0), [6, 6])


def test_weights_have_names():
    def own(state, action):
        terms = [("square", state**2), ("push", action == "right")]
        return dict(terms[:: 1 if state % 2 else -1])

    features = ro.features.from_function(CHAIN, own)
    assert_array_equal(features[::2, 1], np.arange(10) ** 2)
    result = ro.rpi(CHAIN, ro.features.join(features, ro.features.polynomial(CHAIN, 1)))
    assert result.weights.feature.values.tolist()[:3] == ["push", "square", "1, action left"]
    assert type(features @ np.ones(2)) is type(features + 1) is np.ndarray


def test_functions_get_coordinates_by_name_and_may_return_named_columns():
    states = list(np.ndindex(2, 2))
    mdp = ro.FiniteMDP(np.eye(4)[:, None], np.ones(4), 0.5, states=states, coordinates=["u", "v"])
    by_name = ro.features.from_function(mdp, lambda state: state.v, of="states")
    assert by_name.ravel().tolist() == [0, 1, 0, 1]
    prices = pd.Series(np.arange(10.0) ** 2)
    features = ro.features.from_function(
        CHAIN, lambda states: {"one": 1, "price": prices[9 - states]}, vectorized=True, of="states"
    )
    assert (features.names, features[0].tolist()) == (("one", "price"), [1, 81])
