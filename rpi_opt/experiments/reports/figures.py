"""Learning curves, densities of scores, and studies of a setting.

Figures are built without pyplot, so they need no display and leave no global state behind.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.reports.metrics import Metrics, summarize, title_of, titled, variable
from rpi_opt.experiments.sweeps.outputs import FAILED, OK

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, and Tol's: readers with colour blindness can tell them apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#332288", "#56B4E9", "#E69F00"]
_COLOURS += ["#44AA99", "#882255"]
_PANEL_INCHES = (3.1, 2.4)
_REFERENCE_STYLE: dict[str, Any] = {"color": "0.15", "linewidth": 0.9, "linestyle": "-."}


def learning_curves(
    runs: xr.Dataset,
    values: str | xr.DataArray,
    *,
    hue: str,
    panels: str | None = None,
    show: Collection[Any] | None = None,
    estimate: str | xr.DataArray | None = None,
    optimum: float | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    ylim: tuple[float, float] | None = None,
) -> Figure:
    """Draw mean curves over seeds, with bands of one standard deviation.

    Parameters
    ----------
    runs, values, estimate
        What `sweep` returned; the true return; and the method's own estimate of it, drawn dashed.
        Both are names, or arrays of shape ``(hue, panels, seed, steps)``.
    hue, panels
        The settings that choose the colour and the panel. A cell with a failed run is not drawn.
    show
        The labels of `hue` to draw. Each keeps the colour that it has when all are drawn.
    optimum
        A level to mark.
    xlabel, ylabel, ylim
        The axes' titles, and the range shown. That is by default the range of the returns, as
        first estimates can lie far from them.

    Examples
    --------
    >>> from rpi_opt.experiments import sweep
    >>> def run(rate, seed):
    ...     return {"return": ("step", rate * np.arange(5) + seed)}
    >>> figure = learning_curves(sweep(run, {"rate": [1, 2]}, seeds=3), "return", hue="rate")
    >>> len(figure.axes[0].lines)
    2
    """
    (step,) = _other_dims(variable(runs, values), hue, panels, expected=1)
    true = summarize(runs, values)
    estimated = None if estimate is None else summarize(runs, estimate)["mean"]
    colours = _colours(runs, hue, show)
    figure, cells = _panels(runs, hue, panels, colours)
    returns, last_estimates = [] if optimum is None else [optimum], []
    for axes, cell, colour in cells:
        steps, mean, std = (true.sel(cell)[name].values for name in (step, "mean", "std"))
        axes.plot(steps, mean, color=colour, linewidth=1.6)
        axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
        returns += [*mean, *(mean - std), *(mean + std)]
        if estimated is not None:
            line = estimated.sel(cell)
            axes.plot(line[step], line, color=colour, linewidth=1.2, linestyle="--")
            last_estimates += list(line.dropna(step).values[-1:])
    for axes in figure.axes:
        axes.margins(x=0)
        axes.locator_params(axis="x", nbins=5, integer=True, steps=[1, 2, 5, 10])
        axes.set_ylim(ylim or _range(returns, last_estimates))
        if optimum is not None:
            axes.axhline(optimum, **_REFERENCE_STYLE)
    keys = {} if estimate is None else {"True": "-", "Estimate": "--"}
    ylabel = ylabel or title_of(variable(runs, values))
    _finish(figure, colours, hue, xlabel or step.capitalize(), ylabel, keys, optimum)
    return figure


def _range(returns: list[float], estimates: list[float]) -> Any:
    """The returns, and those estimates that leave them a third of the axis or more."""
    if not (shown := list(filter(math.isfinite, returns))):
        return None
    low, high = min(shown), max(shown)
    width = max(high - low, 0.01 * abs(high)) or 1.0
    shown += [level for level in estimates if low - width <= level <= high + width]
    return min(shown) - 0.05 * width, max(shown) + 0.05 * width


def densities(
    runs: xr.Dataset,
    values: str | xr.DataArray,
    *,
    hue: str,
    panels: str | None = None,
    show: Collection[Any] | None = None,
    optimum: float | None = None,
    xlabel: str | None = None,
) -> Figure:
    """Draw Gaussian kernel densities of a score over seeds, with a dotted line at each mean.

    Each is scaled to a peak of 1, so that a narrow one does not flatten the others. `values` has
    shape ``(hue, panels, seed)``, and the arguments are otherwise those of `learning_curves`.

    Examples
    --------
    >>> from rpi_opt.experiments import sweep
    >>> runs = sweep(lambda rate, seed: {"score": rate * seed}, {"rate": [1, 2]}, seeds=9)
    >>> len(densities(runs, "score", hue="rate").axes)
    1
    """
    from scipy.stats import gaussian_kde

    scores = variable(runs, values)
    _other_dims(scores, hue, panels, expected=0)
    colours = _colours(runs, hue, show)
    figure, cells = _panels(runs, hue, panels, colours)
    # A narrower sample would be hidden by the line at its mean, or differs only by rounding.
    narrow = float(1e-3 * (scores.max() - scores.min()) + 1e-12 * abs(scores).max())
    scores, status = xr.align(scores, variable(runs, "status"))
    for axes, cell, colour in cells:
        sample = scores.sel(cell).values[status.sel(cell).values == OK]
        if not np.isfinite(sample).all():
            continue
        axes.axvline(sample.mean(), color=colour, linewidth=1.2, linestyle=":")
        if np.ptp(sample) > narrow:
            kernel = gaussian_kde(sample)
            tail = 3 * math.sqrt(kernel.covariance.item())
            points = np.linspace(sample.min() - tail, sample.max() + tail, 300)
            heights = kernel(points)
            heights /= heights.max()
            axes.plot(points, heights, color=colour, linewidth=1.6)
            axes.fill_between(points, heights, color=colour, alpha=0.15, linewidth=0)
    for axes in figure.axes:
        axes.set_ylim(0, 1.05)
        axes.margins(x=0.02)
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        if optimum is not None:
            axes.axvline(optimum, **_REFERENCE_STYLE)
    xlabel = xlabel or title_of(scores)
    _finish(figure, colours, hue, xlabel, "Density, relative to its peak", {"Mean": ":"}, optimum)
    return figure


def plot_against(runs: xr.Dataset, setting: str, metrics: Metrics | None = None) -> Figure:
    """Draw a study: a panel for each of the `metrics`, as in `table`, against one setting.

    By default they are all the outputs that are one number a run. A second setting chooses the
    colour. With seeds, points are means and bars one standard deviation.

    Examples
    --------
    >>> from rpi_opt.experiments import sweep
    >>> study = sweep(lambda price: {"sales": 9 - price}, {"price": [1, 2, 4]})
    >>> plot_against(study, "price").axes[0].lines[0].get_xydata()[:, 1]
    array([8., 7., 5.])
    """
    dims = runs["status"].dims
    others = [str(dim) for dim in dims if dim not in (setting, "seed")]
    if setting not in dims or len(others) > 1:
        raise InputError(f"Name one of at most two settings. The runs are over {list(dims)}.")
    numbers = [str(name) for name, x in runs.items() if x.dims == dims and x.dtype == float]
    metrics = titled(runs, metrics or [name for name in numbers if name != "cpu_seconds"])
    hue = others[0] if others else ""
    colours = _colours(runs, hue, None) if hue else {None: _COLOURS[0]}
    is_number = runs[setting].dtype.kind in "iuf" and np.isfinite(runs[setting]).all()
    at = np.sort(runs[setting].values) if is_number else runs[setting].values
    across = at if is_number else list(map(_plain, at))
    figure = _grid(list(metrics), shared=False)
    for axes, (title, values) in zip(figure.axes, metrics.items(), strict=True):
        summary = summarize(runs, values).sel({setting: at})
        if set(summary.dims) != {setting, *others}:
            raise InputError(f"{title!r} is not one number a run. Select or reduce it first.")
        for label, colour in colours.items():
            line = summary.sel({hue: label} if hue else {})
            style = "o-" if is_number else "o"
            axes.errorbar(across, line["mean"], line["std"], fmt=style, color=colour, markersize=4)
        if is_number and at[-1] >= 100 * at[0] > 0:
            axes.set_xscale("log")
        if failed := int(summary["failed"].sum()):
            axes.text(0.03, 0.03, f"{failed} failed", transform=axes.transAxes, fontsize=8)
    _finish(figure, colours if hue else {}, hue, setting, "", {}, None)
    return figure


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` in the format that the suffix of `path` names, such as .png, .pdf or .svg."""
    import matplotlib

    # Publishers refuse Type 3 fonts, which are matplotlib's default in PDF.
    with atomic_path(path) as scratch, matplotlib.rc_context({"pdf.fonttype": 42}):
        if scratch.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise InputError(f"Cannot write a figure to {path}: use .png, .pdf or .svg.")
        figure.savefig(scratch, dpi=170)


def _other_dims(data: xr.DataArray, hue: str, panels: str | None, expected: int) -> list[str]:
    known = [hue] if panels is None else [hue, panels]
    others = [str(dim) for dim in data.dims if dim not in (*known, "seed")]
    if len(others) != expected or not set(known) <= set(data.dims):
        raise InputError(
            f"The figure needs values over {known}{' and steps' * expected}, and these are over "
            f"{list(data.dims)}."
        )
    return others


def _plain(text: object) -> str:
    """Keep matplotlib from reading a label as mathematics."""
    return str(text).replace("$", r"\$")


def _colours(runs: xr.Dataset, hue: str, show: Collection[Any] | None) -> dict[Any, str]:
    colours = dict(zip(runs[hue].values.tolist(), itertools.cycle(_COLOURS)))
    if show is None:
        return colours
    if not set(show) or not set(show) <= set(colours):
        raise InputError(f"show must list some of {list(colours)}, not {show!r}.")
    return {label: colours[label] for label in show}


def _grid(titles: list[str], shared: bool) -> Figure:
    """A figure with an empty panel for each title."""
    from matplotlib.figure import Figure

    if not titles:
        raise InputError("The runs have no output that is one number a run.")
    across = 2 if len(titles) == 4 else min(len(titles), 3)
    down = math.ceil(len(titles) / across)
    width, height = _PANEL_INCHES
    size = (max(across, 2) * width, max(down, 1.3) * height + 0.8)
    figure = Figure(figsize=size, layout="constrained")
    for index, title in enumerate(titles):
        first = figure.axes[0] if index and shared else None
        axes = figure.add_subplot(down, across, index + 1, sharex=first, sharey=first)
        axes.set_title(_plain(title), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=8.5, labelleft=not shared or index % across == 0)
    return figure


def _panels(
    runs: xr.Dataset, hue: str, panels: str | None, colours: dict[Any, str]
) -> tuple[Figure, list[tuple[Axes, dict[str, Any], str]]]:
    """Lay out the panels, and list the cells that can be drawn with their axes and colours."""
    places = [{}] if panels is None else [{panels: at} for at in runs[panels].values.tolist()]
    figure = _grid(["".join(f"{k} = {v}" for k, v in at.items()) for at in places], shared=True)
    cells = []
    for axes, place in zip(figure.axes, places, strict=True):
        notes = []
        for label, colour in colours.items():
            status = runs["status"].sel({**place, hue: label}).values
            if failed := np.count_nonzero(status == FAILED):
                notes.append(_plain(f"{label}: {failed} failed"))
            elif (status == OK).any():
                cells.append((axes, {**place, hue: label}, colour))
        if notes:
            axes.text(0.03, 0.03, "\n".join(notes), transform=axes.transAxes, fontsize=8)
    return figure, cells


def _finish(
    figure: Figure,
    colours: dict[Any, str],
    hue: str,
    xlabel: str,
    ylabel: str,
    line_styles: dict[str, Any],
    optimum: float | None,
) -> None:
    """Add the axes' titles and one legend above all panels."""
    from matplotlib.lines import Line2D

    figure.supxlabel(_plain(xlabel), fontsize=10)
    figure.supylabel(_plain(ylabel), fontsize=10)
    names = [at if isinstance(at, str) else f"{hue} = {at}" for at in colours] + list(line_styles)
    keys = [Line2D([], [], color=colour, linewidth=3) for colour in colours.values()]
    keys += [Line2D([], [], color="0.4", linestyle=style) for style in line_styles.values()]
    if optimum is not None:
        names, keys = [*names, "Optimum"], [*keys, Line2D([], [], **_REFERENCE_STYLE)]
    if not keys:
        return
    # A key takes about this many inches: its line, and then each character.
    fit = max(1, int(figure.get_figwidth() / (0.55 + 0.07 * max(map(len, names)))))
    columns = math.ceil(len(keys) / math.ceil(len(keys) / fit))
    style: dict[str, Any] = {"loc": "outside upper center", "frameon": False, "fontsize": 9}
    # The names go in afterwards, as matplotlib 3.9 would drop those that start with "_".
    legend = figure.legend(keys, [" "] * len(keys), ncols=columns, **style)
    for text, name in zip(legend.texts, names, strict=True):
        text.set_text(_plain(name))
