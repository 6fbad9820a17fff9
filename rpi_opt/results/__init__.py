"""Answers: their records, and the summaries, pictures and files that are made from those."""

from rpi_opt.results import files, plots, summaries
from rpi_opt.results.records import Certificate, Result, Solution

# Importing the three modules registers what `save`, `plot` and printing do.
__all__ = ["Certificate", "Result", "Solution", "files", "plots", "summaries"]
