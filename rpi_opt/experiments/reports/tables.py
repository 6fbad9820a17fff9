"""Tables of scores over seeds, as Markdown, CSV and LaTeX."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.reports.metrics import Metrics, summarize, titled

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "³": r"$^3$",
    "⁶": r"$^6$",
}
# A negative score starts like a formula, but holds nothing that a spreadsheet could call.
_SCORE = re.compile(r"-[\d.]+( ± [\d.]+)?( \(n=\d+\))?")


def table(
    runs: xr.Dataset,
    metrics: Metrics,
    *,
    rows: str,
    columns: str | None = None,
    digits: int | Mapping[str, int] = 1,
    spread: str = "std",
    counts: bool = False,
    published: Mapping[tuple[str, str], Mapping[object, str]] | None = None,
) -> pd.DataFrame:
    """Tabulate scores as the text "mean ± spread" over seeds, or say how many runs failed.

    `metrics` are names of the runs' variables, or by title either a name or an array over the seeds
    and the settings `rows` and `columns`. `digits` may be by title too. `spread` is "std", or "ci"
    for the half-width of the 95% interval. A cell with fewer seeds than others says how many, and
    with `counts` all do. `published` figures, as ``{(row, title): {column: text}}``, follow ours.

    Examples
    --------
    >>> from rpi_opt.experiments import sweep
    >>> runs = sweep(lambda size, seed: {"score": size + seed}, {"size": [1, 2]}, seeds=3)
    >>> print(to_markdown(table(runs, {"Score": "score"}, rows="size")))
    | size | metric | value     |
    | ---- | ------ | --------- |
    | 1    | Score  | 2.0 ± 1.0 |
    | 2    | Score  | 3.0 ± 1.0 |
    """
    if spread not in ("std", "ci"):
        raise InputError(f"spread must be 'std' or 'ci', not {spread!r}.")
    summaries = {title: summarize(runs, values) for title, values in titled(runs, metrics).items()}
    dims = [rows] if columns is None else [rows, columns]
    for title, summary in summaries.items():
        if set(summary.dims) != set(dims):
            raise InputError(
                f"{title!r} varies over {list(summary.dims)} and the table over {dims}. "
                "Select or reduce the others first."
            )

    usual = None if counts else max(int(each["count"].max()) for each in summaries.values())
    across = [None] if columns is None else runs[columns].values.tolist()
    lines = []
    for label in runs[rows].values.tolist():
        for title, summary in summaries.items():
            places = digits.get(title, 1) if isinstance(digits, Mapping) else digits
            cells = [summary.sel(dict(zip(dims, (label, at), strict=False))) for at in across]
            lines.append([label, title, *(_cell(c, places, spread, usual) for c in cells)])
            if theirs := (published or {}).get((label, title)):
                lines.append([label, f"{title}, published", *(theirs.get(c, "") for c in across)])
    headers = ["value" if columns is None else f"{columns} = {at}" for at in across]
    return pd.DataFrame(lines, columns=[rows, "metric", *headers]).astype(str)


def _cell(summary: xr.Dataset, digits: int, spread: str, usual_count: int | None) -> str:
    mean, count, failed = float(summary["mean"]), int(summary["count"]), int(summary["failed"])
    if count == 0:
        return "not run"
    if failed:
        return f"{failed} of {count} failed"
    if np.isnan(mean):
        return "n/a"
    width = float(summary["std"]) if spread == "std" else float(summary["high"]) - mean
    text = f"{mean:z.{digits}f}" + (f" ± {width:.{digits}f}" if count > 1 else "")
    return text if count == usual_count else f"{text} (n={count})"


def _lines(frame: pd.DataFrame) -> list[list[str]]:
    """The header and the rows, each cell as one line of text."""
    rows = [frame.columns, *frame.itertuples(index=False)]
    return [[" ".join(str(cell).split()) for cell in row] for row in rows]


def to_markdown(frame: pd.DataFrame) -> str:
    """Return the table in Markdown, with every cell shown as plain text. See `table`."""
    header, *body = (
        [re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell) for cell in row] for row in _lines(frame)
    )
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rows = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def to_csv(frame: pd.DataFrame) -> str:
    """Return the table as CSV. A cell that a spreadsheet would run gets a leading apostrophe."""
    rows = [
        [f"'{c}" if c.startswith(tuple("=+-@")) and not _SCORE.fullmatch(c) else c for c in row]
        for row in _lines(frame)
    ]
    return pd.DataFrame(rows).to_csv(index=False, header=False, lineterminator="\n").rstrip("\n")


def to_latex(frame: pd.DataFrame) -> str:
    """Return the table as a LaTeX ``tabular`` for the booktabs package, with its text escaped."""
    escapes = str.maketrans(_LATEX)
    header, *body = (
        " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in _lines(frame)
    )
    opening = [r"\begin{tabular}{" + "l" * frame.shape[1] + "}", r"\toprule", header, r"\midrule"]
    return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}"])


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the table in the format that the suffix of `path` names: .md, .csv or .tex."""
    formats = {".md": to_markdown, ".csv": to_csv, ".tex": to_latex}
    suffix = Path(path).suffix.lower()
    if suffix not in formats:
        raise InputError(f"Cannot write a table to {path}: use one of {', '.join(formats)}.")
    with atomic_path(path) as scratch:
        scratch.write_text(formats[suffix](frame) + "\n", encoding="utf-8")
