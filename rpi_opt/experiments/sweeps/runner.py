"""The sweep runner: one function over a grid of settings and seeds, in parallel and resumably."""

import copy
import json
import os
import platform
import signal
import threading
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib import metadata
from typing import Any

import joblib
import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS now, so that the thread limit reaches it)
import xarray as xr
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from rpi_opt.arrays import Seeds
from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.inputs import Inputs, digest, watching
from rpi_opt.experiments.sweeps.outputs import FAILED, NOT_RUN, Record, assemble, plain_output
from rpi_opt.experiments.sweeps.plan import RESERVED_NAMES, Unit, labelled, plan_units
from rpi_opt.experiments.sweeps.store import Store

# The distributions whose releases can change a run's numbers.
_SOLVERS = ("rpi-opt", "numpy", "scipy", "daqp", "piqp", "highspy", "cvxpy")
_LEARNERS = ("gymnasium", "mujoco", "stable-baselines3", "torch")
# Runs may seed global generators, as Stable-Baselines3 does, and Dask's workers have threads.
_ONE_RUN_AT_A_TIME = threading.RLock()


class SweepWarning(RuntimeWarning):
    """Some runs of a sweep raised an exception, or used a file that has since been edited."""


def sweep(
    run: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]],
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
    run, fixed
        Called as ``run(**fixed, **settings, seed=seed)``. It returns a Dataset, or a dict of
        numbers, texts and DataArrays, and must draw all its randomness from `seed`.
    grid
        For each setting, a list of numbers or of texts, or a dict from labels to any values.
    seeds
        A count, a list, or a function of a cell's labels that returns either. Without them, `run`
        gets no `seed` and the Dataset has no such dimension.
    group_size
        A number, or a function of the cell's labels. `run` then takes that many ``seeds=[...]``
        and returns a list with an output for each. A group is stored, and fails, as a whole.
    store, stored_only
        A folder of finished runs, each reused while its code, settings and files are the same;
        and whether to run nothing and return those alone.
    workers, scheduler, progress
        The number of processes, -1 being one for each core, or the address of a Dask scheduler;
        and whether to show progress.

    Returns
    -------
    xarray.Dataset
        Each output over ``(*grid, "seed", *its own dimensions)``; each run's ``status`` ("ok",
        "failed" or "not run"), ``error`` and ``cpu_seconds``; and the attributes ``settings`` and
        ``versions``, as JSON. A run that raises gives NaN and a `SweepWarning`.

    Examples
    --------
    >>> def run(width, seed):
    ...     return {"score": 10 * width + seed}
    >>> sweep(run, {"width": [1, 2]}, seeds=3)["score"].values
    array([[10., 11., 12.],
           [20., 21., 22.]])
    """
    choices = {name: labelled(name, values) for name, values in grid.items()}
    fixed = dict(fixed or {})
    if both := sorted(set(choices) & set(fixed)):
        raise InputError(f"{both[0]!r} is both in the grid and among the fixed settings.")
    if not isinstance(workers, int) or (workers < 1 and workers != -1):
        raise InputError(f"workers must be a positive integer, or -1 for all cores: {workers!r}.")
    if stored_only and store is None:
        raise InputError("stored_only needs a store.")
    units = plan_units(choices, seeds, group_size)
    keyword = None if seeds is None else "seed" if group_size is None else "seeds"
    if keyword in fixed:
        raise InputError(f"A fixed setting cannot be called {keyword!r}: the sweep passes that.")
    versions = {"python": platform.python_version()} | {
        name: distribution.version
        for name in (*_SOLVERS, *_LEARNERS)
        for distribution in metadata.distributions(name=name)
    }
    disk = None if store is None else Store(store, (run, keyword, versions), fixed, choices)
    watch = None if disk is None else uuid.uuid4().hex
    done = {unit: found for unit in units if disk and (found := disk.load(unit))}

    def job(unit: Unit) -> Any:
        varied = {name: choices[name][at] for name, at in zip(choices, unit.labels, strict=True)}
        return joblib.delayed(_execute)(run, fixed, varied, unit, keyword, watch)

    if not stored_only and (missing := [unit for unit in units if unit not in done]):
        console = Console(stderr=True)
        hidden = not (progress and (console.is_terminal or console.is_jupyter))
        if disk and disk.edited and progress:
            console.out(f"Running again, since {min(disk.edited)} has changed.", highlight=False)
        with _finished_jobs(map(job, missing), workers, scheduler) as finished:
            shown = track(finished, "Runs", len(missing), console=console, disable=hidden)
            for unit, records, inputs in shown:
                done[unit] = records
                if disk and "error" not in records[0]:
                    disk.save(unit, records, inputs)
        if disk and (late := [path for path, old in disk.read if digest(path) != old]):
            message = (
                f"{min(late)} has changed since it was read, so the next sweep will repeat these "
                "runs. If it is code, they used the old version: reload it, or restart Python."
            )
            warnings.warn(message, SweepWarning, stacklevel=2)

    runs = assemble(choices, units, done)
    runs = runs if keyword else runs.squeeze("seed", drop=True)
    _warn_of_failures(runs)
    settings = {"run": run, "grid": {k: list(v) for k, v in choices.items()}, "fixed": fixed}
    # What JSON cannot hold goes by its name, since its repr might hold a memory address.
    named = json.dumps(
        settings, skipkeys=True, default=lambda x: getattr(x, "__qualname__", type(x).__qualname__)
    )
    return runs.assign_attrs(format_version=1, settings=named, versions=json.dumps(versions))


def _execute(
    run: Any, fixed: Any, varied: Any, unit: Unit, keyword: str | None, watch: str | None
) -> tuple[Unit, list[Record], Inputs]:
    """Run one unit, wherever joblib sends it."""
    # Sums round differently on more threads. The sweep's own process gets them back at the end.
    threadpool_limits(1)
    # A worker process gets a copy anyway. This makes a run that alters its settings behave alike.
    run, settings = copy.deepcopy((run, fixed | varied))
    if keyword:
        settings[keyword] = list(unit.seeds) if keyword == "seeds" else unit.seeds[0]
    start, inputs = time.thread_time(), {}
    try:
        with _ONE_RUN_AT_A_TIME, _heeding_ctrl_c(), watching(watch) as inputs:
            start = time.thread_time()
            outputs = run(**settings) if keyword == "seeds" else [run(**settings)]
        if isinstance(outputs, Mapping) or len(outputs) != len(unit.seeds):
            raise InputError("With group_size, a run must return a list: one output a seed.")
        taken = (*RESERVED_NAMES, *varied)
        records: list[Record] = [{"output": plain_output(output, taken)} for output in outputs]
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}, line {place.lineno}"
        records = [{"error": f"{type(error).__name__}: {error} ({where})"}] * len(unit.seeds)
    seconds = (time.thread_time() - start) / len(records)
    return unit, [record | {"seconds": seconds} for record in records], dict(inputs)


@contextmanager
def _heeding_ctrl_c() -> Iterator[None]:
    """Raise a Ctrl-C again if the run caught it, as `rpi` does to return its last iterate."""
    usual, pressed = signal.getsignal(signal.SIGINT), []
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def note(*arguments: Any) -> None:
        pressed.append(True)
        usual(*arguments)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            raise KeyboardInterrupt


@contextmanager
def _finished_jobs(jobs: Iterable[Any], workers: int, scheduler: str | None) -> Iterator[Any]:
    """Yield the jobs' results as they finish. Leaving early, as on Ctrl-C, stops the rest."""
    with threadpool_limits(1), ExitStack() as stack:
        if scheduler is None:
            # An initializer of its own gives a sweep new workers. Old ones would hold old code.
            fresh = {"initializer": str, "initargs": (uuid.uuid4(),), "inner_max_num_threads": 1}
            config = joblib.parallel_config("loky", n_jobs=workers, **fresh)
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

        return Client(scheduler)
    except ImportError as error:
        raise InputError("A scheduler needs Dask. In a clone: pip install '.[cluster]'") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error


def _warn_of_failures(runs: xr.Dataset) -> None:
    if failed := int((runs["status"] == FAILED).sum()):
        first = runs["error"].isel((runs["status"] == FAILED).argmax(...))
        where = ", ".join(f"{name}={at.item()}" for name, at in first.coords.items())
        tried = int((runs["status"] != NOT_RUN).sum())
        message = f"{failed} of {tried} runs failed. The first, at {where}: {first.item()}"
        warnings.warn(message, SweepWarning, stacklevel=3)
