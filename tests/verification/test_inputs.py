"""What `verify` accepts: sequences, solutions, certificates; and what it refuses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rpi_opt as ro

FOREST = ro.mdps.forest()


def value_iteration(count=4):
    estimates = [np.zeros((3, 2))]
    for _ in range(count):
        estimates.append(FOREST.bellman(estimates[-1]).values)
    return estimates


def policy_iteration():
    policies, estimates = [["cut"] * 3], [np.zeros((3, 2))]
    for _ in range(4):
        values = FOREST.evaluate(policies[-1]).values
        estimates.append(FOREST.bellman(np.tile(values, (2, 1)).T))
        policies.append(FOREST.greedy(estimates[-1]))
    return estimates, policies


def test_policy_iteration_meets_every_theorem():
    estimates, policies = policy_iteration()
    report = ro.verify(FOREST, estimates=estimates, policies=policies, features=np.eye(6), l1=True)
    assert [check.claim for check in report.checks if check.status != "pass"] == ["certificate"]
    assert report["certificate"].status == "hypothesis not met"


def test_value_iteration_is_safe_but_is_not_an_l1_step():
    report = ro.verify(FOREST, estimates=np.array(value_iteration()))
    assert report
    assert report["membership"].status == "hypothesis not met"
    report = ro.verify(FOREST, estimates=value_iteration(), features=np.eye(6), l1=np.ones((3, 2)))
    assert not report
    assert [check.claim for check in report.failures] == ["policy iteration", "l1 projection"]


def test_a_sequence_outside_its_class():
    features = np.eye(6)[:, :3]
    check = ro.verify(FOREST, estimates=[np.ones(6), np.eye(6)[3]], features=features)["membership"]
    assert (check.status, check.where) == ("fail", "iteration 1, state 1, action 'cut'")


def test_single_precision_needs_a_wider_tolerance():
    estimates, policies = policy_iteration()
    rounded = {"estimates": np.float32(estimates), "policies": policies}
    assert not ro.verify(FOREST, **rounded).passed
    assert ro.verify(FOREST, **rounded, tolerance=1e-6).passed


def test_the_table():
    lines = repr(ro.verify(FOREST, estimates=[np.zeros((3, 2)), np.full((3, 2), 30.0)])).split("\n")
    assert lines[2].split() == ["claim", "worst", "margin", "tolerance", "where", "status"]
    assert (
        " ".join(lines[4].split())
        == "feasibility -3 6e-12 iteration 1, state 0, action 'wait' fail"
    )
    assert lines[-1] == "FAILED: feasibility, lower bound."


def test_a_solution_and_its_error_bound():
    solution = ro.solve(FOREST)
    assert ro.verify(FOREST, solution, exact=True).passed
    wrong = replace(solution, values=solution.values + np.array([0, 1e-6, 0]))
    assert [(c.claim, c.where) for c in ro.verify(FOREST, wrong).failures] == [
        ("distance to optimum", "state 1")
    ]


def test_a_bare_certificate():
    certificate = ro.certify(FOREST, [[26, 23], [29, 24], [33, 25]])
    assert ro.verify(FOREST, certificate, exact=True).passed
    assert not ro.verify(FOREST, replace(certificate, upper=certificate.lower)).passed


@pytest.mark.parametrize(("name", "towards"), [("lower", np.inf), ("upper", -np.inf)])
def test_exact_mode_sees_the_last_bit(name, towards):
    mdp = ro.FiniteMDP([[[1.0]]], [[1.0]], 0.5)
    certificate = ro.solve(mdp).certificate
    on_the_value = certificate.lower.copy(data=[2.0])
    assert ro.verify(mdp, replace(certificate, **{name: on_the_value}), exact=True).passed
    past_it = on_the_value.copy(data=[np.nextafter(2.0, towards)])
    report = ro.verify(mdp, replace(certificate, **{name: past_it}), exact=True)
    assert [(c.claim, c.where) for c in report.failures] == [("exact certificate", "state 0")]


def idling(exit_reward):
    """Two states between which one can circle for nothing, or leave from the second."""
    moves = [[0, 1, 0], [1, 0, 0], [0, 0, 1], [0, 0, 1]]
    rewards = [0, 0, exit_reward, 0]
    return ro.FiniteMDP.from_pairs([0, 1, 1, 2], [0, 0, 1, 0], moves, rewards, 1, terminal=[2])


@pytest.mark.parametrize("reward", [1, -1])
def test_at_discount_one_both_circling_and_leaving_count(reward):
    mdp, other = idling(reward), ro.solve(idling(-reward))
    assert ro.verify(mdp, ro.solve(mdp)).passed
    own = mdp.evaluate(other.policy)
    check = ro.verify(mdp, ro.Certificate(own, own, other.policy))["certificate"]
    assert (check.status, check.margin) == ("fail", -1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((ro.solve(FOREST),), {}, "FiniteMDP first"),
        ((FOREST,), {}, "a result, or estimates"),
        ((FOREST, value_iteration()), {}, "as estimates="),
        ((FOREST, ro.solve(FOREST)), {"features": np.eye(6)}, "Give a result, or"),
        ((ro.mdps.forest(4), ro.solve(FOREST)), {}, "other states"),
        ((FOREST,), {"estimates": []}, "empty"),
        ((FOREST,), {"estimates": 3}, "sequence"),
        ((FOREST,), {"estimates": [np.zeros(6), np.zeros(5)]}, r"estimates\[1\]"),
        ((FOREST,), {"estimates": np.zeros((2, 6)), "policies": [["cut"] * 3]}, "one policy for"),
        ((FOREST,), {"estimates": [np.zeros(6)], "l1": True}, "needs features"),
        (
            (FOREST,),
            {"estimates": [np.zeros(6)], "features": np.eye(6), "l1": -np.ones(6)},
            "positive",
        ),
        ((FOREST,), {"estimates": [np.zeros(6)], "exact": True}, "has none"),
        ((FOREST,), {"estimates": [np.zeros(6)], "tolerance": -1}, "tolerance"),
        ((idling(1),), {"estimates": [np.zeros(4)]}, "discount below 1"),
        ((idling(1), ro.solve(idling(1))), {"exact": True}, "discount below 1"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(ro.InputError, match=message):
        ro.verify(*arguments, **options)


def test_exact_mode_refuses_a_large_model():
    mdp = ro.mdps.chain_walk(65)
    with pytest.raises(ro.InputError, match="at most 64 states"):
        ro.verify(mdp, ro.solve(mdp), exact=True)


def reordered(mdp, states, actions):
    """The same model, with its labels in another order."""
    moves = mdp.transitions.toarray().reshape(mdp.n_states, mdp.n_actions, -1)
    moves, rewards = moves[np.ix_(states, actions, states)], mdp.rewards.values[states][:, actions]
    return ro.FiniteMDP(
        moves, rewards, 0.9, states=mdp.states[states], actions=mdp.actions[actions]
    )


@pytest.mark.parametrize(
    "make",
    [
        ro.solve,
        lambda mdp: ro.solve(mdp).certificate,
        lambda mdp: ro.rpi(mdp, ro.features.random(mdp, 4), gap=0.01),
        lambda mdp: ro.rpi(mdp, ro.features.random(mdp, 8), ro.L1(np.arange(1.0, 16))),
        lambda mdp: ro.conservative_rpi(mdp, ro.features.tabular(mdp), max_iterations=2),
    ],
)
def test_an_answer_is_matched_with_the_model_by_label(make):
    mdp = ro.mdps.garnet(5, 3, 2, discount=0.9)
    answer, other = make(mdp), reordered(mdp, [4, 3, 2, 1, 0], [1, 2, 0])
    assert ro.verify(other, answer).passed
    renamed = ro.FiniteMDP(other.transitions, other.rewards.values, 0.9)
    assert not ro.verify(renamed, answer).passed


def test_a_sequence_is_matched_with_the_model_by_label():
    estimates, policies = policy_iteration()
    tables = [FOREST.rewards.copy(data=np.asarray(f)) for f in estimates]
    shuffled = xr.concat(tables, "iteration").isel(state=[2, 1, 0], action=[1, 0]).T
    chosen = [pd.Series(np.asarray(policy))[::-1] for policy in policies]
    options = {"policies": chosen, "features": np.eye(6), "l1": True}
    assert ro.verify(FOREST, estimates=shuffled, **options).passed
    assert ro.verify(FOREST, estimates=[f.to_pandas()[::-1] for f in tables], **options).passed
    with pytest.raises(ro.InputError, match="one frame"):
        ro.verify(FOREST, estimates=tables[0].to_pandas())
