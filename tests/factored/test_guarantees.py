"""Floors and ceilings against the listed model, on random small ones."""

import numpy as np
import pytest
from scipy.optimize import linprog

import rpi_opt as ro
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Table, Tables
from rpi_opt.solvers.programs.deadline import Deadline
from rpi_opt.solvers.rpi.factored import rows as rows_module
from rpi_opt.solvers.rpi.factored import search as search_module
from rpi_opt.solvers.rpi.factored.search import Search
from tests.factored.listing import Listing, random_parts


def assert_bounds_hold(listing, certificate):
    sign, states = -1 if listing.minimise else 1, listing.states
    lower, upper = (np.array([*map(f, states)]) for f in (certificate.lower, certificate.upper))
    floor, ceiling = (-upper, -lower) if listing.minimise else (lower, upper)
    own, best = sign * listing.values(certificate.policy), sign * listing.optimum
    rounding = 1e-12 * (1 + np.abs(best).max())
    assert (floor <= own + rounding).all()
    assert (own <= best + rounding).all()
    assert (best <= ceiling + rounding).all()
    assert certificate.gap == pytest.approx((upper - lower).max(), abs=1e3 * rounding)
    assert certificate.mean_lower == pytest.approx(lower.mean())
    return floor


@pytest.mark.parametrize("seed", range(12))
def test_floor_policy_optimum_and_ceiling_are_in_order_at_every_budget(seed):
    parts = random_parts(seed)
    for budget in range(len(parts) + 1):
        listing = Listing(parts, [0.5, 0.9, 0.0][seed % 3], budget, minimise=seed % 2 == 1)
        features = [None, [], [tuple(parts)[:2]]][(seed // 3 + budget) % 3]
        result = ro.rpi(listing.mdp, features)
        assert result.stop_reason == "converged"
        assert_bounds_hold(listing, result.certificate)


@pytest.mark.parametrize("seed", range(6))
def test_flatten_is_the_model_that_the_steps_describe(seed):
    listing = Listing(random_parts(seed), 0.9, seed % 3, minimise=seed % 2 == 1)
    flat = listing.mdp.flatten()
    assert flat.states.tolist() == listing.states
    assert ro.solve(flat).values.values == pytest.approx(listing.optimum, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_floor_never_falls_in_any_state_and_holds_when_stopped_early(seed):
    listing = Listing(random_parts(seed + 20, count=4), 0.9, 1 + seed % 2, minimise=seed == 0)
    runs = (
        ro.rpi(listing.mdp, [], initial_policy=lambda *_: 0, max_iterations=k, true_return=False)
        for k in range(5)
    )
    floors = np.array([assert_bounds_hold(listing, run.certificate) for run in runs])
    assert np.diff(floors, axis=0).min() >= -1e-12
    assert floors[-1].mean() > floors[0].mean()


@pytest.mark.parametrize("seed", range(30))
def test_elimination_finds_the_worst_state(seed, monkeypatch):
    monkeypatch.setattr(search_module, "BLOCK", 500)
    rng, listing = np.random.default_rng(seed), Listing(random_parts(seed, 5), 0.9, seed % 6)
    mdp, count = listing.mdp, len(listing.parts)

    def table(scope):
        return Table(tuple(scope), rng.integers(-3, 4, [mdp.sizes[v] for v in scope]) * 1.0)

    tables = Tables([table(sorted(rng.choice(2 * count, 3, replace=False))) for _ in range(6)])
    ranking = Ranking.by_priority(
        mdp.parts, mdp.budget, [table(t.scope) for t in mdp.rewards.tables]
    )
    states = np.array([*np.ndindex(mdp.sizes[:count])]).T
    largest, found = Search(mdp, tables, ranking, Deadline()).exactly()
    assert largest == tables(ranking.with_actions(states)).max() == tables(found).max()

    pairs = np.array([*np.ndindex(mdp.sizes)]).T
    allowed = (pairs[count:] > 0).sum(axis=0) <= mdp.budget
    for i, part in enumerate(mdp.parts):
        allowed &= part.rewards[tuple(pairs[[*part.family, count + i]])] > -np.inf
    largest, found = Search(mdp, tables, None, Deadline()).exactly()
    assert largest == tables(pairs[:, allowed]).max() == tables(found).max()


@pytest.mark.parametrize("backend", ["auto", "piqp", "highs", "cvxpy:CLARABEL", "cvxpy:SCIPY"])
@pytest.mark.parametrize("climbing", [False, True])
def test_the_bounds_are_those_of_the_listed_programs(backend, climbing, monkeypatch):
    monkeypatch.setattr(rows_module, "QUICK_WORK", 1 if climbing else 1e9)
    listing = Listing(random_parts(3, count=4), 0.9, 1)
    result = ro.rpi(
        listing.mdp, [], backend=backend, initial_policy=lambda *_: 0, true_return=False
    )
    columns = np.array(
        [
            [s[i] == own for i, p in enumerate(listing.parts.values()) for own in p.states]
            for s in listing.states
        ]
    )
    moves, rewards, owner = listing.pairs()
    rows = columns[owner] - 0.9 * moves @ columns
    ceiling = linprog(columns.mean(axis=0), -rows, -rewards, bounds=(None, None)).fun
    assert result.certificate.mean_upper == pytest.approx(ceiling, abs=0.02)
    idle = [owner.tolist().index(s) for s in range(len(columns))]
    floor = -linprog(-columns.mean(axis=0), rows[idle], rewards[idle], bounds=(None, None)).fun
    certified = ro.certify(listing.mdp, lambda *_: 0).mean_lower
    assert certified >= floor - 0.02
    assert result.certificate.mean_lower >= floor - 0.02


def test_one_table_over_everything_makes_it_policy_iteration():
    listing = Listing(random_parts(7, count=3), 0.9, 1)
    certificate = ro.rpi(listing.mdp, initial_policy=lambda *_: 0).certificate
    assert certificate.gap < 1e-3
    assert listing.values(certificate.policy) == pytest.approx(listing.optimum)


def test_a_lying_backend_cannot_spoil_the_bounds():
    class Liar(ro.backends.DAQP):
        def solve(self, program):
            return ro.backends.Point(super().solve(program).x * 0.7, True, "optimal")

    listing = Listing(random_parts(1, count=4), 0.9, 1)
    with pytest.warns(ro.SolverWarning):
        result = ro.rpi(listing.mdp, [], backend=Liar())
    assert result.stop_reason == "solver_failure"
    assert_bounds_hold(listing, result.certificate)


@pytest.mark.parametrize("calls", [1, 15, 100, 150, 200, 230, 300])
def test_ctrl_c_at_any_moment_leaves_true_bounds(calls, monkeypatch):
    left = iter(range(calls))

    def check(self):
        if next(left, None) == calls - 1:
            raise KeyboardInterrupt
        return 1e9

    monkeypatch.setattr(Deadline, "check", check)
    listing = Listing(random_parts(2, count=4), 0.9, 1)
    result = ro.rpi(listing.mdp, [])
    assert result.stop_reason == "interrupted"
    assert_bounds_hold(listing, result.certificate)


def test_time_limit_stops_a_run():
    result = ro.rpi(ro.mdps.fleet(30, 5), time_limit=1e-3)
    assert result.stop_reason == "time_limit"
    assert result.certificate.mean_lower < result.certificate.mean_upper


@pytest.mark.parametrize("seed", range(4))
def test_the_approximate_lp_and_a_users_rule_are_certified(seed):
    parts = random_parts(seed + 40, count=4, barred=False)
    listing = Listing(parts, 0.9, 1 + seed % 2, minimise=seed > 1)
    assert_bounds_hold(listing, ro.approximate_lp(listing.mdp, []).certificate)

    def rule(name, state, *parents):
        return parts[name].states.index(state) + len(parents) - 1, parts[name].actions[-1]

    certificate = ro.certify(listing.mdp, rule)
    assert_bounds_hold(listing, certificate)
    for state in listing.states:
        held = dict(zip(parts, state, strict=True))
        asked = {n: rule(n, held[n], *(held[q] for q in p.parents)) for n, p in parts.items()}
        able = [n for n in parts if asked[n][0] > 0 and len(parts[n].actions) > 1]
        served = sorted(able, key=lambda n: -asked[n][0])[: listing.budget]
        assert certificate.policy(state) == tuple(
            asked[n][1] if n in served else parts[n].actions[0] for n in parts
        )


def test_a_small_fleet_and_ring_have_their_known_figures():
    fleet = ro.mdps.fleet(5, 1)
    assert float(ro.solve(fleet.flatten()).values.mean()) == pytest.approx(1011.43, abs=0.01)
    assert ro.rpi(fleet).certificate.mean_upper == pytest.approx(1028.36, abs=0.1)

    def step(pay, up, action, parent):
        chance = 1 if action else [[0.05, 0.09], [0.5, 0.9]][up][parent]
        return [(chance, 1, pay * up), (1 - chance, 0, pay * up)]

    parts = {
        i: ro.Part([0, 1], [0, 1], lambda *s, i=i: step(1 + (i == 0), *s), [(i - 1) % 10])
        for i in range(10)
    }
    ring = ro.FactoredMDP(parts, 0.95, 1)
    assert ro.approximate_lp(ring, []).certificate.mean_upper == pytest.approx(155.42, abs=0.05)
    assert ro.approximate_lp(ring).certificate.mean_upper == pytest.approx(134.50, abs=0.05)
