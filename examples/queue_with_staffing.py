"""How many desks should a help centre open? A cost model with state-dependent actions.

The state is (customers, open desks). Each period at most one desk opens or closes, so the
feasible actions depend on the state. Then one customer arrives, one leaves, or nothing happens.
"""

import rpi_opt as ro

ROOM, DESKS = 30, 4
ARRIVAL, SERVICE = 0.35, 0.15  # chances per period; SERVICE is for each busy desk
WAITING, WAGE, OPENING, TURNED_AWAY = 1.0, 3.0, 6.0, 50.0
CHANGE = {"close": -1, "keep": 0, "open": 1}


def actions(state):
    _, desks = state
    return [name for name, change in CHANGE.items() if 1 <= desks + change <= DESKS]


def step(state, action):
    customers, desks = state
    desks += CHANGE[action]
    cost = WAITING * customers + WAGE * desks + OPENING * (action == "open")
    leaving = SERVICE * min(customers, desks)
    if customers < ROOM:
        yield ARRIVAL, (customers + 1, desks), cost
    else:
        yield ARRIVAL, (customers, desks), cost + TURNED_AWAY
    yield leaving, (customers - 1, desks), cost  # never followed when its chance is 0
    yield 1 - ARRIVAL - leaving, (customers, desks), cost


mdp = ro.FiniteMDP.from_function(
    (0, 1), actions, step, discount=0.99, minimise=True, coordinates=["customers", "desks"]
)
exact = ro.solve(mdp)
print(exact)

opening = exact.to_frame().query("action == 'open'")
for desks, customers in opening.groupby("desks")["customers"].min().items():
    print(f"With {desks} open, open another at {customers} customers.")

# The same model by RPI: a few smooth features, and more grown until the policy is within 1.
print(ro.rpi(mdp, ro.features.polynomial(mdp, 2), gap=1.0))
