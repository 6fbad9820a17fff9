"""Thirty pumps on three pipelines share two crews: 2e14 states, and a floor under the policy.

A pump wears faster while the one upstream of it is broken. A crew can patch a pump, which is cheap
and may not hold, or overhaul it.
"""

import rpi_opt as ro

CONDITIONS = ["good", "worn", "broken"]
OUTPUT = {"good": 10, "worn": 7, "broken": 0}


def step(condition, action, upstream="good"):
    if action == "overhaul":
        return [(1, "good", -12)]
    if action == "patch":
        return [(0.6, "good", -3), (0.4, condition, -3)]
    chance = 0.2 if upstream == "broken" else 0.06
    worse = "worn" if condition == "good" else "broken"
    return [(chance, worse, OUTPUT[condition]), (1 - chance, condition, OUTPUT[condition])]


pumps = {
    f"{line}{k}": ro.Part(
        CONDITIONS, ["run", "patch", "overhaul"], step, [f"{line}{k - 1}"] if k else []
    )
    for line in "ABC"
    for k in range(10)
}
network = ro.FactoredMDP(pumps, discount=0.9, budget=2, initial=["good"] * 30)

result = ro.rpi(network, features=[])  # one table for each pump, which keeps the ranking short
print(result)

today = dict.fromkeys(pumps, "good") | {"A3": "broken", "B0": "worn", "C9": "broken"}
jobs = {name: job for name, job in zip(pumps, result.policy(today), strict=True) if job != "run"}
print(f"\nToday: {jobs}, worth at least {result.certificate.lower(today):.0f}")


def wait_for_a_breakdown(name, condition, *upstream):
    return condition == "broken", "overhaul"


print("\nOverhauling only what is broken:", ro.certify(network, wait_for_a_breakdown), sep="\n")
print(ro.simulate(network, network.ranking(wait_for_a_breakdown)))
result.plot().savefig("pump_stations.png")
