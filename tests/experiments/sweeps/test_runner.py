import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

from rpi_opt.errors import InputError
from rpi_opt.experiments import SweepWarning, sweep


def line(slope, seed, offset=0.0):
    steps = np.arange(seed + 2)
    curve = xr.DataArray(offset + slope * steps, coords={"step": 10 * steps})
    return {"curve": curve, "note": f"seed {seed}", "passed": seed > 0}


def noise(seed, **_):
    """Unseeded, so that a run read from the store can be told from a new one."""
    return {"draw": np.random.default_rng().random()}


def test_outputs_are_laid_out_by_setting_seed_and_their_own_coordinates():
    runs = sweep(line, {"slope": {"up": 1, "down": -2}}, [1, 0], fixed={"offset": 0.5})
    assert runs["curve"].dims == ("slope", "seed", "step")
    assert runs["step"].values.tolist() == [0, 10, 20]
    np.testing.assert_array_equal(
        runs["curve"].sel(slope="down"), [[0.5, -1.5, np.nan], [0.5, -1.5, -3.5]]
    )
    assert runs["note"].sel(slope="up").values.tolist() == ["seed 0", "seed 1"]
    assert runs["passed"].sel(slope="up").values.tolist() == [0, 1]
    assert json.loads(runs.attrs["settings"]) == {
        "run": "line",
        "grid": {"slope": ["up", "down"]},
        "fixed": {"offset": 0.5},
    }
    assert json.loads(runs.attrs["versions"])["numpy"] == np.__version__


def test_the_dataset_survives_netcdf(tmp_path):
    runs = sweep(line, {"slope": [1, 2]}, 2)
    runs.to_netcdf(tmp_path / "runs.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "runs.nc", engine="h5netcdf"), runs)


def test_cells_may_have_different_seeds():
    runs = sweep(line, {"slope": [0, 1, 2]}, lambda slope: slope)
    assert runs["status"].values.tolist() == [["not run"] * 2, ["ok", "not run"], ["ok", "ok"]]


def test_a_larger_sweep_reuses_the_stored_runs_whatever_their_labels(tmp_path):
    small = sweep(noise, {"size": {"one": 1}}, 2, store=tmp_path)
    large = sweep(noise, {"size": [2, 1]}, 3, store=tmp_path)
    assert large["draw"].values[1, :2].tolist() == small["draw"].values[0].tolist()
    assert len(np.unique(large["draw"])) == 6


def test_other_settings_under_the_same_label_are_run_afresh(tmp_path):
    def draw(run=noise, array=(1.0, 2.0), rate=0.1):
        grid = {"model": {"mine": np.array(array)}}
        return sweep(run, grid, 1, fixed={"rate": rate}, store=tmp_path)["draw"].item()

    first = draw()
    others = [draw(array=(1.0, 2.5)), draw(rate=0.2), draw(run=lambda **kw: noise(**kw))]
    assert len({first, *others}) == 4
    assert draw() == first


def test_stored_only_runs_nothing(tmp_path):
    sweep(noise, {}, 1, store=tmp_path)
    runs = sweep(noise, {}, 2, store=tmp_path, stored_only=True)
    assert runs["status"].values.tolist() == ["ok", "not run"]


def test_a_group_is_the_unit_that_is_stored(tmp_path):
    def group(seeds):
        return [{"mates": sum(seeds), **noise(seed)} for seed in seeds]

    first = sweep(group, {}, 3, group_size=2, store=tmp_path)
    second = sweep(group, {}, 4, group_size=2, store=tmp_path)
    assert first["mates"].values.tolist() == [1, 1, 2]
    assert second["mates"].values.tolist() == [1, 1, 5, 5]
    assert (first["draw"].values == second["draw"].values[:3]).tolist() == [True, True, False]


def test_a_failed_run_is_reported_and_tried_again(tmp_path):
    def needs_file(seed, name):
        return {"size": len((tmp_path / name).read_text()) if seed == 1 else 0}

    def go():
        return sweep(needs_file, {}, 3, fixed={"name": "data"}, store=tmp_path / "store")

    with pytest.warns(SweepWarning, match="1 of 3 runs failed.*seed=1: FileNotFoundError"):
        runs = go()
    assert runs["status"].values.tolist() == ["ok", "failed", "ok"]
    assert "FileNotFoundError" in runs["error"].values[1]
    (tmp_path / "data").write_text("four")
    assert go()["size"].values.tolist() == [0, 4, 0]


@pytest.mark.parametrize(
    ("output", "group_size", "message"),
    [
        (3.0, None, "returned a float"),
        ({"status": 1}, None, "'status', a name that the sweep itself uses"),
        ({"thing": None}, None, "not numbers or text"),
        ({"score": 1}, 1, "one output a seed"),
    ],
)
def test_an_unusable_output_fails_its_run(output, group_size, message):
    with pytest.warns(SweepWarning, match=message):
        sweep(lambda **_: output, {}, 1, group_size=group_size)


def test_runs_cannot_change_each_others_settings():
    def draw(rng, seed):
        return {"draw": rng.random()}

    runs = sweep(draw, {}, 2, fixed={"rng": np.random.default_rng(5)})
    assert runs["draw"].values.tolist() == [np.random.default_rng(5).random()] * 2


def test_runs_have_one_thread_and_the_caller_gets_its_threads_back():
    def threads(seed):
        return {"threads": max(pool["num_threads"] for pool in threadpool_info())}

    with threadpool_limits(2):
        assert sweep(threads, {}, 1)["threads"].item() == 1
        assert threads(0)["threads"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"slope": []}}, "'slope' has no values"),
        ({"grid": {"slope": 3}}, "must be a list or a dict"),
        ({"grid": {"slope": "steep"}}, "must be a list or a dict"),
        ({"grid": {"slope": [1, 1.0]}}, "repeats a value"),
        ({"grid": {"slope": [1, "a"]}}, "only numbers or only texts"),
        ({"grid": {"slope": [(1, 2)]}}, "Name other values with a dict"),
        ({"grid": {"seed": [1]}}, "cannot be called 'seed'"),
        ({"fixed": {"slope": 1}}, "both in the grid and among the fixed"),
        ({"fixed": {"seed": 1}}, "cannot be called 'seed'"),
        ({"seeds": None, "group_size": 2}, "group_size needs seeds"),
        ({"seeds": 0}, "no seeds"),
        ({"seeds": -1}, "seeds must be"),
        ({"seeds": [0.5]}, "seeds must be"),
        ({"seeds": [2, 2]}, "lists a seed twice"),
        ({"group_size": 0}, "group_size must be"),
        ({"workers": 0}, "workers must be"),
        ({"stored_only": True}, "needs a store"),
        ({"store": __file__}, "as a folder"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        sweep(line, **{"grid": {"slope": [1]}, "seeds": 1} | arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not a stored run"), ('{"format_version": 99, "records": []}', "format version 99")],
)
def test_an_unreadable_stored_run_is_named(tmp_path, text, message):
    sweep(noise, {}, 1, store=tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_text(text)
    with pytest.raises(InputError, match=f"{file.name}.*{message}"):
        sweep(noise, {}, 1, store=tmp_path)


@pytest.mark.parametrize(
    "labels",
    [
        [(0, "a"), (1, "b"), (0, (2, 3))],
        [3, 2, 1],
        ["z", 1, None],
        list(pd.date_range("2020", periods=3)),
    ],
)
def test_outputs_are_matched_by_label_fresh_or_stored(labels, tmp_path):
    def run(seed):
        order = np.random.default_rng(seed).permutation(3)
        index = pd.Index([labels[i] for i in order], tupleize_cols=False, dtype=object)
        return {
            "array": xr.DataArray(order, {"state": index}),
            "series": ("state", pd.Series(order, index).iloc[::-1]),
            "policy": xr.DataArray(pd.Series([(i, "up") for i in order], index), dims="state"),
        }

    for _ in "fresh", "stored":
        runs = sweep(run, {}, 4, store=tmp_path)
        expected = [labels.index(state) for state in runs.indexes["state"]]
        assert runs["array"].values.tolist() == runs["series"].values.tolist() == [expected] * 4
        assert runs["policy"].values.tolist() == [[(i, "up") for i in expected]] * 4


def test_outputs_that_labels_cannot_match_are_refused():
    with pytest.warns(SweepWarning, match="'step' lists 5 twice"):
        sweep(lambda: {"y": xr.DataArray([1, 2], {"step": [5, 5]})}, {})
    curves = [xr.DataArray([1, 2], dims="step"), xr.DataArray([1, 2], {"step": [1, 0]})]
    with pytest.raises(InputError, match="Some runs label 'step' and some do not"):
        sweep(lambda seed: {"y": curves[seed]}, {}, 2)


def test_a_study_has_no_seeds(tmp_path):
    first, again = (sweep(partial(noise, 0), {"size": [1, 2]}, store=tmp_path) for _ in "12")
    assert dict(first.sizes) == {"size": 2}
    xr.testing.assert_identical(first, again)
    with pytest.warns(SweepWarning, match="1 of 2 runs failed. The first, at size=0: ZeroDiv"):
        sweep(lambda size: {"y": 1 / size}, {"size": [1, 0]})
