"""A factored result in print, as a table, as JSON and as a picture."""

from __future__ import annotations

import json
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from rpi_opt.results.drawing import BAND, BLUE, ORANGE, finish, new_figure
from rpi_opt.results.factored.records import FactoredResult
from rpi_opt.results.records import draw, report, show_policy, summarise, tabulate
from rpi_opt.results.summaries import captioned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

show_policy.register(FactoredResult, lambda result: repr(result.policy))
tabulate.register(FactoredResult, lambda result: result.policy.to_frame())


@summarise.register(FactoredResult)
def summary(result: FactoredResult) -> str:
    last, groups = result.history.isel(iteration=-1), Counter(map(len, result.features))
    wider = "".join(f", and {groups[k]} over {k} parts" for k in sorted(groups) if k > 1)
    if result.mdp.minimise:
        lower, upper = "no policy costs less than", "this policy costs at most"
    else:
        lower, upper = "this policy earns at least", "no policy earns more than"
    interval = f"{last.simulated_lower:.6g} to {last.simulated_upper:.6g}"
    rows = {
        "stopped": f"at iteration {result.iterations}: {result.message}",
        "features": f"a table for each part{wider}",
        "floor": f"{lower} {last.lower:.6g}",
        "simulated": f"{last.simulated:.6g}, with a 95% interval from {interval}",
        "ceiling": f"{upper} {last.upper:.6g}",
    }
    if np.isnan(last.simulated):
        del rows["simulated"]
    return captioned(f"{result.algorithm} on {result.mdp}", rows)


@report.register(FactoredResult)
def as_json(result: FactoredResult) -> str:
    last = json.loads(result.history.to_dataframe().iloc[-1].to_json(double_precision=15))
    last |= {"lower": result.certificate.mean_lower, "upper": result.certificate.mean_upper}
    run = {name: getattr(result, name) for name in ("algorithm", "stop_reason", "iterations")}
    ranking = {"budget": result.mdp.budget, "ranking": result.to_frame().to_dict("records")}
    return json.dumps(run | last | ranking, default=str)


@draw.register(FactoredResult)
def plot_bounds(result: FactoredResult) -> Figure:
    """The floor, simulated mean and ceiling by iteration. The start's bounds may run off it."""
    figure, history, steps = new_figure(7.0, 4.0), result.history, result.history.iteration.values
    axes = figure.subplots()
    axes.fill_between(steps, history.lower, history.upper, **BAND)
    axes.plot(steps, history.lower, "^-", color=BLUE, label="Floor")
    ends = np.abs([history.simulated_lower, history.simulated_upper] - history.simulated.values)
    axes.errorbar(steps, history.simulated, ends, fmt="o-", color=ORANGE, label="Simulated")
    axes.plot(steps, history.upper, "v-.", color="0.15", label="Ceiling")
    low, high = history.lower.values[1:], history.upper.values[1:]
    if result.iterations and (margin := 0.3 * (high[0] - low[0])) > np.nanmax(ends, initial=0.0):
        axes.set_ylim(low[0] - margin, high[0] + margin)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlabel="Iteration", ylabel="Mean cost" if result.mdp.minimise else "Mean return")
    return finish(figure, axes)
