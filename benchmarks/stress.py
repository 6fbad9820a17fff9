"""Random combinations of model, features, norm and backend, each checked by `verify`.

    python benchmarks/stress.py [COUNT] [--first SEED] [--workers N]

Certificates are decided in rational arithmetic. It exits with 1 on a false claim or a crash, or if
"auto" ends on a solver failure in 0.5% of its runs, or in any at a discount of 0.99 or less.
"""

import argparse
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse

import rpi_opt as ro

DISCOUNTS = [0.0, 0.5, 0.9, 0.9, 0.95, 0.99, 0.999, 0.9999]
BACKENDS = ["auto"] * 6 + ["daqp", "piqp", "highs", "cvxpy:CLARABEL", "cvxpy:SCS"]


def random_model(rng):
    n_states, n_actions = int(rng.integers(1, 16)), int(rng.integers(1, 5))
    shape = n_states, n_actions
    weights = rng.random((*shape, n_states)) ** rng.choice([1, 8])
    weights *= rng.random(weights.shape) < rng.choice([0.0, 0.2, 1.0])
    np.put_along_axis(weights, rng.integers(n_states, size=(*shape, 1)), 1.0, axis=2)
    rewards = [rng.normal(size=shape), rng.integers(-1, 2, shape), rng.random(shape) < 0.1]
    rewards = rewards[rng.integers(3)] * rng.choice([1.0, 1.0, 1.0, 1e-6, 1e9])
    feasible = rng.random(shape) < rng.choice([0.6, 1.0])
    feasible[:, 0] = True
    if n_actions > 1 and rng.random() < 0.15:
        rewards[rng.integers(n_states), -1] = -1e9
    pay = {"costs": -rewards} if rng.random() < 0.3 else {"rewards": rewards}
    return ro.FiniteMDP(
        weights / weights.sum(axis=2, keepdims=True),
        **pay,
        discount=rng.choice(DISCOUNTS),
        feasible=feasible,
        terminal=rng.random(n_states) < rng.choice([0.0, 0.0, 0.25]),
    )


def random_features(rng, mdp):
    count = mdp.n_pairs
    plain = rng.normal(size=(count, rng.integers(1, 12)))
    builders = {
        "normal": lambda: plain,
        "paper": lambda: ro.features.random(mdp, plain.shape[1], seed=rng),
        "badly scaled": lambda: plain * 10.0 ** rng.integers(-9, 10, plain.shape[1]),
        "duplicates": lambda: np.hstack([plain, plain[:, :2], 0 * plain[:, :1]]),
        "more than pairs": lambda: rng.normal(size=(count, count + 3)),
        "raw powers": lambda: np.vander(np.arange(count, dtype=float), 9),
        "sparse": lambda: sparse.csr_array(plain * (rng.random(plain.shape) < 0.3)),
        "tabular": lambda: ro.features.tabular(mdp),
        "aggregation": lambda: ro.features.aggregation(mdp, 3),
        "tiles": lambda: ro.features.tile_coding(mdp, 2, 3),
        "radial": lambda: ro.features.radial_basis(mdp, 4),
        "blocked": lambda: ro.features.polynomial(mdp, 3, joint=True, blocked=True),
    }
    name = str(rng.choice(list(builders)))
    return name, builders[name]()


def random_options(rng, mdp):
    norms = [ro.L1(), ro.L1(), ro.L1(rng.uniform(0.1, 1, mdp.n_pairs)), ro.LInf()]
    norms += [ro.Lp(rng.choice([1.5, 2, 5])), ro.Nearest(rng.choice([1, 1.5, 2, 4, np.inf]))]
    options = {"norm": norms[rng.integers(len(norms))], "backend": str(rng.choice(BACKENDS))}
    variant = rng.random()
    if variant < 0.1:
        options["gap"] = 1e-3 * (float(abs(ro.solve(mdp).values).max()) or 1.0)
    elif variant < 0.3 and isinstance(options["norm"], ro.L1):
        options["monotone"] = "mean"
    elif variant > 0.95:
        options["max_iterations"] = 10
        return ro.conservative_rpi, options
    return ro.rpi, options


def build(seed):
    """The model, the features' name, the features, the algorithm and its options."""
    rng = np.random.default_rng(seed)
    mdp = random_model(rng)
    return mdp, *random_features(rng, mdp), *random_options(rng, mdp)


def trial(seed):
    """The backend, the discount, how the run ended, and a line to show if it ended badly."""
    mdp, name, features, algorithm, options = build(seed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ro.SolverWarning)
            result = algorithm(mdp, features, **options)
            report = ro.verify(mdp, result, exact=True)
        ending = result.stop_reason if report.passed else "false claim"
        detail = result.message if report.passed else str(report.failures)
    except Exception:
        ending, detail = "crash", traceback.format_exc(limit=-2)
    settings = {key: str(value) for key, value in options.items()}
    return options["backend"], mdp.discount, ending, f"{seed}: {mdp} {name} {settings}: {detail}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--workers", type=int, default=-1)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    endings, faults = Counter(), 0
    trials = Parallel(arguments.workers, return_as="generator")(map(delayed(trial), seeds))
    for backend, discount, ending, line in trials:
        endings[backend, ending] += 1
        gave_up = backend == "auto" and ending == "solver_failure"
        faults += ending in ("false claim", "crash") or (gave_up and discount <= 0.99)
        if gave_up or ending in ("false claim", "crash"):
            print(f"[{ending}] {line}", flush=True)
    for backend in dict.fromkeys(BACKENDS):
        print(backend, {end: count for (name, end), count in endings.items() if name == backend})
    auto = sum(count for (backend, _), count in endings.items() if backend == "auto")
    sys.exit(bool(faults) or endings["auto", "solver_failure"] >= 0.005 * auto)


if __name__ == "__main__":
    main()
