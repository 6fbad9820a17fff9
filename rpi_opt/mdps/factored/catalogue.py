"""Standard factored models."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from rpi_opt.arrays import check_count, check_number
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.parts import Part

Outcomes = list[tuple[float, Hashable, float]]


def fleet(
    machines: int = 20, crews: int = 4, *, seed: int = 0, discount: float = 0.95
) -> FactoredMDP:
    """Machines that wear from 0 to 3, and share `crews` who each repair one at a step.

    Each has a chance of wear from 0.1 to 0.3 and an output from 5 to 15, drawn with `seed`. At
    wear x, running pays ``output * (1 - (x / 3)**2)``, and a repair pays -2 - x and resets it.

    >>> fleet(50, 8)
    FactoredMDP(50 parts, 1.3e+30 states, budget 8, rewards, discount 0.95)
    """

    def step(rate: float, output: float, wear: int, action: str) -> Outcomes:
        if action == "repair":
            return [(1, 0, -2 - wear)]
        paid = output * (1 - (wear / 3) ** 2)
        return [(rate, min(wear + 1, 3), paid), (1 - rate, wear, paid)]

    rng = np.random.default_rng(seed)
    rates = 0.2 * rng.uniform(0.5, 1.5, check_count(machines, "machines"))
    parts = {
        f"m{number}": Part(range(4), ["run", "repair"], partial(step, rates[number], output))
        for number, output in enumerate(rng.uniform(5, 15, machines))
    }
    return FactoredMDP(parts, discount, crews)


def sysadmin(
    graph: int | Mapping[Hashable, Iterable[Hashable]] | Any = 10,
    budget: int = 1,
    *,
    recovery: float = 0.05,
    reboot_cost: float = 0.75,
    discount: float = 0.95,
) -> FactoredMDP:
    """Computers whose failures spread (Guestrin et al., 2003), as in the 2011 planning competition.

    `graph` maps each computer to its parents, or is a NetworkX graph, or a count for a ring. One
    that is up (1) pays 1, and stays up with chance 0.45 + 0.5 (1 + parents up) / (1 + parents). One
    that is down (0) comes back with chance `recovery`, or for certain if it is rebooted.

    >>> sysadmin({"hub": [], "left": ["hub"], "right": ["hub"]})
    FactoredMDP(3 parts, 8 states, budget 1, rewards, discount 0.95)
    """
    check_number(recovery, "recovery", 0, 1)

    def step(up: int, action: str, *parents: int) -> Outcomes:
        if action == "reboot":
            return [(1, 1, up - reboot_cost)]
        chance = 0.45 + 0.5 * (1 + sum(parents)) / (1 + len(parents)) if up else recovery
        return [(chance, 1, up), (1 - chance, 0, up)]

    links = getattr(graph, "pred", getattr(graph, "adj", graph))
    if not isinstance(links, Mapping):
        count = check_count(graph, "graph, unless it maps computers to their parents,", 2)
        links = {f"c{number}": [f"c{(number - 1) % count}"] for number in range(count)}
    parts = {name: Part([0, 1], ["wait", "reboot"], step, links[name]) for name in links}
    return FactoredMDP(parts, discount, budget)


FACTORED_CATALOGUE: dict[str, Callable[..., FactoredMDP]] = {"fleet": fleet, "sysadmin": sysadmin}
