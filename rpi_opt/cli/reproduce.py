"""`rpi-opt reproduce inventory` and `chain`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rpi_opt.experiments.linear import Experiment

Quick = Annotated[bool, typer.Option("--quick", help="A small version, to try the command.")]
Out = Annotated[
    Path, typer.Option(help="The folder for tables, figures and finished runs.", metavar="DIR")
]
Seeds = Annotated[
    int | None, typer.Option(help="Seeds for each cell.", metavar="N", show_default=False)
]
Workers = Annotated[int, typer.Option(help="Processes; -1 is one for each core.", metavar="N")]
Scheduler = Annotated[
    str | None, typer.Option(help="Run on the Dask cluster at this address.", metavar="ADDRESS")
]


def inventory(
    quick: Quick = False,
    out: Out = Path("results/inventory"),
    seeds: Seeds = None,
    workers: Workers = -1,
    scheduler: Scheduler = None,
) -> None:
    """Table I and Figures 1 and 2, with RPI's variants and more baselines. It can be resumed."""
    from rpi_opt.experiments.linear import inventory_experiment

    _reproduce(inventory_experiment(), quick, out, seeds, workers, scheduler)


def chain(
    quick: Quick = False,
    out: Out = Path("results/chain"),
    seeds: Seeds = None,
    workers: Workers = -1,
    scheduler: Scheduler = None,
) -> None:
    """The same methods on the 50-state chain walk. It can be resumed."""
    from rpi_opt.experiments.linear import chain_experiment

    _reproduce(chain_experiment(), quick, out, seeds, workers, scheduler)


def _reproduce(
    experiment: "Experiment",
    quick: bool,
    out: Path,
    seeds: int | None,
    workers: int,
    scheduler: str | None,
) -> None:
    from rpi_opt.experiments import to_markdown
    from rpi_opt.experiments.linear import notes

    experiment = experiment.quick() if quick else experiment
    experiment = experiment if seeds is None else replace(experiment, seeds=seeds)
    store = out / "store"
    try:
        runs = experiment.run(store=store, workers=workers, scheduler=scheduler)
    except KeyboardInterrupt:
        typer.echo(f"Stopped. Finished runs are in {store}; the same command resumes.", err=True)
        raise
    experiment.write(runs, out)
    heading = (
        f"Mean ± standard deviation over {experiment.seeds} seeds. "
        f"The optimum is {experiment.optimum():.{experiment.digits}f}."
    )
    tables = map(to_markdown, (experiment.scores(runs), experiment.growth(runs)))
    where = f"Tables and figures are in {out}. Start with {out / 'curves.png'}."
    typer.echo("\n\n".join([heading, *tables, *notes(runs), where]))
    if (runs["status"] == "failed").any():
        raise typer.Exit(1)
