"""The table that `verify` returns, and the ledger that fills it."""

import textwrap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats
from rpi_opt.mdps.matching import show

PASS, FAIL, NOT_MET, NOT_CHECKED = "pass", "fail", "hypothesis not met", "not checked"

CLAIMS = (
    "membership",
    "feasibility",
    "ceiling",
    "monotonicity",
    "lower bound",
    "greedy step",
    "promised gain",
    "distance to optimum",
    "certificate",
    "exact certificate",
    "bias",
    "record",
    "stop reason",
    "tight coordinate",
    "policy iteration",
    "l1 projection",
)


@dataclass(frozen=True)
class Check:
    """The verdict on one claim, at the place where it came nearest to failing."""

    claim: str
    status: str
    """"pass", "fail", "hypothesis not met", or "not checked" if it could not be decided."""
    margin: float | None = None
    """The room that the claim has, in the units of the values. Below 0 it is broken."""
    tolerance: float | None = None
    """The claim fails if the margin is below minus this."""
    iteration: int | None = None
    place: str = ""
    """The state, and the action if there is one."""
    note: str = ""

    @property
    def where(self) -> str:
        """The iteration and the place."""
        iteration = "" if self.iteration is None else f"iteration {self.iteration}"
        return ", ".join(filter(None, [iteration, self.place]))


@dataclass(frozen=True, repr=False)
class Report:
    """A `Check` for each claim. It prints as a table, and ``report["lower bound"]`` is one row."""

    title: str
    checks: tuple[Check, ...]

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.status == FAIL)

    @property
    def passed(self) -> bool:
        """Whether no claim failed."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __getitem__(self, claim: str) -> Check:
        return {check.claim: check for check in self.checks}[claim]

    def __repr__(self) -> str:
        rows = [("claim", "worst margin", "tolerance", "where", "status")]
        for check in self.checks:
            margin = "" if check.margin is None else f"{check.margin:.3g}"
            tolerance = "" if check.tolerance is None else f"{check.tolerance:.1g}"
            rows.append((check.claim, margin, tolerance, check.where, check.status))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "{:<%d}  {:>%d}  {:>%d}  {:<%d}  {}" % tuple(widths[:4])  # noqa: UP031
        notes = [
            textwrap.fill(f"{check.claim}: {check.note}", 100, subsequent_indent="  ")
            for check in self.checks
            if check.note
        ]
        failed = ", ".join(check.claim for check in self.failures)
        verdict = f"FAILED: {failed}." if failed else "Passed: no claim failed."
        parts = [self.title, "\n".join(layout.format(*row) for row in rows), "\n".join(notes)]
        return "\n\n".join(filter(None, [*parts, verdict]))


class Ledger:
    """Keeps, for each claim, the margin that is smallest beside its own tolerance."""

    def __init__(self, mdp: Any, tolerance: float) -> None:
        """`mdp` names the places of `over`. It is None for a model that is not listed."""
        self.mdp, self.tolerance = mdp, tolerance
        self._worst: dict[str, tuple[float, Check]] = {}
        self._remarks: dict[str, tuple[str, str]] = {}

    def add(
        self,
        claim: str,
        margin: Any,
        tolerance: float,
        iteration: int | None,
        place: str = "",
        note: str = "",
    ) -> None:
        """Enter one margin. NaN fails, and `note` is shown only on a failure."""
        margin, tolerance = float(margin) + 0.0, float(tolerance)
        holds = margin >= -tolerance > -np.inf
        rank = margin / max(tolerance, 1e-300)
        rank = rank if holds or rank < 0 else -np.inf
        if claim not in self._worst or rank < self._worst[claim][0]:
            status, note = (PASS, "") if holds else (FAIL, note)
            check = Check(claim, status, margin, tolerance, iteration, place, note)
            self._worst[claim] = rank, check

    def over(
        self, claim: str, margins: Floats, tolerance: float, iteration: int | None, note: str = ""
    ) -> None:
        """Enter the least of margins over the states, over time and states, or over the pairs."""
        model = self.mdp.pairs
        live = ~model.terminal if margins.shape[-1] == model.n_states else model.live
        # The trivial 0 of a terminal state is passed over.
        least = int(np.where(live | ~(margins >= 0), margins, np.inf).argmin())
        time, entry = divmod(least, len(live))
        place = f"time {time}, " * (margins.ndim > 1) + self.place(entry, len(live))
        self.add(claim, margins.flat[least], tolerance, iteration, place, note)

    def place(self, entry: int, count: int) -> str:
        """One of `count` states or pairs. Where each state has one pair, the state says it all."""
        if count == self.mdp.n_states:
            return f"state {show(self.mdp.states[entry])}"
        return self.mdp.labels.place(entry)

    def remark(self, claim: str, status: str, note: str) -> None:
        """Say why a claim was left out, wholly or in part. A failure still counts."""
        self._remarks.setdefault(claim, (status, note))

    def report(self, title: str) -> Report:
        checks = {claim: check for claim, (_, check) in self._worst.items()}
        for claim, (status, note) in self._remarks.items():
            if claim not in checks:
                checks[claim] = Check(claim, status, note=note)
            elif checks[claim].status == PASS and status != NOT_MET:
                checks[claim] = replace(checks[claim], status=status, note=note)
        return Report(title, tuple(checks[claim] for claim in CLAIMS if claim in checks))
