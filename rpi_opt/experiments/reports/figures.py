"""Learning curves, densities of scores, and studies of a setting.

Figures are built without pyplot, so they need no display and leave no global state behind.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.reports.metrics import Metrics, summarize, title_of, titled, variable
from rpi_opt.experiments.sweeps.outputs import OK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, and Tol's: readers with colour blindness can tell them apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#332288", "#56B4E9", "#E69F00"]
_COLOURS += ["#44AA99", "#882255"]
# The lines that are not a label's own curve, by their names in the legend.
_STYLES: dict[str, Any] = {"True": "-", "Estimate": "--", "Mean": ":", "Optimum": "-."}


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

    `values` and the method's own `estimate` of them, drawn dashed, are names or arrays of shape
    ``(hue, panels, seed, steps)``. The settings `hue` and `panels` choose the colour and the panel.
    `show` lists the labels of `hue` to draw, and `optimum` is a level to mark. `ylim` is by default
    the range of the returns, as first estimates can lie far from them.

    Examples
    --------
    >>> from rpi_opt.experiments import sweep
    >>> def run(rate, seed):
    ...     return {"return": ("step", rate * np.arange(5) + seed)}
    >>> figure = learning_curves(sweep(run, {"rate": [1, 2]}, seeds=3), "return", hue="rate")
    >>> len(figure.axes[0].lines)
    2
    """
    chart = _Chart.by_setting(runs, values, hue, panels, show, over_steps=True)
    true = summarize(runs, values)
    (step,) = set(true.dims) - {hue, panels}
    estimated = None if estimate is None else summarize(runs, estimate)["mean"]
    returns, last_estimates = [] if optimum is None else [optimum], []
    for axes, cell, colour in chart.cells(true):
        steps, mean, std = (true.sel(cell)[name].values for name in (step, "mean", "std"))
        axes.plot(steps, mean, color=colour)
        axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
        returns += [*mean, *(mean - std), *(mean + std)]
        if estimated is not None:
            line = estimated.sel(cell)
            axes.plot(line[step], line, "--", color=colour, linewidth=1.2)
            last_estimates += list(line.dropna(step).values[-1:])
    for axes in chart.figure.axes:
        axes.margins(x=0)
        axes.locator_params(axis="x", integer=True)
        axes.set_ylim(ylim or _range(returns, last_estimates))
    ylabel = ylabel or title_of(variable(runs, values))
    keys = [] if estimate is None else ["True", "Estimate"]
    return chart.finish(xlabel or str(step).capitalize(), ylabel, keys, "axhline", optimum)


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

    chart = _Chart.by_setting(runs, values, hue, panels, show, over_steps=False)
    scores, status = xr.align(variable(runs, values), variable(runs, "status"))
    # A narrower sample would be hidden by the line at its mean, or differs only by rounding.
    narrow = float(1e-3 * (scores.max() - scores.min()) + 1e-12 * abs(scores).max())
    for axes, cell, colour in chart.cells(summarize(runs, values)):
        sample = scores.sel(cell).values[status.sel(cell).values == OK]
        axes.axvline(sample.mean(), color=colour, linewidth=1.2, linestyle=":")
        if np.ptp(sample) > narrow:
            kernel = gaussian_kde(sample)
            tail = 3 * math.sqrt(kernel.covariance.item())
            points = np.linspace(sample.min() - tail, sample.max() + tail, 300)
            heights = kernel(points) / kernel(points).max()
            axes.plot(points, heights, color=colour)
            axes.fill_between(points, heights, color=colour, alpha=0.15, linewidth=0)
    chart.figure.axes[0].set_ylim(0, 1.05)
    ylabel = "Density, relative to its peak"
    return chart.finish(xlabel or title_of(scores), ylabel, ["Mean"], "axvline", optimum)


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
    if not metrics:
        raise InputError("The runs have no output that is one number a run.")
    is_number = runs[setting].dtype.kind in "iuf" and np.isfinite(runs[setting]).all()
    at = np.sort(runs[setting].values) if is_number else runs[setting].values
    across, style = (at, "o-") if is_number else (list(map(_plain, at)), "o")
    chart = _Chart(runs, next(iter(others), None), {title: {} for title in metrics}, shared=False)
    for title, values in metrics.items():
        summary = summarize(runs, values).sel({setting: at})
        if set(summary.dims) != {setting, *others}:
            raise InputError(f"{title!r} is not one number a run. Select or reduce it first.")
        for axes, cell, colour in chart.cells(summary, [title]):
            line = summary.sel(cell)
            axes.errorbar(across, line["mean"], line["std"], fmt=style, color=colour, markersize=4)
            if is_number and at[-1] >= 100 * at[0] > 0:
                axes.set_xscale("log")
    return chart.finish(setting, "", [])


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` in the format that the suffix of `path` names, such as .png, .pdf or .svg."""
    import matplotlib

    # Publishers refuse Type 3 fonts, which are matplotlib's default in PDF.
    with atomic_path(path) as scratch, matplotlib.rc_context({"pdf.fonttype": 42}):
        if scratch.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise InputError(f"Cannot write a figure to {path}: use .png, .pdf or .svg.")
        figure.savefig(scratch, dpi=170)


def _plain(text: object) -> str:
    """Keep matplotlib from reading a label as mathematics."""
    return str(text).replace("$", r"\$")


class _Chart:
    """A panel for each title, which selects some of the runs, and a colour for each of `hue`."""

    def __init__(self, runs: xr.Dataset, hue: Any, places: dict[str, Any], shared: bool) -> None:
        from matplotlib.figure import Figure

        labels = [None] if hue is None else runs[hue].values.tolist()
        self.hue, self.colours = hue, dict(zip(labels, itertools.cycle(_COLOURS)))
        across = 2 if len(places) == 4 else min(len(places), 3)
        down = math.ceil(len(places) / across)
        inches = (3.1 * max(across, 2), 2.4 * max(down, 1.3) + 0.8)
        self.figure, self.panels = Figure(figsize=inches, layout="constrained"), {}
        for index, (title, place) in enumerate(places.items()):
            first = self.figure.axes[0] if index and shared else None
            axes = self.figure.add_subplot(down, across, index + 1, sharex=first, sharey=first)
            axes.set_title(_plain(title), fontsize=10)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(color="0.92", linewidth=0.6)
            axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
            axes.tick_params(labelsize=8.5, labelleft=not shared or index % across == 0)
            self.panels[title] = axes, place

    @classmethod
    def by_setting(
        cls, runs: xr.Dataset, values: Any, hue: str, panels: Any, show: Any, over_steps: bool
    ) -> _Chart:
        """A panel for each label of `panels`. Those in `show` keep the colours that all would."""
        dims, known = list(variable(runs, values).dims), [hue, *filter(None, [panels]), "seed"]
        if not set(known) <= set(dims) or len(dims) != len(known) + over_steps:
            wanted = f"{known}{' and steps' * over_steps}"
            raise InputError(f"The figure needs values over {wanted}, and these are over {dims}.")
        labels = runs[panels].values.tolist() if panels else []
        places = {f"{panels} = {at}": {panels: at} for at in labels}
        chart = cls(runs, hue, places or {"": {}}, shared=True)
        if show is not None:
            if not set(show) or not set(show) <= chart.colours.keys():
                raise InputError(f"show must list some of {list(chart.colours)}, not {show!r}.")
            chart.colours = {label: chart.colours[label] for label in show}
        return chart

    def cells(self, summary: xr.Dataset, titles: Any = None) -> Iterator[tuple[Any, Any, str]]:
        """Yield the axes, selection and colour of all that can be drawn, and note failed runs."""
        for axes, place in (self.panels[title] for title in titles or self.panels):
            notes = []
            for label, colour in self.colours.items():
                cell = place | ({} if label is None else {self.hue: label})
                if failed := int(summary["failed"].sel(cell).sum()):
                    notes.append(_plain(f"{'Runs' if label is None else label}: {failed} failed"))
                if np.isfinite(summary["mean"].sel(cell)).any():
                    yield axes, cell, colour
            if notes:
                axes.text(0.03, 0.03, "\n".join(notes), transform=axes.transAxes, fontsize=8)

    def finish(
        self, xlabel: str, ylabel: str, keys: list[str], mark: str = "", optimum: Any = None
    ) -> Figure:
        """Add the axes' titles, the optimum by the axes' method `mark`, and one legend."""
        from matplotlib.lines import Line2D

        self.figure.supxlabel(_plain(xlabel), fontsize=10)
        self.figure.supylabel(_plain(ylabel), fontsize=10)
        if optimum is not None:
            keys = [*keys, "Optimum"]
            for axes in self.figure.axes:
                getattr(axes, mark)(optimum, color="0.15", linewidth=0.9, linestyle="-.")
        if self.hue is not None:
            names = [x if isinstance(x, str) else f"{self.hue} = {x}" for x in self.colours] + keys
            lines = [Line2D([], [], color=colour, linewidth=3) for colour in self.colours.values()]
            lines += [Line2D([], [], color="0.3", linestyle=_STYLES[key]) for key in keys]
            # A key takes about this many inches: its line, and then each character.
            fit = max(1, int(self.figure.get_figwidth() / (0.55 + 0.07 * max(map(len, names)))))
            columns = math.ceil(len(names) / math.ceil(len(names) / fit))
            style: Any = {"loc": "outside upper center", "frameon": False, "fontsize": 9}
            # The names go in afterwards, as matplotlib 3.9 would drop those that start with "_".
            legend = self.figure.legend(lines, [" "] * len(lines), ncols=columns, **style)
            for text, name in zip(legend.texts, names, strict=True):
                text.set_text(_plain(name))
        return self.figure
