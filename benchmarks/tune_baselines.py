"""Choose each baseline's settings for the inventory and the chain walk, to make it best.

    python benchmarks/tune_baselines.py [--store DIR] [--workers N]

The seeds start at 1000, so the published tables use none of them. Of the settings whose terminal
return, on average over the sets of features, is within 0.1% of the best, the highest AUC wins.
"""

import argparse
import itertools
from functools import partial

import pandas as pd

import rpi_opt as ro
from rpi_opt.experiments import auc, compare

FIRST_SEED = 1000
# Returns closer than this share differ by far less than their noise over seeds.
TIE = 1e-3
ACTOR = {"max_kl": [0.1, 0.3, 1.0, 3.0], "damping": [1e-4, 1e-2, 1e-1], "cg_iterations": [10, 30]}
# Each search has its solver, its grid, and its number of seeds: more where returns are noisier.
SEARCHES = {
    "AMPI-Q": (ro.ampi_q, {"depth": [1, 2, 5, 10, 30], "rollouts": [None, 1, 4]}, 30),
    "LSPI": (ro.lspi, {"ridge": [0.0, 1e-3, 1e-2, 1e-1, 1.0]}, 30),
    "Approximate LP": (ro.approximate_lp, {"objective": ["pairs", "states"]}, 20),
    "TRPO": (ro.trpo, {"critic": ["compatible", "on_policy"], **ACTOR}, 5),
    "TRPO, uniform critic": (ro.trpo, {"critic": ["uniform"], **ACTOR}, 8),
}


def models():
    chain = ro.mdps.chain_walk()
    random = {str(d): partial(ro.features.random, count=d) for d in (50, 90, 125)}
    yield "inventory", ro.mdps.inventory(), {d: random[d] for d in ("50", "125")}
    yield "chain", chain, {"90": random["90"], "Gaussians": ro.features.radial_basis(chain, 10)}


def search(mdp, features, solver, grid, seeds, **options):
    """The scores of every combination in `grid`, best first."""
    settings = [
        dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())
    ]
    candidates = {str(chosen): partial(solver, **chosen) for chosen in settings}
    runs = compare(mdp, candidates, features, range(FIRST_SEED, FIRST_SEED + seeds), **options)
    returns = runs["terminal_return"].mean("seed", skipna=False)
    area = auc(runs["true_return"]).mean(["seed", "features"], skipna=False)
    scores = {"mean": returns.mean("features", skipna=False).to_series(), "AUC": area.to_series()}
    frame = pd.concat([returns.to_pandas(), pd.DataFrame(scores)], axis=1).round(3)
    return frame.sort_values(["mean", "AUC"], ascending=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", help="a folder that lets the search resume")
    parser.add_argument("--workers", type=int, default=1)
    options = vars(parser.parse_args())
    for model, mdp, features in models():
        for name, arguments in SEARCHES.items():
            ranking = search(mdp, features, *arguments, **options)
            best = ranking[ranking["mean"] >= (1 - TIE) * ranking["mean"].max()]["AUC"].idxmax()
            print(f"\n{name} on {model}: {best}\n{ranking.to_string()}")


if __name__ == "__main__":
    main()
