"""Comparing solvers, and the commands that reproduce the linear experiments."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import rpi_opt as ro
from rpi_opt.cli import app
from rpi_opt.experiments import SweepWarning, auc, compare, summarize
from rpi_opt.experiments.paper import model_based


def test_curves_are_the_history_carried_forward_and_breaches_are_measured():
    mdp = ro.mdps.inventory(9)
    features = ro.features.random(mdp, 10)
    start = {"initial_policy": np.zeros(10, dtype=int)}
    solvers = {"RPI": partial(ro.rpi, **start), "AMPI-Q": partial(ro.ampi_q, depth=1, **start)}
    runs = compare(mdp, solvers, {"mine": features}, 1, points=30).squeeze()

    returns = solvers["RPI"](mdp, features).history["true_return"].values
    ours = runs.sel(algorithm="RPI")
    np.testing.assert_allclose(ours["true_return"], np.pad(returns, (0, 30 - len(returns)), "edge"))
    assert max(ours["overshoot"], ours["fall"]) < 1e-7

    history = solvers["AMPI-Q"](mdp, features, max_iterations=29).history
    estimates = (history["weights"].values @ features.T).reshape(30, 10, 10)
    values = np.array([mdp.evaluate(policy) for policy in history["policy"].values])
    truth = mdp.rewards.values + 0.9 * (values @ mdp.transitions.T).reshape(30, 10, 10)
    theirs = runs.sel(algorithm="AMPI-Q")
    assert theirs["overshoot"].item() == pytest.approx((estimates - truth).max())
    assert theirs["fall"].item() == pytest.approx(max(0, -np.diff(estimates, axis=0).min()))


def test_algorithms_share_each_seeds_first_policy():
    mdp = ro.mdps.inventory(9)
    runs = compare(mdp, {"a": ro.rpi, "b": ro.lspi}, {5: partial(ro.features.random, count=5)}, 3)
    first = runs["true_return"].isel(iteration=0, features=0).values
    assert first[0].tolist() == first[1].tolist()
    assert len(set(first[0])) == 3


def test_state_features_stand_beside_others_on_a_cost_model_with_a_terminal_value():
    moves = np.random.default_rng(0).dirichlet(np.ones(6), (6, 2))
    costs = np.arange(12.0).reshape(6, 2)
    mdp = ro.FiniteMDP(moves, costs=costs, discount=0.9, terminal={5: 40.0})
    line = np.arange(6.0)[:, None]
    sets = {"features": {"pairs": ro.features.tabular(mdp)}, "state_features": {"line": line}}
    rpi = partial(ro.rpi, initial_policy=np.zeros(6, dtype=int))
    runs = compare(mdp, {"RPI": rpi}, **sets).squeeze()
    alone = rpi(mdp, state_features=line).history["estimate"].values[-1]
    assert runs["estimate"].sel(features="line").values[-1] == pytest.approx(alone)
    assert runs["estimate"].sel(features="pairs").values[-1] < alone
    assert max(runs["overshoot"].max(), runs["fall"].max()) < 1e-7


def test_a_store_tells_models_apart_and_knows_one_built_again(tmp_path):
    def go(price):
        mdp = ro.mdps.inventory(4, price=price)
        ro.solve(mdp)
        runs = compare(mdp, {"RPI": ro.rpi}, {"t": ro.features.tabular(mdp)}, 1, store=tmp_path)
        return runs["terminal_return"].item(), len(list(tmp_path.iterdir()))

    (low, one), (high, two), (again, still_two) = go(10), go(11), go(10)
    assert low == again < high
    assert (one, two, still_two) == (1, 2, 2)


def test_rpi_matches_table_one_and_growth_reaches_the_optimum():
    whole = model_based.inventory()
    chosen = {name: whole.algorithms[name] for name in (model_based.RPI, model_based.GROWN)}
    small = replace(whole, algorithms=chosen, features={50: whole.features[50]}, seeds=25)
    runs = small.run().squeeze("d")
    plain, grown = (runs.sel(algorithm=name) for name in chosen)
    for values, published in (
        (plain["terminal_return"], 845.2),
        (auc(plain["true_return"]), 15700),
    ):
        summary = summarize(plain, values, confidence=0.99)
        assert summary["low"] < published < summary["high"]
    assert 1055 < grown["lower"].mean() <= grown["terminal_return"].mean() < 1058.4927
    assert grown["grown"].max() <= 10


@pytest.mark.parametrize(
    ("name", "expected"), [("inventory", "845.2 ± 62.3"), ("chain", "optimum is 2.619")]
)
def test_the_command_prints_and_writes_its_report(name, expected, tmp_path):
    arguments = ["--quick", "--seeds", "1", "--workers", "1", "--out", str(tmp_path / "new")]
    result = CliRunner().invoke(app, ["reproduce", name, *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    assert expected in result.stdout
    assert (tmp_path / "new/table.md").read_text("utf-8") in result.stdout
    assert (tmp_path / "new/densities.png").read_bytes().startswith(b"\x89PNG")
    runs = xr.load_dataset(tmp_path / "new/runs.nc", engine="h5netcdf")
    assert runs.sizes["algorithm"] == 9
    assert (runs["status"] == "ok").all()


def test_runs_that_a_solver_cut_short_or_that_raised_are_reported(tmp_path):
    class Broken(ro.backends.Backend):
        def solve(self, program):
            return ro.backends.Point(None, False, "out of order")

    chain = replace(model_based.chain(), seeds=1)
    mine = replace(chain, algorithms={"Mine": partial(ro.rpi, backend=Broken())})
    with pytest.warns(ro.SolverWarning):
        runs = mine.run()
    assert mine.report(runs).paragraphs[-1].startswith("Mine: 2 runs were cut short")
    with pytest.warns(SweepWarning), pytest.raises(ro.InputError, match=r"No run.*out of order"):
        replace(chain, algorithms={"LP": partial(ro.approximate_lp, backend=Broken())}).reproduce(
            tmp_path
        )
