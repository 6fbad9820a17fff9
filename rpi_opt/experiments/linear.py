"""The experiments with linear features: Table I's inventory problem, and the chain walk."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from rpi_opt import features, mdps
from rpi_opt.arrays import check_count
from rpi_opt.atomic import atomic_path
from rpi_opt.errors import InputError
from rpi_opt.experiments.comparison import compare
from rpi_opt.experiments.figures import densities, learning_curves, save_figure
from rpi_opt.experiments.metrics import auc
from rpi_opt.experiments.store import make_folder
from rpi_opt.experiments.tables import table, write_table
from rpi_opt.results import Result
from rpi_opt.solvers.baselines import ampi_q, approximate_lp, lspi, trpo
from rpi_opt.solvers.exact import solve
from rpi_opt.solvers.rpi.entry import conservative_rpi, rpi

RPI, AMPI_Q, TRPO = "RPI", "AMPI-Q", "TRPO"
GROWN, MEAN, CONSERVATIVE = "RPI, grown", "RPI, mean-monotone", "Conservative RPI"
PLAIN_TRPO, LSPI, ALP = "TRPO, uniform critic", "LSPI", "Approximate LP"
TERMINAL, AUC_THOUSANDS = "Terminal return", "AUC (×10³)"

_DIMENSIONS = (50, 75, 100, 125, 250, 500)
# Eshwar et al., Table I: the mean and the standard deviation of 100 runs at each d.
_TABLE_I = {
    (RPI, TERMINAL): "845.2±62.3 892.2±38.2 927.7±28.0 945.5±23.7 998.3±15.7 1017.5±10.1",
    (RPI, AUC_THOUSANDS): "15.7±1.1 16.6±0.7 17.3±0.5 17.6±0.47 18.7±0.3 19.10±0.2",
    (AMPI_Q, TERMINAL): "664.9±117.4 665.3±128.3 696.4±103.1 686.5±123.7 754.1±125.5 845.4±105.8",
    (AMPI_Q, AUC_THOUSANDS): "12.9±1.6 13.2±1.9 13.8±1.7 13.7±1.8 14.8±2.0 16.0±1.8",
    (TRPO, TERMINAL): "680.6±107.3 702.8±98.0 724.4±85.5 727.4±104.0 816.5±59.8 872.3±82.5",
    (TRPO, AUC_THOUSANDS): "12.8±1.9 13.2±1.8 13.6±1.6 13.9±1.6 15.3±1.4 16.5±1.5",
}
_QUICK_SEEDS, _QUICK_COLUMNS = 5, 3
_COSTLY_SEEDS = 25


@dataclass(frozen=True, eq=False)
class Experiment:
    """A model, with the algorithms and features to compare on it. Vary one with `replace`.

    Examples
    --------
    >>> small = replace(inventory_experiment().quick(), algorithms={RPI: rpi}, seeds=2)
    >>> small.scores(small.run()).columns.tolist()
    ['algorithm', 'metric', 'd = 50', 'd = 75', 'd = 100']
    """

    mdp: mdps.FiniteMDP
    algorithms: Mapping[str, Callable[..., Result]]
    features: Mapping[Any, Any]
    column: str
    """What the labels of `features` are called."""
    digits: int
    """The decimal places of a return."""
    auc: tuple[str, float]
    """The title of the area under the curve, and its unit."""
    ylim: tuple[float, float]
    """The returns that figures show. First estimates can lie far below them."""
    seeds: int = 100
    costly: tuple[tuple[str, Any], ...] = ()
    """The algorithms and features that get no more than 25 seeds."""
    published: Mapping[tuple[str, str], Mapping[object, str]] = field(default_factory=dict)

    def quick(self) -> "Experiment":
        """Return a version with a few seeds and the first sets of features, which takes seconds."""
        first = dict(list(self.features.items())[:_QUICK_COLUMNS])
        return replace(self, features=first, seeds=_QUICK_SEEDS)

    def optimum(self) -> float:
        """Return the optimal value, from the model's initial distribution."""
        return float(self.mdp.pairs.initial @ solve(self.mdp).values.values)

    def run(self, **options: Any) -> xr.Dataset:
        """Run every cell. The `options`, such as ``store`` and ``workers``, go to `sweep`."""
        count = check_count(self.seeds, "seeds")

        def seeds(algorithm: str, features: Any) -> int:
            return min(count, _COSTLY_SEEDS) if (algorithm, features) in self.costly else count

        runs = compare(self.mdp, self.algorithms, self.features, seeds, **options)
        if "true_return" not in runs:
            raise InputError(f"No run finished. {max(runs['error'].values.flat)}")
        return runs.rename(features=self.column)

    def scores(self, runs: xr.Dataset) -> pd.DataFrame:
        """Tabulate terminal return and AUC, beside any published figures."""
        title, unit = self.auc
        metrics = {TERMINAL: runs["terminal_return"], title: auc(runs["true_return"]) / unit}
        digits = {TERMINAL: self.digits, title: 2}
        return self._table(runs, metrics, digits=digits, published=self.published)

    def certificates(self, runs: xr.Dataset) -> pd.DataFrame:
        """Tabulate the certified bounds, and how far estimates rose above the truth."""
        metrics = {"Certified lower": "lower", "Certified upper": "upper", "Overshoot": "overshoot"}
        return self._table(runs, metrics, digits=self.digits)

    def growth(self, runs: xr.Dataset) -> pd.DataFrame:
        """Tabulate what growing features certified, and what it spent."""
        metrics = {"Certified lower": "lower", "Features grown": "grown"}
        metrics |= {"Model sweeps": "sweeps", "Iterations": "iterations"}
        frame = self._table(runs, metrics, digits={"Certified lower": self.digits})
        return frame[frame["algorithm"] == GROWN]

    def _table(self, runs: xr.Dataset, metrics: Mapping[str, Any], **options: Any) -> pd.DataFrame:
        return table(runs, metrics, rows="algorithm", columns=self.column, **options)

    def write(self, runs: xr.Dataset, folder: str | os.PathLike[str]) -> None:
        """Write ``runs.nc``, the three tables in three formats, and the figures as PNG and PDF."""
        out = make_folder(folder)
        with atomic_path(out / "runs.nc") as scratch:
            runs.to_netcdf(scratch, engine="h5netcdf")
        tables = {"table": self.scores, "certificates": self.certificates, "growth": self.growth}
        for name, build in tables.items():
            frame = build(runs)
            for suffix in ("md", "csv", "tex"):
                write_table(frame, out / f"{name}.{suffix}")
        for name, figure in self.figures(runs).items():
            for suffix in ("png", "pdf"):
                save_figure(figure, out / f"{name}.{suffix}")

    def figures(self, runs: xr.Dataset) -> dict[str, Any]:
        """Draw the paper's ``curves`` and ``densities``, and the curves of RPI's ``variants``."""
        layout: dict[str, Any] = {"hue": "algorithm", "panels": self.column}
        layout["optimum"] = self.optimum()
        curves = partial(learning_curves, estimate="estimate", ylim=self.ylim, **layout)
        drawings = {
            "curves": ((RPI, AMPI_Q, TRPO), curves, "true_return"),
            "densities": ((RPI, AMPI_Q, TRPO), partial(densities, **layout), "terminal_return"),
            "variants": ((RPI, GROWN, MEAN, CONSERVATIVE), curves, "true_return"),
        }
        return {
            name: draw(runs, values, show=shown)
            for name, (wanted, draw, values) in drawings.items()
            if (shown := [algorithm for algorithm in wanted if algorithm in self.algorithms])
        }


def notes(runs: xr.Dataset) -> list[str]:
    """Return a line for each algorithm with runs that a solver failure or divergence cut short."""
    short = runs["stop_reason"].isin(["solver_failure", "diverged"])
    counts = short.sum(set(short.dims) - {"algorithm"})
    return [
        f"{name}: {count} runs were cut short, and count with their last iterate. See stop_reason."
        for name, count in zip(counts["algorithm"].values, counts.values, strict=True)
        if count
    ]


def _algorithms(gap: float, max_grown: int, tuned: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The rows of a table. `tuned` holds the winners of benchmarks/tune_baselines.py."""
    solvers: dict[str, Callable[..., Result]] = {RPI: rpi, AMPI_Q: ampi_q, TRPO: trpo}
    solvers |= {PLAIN_TRPO: partial(trpo, critic="uniform"), LSPI: lspi, ALP: approximate_lp}
    return {
        **{name: partial(solver, **tuned.get(name, {})) for name, solver in solvers.items()},
        MEAN: partial(rpi, monotone="mean"),
        CONSERVATIVE: conservative_rpi,
        # Growth runs to its own end, which may lie past the last point of the curves.
        GROWN: partial(rpi, gap=gap, max_grown=max_grown, jumps=False, max_iterations=1000),
    }


def inventory_experiment() -> Experiment:
    """Return the experiment of Table I and Figures 1 and 2, with further rows.

    >>> list(inventory_experiment().features)
    [50, 75, 100, 125, 250, 500]
    """
    tuned: dict[str, dict[str, Any]] = {
        AMPI_Q: {"depth": 10},
        TRPO: {"critic": "compatible", "max_kl": 1.0, "damping": 1e-4, "cg_iterations": 30},
        PLAIN_TRPO: {"max_kl": 3.0, "damping": 0.1, "cg_iterations": 10},
        LSPI: {"ridge": 0.1},
        ALP: {"objective": "states"},
    }
    return Experiment(
        mdps.inventory(),
        _algorithms(gap=1.0, max_grown=10, tuned=tuned),
        {d: partial(features.random, count=d) for d in _DIMENSIONS},
        column="d",
        digits=1,
        auc=(AUC_THOUSANDS, 1e3),
        ylim=(400, 1100),
        costly=((ALP, 500), (CONSERVATIVE, 500), (GROWN, 500)),
        published={
            row: dict(zip(_DIMENSIONS, (c.replace("±", " ± ") for c in text.split()), strict=True))
            for row, text in _TABLE_I.items()
        },
    )


def chain_experiment() -> Experiment:
    """Return the same comparison on the 50-state chain walk.

    >>> round(chain_experiment().optimum(), 3)
    2.619
    """
    mdp = mdps.chain_walk()
    tuned: dict[str, dict[str, Any]] = {
        AMPI_Q: {"depth": 2},
        TRPO: {"critic": "compatible", "max_kl": 3.0, "damping": 0.01, "cg_iterations": 30},
        PLAIN_TRPO: {"max_kl": 3.0, "damping": 0.01, "cg_iterations": 10},
        LSPI: {"ridge": 0.001},
        ALP: {"objective": "pairs"},
    }
    return Experiment(
        mdp,
        _algorithms(gap=0.004, max_grown=50, tuned=tuned),
        {
            "90 random": partial(features.random, count=90),
            "20 Gaussian": features.radial_basis(mdp, 10),
        },
        column="features",
        digits=3,
        auc=("AUC", 1.0),
        ylim=(-0.1, 3.0),
    )
