"""What an answer looks like when it is printed."""

import textwrap

import numpy as np

from rpi_opt.arrays import largest
from rpi_opt.results.records import Result, Solution, summarise

# A certificate wider than this share of its own bounds earns a pointer to `gap`.
WIDE = 0.01


def _lines(title: str, rows: dict[str, str]) -> str:
    indent = " " * 15
    filled = (
        textwrap.fill(text, 96, initial_indent=f"  {name:<13}", subsequent_indent=indent)
        for name, text in rows.items()
    )
    return "\n".join([title, *filled])


@summarise.register
def of_solution(solution: Solution) -> str:
    mdp = solution.mdp
    starts = mdp.pairs.initial > 0
    mean = mdp.pairs.initial[starts] @ np.atleast_2d(solution.values.values)[0, starts]
    rows = {
        "method": f"{solution.method}, {solution.iterations} iterations",
        "cost" if mdp.minimise else "return": f"{mean:.10g} from the initial distribution",
        "error bound": f"{solution.error_bound:.2g} in every state",
    }
    return _lines(f"Solution of {mdp}", rows)


@summarise.register
def of_result(result: Result) -> str:
    mdp, certificate, last = result.mdp, result.certificate, result.history.isel(iteration=-1)
    lower, upper = certificate.lower.values, certificate.upper.values
    features = f"{result.features.shape[1]} given"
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
        f"the policy and the optimum lie in [{mdp.pairs.initial @ lower:.6g}, "
        f"{mdp.pairs.initial @ upper:.6g}], at most {certificate.gap:.3g} apart in any state"
    )
    wide = certificate.gap > WIDE * max(largest(lower), largest(upper))
    if wide and "rpi" in result.algorithm and result.settings.get("gap") is None:
        rows["note"] = "The certificate is wide. Pass gap=... to rpi to grow features and close it."
    return _lines(f"{result.algorithm} on {mdp}", rows)
