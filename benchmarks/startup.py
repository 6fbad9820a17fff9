"""How long a user waits for the smallest jobs, by the wall clock."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row, seconds

import rpi_opt as ro


def first_run(words):
    """With an empty cache of compiled kernels, as after installing."""
    with tempfile.TemporaryDirectory() as cache:
        start, settings = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run(words, check=True, capture_output=True, env=settings)
        return time.perf_counter() - start


def startup():
    command = Path(sys.executable).with_name("rpi-opt")
    with tempfile.TemporaryDirectory() as folder:
        ro.write_mdp(ro.mdps.forest(), table := Path(folder, "forest.csv"))
        jobs = {
            "`import rpi_opt`": ([sys.executable, "-c", "import rpi_opt"], 1),
            "`rpi-opt --help`": ([command, "--help"], 0.5),
            "`rpi-opt solve` on a small CSV": ([command, "solve", table, "--discount", "0.9"], 2),
        }
        for work, (words, limit) in jobs.items():
            spent = statistics.median(first_run(words) for _ in range(5))
            yield Row(work, seconds(spent), "", "", f"{limit} s", spent < limit)
