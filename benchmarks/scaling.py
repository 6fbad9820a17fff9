"""Time the public functions on a small input, and on inputs 10 and 100 times larger.

    python benchmarks/scaling.py [WORD ...]      only the jobs whose name has one of these

It exits with 1 if the last tenfold step costs over 30 times as much, which cache misses alone do
not explain. `files.py` does the same for readers, writers and converters.
"""

import io
import sys
from functools import partial

import numpy as np
from harness import seconds, timed
from threadpoolctl import threadpool_limits

import rpi_opt as ro

PAIRS = 2_000, 20_000, 200_000
MAX_GROWTH = 30
# Below this many seconds, a ratio says more about fixed costs and noise than about growth.
NEGLIGIBLE = 0.25


def catalogue(pairs):
    mdps, side = ro.mdps, round(pairs**0.5)
    return {
        "inventory": partial(mdps.inventory, side),
        "chain_walk": partial(mdps.chain_walk, pairs // 2),
        "controlled_queue": partial(mdps.controlled_queue, pairs // 4),
        "machine_replacement": partial(mdps.machine_replacement, pairs // 2),
        "forest": partial(mdps.forest, pairs // 2),
        "grid_world": partial(mdps.grid_world, side // 2, side // 2, slip=0.1),
        "garnet": partial(mdps.garnet, pairs // 4, 4, 3, seed=7),
    }


def jobs(pairs):
    for name, build in catalogue(pairs).items():
        yield f"mdps.{name}", build
        yield f"solve {name}", partial(ro.solve, build())
    side = round(pairs**0.5) // 2
    maze = {"jumps": {}, "terminal": [(0, 0)], "slip": 0.1, "step_reward": -1, "discount": 1}
    yield "solve at discount 1", partial(ro.solve, ro.mdps.grid_world(side, side, **maze))

    mdp = catalogue(pairs)["garnet"]()
    for method in "policy_iteration", "modified_policy_iteration", "value_iteration":
        yield f"solve by {method}", partial(ro.solve, mdp, method)
    yield "solve a queue by lp", partial(ro.solve, ro.mdps.controlled_queue(pairs // 40), "lp")
    for spec in "tabular", "aggregation:20", "polynomial:4", "rbf:8", "tiles:6", "random:12":
        yield f"features {spec}", partial(ro.features.from_spec, mdp, spec)
        yield f"rpi with {spec}", partial(ro.rpi, mdp, ro.features.from_spec(mdp, spec))
    yield "features.from_function", partial(ro.features.from_function, mdp, lambda s, a: [s, a])

    solution, features = ro.solve(mdp), ro.features.random(mdp, 12)
    run = partial(ro.rpi, mdp, features)
    for norm in ro.Lp(2), ro.Nearest(2), ro.Nearest(3), ro.Nearest(np.inf):
        yield f"rpi with {norm}", partial(run, norm=norm)
    small = catalogue(pairs // 10)["garnet"]()
    few = ro.features.random(small, 12)
    yield "rpi with LInf, a tenth the size", partial(ro.rpi, small, few, norm=ro.LInf())
    signs = partial(ro.rpi, small, few, constraints=lambda weights: weights >= 0)
    yield "rpi with constraints, a tenth the size", signs
    for backend in "piqp", "highs", "cvxpy:CLARABEL":
        yield f"rpi on {backend}", partial(run, backend=backend)
    cubic = ro.features.polynomial(mdp, 3, of="states")
    yield "rpi on state values", partial(ro.rpi, mdp, state_features=cubic)
    yield "rpi with a gap", partial(run, gap=0.01)
    yield "rpi, monotone in the mean", partial(run, monotone="mean")
    for algorithm in ro.conservative_rpi, ro.ampi_q, ro.trpo, ro.lspi:
        yield algorithm.__name__, partial(algorithm, mdp, features, max_iterations=5)
    yield "approximate_lp", partial(ro.approximate_lp, mdp, features)
    yield "evaluate", partial(mdp.evaluate, solution.policy)
    yield "bellman", partial(mdp.bellman, solution.q_values)
    yield "certify", partial(ro.certify, mdp, solution.q_values)
    yield "to_gymnasium", mdp.to_gymnasium
    for name, answer in ("solution", solution), ("run", run()):
        yield f"verify a {name}", partial(ro.verify, mdp, answer)
        yield f"plot a {name}", lambda answer=answer: answer.plot().savefig(io.BytesIO())


def main(*words):
    print(f"| Job | {' | '.join(f'{pairs:,} pairs' for pairs in PAIRS)} |\n|---|---|---|---|")
    steep = []
    ro.solve(ro.mdps.chain_walk(100_000))  # loading the compiled sweeps is no growth
    for (name, warm_up), *sized in zip(*map(jobs, (400, *PAIRS)), strict=True):
        if words and not any(word in name for word in words):
            continue
        warm_up()
        with threadpool_limits(1):
            spent = [timed(job)[0] for _, job in sized]
        print(f"| {name} | {' | '.join(map(seconds, spent))} |", flush=True)
        if spent[-1] > max(MAX_GROWTH * spent[-2], NEGLIGIBLE):
            steep.append(name)
    sys.exit(f"Growing too fast: {'; '.join(steep)}" if steep else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
