"""What it is worth to be in a terminal state."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rpi_opt as ro
from rpi_opt import FiniteMDP
from tests.reference import Arrays

CELLS = [(x, y) for x in range(1, 5) for y in range(1, 4) if (x, y) != (2, 2)]
EXITS = {(4, 3): 1, (4, 2): -1}
MOVES = {"up": (0, 1), "right": (1, 0), "down": (0, -1), "left": (-1, 0)}
BASE = Arrays.random(0, 5, 2)
P, R = BASE.transitions, BASE.rewards


def walk(cell, action):
    dx, dy = MOVES[action]
    for chance, (x, y) in (0.8, (dx, dy)), (0.1, (dy, dx)), (0.1, (-dy, -dx)):
        target = cell[0] + x, cell[1] + y
        yield chance, target if target in CELLS else cell, -0.04


def grid_from_arrays(rewards, terminal):
    moves = np.zeros((11, 4, 11))
    for s, a in np.ndindex(11, 4):
        for chance, target, _ in walk(CELLS[s], list(MOVES)[a]):
            moves[s, a, CELLS.index(target)] += chance
    return FiniteMDP(moves, rewards, 1, states=CELLS, actions=MOVES, terminal=terminal)


def grid_from_a_table():
    rows = [
        (s, a, *outcome) for s in CELLS if s not in EXITS for a in MOVES for outcome in walk(s, a)
    ]
    frame = pd.DataFrame(rows, columns=["state", "action", "probability", "next_state", "reward"])
    return FiniteMDP.from_table(frame, 1, terminal=EXITS)


@pytest.mark.parametrize(
    "build",
    [
        lambda: FiniteMDP.from_function((1, 1), list(MOVES), walk, 1, terminal=EXITS),
        lambda: grid_from_arrays([EXITS.get(cell, -0.04) for cell in CELLS], EXITS),
        lambda: grid_from_arrays([-0.04] * 11, EXITS),
        grid_from_a_table,
    ],
)
def test_russell_and_norvigs_grid(build):
    solution = ro.solve(mdp := build())
    book = {(1, 3): 0.812, (2, 3): 0.868, (3, 3): 0.918, (1, 1): 0.705} | EXITS
    for values in solution.values, mdp.evaluate(solution.policy):
        found = dict(zip(mdp.states, values.values, strict=True))
        assert {cell: found[cell] for cell in book} == pytest.approx(book, abs=5e-4)


def test_rewards_of_a_plain_terminal_state_are_refused_unless_every_step_pays_them():
    with pytest.raises(ro.ModelError, match=r"terminal=\{\(4, 2\): -1\}"):
        grid_from_arrays([EXITS.get(cell, -0.04) for cell in CELLS], list(EXITS))
    for at_exits in 0, -0.04, np.nan:
        mdp = grid_from_arrays([at_exits if c in EXITS else -0.04 for c in CELLS], list(EXITS))
        assert ro.solve(mdp).values.values[-3:] == pytest.approx([-0.05, 0, 0], abs=0.02)


@pytest.mark.parametrize("sign", [1, -1])
def test_every_answer_counts_the_value(sign, tmp_path):
    # The same model with no terminal state: one that stays put and pays 7 * (1 - discount).
    moves, rewards, initial = P.copy(), R.copy(), np.full(5, 0.2)
    moves[4], rewards[4] = np.eye(5)[4], 7 * 0.1
    best = sign * Arrays(moves, rewards, 0.9).optimum()
    paid = {"rewards": R} if sign > 0 else {"costs": -R}
    mdp = FiniteMDP(P, discount=0.5, terminal={4: 7 * sign}, initial=initial, **paid)
    ro.write_mdp(mdp, tmp_path / "model.nc")
    ro.write_mdp(mdp, tmp_path / "model.csv")
    for name in "model.nc", "model.csv":
        assert_allclose(ro.solve(ro.read_mdp(tmp_path / name, 0.9)).values, best)
    assert_allclose(
        ro.solve(FiniteMDP.from_gymnasium(mdp.with_discount(0.9).to_gymnasium(), 0.9)).values,
        sign * best,
    )

    mdp = mdp.with_discount(0.9)
    solution, result = ro.solve(mdp), ro.rpi(mdp, ro.features.tabular(mdp))
    by_states = ro.rpi(mdp, state_features=np.eye(5))
    certificate = ro.certify(mdp, solution.q_values)
    for values in (
        *(answer.values for answer in (solution, result, by_states)),
        *(
            answer.q_values.isel(action=mdp.greedy(answer.q_values))
            for answer in (solution, result, by_states)
        ),
        mdp.evaluate(solution.policy),
        certificate.lower,
        certificate.upper,
        ro.solve(mdp, horizon=300).values[0],
    ):
        assert_allclose(values, best, atol=1e-5)
    assert_allclose(mdp.bellman(solution.q_values), solution.q_values)
    for name in "estimate", "true_return", "lower", "upper":
        assert result.history[name].values[-1] == pytest.approx(best.mean(), abs=1e-5)
    low, high = ro.simulate(mdp, solution.policy, episodes=4000, seed=0).interval
    assert low < best.mean() < high
    assert all(ro.verify(mdp, answer).passed for answer in (solution, result, by_states))


def test_the_catalogues_grid_takes_values():
    mdp = ro.mdps.grid_world(1, 3, jumps={}, terminal={(0, 2): 8}, discount=0.5)
    assert_allclose(ro.solve(mdp).values, [2, 4, 8])


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_outcome_that_ends_in_a_terminal_state_earns_its_value(vectorized):
    def step(state, action):
        return [(0.5, 1, 1, True), (0.5, 2, 0, True)]

    mdp = FiniteMDP.from_function(0, ["go"], step, 0.5, terminal={1: 8}, vectorized=vectorized)
    assert mdp.evaluate({0: "go"}).values.tolist() == [0.5 * (1 + 0.5 * 8), 8]


@pytest.mark.parametrize(
    ("terminal", "message"),
    [
        ({4: np.nan}, "gives nan to state 4"),
        ({4: "high"}, "gives 'high' to state 4"),
        ({7: 1}, "7, which is not a state"),
        (pd.Series({4: 1}), "could be states or their values"),
    ],
)
def test_bad_values_are_named(terminal, message):
    with pytest.raises(ro.ModelError, match=message):
        FiniteMDP(P, R, 0.9, terminal=terminal)
