"""Saving an answer and reading it back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rpi_opt as ro
from rpi_opt.arrays import dense

GRID = ro.mdps.grid_world(3, 3, terminal=[(2, 2)])
QUEUE = ro.mdps.controlled_queue(9)
RUNS = {
    "sparse": lambda: ro.rpi(GRID, ro.features.tabular(GRID)),
    "weighted": lambda: ro.rpi(
        QUEUE, ro.features.polynomial(QUEUE, 2), norm=ro.L1(np.arange(1, 41).reshape(10, 4))
    ),
    "grown from nothing": lambda: ro.rpi(QUEUE, gap=1),
    "of states": lambda: ro.rpi(GRID, state_features=ro.features.polynomial(GRID, 1, of="states")),
    "stochastic": lambda: ro.conservative_rpi(GRID, ro.features.random(GRID, 3), max_iterations=2),
}


def through(answer, path):
    answer.save(path)
    again = ro.read_result(path)
    assert repr(again) == repr(answer)
    for name in "values", "q_values", "policy":
        xr.testing.assert_identical(getattr(again, name), getattr(answer, name))
    np.testing.assert_array_equal(again.certificate.lower, answer.certificate.lower)
    np.testing.assert_array_equal(again.certificate.upper, answer.certificate.upper)
    return again


def test_a_solution_with_tuples_for_actions(tmp_path):
    mdp = ro.FiniteMDP([[[1], [1]]], costs=[[2, 1]], discount=0.5, actions=[None, (0, "a")])
    solution = ro.solve(mdp)
    again = through(solution, tmp_path / "answer.nc")
    assert (again.error_bound, again.policy.item()) == (solution.error_bound, (0, "a"))
    assert ro.read_mdp(tmp_path / "answer.nc").costs.values.tolist() == [[2, 1]]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_can_be_verified_from_its_file(name, tmp_path):
    result = RUNS[name]()
    again = through(result, tmp_path / "run.nc")
    xr.testing.assert_identical(again.history, result.history)
    xr.testing.assert_identical(again.weights, result.weights)
    assert (again.settings, again.stop_reason) == (result.settings, result.stop_reason)
    np.testing.assert_array_equal(dense(again.features.whole()), dense(result.features.whole()))
    np.testing.assert_equal(again.grown_features, result.grown_features)
    np.testing.assert_equal(again.norm_weights, result.norm_weights)
    assert ro.verify(again.mdp, again).passed


def test_a_model_is_not_a_result(tmp_path):
    ro.write_mdp(QUEUE, tmp_path / "model.nc")
    with pytest.raises(ro.InputError, match=r"model\.nc: .*no result"):
        ro.read_result(tmp_path / "model.nc")


def test_files_in_format_version_1_still_open():
    data, costs = Path(__file__).parent.parent / "data", [38.319328, 45.042017, 61.403361]
    result = ro.read_result(data / "pump_run_v1.nc")
    assert result.policy.values.tolist() == ["run", "repair", "repair"]
    np.testing.assert_allclose(result.certificate.upper, costs, atol=1e-3)
    assert ro.verify(result.mdp, result, exact=True).passed
    np.testing.assert_allclose(ro.solve(ro.read_mdp(data / "pump_v1.npz")).values, costs)


def test_a_solution_in_format_version_1_opens_whole():
    solution = ro.read_result(Path(__file__).parent.parent / "data" / "grid_solution_v1.nc")
    assert (solution.criterion, solution.mdp.states[-1]) == ("total", (1, 2))
    assert solution.to_frame().value.round(9).tolist() == [3, 2, 1, 2, 1, 0]
    assert ro.verify(solution.mdp, solution).passed


@pytest.mark.parametrize(
    ("options", "version"),
    [({}, 1), ({"horizon": 3, "final": np.arange(10)}, 2), ({"criterion": "average"}, 2)],
)
def test_each_criterion_comes_back(options, version, tmp_path):
    mdp = QUEUE.with_discount(1) if options else QUEUE
    solution = ro.solve(mdp, **options)
    again = through(solution, tmp_path / "answer.nc")
    assert again.criterion == solution.criterion
    assert again.to_frame().equals(solution.to_frame())
    assert ro.verify(again.mdp, again).passed
    with xr.open_dataset(tmp_path / "answer.nc", engine="h5netcdf") as data:
        assert data.format_version == version


def test_save_follows_the_suffix(tmp_path):
    solution = ro.solve(QUEUE)
    readers = {"a.CSV": pd.read_csv, "a.tsv": pd.read_table, "a.xlsx": pd.read_excel}
    for name, read in readers.items():
        solution.save(tmp_path / name)
        pd.testing.assert_frame_equal(read(tmp_path / name), solution.to_frame(), check_dtype=False)
    solution.save(tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["values"]["9"] == solution.values[9]
    with pytest.raises(ro.InputError, match=r"ends in one of \.nc"):
        solution.save(tmp_path / "a.png")
    with pytest.raises(ro.InputError, match=r"only \.nc keeps"):
        ro.read_result(tmp_path / "a.tsv")
    assert not (tmp_path / "a.png").exists()
