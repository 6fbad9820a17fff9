"""The experiments of Tables II to IV: agents that learn to balance a pole."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import xarray as xr

from rpi_opt.arrays import check_count
from rpi_opt.errors import InputError
from rpi_opt.experiments.paper import published
from rpi_opt.experiments.paper.experiment import Experiment, Report
from rpi_opt.experiments.paper.scores import CELL, read_scores, score_table, seed_scores
from rpi_opt.experiments.reports.figures import learning_curves
from rpi_opt.experiments.reports.tables import to_markdown
from rpi_opt.experiments.sweeps.runner import sweep

Network = tuple[int, ...]

DISCOUNT = 0.99  # of the score, whatever an agent trains with
EVERY = 1000  # steps between evaluations


@dataclass(frozen=True)
class ModelFree(Experiment):
    """Some algorithms and networks on one task, whose noise and physics are as in `deep.Task`."""

    env: str
    algorithms: tuple[str, ...]
    networks: tuple[Network, ...]
    rollouts: int = 15
    seeds: int = 25
    steps: int = 100_000
    preset: str = "paper"
    reward_noise: float = 0.0
    gravity: float = 1.0
    cart_mass: float = 1.0
    pole_mass: float = 1.0
    merge: Path | None = None  # an earlier seeds.csv, whose rows join the table

    @property
    def conditions(self) -> dict[str, Any]:
        """Everything that must agree for two runs to stand in one table."""
        varied = ("algorithms", "networks", "seeds", "merge")
        return {name: value for name, value in vars(self).items() if name not in varied}

    def quick(self) -> Self:
        return replace(self, networks=self.networks[:2], seeds=2, steps=3000, rollouts=3)

    def run(self, **options: Any) -> xr.Dataset:
        from rpi_opt.deep import Task, settings_for
        from rpi_opt.deep.settings import check_names
        from rpi_opt.deep.stacked.trainer import check_spaces

        # Refuse what is wrong now, rather than after hours of training.
        self.earlier()
        for name in ("rollouts", "seeds", "steps"):
            check_count(getattr(self, name), name)
        if self.steps % EVERY:
            raise InputError(f"steps must be a multiple of {EVERY}, not {self.steps}.")
        task = Task(self.env, self.reward_noise, self.gravity, self.cart_mass, self.pole_mass)
        for algorithm in self.algorithms:
            check_names(algorithm, self.preset, others=["ppo"])
            if algorithm != "ppo":
                check_spaces(settings_for(algorithm, self.preset), task.make())

        def group_size(algorithm: str, network: str) -> int:
            """Stacking saves no arithmetic, so large networks go in groups that end sooner."""
            large = len(widths := networks[network]) > 1 and max(widths) >= 128
            return 1 if algorithm == "ppo" else 5 if large else 25

        networks = self._named_networks()
        grid: dict[str, Any] = {"algorithm": self.algorithms, "network": networks}
        fixed = {
            "task": task,
            "preset": self.preset,
            "steps": self.steps,
            "rollouts": self.rollouts,
        }
        return sweep(_train, grid, self.seeds, fixed=fixed, group_size=group_size, **options)

    def report(self, runs: xr.Dataset) -> Report:
        scores = pd.concat([self.earlier(), seed_scores(runs, self.conditions)])
        scores = scores.drop_duplicates(CELL, keep="last")
        frame = score_table(scores, self.algorithms, self._named_networks(), self.published())
        figure = learning_curves(
            runs,
            "return",
            hue="algorithm",
            panels="network",
            estimate="estimate",
            xlabel="Environment steps",
            ylabel="Discounted return",
            ylim=(0, 1.5 / (1 - DISCOUNT)),  # a step pays at most 1, but estimates run far higher
        )
        heading = f"{self.env}, {self.steps:,} steps: mean ± standard deviation over n seeds."
        tables = {"table": frame, "seeds.csv": scores.astype(object).fillna("")}
        return Report([heading, to_markdown(frame)], tables, {"curves": figure})

    def earlier(self) -> pd.DataFrame | None:
        """Return the rows of `merge` that belong in this table."""
        depths = set(map(len, self.networks))
        return None if self.merge is None else read_scores(self.merge, self.conditions, depths)

    def published(self) -> published.Cells:
        """Return the paper's figures for these conditions, if it has any."""
        figures: published.Cells = {}
        for paper, table in _PUBLISHED:
            # Fewer rollouts measure the same thing, with a little more noise.
            if replace(paper, rollouts=self.rollouts).conditions == self.conditions:
                for row, cells in published.cells(table, paper._named_networks()).items():
                    figures.setdefault(row, {}).update(cells)
        return figures

    def _named_networks(self) -> dict[str, Network]:
        return {"-".join(map(str, network)): network for network in self.networks}


def _train(
    algorithm: str,
    network: Network,
    task: Any,
    preset: str,
    steps: int,
    rollouts: int,
    seeds: list[int],
) -> list[xr.Dataset]:
    from rpi_opt import deep
    from rpi_opt.deep.stacked import train_seeds
    from rpi_opt.deep.stacked.trainer import one_thread

    if algorithm != "ppo":
        settings = deep.settings_for(algorithm, preset, net_arch=network)
        histories = train_seeds(task, settings, seeds, steps, EVERY, rollouts)
        return [histories.sel(seed=seed, drop=True) for seed in seeds]
    (seed,) = seeds
    callback = deep.EvaluationCallback(task, EVERY, rollouts, DISCOUNT, seed)
    with one_thread():
        agent = deep.make_agent("ppo", task, net_arch=network, seed=seed, device="cpu")
        agent.learn(steps, callback)
    return [callback.history.sel(step=slice(steps))]


_WIDTHS = (8, 16, 32, 64, 128, 256)
_AGENTS = ("rpi-dqn", "dqn", "ppo")
CARTPOLE = {
    1: ModelFree("CartPole-v1", _AGENTS, tuple((width,) for width in _WIDTHS)),
    2: ModelFree("CartPole-v1", (*_AGENTS, "double-dqn"), tuple((w, w) for w in _WIDTHS)),
}
"""Tables II and III, by the number of hidden layers."""

PENDULUM = ModelFree(
    "InvertedPendulum-v5",
    ("rpi-ddpg", "ddpg", "ppo", "td3"),
    ((32, 32), (64, 64), (128, 128), (256, 256), (400, 300), (512, 512)),
    rollouts=5,
)
"""Table IV. The paper has 100 rollouts, which cost more than training the smaller networks."""

_PUBLISHED = list(zip([*CARTPOLE.values(), PENDULUM], published.MODEL_FREE_TABLES, strict=True))
