"""Jack's car rental (Sutton and Barto, example 4.2): how many cars to move overnight?

A state is the cars at the two sites, and an action the net number moved from the first to the
second. Only the cars there in the morning decide what follows, so that is a post-decision state.
"""

from itertools import product

import numpy as np
from scipy.stats import poisson

import rpi_opt as ro

CARS, MOVES = np.arange(21), np.arange(-5, 6)
RENT, MOVING_COST = 10, 2


def capped(mean, most):
    """The chances that a Poisson number, cut off at `most`, is 0, 1, ..., most."""
    return np.append(poisson.pmf(np.arange(most), mean), poisson.sf(most - 1, mean))


def day(requests, returns):
    """For each morning's cars at a site: the chances of the evening's, and the expected rent."""
    evening, rent = np.zeros((len(CARS), len(CARS))), np.zeros(len(CARS))
    for cars in CARS:
        for rented, chance in enumerate(capped(requests, cars)):
            evening[cars, cars - rented :] += chance * capped(returns, CARS[-1] - cars + rented)
            rent[cars] += chance * RENT * rented
    return evening, rent


(evening_1, rent_1), (evening_2, rent_2) = day(3, 3), day(4, 2)
states = list(product(CARS.tolist(), repeat=2))
first, second = np.array(states).T[:, :, None]
morning_1, morning_2 = (first - MOVES).clip(0, CARS[-1]), (second + MOVES).clip(0, CARS[-1])

mdp = ro.FiniteMDP.from_post_decision(
    post_state=morning_1 * len(CARS) + morning_2,
    transitions=np.kron(evening_1, evening_2),
    rewards=rent_1[morning_1] + rent_2[morning_2] - MOVING_COST * abs(MOVES),
    discount=0.9,
    feasible=(first >= MOVES) & (second >= -MOVES),
    states=states,
    actions=MOVES,
    coordinates=["cars at first site", "cars at second site"],
)
best = ro.solve(mdp)
print(best)
best.plot().savefig("jacks_car_rental.png", dpi=150)
