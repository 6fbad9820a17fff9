"""Reading and writing files of a million rows, and solving what they hold."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, agree, seconds, timed
from scipy import sparse

import rpi_opt as ro

ROWS, ACTIONS, BRANCHING, DISCOUNT = 1_000_000, 4, 5, 0.95
# A million rows load and solve within this many seconds: of a log, and of a table.
LOG_SECONDS, TABLE_SECONDS = 2, 10
# Ten times the rows may cost this many times as much: linear, with room for cache misses.
GROWTH = 15


def scattered_log(rng):
    """20,000 states and next states at random, so that hardly a row repeats."""
    state, action, successor = rng.integers([20_000, ACTIONS, 20_000], size=(ROWS, 3)).T
    columns = {"state": state, "action": action, "next_state": successor}
    return pd.DataFrame(columns | {"reward": rng.normal(size=ROWS)})


def shop_log(rng):
    """Stock by season, with a column for each, words for labels, and a time on every row."""
    stock, season, order = rng.integers([500, 4, ACTIONS], size=(ROWS, 3)).T
    held, demand = np.minimum(stock + 10 * order, 499), rng.poisson(5 + 5 * season)
    seasons = np.array(["winter", "spring", "summer", "late autumn"])
    columns = {
        "time": pd.date_range("2020-01-01", periods=ROWS, freq="min"),
        "stock": stock,
        "season": seasons[season],
        "action": np.array(["wait", "order 10", "order 20", "order 30"])[order],
        "next_stock": np.maximum(held - demand, 0),
        "next_season": seasons[(season + (rng.random(ROWS) < 0.1)) % 4],
        "reward": (4.5 * np.minimum(held, demand) - 20 * order - 0.05 * held).round(2),
    }
    return pd.DataFrame(columns)


def with_pandas(path, names):
    """What a careful user of pandas and QuantEcon writes. It checks nothing."""
    from quantecon.markov import DiscreteDP

    following = [f"next_{name}" for name in names]
    log = pd.read_csv(path, usecols=[*names, *following, "action", "reward"])
    visited = 0
    for name, after in zip(names, following, strict=True):
        codes, labels = pd.concat([log[name], log[after]]).factorize()
        visited = visited * len(labels) + codes
    state, successor = pd.factorize(visited)[0].reshape(2, -1)
    pair, keys = pd.factorize(state * ACTIONS + log["action"].factorize()[0], sort=True)
    counts = np.bincount(pair)
    moves = sparse.csr_matrix((1 / counts[pair], (pair, successor)), (len(keys), state.max() + 1))
    rewards = np.bincount(pair, log["reward"]) / counts
    model = DiscreteDP(rewards, moves, DISCOUNT, *np.divmod(keys, ACTIONS))
    return model.solve("modified_policy_iteration", epsilon=1e-6).v


def read_and_solve(path, **options):
    return ro.solve(ro.read_mdp(path, DISCOUNT, **options)).values.values


def logs():
    cases = {
        "20,000 states": (scattered_log, ["state"]),
        "two coordinates": (shop_log, ["stock", "season"]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, names) in cases.items():
            make(np.random.default_rng(0)).to_csv(path := Path(folder, "log.csv"), index=False)
            ours, values = timed(partial(read_and_solve, path, log=True), 3)
            theirs, expected = timed(partial(with_pandas, path, names), 3)
            agree(np.sort(values), np.sort(expected), 1e-5, name)
            yield Row(
                f"Load and solve a CSV log of a million rows, {name}",
                seconds(ours),
                f"pandas and QuantEcon, unchecked: {seconds(theirs)}",
                f"{theirs / ours:.2g}x",
                f"{LOG_SECONDS} s",
                ours < LOG_SECONDS,
            )


def tables():
    """Random models, whose digits never repeat."""
    spent = []
    with tempfile.TemporaryDirectory() as folder:
        for rows, repeats in (ROWS, 2), (10 * ROWS, 1):
            size, path = rows // (ACTIONS * BRANCHING), Path(folder, "model.csv")
            ro.write_mdp(ro.mdps.garnet(size, ACTIONS, BRANCHING), path)
            spent.append(timed(partial(read_and_solve, path), repeats)[0])
    work, growth = "Load and solve a CSV table of {} million rows", spent[1] / spent[0]
    yield Row(
        work.format("a"), seconds(spent[0]), "", "", f"{TABLE_SECONDS} s", spent[0] < TABLE_SECONDS
    )
    beside = f"a million: {seconds(spent[0])}"
    yield Row(
        work.format("ten"),
        seconds(spent[1]),
        beside,
        f"{growth:.2g}x",
        f"{GROWTH}x",
        growth < GROWTH,
    )
