"""What an answer looks like when it is printed."""

import textwrap
from typing import Any

import numpy as np

from rpi_opt.arrays import Floats, Ints, largest
from rpi_opt.mdps import FiniteMDP
from rpi_opt.results.layout import Scale, grid_scales, short, slices, spaced, state_order
from rpi_opt.results.records import Result, Solution, chosen_pairs, show_policy, summarise

# A certificate wider than this share of its own bounds earns a pointer to `gap`.
WIDE = 0.01
# A policy is printed within a screen: this many characters across, and rows or entries down.
WIDTH, MAX_ROWS, MAX_ENTRIES = 96, 32, 40
LEAST_SEEN = 3


def captioned(title: str, rows: dict[str, str]) -> str:
    indent = " " * 15
    filled = (
        textwrap.fill(text, WIDTH, initial_indent=f"  {name:<13}", subsequent_indent=indent)
        for name, text in rows.items()
    )
    # A space that must not end a line was written as a no-break space.
    return "\n".join(filter(None, [title, *filled])).replace("\xa0", " ")


@summarise.register
def of_solution(solution: Solution) -> str:
    mdp, values = solution.mdp, np.atleast_2d(solution.values.values)[0]
    noun, span = "cost" if mdp.minimise else "return", ""
    if solution.criterion == "average":
        noun, span = "cost" if mdp.minimise else "reward", " a step in the long run,"
    elif solution.horizon:
        span = f" over {solution.horizon:,} steps"
    rows = {
        "method": f"{solution.method}, {solution.iterations} iterations",
        noun: f"{_mean(mdp, values):.10g}{span} from the initial distribution",
        "error bound": f"{solution.error_bound:.2g} in every state",
    }
    if (lost := np.flatnonzero(np.isinf(values))).size:
        rows["infinite"] = f"no policy stops the losses from {mdp.labels.name_states(lost)}"
    return captioned(f"Solution of {mdp}", rows | _evidence(solution))


@summarise.register
def of_result(result: Result) -> str:
    mdp, certificate, last = result.mdp, result.certificate, result.history.isel(iteration=-1)
    lower, upper = certificate.lower.values, certificate.upper.values
    kind = "" if result.state_values is None else " for states"
    features = f"{result.features.shape[1]} given{kind}"
    if result.settings.get("added_constant"):
        features += ", and a constant added"
    if result.grown_features is not None:
        features += f"; {result.grown_features.shape[1]} grown, in {int(last.sweeps)} sweeps"
    rows = {
        "stopped": f"after {result.iterations} iterations: {result.message}",
        "features": features,
    }
    if "norm" in result.settings:
        rows["norm"] = result.settings["norm"]
    rows["estimate"] = f"{float(last.estimate):.6g}"
    if not np.isnan(last.true_return):
        rows["true cost" if mdp.minimise else "true return"] = f"{float(last.true_return):.6g}"
    rows["certified"] = (
        f"the policy and the optimum lie in [{_mean(mdp, lower):.6g}, "
        f"{_mean(mdp, upper):.6g}], at most {certificate.gap:.3g} apart in any state"
    )
    wide = certificate.gap > WIDE * max(largest(lower), largest(upper))
    if wide and "rpi" in result.algorithm and result.settings.get("gap") is None:
        rows["note"] = "The certificate is wide. Pass gap=... to rpi to grow features and close it."
    return captioned(f"{result.algorithm} on {mdp}", rows | _evidence(result))


def _mean(mdp: FiniteMDP, values: Floats) -> float:
    starts = mdp.pairs.initial > 0  # the others may be infinite
    return float(mdp.pairs.initial[starts] @ values[starts])


def _evidence(answer: Solution | Result) -> dict[str, str]:
    """What a model that was estimated from a log rests on."""
    mdp, counts = answer.mdp, answer.mdp.pair_counts
    if counts is None:
        return {}
    pairs = np.unique(chosen_pairs(mdp, answer.policy)[..., ~mdp.pairs.terminal])
    fewest = pairs[np.argsort(counts[pairs], kind="stable")[:LEAST_SEEN]]
    return {
        "estimated": f"from {counts.sum():,.10g} observations. The bounds are for the estimated "
        "model, and leave out the error of that estimate",
        "least seen": "; ".join(f"{mdp.labels.place(p)} ({counts[p]:,.10g})" for p in fewest),
    }


@show_policy.register(Solution)
@show_policy.register(Result)
def of_policy(answer: Solution | Result) -> str:
    """The policy as a list, or as a grid over two coordinates, of which time may be one."""
    mdp, axes = answer.mdp, grid_scales(answer.mdp, answer.policy.shape)
    names = np.array([*map(short, mdp.actions), "."], dtype=object)
    chosen = np.where(mdp.pairs.terminal, -1, mdp.pairs.action[chosen_pairs(mdp, answer.policy)])
    if len(axes) > 1:
        return _grid(axes, names, chosen.ravel())
    order = state_order(mdp)
    order = order[chosen[order] >= 0]
    # Along a line of numbers, a run of states that act alike is one entry.
    alike = (np.diff(chosen[order]) == 0) & (mdp.states.dtype.kind in "iuf")
    firsts = np.flatnonzero(np.append(True, ~alike)[: len(order)])
    runs = zip(order[firsts[:MAX_ENTRIES]], order[np.roll(firsts, -1) - 1], strict=False)
    entries = [
        f"{short(mdp.states[a])}{f' to {mdp.states[b]}' if a != b else ''}: {names[chosen[a]]}"
        for a, b in runs
    ]
    entries += ["... to_frame() has all"] * (len(firsts) > MAX_ENTRIES)
    return captioned("", {"policy": ", ".join(entry.replace(" ", "\xa0") for entry in entries)})


def _grid(axes: list[Scale], names: Any, chosen: Ints) -> str:
    """Evenly spaced rows and columns of the policy's first plane. A terminal state is a dot."""
    (down, across), ((where, points),) = axes[:2], slices(axes, 1).items()
    rows = spaced(len(down.levels), MAX_ROWS)
    side = [short(level) for level in down.levels[rows]]
    margin = max(map(len, side)) + 4
    heads = across.levels[spaced(len(across.levels), WIDTH)]
    width = 1 + max(map(len, [*names[np.unique(chosen)], *map(short, heads)]))
    columns = spaced(len(across.levels), (WIDTH - margin) // width)
    cells = np.full((len(rows), len(columns)), "", dtype=object)
    kept = points[np.isin(down.place[points], rows) & np.isin(across.place[points], columns)]
    at = rows.searchsorted(down.place[kept]), columns.searchsorted(across.place[kept])
    cells[at] = names[chosen[kept]]
    note = f"{short(down.name)} down and {short(across.name)} across"
    note += f", at {where}" if where else ""
    note += ". to_frame() has the rest" * (len(kept) < len(chosen))
    table = zip(["", *side], [map(short, across.levels[columns]), *cells], strict=True)
    lines = (f"{name:>{margin}}" + "".join(f"{c:>{width}}" for c in row) for name, row in table)
    return "\n".join([captioned("", {"policy": note}), *map(str.rstrip, lines)])
