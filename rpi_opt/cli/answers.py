"""An answer as the command line prints it."""

import decimal
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rpi_opt.results import Result, Solution

# A table of more rows than this shows only its first and last END_ROWS.
MAX_ROWS, END_ROWS = 64, 10
DIGITS = 9
# Bounds are rounded outwards, so that what is printed is still true.
ROUNDING = {"at least": decimal.ROUND_FLOOR, "at most": decimal.ROUND_CEILING}


def print_answer(answer: Any) -> None:
    """Print each state's action, value and certified interval, and then the summary."""
    console = Console(highlight=False)

    def text(label: Any) -> Text:
        # Neither markup nor a control code in a label may act on the terminal.
        shown = str(label) if str(label).isprintable() else repr(label)
        return Text(shown.encode(console.encoding, "backslashreplace").decode(console.encoding))

    if listed := isinstance(answer, Solution | Result):
        frame = answer.to_frame()
        count, labels = len(frame), list(frame).index("action")
        if count > MAX_ROWS:  # with a horizon, the decisions that are due now come first
            frame = frame[: answer.mdp.n_states]
        gap = len(frame) > MAX_ROWS
        frame = frame.iloc[[*range(END_ROWS), *range(-END_ROWS, 0)]] if gap else frame
        names = {"value": _kind(answer), "lower": "at least", "upper": "at most"}
        numbers = [names.get(name, name) for name in frame.columns[labels + 1 :]]
        table = Table(
            *(Column(text(name), overflow="fold") for name in frame.columns[: labels + 1]),
            *(Column(name, justify="right", no_wrap=True) for name in numbers),
            box=None,
            pad_edge=False,
        )
        for position, row in enumerate(frame.itertuples(index=False)):
            action = "(terminal)" if row[labels] is None else row[labels]
            figures = map(_rounded, row[labels + 1 :], numbers)
            table.add_row(*map(text, [*row[:labels], action]), *figures)
            if gap and position == END_ROWS - 1:
                table.add_row("...")
        console.print(table)
        if left := count - len(frame):
            unit = "states" if count == answer.mdp.n_states else "rows"
            console.print(f"{left:,} more {unit}: --json or --out FILE.csv has all.")
        console.print()
    for line in (answer.summary() if listed else repr(answer)).splitlines():
        console.print(text(line), soft_wrap=True)


def _kind(answer: Solution | Result) -> str:
    if isinstance(answer, Result):
        return "estimate"
    if answer.criterion == "average":
        return "cost a step" if answer.mdp.minimise else "gain"
    return "cost" if answer.mdp.minimise else "value"


def _rounded(value: float, column: str) -> str:
    context = decimal.Context(DIGITS, ROUNDING.get(column, decimal.ROUND_HALF_EVEN))
    return f"{float(context.create_decimal_from_float(float(value))) + 0.0:.{DIGITS}g}"
