"""Train a critic on a simulator, then check it against the model that the simulator came from.

A machine wears out at random, and running it worn risks damage. The two models below have the
same expected rewards, and so the same exact Q. In one the damage is paid a little at every step,
and in the other all at once, rarely. Needs the ``deep`` extra.
"""

import numpy as np

import rpi_opt as ro
from rpi_opt.deep import RPIDQN, q_table

WEAR = ["new", "used", "worn", "failing"]
MEAN_DAMAGE = [0, 0, 4, 12]


def machine(chance):
    """Damage strikes with this chance, and is larger the rarer it is."""
    outcomes = []  # state, action, next state, probability, reward
    for state, damage in enumerate(MEAN_DAMAGE):
        for successor in (state, min(state + 1, len(WEAR) - 1)):
            outcomes.append((state, 0, successor, 0.5 * chance, 10 - damage / chance))
            outcomes.append((state, 0, successor, 0.5 * (1 - chance), 10))
        outcomes.append((state, 1, 0, 1.0, -5))
    columns = map(np.array, zip(*outcomes, strict=True))
    return ro.FiniteMDP.from_outcomes(*columns, 0.8, states=WEAR, actions=["run", "service"])


def report(title, mdp, **options):
    env = mdp.to_gymnasium(max_steps=20)
    settings = {"gamma": mdp.discount, "net_arch": (32,), "gradient_steps": 64}
    agent = RPIDQN("MlpPolicy", env, seed=0, device="cpu", **settings, **options).learn(7000)

    table, exact = q_table(agent, mdp), ro.solve(mdp)
    policy, certificate = mdp.greedy(table), ro.certify(mdp, table)
    error = table - exact.q_values
    print(f"{title}: {', '.join(policy.values)}")
    print(f"  Q minus the exact Q: {error.min():.1f} to {error.max():.1f}")
    print(
        f"  When new, the critic promises {table[0].max():.1f}, the policy earns "
        f"{mdp.evaluate(policy)[0]:.1f}, and the optimum is {exact.values[0]:.1f}."
    )
    print(f"  Certified: {certificate.lower[0]:.1f} to {certificate.upper[0]:.1f}")


print("Optimal:", ", ".join(ro.solve(machine(1.0)).policy.values))
report("Steady damage", machine(1.0))
report("Rare damage", machine(0.02))
report("Rare damage, the paper's settings", machine(0.02), preset="paper")
