"""An answer as a data frame and as JSON."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

from rpi_opt.results.layout import around, state_frame, state_order
from rpi_opt.results.records import Result, Solution, chosen_pairs, report, tabulate

JSON_VERSION = 1


@tabulate.register(Solution)
@tabulate.register(Result)
def as_frame(answer: Solution | Result) -> pd.DataFrame:
    mdp, order = answer.mdp, state_order(answer.mdp)
    actions = np.where(mdp.pairs.terminal, np.array(None), answer.policy.values)
    numbers = {"value" if name == "values" else name: n for name, n in _numbers(answer).items()}
    after = {name: array[..., order].ravel() for name, array in numbers.items()}
    chosen = pd.Series(actions[..., order].ravel(), dtype=object)
    if not mdp.pairs.terminal.any():
        chosen = chosen.astype(mdp.actions.dtype)
    times = np.arange(len(chosen)) // mdp.n_states
    before = {"time": times} if actions.ndim == 2 else {}
    return around(
        before, state_frame(mdp, np.tile(order, times[-1] + 1)), {"action": chosen} | after
    )


@report.register(Solution)
@report.register(Result)
def as_json(answer: Solution | Result) -> str:
    mdp = answer.mdp
    keys = list(map(str, mdp.states))
    if len(set(keys)) < len(keys):  # such as 1 and "1"
        keys = list(map(repr, mdp.states))
    fields: dict[str, Any] = {
        "format_version": JSON_VERSION,
        "discount": mdp.discount,
        "minimise": mdp.minimise,
        "method": answer.method if isinstance(answer, Solution) else answer.algorithm,
        "iterations": answer.iterations,
        "gap": _plain(answer.certificate.gap),
    }
    if isinstance(answer, Solution):
        fields |= {"error_bound": _plain(answer.error_bound), "criterion": answer.criterion}
        fields |= {"horizon": answer.horizon} if answer.horizon else {}
    else:
        fields["stop_reason"] = answer.stop_reason
    fields["terminal"] = [keys[state] for state in np.flatnonzero(mdp.pairs.terminal)]
    for name, array in {"policy": answer.policy.values, **_numbers(answer)}.items():
        fields[name] = dict(zip(keys, map(_plain, array.T.tolist()), strict=True))
    return json.dumps(fields, default=str)


def _numbers(answer: Solution | Result) -> dict[str, Any]:
    mdp, bounds = answer.mdp, answer.certificate
    arrays = {"values": answer.values, "lower": bounds.lower, "upper": bounds.upper}
    numbers = {name: array.values for name, array in arrays.items()}
    if isinstance(answer, Solution) and answer.bias is not None:
        numbers["bias"] = answer.bias.values
    if mdp.pair_counts is not None:
        numbers["observations"] = mdp.pair_counts[chosen_pairs(mdp, answer.policy)]
    return numbers


def _plain(value: Any) -> Any:
    """JSON has no infinity, and no NumPy scalars."""
    if isinstance(value, list):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
