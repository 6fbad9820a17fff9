"""`rpi-opt verify`."""

from pathlib import Path
from typing import Annotated

import typer

from rpi_opt.progress import working


def verify(
    file: Annotated[Path, typer.Argument(help="A result that `solve --out` or `save` wrote.")],
    exact: Annotated[
        bool,
        typer.Option("--exact", help="Also decide the certificate in fractions (up to 64 states)."),
    ] = False,
) -> None:
    """Check a saved result against the theorems. The exit status is 1 if a claim fails."""
    from rpi_opt import verification
    from rpi_opt.results.files import read_result

    with working(f"Verifying {file}"):
        result = read_result(file)
        report = verification.verify(result.mdp, result, exact=exact)
    typer.echo(repr(report))
    if not report.passed:
        raise typer.Exit(1)
