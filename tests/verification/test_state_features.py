"""Runs on state values: sound ones pass, and each claim fails where it is made false."""

from dataclasses import replace

import numpy as np
import pytest

import rpi_opt as ro

MDP = ro.mdps.garnet(12, 3, 4, discount=0.9)
FEATURES = np.random.default_rng(0).normal(size=(12, 5))


@pytest.fixture(scope="module")
def runs():
    return {
        "few": ro.rpi(MDP, state_features=FEATURES),
        "all": ro.rpi(MDP, state_features=np.eye(12)),
    }


def test_sound_runs_pass(runs):
    assert {check.status for check in ro.verify(MDP, runs["all"], exact=True).checks} == {"pass"}
    checks = ro.verify(MDP, runs["few"], exact=True).checks
    assert [check.claim for check in checks if check.status != "pass"] == ["policy iteration"]


@pytest.mark.parametrize(
    ("run", "name", "index", "by", "claim", "place"),
    [
        ("all", "weights", (1, 4), 1e-8, "feasibility", "state 4"),
        ("all", "weights", (1, 4), 1e-8, "lower bound", "state 4"),
        ("all", "weights", (1, 5), -99.0, "monotonicity", "state 5"),
        ("all", "weights", (1, 3), -1e-3, "policy iteration", "state 3"),
        ("few", "intercept", 1, -1e-2, "l1 projection", "state"),
        ("few", "estimate", 1, 1e-8, "record", "estimate"),
    ],
)
def test_a_damaged_history(runs, run, name, index, by, claim, place):
    history = runs[run].history.copy(deep=True)
    history[name].values[index] += by
    check = ro.verify(MDP, replace(runs[run], history=history))[claim]
    assert check.status == "fail"
    assert check.place.startswith(place)


def test_a_policy_that_does_not_look_ahead(runs):
    history = runs["few"].history.copy(deep=True)
    history["policy"].values[1, 6] = (history["policy"].values[1, 6] + 1) % 3
    check = ro.verify(MDP, replace(runs["few"], history=history))["greedy step"]
    assert (check.status, check.where) == ("fail", "iteration 1, state 6")


@pytest.mark.parametrize(
    ("name", "claim", "place"),
    [("state_values", "membership", "state 7"), ("pair_values", "record", "state 2, action 1")],
)
def test_a_damaged_last_estimate(runs, name, claim, place):
    values = getattr(runs["few"], name).copy()
    values[7] -= 1e-8
    check = ro.verify(MDP, replace(runs["few"], **{name: values}))[claim]
    assert (check.status, check.place) == ("fail", place)
