"""`rpi-opt reproduce cartpole` and `pendulum`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rpi_opt.cli.reproduce import Out, Quick, Scheduler, Seeds, Workers
from rpi_opt.errors import InputError

if TYPE_CHECKING:
    from rpi_opt.experiments.control import Protocol


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


Widths = Annotated[str | None, _option("Networks, such as 8,64 or 32,400-300.", "LIST")]
Depth = Annotated[int, typer.Option(help="Hidden layers for each plain width.", metavar="N", min=1)]
Algorithms = Annotated[str | None, _option("Such as rpi-dqn,dqn or rpi-ddpg,td3,ppo.", "LIST")]
Steps = Annotated[int | None, _option("Environment steps in each run.", "N")]
Preset = Annotated[str, _option("paper, or default for the robust settings.", "NAME")]
Noise = Annotated[float, _option("Standard deviation of noise on the rewards.", "SIGMA")]
Factor = Annotated[float, _option("Multiply it by this; 0.5 and 2 are usual.", "FACTOR")]
Rollouts = Annotated[int | None, _option("Greedy episodes at each checkpoint.", "N")]
Merge = Annotated[Path | None, _option("Add the cells of an earlier seeds.csv.", "FILE")]


def _command(name: str, usual_depth: int, description: str) -> Any:
    """The two commands differ only in their protocol."""

    def command(
        quick: Quick = False,
        out: Out = Path("results", name),
        widths: Widths = None,
        depth: Depth = usual_depth,
        algorithms: Algorithms = None,
        seeds: Seeds = None,
        steps: Steps = None,
        rollouts: Rollouts = None,
        preset: Preset = "paper",
        reward_noise: Noise = 0.0,
        gravity: Factor = 1.0,
        cart_mass: Factor = 1.0,
        pole_mass: Factor = 1.0,
        merge: Merge = None,
        workers: Workers = -1,
        scheduler: Scheduler = None,
    ) -> None:
        from rpi_opt.experiments.control import CARTPOLE, PENDULUM

        protocol = CARTPOLE[min(depth, 2)] if name == "cartpole" else PENDULUM
        if depth != len(protocol.networks[0]):
            protocol = replace(protocol, networks=tuple(n[:1] * depth for n in protocol.networks))
        chosen: dict[str, Any] = {
            "networks": None if widths is None else _networks(widths, depth),
            "algorithms": None if algorithms is None else tuple(_items(algorithms.lower())),
            "seeds": seeds,
            "steps": steps,
            "rollouts": rollouts,
        }
        protocol = replace(
            protocol.quick() if quick else protocol,
            preset=preset,
            reward_noise=reward_noise,
            gravity=gravity,
            cart_mass=cart_mass,
            pole_mass=pole_mass,
            **{key: value for key, value in chosen.items() if value is not None},
        )
        _reproduce(protocol, out, merge, workers, scheduler)

    command.__name__, command.__doc__ = name, description
    return command


cartpole = _command("cartpole", 1, "Table II and Figure 3, or Table III with --depth 2. Resumable.")
pendulum = _command("pendulum", 2, "Table IV and Figure 4, on InvertedPendulum. Resumable.")


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _networks(text: str, depth: int) -> tuple[tuple[int, ...], ...]:
    listed = [item.split("-") for item in _items(text)]
    if not all(width.isdecimal() and int(width) for layers in listed for width in layers):
        raise InputError(f"--widths takes positive widths such as 8,64 or 400-300, not {text!r}.")
    return tuple(
        tuple(map(int, layers * depth if len(layers) == 1 else layers)) for layers in listed
    )


def _reproduce(
    protocol: "Protocol", out: Path, merge: Path | None, workers: int, scheduler: str | None
) -> None:
    from rpi_opt.experiments import to_markdown
    from rpi_opt.experiments.control import read_scores, write_report

    earlier = None if merge is None else read_scores(merge, protocol)
    try:
        runs = protocol.run(store=out / "store", workers=workers, scheduler=scheduler)
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from error
    except KeyboardInterrupt:
        typer.echo(f"Stopped. The same command resumes from {out / 'store'}.", err=True)
        raise
    frame = write_report(protocol, runs, out, earlier)
    heading = f"{protocol.env}, {protocol.steps:,} steps: mean ± standard deviation over n seeds."
    where = f"The table, each seed's scores and the learning curves are in {out}."
    typer.echo("\n\n".join([heading, to_markdown(frame), where]))
    if (runs["status"] == "failed").any():
        raise typer.Exit(1)
