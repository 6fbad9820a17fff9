"""When should a pump be repaired? From a table to a policy, a comparison and a saved result."""

import tempfile
from pathlib import Path

import pandas as pd

import rpi_opt as ro

table = pd.DataFrame(
    [
        ("good", "run", "good", 0.7, 0),
        ("good", "run", "worn", 0.3, 0),
        ("worn", "run", "worn", 0.6, 2.5),
        ("worn", "run", "broken", 0.4, 2.5),
        ("worn", "repair", "good", 0.9, 8),
        ("worn", "repair", "worn", 0.1, 8),
        ("broken", "repair", "good", 1, 25),
    ],
    columns=["state", "action", "next_state", "probability", "cost"],
)
mdp = ro.FiniteMDP.from_table(table, discount=0.95, initial="good")
best = ro.solve(mdp)
run_to_failure = mdp.evaluate({"good": "run", "worn": "run", "broken": "repair"})

comparison = {"action": best.policy, "cost": best.values, "cost if run to failure": run_to_failure}
print(pd.DataFrame(comparison, index=mdp.states))

with tempfile.TemporaryDirectory() as folder:
    ro.write_mdp(mdp, Path(folder, "pump.csv"))  # for `rpi-opt solve pump.csv --discount 0.95`
    best.save(Path(folder, "pump.nc"))
    saved = ro.read_result(Path(folder, "pump.nc"))
print(ro.verify(saved.mdp, saved))
