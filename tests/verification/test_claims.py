"""For each claim, a run is damaged so that the claim is false, and `verify` must say where."""

from dataclasses import replace

import numpy as np
import pytest

import rpi_opt as ro

MDP = ro.mdps.garnet(8, 3, 4, discount=0.9)
FEATURES = np.random.default_rng(0).normal(size=(24, 10))
TABLE = np.eye(24)


@pytest.fixture(scope="module")
def run():
    return ro.rpi(MDP, FEATURES)


@pytest.fixture(scope="module")
def tabular():
    return ro.rpi(MDP, TABLE)


@pytest.fixture(scope="module")
def conservative():
    return ro.conservative_rpi(MDP, TABLE, max_iterations=3)


def changed(result, name, index, by):
    """`result` with one entry of its history moved."""
    history = result.history.copy(deep=True)
    history[name].values[index] += by
    return replace(result, history=history)


def bound_moved(answer, name, state, to):
    bound = getattr(answer.certificate, name).copy(deep=True)
    bound.values[state] = to
    return replace(answer, certificate=replace(answer.certificate, **{name: bound}))


def failure(result, claim, mdp=None, **options):
    report = ro.verify(mdp or result.mdp, result, **options)
    assert not report.passed
    assert report[claim].status == "fail", report
    assert report[claim].where in repr(report)
    return report[claim]


def test_sound_runs_pass_every_claim_that_applies(run, tabular, conservative):
    assert {check.status for check in ro.verify(MDP, tabular, exact=True).checks} == {"pass"}
    statuses = {check.claim: check.status for check in ro.verify(MDP, run).checks}
    assert statuses.pop("policy iteration") == "hypothesis not met"
    assert set(statuses.values()) == {"pass"}
    report = ro.verify(MDP, conservative, exact=True)
    assert report.passed
    assert report["promised gain"].status == "pass"


def test_membership_of_the_last_estimate(run):
    values = run.pair_values - 1e-8 * (np.arange(24) == 7)
    check = failure(replace(run, pair_values=values), "membership")
    assert check.where == f"iteration {run.iterations}, state 2, action 1"
    assert check.margin == pytest.approx(-1e-8, rel=1e-3)


def test_membership_forbids_a_feature_before_it_was_grown():
    grown = ro.rpi(MDP, FEATURES, gap=1e-3, jumps=False)
    assert ro.verify(MDP, grown).passed
    assert failure(changed(grown, "grown_weights", (1, -1), -1.0), "membership").iteration == 1


def test_membership_includes_the_constraints():
    result = ro.rpi(MDP, FEATURES, constraints=lambda w: [w <= 9, w >= 0])
    assert ro.verify(MDP, result)["l1 projection"].status == "pass"
    check = failure(changed(result, "weights", (1, 3), -5.0), "membership")
    assert check.where == "iteration 1, constraint 1"
    assert failure(changed(result, "intercept", 1, -0.1), "l1 projection").iteration == 1
    forgotten = ro.verify(MDP, replace(result, constraints=None))
    assert forgotten.passed
    assert forgotten["l1 projection"].status == "not checked"
    assert "not saved" in forgotten["membership"].note


@pytest.mark.parametrize("claim", ["feasibility", "lower bound"])
def test_an_estimate_that_is_too_high(tabular, claim):
    check = failure(changed(tabular, "weights", (1, 13), 1e-8), claim)
    assert check.where == "iteration 1, state 4, action 1"


def test_feasibility_can_fail_while_the_lower_bound_holds(run):
    result = changed(run, "intercept", 1, 1e-6)
    assert failure(result, "feasibility").margin == pytest.approx(-1e-7, rel=1e-3)
    assert ro.verify(MDP, result)["lower bound"].status == "pass"


def test_monotonicity(tabular):
    check = failure(changed(tabular, "weights", (2, 5), -5.0), "monotonicity")
    assert check.where == "iteration 2, state 1, action 2"


def test_monotonicity_in_the_mean():
    result = ro.rpi(MDP, FEATURES, monotone="mean")
    assert result.history.monotone_violation.max() > 1e-3
    assert ro.verify(MDP, result).passed
    pointwise = {**result.settings, "monotone": "pointwise"}
    failure(replace(result, algorithm="rpi", settings=pointwise), "monotonicity")
    check = failure(changed(result, "intercept", 2, -9.0), "monotonicity")
    assert check.where == "iteration 2, the mean"


def test_greedy_step(run):
    other = 1 if run.history.policy[1, 6] == 0 else -1
    check = failure(changed(run, "policy", (1, 6), other), "greedy step")
    assert check.where == "iteration 1, state 6"


def test_conservative_step_and_promise(conservative):
    assert failure(changed(conservative, "step_size", 1, -0.01), "greedy step").iteration == 1
    room = ro.verify(MDP, conservative)["promised gain"]
    overclaimed = changed(conservative, "promised_gain", room.iteration, room.margin + 1e-8)
    assert failure(overclaimed, "promised gain").iteration == room.iteration


def test_distance_to_the_optimum():
    best = ro.solve(MDP)
    policy = best.policy.values.copy()
    policy[3] = best.q_values.values[3].argmin()
    check = ro.verify(MDP, estimates=[best.q_values], policies=[policy])["distance to optimum"]
    loss = (best.q_values - MDP.bellman(np.tile(MDP.evaluate(policy), (3, 1)).T)).values
    state, action = np.unravel_index(loss.argmax(), loss.shape)
    assert check.status == "fail"
    assert check.where == f"iteration 0, state {state}, action {action}"
    assert check.margin == pytest.approx(-loss.max())


def test_certificate_on_either_side(run):
    true, best = MDP.evaluate(run.policy).values, ro.solve(MDP).values.values
    assert failure(bound_moved(run, "lower", 5, true[5] + 1e-9), "certificate").place == "state 5"
    assert failure(bound_moved(run, "upper", 2, best[2] - 1e-9), "certificate").place == "state 2"
    assert ro.verify(MDP, bound_moved(run, "upper", 2, best[2] + 1e-9)).passed


def test_certificate_for_another_policy(run):
    policy = run.policy.copy(deep=True)
    policy.values[4] = (policy.values[4] + 1) % 3
    result = replace(run, certificate=replace(run.certificate, policy=policy))
    assert failure(result, "certificate").place == "state 4"


@pytest.mark.parametrize(("name", "by"), [("lower", 99.0), ("upper", -99.0), ("gap", -99.0)])
def test_certificates_in_the_history(run, name, by):
    check = failure(changed(run, name, 1, by), "certificate")
    assert check.where == f"iteration 1, history's {name}"


@pytest.mark.parametrize(
    "name", ["estimate", "true_return", "bellman_violation", "monotone_violation"]
)
def test_record(run, name):
    assert failure(changed(run, name, 1, 1e-8), "record").where == f"iteration 1, {name}"


def test_tight_coordinate(run):
    lowered = replace(changed(run, "intercept", -1, -1e-3), pair_values=run.pair_values - 1e-3)
    check = failure(lowered, "tight coordinate")
    assert check.iteration == run.iterations
    assert check.margin == pytest.approx(-1e-4, rel=1e-3)


def test_policy_iteration(tabular):
    check = failure(changed(tabular, "weights", (1, 10), -1e-3), "policy iteration")
    assert check.where == "iteration 1, state 3, action 1"


def test_l1_projection_catches_another_norm():
    result = ro.rpi(MDP, FEATURES, norm=ro.Nearest(np.inf))
    report = ro.verify(MDP, result)
    for claim in "tight coordinate", "policy iteration", "l1 projection":
        assert report[claim].status == "hypothesis not met"
    claimed = replace(result, settings={"norm_kind": "l1", "strictly_monotone": True})
    assert failure(claimed, "l1 projection").place.startswith("state")


def test_l1_projection_uses_the_weights():
    result = ro.rpi(MDP, FEATURES, norm=ro.L1(1 + 1000 * TABLE[8]))
    assert ro.verify(MDP, result)["l1 projection"].status == "pass"
    failure(replace(result, norm_weights=None), "l1 projection")


@pytest.mark.parametrize("name", ["weights", "intercept", "lower", "upper", "estimate"])
@pytest.mark.parametrize("damage", [np.nan, np.inf])
@pytest.mark.filterwarnings("error")
def test_numbers_that_are_not_finite_fail(run, name, damage):
    assert not ro.verify(MDP, changed(run, name, 1, -damage if name == "upper" else damage)).passed


def test_the_given_model_is_the_judge(run):
    poorer = ro.FiniteMDP(MDP.transitions, MDP.rewards.values - 1e-6, 0.9)
    failure(run, "feasibility", poorer)


def test_costs_turn_every_inequality_round():
    mdp = ro.FiniteMDP(MDP.transitions, costs=MDP.rewards.values, discount=0.9, terminal={0: 0})
    result = ro.rpi(mdp, TABLE)
    assert ro.verify(mdp, result, exact=True).passed
    assert failure(changed(result, "weights", (1, 9), -1e-6), "lower bound").iteration == 1
    too_low = bound_moved(result, "upper", 3, result.values[3] - 1e-6)
    assert "policy" in failure(too_low, "certificate").note


@pytest.mark.parametrize("claim", ["feasibility", "lower bound"])
def test_a_long_horizon_hides_nothing(claim):
    mdp = MDP.with_discount(0.9999)
    result = ro.rpi(mdp, TABLE)
    assert ro.verify(mdp, result).passed
    error = 1e-8 * result.pair_values.max()
    assert failure(changed(result, "weights", (2, 4), error), claim).iteration == 2


@pytest.mark.parametrize(
    ("claim", "error"), [("feasibility", 1e-3), ("lower bound", 1e-2), ("policy iteration", -2e-2)]
)
def test_a_barred_action_hides_nothing(claim, error):
    rewards = MDP.rewards.values.copy()
    rewards[0, 0] = -1e9
    mdp = ro.FiniteMDP(MDP.transitions, rewards, 0.9)
    result = ro.rpi(mdp, TABLE)
    assert result.history.estimate[0] == pytest.approx(-1e10)
    assert ro.verify(mdp, result).passed
    k = result.iterations
    values = result.pair_values + error * TABLE[4]
    check = failure(replace(changed(result, "weights", (k, 4), error), pair_values=values), claim)
    assert check.where == f"iteration {k}, state 1, action 1"


def test_ampi_q_breaks_the_lower_bound_but_not_its_certificate():
    report = ro.verify(MDP, ro.ampi_q(MDP, FEATURES))
    assert report["lower bound"].status == "fail"
    assert report["certificate"].status == report["record"].status == "pass"


@pytest.mark.parametrize("baseline", ["trpo", "lspi", "approximate_lp"])
def test_other_baselines_have_honest_certificates(baseline):
    report = ro.verify(MDP, getattr(ro, baseline)(MDP, FEATURES), exact=True)
    for claim in "membership", "certificate", "exact certificate", "record":
        assert report[claim].status == "pass", report
