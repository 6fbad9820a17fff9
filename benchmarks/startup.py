"""How long a user waits for the smallest jobs, by the wall clock."""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from harness import Row, seconds

import rpi_opt as ro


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
            run = partial(subprocess.run, words, check=True, capture_output=True)
            spent = min(timeit.repeat(run, number=1, repeat=5))
            yield Row(work, seconds(spent), "", "", f"{limit} s", spent < limit)
