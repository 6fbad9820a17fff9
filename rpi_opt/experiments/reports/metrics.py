"""Scores of learning curves, and their statistics over seeds."""

from collections.abc import Collection, Mapping

import numpy as np
import xarray as xr
from scipy import special

from rpi_opt.arrays import check_number
from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.outputs import FAILED, NOT_RUN

Metrics = str | Collection[str] | Mapping[str, str | xr.DataArray]
"""Names of variables, or by title either a name or an array computed from the runs."""


def _along(curves: xr.DataArray, dim: str | None) -> str:
    """The dimension that a curve runs along: the last, where a sweep puts it, unless given."""
    chosen = str(curves.dims[-1]) if dim is None and curves.dims else dim
    if chosen is None or chosen == "seed" or chosen not in curves.dims:
        raise InputError(f"Name the curves' dimension of steps; they have {curves.dims}.")
    return chosen


def terminal_return(
    curves: xr.DataArray, dim: str | None = None, *, last_fraction: float = 0.0
) -> xr.DataArray:
    """Return the last value of each of the ``(..., steps)`` curves, or its mean over their end.

    The mean is over the `last_fraction` of the steps, without the point where that begins. The
    steps are the last dimension unless `dim` names another. A NaN among the points gives NaN.

    Examples
    --------
    >>> curve = xr.DataArray([0.0, 1, 2, 4, 8], coords={"step": [0, 10, 20, 30, 40]})
    >>> float(terminal_return(curve)), float(terminal_return(curve, last_fraction=0.5))
    (8.0, 6.0)
    """
    check_number(last_fraction, "last_fraction", 0, 1)
    dim = _along(curves, dim)
    steps = curves[dim].values
    used = steps[-1] - steps < last_fraction * (steps[-1] - steps[0])
    used[-1] = True
    score = curves.isel({dim: used}).mean(dim, skipna=False)
    return score.assign_attrs(long_name=f"Terminal {title_of(curves).lower()}")


def auc(curves: xr.DataArray, dim: str | None = None) -> xr.DataArray:
    """Return the area under each curve, by the trapezoid rule. Steps are as in `terminal_return`.

    Examples
    --------
    >>> float(auc(xr.DataArray([0.0, 2, 2], coords={"step": [0, 10, 20]})))
    30.0
    """
    dim = _along(curves, dim)
    area = curves.assign_coords({dim: curves[dim]}).integrate(dim)
    return area.assign_attrs(long_name=f"AUC of {title_of(curves).lower()}")


def summarize(
    runs: xr.Dataset, values: str | xr.DataArray, *, confidence: float = 0.95
) -> xr.Dataset:
    """Return statistics over seeds. One failed run makes its cell's statistics NaN.

    `values` names one of the runs' variables, or is a ``(..., seed, ...)`` array computed from
    them. The Dataset has ``mean``, ``std`` (of the sample), the Student t interval ``low`` to
    ``high``, ``count`` (seeds that were run) and ``failed`` (those of them that raised).

    Examples
    --------
    >>> from rpi_opt.experiments import sweep
    >>> runs = sweep(lambda seed: {"score": seed}, {}, seeds=5)
    >>> summary = summarize(runs, "score")
    >>> [round(float(summary[name]), 2) for name in ("mean", "low", "high")]
    [2.0, 0.04, 3.96]
    """
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, not {confidence}.")
    status, data = xr.align(variable(runs, "status"), variable(runs, values))
    ran = status != NOT_RUN
    count = ran.sum("seed")
    mean = data.where(ran, 0).sum("seed", skipna=False) / count.where(count > 0)
    freedom = (count - 1).where(count > 1)
    std = (((data - mean) ** 2).where(ran, 0).sum("seed", skipna=False) / freedom) ** 0.5
    margin = special.stdtrit(freedom, (1 + confidence) / 2) * std / np.sqrt(freedom + 1)
    statistics = {"mean": mean, "std": std, "low": mean - margin, "high": mean + margin}
    failed = (status == FAILED).sum("seed")
    return xr.Dataset({**statistics, "count": count, "failed": failed})


def variable(runs: xr.Dataset, values: str | xr.DataArray) -> xr.DataArray:
    """Return `values`, looked up in `runs` if it is a name. A study gets one seed."""
    if isinstance(values, str):
        if values not in runs:
            raise InputError(f"The runs have no {values!r}; they have {', '.join(map(str, runs))}.")
        values = runs[values]
    return values if "seed" in runs.dims else values.expand_dims("seed")


def title_of(values: xr.DataArray) -> str:
    """Return what to call `values`: its ``long_name``, which says if it is a cost, or its name."""
    name = str(values.name or "value").replace("_", " ")
    return str(values.attrs.get("long_name", name[0].upper() + name[1:]))


def titled(runs: xr.Dataset, metrics: Metrics) -> dict[str, str | xr.DataArray]:
    """Return `metrics` by title."""
    if isinstance(metrics, Mapping):
        return dict(metrics)
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    titles = [title_of(variable(runs, name)) for name in names]
    distinct = len(set(titles)) == len(titles)
    return dict(zip(titles if distinct else names, names, strict=True))
