"""The sweep runner: one function over a grid of settings and seeds, in parallel and resumably."""

import copy
import json
import os
import platform
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib import metadata
from typing import Any

import joblib
import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS now, so that the thread limit reaches it)
import xarray as xr
from rich import progress as bars
from rich.console import Console
from threadpoolctl import threadpool_limits

from rpi_opt.arrays import Seeds
from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.fingerprint import fingerprint
from rpi_opt.experiments.sweeps.outputs import RESERVED_NAMES, assemble, plain_output
from rpi_opt.experiments.sweeps.plan import Grid, Unit, labelled_grid, plan_units
from rpi_opt.experiments.sweeps.store import FORMAT_VERSION, Record, Store

# The distributions whose releases can change a run's numbers.
_NUMERICAL_PACKAGES = frozenset(
    {"rpi-opt", "numpy", "scipy", "daqp", "piqp", "highspy", "cvxpy"}
    | {"gymnasium", "mujoco", "stable-baselines3", "torch"}
)


class SweepWarning(RuntimeWarning):
    """Some runs of a sweep raised an exception. The Dataset's ``error`` says which and why."""


def sweep(
    run: Callable[..., Any],
    grid: Grid,
    seeds: Seeds | Callable[..., Seeds] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    group_size: int | Callable[..., int] | None = None,
    store: str | os.PathLike[str] | None = None,
    stored_only: bool = False,
    workers: int = 1,
    scheduler: str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Call `run` for every combination of settings and every seed.

    Parameters
    ----------
    run
        Called as ``run(**settings, seed=seed)``, on its own copy of the settings and on one BLAS
        thread. It returns a Dataset, or a dict of numbers, texts and DataArrays, and must draw
        all its randomness from `seed`.
    grid
        For each setting, a list of numbers or of texts, or a dict from labels to any values
        (models, solvers, arrays). Each setting becomes a dimension.
    seeds
        A count or a list. Or a function that takes a cell's labels as keywords and returns
        either; 0 leaves the cell out. Without seeds, `run` is called once for each cell and gets
        no `seed`, and the Dataset has no such dimension.
    fixed
        Settings that every run gets.
    group_size
        If given, `run` is called as ``run(**settings, seeds=[...])`` on consecutive groups of
        this many seeds, and returns a list with one output for each. A group is stored, and
        fails, as a whole. It may be a function of the cell's labels.
    store
        A folder that keeps each finished run. A run is read back only if its function, the
        contents of its settings, its seeds and the library versions are all the same.
    stored_only
        Run nothing, and return what `store` holds so far.
    workers
        The number of processes; -1 is one for each core.
    scheduler
        The address of a Dask scheduler, whose workers are then used instead. Only this process
        touches `store`.
    progress
        Whether to show a progress bar on a terminal.

    Returns
    -------
    xarray.Dataset
        Each output over ``(*grid, "seed", *its own dimensions)``, NaN where a run gave none;
        ``status`` ("ok", "failed" or "not run"), ``error`` and ``cpu_seconds`` over
        ``(*grid, "seed")``; and the attributes ``settings`` and ``versions``, as JSON.

    Warns
    -----
    SweepWarning
        If a run raises. The others go on, and the next sweep tries it again.

    Examples
    --------
    >>> def run(width, seed):
    ...     return {"score": 10 * width + seed}
    >>> sweep(run, {"width": [1, 2]}, seeds=3)["score"].values
    array([[10., 11., 12.],
           [20., 21., 22.]])
    """
    choices, fixed = labelled_grid(grid), dict(fixed or {})
    if both := sorted(set(choices) & set(fixed)):
        raise InputError(f"{both[0]!r} is both in the grid and among the fixed settings.")
    if not isinstance(workers, int) or (workers < 1 and workers != -1):
        raise InputError(f"workers must be a positive integer, or -1 for all cores: {workers!r}.")
    if stored_only and store is None:
        raise InputError("stored_only needs a store.")
    if seeds is None and group_size is not None:
        raise InputError("group_size needs seeds.")
    keyword = None if seeds is None else "seed" if group_size is None else "seeds"
    units = plan_units(
        choices, 1 if seeds is None else seeds, 1 if group_size is None else group_size
    )
    versions = _versions()

    disk = None if store is None else Store(store)
    keys = _keys((run, sorted(fixed.items()), keyword, versions), choices, units) if disk else []
    done = {i: found for i, key in enumerate(keys) if disk and (found := disk.load(key))}

    def job(index: int) -> Any:
        unit = units[index]
        settings = fixed | {name: choices[name][label] for name, label in unit.labels.items()}
        return joblib.delayed(_execute)(index, run, settings, unit, keyword)

    missing = [index for index in range(len(units)) if index not in done]
    if missing and not stored_only:
        with (
            _progress_bar(progress) as bar,
            _finished_jobs(map(job, missing), workers, scheduler) as finished,
        ):
            task = bar.add_task("", total=sum(len(unit.seeds) for unit in units))
            bar.update(task, completed=sum(map(len, done.values())))
            for index, records in finished:
                done[index] = records
                if disk and "error" not in records[0]:
                    labels = {**units[index].labels, "seeds": units[index].seeds}
                    disk.save(keys[index], labels, records)
                bar.advance(task, len(records))

    runs = _dataset(choices, units, done)
    runs.attrs = {
        "format_version": FORMAT_VERSION,
        "settings": json.dumps(
            {"run": run, "grid": {k: list(v) for k, v in choices.items()}, "fixed": fixed},
            default=_describe,
            skipkeys=True,
        ),
        "versions": json.dumps(versions),
    }
    _warn_of_failures(units, done)
    return runs if keyword else runs.squeeze("seed", drop=True)


def _versions() -> dict[str, str]:
    found = {
        name: distribution.version
        for name in sorted(_NUMERICAL_PACKAGES)
        for distribution in metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **found}


def _describe(value: Any) -> str:
    """A name for a setting that JSON cannot hold. Its repr might hold a memory address."""
    return getattr(value, "__qualname__", type(value).__qualname__)


def _keys(common: object, choices: dict[str, dict[Any, Any]], units: list[Unit]) -> list[str]:
    """Key each unit by the values of its settings, so that labels and grids are free to change."""
    shared = fingerprint(common)
    digests = {
        (name, label): fingerprint((name, value))
        for name, values in choices.items()
        for label, value in values.items()
    }
    return [
        fingerprint((shared, sorted(digests[item] for item in unit.labels.items()), unit.seeds))
        for unit in units
    ]


def _execute(
    index: int, run: Callable[..., Any], settings: dict[str, Any], unit: Unit, keyword: str | None
) -> tuple[int, list[Record]]:
    """Run one unit, wherever joblib sends it."""
    # Sums round differently on more threads. The limit stays, as another run may share a Dask
    # worker's process; the sweep's own process gets its threads back at the end.
    threadpool_limits(1)
    # A worker process gets a copy anyway. This makes a run that alters its settings behave alike.
    run, settings = copy.deepcopy((run, settings))
    start = time.thread_time()
    try:
        if keyword == "seeds":
            outputs = run(**settings, seeds=list(unit.seeds))
            if isinstance(outputs, Mapping) or len(outputs) != len(unit.seeds):
                raise InputError("With group_size, a run must return a list: one output a seed.")
        else:
            outputs = [run(**settings, **({keyword: unit.seeds[0]} if keyword else {}))]
        taken = (*RESERVED_NAMES, *unit.labels)
        records: list[Record] = [{"output": plain_output(output, taken)} for output in outputs]
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}, line {place.lineno}"
        records = [{"error": f"{type(error).__name__}: {error} ({where})"}] * len(unit.seeds)
    seconds = (time.thread_time() - start) / len(records)
    return index, [record | {"seconds": seconds} for record in records]


@contextmanager
def _finished_jobs(
    jobs: Iterator[Any], workers: int, scheduler: str | None
) -> Iterator[Iterator[tuple[int, list[Record]]]]:
    """Yield the jobs' results as they finish. Leaving early, as on Ctrl-C, stops the rest."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        if scheduler is None:
            config = joblib.parallel_config("loky", n_jobs=workers, inner_max_num_threads=1)
        else:
            stack.enter_context(_dask_client(scheduler))
            config = joblib.parallel_config("dask", n_jobs=-1)
        stack.enter_context(config)
        # Batches would hold finished runs back from the store.
        parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1, max_nbytes=None)
        yield stack.enter_context(closing(parallel(jobs)))


def _dask_client(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A scheduler needs Dask: pip install 'rpi-opt[cluster]'.") from error
    try:
        return Client(scheduler)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error


def _progress_bar(wanted: bool) -> bars.Progress:
    console = Console(stderr=True)
    return bars.Progress(
        "Runs",
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        disable=not (wanted and (console.is_terminal or console.is_jupyter)),
    )


def _dataset(
    choices: dict[str, dict[Any, Any]], units: list[Unit], done: dict[int, list[Record]]
) -> xr.Dataset:
    axes = {name: list(values) for name, values in choices.items()}
    axes["seed"] = sorted({seed for unit in units for seed in unit.seeds})
    place = {name: {label: i for i, label in enumerate(axis)} for name, axis in axes.items()}
    records = {}
    for index, unit_records in done.items():
        cell = [place[name][label] for name, label in units[index].labels.items()]
        for seed, record in zip(units[index].seeds, unit_records, strict=True):
            records[(*cell, place["seed"][seed])] = record
    return assemble(axes, records)


def _warn_of_failures(units: list[Unit], done: dict[int, list[Record]]) -> None:
    failed = [index for index in sorted(done) if "error" in done[index][0]]
    if failed:
        first = units[failed[0]]
        where = ", ".join(f"{k}={v}" for k, v in {**first.labels, "seed": first.seeds[0]}.items())
        warnings.warn(
            f"{sum(len(done[index]) for index in failed)} of {sum(map(len, done.values()))} runs "
            f"failed. The first, at {where}: {done[failed[0]][0]['error']}",
            SweepWarning,
            stacklevel=3,
        )
