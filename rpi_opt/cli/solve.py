"""`rpi-opt solve`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from rpi_opt.errors import InputError, SolverError
from rpi_opt.progress import working


def _option(help: str, metavar: str, panel: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


def _flag(name: str, help: str, panel: str) -> Any:
    return typer.Option(name, help=help, rich_help_panel=panel)


def solve(
    model: Annotated[
        str,
        typer.Argument(
            help="A .csv, .tsv, .xlsx, .mat, .npz or .nc file, a catalogue name such as "
            "inventory or fleet, or a Gymnasium id such as FrozenLake-v1.",
            show_default=False,
        ),
    ],
    discount: Annotated[
        float | None, _option("From 0 to 1. Needed unless the model has its own.", "G", "Goal")
    ] = None,
    criterion: Annotated[
        str | None, _option("average: the best mean for each step in the long run.", "C", "Goal")
    ] = None,
    horizon: Annotated[int | None, _option("Stop after this many steps.", "N", "Goal")] = None,
    final: Annotated[
        list[str] | None, _option("A state's worth at the horizon, if not 0.", "STATE=X", "Goal")
    ] = None,
    time_limit: Annotated[float | None, _option("Stop by then.", "SECONDS", "Goal")] = None,
    terminal: Annotated[
        list[str] | None,
        _option("Where episodes end, and its worth. Repeat it for more.", "STATE[=X]", "File"),
    ] = None,
    rewards: Annotated[
        Path | None, _option("Rewards or costs by state, pair or outcome.", "FILE", "File")
    ] = None,
    log: Annotated[bool, _flag("--log", "It holds observed transitions.", "File")] = False,
    never_left: Annotated[
        str | None, _option("What to do with states that a log never leaves.", "end|drop", "File")
    ] = None,
    sheet: Annotated[str | None, _option("A workbook's sheet.", "NAME", "File")] = None,
    decimal: Annotated[
        str | None, _option("A table's decimal mark, if its numbers leave doubt.", ".|,", "File")
    ] = None,
    features: Annotated[
        str | None, _option("Run RPI with these, such as polynomial:3+rbf:10.", "SPEC", "RPI")
    ] = None,
    state_features: Annotated[
        str | None, _option("Run RPI on state values, with these.", "SPEC", "RPI")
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
        _option("Save it all (.nc), or each state's row (.csv, .xlsx, .json).", "FILE", "Output"),
    ] = None,
    plot: Annotated[
        Path | None, _option("Draw the values and policy (.png, .pdf, .svg).", "FILE", "Output")
    ] = None,
    as_json: Annotated[bool, _flag("--json", "Print JSON, not a table.", "Output")] = False,
) -> None:
    """Find a model's policy and values, with certified bounds: exactly, or by RPI."""
    import rpi_opt as ro
    from rpi_opt.cli.answers import print_answer

    _check_outputs(out, plot, [Path(model), rewards])
    if discount is None and criterion in ("average", "total"):
        discount = 1.0
    goal = _given(criterion=criterion, horizon=horizon, final=_states(final, "--final"))
    steps = _given(features=features, state_features=state_features, gap=gap)
    of_file = _given(terminal=_states(terminal, "--terminal"), rewards=rewards, log=log or None)
    of_file |= _given(never_left=never_left, sheet=sheet, decimal=decimal)
    settings, limit = _given(norm=norm, backend=backend), _given(time_limit=time_limit)

    with working(f"Reading {model}"):
        mdp = _load(model, discount, of_file)
    answer: Any
    if not isinstance(mdp, ro.FiniteMDP):
        _refuse(goal | steps | _given(norm=norm), "a factored model")
        answer = ro.rpi(mdp, **settings, **limit)
    elif steps:
        _refuse(goal, "RPI")
        answer = _run_rpi(mdp, steps | settings | limit)
    else:
        _refuse(settings, "an exact solve. For RPI, add --features or --gap")
        if final:
            goal["final"] = mdp.labels.align(goal["final"], "--final", ["state"], 0.0)
        with working(f"Solving {mdp}"):
            answer = ro.solve(mdp, **goal, **limit)
    if out is not None:
        with working(f"Writing {out}"):
            answer.save(out)
    if as_json:
        typer.echo(answer.to_json())
    else:
        print_answer(answer)
    if plot is not None:
        from rpi_opt.experiments import save_figure
        from rpi_opt.results.plots import plot_values

        save_figure(plot_values(answer) if isinstance(mdp, ro.FiniteMDP) else answer.plot(), plot)
    if not isinstance(answer, ro.Solution):
        if answer.stop_reason == "interrupted":  # what it had found by then is printed and saved
            raise KeyboardInterrupt
        missed = gap is not None and answer.certificate.gap > gap
        if missed or answer.stop_reason == "solver_failure":
            raise SolverError(
                f"RPI stopped at a gap of {answer.certificate.gap:.3g}: {answer.message}."
            )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(options: dict[str, Any], what: str) -> None:
    if options:
        raise InputError(f"--{next(iter(options)).replace('_', '-')} does not apply to {what}.")


def _check_outputs(out: Path | None, plot: Path | None, inputs: list[Path | None]) -> None:
    """Refuse now what would fail, or do harm, after a long solve."""
    from rpi_opt.results.files import SUFFIXES

    if out is not None and out.suffix.lower() not in SUFFIXES:
        raise InputError(f"--out must end in one of {', '.join(SUFFIXES)}, not {out}.")
    for path in filter(None, (out, plot)):
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
        if path.resolve() in [source.resolve() for source in inputs if source]:
            raise InputError(f"Writing to {path} would replace the model. Choose another name.")


def _states(words: list[str] | None, flag: str) -> Any:
    """A list of the states that these words name, or from STATE=X a mapping to their values."""
    from rpi_opt.mdps.sources.tables.text_labels import read_label

    values: dict[Any, float] = {}
    for state, _, value in (word.rpartition("=") for word in words or ()):
        with suppress(ValueError):
            values |= {read_label(state): float(value)} if state else {}
    if words and not values and flag == "--terminal":
        return list(map(read_label, words))
    if words and len(values) < len(words):
        raise InputError(f"Give {flag} as STATE=X, once for each state, and not as {words}.")
    return values or None


def _load(model: str, discount: float | None, of_file: dict[str, Any]) -> Any:
    from rpi_opt.mdps import CATALOGUE, FACTORED_CATALOGUE, FiniteMDP
    from rpi_opt.mdps.formats import read_mdp

    named = {**CATALOGUE, **FACTORED_CATALOGUE}
    build = named.get(model.lower().replace("-", "_"))
    if build is None and (Path(model).suffix or Path(model).is_file()):
        return read_mdp(model, discount, **of_file)
    _refuse(of_file, f"{model!r}: such options apply to files")
    if build is not None:
        return build(**_given(discount=discount))

    import gymnasium

    if model not in gymnasium.registry:
        versions = [
            name for name in gymnasium.registry if name.startswith(model.split("-")[0] + "-")
        ]
        raise InputError(
            f"{model!r} is not a file, a Gymnasium id or one of {', '.join(named)}."
            + (f" Did you mean {versions[-1]}?" if versions else "")
        )
    if discount is None:
        raise InputError(f"{model} has no discount of its own. Give one with --discount.")
    return FiniteMDP.from_gymnasium(model, discount)


def _run_rpi(mdp: Any, options: dict[str, Any]) -> Any:
    import rpi_opt as ro
    from rpi_opt.solvers.rpi.listed.norms import parse_norm

    readers: dict[str, Callable[[str], Any]] = {
        "features": lambda spec: ro.features.from_spec(mdp, spec),
        "state_features": lambda spec: ro.features.from_spec(mdp, spec, of="states"),
        "norm": parse_norm,
    }
    options |= {name: read(options[name]) for name, read in readers.items() if name in options}
    with working(f"Solving {mdp}") as say:
        options["callback"] = lambda row: say(f"Iteration {row['iteration']}, gap {row['gap']:.3g}")
        return ro.rpi(mdp, **options)
