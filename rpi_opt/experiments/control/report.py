"""The table beside the paper's, and the figure of learning curves."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.experiments.assembly import NOT_RUN
from rpi_opt.experiments.control.protocols import DISCOUNT, Protocol, network_name
from rpi_opt.experiments.control.published import AUC, FINAL
from rpi_opt.experiments.control.scores import CELL, SCORES, seed_scores
from rpi_opt.experiments.figures import learning_curves, save_figure
from rpi_opt.experiments.store import make_folder
from rpi_opt.experiments.tables import table, to_csv, write_table


def score_table(protocol: Protocol, scores: pd.DataFrame) -> pd.DataFrame:
    """Tabulate `seed_scores` beside the paper's figures. Later rows replace earlier ones."""
    found = {tuple(map(int, name.split("-"))) for name in scores["network"]}
    protocol = replace(protocol, networks=tuple(sorted({*protocol.networks, *found})))
    cells = (
        scores.drop_duplicates(CELL, keep="last")
        .set_index(CELL)[["status", *SCORES]]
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
    scores = pd.concat([earlier, seed_scores(protocol, runs)]).drop_duplicates(CELL, keep="last")
    with atomic_path(out / "seeds.csv") as scratch:
        scratch.write_text(to_csv(scores.astype(object).fillna("")) + "\n", encoding="utf-8")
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
