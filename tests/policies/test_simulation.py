import numpy as np
import pytest
from scipy import stats

import rpi_opt as ro

pytestmark = pytest.mark.filterwarnings("error")


def rare_ruin(chance):
    """Earns 1 a step until, with this chance, it loses 50 a step for ever."""
    moves = {"ok": [(chance, "ruined", 0), (1 - chance, "ok", 1)], "ruined": [(1, "ruined", -50)]}
    mdp = ro.FiniteMDP.from_function("ok", ["go"], lambda state, _: moves[state], 0.5)
    return mdp, (1 - chance - 50 * chance) / (1 - 0.5 * (1 - chance))


def run_of_heads(length):
    """No single outcome is rare, but the prize is."""

    def step(heads, _):
        return [(0.5, heads + 1, 0), (0.5, -1, 0)]

    mdp = ro.FiniteMDP.from_function(0, ["go"], step, 1, terminal={-1: 0, length: 1000})
    return mdp, 1000 / 2**length


def waiting(cost):
    def step(*_):
        return [(0.25, 0, cost, True), (0.75, 0, cost)]

    return ro.FiniteMDP.from_function(0, ["go"], step, 1, minimise=True), 4 * cost


@pytest.mark.parametrize(
    ("mdp", "exact"), [rare_ruin(1e-3), rare_ruin(0.1), run_of_heads(8), waiting(3)]
)
def test_the_interval_covers_the_exact_value(mdp, exact):
    runs = [ro.simulate(mdp, lambda _: "go", 100, seed) for seed in range(100)]
    assert sum(run.interval[0] <= exact <= run.interval[1] for run in runs) >= 92


def test_on_an_ordinary_model_the_interval_is_nearly_students():
    run = ro.simulate(ro.mdps.inventory(), lambda stock: max(38 - stock, 0), seed=1)
    low, high = stats.t.interval(0.95, 999, run.mean, stats.sem(run.returns))
    assert run.interval[0] < low < 1058.492685 < high < run.interval[1]
    assert np.ptp(run.interval) < 1.1 * (high - low)


def test_cutting_episodes_short_leaves_no_bias():
    run = ro.simulate(ro.FiniteMDP([[[1]]], costs=[[1]], discount=0.99), [0], episodes=2)
    assert run.interval[0] <= 100 <= run.interval[1] < run.interval[0] + 1e-6


def test_a_mixed_policy_with_ends_and_terminal_values():
    rng = np.random.default_rng(0)
    costs = rng.uniform(size=(4, 3)) * [[1], [1], [0], [0]]
    moves, chances = rng.dirichlet(np.ones(4), (4, 3)), rng.dirichlet(np.ones(3), 4)
    ends = {"terminal": {2: 9, 3: -4}, "initial": [0.4, 0.3, 0.2, 0.1]}
    mdp = ro.FiniteMDP(moves, costs=costs, discount=0.8, **ends)
    chain = np.einsum("sa,sat->st", chances, moves) * [[0.8], [0.8], [0], [0]]
    exact = np.linalg.solve(np.eye(4) - chain, (chances * costs).sum(1) + np.array([0, 0, 9, -4]))
    run = ro.simulate(mdp, chances, 100_000)
    assert run.mean == pytest.approx(exact @ ends["initial"], abs=4 * run.standard_error)


def test_paths_follow_the_model_and_add_up_to_the_returns():
    def step(s, a):
        return [(0.5, (min(s[0] + a, 3), "wet"), s[0]), (0.5, (0, "dry"), 7)]

    names = ["time", "weather"]
    mdp = ro.FiniteMDP.from_function(
        (0, "dry"), [1, 2], step, 0.5, minimise=True, coordinates=names
    )
    run = ro.simulate(mdp, lambda state: 1 + (state[1] == "wet"), 20, seed=None)
    paths = run.to_frame()
    assert list(paths) == ["episode", "time", "state_time", "weather", "action", "cost"]
    assert (paths.action == 1 + (paths.weather == "wet")).all()
    following = paths.groupby("episode").weather.shift(-1).dropna()
    assert ((following == "dry") == (paths.cost[following.index] == 7)).all()
    totals = (paths.cost * 0.5**paths.time).groupby(paths.episode).sum()
    np.testing.assert_allclose(totals, run.returns)


def test_a_solution_with_a_horizon_is_followed_to_its_final_values():
    mdp = ro.mdps.forest()
    solution = ro.solve(mdp, horizon=3, final=[0, 30, -10])
    run = ro.simulate(mdp, solution, 20_000)
    assert run.steps == 3
    assert run.mean == pytest.approx(float(solution.values[0].mean()), abs=4 * run.standard_error)
    with pytest.raises(ro.InputError, match="horizon of 3, not 4"):
        ro.simulate(mdp, solution, horizon=4)


def test_an_endless_total_needs_a_horizon():
    mdp = ro.FiniteMDP([[[1]]], costs=[[2]], discount=1)
    with pytest.raises(ro.InputError, match="horizon="):
        ro.simulate(mdp, [0])
    assert ro.simulate(mdp, [0], horizon=7).mean == 14


def test_a_resting_state_ends_the_episode_and_an_unreached_trap_does_not_matter():
    mdp = ro.FiniteMDP(np.eye(3)[[[1], [1], [2]]], costs=[5, 0, 1], discount=1, initial=0)
    run = ro.simulate(mdp, [0, 0, 0])
    assert (run.mean, run.steps) == (5, 1)
