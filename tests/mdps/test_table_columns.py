"""Tables with coordinates, terminal values, and rewards of their own."""

import io
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import rpi_opt as ro
from rpi_opt import FiniteMDP

SUFFIXES = [".csv", ".xlsx", ".nc", ".npz"]
SHOP = """stock,season,action,next_stock,next_season,probability,reward
0,low,wait,0,high,1,0
0,high,buy,1,high,1,-1
1,high,wait,0,low,0.5,4
1,high,wait,1,high,0.5,0
"""
MOVES = "state,action,next_state,probability\nA,go,A,0.5\nA,go,B,0.5\nA,rest,A,1\nB,go,out,1\n"
State = namedtuple("State", ["stock", "season", "open"])


def frame(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture
def read(tmp_path):
    def read(text, rewards=None, discount=0.5, **options):
        (tmp_path / "moves.csv").write_text(text)
        if rewards is not None:
            options["rewards"] = tmp_path / "rewards.csv"
            options["rewards"].write_text(rewards)
        return ro.read_mdp(tmp_path / "moves.csv", discount, **options)

    return read


def walk(start, end, **options):
    """From any state to one with more stock, and at last to `end`."""

    def step(state, action):
        more = state._replace(stock=state.stock + 0.5, season="=high", open=not state.open)
        yield 0.25, state, 1
        yield 0.75, more if state.stock < 1 else end, state.stock

    return FiniteMDP.from_function(start, ["go"], step, 0.9, minimise=True, **options)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("end", ["done", State(9, "1.50", False)])
def test_coordinates_and_terminal_values_survive_every_format(suffix, end, tmp_path):
    mdp = walk(State(0, "low", True), end, terminal={end: 1 / 3})
    ro.write_mdp(mdp, tmp_path / f"model{suffix}")
    for discount in 0.9, 1:
        again = ro.read_mdp(tmp_path / f"model{suffix}", discount)
        pd.testing.assert_frame_equal(again.coordinates, mdp.coordinates)
        xr.testing.assert_identical(again.terminal_values, mdp.terminal_values)
        np.testing.assert_equal(vars(again.outcomes()), vars(mdp.outcomes()))
        np.testing.assert_equal(again.pairs.rewards, mdp.with_discount(discount).pairs.rewards)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("states", "names"),
    [([3, 5], ["stock"]), ([(0, 1), (1, 0)], None), ([(0, "a"), (1, "b")], ["count", "p"])],
)
def test_one_name_no_names_and_awkward_names(states, names, suffix, tmp_path):
    mdp = FiniteMDP(np.full((2, 1, 2), 0.5), [1, 2], 0.9, states=states, coordinates=names)
    ro.write_mdp(mdp, tmp_path / f"model{suffix}")
    again = ro.read_mdp(tmp_path / f"model{suffix}", 0.9)
    pd.testing.assert_frame_equal(again.coordinates, mdp.coordinates)


@pytest.mark.parametrize("names", [["action", "x"], ["reward", "x"], ["x", "X"], ["x", "next_x"]])
def test_names_that_a_table_would_confuse_are_not_written(names, tmp_path):
    mdp = FiniteMDP([[[1]]], [1], 0.9, states=[(0, 0)], coordinates=names)
    with pytest.raises(ro.InputError, match="could not tell the coordinates"):
        ro.write_mdp(mdp, tmp_path / "model.csv")


@pytest.mark.parametrize(
    "header",
    [
        "stock,season,action,next_stock,next_season,probability,reward",
        "stock,season,a,stock',season',Pr,R",
        "stock,season,Action,Stock (units) next,Next Season,p,reward",
    ],
)
def test_a_column_with_a_twin_is_a_coordinate(read, header):
    mdp = read(header + SHOP[SHOP.index("\n") :])
    assert mdp.coordinates.to_dict("list") == {
        "stock": [0, 0, 1],
        "season": ["low", "high", "high"],
    }
    # V = (v / 2, v, w) with v = -1 + w / 2 and w = 2 + v / 8 + w / 4.
    np.testing.assert_allclose(ro.solve(mdp).values, [2 / 11, 4 / 11, 30 / 11])


def test_beside_a_state_a_twin_counts_only_if_it_adds_something(read):
    header = "state,name,action,next_state,next_name,probability,reward\n"
    assert read(header + "0,x,a,1,y,1,0\n1,y,a,0,x,1,0").states.tolist() == [0, 1]
    assert read(header + "0,x,a,0,y,1,0\n0,y,a,0,x,1,0").states.tolist() == [(0, "x"), (0, "y")]


def test_a_coordinate_may_have_a_decimal_comma(read):
    mdp = read("x;action;next_x;probability;cost\n0,5;a;1,50;1;0\n1,5;a;0,50;1;0")
    assert mdp.states.tolist() == [0.5, 1.5]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.randoms())
def test_shuffling_rows_and_columns_changes_no_answer(random):
    def answer(moves, rewards):
        solution = ro.solve(FiniteMDP.from_table(moves, 0.9, rewards=rewards))
        found = solution.mdp.coordinates.assign(v=solution.values.values, a=solution.policy.values)
        return found.set_index(["x", "y"]).sort_index()

    def shuffled(table):
        return table.iloc[tuple(random.sample(range(size), size) for size in table.shape)]

    rng, states = np.random.default_rng(0), [(x, y) for x in range(3) for y in "uv"]
    pairs = pd.DataFrame([(*s, a) for s in states for a in "ab"], columns=["x", "y", "action"])
    moves = pairs.merge(pd.DataFrame(states, columns=["next_x", "next_y"]), how="cross")
    moves["probability"] = rng.dirichlet(np.ones(len(states)), len(pairs)).ravel()
    rewards = pairs.assign(cost=rng.random(len(pairs)))
    pd.testing.assert_frame_equal(
        answer(shuffled(moves), shuffled(rewards)), answer(moves, rewards)
    )


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ("state,reward\nB,2\nA,1\nout,0", [1, 1, 2]),
        ("Pay;;\nAction;State;Reward\ngo;B;2,5\nrest;A;0\ngo;A;1\nrest;B;0", [1, 0, 2.5]),
        ("s,a,s',R\nA,go,A,2\nA,go,B,4\nA,rest,A,0\nA,rest,B,9\nB,go,out,5", [3, 0, 5]),
        ("next_state,reward\nA,2\nB,4\nout,5", [3, 2, 5]),
        ("action,cost\ngo,2\nrest,1", [-2, -1, -2]),
    ],
)
def test_rewards_by_state_pair_or_outcome(read, rewards, expected):
    mdp = read(MOVES, rewards, terminal="out")
    assert mdp.step_rewards.tolist() == [*expected, 0]
    assert mdp.minimise == ("cost" in rewards)


def test_rewards_may_be_a_series_or_a_mapping():
    rewards = pd.Series([5, 7], pd.Index(["high", "low"], name="season"), name="reward")
    mdp = FiniteMDP.from_table(frame(SHOP).drop(columns="reward"), 0.9, rewards=rewards)
    assert mdp.step_rewards.tolist() == [7, 5, 5]
    mdp = FiniteMDP.from_table(frame(MOVES), 0.9, terminal="out", rewards={"B": 2, "A": 1})
    assert mdp.step_rewards.tolist() == [1, 1, 2, 0]


def test_russell_and_norvigs_grid_from_two_files(read):
    cells = [(x, y) for x in range(1, 5) for y in range(1, 4) if (x, y) != (2, 2)]
    exits = {(4, 3): 1, (4, 2): -1}
    moves = "x,y,action,next_x,next_y,probability,terminal\n"
    for x, y in sorted({*cells} - {*exits}):
        for action, (i, j) in zip("NESW", [(0, 1), (1, 0), (0, -1), (-1, 0)], strict=True):
            for chance, (dx, dy) in (0.8, (i, j)), (0.1, (j, i)), (0.1, (-j, -i)):
                to = (x + dx, y + dy) if (x + dx, y + dy) in cells else (x, y)
                moves += f"{x},{y},{action},{to[0]},{to[1]},{chance},\n"
    rewards = "\n".join(["x,y,reward", *(f"{x},{y},{exits.get((x, y), -0.04)}" for x, y in cells)])
    with pytest.raises(ro.ModelError, match=r"terminal=\{\(4, [23]\): -?1\}"):
        read(moves, rewards, 1, terminal=list(exits))
    declared = read(moves + "4,3,,,,,true\n4,2,,,,,true", rewards, 1)
    for mdp in declared, read(moves, rewards, 1, terminal=exits):
        values = dict(zip(mdp.states, ro.solve(mdp).values.values.round(3), strict=True))
        assert [values[x, 3] for x in range(1, 5)] == [0.812, 0.868, 0.918, 1]
        assert values[1, 1] == 0.705


def test_a_row_with_no_action_gives_a_terminal_value(read):
    text = "state,action,next_state,probability,cost,terminal\ns,a,sold,1,2,yes\nsold,,,,-10,yes\n"
    assert ro.solve(read(text)).values.values.tolist() == pytest.approx([-3, -10])
    assert ro.solve(read(text, terminal={"sold": 4})).values.values.tolist() == pytest.approx(
        [4, 4]
    )
    with pytest.raises(ro.ModelError, match="line 3 needs one finite value"):
        read(text + "sold,,,,-11,yes")
    with pytest.raises(ro.ModelError, match=r"\(first in line 3\) is 7.*terminal=\{'sold': 7\}"):
        read(text.replace("sold,,,,-10,yes", "sold,a,sold,1,7,"), terminal="sold")


@pytest.mark.parametrize(
    ("text", "rewards", "message"),
    [
        ("x,action,next_x,x_next,probability,reward\n0,0,0,1,1,1", None, "both give the next"),
        (MOVES, None, "no reward or cost column.*rewards=FILE"),
        (SHOP, "stock,reward\n0,1", "has a reward column, so it takes no other"),
        (MOVES, "state,reward\nA,1", "No reward is listed for the state 'B' in line 5"),
        (MOVES, "state,reward\nA,1\nB,1\nA,2", "line 4 of rewards.csv has a reward already"),
        (MOVES, "state,reward\nA,1\nB,1\nC,2", "'C' in line 4 of rewards.csv has no transitions"),
        (MOVES, "state,reward\nA,1\nB,x", "line 3 of rewards.csv is 'x'"),
        (MOVES, "state,value\nA,1", "rewards.csv: No header"),
        (SHOP.replace("0,high,buy", "0,,buy"), None, r"state \(season\) in line 3 is missing"),
        (SHOP.replace("0,low,0.5", "0,Low,0.5"), None, "looks like"),
        (
            SHOP + SHOP.partition("\n")[2],
            None,
            "sum to 2, not 1. If the table holds several models",
        ),
    ],
)
def test_a_fault_names_the_cause(read, text, rewards, message):
    with pytest.raises(ro.InputError, match=message):
        read(text, rewards, terminal="out" if text is MOVES else None)
