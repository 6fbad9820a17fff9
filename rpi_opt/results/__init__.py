"""The record of a run, its pictures and its file format."""

from rpi_opt.results.records import Certificate, Result, Solution

__all__ = ["Certificate", "Result", "Solution"]
