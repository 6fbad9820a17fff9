"""An answer as the command line shows it: a table for people, and JSON or CSV for programs."""

import decimal
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rpi_opt.atomic import atomic_path
from rpi_opt.mdps.formats.frames import write_frame
from rpi_opt.results import Result, Solution

JSON_VERSION = 1
# A table of more states than this shows only its first and last END_ROWS.
MAX_ROWS, END_ROWS = 64, 10
DIGITS = 9


def print_table(answer: Solution | Result) -> None:
    """Print each state's action, value and certified interval, and then the summary."""
    console = Console(highlight=False)

    def text(label: Any) -> Text:
        # Neither markup nor a control code in a label may act on the terminal.
        shown = str(label) if str(label).isprintable() else repr(label)
        return Text(shown.encode(console.encoding, "backslashreplace").decode(console.encoding))

    mdp, columns = answer.mdp, _numbers(answer)
    kind = "estimate" if isinstance(answer, Result) else "cost" if mdp.minimise else "value"
    table = Table(
        *(Column(name, overflow="fold") for name in ("state", "action")),
        *(Column(name, justify="right", no_wrap=True) for name in (kind, "at least", "at most")),
        box=None,
        pad_edge=False,
    )
    count, policy = mdp.n_states, answer.policy.values
    short = count > MAX_ROWS
    roundings = decimal.ROUND_HALF_EVEN, decimal.ROUND_FLOOR, decimal.ROUND_CEILING
    for state in [*range(END_ROWS), *range(count - END_ROWS, count)] if short else range(count):
        action = "(terminal)" if mdp.pairs.terminal[state] else policy[state]
        numbers = map(_rounded, (column[state] for column in columns.values()), roundings)
        table.add_row(text(mdp.states[state]), text(action), *numbers)
        if short and state == END_ROWS - 1:
            table.add_row("...")
    console.print(table)
    if short:
        console.print(f"{count - 2 * END_ROWS:,} more states: --json or --out FILE.csv has all.")
    for line in ["", *repr(answer).splitlines()]:
        console.print(text(line), soft_wrap=True)


def as_json(answer: Solution | Result) -> str:
    """One object, whose `policy`, `values`, `lower` and `upper` are keyed by state."""
    mdp = answer.mdp
    keys = list(map(str, mdp.states))
    if len(set(keys)) < len(keys):  # such as 1 and "1"
        keys = list(map(repr, mdp.states))
    report: dict[str, Any] = {
        "format_version": JSON_VERSION,
        "discount": mdp.discount,
        "minimise": mdp.minimise,
        "method": answer.method if isinstance(answer, Solution) else answer.algorithm,
        "iterations": answer.iterations,
        "gap": _plain(answer.certificate.gap),
    }
    if isinstance(answer, Solution):
        report["error_bound"] = _plain(answer.error_bound)
    else:
        report["stop_reason"] = answer.stop_reason
    report["terminal"] = [keys[state] for state in np.flatnonzero(mdp.pairs.terminal)]
    for name, column in {"policy": answer.policy.values, **_numbers(answer)}.items():
        report[name] = dict(zip(keys, map(_plain, column.tolist()), strict=True))
    return json.dumps(report, default=str)


def save(answer: Solution | Result, path: Path) -> None:
    """Write the whole answer as .nc, its report as .json, or its table as .csv."""
    mdp, suffix = answer.mdp, path.suffix.lower()
    if suffix == ".nc":
        answer.save(path)
    elif suffix == ".json":
        with atomic_path(path) as scratch:
            scratch.write_text(as_json(answer) + "\n", encoding="utf-8")
    else:
        actions = np.where(mdp.pairs.terminal, None, answer.policy.values)
        columns = [mdp.states, actions, *_numbers(answer).values()]
        names = ["state", "action", "value", "lower", "upper"]
        write_frame(pd.DataFrame(dict(zip(names, columns, strict=True))), path)


def _numbers(answer: Solution | Result) -> dict[str, Any]:
    bounds = answer.certificate
    return {
        "values": answer.values.values,
        "lower": bounds.lower.values,
        "upper": bounds.upper.values,
    }


def _rounded(value: float, rounding: str) -> str:
    """Bounds are rounded outwards, so that what is printed is still true."""
    digits = decimal.Context(DIGITS, rounding).create_decimal_from_float(float(value))
    return f"{float(digits) + 0.0:.{DIGITS}g}"


def _plain(value: Any) -> Any:
    """JSON has no infinity, and no NumPy scalars."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
