import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro

pytestmark = pytest.mark.filterwarnings("error")
RULES = {"cut": lambda age: "cut", "wait": ["wait"] * 3}


def test_discounted_losses():
    table = ro.compare_policies(ro.mdps.forest(), RULES)
    best = (26.244 + 29.484 + 33.484) / 3
    assert table.index.tolist() == ["optimum", "cut", "wait"]
    expected = [[best, 0, 0, 0], [1, best - 1, 1 - 1 / best, 31.484], [best, 0, 0, 0]]
    assert_allclose(table, expected, atol=1e-9)


def test_on_average_and_up_to_a_horizon():
    mdp = ro.mdps.forest().with_discount(1)
    assert_allclose(ro.compare_policies(mdp, RULES, criterion="average")["value"], [3.24, 0, 3.24])
    table = ro.compare_policies(mdp, RULES, horizon=1, final=[10, 0, 0])
    assert_allclose(table["value"], [11, 11, 7 / 3])


def test_a_rule_that_may_stick_costs_infinitely_much():
    moves = {
        ("dock", "safe"): [(0.5, "dock", 2), (0.5, "home", 2)],
        ("dock", "risky"): [(0.1, "stuck", 1), (0.9, "home", 1)],
    }

    def step(*pair):
        return moves.get(pair, [(1, "stuck", 1)])

    options = {"minimise": True, "terminal": {"home": 3}}
    mdp = ro.FiniteMDP.from_function("dock", ["safe", "risky"], step, 1, **options)
    table = ro.compare_policies(mdp, {"risky": lambda _: "risky"})
    assert_allclose(table[["cost", "loss", "worst_loss"]], [[7, 0, 0], [np.inf] * 3])


def test_a_bad_policy_is_named():
    with pytest.raises(ro.InputError, match="Policy 'burn' takes action 'burn'"):
        ro.compare_policies(ro.mdps.forest(), {"burn": lambda age: "burn"})
