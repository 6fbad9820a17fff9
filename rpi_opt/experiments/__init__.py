"""Sweeps over algorithms, settings and seeds, and their metrics, tables and figures."""

from rpi_opt.experiments.comparison import compare
from rpi_opt.experiments.reports.figures import (
    densities,
    learning_curves,
    plot_against,
    save_figure,
)
from rpi_opt.experiments.reports.metrics import auc, summarize, terminal_return
from rpi_opt.experiments.reports.tables import table, to_csv, to_latex, to_markdown, write_table
from rpi_opt.experiments.sweeps.runner import SweepWarning, sweep

__all__ = [
    "SweepWarning",
    "auc",
    "compare",
    "densities",
    "learning_curves",
    "plot_against",
    "save_figure",
    "summarize",
    "sweep",
    "table",
    "terminal_return",
    "to_csv",
    "to_latex",
    "to_markdown",
    "write_table",
]
