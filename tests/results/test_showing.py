"""Answers as frames, text, JSON and maps, under every criterion."""

import io
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rpi_opt as ro

pytestmark = pytest.mark.filterwarnings("error")
EXAMPLES = Path(__file__).parents[2] / "examples"


def still(states, best, discount=0.5, **options):
    """Nothing moves, and only the action `best(state)` pays, by the state's position."""
    count, terminal = len(states), options.get("terminal", ())
    rewards = [
        [(i + 1) * (s not in terminal and best(s) == a) for a in (2, 0, 1)]
        for i, s in enumerate(states)
    ]
    moves = np.repeat(np.eye(count)[:, None], 3, axis=1)
    return ro.FiniteMDP(moves, rewards, discount, states=states, actions=[2, 0, 1], **options)


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure


SHUFFLED = still(
    [(10, "b"), "done", (2, "a"), (10, "a"), (2, "b")],
    lambda state: (state[0] == 10) + (state[1] == "b"),
    coordinates=["value", "$\\kind{$"],
    terminal={"done": -7},
)


def test_a_frame_is_sorted_by_coordinate():
    frame = ro.solve(SHUFFLED).to_frame()
    assert list(frame) == ["state_value", "$\\kind{$", "action", "value", "lower", "upper"]
    assert list(map(repr, frame.state_value)) == ["2", "2", "10", "10", "'done'"]
    assert frame.action.tolist() == [0, 1, 1, 2, None]
    assert_allclose(frame.value, [6, 10, 8, 2, -7])
    assert ((frame.lower <= frame.value) & (frame.value <= frame.upper)).all()


def test_two_coordinates_are_a_grid_and_a_map():
    solution = ro.solve(SHUFFLED)
    grid = [line.split() for line in repr(solution).splitlines()[-3:]]
    assert grid == [["a", "b"], ["2", "0", "1"], ["10", "1", "2"]]
    assert "policy" not in solution.summary()
    policy, values = drawn(solution.plot()).axes[:2]
    assert_array_equal(policy.images[0].get_array(), [[0, 1], [1, 2]])
    assert_allclose(values.images[0].get_array(), [[6, 10], [8, 2]])


def test_one_coordinate_is_sorted_too():
    solution = ro.solve(still([3, 1, 4, 2], lambda state: int(state > 1), coordinates=["stock"]))
    assert repr(solution).endswith("policy       1: 0, 2 to 4: 1")
    values, policy = drawn(solution.plot()).axes
    assert_allclose(values.lines[0].get_ydata(), [4, 8, 2, 6])
    assert policy.collections[0].get_array().filled(0)[:2].tolist() == [[1, 0, 0, 0], [0, 1, 1, 1]]
    assert policy.get_xlabel() == "stock"


def test_the_coarsest_of_three_coordinates_makes_the_panels():
    states = list(np.ndindex(3, 2, 4))[::-1]
    solution = ro.solve(still(states, lambda s: (s[0] + s[1]) % 3, coordinates=["a", "b", "c"]))
    panels = drawn(solution.plot()).axes[:2]
    assert [axes.get_title() for axes in panels] == ["b = 0", "b = 1"]
    assert panels[1].images[0].get_array()[:, 3].tolist() == [1, 2, 0]
    assert "a down and c across, at b = 0" in repr(solution)


def test_a_large_grid_is_printed_within_a_screen():
    lines = repr(ro.solve(ro.mdps.grid_world(70, 70, discount=0.5))).splitlines()
    assert len(lines) < 45
    assert max(map(len, lines)) <= 96


def test_a_horizon_adds_time():
    solution = ro.solve(ro.mdps.forest(), horizon=2, final=[10, 0, 0])
    frame = solution.to_frame()
    assert frame.iloc[:, :2].values.tolist() == [[t, s] for t in (0, 1) for s in (0, 1, 2)]
    assert_allclose(frame.value[3:], [9, 10, 11])
    assert_allclose(solution.q_values.max("action"), solution.values)
    assert json.loads(solution.to_json())["values"]["2"][1] == pytest.approx(11)
    assert "over 2 steps" in repr(solution)
    assert_allclose(drawn(solution.plot()).axes[1].images[0].get_array().T, solution.values)


def test_an_average_shows_its_gain_and_bias():
    solution = ro.solve(ro.mdps.forest().with_discount(1), criterion="average")
    assert_allclose(solution.to_frame()[["value", "bias"]].T, [[3.24] * 3, solution.bias])
    assert_allclose(solution.q_values.max("action"), solution.bias)
    assert "a step in the long run" in repr(solution)
    figure = drawn(solution.plot())
    assert (figure.axes[0].get_ylabel(), figure.get_supxlabel()) == (
        "Bias",
        "Average reward 3.24 a step",
    )


def test_dead_ends_and_terminal_values():
    moves = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    costs = [[1, 2], [1, 1], [0, 0]]
    solution = ro.solve(ro.FiniteMDP(moves, None, 1, costs=costs, terminal={2: 5}, initial=0))
    assert_allclose(solution.q_values[:, 0], [np.inf, np.inf, 5])
    assert_allclose(solution.q_values[0, 1], 7)
    assert "no policy stops the losses from state 1" in repr(solution)
    assert json.loads(solution.to_json())["values"]["1"] is None
    assert drawn(solution.plot()).axes[0].get_ylabel() == "Cost"


def test_an_answer_from_a_log_says_what_it_rests_on():
    rows = [("a", "go", "b", 1, 40), ("a", "stay", "a", 0, 1), ("b", "go", "a", 1, 3)]
    log = pd.DataFrame(rows, columns=["state", "action", "next_state", "reward", "count"])
    solution = ro.solve(ro.FiniteMDP.from_log(log, discount=0.5))
    assert solution.to_frame().observations.tolist() == [40, 3]
    assert "bounds are for the estimated model" in solution.summary()
    assert "least seen   state 'b', action 'go' (3); state 'a'" in solution.summary()


def test_jacks_car_rental_has_the_books_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = runpy.run_path(EXAMPLES / "jacks_car_rental.py")["best"].to_frame()
    assert_allclose([frame.value.min(), frame.value.max()], [421.414, 636.990], atol=1e-3)
    assert frame.action.values.reshape(21, 21)[::20, ::20].tolist() == [[0, -4], [5, 0]]
