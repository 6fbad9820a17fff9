"""What the pictures share. They are built without pyplot, so they need no display."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rpi_opt.results.layout import short

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

BLUE, ORANGE = "#0072B2", "#D55E00"
BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "linewidth": 0}
# A user's text is never read as TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def name_ticks(axis: Axis, labels: pd.Index, most: int = 12) -> None:
    """Name the positions on an axis, or some of them if there are more than `most`."""
    from matplotlib.ticker import MaxNLocator

    ticks = np.arange(len(labels))
    if len(labels) > most:
        spaced = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(0, len(labels) - 1)
        ticks = np.array([int(tick) for tick in spaced if 0 <= tick < len(labels)])
    texts = [short(f"{x:.6g}" if isinstance(x, float) else x) for x in labels[ticks]]
    style = dict(PLAIN)
    inches = axis.axes.bbox.width / axis.figure.dpi
    if axis is axis.axes.xaxis and len(texts) * max(map(len, texts)) > 11 * inches:
        style |= {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(ticks, texts, **style)


def finish(figure: Figure, axes: Axes) -> Figure:
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
