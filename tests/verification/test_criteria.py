"""Each criterion's optimum against enumeration, and damaged answers that must fail."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rpi_opt as ro
from rpi_opt.mdps.pairs import Policy
from rpi_opt.verification.arithmetic import Dynamics
from rpi_opt.verification.optimum import OptimalGain, Optimum, OptimumByTime
from rpi_opt.verification.reachability import surely_reaching, sustainable

seeds = st.integers(0, 10**6)
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def scattered(seed, rewards=(-2, -1, 0, 1, 3), terminal=None):
    """Four states with few successors, so periods, dead ends and several classes are common."""
    rng = np.random.default_rng(seed)
    moves = np.eye(4)[rng.integers(4, size=(4, 2))]
    moves += np.eye(4)[rng.integers(4, size=(4, 2))] * (rng.random((4, 2, 1)) < 0.4)
    paid = rng.choice(rewards, (4, 2))
    paid[terminal or []] = 0
    return ro.FiniteMDP(moves / moves.sum(2, keepdims=True), paid, 1, terminal=terminal)


def every_policy(mdp):
    """Each policy, with its chain, its rewards and the limit of its chain's mean powers."""
    runs = np.split(np.arange(mdp.n_pairs), mdp.pairs.by_state.start[1:-1])
    for pairs in map(np.array, product(*runs)):
        chain = mdp.transitions.toarray()[pairs]
        limit = np.linalg.matrix_power((chain + np.eye(4)) / 2, 2**12)
        yield Policy(pairs), chain, mdp.pairs.rewards[pairs], limit


@quick
@given(seeds, st.sampled_from([None, [3]]))
def test_gains_match_enumeration(seed, terminal):
    mdp, gains = scattered(seed, terminal=terminal), []
    dynamics = Dynamics(mdp.pairs)
    for policy, _, rewards, limit in every_policy(mdp):
        gains.append(limit @ rewards)
        assert dynamics.long_run(policy, mdp.pairs.rewards)[0].values == pytest.approx(gains[-1])
    assert OptimalGain(dynamics, policy, np.zeros(4)).low.values == pytest.approx(
        np.max(gains, axis=0)
    )


@quick
@given(seeds)
def test_totals_with_dead_ends_match_enumeration(seed):
    mdp = scattered(seed, rewards=(-2, -1, 0), terminal=[3])
    dynamics, totals = Dynamics(mdp.pairs), {}
    for policy, chain, rewards, limit in every_policy(mdp):
        total = np.linalg.solve(np.eye(4) - chain + limit, rewards)
        totals[policy] = np.where(limit @ rewards < -1e-9, -np.inf, total)
        assert dynamics.evaluate(policy).values == pytest.approx(totals[policy], abs=1e-9)
    best, model = np.max([*totals.values()], axis=0), mdp.pairs
    goals = sustainable(dynamics.moves, model.state, model.rewards == 0)
    assert (surely_reaching(dynamics.moves, model.state, goals) == np.isfinite(best)).all()
    start = min(
        (policy for policy in totals if (np.isinf(totals[policy]) == np.isinf(best)).all()),
        key=lambda policy: totals[policy][np.isfinite(best)].sum(),
    )
    with np.errstate(invalid="ignore"):
        assert Optimum(dynamics, start).low.values == pytest.approx(best, abs=1e-9)


def test_the_gain_of_a_long_queue_that_is_almost_never_full():
    count = 1000
    moves = 0.2 * np.eye(count, k=-1) + 0.8 * np.eye(count, k=1)
    moves[0, 0], moves[-1, -1] = 0.2, 0.8
    mdp = ro.FiniteMDP(moves[:, None], np.arange(count)[::-1], 1)
    gain = Dynamics(mdp.pairs).long_run(Policy(np.arange(count)), mdp.pairs.rewards)[0]
    assert gain.values == pytest.approx(1 / 3, abs=1e-8)  # ρ / (1 − ρ)


def test_backward_induction_on_the_forest():
    dynamics, waiting = Dynamics(ro.mdps.forest().pairs), Policy(np.tile([0, 2, 4], (2, 1)))
    optimum = OptimumByTime(dynamics, waiting, np.zeros(3))
    assert optimum.low.values == pytest.approx(np.array([[0.81, 3.24, 7.24], [0, 1, 4]]))
    assert optimum.first[1].values == pytest.approx(np.array([[0, 3.24, 7.24], [0, 0, 4]]))
