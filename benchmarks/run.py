"""Measure every speed target beside its peer, on one thread, and check that the answers agree.

python benchmarks/run.py            everything; rewrites the table in docs/performance.md
python benchmarks/run.py SECTION    only print these sections
"""

import os
import re
import sys
from pathlib import Path

for library in "OMP", "OPENBLAS", "MKL", "NUMBA":
    os.environ[f"{library}_NUM_THREADS"] = "1"

import exact  # noqa: E402
import large  # noqa: E402
import loops  # noqa: E402
import startup  # noqa: E402

from rpi_opt.atomic import atomic_path  # noqa: E402

SECTIONS = {
    section.__name__: section
    for section in (
        loops.inventory,
        loops.slow_solvers,
        loops.indicators,
        loops.norms,
        large.millions,
        exact.solve,
        startup.startup,
    )
}
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
HEAD = "| Work | rpi_opt | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|"


def main(names):
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"Unknown section {unknown.pop()}. There are {', '.join(SECTIONS)}.")
    print(HEAD)
    rows = []
    for name in names or SECTIONS:
        for row in SECTIONS[name]():
            print(row, flush=True)
            rows.append(row)
    if not names:
        table = "\n".join([HEAD, *map(str, rows)])
        text = re.sub(rf"{re.escape(HEAD)}(\n\|.*)*", lambda _: table, PAGE.read_text("utf-8"))
        with atomic_path(PAGE) as scratch:
            scratch.write_text(text, "utf-8")
    sys.exit(not all(row.met for row in rows))


if __name__ == "__main__":
    main(sys.argv[1:])
