"""Checks of a finished run against the theorems. Nothing here uses the solvers' code."""

from rpi_opt.verification.report import Check, Report
from rpi_opt.verification.verifier import verify

__all__ = ["Check", "Report", "verify"]
