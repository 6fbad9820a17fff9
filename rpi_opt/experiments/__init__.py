"""Sweeps over algorithms, settings and seeds, and their metrics, tables and figures."""

from rpi_opt.experiments.comparison import compare
from rpi_opt.experiments.figures import densities, learning_curves, plot_against, save_figure
from rpi_opt.experiments.metrics import auc, summarize, terminal_return
from rpi_opt.experiments.runner import SweepWarning, sweep
from rpi_opt.experiments.tables import table, to_csv, to_latex, to_markdown, write_table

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
