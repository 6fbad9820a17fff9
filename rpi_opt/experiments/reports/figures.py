"""Learning curves and densities of scores, a panel for each value of a setting.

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
from rpi_opt.experiments.reports.metrics import summarize, variable
from rpi_opt.experiments.sweeps.outputs import FAILED, OK
from rpi_opt.experiments.sweeps.plan import RESERVED_NAMES
from rpi_opt.solvers.programs.tolerances import ROUNDING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, and Tol's: readers with colour blindness can tell them apart.
_COLOURS = [
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#332288",
    "#56B4E9",
    "#E69F00",
    "#44AA99",
    "#882255",
]
_PANEL_INCHES = (3.1, 2.4)
_REFERENCE_STYLE: dict[str, Any] = {"color": "0.15", "linewidth": 0.9, "linestyle": "-."}
# A sample narrower than this share of the axis would be hidden by the line at its mean.
_POINT_MASS = 1e-3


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
    ylabel: str = "Return",
    ylim: tuple[float, float] | None = None,
) -> Figure:
    """Draw mean curves over seeds, with bands of one standard deviation.

    Parameters
    ----------
    runs
        What `sweep` returned. A cell with a failed run is not drawn, and its panel says so.
    values
        The true return: a variable's name, or an array of shape ``(hue, panels, seed, steps)``.
    hue, panels
        The settings that choose the colour and the panel.
    show
        The labels of `hue` to draw. Each keeps the colour that it has when all are drawn.
    estimate
        The method's own estimate of `values`, drawn dashed.
    optimum
        A level to mark.
    xlabel, ylabel, ylim
        The axes' titles, and the range of returns shown.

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
    for axes, cell, colour in cells:
        steps, mean, std = (true.sel(cell)[name].values for name in (step, "mean", "std"))
        axes.plot(steps, mean, color=colour, linewidth=1.6)
        axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
        if estimated is not None:
            axes.plot(steps, estimated.sel(cell), color=colour, linewidth=1.2, linestyle="--")
    for axes in figure.axes:
        axes.margins(x=0)
        axes.locator_params(axis="x", nbins=5, integer=True, steps=[1, 2, 5, 10])
        if optimum is not None:
            axes.axhline(optimum, **_REFERENCE_STYLE)
        if ylim is not None:
            axes.set_ylim(ylim)
    keys = {} if estimate is None else {"True return": "-", "Estimate": "--"}
    _finish(figure, colours, hue, xlabel or step.capitalize(), ylabel, keys, optimum)
    return figure


def densities(
    runs: xr.Dataset,
    values: str | xr.DataArray,
    *,
    hue: str,
    panels: str | None = None,
    show: Collection[Any] | None = None,
    optimum: float | None = None,
    xlabel: str = "Terminal return",
) -> Figure:
    """Draw Gaussian kernel densities of a score over seeds, with a dotted line at each mean.

    Each is scaled to a peak of 1, so that a narrow one does not flatten the others.

    Parameters
    ----------
    runs, hue, panels, show, optimum, xlabel
        As for `learning_curves`.
    values
        A variable's name, or an array of shape ``(hue, panels, seed)``. Where all seeds agree,
        only the mean is drawn.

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
    narrow = _POINT_MASS * float(scores.max() - scores.min()) + ROUNDING * float(abs(scores).max())
    for axes, cell, colour in cells:
        sample = scores.sel(cell).values[runs["status"].sel(cell).values == OK]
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
    _finish(figure, colours, hue, xlabel, "Density, relative to its peak", {"Mean": ":"}, optimum)
    return figure


def plot_against(
    runs: xr.Dataset, setting: str, values: str | Collection[str] | None = None
) -> Figure:
    """Draw a study: a panel for each output, against one setting.

    Parameters
    ----------
    runs
        What `sweep` returned. A second setting chooses the colour. With seeds, points are means
        and bars one standard deviation.
    setting
        The setting that goes across.
    values
        The outputs to draw; by default, all that are one number a run.

    Examples
    --------
    >>> from rpi_opt.experiments import sweep
    >>> study = sweep(lambda price: {"sales": 9 - price}, {"price": [1, 2, 4]})
    >>> plot_against(study, "price").axes[0].lines[0].get_xydata()[:, 1]
    array([8., 7., 5.])
    """
    from matplotlib.figure import Figure

    settings = [str(dim) for dim in runs["status"].dims if dim != "seed"]
    if setting not in settings or len(settings) > 2:
        raise InputError(f"Name one of at most two settings; the runs vary {settings}.")
    hue = next((name for name in settings if name != setting), None)
    drawable = [
        str(name)
        for name, data in runs.items()
        if name not in RESERVED_NAMES and data.dims == runs["status"].dims and data.dtype == float
    ]
    names = drawable if values is None else [values] if isinstance(values, str) else list(values)
    figure = Figure(figsize=(3.1 * len(names), 3), layout="constrained")
    colours = _colours(runs, hue, None) if hue else {None: _COLOURS[0]}
    for index, name in enumerate(names):
        axes = figure.add_subplot(1, len(names), index + 1, title=_plain(name))
        for label, colour in colours.items():
            line = summarize(runs, name).sel({hue: label} if hue else {}).sortby(setting)
            axes.errorbar(line[setting], line["mean"], line["std"], color=colour, marker="o")
    figure.supxlabel(_plain(setting), fontsize=10)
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


def _panels(
    runs: xr.Dataset, hue: str, panels: str | None, colours: dict[Any, str]
) -> tuple[Figure, list[tuple[Axes, dict[str, Any], str]]]:
    """Lay out the panels, and list the cells that can be drawn with their axes and colours."""
    from matplotlib.figure import Figure

    places = [{}] if panels is None else [{panels: at} for at in runs[panels].values.tolist()]
    across = 2 if len(places) == 4 else min(len(places), 3)
    down = math.ceil(len(places) / across)
    width, height = _PANEL_INCHES
    size = (max(across, 2) * width, max(down, 1.3) * height + 0.8)
    figure = Figure(figsize=size, layout="constrained")
    cells = []
    for index, place in enumerate(places):
        first = figure.axes[0] if index else None
        axes = figure.add_subplot(down, across, index + 1, sharex=first, sharey=first)
        axes.set_title("".join(_plain(f"{k} = {v}") for k, v in place.items()), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=8.5, labelleft=index % across == 0)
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
    line_styles: dict[str, str],
    optimum: float | None,
) -> None:
    """Add the axes' titles and one legend above all panels."""
    from matplotlib.lines import Line2D

    keys = [
        (Line2D([], [], color=colour, linewidth=3), at if isinstance(at, str) else f"{hue} = {at}")
        for at, colour in colours.items()
    ]
    keys += [(Line2D([], [], color="0.4", ls=style), name) for name, style in line_styles.items()]
    if optimum is not None:
        keys.append((Line2D([], [], **_REFERENCE_STYLE), "Optimum"))
    # A key takes about this many inches: its line, and then each character.
    widest = 0.55 + 0.07 * max(len(name) for _, name in keys)
    lines = math.ceil(len(keys) / max(1, int(figure.get_figwidth() / widest)))
    figure.legend(
        [handle for handle, _ in keys],
        [_plain(name) for _, name in keys],
        loc="outside upper center",
        ncols=math.ceil(len(keys) / lines),
        frameon=False,
        fontsize=9,
    )
    figure.supxlabel(_plain(xlabel), fontsize=10)
    figure.supylabel(_plain(ylabel), fontsize=10)
