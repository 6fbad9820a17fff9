"""Measure every speed target beside its peer, on one thread, and check that the answers agree.

python benchmarks/run.py            everything
python benchmarks/run.py SECTION    only these sections, such as loops.inventory

Each section rewrites its table in docs/performance.md, which holds the figures and not the targets.
"""

import os
import re
import sys
from importlib import import_module
from pathlib import Path

for library in "OMP", "OPENBLAS", "MKL", "NUMBA":
    os.environ[f"{library}_NUM_THREADS"] = "1"

from rpi_opt.atomic import atomic_path  # noqa: E402

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
# A table of the page, under a comment that names the sections whose rows it holds.
TABLE = re.compile(r"<!-- ([\w. ]+) -->\n(?:\|.*\n)*")


def markdown(rows):
    """A table of what was measured, without the columns that are empty."""
    heads = {"work": "Work", "ours": "rpi_opt", "peer": "Beside", "ratio": "Ratio"}
    used = [name for name in heads if any(getattr(row, name) for row in rows)]
    lines = [[heads[name] for name in used], ["---"] * len(used)]
    lines += [[getattr(row, name) for name in used] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def measure(section):
    module, name = section.split(".")
    for row in getattr(import_module(module), name)():
        print(row, flush=True)
        yield row


def main(names):
    tables = [table.split() for table in TABLE.findall(PAGE.read_text("utf-8"))]
    known = [section for sections in tables for section in sections]
    if unknown := set(names) - set(known):
        sys.exit(f"Unknown section {unknown.pop()}. There are {', '.join(known)}.")
    missed = False
    for sections in tables:
        if names and not set(names) & set(sections):
            continue
        rows = [row for section in sections for row in measure(section)]
        missed |= not all(row.met for row in rows)
        page = PAGE.read_text("utf-8")
        old = next(found[0] for found in TABLE.finditer(page) if found[1].split() == sections)
        with atomic_path(PAGE) as scratch:
            new = f"<!-- {' '.join(sections)} -->\n{markdown(rows)}"
            scratch.write_text(page.replace(old, new), "utf-8")
    sys.exit(missed)


if __name__ == "__main__":
    main(sys.argv[1:])
