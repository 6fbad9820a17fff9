"""Answers for factored models: the listing against `flatten`, and damaged bounds that must fail."""

from dataclasses import replace

import numpy as np
import pytest

import rpi_opt as ro
from rpi_opt.mdps.factored.tables import Table, Tables
from rpi_opt.verification import factored


def costly_cycle():
    """Three parts that are each other's parents, with costs and a barred action."""

    def step(wear, action, other):
        if action == "swap":
            return [(1, "new", np.inf if wear == "new" else 4)]
        chance = (0.2 + 0.4 * (other == "old")) * (0.3 if action == "oil" else 1)
        cost = 3 * (wear == "old") + 0.5 * (action == "oil")
        return [(chance, "old", cost), (1 - chance, wear, cost)]

    parts = {
        i: ro.Part(["new", "old"], ["run", "oil", "swap"], step, [(i + 1) % 3]) for i in range(3)
    }
    return ro.FactoredMDP(parts, 0.9, budget=2, minimise=True)


@pytest.fixture(scope="module")
def small():
    return ro.rpi(costly_cycle(), true_return=False)


@pytest.fixture(scope="module")
def large():
    return ro.rpi(ro.mdps.fleet(7, 2), true_return=False, max_iterations=1)


def moved(result, name, by, scope=()):
    """The certificate with a further table on one of its bounds, and no claim on the gap."""
    tables = Tables([*getattr(result.certificate, name).tables, Table(scope, np.asarray(by))])
    return replace(result.certificate, gap=np.inf, **{name: tables})


def test_the_listing_is_the_flattened_model():
    mdp = costly_cycle()
    ours, theirs = factored._listed(mdp), mdp.flatten()
    assert ours.n_pairs == theirs.n_pairs
    assert ro.verify(ours, ro.solve(theirs), tolerance=1e-12).passed


def test_a_small_model_is_checked_in_every_state(small):
    report = ro.verify(small.mdp, small, exact=True)
    assert {check.status for check in report.checks} == {"pass"}
    assert "all 8 states" in report["certificate"].note
    flat, state = small.mdp.flatten(), ("new", "old", "old")
    at = np.zeros((2, 2, 2))
    at[0, 1, 1] = 1
    position = flat.states.get_loc(state)
    rooms = {
        "floor": small.certificate.upper(state) - flat.evaluate(small.policy).values[position],
        "ceiling": small.certificate.lower(state) - ro.solve(flat).values.values[position],
    }
    for name, room in rooms.items():
        inwards = 1e-8 if name == "floor" else -1e-8
        assert ro.verify(small.mdp, moved(small, name, (room - inwards) * at, (0, 1, 2)))
        report = ro.verify(small.mdp, moved(small, name, (room + inwards) * at, (0, 1, 2)))
        assert [(c.claim, c.place) for c in report.failures] == [("certificate", f"state {state}")]


def test_the_policy_is_held_to_the_floor(small):
    idle = replace(small.certificate, policy=small.mdp.ranking(lambda *given: 0))
    assert "policy" in ro.verify(small.mdp, idle)["certificate"].note


def test_the_gap_and_the_history(small):
    narrow = replace(small.certificate, gap=small.certificate.gap - 1e-6)
    assert [c.claim for c in ro.verify(small.mdp, narrow).failures] == ["distance to optimum"]
    for row, by, claim in (-1, -1e-6, "record"), (0, -1e3, "monotonicity"):
        history = small.history.copy(deep=True)
        history["upper"].values[row] += by
        report = ro.verify(small.mdp, replace(small, history=history))
        assert [check.claim for check in report.failures] == [claim]


def test_a_large_model_is_searched_and_the_report_says_so(large):
    report = ro.verify(large.mdp, large)
    assert report.passed
    assert report["certificate"].status == "not checked"
    assert "too many states" in report["certificate"].note
    # These break their inequalities by 0.05, and only where those are tight.
    assert ro.verify(large.mdp, moved(large, "ceiling", -1.0))["ceiling"].status == "fail"
    raised = moved(large, "floor", 1 + report["feasibility"].margin / 0.05)
    assert ro.verify(large.mdp, raised)["feasibility"].place.startswith("state (")


def test_refusals(small, large):
    with pytest.raises(ro.InputError, match="other parts"):
        ro.verify(large.mdp, small)
    with pytest.raises(ro.InputError, match="only together"):
        ro.verify(small.mdp.flatten(), small)
    with pytest.raises(ro.InputError, match="too large"):
        ro.verify(large.mdp, large, exact=True)
