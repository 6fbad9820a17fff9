"""Answers under each criterion, and with terminal values: sound ones pass, damaged ones fail."""

from dataclasses import replace

import numpy as np
import pytest

import rpi_opt as ro

GARNET = ro.mdps.garnet(8, 3, 4, discount=0.9)
FOREST = ro.mdps.forest()


def moved(record, name, index, by):
    array = getattr(record, name).copy(deep=True)
    array.values[index] += by
    return replace(record, **{name: array})


def failures(mdp, answer):
    return {check.claim: check.place for check in ro.verify(mdp, answer).failures}


def claiming(solution, values, policy):
    """`solution`, saying that this policy has these values and that they are the best."""
    values, policy = solution.values.copy(data=values), solution.policy.copy(data=policy)
    certificate = ro.Certificate(values, values, policy)
    return replace(solution, values=values, policy=policy, certificate=certificate)


def with_terminal_values(kind, discount=0.9):
    pay = {kind: GARNET.rewards.values * (np.arange(8) > 1)[:, None] * (-1) ** (kind == "rewards")}
    return ro.FiniteMDP(
        GARNET.transitions, **pay, discount=discount, terminal={0: 7, 1: -2}, initial=[1 / 8] * 8
    )


@pytest.mark.parametrize("kind", ["rewards", "costs"])
@pytest.mark.parametrize(
    ("discount", "options"),
    [(0.9, {}), (1, {}), (0.9, {"horizon": 4, "final": 3}), (1, {"criterion": "average"})],
)
def test_a_solution_must_show_terminal_states_at_their_values(kind, discount, options):
    mdp = with_terminal_values(kind, discount)
    solution = ro.solve(mdp, **options)
    assert not failures(mdp, solution)
    name = "bias" if "criterion" in options else "values"
    (place,) = failures(mdp, moved(solution, name, (..., 0), -7)).values()
    assert place.endswith("state 0")


@pytest.mark.parametrize("kind", ["rewards", "costs"])
@pytest.mark.parametrize("of", ["pairs", "states"])
def test_a_run_must_show_terminal_states_at_their_values(kind, of):
    mdp = with_terminal_values(kind)
    name = "features" if of == "pairs" else "state_features"
    result = ro.rpi(mdp, **{name: ro.features.random(mdp, 3, of=of)}, gap=0.01)
    assert ro.verify(mdp, result, exact=True).passed
    forgotten = result.pair_values * (mdp.pairs.state != 0)
    assert "state 0" in str(failures(mdp, replace(result, pair_values=forgotten)))


def test_a_horizon_is_checked_at_every_time():
    solution = ro.solve(FOREST, horizon=5, final=[0, 0, 9])
    assert not failures(FOREST, solution)
    for name, by in ("lower", 1e-6), ("upper", -1e-6):
        damaged = replace(solution, certificate=moved(solution.certificate, name, (3, 1), by))
        assert failures(FOREST, damaged) == {"certificate": "time 3, state 1"}
    assert "certificate" in failures(FOREST, moved(solution, "final", 2, 1e-6))
    policy = solution.policy.values.copy()
    policy[2, 2] = "cut"
    assert failures(FOREST, claiming(solution, solution.values, policy))["certificate"] == (
        "time 2, state 2"
    )
    with pytest.raises(ro.InputError, match="no horizon"):
        ro.verify(FOREST, solution, exact=True)
    with pytest.raises(ro.InputError, match="whole solution"):
        ro.verify(FOREST, solution.certificate)


def test_the_gain_of_two_wells_that_doubles_cannot_connect():
    mdp = ro.mdps.chain_walk(3000).with_discount(1)
    solution = ro.solve(mdp, criterion="average")
    report = ro.verify(mdp, solution)
    assert report.passed
    assert report["certificate"].status == "pass"
    lowered = replace(solution, certificate=moved(solution.certificate, "upper", 7, -1e-6))
    assert failures(mdp, lowered) == {"certificate": "state 7"}


def test_the_average_criterion_with_two_recurrent_classes():
    # State 0 enters a cycle of period 2 that pays 2 a step, or for 100 a state that pays 1.
    mdp = ro.FiniteMDP.from_pairs(
        [0, 0, 1, 2, 3], [0, 1, 0, 0, 0], np.eye(4)[[1, 3, 2, 1, 3]], [0, 100, 4, 0, 1], 1
    )
    solution = ro.solve(mdp, criterion="average")
    assert not failures(mdp, solution)
    tempted = claiming(solution, [1.0, 2, 2, 1], [1, 0, 0, 0])
    check = ro.verify(mdp, tempted)["certificate"]
    assert (check.status, check.place, check.margin) == ("fail", "state 0", -1)
    assert "certificate" in failures(mdp, claiming(solution, [2.0, 2, 2, 1.001], solution.policy))
    assert failures(mdp, moved(solution, "bias", 0, 1e-6)) == {"bias": "state 0"}
    assert "mean" in ro.verify(mdp, moved(solution, "bias", ..., 1e-6))["bias"].note
    with pytest.raises(ro.InputError, match="discount 1"):
        ro.verify(mdp.with_discount(0.9), solution)


@pytest.mark.parametrize("risk", [0.5, 1e-30])
def test_only_an_unavoidable_dead_end_is_infinite(risk):
    # State 0 pays 5 to finish, or 1 to risk state 1, which costs for ever.
    moves = [[0, 0, 1], [0, risk, 1 - risk], [0, 1, 0], [0, 0, 1]]
    mdp = ro.FiniteMDP.from_pairs(
        [0, 0, 1, 2], [0, 1, 0, 0], moves, costs=[5, 1, 1, 0], discount=1, terminal=[2]
    )
    solution = ro.solve(mdp)
    assert not failures(mdp, solution)
    for values, action in ([np.inf, np.inf, 0], 1), ([1, np.inf, 0], 1), ([np.inf, np.inf, 0], 0):
        assert failures(mdp, claiming(solution, values, [action, 0, 0]))["certificate"] == "state 0"
    assert failures(mdp, claiming(solution, [5, 1e9, 0], [0, 0, 0]))["certificate"] == "state 1"
