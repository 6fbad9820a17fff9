"""Each seed's scores: worked out from its learning curve, or read back from a ``seeds.csv``."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from rpi_opt.errors import InputError
from rpi_opt.experiments.paper.published import AUC_E6, FINAL, Cells
from rpi_opt.experiments.reports.metrics import auc, terminal_return
from rpi_opt.experiments.reports.tables import table
from rpi_opt.experiments.sweeps.outputs import FAILED, NOT_RUN, OK
from rpi_opt.mdps.formats.containers import reading
from rpi_opt.mdps.formats.frames import read_table
from rpi_opt.mdps.sources.tables.columns import Layout
from rpi_opt.mdps.sources.tables.numbers import read_numbers

CELL = ["algorithm", "network", "seed"]
SCORES = ["final", "auc", "estimate", "above"]

# The columns of text: a pattern for each, and what to say of a cell that does not fit it.
_TEXTS = {
    "algorithm": (r"[\w-]+", "a name such as rpi-dqn"),
    "network": (r"[1-9]\d*(-[1-9]\d*)*", "widths like 8-8. Import them as text, not dates"),
    "status": (f"{OK}|{FAILED}", f"{OK} or {FAILED}"),
    "env": (r"\S+", "a Gymnasium id"),
    "preset": (r"\w+", "a name such as paper"),
}


def seed_scores(runs: xr.Dataset, conditions: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each seed that was run, with its conditions.

    ``final`` and ``estimate`` are means over the last tenth of training, ``auc`` is in millions,
    and ``above`` is the percentage of checkpoints at which the estimate exceeded the return.
    """
    returns, estimates = runs["return"], runs["estimate"]
    scores = {
        "status": runs["status"],
        "final": terminal_return(returns, last_fraction=0.1),
        "auc": auc(returns) / 1e6,
        "estimate": terminal_return(estimates, last_fraction=0.1),
        "above": 100 * (estimates > returns).where(returns.notnull()).mean("step"),
    }
    frame = xr.Dataset(scores).to_dataframe(CELL).reset_index().round(4)
    ran = frame[frame["status"] != NOT_RUN]
    # Version 2 differs only in what the preset "default" means.
    return ran.assign(**conditions, format_version=1 if conditions["preset"] == "paper" else 2)


def score_table(
    scores: pd.DataFrame, algorithms: Collection[str], networks: Collection[str], published: Cells
) -> pd.DataFrame:
    """Tabulate `seed_scores` beside the paper's figures, with at least these rows and columns."""
    rows = list(dict.fromkeys([*algorithms, *scores["algorithm"]]))
    columns = sorted({*networks, *scores["network"]}, key=lambda n: list(map(int, n.split("-"))))
    runs = scores.set_index(CELL).astype({"status": object}).to_xarray()
    runs = runs.reindex(algorithm=rows, network=columns).fillna({"status": NOT_RUN})
    layout: dict[str, Any] = {"rows": "algorithm", "columns": "network", "digits": {AUC_E6: 2}}
    return table(runs, {FINAL: "final", AUC_E6: "auc"}, counts=True, published=published, **layout)


def read_scores(path: Path, conditions: dict[str, Any], depths: set[int]) -> pd.DataFrame:
    """Return the rows of an earlier ``seeds.csv`` that have these conditions and depths."""
    names = [*CELL, "status", *SCORES, *conditions, "format_version"]
    with reading(path, "a seeds.csv"):
        frame = _read(path, names)
    matching = (frame["network"].str.count("-") + 1).isin(depths)
    for name, value in conditions.items():
        matching &= frame[name] == (value.lower() if isinstance(value, str) else value)
    if not matching.any():
        raise InputError(f"{path} has no runs of this depth with {conditions}.")
    old = (frame["format_version"] == 1) & (frame["preset"] != "paper")
    frame.loc[old, "algorithm"] += "-old-defaults"
    frame.loc[old, "format_version"] = 2
    return frame[matching].assign(**conditions)


def _read(path: Path, names: list[str]) -> pd.DataFrame:
    found = read_table(path, Layout({name: [name] for name in names}, names))
    for name in names:
        found.require(name, excused=name in SCORES)  # a run failed, or its critic diverged
    frame = pd.DataFrame(read_numbers(found, [name for name in names if name not in _TEXTS]))

    def check(name: str, fits: pd.Series, wanted: str) -> None:
        if not fits.all():
            cell = found.cells[name][row := fits.argmin()]
            raise InputError(f"The {name} in {found.where(row)} is {cell!r}: it must be {wanted}.")

    for name, (pattern, wanted) in _TEXTS.items():
        frame[name] = [str(cell).strip().lower() for cell in found.cells[name]]
        check(name, frame[name].str.fullmatch(pattern), wanted)
    check("format_version", frame["format_version"].isin([1, 2]), "1 or 2")
    check("seed", (frame["seed"] >= 0) & (frame["seed"] % 1 == 0), "a whole number")
    return frame[names].astype({"seed": int, "format_version": int})
