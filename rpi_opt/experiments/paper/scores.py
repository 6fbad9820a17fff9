"""Each seed's scores: worked out from its learning curve, or read back from a ``seeds.csv``."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.errors import InputError
from rpi_opt.experiments.paper.published import AUC_E6, FINAL, Cells
from rpi_opt.experiments.reports.metrics import auc, terminal_return
from rpi_opt.experiments.reports.tables import table
from rpi_opt.experiments.sweeps.outputs import FAILED, NOT_RUN, OK
from rpi_opt.mdps.formats.containers import reading
from rpi_opt.mdps.formats.text_table import TextTable, needing_utf8
from rpi_opt.mdps.sources.tables.build import REMARKS
from rpi_opt.mdps.sources.tables.columns import Table, letters
from rpi_opt.mdps.sources.tables.numbers import read_columns

FORMAT_VERSION = 1
LAST_TENTH = 0.1
CELL = ["algorithm", "network", "seed"]
SCORES = ["final", "auc", "estimate", "above"]

# The columns of text: a pattern for each, and what to say of a cell that does not fit it.
_TEXTS = {
    "algorithm": (r"[\w-]+", "a name such as rpi-dqn"),
    "network": (
        r"[1-9]\d*(-[1-9]\d*)*",
        "widths such as 8-8. A spreadsheet turns these into dates unless told that they are text",
    ),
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
        "final": terminal_return(returns, last_fraction=LAST_TENTH),
        "auc": auc(returns) / 1e6,
        "estimate": terminal_return(estimates, last_fraction=LAST_TENTH),
        "above": 100 * (estimates > returns).where(returns.notnull()).mean("step"),
    }
    frame = xr.Dataset(scores).to_dataframe(CELL).reset_index().round(4)
    ran = frame[frame["status"] != NOT_RUN]
    return ran.assign(**conditions, format_version=FORMAT_VERSION)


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
    with reading(path, "a seeds.csv"), needing_utf8():
        frame = _read(path, names)
    matching = (frame["network"].str.count("-") + 1).isin(depths)
    for name, value in conditions.items():
        matching &= frame[name] == (value.lower() if isinstance(value, str) else value)
    if not matching.any():
        raise InputError(f"{path} has no runs of this depth with {conditions}.")
    return frame[matching].assign(**conditions)


def _read(path: Path, names: list[str]) -> pd.DataFrame:
    known = {letters(name): name for name in names}
    text = TextTable.find(path, lambda name: known.get(letters(name)), len(names), ", ".join(names))
    roles = [known.get(letters(name)) for name in text.header]
    for name in names:
        if (count := roles.count(name)) != 1:
            raise InputError(f"A seeds.csv has one {name} column, and this has {count}.")
    rows = text.texts()
    text.check_width(rows)
    rows = rows.fillna("").map(str.strip)
    rows = rows[(rows != "").any(axis=1) & ~rows[0].str.startswith(REMARKS)]
    frame = pd.DataFrame({name: rows[roles.index(name)].str.lower() for name in names})

    def check(name: str, fits: pd.Series, wanted: str) -> None:
        if not fits.all():
            row = fits.index[fits.argmin()]
            cell = rows.at[row, roles.index(name)]
            raise InputError(f"The {name} in {text.locate(row)} is {cell!r}: it must be {wanted}.")

    for name, (pattern, wanted) in _TEXTS.items():
        check(name, frame[name].str.fullmatch(pattern), wanted)
    blank = frame[SCORES] == ""  # a run failed, or its critic diverged
    frame[SCORES] = frame[SCORES].mask(blank, "0")
    numbers = [name for name in names if name not in _TEXTS]
    cells = {name: frame[name].to_numpy(object) for name in numbers}
    found = Table(cells, False, frame.index.to_numpy(), text.locate)
    frame[numbers] = np.column_stack(read_columns(found, numbers, text.separator != ";"))
    frame[SCORES] = frame[SCORES].mask(blank)
    check("format_version", frame["format_version"] == FORMAT_VERSION, str(FORMAT_VERSION))
    check("seed", (frame["seed"] >= 0) & (frame["seed"] % 1 == 0), "a whole number")
    return frame.astype({"seed": int, "format_version": int})
