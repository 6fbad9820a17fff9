"""The `rpi-opt` command. It parses, calls the library and prints.

Commands import the library inside their bodies, so that `--help` is instant.
"""

import io
import sys

import typer

from rpi_opt.cli import backends, reproduce, solve, verify
from rpi_opt.errors import InputError, SolverError

app = typer.Typer(
    help="Reliable Policy Iteration for finite MDPs, with certified bounds.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(solve.solve)
app.command()(verify.verify)
app.command()(backends.backends)
app.command(no_args_is_help=True)(reproduce.reproduce)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. What a user can put right is one line on standard error, and status 1."""
    # Output sent to a file on Windows is in an encoding such as cp1252, which lacks "⁶".
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="rpi-opt")
    except (InputError, SolverError, OSError, MemoryError) as error:
        print(f"Error: {' '.join(str(error).split()) or 'out of memory'}", file=sys.stderr)
        sys.exit(1)
