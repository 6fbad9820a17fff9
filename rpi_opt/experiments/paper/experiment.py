"""What all the paper's experiments have in common: they run as a sweep, and give a report."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.reports.figures import save_figure
from rpi_opt.experiments.reports.tables import write_table


class Report(NamedTuple):
    """The text to print, and the tables and figures to write, by the names of their files."""

    paragraphs: list[str]
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Any]


class Experiment(ABC):
    """One of the paper's comparisons. Each is a dataclass, so vary one with `replace`."""

    @abstractmethod
    def quick(self) -> Self:
        """Return a version that takes under a minute: a check of the tools, not of the paper."""

    @abstractmethod
    def run(self, **options: Any) -> xr.Dataset:
        """Run every cell. The `options`, such as ``store`` and ``workers``, go to `sweep`."""

    @abstractmethod
    def report(self, runs: xr.Dataset) -> Report:
        """Set the runs beside the published figures."""

    def reproduce(self, out: Path, **options: Any) -> tuple[xr.Dataset, Report]:
        """Run what the folder `out` does not yet hold, and write the runs and the report there."""
        runs = self.run(store=out / "store", **options)
        if not (runs["status"] == "ok").any():
            raise InputError(f"No run finished. {max(runs['error'].values.flat)}")
        report = self.report(runs)
        with atomic_path(out / "runs.nc") as scratch:
            runs.to_netcdf(scratch, engine="h5netcdf")
        # A name with no suffix is written in every format.
        for name, frame in report.tables.items():
            for suffix in [""] if "." in name else [".md", ".csv", ".tex"]:
                write_table(frame, out / f"{name}{suffix}")
        for name, figure in report.figures.items():
            for suffix in ".png", ".pdf":
                save_figure(figure, out / f"{name}{suffix}")
        return runs, report
