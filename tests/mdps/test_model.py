import dataclasses
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rpi_opt as ro
from tests.reference import Arrays

BASE = Arrays.random(0, 4, 3)
P, R = BASE.transitions, BASE.rewards
NAMES = {"states": list("abcd"), "actions": list("xyz")}


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def by_outcomes():
    s, a, t = np.random.default_rng(1).permutation(np.indices(P.shape).reshape(3, -1), axis=1)
    return ro.FiniteMDP.from_outcomes(s, a, t, P[s, a, t], R[s, a], 0.9)


def by_pairs():
    s, a = np.indices(R.shape).reshape(2, -1)[:, ::-1]
    return ro.FiniteMDP.from_pairs(s, a, sparse.coo_array(P[s, a]), R[s, a], 0.9)


EACH = np.repeat(R[..., None], 4, axis=2)
WAYS_IN = {
    "lists": lambda: ro.FiniteMDP(P.tolist(), R.tolist(), 0.9),
    "float32": lambda: ro.FiniteMDP(P.astype("f4"), R.astype("f4"), 0.9),
    "csr_array": lambda: ro.FiniteMDP(sparse.csr_array(P.reshape(12, 4)), R, 0.9),
    "csr_matrix": lambda: ro.FiniteMDP(sparse.csr_matrix(P.reshape(12, 4)), EACH, 0.9),
    "sparse rewards": lambda: ro.FiniteMDP(P, sparse.csr_matrix(R), 0.9),
    "sparse outcome rewards": lambda: ro.FiniteMDP(P, sparse.csr_array(EACH.reshape(12, 4)), 0.9),
    "post-decision": lambda: ro.FiniteMDP.from_post_decision(
        np.arange(12)[::-1].reshape(4, 3), P.reshape(12, 4)[::-1], R, 0.9
    ),
    "pairs": by_pairs,
    "outcomes": by_outcomes,
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_every_layout_gives_one_answer(way):
    assert_allclose(ro.solve(WAYS_IN[way]()).values, BASE.optimum(), atol=1e-5)


def test_operators_follow_their_definitions():
    mdp, rng = BASE.mdp(), np.random.default_rng(2)
    q, mixed = rng.normal(size=R.shape), rng.dirichlet(np.ones(3), 4)
    assert_allclose(mdp.bellman(q), R + 0.9 * P @ q.max(axis=1))
    assert_allclose(mdp.bellman(q, mixed), R + 0.9 * P @ (q * mixed).sum(axis=1))
    assert_array_equal(mdp.greedy(q), q.argmax(axis=1))
    assert_allclose(mdp.evaluate(mixed), BASE.values(mixed))
    assert_allclose(mdp.evaluate([2, 0, 1, 1]), BASE.values([2, 0, 1, 1]))


def test_costs_are_minimised_and_come_back_as_costs():
    mdp = ro.FiniteMDP(P, costs=-R, discount=0.9)
    solution = ro.solve(mdp)
    assert_allclose(solution.values, -BASE.optimum())
    assert_allclose(mdp.bellman(solution.q_values), solution.q_values)
    assert_array_equal(mdp.greedy(solution.q_values), solution.q_values.values.argmin(axis=1))


def test_labelled_inputs_are_matched_by_label_and_not_by_position():
    mdp = BASE.mdp(**NAMES)
    solution = ro.solve(mdp)
    backwards = solution.q_values.isel(state=slice(None, None, -1), action=[2, 0, 1]).T
    assert_array_equal(mdp.greedy(backwards), solution.policy)
    for policy in solution.policy[::-1], solution.policy.to_series()[::-1].to_dict():
        assert_allclose(mdp.evaluate(policy), solution.values)


def test_labelled_arrays_build_the_same_model_in_any_order():
    square = Arrays.random(1, 3, 3)
    names = {"state": list("abc"), "action": list("xyz"), "next_state": list("abc")}
    transitions = xr.DataArray(square.transitions, names).T.isel(next_state=[1, 2, 0])
    table = square.mdp(states="abc", actions="xyz").rewards.isel(state=[2, 0, 1])
    for rewards in table.T, table.to_pandas():
        mdp = ro.FiniteMDP(transitions, rewards, 0.9, states="abc", actions="xyz")
        assert_allclose(ro.solve(mdp).values, square.optimum())


def test_positions_stand_for_actions_only_where_no_label_is_a_number():
    assert_allclose(BASE.mdp(**NAMES).evaluate([2, 0, 1, 1]), BASE.values([2, 0, 1, 1]))
    assert_allclose(BASE.mdp(actions=[2, 1, 0]).evaluate([2, 0, 1, 1]), BASE.values([0, 2, 1, 1]))
    for actions, policy in ([5, 6, 7], [0] * 4), ("xyz", [3] * 4), ("xyz", [-1] * 4):
        with pytest.raises(ValueError, match="not a feasible action"):
            BASE.mdp(actions=actions).evaluate(policy)


@pytest.mark.parametrize("actions", [["a", None, "b"], [1, 2.5, "1"], [(0, 1), (1, 0), (1, 1)]])
def test_any_hashable_is_a_label(actions):
    mdp = ro.FiniteMDP(P, R + np.array([0, 9, 0]), 0.9, actions=actions, states=[(), 1, "s", None])
    result = ro.rpi(mdp, ro.features.tabular(mdp))
    assert result.policy.values.tolist() == [actions[1]] * 4
    assert result.history.policy.values[-1].tolist() == [actions[1]] * 4
    assert_allclose(mdp.evaluate(result.policy), result.values)


def test_minus_infinity_bars_an_action_whatever_its_row_holds():
    allowed = changed(np.ones(R.shape, bool), (1, 2), False)
    junk = changed(P, (1, 2), np.nan)
    masked = ro.solve(ro.FiniteMDP(junk, changed(R, (1, 2), np.nan), 0.9, feasible=allowed))
    assert_array_equal(masked.q_values.notnull(), allowed)
    for rewards in R, EACH:
        barred = ro.FiniteMDP(junk, changed(rewards, (1, 2), -np.inf), 0.9)
        assert_allclose(ro.solve(barred).q_values, masked.q_values)


def test_a_terminal_state_is_worth_nothing_and_needs_no_data():
    absorbing = Arrays(changed(P, 3, [0, 0, 0, 1]), changed(R, 3, 0), 0.9)
    for terminal in ["d"], "d", [False, False, False, True]:
        mdp = ro.FiniteMDP(changed(P, 3, 0), changed(R, 3, 0), 0.9, terminal=terminal, **NAMES)
        assert_allclose(ro.solve(mdp).values, absorbing.optimum(), atol=1e-12)


@pytest.mark.parametrize("row", [[0.333333] * 3 + [0], [0.25, 0.25, 0.25, 0.25 + 1e-12]])
def test_rounded_rows_are_normalised(row):
    mdp = ro.FiniteMDP(changed(P, (0, 0), row), R, 0.9)
    assert_allclose(mdp.transitions.sum(axis=1), 1, atol=1e-15, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": changed(P, (1, 2), P[1, 2] / 2)}, "state 'b', action 'z' sum to 0.5"),
        (
            {"transitions": changed(P, (1, 2), [1.5, -0.5, 0, 0])},
            "'b' at state 'b', action 'z' is -0.5",
        ),
        ({"transitions": changed(P, (1, 2, 0), np.nan)}, "state 'b', action 'z' is nan"),
        ({"rewards": changed(R, (2, 0), np.nan)}, "reward at state 'c', action 'x' is nan"),
        ({"rewards": changed(R, (2, 0), np.inf)}, "reward at state 'c', action 'x' is inf"),
        ({"rewards": changed(R, 2, -np.inf)}, "no feasible action in state 'c'"),
        ({"rewards": R.T}, r"shape \(4, 3\)"),
        ({"rewards": [[1, 2], [3]]}, "rectangular"),
        ({"costs": R}, "either rewards or costs"),
        ({"transitions": P.transpose(1, 0, 2)}, "from_toolbox"),
        ({"transitions": [sparse.eye_array(4)] * 3}, "from_toolbox"),
        ({"transitions": P.transpose(0, 2, 1)}, "MATLAB"),
        ({"transitions": changed(P, (1, 2), 0)}, "action 'z' sum to 0, not 1. A row of zeros"),
        ({"discount": 1.5}, "from 0 to 1"),
        ({"discount": np.nan}, "from 0 to 1"),
        ({"discount": None}, "from 0 to 1"),
        ({"states": list("abca")}, "'a' twice"),
        ({"terminal": ["e"]}, "'e', which is not a state"),
        ({"initial": [0.5, 0, 0, 0]}, "sum to 0.5"),
    ],
)
def test_bad_input_names_its_cause_and_place(change, message):
    with pytest.raises(ValueError, match=message):
        ro.FiniteMDP(**({"transitions": P, "rewards": R, "discount": 0.9} | NAMES | change))


@pytest.mark.parametrize("build", [ro.FiniteMDP, ro.FiniteMDP.from_toolbox])
@pytest.mark.parametrize("n_actions", [2, 3])
def test_matlabs_layout_is_named_even_where_the_shape_cannot_tell(build, n_actions):
    model = Arrays.random(1, 3, n_actions)
    with pytest.raises(ro.ModelError, match=r"MATLAB's \(S, S, A\)"):
        build(model.transitions.transpose(0, 2, 1), model.rewards, 0.9)


def test_bad_lists_of_pairs_are_named():
    with pytest.raises(ValueError, match="state 0, action 1 is listed twice"):
        ro.FiniteMDP.from_pairs([0, 0], [1, 1], [[1], [1]], [0, 0], 0.9)
    with pytest.raises(ValueError, match="no feasible action in state 1"):
        ro.FiniteMDP.from_pairs([0], [0], [[0, 1]], [0], 0.9)
    with pytest.raises(ValueError, match="next state 2 at state 'a', action 0 is out of range"):
        ro.FiniteMDP.from_outcomes([0], [0], [2], [1], [0], 0.9, states=["a"])
    with pytest.raises(ValueError, match="post_state is 5 at state 0, action 1"):
        ro.FiniteMDP.from_post_decision([[0, 5]], [[1]], [[0, 0]], 0.9)
    with pytest.raises(ValueError, match="the limit is"):
        ro.FiniteMDP.from_outcomes([0], [0], [10**12], [1], [0], 0.9)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (["x", "w", "x", "x"], "action 'w' in state 'b'"),
        (["x"], "1 actions for 4 states"),
        (np.full((4, 3), 0.5), "state 'a' sum to 1.5"),
    ],
)
def test_bad_policies_are_named(policy, message):
    with pytest.raises(ValueError, match=message):
        BASE.mdp(**NAMES).evaluate(policy)


def test_a_model_cannot_change():
    transitions, rewards = P.copy(), R.copy()
    mdp = ro.FiniteMDP(transitions, rewards, 0.9)
    transitions[:], rewards[:] = 0, 0
    mdp.transitions.data[:] = 0
    assert_allclose(ro.solve(mdp).values, BASE.optimum())
    with pytest.raises(dataclasses.FrozenInstanceError):
        mdp.minimise = True
    with pytest.raises(ValueError, match="read-only"):
        mdp.pairs.rewards[0] = 1


def test_a_large_sparse_model_never_becomes_dense():
    tracemalloc.start()
    mdp = ro.mdps.garnet(100_000, 2, 3)
    solution = ro.solve(mdp)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert_allclose(mdp.evaluate(solution.policy), solution.values, atol=1e-6, rtol=0)
