"""Checks of a finished run against the theorems. Nothing here uses the solvers' code."""

from rpi_opt.verification.entry import verify
from rpi_opt.verification.report import Check, Report

__all__ = ["Check", "Report", "verify"]
