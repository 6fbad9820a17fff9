"""The experiments with linear features: Table I's inventory problem, and the chain walk."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import xarray as xr

from rpi_opt import features, mdps
from rpi_opt.arrays import check_count
from rpi_opt.experiments.comparison import compare
from rpi_opt.experiments.paper.experiment import Experiment, Report
from rpi_opt.experiments.paper.published import AUC_E3, TABLE_I, TERMINAL, Cells, cells
from rpi_opt.experiments.reports.figures import densities, learning_curves
from rpi_opt.experiments.reports.metrics import auc
from rpi_opt.experiments.reports.tables import table, to_markdown
from rpi_opt.results import Result
from rpi_opt.solvers.baselines import ampi_q, approximate_lp, lspi, trpo
from rpi_opt.solvers.exact import solve
from rpi_opt.solvers.rpi.entry import conservative_rpi, rpi

RPI, AMPI_Q, TRPO = "RPI", "AMPI-Q", "TRPO"
GROWN, MEAN, CONSERVATIVE = "RPI, grown", "RPI, mean-monotone", "Conservative RPI"
UNIFORM_TRPO, LSPI, ALP = "TRPO, uniform critic", "LSPI", "Approximate LP"


@dataclass(frozen=True, eq=False)
class ModelBased(Experiment):
    """A model, with the algorithms and features to compare on it."""

    mdp: mdps.FiniteMDP
    algorithms: Mapping[str, Callable[..., Result]]
    features: Mapping[Any, Any]
    column: str  # what the labels of `features` are called
    digits: int  # the decimal places of a return
    auc: tuple[str, float]  # the title of the area under the curve, and its unit
    seeds: int = 100
    most_seeds: Mapping[tuple[str, Any], int] = field(default_factory=dict)  # in slow cells
    published: Cells | None = None

    def quick(self) -> Self:
        return replace(self, features=dict(list(self.features.items())[:3]), seeds=5)

    def run(self, **options: Any) -> xr.Dataset:
        count = check_count(self.seeds, "seeds")

        def seeds(algorithm: str, features: Any) -> int:
            return min(count, self.most_seeds.get((algorithm, features), count))

        runs = compare(self.mdp, self.algorithms, self.features, seeds, **options)
        return runs.rename(features=self.column)

    def report(self, runs: xr.Dataset) -> Report:
        tabulate = partial(table, runs, rows="algorithm", columns=self.column)
        area, unit = self.auc
        scores = {TERMINAL: "terminal_return", area: auc(runs["true_return"]) / unit}
        bounds = {"Certified lower": "lower", "Certified upper": "upper", "Overshoot": "overshoot"}
        spent = {"Features grown": "grown", "Model sweeps": "sweeps", "Iterations": "iterations"}
        digits = {area: 2} | dict.fromkeys([TERMINAL, *bounds], self.digits)
        growth = tabulate({"Certified lower": "lower", **spent}, digits=digits)
        tables = {
            "table": tabulate(scores, digits=digits, published=self.published),
            "certificates": tabulate(bounds, digits=digits),
            "growth": growth[growth["algorithm"] == GROWN],
        }

        optimum = float(self.mdp.pairs.initial @ solve(self.mdp).values.values)
        layout: dict[str, Any] = {"hue": "algorithm", "panels": self.column, "optimum": optimum}
        curves = partial(learning_curves, runs, "true_return", estimate="estimate")
        drawings: dict[str, tuple[Any, list[str]]] = {
            "curves": (curves, [RPI, AMPI_Q, TRPO]),
            "densities": (partial(densities, runs, "terminal_return"), [RPI, AMPI_Q, TRPO]),
            "variants": (curves, [RPI, GROWN, MEAN, CONSERVATIVE]),
        }
        figures = {
            name: draw(show=shown, **layout)
            for name, (draw, wanted) in drawings.items()
            if (shown := [algorithm for algorithm in wanted if algorithm in self.algorithms])
        }

        paragraphs = [
            f"Mean ± standard deviation over {self.seeds} seeds. "
            f"The optimum is {optimum:.{self.digits}f}.",
            to_markdown(tables["table"]),
            to_markdown(tables["growth"]),
        ]
        cut_short = runs["stop_reason"].isin(["solver_failure", "diverged"])
        paragraphs += [
            f"{name}: {count} runs were cut short, and count with their last iterate. "
            "See stop_reason."
            for name in self.algorithms
            if (count := int(cut_short.sel(algorithm=name).sum()))
        ]
        return Report(paragraphs, tables, figures)


def _variants(gap: float, max_grown: int) -> dict[str, Any]:
    # Growth runs to its own end, which may lie past the last point of the curves.
    grown = partial(rpi, gap=gap, max_grown=max_grown, jumps=False, max_iterations=1000)
    return {MEAN: partial(rpi, monotone="mean"), CONSERVATIVE: conservative_rpi, GROWN: grown}


# In both experiments, the baselines' settings are the winners of benchmarks/tune_baselines.py.
def inventory() -> ModelBased:
    """Return the experiment of Table I and Figures 1 and 2, with further rows."""
    algorithms: dict[str, Any] = {
        RPI: rpi,
        AMPI_Q: partial(ampi_q, depth=10),
        TRPO: partial(trpo, critic="compatible", max_kl=1.0, damping=1e-4, cg_iterations=30),
        UNIFORM_TRPO: partial(trpo, critic="uniform", max_kl=3.0, damping=0.1, cg_iterations=10),
        LSPI: partial(lspi, ridge=0.1),
        ALP: partial(approximate_lp, objective="states"),
    }
    sets = {d: partial(features.random, count=d) for d in (50, 75, 100, 125, 250, 500)}
    return ModelBased(
        mdps.inventory(),
        algorithms | _variants(gap=1.0, max_grown=10),
        sets,
        column="d",
        digits=1,
        auc=(AUC_E3, 1e3),
        most_seeds={(name, 500): 25 for name in (ALP, CONSERVATIVE, GROWN)},
        published=cells(TABLE_I, sets),
    )


def chain() -> ModelBased:
    """Return the same comparison on the 50-state chain walk."""
    algorithms: dict[str, Any] = {
        RPI: rpi,
        AMPI_Q: partial(ampi_q, depth=2),
        TRPO: partial(trpo, critic="compatible", max_kl=3.0, damping=0.01, cg_iterations=30),
        UNIFORM_TRPO: partial(trpo, critic="uniform", max_kl=3.0, damping=0.01, cg_iterations=10),
        LSPI: partial(lspi, ridge=0.001),
        ALP: partial(approximate_lp, objective="pairs"),
    }
    algorithms |= _variants(gap=0.004, max_grown=50)
    mdp = mdps.chain_walk()
    random, smooth = partial(features.random, count=90), features.radial_basis(mdp, 10)
    sets = {"90 random": random, "20 Gaussian": smooth}
    return ModelBased(mdp, algorithms, sets, column="features", digits=3, auc=("AUC", 1.0))
