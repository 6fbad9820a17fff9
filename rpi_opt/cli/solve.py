"""`rpi-opt solve`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rpi_opt.errors import InputError, SolverError
from rpi_opt.progress import working

if TYPE_CHECKING:
    from rpi_opt.mdps import FiniteMDP
    from rpi_opt.results import Result

OUT_SUFFIXES = (".nc", ".csv", ".json")


def _option(help: str, metavar: str, panel: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


def solve(
    model: Annotated[
        str,
        typer.Argument(
            help="A .csv, .tsv, .npz or .nc file, a catalogue name such as inventory, or a "
            "Gymnasium id such as FrozenLake-v1.",
            show_default=False,
        ),
    ],
    discount: Annotated[
        float | None, _option("From 0 to 1. Needed unless the model has its own.", "G", "Model")
    ] = None,
    terminal: Annotated[
        list[str] | None,
        _option("A state of the file where episodes end. Repeat it for more.", "STATE", "Model"),
    ] = None,
    decimal: Annotated[
        str | None, _option("A table's decimal mark, if its numbers leave doubt.", ".|,", "Model")
    ] = None,
    features: Annotated[
        str | None, _option("Run RPI with these, such as polynomial:3+rbf:10.", "SPEC", "RPI")
    ] = None,
    gap: Annotated[
        float | None, _option("Run RPI, growing features until this is certified.", "X", "RPI")
    ] = None,
    norm: Annotated[str | None, _option("l1 (default), linf, l2 or nearest:2.", "N", "RPI")] = None,
    backend: Annotated[
        str | None, _option("auto (default), daqp, piqp, highs or cvxpy:SOLVER.", "B", "RPI")
    ] = None,
    out: Annotated[
        Path | None,
        _option(
            "Save the whole result (.nc) or every state's row (.csv, .json).", "FILE", "Output"
        ),
    ] = None,
    plot: Annotated[
        Path | None, _option("Draw the values and policy (.png, .pdf, .svg).", "FILE", "Output")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, not a table.", rich_help_panel="Output")
    ] = False,
) -> None:
    """Find a model's policy and values, with certified bounds: exactly, or by RPI."""
    import rpi_opt as ro
    from rpi_opt.cli import answers

    exact = features is None and gap is None
    if exact and (norm or backend):
        raise InputError("--norm and --backend are settings of RPI. Add --features or --gap.")
    if out is not None and out.suffix.lower() not in OUT_SUFFIXES:
        raise InputError(f"--out must end in one of {', '.join(OUT_SUFFIXES)}, not {out}.")
    for path in filter(None, (out, plot)):
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if path.resolve() == Path(model).resolve():
            raise InputError(f"Writing to {path} would replace the model. Choose another name.")

    with working(f"Reading {model}") as say:
        mdp = _load(model, discount, terminal, decimal)
        say(f"Solving {mdp}")
        answer = ro.solve(mdp) if exact else _run_rpi(mdp, features, gap, norm, backend, say)
        if out is not None:
            say(f"Writing {out}")
            answers.save(answer, out)
    if as_json:
        typer.echo(answers.as_json(answer))
    else:
        answers.print_table(answer)
    if plot is not None:
        from rpi_opt.experiments import save_figure
        from rpi_opt.results.plots import plot_values

        save_figure(plot_values(answer), plot)
    if isinstance(answer, ro.Result):
        missed = gap is not None and answer.certificate.gap > gap
        if missed or answer.stop_reason == "solver_failure":
            raise SolverError(
                f"RPI stopped at a gap of {answer.certificate.gap:.3g}: {answer.message}."
            )


def _load(
    model: str, discount: float | None, terminal: list[str] | None, decimal: str | None
) -> "FiniteMDP":
    from rpi_opt.mdps import CATALOGUE, FiniteMDP
    from rpi_opt.mdps.formats import read_mdp
    from rpi_opt.mdps.sources.tables.text_labels import read_label

    build = CATALOGUE.get(model.lower().replace("-", "_"))
    if build is None and (Path(model).suffix or Path(model).is_file()):
        ended = [read_label(state) for state in terminal] if terminal else None
        return read_mdp(model, discount, terminal=ended, decimal=decimal)
    if terminal or decimal:
        raise InputError(f"--terminal and --decimal apply to files, and {model!r} is not one.")
    if build is not None:
        return build() if discount is None else build(discount=discount)

    import gymnasium

    if model not in gymnasium.registry:
        versions = [
            name for name in gymnasium.registry if name.startswith(model.split("-")[0] + "-")
        ]
        raise InputError(
            f"{model!r} is not a file, a Gymnasium id or one of {', '.join(CATALOGUE)}."
            + (f" Did you mean {versions[-1]}?" if versions else "")
        )
    if discount is None:
        raise InputError(f"{model} has no discount of its own. Give one with --discount.")
    return FiniteMDP.from_gymnasium(model, discount)


def _run_rpi(
    mdp: "FiniteMDP",
    spec: str | None,
    gap: float | None,
    norm: str | None,
    backend: str | None,
    say: Callable[[str], None],
) -> "Result":
    import rpi_opt as ro
    from rpi_opt.solvers.rpi.listed.norms import parse_norm

    return ro.rpi(
        mdp,
        None if spec is None else ro.features.from_spec(mdp, spec),
        norm=parse_norm(norm or "l1"),
        backend=backend or "auto",
        gap=gap,
        callback=lambda row: say(f"Iteration {row['iteration']}, gap {row['gap']:.3g}"),
    )
