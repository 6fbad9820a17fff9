"""A sweep gives one Dataset, however many workers run it and however often it is interrupted."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import rpi_opt
from rpi_opt.experiments import sweep

# Seeds from 3 up wait for the gate, so that the signal always lands halfway.
SCRIPT = """
import os, sys, time
import numpy as np
from rpi_opt.experiments import sweep

def run(size, seed):
    while seed >= 3 and not os.path.exists(os.environ["GATE"]):
        time.sleep(0.05)
    matrix = np.random.default_rng(seed).random((size, size))
    return {"spectrum": ("index", np.linalg.svd(matrix @ matrix, compute_uv=False)[:4])}

GRID = {"size": [3, 200]}

if __name__ == "__main__":
    runs = sweep(run, GRID, 6, store="store", workers=int(sys.argv[1]))
    runs.to_netcdf("runs.nc", engine="h5netcdf")
"""
PATIENCE_SECONDS = 300


@pytest.fixture
def script(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(SCRIPT)
    monkeypatch.setenv("GATE", str(tmp_path / "gate"))
    monkeypatch.setenv("PYTHONPATH", str(Path(rpi_opt.__file__).parents[1]))
    names = {"__name__": "job"}
    exec(SCRIPT, names)
    return names


def assert_same_as_unbroken(runs, script):
    unbroken = sweep(script["run"], script["GRID"], 6)
    assert (unbroken["status"] == "ok").all()
    xr.testing.assert_identical(runs.drop_vars("cpu_seconds"), unbroken.drop_vars("cpu_seconds"))


def stored(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("store/[!.]*.json")}


@contextlib.contextmanager
def halfway(folder):
    """Start the script on two workers, and yield its process once half of its runs are stored."""
    command = [sys.executable, "job.py", "2"]
    with subprocess.Popen(command, cwd=folder, start_new_session=True) as process:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while len(stored(folder)) < 6:
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_a_killed_sweep_resumes_to_the_same_dataset(script, tmp_path):
    with halfway(tmp_path) as process:
        process.kill()
        assert process.wait() == -signal.SIGKILL
    before = stored(tmp_path)
    (tmp_path / "gate").touch()
    subprocess.run([sys.executable, "job.py", "1"], cwd=tmp_path, check=True)
    assert (len(before), len(stored(tmp_path))) == (6, 12)
    assert before.items() <= stored(tmp_path).items()
    assert_same_as_unbroken(xr.load_dataset(tmp_path / "runs.nc", engine="h5netcdf"), script)


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_stops_runs_that_would_never_end_and_keeps_the_finished(script, tmp_path):
    # A shell that starts the tests in the background leaves SIGINT ignored.
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    (tmp_path / "job.py").write_text(restore + SCRIPT)
    with halfway(tmp_path) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE_SECONDS) == -signal.SIGINT
    assert len(stored(tmp_path)) == 6


def test_dask_gives_the_same_dataset(script, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "gate").touch()

    def seeds_globally(seed):
        np.random.seed(seed)  # noqa: NPY002
        time.sleep(0.1)
        return {"draw": np.random.random()}  # noqa: NPY002

    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        address = cluster.scheduler_address
        runs = sweep(script["run"], script["GRID"], 6, scheduler=address, store=tmp_path / "store")
        where = sweep(lambda seed: {"pid": os.getpid()}, {}, 1, scheduler=address)
        seeded = sweep(seeds_globally, {}, 4, scheduler=address)
    assert seeded["draw"].values.tolist() == [np.random.RandomState(n).random() for n in range(4)]
    assert where["pid"].item() != os.getpid()
    assert where["status"].item() == "ok"
    assert len(stored(tmp_path)) == 12
    assert_same_as_unbroken(runs, script)
