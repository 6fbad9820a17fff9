"""Five structured models, written once `solve` was designed. Each grows with `scale`.

Only `race` has had a bearing on it since, through how often small components are swept.
"""

import numpy as np
from structured import regular


def reservoir(scale=1.0):
    """Period 52. Release water against a seasonal demand, as rain comes in the other half-year."""
    levels = int(2000 * scale)
    week, level = np.divmod(np.arange(52 * levels), levels)
    wet = 1 + np.sin(2 * np.pi * week / 52)
    release = np.minimum(level[:, None], np.array([0, 10, 20, 35, 50]))
    inflow = np.rint(wet[:, None] * [0, 15, 30, 60]).astype(int)
    after = ((level[:, None] - release)[:, :, None] + inflow[:, None]).clip(max=levels - 1)
    successor = ((week + 1) % 52 * levels)[:, None, None] + after
    shortage = (15 + 15 * (2 - wet)[:, None] - release).clip(min=0)
    flood = (level / levels - 0.8).clip(min=0)[:, None]
    return regular(successor, np.array([0.2, 0.4, 0.3, 0.1]), (shortage / 45) ** 2 + flood)


def river(scale=1.0):
    """A corridor. Drift down, or swim up at a price, between pools that get better upstream."""
    length = int(100_000 * scale)
    place = np.arange(length)
    successor = (place[:, None, None] + np.array([[-1, 0, 1]] * 2)).clip(0, length - 1)
    pool = (place % 5000 == 0) * (0.1 + 0.9 * place / length)
    cost = 1 - pool[:, None] + np.array([0, 0.01])
    return regular(successor, np.array([[0.9, 0.1, 0], [0.05, 0.6, 0.35]]), cost)


def two_machines(scale=1.0):
    """Each wears at its own pace and may be replaced. Replacing both at once saves a call-out."""
    size = int(300 * scale**0.5)
    x, y = np.divmod(np.arange(size**2), size)
    keep_x, keep_y = np.array([[1, 0, 1, 0], [1, 1, 0, 0]])
    x, y = x[:, None] * keep_x, y[:, None] * keep_y
    worn_x = (x[:, :, None] + [0, 0, 1, 1, 4, 4]).clip(max=size - 1)
    worn_y = (y[:, :, None] + [0, 2, 0, 2, 0, 2]).clip(max=size - 1)
    chance = np.outer([0.5, 0.4, 0.1], [0.7, 0.3]).ravel()
    cost = (x / 300) ** 2 + 2 * (y / 300) ** 3 + np.array([0, 15, 20, 25])
    return regular(worn_x * size + worn_y, chance, cost)


def race(scale=1.0):
    """At discount 1, finish a long track quickly. Speed in a bend risks going back to a gate."""
    length, speeds = int(10_000 * scale), 10
    place, speed = np.divmod(np.arange(length * speeds), speeds)
    wanted = (speed[:, None] + [-1, 0, 1]).clip(0, speeds - 1)
    risk = 0.002 * wanted**2 * np.sin(place / 37.0)[:, None] ** 2
    moved = [(place[:, None] + v) * speeds + v for v in (wanted, speed[:, None] + 0 * wanted)]
    gate = (place // 200 * 200 * speeds)[:, None] + 0 * wanted
    successor = np.stack([*moved, gate], axis=2).clip(max=length * speeds - 1)
    chance = np.stack([0.9 * (1 - risk), 0.1 * (1 - risk), risk], axis=2)
    return regular(successor, chance, np.ones(wanted.shape), place == length - 1)


def ticket_prices(scale=1.0):
    """Acyclic, at discount 1. Price the seats of a flight, counting what a step fails to earn."""
    steps, seats = int(1000 * scale), 150
    step, left = np.divmod(np.arange(steps * seats), seats)
    price = np.linspace(0.2, 1, 6)
    buys = 0.6 * np.exp(-price / (0.3 + 0.5 * step[:, None] / steps)) * (left > 0)[:, None]
    later = (step + 1).clip(max=steps - 1) * seats + left
    successor = np.repeat(np.stack([later - (left > 0), later], axis=1)[:, None], 6, axis=1)
    return regular(successor, np.stack([buys, 1 - buys], 2), 1 - price * buys, step == steps - 1)
