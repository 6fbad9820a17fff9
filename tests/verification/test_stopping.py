"""Each reason for stopping passes where it is true, and fails on a run that stopped otherwise."""

from dataclasses import replace

import numpy as np
import pytest

import rpi_opt as ro

MDP = ro.mdps.garnet(8, 3, 4, discount=0.9)
FEATURES = np.random.default_rng(0).normal(size=(24, 10))
OPTIONS = {
    "converged": {},
    "gap_reached": {"gap": 0.01},
    "max_iterations": {"max_iterations": 1},
    "feature_limit": {"gap": 1e-9, "max_grown": 2, "jumps": False},
    "precision_limit": {"gap": 1e-300},
}


@pytest.mark.parametrize("reason", OPTIONS)
def test_only_the_true_reason_passes(reason):
    result = ro.rpi(MDP, FEATURES, **OPTIONS[reason])
    assert result.stop_reason == reason
    for label in [*OPTIONS, "finished"]:
        report = ro.verify(MDP, replace(result, stop_reason=label))
        assert report["stop reason"].status == ("pass" if label == reason else "fail"), report
        assert report.passed == (label == reason)


def test_a_missed_gap_is_named():
    result = ro.rpi(MDP, FEATURES, gap=0.01, max_iterations=1)
    check = ro.verify(MDP, replace(result, stop_reason="gap_reached"))["stop reason"]
    assert check.margin == 0.01 - result.certificate.gap < 0
    assert "for 0.01 asked" in check.note


def test_a_reason_that_cannot_be_checked_says_so():
    result = ro.rpi(MDP, FEATURES, max_iterations=1)
    old = {key: value for key, value in result.settings.items() if key != "max_iterations"}
    assert ro.verify(MDP, replace(result, settings=old))["stop reason"].status == "not checked"
    stopped = ro.rpi(MDP, FEATURES, callback=lambda row: True)
    assert ro.verify(MDP, stopped)["stop reason"].status == "hypothesis not met"
