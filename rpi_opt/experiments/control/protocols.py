"""What is trained for Tables II to IV, and how the work is cut into resumable groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from rpi_opt.arrays import check_count
from rpi_opt.errors import InputError
from rpi_opt.experiments.control import published
from rpi_opt.experiments.runner import sweep

Network = tuple[int, ...]

DISCOUNT = 0.99  # of the score, whatever an agent trains with
EVERY = 1000  # steps between evaluations
_WIDTHS = (8, 16, 32, 64, 128, 256)


def network_name(network: Network) -> str:
    """Return "64-64" for (64, 64)."""
    return "-".join(map(str, network))


@dataclass(frozen=True)
class Protocol:
    """Some algorithms and networks on one task. Vary one with `dataclasses.replace`.

    `reward_noise`, `gravity`, `cart_mass` and `pole_mass` are as in `rpi_opt.deep.Task`.

    Examples
    --------
    >>> tiny = replace(CARTPOLE[1], algorithms=("rpi-dqn",), networks=((8,),), seeds=2, steps=1000)
    >>> dict(tiny.run()["return"].sizes)
    {'algorithm': 1, 'network': 1, 'seed': 2, 'step': 2}
    """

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

    @property
    def conditions(self) -> dict[str, Any]:
        """Everything that must agree for two runs to stand in one table."""
        varied = ("algorithms", "networks", "seeds")
        return {name: value for name, value in vars(self).items() if name not in varied}

    def quick(self) -> "Protocol":
        """Return a version that takes a minute or so: a check of the tools, not of the paper."""
        return replace(self, networks=self.networks[:2], seeds=2, steps=3000, rollouts=3)

    def published(self) -> dict[tuple[str, str], dict[object, str]]:
        """Return the paper's figures for these conditions, in the form that `table` takes."""
        figures: dict[tuple[str, str], dict[object, str]] = {}
        for paper, rows in _PUBLISHED:
            # Fewer rollouts measure the same thing, with a little more noise.
            if replace(paper, rollouts=self.rollouts).conditions == self.conditions:
                for row, text in rows.items():
                    for network, cell in zip(paper.networks, text.split(), strict=True):
                        if network in self.networks:
                            figures.setdefault(row, {})[network_name(network)] = cell.replace(
                                "±", " ± "
                            )
        return figures

    def run(self, **options: Any) -> xr.Dataset:
        """Train every cell. The `options`, such as ``store`` and ``workers``, go to `sweep`."""
        from rpi_opt.deep import Task, settings_for
        from rpi_opt.deep.settings import check_names
        from rpi_opt.deep.stacked.trainer import check_spaces

        for name in ("rollouts", "seeds", "steps"):
            check_count(getattr(self, name), name)
        if self.steps % EVERY:
            raise InputError(f"steps must be a multiple of {EVERY}, not {self.steps}.")
        task = Task(self.env, self.reward_noise, self.gravity, self.cart_mass, self.pole_mass)
        networks = {network_name(network): network for network in self.networks}
        # Refuse a wrong name or kind of algorithm now, rather than fail its cells hours later.
        for algorithm in self.algorithms:
            check_names(algorithm, self.preset, others=["ppo"])
            if algorithm != "ppo":
                check_spaces(settings_for(algorithm, self.preset), task.make())
        return sweep(
            train_group,
            {"algorithm": self.algorithms, "network": networks},
            self.seeds,
            fixed={
                "task": task,
                "preset": self.preset,
                "steps": self.steps,
                "rollouts": self.rollouts,
            },
            group_size=lambda algorithm, network: _group_size(algorithm, networks[network]),
            **options,
        )


def _group_size(algorithm: str, network: Network) -> int:
    """Stacking saves overhead, not arithmetic, so large networks go in groups that end sooner."""
    if algorithm == "ppo":
        return 1
    return 5 if len(network) > 1 and max(network) >= 128 else 25


def train_group(
    algorithm: str,
    network: Network,
    task: Any,
    preset: str,
    steps: int,
    rollouts: int,
    seeds: Sequence[int],
) -> list[xr.Dataset]:
    """Train one cell's seeds on a `rpi_opt.deep.Task`, and return each one's history."""
    from rpi_opt import deep
    from rpi_opt.deep.stacked import train_seeds
    from rpi_opt.deep.stacked.trainer import one_thread

    if algorithm != "ppo":
        settings = deep.settings_for(algorithm, preset, net_arch=network)
        histories = train_seeds(task, settings, seeds, steps, EVERY, rollouts)
        return [histories.sel(seed=seed, drop=True) for seed in seeds]
    results = []
    for seed in seeds:
        callback = deep.EvaluationCallback(task, EVERY, rollouts, DISCOUNT, seed)
        with one_thread():
            agent = deep.make_agent("ppo", task, net_arch=network, seed=seed, device="cpu")
            agent.learn(steps, callback)
        results.append(callback.history.sel(step=slice(steps)))
    return results


CARTPOLE = {
    depth: Protocol("CartPole-v1", algorithms, tuple((width,) * depth for width in _WIDTHS))
    for depth, algorithms in (
        (1, ("rpi-dqn", "dqn", "ppo")),
        (2, ("rpi-dqn", "dqn", "ppo", "double-dqn")),
    )
}
"""Tables II and III, by the number of hidden layers."""

PENDULUM = Protocol(
    "InvertedPendulum-v5",
    ("rpi-ddpg", "ddpg", "ppo", "td3"),
    ((32, 32), (64, 64), (128, 128), (256, 256), (400, 300), (512, 512)),
    rollouts=5,
)
"""Table IV. The paper has 100 rollouts, which cost more than training the smaller networks."""

_PUBLISHED = (
    (CARTPOLE[1], published.TABLE_II),
    (CARTPOLE[2], published.TABLE_III),
    (PENDULUM, published.TABLE_IV),
)
