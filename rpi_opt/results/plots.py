"""Pictures of an answer."""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np

from rpi_opt.arrays import Floats, Ints, largest
from rpi_opt.errors import InputError
from rpi_opt.results.drawing import BAND, BLUE, ORANGE, PLAIN, finish, name_ticks, new_figure
from rpi_opt.results.layout import Scale, grid_scales, short, spaced
from rpi_opt.results.maps import draw_maps
from rpi_opt.results.records import Answer, Result, Solution, chosen_pairs, draw, draw_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Up to this many points get a marker each.
_FEW = 60
# About one bin for each two pixels. More states or actions than this share bins.
_STATE_BINS, _ACTION_BINS = 400, 80
# Early values this many times the last ones, as after a barred action, run off the picture.
_FAR = 100


@singledispatch
def optimal_return(mdp: Any) -> float:
    """The optimum from the initial distribution, or NaN. `solvers` registers how to find it."""
    return np.nan


@draw.register(Solution)
@draw_values.register(Answer)
def plot_values(answer: Solution | Result) -> Figure:
    """Draw the policy and the values: along one coordinate, or as heat maps for more.

    With a horizon, time is one more coordinate. For the average criterion the values shown are
    the bias, unless the gain differs between the states.
    """
    if not isinstance(answer, Solution | Result):
        raise InputError(f"Only a Solution or a Result has values, not a {type(answer).__name__}.")
    mdp, values, notes = answer.mdp, answer.values.values, []
    name = "Cost" if mdp.minimise else "Value"
    if isinstance(answer, Solution) and answer.bias is not None:
        name = f"Average {'cost' if mdp.minimise else 'reward'}"
        if np.ptp(values) <= 2 * answer.error_bound:
            notes.append(f"{name} {values[0]:.6g} a step")
            values, name = answer.bias.values, "Bias"
    axes, actions = grid_scales(mdp, values.shape), Scale.of_labels("Action", mdp.actions)
    if len(axes) == 1:
        figure = _draw_curves(answer, axes[0], actions, values, name)
    else:
        chosen = actions.place[mdp.pairs.action[chosen_pairs(mdp, answer.policy)]]
        chosen = np.where(mdp.pairs.terminal, -1, chosen).ravel()
        unplaced = (axes[0].place[: mdp.n_states] < 0) & ~mdp.pairs.terminal
        if unplaced.any():
            notes.append(f"Not shown: {mdp.labels.name_states(np.flatnonzero(unplaced))}")
        name = name if isinstance(answer, Solution) else f"Estimated {name.lower()}"
        figure = draw_maps(axes, replace(actions, place=chosen), values.ravel(), name)
    if notes:
        figure.supxlabel(". ".join(notes), fontsize="medium", **PLAIN)
    return figure


def _draw_curves(
    answer: Solution | Result, states: Scale, actions: Scale, values: Floats, quantity: str
) -> Figure:
    """The value of each state with its certified band, and below it the policy.

    Beyond 400 states, neighbours share a bin. The picture then shows each bin's mean and range,
    and how often each action is taken there.
    """
    mdp, certificate, order = answer.mdp, answer.certificate, states.place.argsort()
    figure = new_figure(7.0, 5.2)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    edges = _bins(mdp.n_states, _STATE_BINS)
    starts, centres = edges[:-1], (edges[:-1] + edges[1:] - 1) / 2

    def band(lower: Floats, upper: Floats, **style: Any) -> None:
        ends = np.minimum.reduceat(lower[order], starts), np.maximum.reduceat(upper[order], starts)
        top.fill_between(edges - 0.5, *(np.append(e, e[-1]) for e in ends), step="post", **style)

    if quantity != "Bias":
        band(certificate.lower.values, certificate.upper.values, label="Certified band", **BAND)
    exact = isinstance(answer, Solution)
    name, colour = ("Optimum", BLUE) if exact else ("Estimate", ORANGE)
    if len(starts) < mdp.n_states:
        band(values, values, color=colour, alpha=0.35, linewidth=0, label="Range in each bin")
        name += ", mean of each bin"
    style = "o" if mdp.n_states <= _FEW else "-"
    means = np.add.reduceat(values[order], starts) / np.diff(edges)
    top.plot(centres, means, style, color=colour, markersize=4, label=name)
    top.set_ylabel(quantity)
    _draw_policy(bottom, answer, states.place, actions.place, edges)
    name_ticks(bottom.xaxis, states.levels)
    name_ticks(bottom.yaxis, actions.levels)
    bottom.set_xlabel("State" if states.name == "state" else short(states.name), **PLAIN)
    bottom.set(ylabel="Action", xlim=(-0.5, mdp.n_states - 0.5))
    return finish(figure, top)


@draw.register(Result)
def plot_run(result: Result, optimum: float | None = None) -> Figure:
    """Draw the estimate, the true return and the optimum by iteration, with the certified band.

    All are means over the initial distribution. A start or a band that lies far from the rest runs
    off the picture, so that it does not flatten it. By default the `optimum` is found by `solve`.
    """
    if not isinstance(result, Result):
        raise InputError(f"plot_run needs a Result, not a {type(result).__name__}.")
    names = "iteration", "lower", "upper", "true_return", "estimate"
    steps, lower, upper, true, estimate = (result.history[name].values for name in names)
    optimum = optimal_return(result.mdp) if optimum is None else float(optimum)
    figure, noun = new_figure(7.0, 4.0), "cost" if result.mdp.minimise else "return"
    axes = figure.subplots()
    if result.iterations:
        axes.fill_between(steps, lower, upper, label="Certified band", **BAND)
    else:
        axes.fill_between([-0.5, 0.5], lower[0], upper[0], label="Certified band", **BAND)
    style: dict[str, Any] = {"marker": "o" if len(steps) <= _FEW else "", "markersize": 4}
    if np.isfinite(true).any():
        axes.plot(steps, true, color=BLUE, label=f"True {noun}", **style)
    axes.plot(steps, estimate, color=ORANGE, linestyle="--", label="Estimate", **style)
    if np.isfinite(optimum):
        axes.axhline(optimum, color="0.15", linewidth=0.9, linestyle="-.", label="Optimum")
    later = slice(min(1, result.iterations), None)
    core = np.concatenate([true[later], estimate[later], [optimum]])
    if scale := np.nanmax(np.abs([true[-1], estimate[-1], optimum])):
        core = core[np.abs(core) <= _FAR * scale]
    _focus(axes, core, np.concatenate([lower, upper, true, estimate]))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlabel="Iteration", ylabel=f"Mean {noun}")
    return finish(figure, axes)


def _focus(axes: Axes, core: Floats, rest: Floats) -> None:
    """Show all of `core`, and as much of `rest` as leaves it a quarter of the height."""
    core, rest = core[np.isfinite(core)], rest[np.isfinite(rest)]
    reach = 1.5 * max(np.ptp(core), 0.2 * largest(core))
    shown = np.append(core, rest.clip(core.min() - reach, core.max() + reach))
    if margin := 0.04 * np.ptp(shown) * (np.ptp(shown) > 1e-9 * largest(shown)):
        axes.set_ylim(shown.min() - margin, shown.max() + margin)


def _draw_policy(axes: Axes, answer: Solution | Result, x: Ints, y: Ints, edges: Floats) -> None:
    """Shade each action by the chance that it is taken. Terminal states stay blank."""
    mdp, model = answer.mdp, answer.mdp.pairs
    if isinstance(answer, Result):
        chances = answer.pair_probabilities()
    else:
        chances = model.probabilities(mdp.read_policy(answer.policy))
    cells = _bins(mdp.n_actions, _ACTION_BINS) - 0.5, edges - 0.5
    taken = np.histogram2d(y[model.action], x[model.state], cells, weights=chances * model.live)[0]
    shares = taken / np.diff(edges)
    # The darkest cell sets the scale, or a policy spread over many actions would be invisible.
    shades = np.ma.masked_equal(shares, 0)
    mesh = axes.pcolormesh(cells[1], cells[0], shades, cmap="Blues", vmin=0, vmax=shares.max() or 1)
    mesh.set_rasterized(True)
    if not np.isin(shares, (0, 1)).all():
        axes.figure.colorbar(mesh, ax=axes, label="Share", pad=0.02, aspect=10)


def _bins(count: int, most: int) -> Ints:
    """Edges that split 0..count-1 into at most `most` runs, equal but for the last."""
    return np.append(spaced(count, most), count)
