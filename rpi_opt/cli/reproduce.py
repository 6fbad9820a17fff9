"""`rpi-opt reproduce`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rpi_opt.errors import InputError

Name = StrEnum("Name", ["inventory", "chain", "cartpole", "pendulum"])


def _training(text: str, metavar: str, **limits: Any) -> Any:
    panel = "For cartpole and pendulum"
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, **limits)


Factor = Annotated[float | None, _training("Multiply it by this; 0.5 and 2 are usual.", "FACTOR")]


def reproduce(
    context: typer.Context,
    name: Name,
    quick: Annotated[bool, typer.Option("--quick", help="A small version, to try it.")] = False,
    out: Annotated[Path | None, typer.Option(help="The folder, if not results/NAME.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds for each cell.")] = None,
    workers: Annotated[int, typer.Option(help="Processes; -1 is one for each core.")] = -1,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask cluster.")] = None,
    widths: Annotated[str | None, _training("Such as 8,64 or 32,400-300.", "LIST")] = None,
    depth: Annotated[int | None, _training("Hidden layers for a plain width.", "N", min=1)] = None,
    algorithms: Annotated[str | None, _training("Such as rpi-dqn,dqn or td3,ppo.", "LIST")] = None,
    steps: Annotated[int | None, _training("Environment steps in each run.", "N")] = None,
    rollouts: Annotated[int | None, _training("Greedy episodes at each checkpoint.", "N")] = None,
    preset: Annotated[str | None, _training("paper (if not given), or default.", "NAME")] = None,
    reward_noise: Annotated[float | None, _training("Its standard deviation.", "SIGMA")] = None,
    gravity: Factor = None,
    cart_mass: Factor = None,
    pole_mass: Factor = None,
    merge: Annotated[Path | None, _training("An earlier seeds.csv to add.", "FILE")] = None,
) -> None:
    """Reproduce the paper's tables and figures. A stopped command resumes.

    inventory: Table I, and Figures 1 and 2.
    chain: the same methods on a chain walk.
    cartpole: Table II and Figure 3, or Table III with --depth 2.
    pendulum: Table IV and Figure 4.
    """
    from rpi_opt.experiments.paper import model_based
    from rpi_opt.experiments.paper.model_free import CARTPOLE, PENDULUM

    own = ("name", "quick", "out", "workers", "scheduler")
    chosen = {key: v for key, v in context.params.items() if v is not None and key not in own}
    if name in ("inventory", "chain"):
        experiment = getattr(model_based, name)()
        if others := sorted(chosen.keys() - {"seeds"}):
            raise InputError(f"--{others[0].replace('_', '-')} is for cartpole and pendulum.")
    else:
        depth = chosen.pop("depth", 1 if name == "cartpole" else 2)
        experiment = CARTPOLE[min(depth, 2)] if name == "cartpole" else PENDULUM
        if depth != len(experiment.networks[0]):
            deeper = tuple(network[:1] * depth for network in experiment.networks)
            experiment = replace(experiment, networks=deeper)
        if widths is not None:
            chosen["networks"] = _networks(chosen.pop("widths"), depth)
        if algorithms is not None:
            chosen["algorithms"] = tuple(map(str.strip, algorithms.lower().split(",")))
    experiment = replace(experiment.quick() if quick else experiment, **chosen)

    out = out or Path("results", name)
    try:
        runs, report = experiment.reproduce(out, workers=workers, scheduler=scheduler)
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from error
    except KeyboardInterrupt:
        typer.echo(f"Stopped. The same command resumes from {out / 'store'}.", err=True)
        raise
    where = f"Tables and figures are in {out}. Start with {out / 'curves.png'}."
    typer.echo("\n\n".join([*report.paragraphs, where]))
    if (runs["status"] == "failed").any():
        raise typer.Exit(1)


def _networks(text: str, depth: int) -> tuple[tuple[int, ...], ...]:
    listed = [item.strip().split("-") for item in text.split(",")]
    if not all(width.isdecimal() and int(width) for layers in listed for width in layers):
        raise InputError(f"--widths takes positive widths such as 8,64 or 400-300, not {text!r}.")
    return tuple(
        tuple(map(int, layers * depth if len(layers) == 1 else layers)) for layers in listed
    )
