"""Random combinations of model, features, norm, backend and criterion, each checked by `verify`.

    python benchmarks/stress.py [COUNT] [--first SEED] [--only KIND] [--workers N] [--log FILE]

The seed decides the kind of trial. Small discounted certificates are decided in rational
arithmetic. With a log, a run that was cut short goes on where it stopped. It exits with 1 on:

- a false claim or a crash;
- a `gap=` run under "auto" that neither gets there nor names rounding as the limit;
- "auto" ending on a solver failure in 0.5% of its runs, or in any at a discount of 0.99 or less;
- fifty large runs or more, none of which reached pooling, screening or sparse simplex.
"""

import argparse
import json
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse

import rpi_opt as ro
from rpi_opt.solvers.rpi.listed.step import rows, scan
from rpi_opt.verification.reachability import surely_reaching, sustainable

DISCOUNTS = [0.0, 0.5, 0.9, 0.9, 0.95, 0.99, 0.999, 0.9999]
# Left to its own limit, SCS would take half of the whole run's time.
SCS = ro.backends.Cvxpy("SCS", max_iters=2000)
BACKENDS = ["auto"] * 6 + ["daqp", "piqp", "highs", "cvxpy:CLARABEL", SCS]
# The paths that only large programs take, each with a function that nothing else calls.
ROUTES = {
    "pooling": (scan.Scan, "_refill"),
    "screening": (scan, "rank_rows"),
    "sparse program": (rows.Rows.whole, "func"),
}


def pick(rng, options):
    return options[rng.integers(len(options))]


def small_model(rng, discount):
    n_states, n_actions = int(rng.integers(1, 16)), int(rng.integers(1, 5))
    shape = n_states, n_actions
    weights = rng.random((*shape, n_states)) ** rng.choice([1, 8])
    weights *= rng.random(weights.shape) < rng.choice([0.0, 0.2, 1.0])
    np.put_along_axis(weights, rng.integers(n_states, size=(*shape, 1)), 1.0, axis=2)
    rewards = [rng.normal(size=shape), rng.integers(-1, 2, shape), rng.random(shape) < 0.1]
    rewards += [-1.0 * rng.integers(0, 3, shape), 1 + 1e-10 * rng.random(shape)]
    scale = rng.choice([1.0, 1.0, 1.0, 1e-6, 1e9])
    rewards = scale * pick(rng, rewards)
    feasible = rng.random(shape) < rng.choice([0.6, 1.0])
    feasible[:, 0] = True
    if n_actions > 1 and rng.random() < 0.15:
        rewards[rng.integers(n_states), -1] = -1e9
    terminal = np.flatnonzero(rng.random(n_states) < rng.choice([0.0, 0.0, 0.25])).tolist()
    rewards[terminal] = 0
    if terminal and rng.random() < 0.5:
        terminal = {state: 5 * scale * rng.normal() for state in terminal}
    return ro.FiniteMDP(
        weights / weights.sum(axis=2, keepdims=True),
        **({"costs": -rewards} if rng.random() < 0.3 else {"rewards": rewards}),
        discount=discount,
        feasible=feasible,
        terminal=terminal or None,
    )


def large_model(rng, discount, states):
    side = int(states**0.5)
    corner = [(side - 1, side - 1)]
    builders = [
        lambda: ro.mdps.garnet(states, 3, int(rng.integers(2, 6)), seed=rng),
        lambda: ro.mdps.chain_walk(states, success=rng.uniform(0.6, 1)),
        lambda: ro.mdps.controlled_queue(states - 1, arrival=rng.uniform(0.05, 0.2)),
        lambda: ro.mdps.forest(states, fire=rng.uniform(0.001, 0.1)),
        lambda: ro.mdps.grid_world(
            side, side, jumps={}, terminal=corner, slip=rng.uniform(0, 0.3), step_reward=-1
        ),
    ]
    return pick(rng, builders)().with_discount(discount)


def small_features(rng, mdp, of):
    count = mdp.n_states if of == "states" else mdp.n_pairs
    plain = rng.normal(size=(count, rng.integers(1, 12)))
    builders = {
        "normal": lambda: plain,
        "paper": lambda: ro.features.random(mdp, plain.shape[1], seed=rng, of=of),
        "badly scaled": lambda: plain * 10.0 ** rng.integers(-9, 10, plain.shape[1]),
        "nearly constant": lambda: 1 + plain * 10.0 ** -rng.integers(6, 15),
        "duplicates": lambda: np.hstack([plain, plain[:, :2], 0 * plain[:, :1]]),
        "more than entries": lambda: rng.normal(size=(count, count + 3)),
        "raw powers": lambda: np.vander(np.arange(count, dtype=float), 9),
        "sparse": lambda: sparse.csr_array(plain * (rng.random(plain.shape) < 0.3)),
        "tabular": lambda: ro.features.tabular(mdp, of=of),
        "aggregation": lambda: ro.features.aggregation(mdp, 3, of=of),
        "tiles": lambda: ro.features.tile_coding(mdp, 2, 3, of=of),
        "radial": lambda: ro.features.radial_basis(mdp, 4, of=of),
        "blocked": lambda: ro.features.polynomial(mdp, 3, joint=of == "pairs", blocked=True, of=of),
    }
    name = pick(rng, list(builders))
    return name, builders[name]()


def common_options(rng, mdp):
    """Sometimes a gap, and sometimes constraints that weights of 0 meet."""
    options, size = {}, float(abs(ro.solve(mdp).values).max()) or 1.0
    if rng.random() < 0.3:
        options["gap"] = size * pick(rng, [1e-2, 1e-3, 1e-6, 1e-18])
    if rng.random() < 0.12:
        limits = [lambda w: [w >= 0], lambda w: [w <= size, w >= -size], lambda w: [w[0] == 0]]
        options["constraints"] = pick(rng, limits)
    return options


def small_run(rng):
    mdp, of = small_model(rng, pick(rng, DISCOUNTS)), pick(rng, ["pairs", "pairs", "states"])
    name, features = small_features(rng, mdp, of)
    norms = [ro.L1(), ro.L1(), ro.L1(rng.uniform(0.1, 1, features.shape[0])), ro.LInf()]
    norms += [ro.Lp(rng.choice([1.5, 2, 5])), ro.Nearest(rng.choice([1, 1.5, 2, 4, np.inf]))]
    options = {"norm": pick(rng, norms), "backend": pick(rng, BACKENDS), **common_options(rng, mdp)}
    if "constraints" in options:
        options["backend"] = "auto"
    algorithm, variant = ro.rpi, rng.random()
    if variant < 0.3 and isinstance(options["norm"], ro.L1):
        options["monotone"] = "mean"
    elif variant > 0.92 and of == "pairs" and "gap" not in options:
        algorithm, options["max_iterations"] = ro.conservative_rpi, 10
    options["features" if of == "pairs" else "state_features"] = features
    return algorithm, mdp, name, options


def large_run(rng):
    builders = {
        "60 normal": (5000, lambda: rng.normal(size=(count, 60))),
        "90 normal": (1000, lambda: rng.normal(size=(count, 90))),
        "radial": (3000, lambda: ro.features.radial_basis(mdp, 6, of=of)),
        "cubic": (5000, lambda: ro.features.polynomial(mdp, 3, of=of)),
        "aggregation": (4000, lambda: ro.features.aggregation(mdp, 12, of=of)),
        "two partitions": (1000, lambda: sparse.hstack([blocks(4), blocks(7)], format="csr")),
    }
    name, of = pick(rng, list(builders)), pick(rng, ["pairs", "pairs", "states"])
    mdp = large_model(rng, pick(rng, [0.9, 0.99, 0.999, 0.9999]), builders[name][0])
    count = mdp.n_states if of == "states" else mdp.n_pairs

    def blocks(size):
        return sparse.csr_array((np.ones(count), (np.arange(count), np.arange(count) // size)))

    options = {"backend": "auto", **common_options(rng, mdp)}
    if name == "two partitions" and not {"gap", "constraints"} & set(options):
        options["backend"] = pick(rng, ["auto", "highs"])
    if "gap" not in options:
        options |= {"max_iterations": 8, "monotone": pick(rng, ["pointwise", "mean"])}
    options["features" if of == "pairs" else "state_features"] = builders[name][1]()
    return ro.rpi, mdp, name, options


def exact_solve(rng, make):
    criterion = pick(rng, ["discounted", "total", "horizon", "average"])
    discounts = {"discounted": DISCOUNTS, "horizon": [0.0, 0.9, 1, 1]}.get(criterion, [1])
    mdp, options = make(rng, pick(rng, discounts)), {"criterion": criterion}
    if criterion == "horizon":
        final = np.where(mdp.terminal, mdp.terminal_values, rng.normal(size=mdp.n_states))
        options |= {"horizon": int(rng.integers(1, 40)), "final": pick(rng, [None, final])}
    return ro.solve, mdp, criterion, options


def factored_run(rng):
    """Up to four parts with random parents, tied rewards, and any budget."""
    count, sizes = int(rng.integers(1, 5)), rng.integers(1, 4, 4)

    def part(own):
        parents = [other for other in range(count) if other != own and rng.random() < 0.3]
        shape = sizes[own], int(rng.integers(1, 4)), *sizes[parents]
        chances = rng.dirichlet(np.full(sizes[own], pick(rng, [0.1, 1])), shape)
        rewards = pick(rng, [rng.normal(size=shape), rng.integers(-1, 2, shape)])

        def step(*cell):
            return [(chance, to, rewards[cell]) for to, chance in enumerate(chances[cell])]

        return ro.Part(range(shape[0]), range(shape[1]), step, parents)

    parts, discount = {own: part(own) for own in range(count)}, pick(rng, [0, 0.5, 0.9, 0.95])
    mdp = ro.FactoredMDP(parts, discount, int(rng.integers(count + 1)), rng.random() < 0.3)
    algorithm = pick(rng, [ro.rpi, ro.rpi, ro.approximate_lp])
    return algorithm, mdp, algorithm.__name__, {"backend": pick(rng, BACKENDS[:9])}


KINDS = {
    "small run": small_run,
    "small solve": lambda rng: exact_solve(rng, small_model),
    "factored run": factored_run,
    "large run": large_run,
    "large solve": lambda rng: exact_solve(rng, lambda *given: large_model(*given, 3000)),
}
SHARES = ["small run"] * 65 + ["small solve"] * 29 + ["factored run"] * 3
SHARES += ["large run"] * 2 + ["large solve"]


def kind_of(seed):
    return SHARES[seed % len(SHARES)]


def build(seed):
    """The algorithm, the model, a name for the features or the criterion, and the options."""
    return KINDS[kind_of(seed)](np.random.default_rng(seed))


def watched(algorithm, mdp, options):
    """The answer, and the routes that it took."""
    with ExitStack() as stack:
        spies = {
            route: stack.enter_context(
                mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))
            )
            for route, (owner, name) in ROUTES.items()
        }
        answer = algorithm(mdp, **options)
    routes = [route for route, spy in spies.items() if spy.called]
    if "sparse program" in routes and "highs" in answer.history["solver"]:
        routes.append("sparse simplex")
    return answer, routes


def ending_of(error, mdp, traits):
    """A refusal is fair if totals may be unbounded or are all dead ends, or a chance is tiny."""
    if isinstance(error, ro.ModelError) and "total" in traits:
        model, moves = mdp.pairs, mdp.transitions
        resting = sustainable(moves, model.state, model.rewards == 0)
        goals = resting | (moves.sum(axis=1) < 0.5)
        finite = surely_reaching(moves, model.state, goals) & ~model.terminal
        finite[model.state[resting]] = False  # a cycle that pays 0 is an end, like a terminal state
        return "refused" if mdp.step_rewards.max() > 0 or not finite.any() else "crash"
    if isinstance(error, ro.SolverError) and {"total", "average"} & {*traits}:
        return "refused" if mdp.transitions.data.min(initial=1.0) < 1e-12 else "crash"
    # The approximate LP has no earlier iterate to fall back on, so it raises.
    failed = isinstance(error, ro.SolverError) and isinstance(mdp, ro.FactoredMDP)
    return "solver_failure" if failed else "crash"


def trial(seed):
    """What was tried, and how it ended."""
    row, started = {"seed": seed, "kind": kind_of(seed), "traits": []}, time.process_time()
    mdp = None
    try:
        with warnings.catch_warnings(action="error"):
            warnings.simplefilter("ignore", ro.SolverWarning)
            algorithm, mdp, name, options = build(seed)
            shown = {key: str(value)[:20] for key, value in options.items() if "feat" not in key}
            row |= {"case": f"{mdp} {name} {shown}", "discount": mdp.discount}
            row["auto"] = options.get("backend") == "auto"
            row["traits"] = [
                key for key in ("gap", "constraints", "state_features") if key in options
            ]
            row["traits"] += [options.get("criterion"), f"discount {mdp.discount:g}"]
            answer, routes = watched(algorithm, mdp, options)
            rational = mdp.n_states < 16 and mdp.discount < 1 and "horizon" not in options
            report = ro.verify(mdp, answer, exact=rational)
        row["traits"] += routes + [
            f"{c.claim} not checked" for c in report.checks if c.status == "not checked"
        ]
        row["ending"] = getattr(answer, "stop_reason", "solved") if report else "false claim"
        row["detail"] = getattr(answer, "message", "") if report else str(report.failures)
    except Exception as error:
        ending = ending_of(error, mdp, row["traits"])
        row |= {"ending": ending, "detail": traceback.format_exc(limit=-2)}
    return row | {"seconds": time.process_time() - started}


def is_fault(row):
    if row["ending"] in ("false claim", "crash"):
        return True
    if row["auto"] and "gap" in row["traits"]:
        return row["ending"] not in ("gap_reached", "precision_limit")
    return row["auto"] and row["ending"] == "solver_failure" and row["discount"] <= 0.99


def summarise(trials):
    """Print the counts, and return whether all is well."""
    for kind in KINDS:
        own = [row for row in trials if row["kind"] == kind]
        traits = Counter(trait for row in own for trait in row["traits"] if trait)
        print(f"{kind}: {len(own)} trials, {sum(row['seconds'] for row in own):.0f} CPU s")
        print("  endings:", dict(Counter(row["ending"] for row in own)))
        print("  traits:", dict(sorted(traits.items())))
    auto = [row for row in trials if row.get("auto")]
    print("gap= under auto:", dict(Counter(r["ending"] for r in auto if "gap" in r["traits"])))
    gave_up = sum(row["ending"] == "solver_failure" for row in auto)
    large = [row["traits"] for row in trials if row["kind"] == "large run"]
    missed = {*ROUTES, "sparse simplex"}.difference(*large) if len(large) >= 50 else set()
    faults = sum(map(is_fault, trials))
    print(f"{faults} faults. auto gave up in {gave_up} of {len(auto)}. Routes missed: {[*missed]}")
    return not (faults or missed or gave_up > 0.005 * len(auto))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--only", choices=KINDS, action="append")
    parser.add_argument("--workers", type=int, default=-1)
    parser.add_argument("--log", type=Path)
    arguments = parser.parse_args()
    log, done = arguments.log, {}
    if log and log.exists():
        done = {row["seed"]: row for row in map(json.loads, log.read_text().splitlines())}
    seeds = range(arguments.first, arguments.first + arguments.count)
    seeds = [seed for seed in seeds if kind_of(seed) in (arguments.only or KINDS)]
    jobs = (delayed(trial)(seed) for seed in seeds if seed not in done)
    for row in Parallel(arguments.workers, return_as="generator")(jobs):
        done[row["seed"]] = row
        if log:
            with log.open("a") as file:
                print(json.dumps(row), file=file)
        if is_fault(row):
            print(
                f"[{row['ending']}] {row['seed']}: {row.get('case')}: {row['detail']}", flush=True
            )
    sys.exit(not summarise([done[seed] for seed in seeds]))


if __name__ == "__main__":
    import stress  # so that workers get `trial` by name: not all that it uses can be pickled

    stress.main()
