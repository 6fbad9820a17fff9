"""Time every way in and out at three sizes, and check the targets for large CSV files.

Usage: python benchmarks/files.py [--rows 1000000] [--cpu]

`--rows` is the middle size. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import rpi_opt as ro

ACTIONS, BRANCHING, DISCOUNT = 4, 5, 0.95
# A million rows load and solve within this many seconds.
TARGET_SECONDS = 10
# Ten times the rows may cost this many times as much: linear, with room for cache misses.
TARGET_GROWTH = 15
LOAD_AND_SOLVE = "read .csv and solve"


def measure(rows, folder, clock):
    """Seconds for each job on a random model of this many outcomes, whose digits never repeat."""
    seconds = {}

    def timed(name, job, *arguments):
        start = clock()
        answer = job(*arguments)
        seconds[name] = clock() - start
        return answer

    mdp = ro.mdps.garnet(rows // (ACTIONS * BRANCHING), ACTIONS, BRANCHING, discount=DISCOUNT)
    for suffix in ".nc", ".npz", ".csv":
        path = folder / f"model{suffix}"
        timed(f"write {suffix}", ro.write_mdp, mdp, path)
        loaded = timed(f"read {suffix}", ro.read_mdp, path, DISCOUNT)
    solution = timed(LOAD_AND_SOLVE, ro.solve, loaded)
    seconds[LOAD_AND_SOLVE] += seconds["read .csv"]
    timed("save a solution", solution.save, folder / "solution.nc")
    timed("read_result", ro.read_result, folder / "solution.nc")
    timed("from_table", ro.FiniteMDP.from_table, pd.read_csv(path), DISCOUNT)
    transitions = mdp.transitions
    matrices = [transitions[action::ACTIONS] for action in range(ACTIONS)]
    timed("from_toolbox", ro.FiniteMDP.from_toolbox, matrices, mdp.rewards.values, DISCOUNT)

    def step(state, action):
        return [(1 / BRANCHING, (state + action + k) % count, 1.0) for k in range(BRANCHING)]

    count = mdp.n_states
    timed("from_function", ro.FiniteMDP.from_function, 0, range(ACTIONS), step, DISCOUNT)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds, on a busy machine")
    options = parser.parse_args()
    rows, clock = options.rows, time.process_time if options.cpu else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        measure(1000, Path(folder), clock)  # imports are not part of any job
        sizes = rows // 10, rows, rows * 10
        table = pd.DataFrame(
            {f"{size:,} rows": measure(size, Path(folder), clock) for size in sizes}
        )
    print(table.round(2).to_string())
    _, middle, large = table.loc[LOAD_AND_SOLVE]
    allowed = TARGET_SECONDS * rows / 1_000_000
    print(f"\n{rows:,} rows load and solve in {middle:.2f} s (target: under {allowed:g} s).")
    print(
        f"Ten times the rows cost {large / middle:.1f} times that (target: under {TARGET_GROWTH})."
    )
    return int(middle >= allowed or large / middle >= TARGET_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
