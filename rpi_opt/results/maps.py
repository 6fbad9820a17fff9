"""Heat maps of a policy and its values, for states with two or more coordinates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rpi_opt.arrays import Floats, Ints
from rpi_opt.results.drawing import PLAIN, name_ticks, new_figure
from rpi_opt.results.layout import Scale, is_numeric, short, slices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# More levels than this share cells, as a cell would be under a pixel wide.
MAX_CELLS = 250
MAX_PANELS = 4
# Up to this many actions can be told apart by colour, and are named on their regions.
FEW_ACTIONS = 20
BORDER: dict[str, Any] = {"color": "0.2", "linewidth": 0.6}


def draw_maps(scales: list[Scale], actions: Scale, values: Floats, value_name: str) -> Figure:
    """The policy and the values over the first two coordinates, in panels for the others.

    Every array has an entry for each point. The place of an action is -1 where there is none.
    """
    (down, across), panels = scales[:2], slices(scales, MAX_PANELS)
    figure = new_figure(*((9.0, 4.0) if len(panels) == 1 else (1.6 + 2.6 * len(panels), 5.6)))
    shape = (1, 2) if len(panels) == 1 else (2, len(panels))
    policy_axes, value_axes = figure.subplots(*shape, sharex=True, sharey=True).reshape(2, -1)
    shown = np.concatenate(list(panels.values()))
    used = np.unique(actions.place[shown][actions.place[shown] >= 0])
    names, finite = actions.levels[used], values[shown][np.isfinite(values[shown])]
    colours = {"cmap": _palette(names), "vmin": -0.5, "vmax": max(len(used), 1) - 0.5}
    limits = {"vmin": finite.min(), "vmax": finite.max()} if finite.size else {}
    for (title, points), top, bottom in zip(panels.items(), policy_axes, value_axes, strict=True):
        acting = points[actions.place[points] >= 0]
        policy = _cells(down, across, acting, used.searchsorted(actions.place[acting]))
        policy_map = _heat(top, down, across, policy, title or "Policy", **colours)
        if len(used) <= FEW_ACTIONS:
            _outline(top, policy, [len(down.levels), len(across.levels)], names)
        heights = _cells(down, across, points, values[points])
        value_map = _heat(bottom, down, across, heights, title or value_name, **limits)
    bar = figure.colorbar(policy_map, ax=policy_axes, label="Action", aspect=25)
    name_ticks(bar.ax.yaxis, names, FEW_ACTIONS)
    figure.colorbar(value_map, ax=value_axes, label=value_name, aspect=25)
    return figure


def _cells(down: Scale, across: Scale, points: Ints, values: Floats) -> Floats:
    """A grid that holds one point's value in each cell, and NaN where there is none."""
    sizes = [min(len(scale.levels), MAX_CELLS) for scale in (down, across)]
    grid = np.full(sizes, np.nan)
    places = (
        s.place[points] * n // len(s.levels) for s, n in zip((down, across), sizes, strict=True)
    )
    grid[tuple(places)] = values
    return grid


def _heat(axes: Axes, down: Scale, across: Scale, grid: Floats, title: str, **style: Any) -> Any:
    extent = (-0.5, len(across.levels) - 0.5, -0.5, len(down.levels) - 0.5)
    image = axes.imshow(
        grid, origin="lower", extent=extent, aspect="auto", interpolation="nearest", **style
    )
    for axis, scale in (axes.xaxis, across), (axes.yaxis, down):
        name_ticks(axis, scale.levels, 9)
        axis.set_label_text(short(scale.name), **PLAIN)
    axes.yaxis.set_inverted(down.name == "row")
    axes.set_title(title.replace(", ", "\n"), fontsize="medium", **PLAIN)
    axes.label_outer()
    return image


def _palette(actions: Any) -> Any:
    """A colour for each action: shades for quantities, diverging from 0, and else distinct hues."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    if len(actions) > 1 and is_numeric(actions):
        sizes = np.array(actions, dtype=float)
        if sizes.min() < 0 < sizes.max():
            return ListedColormap(colormaps["RdBu_r"](0.5 + 0.35 * sizes / np.abs(sizes).max()))
        return ListedColormap(colormaps["YlGnBu"](np.linspace(0.05, 0.65, len(sizes))))
    if len(actions) > FEW_ACTIONS:
        return colormaps["turbo"].resampled(len(actions))
    hues = colormaps["Set2" if len(actions) <= 8 else "tab20"]
    return ListedColormap(hues(np.arange(max(len(actions), 1))))


def _outline(axes: Axes, policy: Floats, counts: list[int], names: Any) -> None:
    """Draw the borders between actions, and write each numeric action inside its region."""
    height, width = np.divide(counts, policy.shape)
    filled = np.nan_to_num(policy, nan=-1)
    y, x = np.nonzero(np.diff(filled, axis=1))
    axes.vlines((x + 1) * width - 0.5, y * height - 0.5, (y + 1) * height - 0.5, **BORDER)
    y, x = np.nonzero(np.diff(filled, axis=0))
    axes.hlines((y + 1) * height - 0.5, x * width - 0.5, (x + 1) * width - 0.5, **BORDER)
    for position, name in enumerate(map(short, names) if is_numeric(names) else ()):
        if len(name) <= 3 and len(cells := np.argwhere(policy == position)) > policy.size / 400:
            y, x = cells[np.abs(cells - cells.mean(axis=0)).sum(axis=1).argmin()] + 0.5
            axes.text(
                x * width - 0.5, y * height - 0.5, name, ha="center", va="center", size=8, **PLAIN
            )
