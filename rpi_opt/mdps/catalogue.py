"""Standard models, each with its parameters and its source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rpi_opt.arrays import as_floats, check_count, check_number
from rpi_opt.errors import ModelError
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import LABELLED, align, own_labels
from rpi_opt.mdps.model import FiniteMDP

Cell = tuple[int, int]


def inventory(
    capacity: int = 49,
    *,
    price: float = 10.0,
    unit_cost: float = 5.0,
    holding_cost: float = 1.0,
    demand: Any = None,
    discount: float = 0.9,
) -> FiniteMDP:
    """Stock control with lost sales (Eshwar et al., "Reliable Policy Iteration", section III-A).

    The state is the stock and the action is the order, both from 0 to `capacity`. The whole order
    is paid for, even what does not fit. What is left after the day's sales pays `holding_cost`.
    `demand` gives the probabilities of 0, 1, 2, ... and is uniform up to `capacity` by default.

    >>> inventory()
    FiniteMDP(50 states, 50 actions, 2,500 pairs, rewards, discount 0.9)
    """
    size = check_count(capacity, "capacity", 0) + 1
    check_size(size * size)
    if isinstance(demand, LABELLED):  # such as from value_counts, which sorts by frequency
        own = own_labels(demand, ["demand"]).get("demand", pd.RangeIndex(len(demand)))
        check_size(top := check_count(own.max(), "The largest demand", 0) + 1)
        demand = align(demand, "demand", {"demand": pd.RangeIndex(top)}, 0.0)
    chances = np.full(size, 1 / size) if demand is None else as_floats(demand, "demand")
    if chances.ndim != 1 or not (chances >= 0).all() or not np.isclose(chances.sum(), 1):
        raise ModelError("demand must list the probabilities of 0, 1, 2, ..., summing to 1.")
    chances = np.pad(chances, (0, max(size - len(chances), 0)))
    levels = np.arange(size)
    leftover = np.tril(chances[np.abs(levels[:, None] - levels)])
    leftover[:, 0] = np.cumsum(chances[::-1])[::-1][:size]
    left = leftover @ levels
    takings = price * (levels - left) - holding_cost * left
    stocked = np.minimum(levels[:, None] + levels, capacity)
    return FiniteMDP.from_post_decision(
        stocked, leftover, takings[stocked] - unit_cost * levels, discount
    )


def chain_walk(
    n_states: int = 50,
    *,
    success: float = 0.9,
    goals: Iterable[int] | None = None,
    discount: float = 0.9,
) -> FiniteMDP:
    """A walk on a line (Lagoudakis and Parr, 2003, with the goals of arXiv 2506.07134).

    A move succeeds with probability `success` and otherwise goes the other way. Entering a goal
    pays 1. The goals lie a quarter of the way from each end by default: 12 and 37 of 50.

    >>> chain_walk().actions.tolist()
    ['left', 'right']
    """
    check_size(2 * check_count(n_states, "n_states"))
    check_number(success, "success", 0, 1)
    goals = [n_states // 4, n_states - 1 - n_states // 4] if goals is None else list(goals)
    for goal in goals:
        check_number(goal, "A goal", 0, n_states - 1)
    state, action, slips = np.indices((n_states, 2, 2)).reshape(3, -1)
    successor = np.clip(state + np.where(action != slips, 1, -1), 0, n_states - 1)
    chance = np.where(slips, 1 - success, success)
    paid = np.isin(successor, goals)
    return FiniteMDP.from_outcomes(
        state, action, successor, chance, paid, discount, actions=["left", "right"]
    )


def controlled_queue(
    capacity: int = 99,
    *,
    arrival: float = 0.2,
    service: Sequence[float] = (0.2, 0.4, 0.6, 0.8),
    holding_cost: float = 1.0,
    service_cost: float = 60.0,
    discount: float = 0.98,
) -> FiniteMDP:
    """A queue with a choice of service rate (de Farias and Van Roy, 2003). A cost model.

    In each step a job arrives with probability `arrival`, or one leaves with the chosen
    probability q from `service`. The step costs ``holding_cost * jobs + service_cost * q**3``.

    >>> controlled_queue(capacity=9)
    FiniteMDP(10 states, 4 actions, 40 pairs, costs, discount 0.98)
    """
    size, rates = check_count(capacity, "capacity") + 1, np.array(service, dtype=float)
    check_size(size * len(rates))
    check_number(arrival, "arrival", 0, 1)
    for rate in rates:
        check_number(arrival + rate, "arrival plus a service rate", arrival, 1 + 1e-12)
    jobs, action, event = np.indices((size, len(rates), 3)).reshape(3, -1)
    chance = np.choose(event, [rates[action], 1 - arrival - rates[action], arrival])
    return FiniteMDP.from_outcomes(
        jobs,
        action,
        np.clip(jobs + event - 1, 0, capacity),
        chance,
        costs=holding_cost * jobs + service_cost * rates[action] ** 3,
        discount=discount,
        actions=rates,
    )


def machine_replacement(
    max_age: int = 5,
    *,
    profit: Callable[[Any], Any] = lambda age: 50 - 2.5 * age - 2.5 * age**2,
    replacement_cost: float = 75.0,
    discount: float = 0.9,
) -> FiniteMDP:
    """When to replace an ageing machine (Miranda and Fackler, 2002, asset replacement).

    Keeping it pays ``profit(age)``, and is barred at `max_age`. Replacing it pays
    ``profit(0) - replacement_cost``, and the next age is 1.

    >>> machine_replacement().states.tolist()
    [1, 2, 3, 4, 5]
    """
    check_size(2 * check_count(max_age, "max_age"))
    ages = np.arange(1, max_age + 1)
    keep = np.where(ages < max_age, profit(ages), -np.inf)
    rewards = np.column_stack([keep, np.full(max_age, profit(0) - replacement_cost)])
    successor = np.column_stack([np.minimum(ages, max_age - 1), np.zeros_like(ages)])
    state, action = np.indices((max_age, 2)).reshape(2, -1)
    moves = state, action, successor.ravel(), np.ones(2 * max_age), rewards.ravel()
    return FiniteMDP.from_outcomes(*moves, discount, states=ages, actions=["keep", "replace"])


def forest(
    n_ages: int = 3,
    *,
    fire: float = 0.1,
    wait_reward: float = 4.0,
    cut_reward: float = 2.0,
    discount: float = 0.9,
) -> FiniteMDP:
    """When to cut a forest that may burn (the MDP toolbox of Chadès et al., 2014).

    The oldest forest pays `wait_reward` if left and `cut_reward` if cut. Cutting any other pays
    1, or 0 at age 0.

    >>> forest().evaluate(["wait"] * 3).values.round(3)
    array([26.244, 29.484, 33.484])
    """
    check_size(2 * check_count(n_ages, "n_ages", 2))
    check_number(fire, "fire", 0, 1)
    age, cut, burns = np.indices((n_ages, 2, 2)).reshape(3, -1)
    successor = np.where(cut | burns, 0, np.minimum(age + 1, n_ages - 1))
    paid = np.where(age == n_ages - 1, np.where(cut, cut_reward, wait_reward), cut * (age > 0))
    chance = np.where(burns, fire, 1 - fire)
    return FiniteMDP.from_outcomes(
        age, cut, successor, chance, paid, discount, actions=["wait", "cut"]
    )


def grid_world(
    rows: int = 5,
    columns: int = 5,
    *,
    jumps: Mapping[Cell, tuple[Cell, float]] | None = None,
    terminal: Iterable[Cell] | Mapping[Cell, float] = (),
    slip: float = 0.0,
    step_reward: float = 0.0,
    wall_reward: float = -1.0,
    discount: float = 0.9,
) -> FiniteMDP:
    """A grid of (row, column) cells (Sutton and Barto, 2018, example 3.5).

    `jumps` maps a cell to where every action there leads, and what it pays. The default is the
    book's two, as far as they fit. A move goes to one side with probability `slip`.

    >>> grid_world(4, 4, jumps={}, terminal=[(0, 0)], step_reward=-1, discount=1).n_pairs
    61
    """
    size = check_count(rows, "rows") * check_count(columns, "columns")
    check_size(4 * size)
    check_number(slip, "slip", 0, 1)
    if jumps is None:
        book = {(0, 1): ((rows - 1, 1), 10.0), (0, 3): ((rows // 2, 3), 5.0)}
        jumps = {cell: jump for cell, jump in book.items() if cell[1] < columns}
    state, action, turn = np.indices((size, 4, 3)).reshape(3, -1)
    heading = (action + turn - 1) % 4
    row = np.clip(state // columns + np.array([-1, 0, 1, 0])[heading], 0, rows - 1)
    column = np.clip(state % columns + np.array([0, 1, 0, -1])[heading], 0, columns - 1)
    successor = row * columns + column
    paid = np.where(successor == state, float(wall_reward), step_reward)

    def position(cell: Cell) -> int:
        if not (0 <= cell[0] < rows and 0 <= cell[1] < columns):
            raise ModelError(f"The cell {cell} is outside the {rows} by {columns} grid.")
        return cell[0] * columns + cell[1]

    for cell, (target, reward) in jumps.items():
        successor.reshape(size, -1)[position(cell)] = position(target)
        paid.reshape(size, -1)[position(cell)] = reward
    terminal = terminal if isinstance(terminal, Mapping) else list(terminal)
    kept = ~np.isin(state, [position(cell) for cell in terminal])
    chance = np.where(turn == 1, 1 - slip, slip / 2)
    return FiniteMDP.from_outcomes(
        state[kept],
        action[kept],
        successor[kept],
        chance[kept],
        paid[kept],
        discount,
        states=list(np.ndindex(rows, columns)),
        actions=["up", "right", "down", "left"],
        terminal=terminal,
        coordinates=["row", "column"],
    )


def garnet(
    n_states: int = 50,
    n_actions: int = 4,
    branching: int = 5,
    *,
    seed: Any = 0,
    discount: float = 0.95,
) -> FiniteMDP:
    """A random model (Archibald, McKinnon and Thomas, 1995).

    Each pair has `branching` distinct successors, whose probabilities are a uniform random split
    of 1, and a reward that is uniform on [0, 1].

    >>> garnet(20, 3, 4).transitions.nnz
    240
    """
    count = check_count(n_states, "n_states") * check_count(n_actions, "n_actions")
    check_number(check_count(branching, "branching"), "branching", 1, n_states)
    check_size(count, count * branching)
    rng = np.random.default_rng(seed)
    # Sorted draws plus 0, 1, 2, ... are distinct, and a random turn makes every state as likely.
    draws = np.sort(rng.integers(n_states - branching + 1, size=(count, branching)), axis=1)
    successors = (draws + np.arange(branching) + rng.integers(n_states, size=(count, 1))) % n_states
    chances = rng.dirichlet(np.ones(branching), count)
    transitions = sparse.csr_array(
        (chances.ravel(), successors.ravel(), np.arange(count + 1) * branching),
        shape=(count, n_states),
    )
    return FiniteMDP(transitions, rng.random((n_states, n_actions)), discount)


CATALOGUE: dict[str, Callable[..., FiniteMDP]] = {
    build.__name__: build
    for build in (
        inventory,
        chain_walk,
        controlled_queue,
        machine_replacement,
        forest,
        grid_world,
        garnet,
    )
}
