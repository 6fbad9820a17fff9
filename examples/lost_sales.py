"""Lost sales with a lead time of 2 (Zipkin, 2008): what does a base-stock rule give away?"""

import numpy as np
from scipy.stats import poisson

import rpi_opt as ro

DEMAND, CAP = poisson.pmf(np.arange(30), 5), 26  # CAP bounds the stock plus what is on order


def model(penalty):
    def step(state, order):
        stock, arriving = state
        for demand, chance in enumerate(DEMAND):
            left, lost = max(stock - demand, 0), max(demand - stock, 0)
            yield chance, (left + arriving, order), left + penalty * lost

    def orders(state):
        return range(CAP + 1 - sum(state))

    names = ["stock", "arriving"]
    return ro.FiniteMDP.from_function((0, 0), orders, step, 1, minimise=True, coordinates=names)


def study(penalty):
    mdp = model(penalty)
    rules = {level: lambda state, up=level: max(up - sum(state), 0) for level in range(10, CAP)}
    table = ro.compare_policies(mdp, rules, criterion="average").drop("optimum")
    level = table["loss"].idxmin()
    share = ro.state_distribution(mdp, rules[level])
    fill_rate = share.values @ np.minimum.outer(share.stock.values, range(30)) @ DEMAND / 5
    return {"Best base stock": level, "Its loss": table["loss"].min(), "Its fill rate": fill_rate}


print(ro.solve(model(penalty=4), criterion="average"))
results = ro.experiments.sweep(study, {"penalty": [1, 4, 9, 19, 39]})
print(results.to_dataframe())
ro.experiments.plot_against(results, "penalty").savefig("lost_sales.png")
