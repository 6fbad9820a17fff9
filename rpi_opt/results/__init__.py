"""Answers: their records, and the summaries, pictures and files that are made from those."""

from rpi_opt.results import exports, files, plots, summaries
from rpi_opt.results.factored import views
from rpi_opt.results.records import Certificate, Result, Solution

# Importing these modules registers what the methods of an answer do.
__all__ = ["Certificate", "Result", "Solution", "exports", "files", "plots", "summaries", "views"]
