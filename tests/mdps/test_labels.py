"""Whatever has labels is matched by label, and coordinates have names."""

import zlib
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rpi_opt as ro
from rpi_opt import FiniteMDP
from tests.reference import Arrays

BASE = Arrays.random(3, 4, 3)
P, R = BASE.transitions, BASE.rewards
START = np.array([0.1, 0.2, 0.3, 0.4])
STATES = [range(4), range(1, 5), [2, 0, 3, 1], list("dbca"), [(0, 0), (0, 1), (1, 0), (1, 1)]]
ACTIONS = [range(3), range(2, -1, -1), list("yxz")]
shuffles = given(st.integers(0, 999), st.sampled_from(STATES), st.sampled_from(ACTIONS))


class Shuffler:
    """Puts labels on arrays, and then their axes in a random order."""

    def __init__(self, seed, states, actions):
        self.rng = np.random.default_rng(seed)
        self.names = {"states": states, "actions": actions}
        self.states, self.actions = pd.Index(states), pd.Index(actions)
        if self.states.nlevels > 1:
            self.states.names = self.names["coordinates"] = ["x", "y"]
        self.cells = np.indices(R.shape).reshape(2, -1)
        self.pairs = pd.MultiIndex.from_arrays(
            [self.states.to_flat_index()[self.cells[0]], self.actions[self.cells[1]]]
        )

    def __call__(self, values, *axes):
        data = (pd.Series if len(axes) == 1 else pd.DataFrame)(values, *axes)
        for axis in range(data.ndim):
            order = self.rng.permutation(data.shape[axis])
            # Reversed, evenly spaced numbers stay a RangeIndex.
            data = data.take(order if self.rng.random() < 0.7 else np.sort(order)[::-1], axis=axis)
            index = data.axes[axis]
            if index.names == ["x", "y"] and self.rng.random() < 0.5:
                data = data.swaplevel(axis=axis) if data.ndim > 1 else data.swaplevel()
            elif isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index))):
                data = data.rename_axis("label", axis=axis)
        return data

    def by_state(self, values):
        return self(values, self.states)

    def table(self, values):
        """A frame, a series over the pairs, or an xarray."""
        if (form := self.rng.integers(3)) == 2:
            return self.cube(values)
        return self(values.ravel(), self.pairs) if form else self(values, self.states, self.actions)

    def cube(self, values, dims=("state", "action", "next_state")):
        states = self.states.to_flat_index().to_numpy()
        axes = {"state": states, "action": self.actions.to_numpy(), "next_state": states}
        axes = {dim: axes[dim] for dim in dims[: values.ndim] if dim in axes}
        data = xr.DataArray(values, axes, dims[: values.ndim])
        data = data.isel({dim: self.rng.permutation(len(axes[dim])) for dim in axes})
        return data.transpose(*self.rng.permutation(data.dims))


@settings(max_examples=15, deadline=None, derandomize=True)
@shuffles
def test_shuffling_changes_no_model(seed, states, actions):
    mix = Shuffler(seed, states, actions)
    allowed = np.arange(12).reshape(4, 3) != 5
    ended = np.arange(4) == 2
    paid = R * ~ended[:, None]
    given = mix.names | {"initial": mix.by_state(START), "terminal": mix.by_state(ended)}
    tables = given | {"feasible": mix.table(allowed)}
    flat, each, rows = P.reshape(12, 4), np.repeat(paid[..., None], 4, axis=2), pd.RangeIndex(12)
    frames = [mix(P[:, a], mix.states, mix.states) for a in range(3)]
    pays = [mix(each[:, a], mix.states, mix.states) for a in range(3)]
    s, a, t = np.nonzero(P * allowed[..., None])
    listed, kept = pd.Index(np.arange(11) * 2), allowed.ravel()
    ways = [
        FiniteMDP(P, mix.table(paid), 0.9, **tables),
        FiniteMDP(mix.cube(P), costs=-mix.cube(each), discount=0.9, **tables),
        FiniteMDP(mix(flat, mix.pairs, mix.states), mix.table(paid), 0.9, **tables),
        FiniteMDP(*(mix(x.reshape(12, 4), rows, mix.states) for x in (P, each)), 0.9, **tables),
        FiniteMDP.from_toolbox(frames, mix.table(paid), 0.9, **tables),
        FiniteMDP.from_toolbox(
            dict([*zip(actions, frames, strict=True)][::-1]), pays, 0.9, **tables
        ),
        FiniteMDP.from_toolbox(mix.cube(P), mix.cube(each), 0.9, **tables),
        FiniteMDP.from_post_decision(
            mix.table(np.arange(12).reshape(4, 3)),
            mix(flat, rows, mix.states),
            mix.table(paid),
            0.9,
            **tables,
        ),
        FiniteMDP.from_pairs(
            *(mix(column[kept], listed) for column in mix.cells),
            mix(flat[kept], listed, mix.states),
            mix(paid[allowed], listed),
            0.9,
            **given,
        ),
        FiniteMDP.from_outcomes(
            *(mix(x, pd.Index(np.arange(len(s)))) for x in (s, a, t, P[s, a, t], paid[s, a])),
            0.9,
            **given,
        ),
    ]
    plain = FiniteMDP(P, paid, 0.9, feasible=allowed, terminal=ended, initial=START)
    for mdp in ways:
        assert_allclose(mdp.transitions.toarray(), plain.transitions.toarray(), atol=1e-15)
        assert_allclose(mdp.rewards, plain.rewards, atol=1e-14)
        assert_allclose(mdp.initial, START)


@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate])
@shuffles
def test_shuffling_changes_no_answer(seed, states, actions):
    mix = Shuffler(seed, states, actions)
    mdp, rng = FiniteMDP(P, R, 0.9, **mix.names), mix.rng
    policy, mixed = mdp.actions[rng.integers(3, size=4)].to_numpy(), rng.dirichlet(np.ones(3), 4)
    q, weights, x = rng.normal(size=(4, 3)), rng.random((4, 3)) + 0.1, rng.normal(size=(4, 2))
    features, groups = rng.normal(size=(4, 3, 3)), np.array([0, 0, 1, 2])
    pair_frame = mix(features.reshape(12, 3), mix.pairs, list("uvw")).sort_index(axis=1)
    numbered = pd.DataFrame(features.reshape(12, 3), columns=list("uvw"))
    state_frame = mix(x, mix.states, list("uv")).sort_index(axis=1)
    forms = {
        "policy": (
            policy,
            mix.by_state(policy),
            mix.cube(policy),
            dict(zip(states, policy, strict=True)).get,
        ),
        "mixed": (mixed, mix.table(mixed)),
        "q": (q, mix.table(q)),
        "weights": (weights, mix.table(weights)),
        "values": (START, mix.by_state(START), mix.cube(START)),
        "features": (
            features,
            pair_frame,
            numbered,
            mix.cube(features, ("state", "action", "feature")),
        ),
        "x": (x, state_frame, mix.cube(x, ("state", "feature"))),
        "groups": (groups, mix.by_state(groups)),
    }

    def findings(**claims):
        return zlib.crc32(str(ro.verify(mdp, **claims)).encode())

    def estimates(given=features, **settings):
        return ro.rpi(mdp, given, max_iterations=2, **settings).history.estimate

    uses = [
        ("policy", mdp.evaluate),
        ("mixed", mdp.evaluate),
        ("mixed", lambda given: mdp.bellman(q, given)),
        ("policy", lambda given: estimates(initial_policy=given)),
        ("policy", lambda given: ro.simulate(mdp, given, episodes=20, seed=0).mean),
        ("q", mdp.bellman),
        ("q", lambda given: ro.certify(mdp, given).lower),
        ("q", lambda given: estimates(ro.features.tabular(mdp), start=given - 100)),
        ("weights", lambda given: estimates(norm=ro.L1(given))),
        ("values", lambda given: ro.solve(mdp, horizon=2, final=given).values),
        ("features", estimates),
        ("features", lambda given: ro.features.join(given, given, mdp=mdp)),
        ("features", lambda given: ro.lspi(mdp, given, max_iterations=2).values),
        ("features", lambda given: ro.approximate_lp(mdp, given).values),
        ("policy", lambda given: ro.compare_policies(mdp, {"rule": given}).select_dtypes(float)),
        ("mixed", lambda given: ro.state_distribution(mdp, given)),
        ("q", lambda given: findings(estimates=[given])),
        ("policy", lambda given: findings(estimates=[q], policies=[given])),
        ("weights", lambda given: findings(estimates=[q, q + 1], features=features, l1=given)),
        (
            "values",
            lambda given: (
                ro.rpi(
                    mdp, state_features=np.eye(4), start=given - 100, max_iterations=1
                ).history.estimate
            ),
        ),
        (
            "values",
            lambda given: ro.rpi(mdp, state_features=x, norm=ro.L1(given), max_iterations=1).values,
        ),
        ("x", lambda given: ro.features.per_action(mdp, given).toarray()),
        ("x", lambda given: ro.rpi(mdp, state_features=given, max_iterations=2).values),
        ("groups", lambda given: ro.features.aggregation(mdp, given).toarray()),
    ]
    for form, use in uses:
        plain, *labelled = forms[form]
        assert_allclose(use(labelled[rng.integers(len(labelled))]), use(plain), atol=1e-9)


@pytest.mark.parametrize("states", [list("dbca"), [10, 20, 30, 40], [0, 5, 10, 15]])
def test_default_labels_are_positions_where_they_can_be_nothing_else(states):
    mdp = FiniteMDP(P, pd.DataFrame(R), 0.9, states=states, actions="xyz", initial=pd.Series(START))
    assert_allclose(mdp.rewards, R)
    assert_allclose(mdp.initial, START)


@pytest.mark.parametrize(
    ("rewards", "states", "message"),
    [
        (pd.DataFrame(R), [1, 2, 3, 4], "could be positions"),
        (pd.DataFrame(R), [2, 0, 3, 1], "could be positions"),
        (pd.DataFrame(R)[::-1], "abcd", "names 3, which is not a state"),
        (pd.DataFrame(R, list("abcd")), None, "unless states= names them"),
        (pd.DataFrame(R, columns=list("xyz")), None, "unless actions= names them"),
        (pd.DataFrame(R[:3], list("abc")), "abcd", "has no state 'd'"),
        (pd.Series(range(5), list("abcde")), "abcd", "names 'e', which is not a state"),
        (pd.Series(range(5), list("abcda")), "abcd", "lists state 'a' twice"),
        (xr.DataArray(R[0], dims="action"), None, "must run over state, not action"),
    ],
)
def test_labels_are_never_guessed_at_or_dropped(rewards, states, message):
    with pytest.raises(ro.InputError, match=message):
        FiniteMDP(P, rewards, 0.9, states=states)


def test_crosstabs_bring_their_labels_and_may_lack_a_column():
    log = pd.DataFrame({"now": list("nnab"), "then": list("abba")})
    moves = {"wait": pd.crosstab(log.now, log.then, normalize="index")}
    mdp = FiniteMDP.from_toolbox(moves, pd.Series({"n": 0, "b": 2, "a": 2}), 0.5)
    assert mdp.evaluate(lambda state: "wait").to_series().to_dict() == pytest.approx(
        {"a": 4, "b": 4, "n": 2}
    )
    named = FiniteMDP(P, R, 0.9, states="abcd", actions="xyz")
    taken = pd.crosstab(pd.Series(list("dcba")), pd.Series(list("zzxx")), normalize="index")
    assert_allclose(named.evaluate(taken), BASE.values([0, 0, 2, 2]))
    with pytest.raises(ro.InputError, match="unless states= names them"):
        FiniteMDP.from_toolbox(moves, [0, 2, 2], 0.5, actions=["wait"])


def test_a_policy_over_time_is_not_taken_for_probabilities():
    mdp = FiniteMDP([[[1, 0], [0, 1]], [[1, 0], [1, 0]]], [[1, 0], [5, 5]], 0.9)
    policy = ro.solve(mdp, horizon=2).policy.copy(data=[[1, 1], [0, 0]])
    for form in policy, policy.T, policy.to_series(), policy.to_pandas():
        with pytest.raises(ro.InputError, match="changes with time"):
            mdp.evaluate(form)


def test_the_inventorys_demand_is_matched_by_label():
    seen = pd.Series([3, 3, 0, 3, 1, 0]).value_counts(normalize=True)
    expected = ro.mdps.inventory(4, demand=[2 / 6, 1 / 6, 0, 3 / 6])
    assert_allclose(ro.mdps.inventory(4, demand=seen).rewards, expected.rewards)


def test_coordinates_are_named_by_a_list_a_named_tuple_or_an_index():
    rows = [(1, "low"), (0, "low"), (1, "high"), (0, "high")]
    names, named = ["stock", "season"], namedtuple("State", "stock season")
    for options in (
        {"states": rows, "coordinates": names},
        {"states": [named(*row) for row in rows]},
        {"states": pd.MultiIndex.from_tuples(rows, names=names)},
    ):
        mdp = FiniteMDP(P, R, 0.9, **options)
        assert mdp.states.tolist() == rows
        assert mdp.coordinates.to_dict("list") == {
            "stock": [1, 0, 1, 0],
            "season": ["low", "low", "high", "high"],
        }
        assert_allclose(mdp.evaluate(lambda state: state.stock), BASE.values([1, 0, 1, 0]))
    assert FiniteMDP(P, R, 0.9).coordinates.columns.tolist() == ["state"]
    frame = FiniteMDP(P, R, 0.9, states=[*rows[:3], "done"]).coordinates
    assert frame.columns.tolist() == ["state_0", "state_1"]
    assert frame.iloc[3].isna().all()
    for wrong in ["stock"], ["a", "a"], [1, 2]:
        with pytest.raises(ro.ModelError, match="2 different names"):
            FiniteMDP(P, R, 0.9, states=rows, coordinates=wrong)
