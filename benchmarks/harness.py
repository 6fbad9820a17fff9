"""Timing, and the rows of the performance table."""

import json
import resource
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    ratio: str
    target: str
    met: bool

    def __str__(self):
        cells = self.work, self.ours, self.peer, self.ratio, self.target
        return f"| {' | '.join(cells)} | {'yes' if self.met else '**no**'} |"


def timed(work, repeats=1):
    """The least CPU seconds of some runs, and the last answer."""
    least = float("inf")
    for _ in range(repeats):
        start = time.process_time()
        answer = work()
        least = min(least, time.process_time() - start)
    return least, answer


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def agree(ours, theirs, tolerance, what):
    """Stop the benchmark if two answers differ, since their times would then mean nothing."""
    if not (difference := abs(ours - theirs).max()) <= tolerance:
        sys.exit(f"{what}: the answers differ by {difference:.3g}, more than {tolerance:.3g}.")


def alone(function, *arguments):
    """Run a function in a new process. Returns its JSON answer and the peak gigabytes."""
    module, name = function.__module__, function.__name__
    code = f"import harness, {module}; harness.report({module}.{name}(*{arguments!r}))"
    output = subprocess.run(
        [sys.executable, "-c", code], cwd=sys.path[0], check=True, stdout=subprocess.PIPE
    )
    return json.loads(output.stdout)


def report(answer):
    unit = 1 if sys.platform == "darwin" else 1024
    print(json.dumps([answer, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9]))
