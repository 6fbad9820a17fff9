"""RPI with its defaults on models too large to list, beside other policies and floors.

The competition's SysAdmin instances are read from the folder that RPI_OPT_SYSADMIN names, as
instance1.rddl to instance7.rddl. They come with the package rddlrepository, under IPPC2011.

python benchmarks/factored.py    prints the comparison in docs/large-models.md
"""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
from harness import Row, alone, seconds, timed
from scipy.optimize import brentq

import rpi_opt as ro

GIGABYTES = 4
EPISODES = 10_000


def ring(count, budget):
    """Guestrin's ring, in which computer 0 pays double."""

    def step(pay, up, action, parent):
        chance = 1 if action == "reboot" else [[0.05, 0.09], [0.5, 0.9]][up][parent]
        return [(chance, 1, pay * up), (1 - chance, 0, pay * up)]

    parts = {
        i: ro.Part([0, 1], ["wait", "reboot"], partial(step, 1 + (i == 0)), [(i - 1) % count])
        for i in range(count)
    }
    return ro.FactoredMDP(parts, 0.95, budget)


def instance(number):
    text = Path(os.environ["RPI_OPT_SYSADMIN"], f"instance{number}.rddl").read_text("utf-8")
    graph = {name: [] for name in re.search(r"computer : \{(.*?)\}", text)[1].split(",")}
    for parent, child in re.findall(r"CONNECTED\((\w+),(\w+)\)", text):
        graph[child].append(parent)
    return ro.mdps.sysadmin(graph, recovery=float(re.search(r"REBOOT-PROB = ([\d.]+)", text)[1]))


# For each model, how to build it and the seconds that a whole run should take.
MODELS = {
    "Ring of 40, budget 1": (partial(ring, 40, 1), 10),
    "Ring of 40, budget 4": (partial(ring, 40, 4), 10),
    "Fleet of 20, 4 crews": (partial(ro.mdps.fleet, 20, 4), 10),
    "Fleet of 50, 8 crews": (partial(ro.mdps.fleet, 50, 8), 10),
    "Fleet of 100, 15 crews": (partial(ro.mdps.fleet, 100, 15), 60),
}
if "RPI_OPT_SYSADMIN" in os.environ:
    MODELS |= {f"SysAdmin instance {k}": (partial(instance, k), 60) for k in range(1, 8)}


def whole_run(name):
    taken, result = timed(lambda: ro.rpi(MODELS[name][0]()))
    return taken, result.certificate.mean_lower, result.certificate.mean_upper


def factored():
    for name, (_, limit) in MODELS.items():
        (taken, floor, ceiling), peak = alone(whole_run, name)
        work = f"`rpi`: {name}"
        ours, target = f"{seconds(taken)}, {peak:.1f} GB", f"{limit} s, {GIGABYTES} GB"
        yield Row(
            work, ours, "", "", target, taken <= limit and peak < GIGABYTES and floor < ceiling
        )


def whittle(mdp):
    """Each state's priority is the price of a repair at which its machine alone would tie."""

    def advantage(part, state, price):
        alone = ro.FiniteMDP(part.transitions, part.rewards - [0, price], mdp.discount)
        q_values = ro.solve(alone).q_values.values
        return q_values[state, 1] - q_values[state, 0]

    parts = dict(zip(mdp.names, mdp.parts, strict=True))
    return mdp.ranking(
        lambda name, s: brentq(partial(advantage, parts[name], s), -99, 999, xtol=1e-4)
    )


def compare():
    heads = "Model", "States", "RPI", "Rule", "Whittle", "LP's policy", "RPI's floor"
    print(f"| {' | '.join(heads)} | Textbook floor | Ceiling |\n{'|---' * 9}|")
    for name, (build, _) in MODELS.items():
        mdp, is_fleet = build(), name.startswith("Fleet")
        result = ro.rpi(mdp)
        # The LP gets its best shot: the better of our features and one table for each part.
        programs = [ro.approximate_lp(mdp, features, true_return=False) for features in (None, [])]

        def earns(policy, mdp=mdp):
            run = ro.simulate(mdp, policy, EPISODES, seed=1)
            return run.mean, run.standard_error

        rule = mdp.ranking(lambda _, s, *__, worn=is_fleet: s * (s >= 2) if worn else not s)
        earned = [earns(result), earns(rule), earns(whittle(mdp)) if is_fleet else None]
        earned.append(max(earns(program) for program in programs))
        textbook = max(program.certificate.mean_lower for program in programs)
        bounds = result.certificate.mean_lower, textbook, result.certificate.mean_upper
        cells = [f"{one[0]:.1f}" if one else "" for one in earned] + [f"{b:.1f}" for b in bounds]
        cells[0] += f" ± {earned[0][1]:.1f}"
        print(
            f"| {name} | 1e{np.log10(float(mdp.n_states)):.0f} | {' | '.join(cells)} |", flush=True
        )


if __name__ == "__main__":
    compare()
