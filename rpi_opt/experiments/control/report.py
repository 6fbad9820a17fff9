"""From learning curves to each seed's scores, and from those to the table and the figure."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.assembly import NOT_RUN
from rpi_opt.experiments.control.protocols import DISCOUNT, Protocol, network_name
from rpi_opt.experiments.control.published import AUC, FINAL
from rpi_opt.experiments.figures import learning_curves, save_figure
from rpi_opt.experiments.metrics import auc, terminal_return
from rpi_opt.experiments.store import make_folder
from rpi_opt.experiments.tables import table, to_csv, write_table

FORMAT_VERSION = 1
LAST_TENTH = 0.1
_CELL = ["algorithm", "network", "seed"]
_SCORES = ["status", "final", "auc", "estimate", "above"]


def seed_scores(protocol: Protocol, runs: xr.Dataset) -> pd.DataFrame:
    """Return a row for each seed that was run, with its conditions.

    ``final`` and ``estimate`` are means over the last tenth of training, ``auc`` is in millions,
    and ``above`` is the percentage of checkpoints at which the estimate exceeded the return.
    """
    if "return" not in runs:
        raise InputError(f"No run finished. {max(runs['error'].values.flat)}")
    returns, estimates = runs["return"], runs["estimate"]
    scores = {
        "status": runs["status"],
        "final": terminal_return(returns, last_fraction=LAST_TENTH),
        "auc": auc(returns) / 1e6,
        "estimate": terminal_return(estimates, last_fraction=LAST_TENTH),
        "above": 100 * (estimates > returns).where(returns.notnull()).mean("step"),
    }
    frame = xr.Dataset(scores).to_dataframe(_CELL).reset_index().round(4)
    ran = frame[frame["status"] != NOT_RUN]
    return ran.assign(**protocol.conditions, format_version=FORMAT_VERSION)


def read_scores(path: str | os.PathLike[str], protocol: Protocol) -> pd.DataFrame:
    """Return the rows of an earlier ``seeds.csv`` that have `protocol`'s conditions and depths."""
    try:
        frame = pd.read_csv(path, dtype={"network": str})
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read scores from {path}: {error}") from error
    conditions = protocol.conditions
    if missing := {*_CELL, *_SCORES, *conditions, "format_version"} - set(frame):
        raise InputError(f"{path} is not a seeds.csv: it lacks {', '.join(sorted(missing))}.")
    if (frame["format_version"] != FORMAT_VERSION).any():
        raise InputError(f"{path} has a format version other than {FORMAT_VERSION}.")
    depths = frame["network"].str.count("-") + 1
    same = (frame[list(conditions)] == pd.Series(conditions)).all(axis=1)
    matching = frame[same & depths.isin(set(map(len, protocol.networks)))]
    if matching.empty:
        raise InputError(f"{path} has no runs of this depth with {conditions}.")
    return matching


def score_table(protocol: Protocol, scores: pd.DataFrame) -> pd.DataFrame:
    """Tabulate `seed_scores` beside the paper's figures. Later rows replace earlier ones."""
    found = {tuple(map(int, name.split("-"))) for name in scores["network"]}
    protocol = replace(protocol, networks=tuple(sorted({*protocol.networks, *found})))
    cells = (
        scores.drop_duplicates(_CELL, keep="last")
        .set_index(_CELL)[_SCORES]
        .astype({"status": object})
        .to_xarray()
        .reindex(
            algorithm=list(dict.fromkeys([*protocol.algorithms, *scores["algorithm"]])),
            network=list(map(network_name, protocol.networks)),
        )
    )
    return table(
        cells.assign(status=cells["status"].fillna(NOT_RUN)),
        {FINAL: "final", AUC: "auc"},
        rows="algorithm",
        columns="network",
        digits={AUC: 2},
        counts=True,
        published=protocol.published(),
    )


def write_report(
    protocol: Protocol,
    runs: xr.Dataset,
    folder: str | os.PathLike[str],
    earlier: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Write ``seeds.csv``, ``table.{md,csv,tex}`` and ``curves.{png,pdf}``, and return the table.

    `earlier` rows, from `read_scores`, join ``seeds.csv`` and the table, but have no curves.
    """
    out: Path = make_folder(folder)
    scores = pd.concat([earlier, seed_scores(protocol, runs)]).drop_duplicates(_CELL, keep="last")
    with atomic_path(out / "seeds.csv") as scratch:
        scratch.write_text(to_csv(scores.fillna("")) + "\n", encoding="utf-8")
    frame = score_table(protocol, scores)
    for suffix in ("md", "csv", "tex"):
        write_table(frame, out / f"table.{suffix}")
    # Both tasks pay at most 1 a step, but a baseline's estimate can run to many times that total.
    best = 1 / (1 - DISCOUNT)
    figure = learning_curves(
        runs,
        "return",
        hue="algorithm",
        panels="network",
        estimate="estimate",
        xlabel="Environment steps",
        ylabel="Discounted return",
        ylim=(0, 1.5 * best),
    )
    for suffix in ("png", "pdf"):
        save_figure(figure, out / f"curves.{suffix}")
    return frame
