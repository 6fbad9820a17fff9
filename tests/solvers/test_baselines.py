from functools import partial

import numpy as np
import pytest
from scipy import optimize, special

import rpi_opt as ro
from rpi_opt.solvers.baselines import linear_program, tighten

S, A, D, DISCOUNT = 6, 3, 5, 0.8
BASELINES = {
    "ampi_q": ro.ampi_q,
    "lspi": ro.lspi,
    "trpo": partial(ro.trpo, max_iterations=200),
    "approximate_lp": ro.approximate_lp,
}
each_baseline = pytest.mark.parametrize("baseline", BASELINES.values(), ids=BASELINES)


class Plain:
    """A random model and features as bare arrays, with the textbook's formulas."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.moves = rng.dirichlet(np.full(S, 0.4), S * A)
        self.rewards = rng.normal(size=S * A)
        self.features = np.c_[np.ones(S * A), rng.normal(size=(S * A, D - 1))]
        self.mdp = ro.FiniteMDP(self.moves.reshape(S, A, S), self.rewards.reshape(S, A), DISCOUNT)

    def following(self, chances):
        """The pairs-by-pairs matrix of a policy."""
        return (self.moves[:, :, None] * chances).reshape(S * A, S * A)

    def q_values(self, chances):
        return np.linalg.solve(np.eye(S * A) - DISCOUNT * self.following(chances), self.rewards)


def awkward(seed):
    """Costs, barred actions, a terminal state and labels."""
    rng = np.random.default_rng(seed)
    feasible = rng.random((S, A)) < 0.7
    feasible[:, 1] = True
    return ro.FiniteMDP(
        rng.dirichlet(np.full(S, 0.4), (S, A)),
        costs=rng.normal(size=(S, A)),
        discount=DISCOUNT,
        feasible=feasible,
        terminal={2: 0},
        actions=["x", "y", "z"],
    )


@each_baseline
def test_tabular_features_give_the_published_optimum_of_the_forest(baseline):
    mdp = ro.mdps.forest()
    result = baseline(mdp, ro.features.tabular(mdp))
    np.testing.assert_allclose(mdp.evaluate(result.probabilities), [26.244, 29.484, 33.484], 1e-4)


@each_baseline
def test_tabular_features_give_the_optimal_policy_of_an_awkward_model(baseline):
    mdp = awkward(0)
    result = baseline(mdp, ro.features.tabular(mdp))
    np.testing.assert_allclose(mdp.evaluate(result.policy), ro.solve(mdp).values, atol=1e-9)


@each_baseline
@pytest.mark.parametrize("seed", range(3))
def test_the_certificate_holds_and_the_weights_give_the_estimate(baseline, seed):
    mdp = awkward(seed)
    features = np.random.default_rng(seed).normal(size=(mdp.n_pairs, 4)) * [1e-6, 1, 1e6, 1]
    features[:, 3] = features[:, 1]
    result = baseline(mdp, features)
    for values in (mdp.evaluate(result.probabilities), ro.solve(mdp).values):
        assert (result.certificate.lower - 1e-12 <= values).all()
        assert (values <= result.certificate.upper + 1e-12).all()
    rebuilt = (features @ result.weights.values + result.intercept) * mdp.pairs.live
    np.testing.assert_allclose(rebuilt, result.pair_values, atol=1e-9)


@each_baseline
@pytest.mark.parametrize("reward", [0.0, -3.0])
def test_constant_rewards_and_one_action(baseline, reward):
    mdp = ro.FiniteMDP(np.ones((1, 1, 1)), [[reward]], 0.5)
    certificate = baseline(mdp, np.zeros((1, 1))).certificate
    np.testing.assert_allclose([certificate.lower, certificate.upper], 2 * reward, atol=1e-9)


def test_ampi_q_is_regression_on_m_step_returns():
    plain, actions = Plain(1), np.array([0, 1, 2, 0, 1, 2])
    result = ro.ampi_q(plain.mdp, plain.features, depth=3, initial_policy=actions, max_iterations=4)
    f = np.zeros(S * A)
    for weights in result.history["weights"].values[1:]:
        for _ in range(3):
            f = plain.rewards + DISCOUNT * plain.following(np.eye(A)[actions]) @ f
        np.testing.assert_allclose(weights, np.linalg.lstsq(plain.features, f)[0])
        f = plain.features @ weights
        actions = f.reshape(S, A).argmax(axis=1)
    assert (result.stop_reason, result.iterations) == ("max_iterations", 4)


def test_simulated_rollouts_have_the_exact_mean_and_follow_the_seed():
    mdp = awkward(1)
    run = partial(ro.ampi_q, mdp, ro.features.tabular(mdp), depth=3)
    exact = run(max_iterations=1).pair_values
    # A rollout's deviation is about 1, so 0.15 is nearly five standard errors.
    np.testing.assert_allclose(run(rollouts=1000, max_iterations=1).pair_values, exact, atol=0.15)
    one, again, other = (run(rollouts=1, seed=s, max_iterations=2).pair_values for s in (1, 1, 2))
    assert one.tolist() == again.tolist() != other.tolist()


def test_ampi_q_says_when_it_diverges():
    # Tsitsiklis and Van Roy's two states, among many worth 0 that pin the constant down.
    moves = np.eye(40)[[1, 1, *range(2, 40)]][:, None]
    mdp = ro.FiniteMDP(moves, np.eye(40)[1], 0.99)
    result = ro.ampi_q(mdp, np.c_[[1, 2] + [0] * 38], depth=1, max_iterations=2000)
    assert result.stop_reason == "diverged"
    assert result.certificate.lower[1] <= 100 <= result.certificate.upper[1]


def test_verify_finds_that_ampi_q_is_no_lower_bound():
    mdp = ro.mdps.inventory(9)
    features = ro.features.random(mdp, 10)
    report = ro.verify(mdp, ro.ampi_q(mdp, features))
    assert (report["lower bound"].status, report["certificate"].status) == ("fail", "pass")
    assert ro.verify(mdp, ro.rpi(mdp, features)).passed


@pytest.mark.parametrize("ridge", [0.0, 0.5])
def test_lspi_solves_the_projected_bellman_equation(ridge):
    plain = Plain(2)
    result = ro.lspi(plain.mdp, plain.features, ridge=ridge, max_iterations=1)
    phi, following = plain.features, plain.following(np.full((S, A), 1 / A))
    system = phi.T @ ((1 + ridge) * phi - DISCOUNT * following @ phi)
    np.testing.assert_allclose(result.weights, np.linalg.solve(system, phi.T @ plain.rewards))


def test_trpo_steps_along_the_natural_gradient_of_the_true_return():
    plain = Plain(3)
    phi, step = plain.features[:, 1:], 1e-4

    def policy(weights):
        return special.softmax((phi @ weights).reshape(S, A), axis=1)

    def true_return(weights):
        return policy(weights).ravel() @ plain.q_values(policy(weights)) / S

    uniform = np.full(S * A, 1 / (S * A))
    visits = np.linalg.solve(
        np.eye(S * A) - DISCOUNT * plain.following(policy(np.zeros(D - 1))).T, uniform
    )
    scores = (phi.reshape(S, A, -1) - phi.reshape(S, A, -1).mean(1, keepdims=True)).reshape(
        S * A, -1
    )
    gradient = [
        (true_return(step * e) - true_return(-step * e)) / (2 * step) for e in np.eye(D - 1)
    ]
    expected = scores @ np.linalg.solve(scores.T * visits @ scores, gradient)

    result = ro.trpo(plain.mdp, plain.features, max_kl=0.05, damping=1e-12, max_iterations=1)
    logs = np.log(result.probabilities.values)
    moved = (logs - logs.mean(1, keepdims=True)).ravel()
    np.testing.assert_allclose(
        moved / np.linalg.norm(moved), expected / np.linalg.norm(expected), atol=1e-5
    )
    divergence = (1 - DISCOUNT) * visits @ (np.log(1 / A) - logs.ravel())
    assert 0.02 < divergence <= 0.05


@pytest.mark.parametrize("critic", ["uniform", "on_policy"])
def test_trpos_critic_is_a_least_squares_fit(critic):
    plain, chances = Plain(4), np.full((S, A), 1 / A)
    visits = np.linalg.solve(np.eye(S * A) - DISCOUNT * plain.following(chances).T, np.ones(S * A))
    root = np.sqrt(visits) if critic == "on_policy" else np.ones(S * A)
    expected = np.linalg.lstsq(plain.features * root[:, None], plain.q_values(chances) * root)[0]
    result = ro.trpo(plain.mdp, plain.features, critic=critic, damping=1e-12, max_iterations=1)
    np.testing.assert_allclose(result.weights, expected, atol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "daqp", "highs"])
def test_the_approximate_lp_is_the_program_with_a_row_for_every_policy(backend):
    plain = Plain(5)
    phi, policies = plain.features, np.indices([A] * S).reshape(S, -1).T
    rows = np.vstack([DISCOUNT * plain.moves @ phi[A * np.arange(S) + p] - phi for p in policies])
    bounds = -np.tile(plain.rewards, len(policies))
    expected = optimize.linprog(phi.mean(axis=0), rows, bounds, bounds=(None, None)).fun
    result = ro.approximate_lp(plain.mdp, phi, backend=backend)
    assert result.pair_values.mean() == pytest.approx(expected, rel=1e-6)
    assert (result.q_values >= ro.solve(plain.mdp).q_values - 1e-7).all()


@pytest.mark.parametrize(("objective", "measure"), [("pairs", "q_values"), ("states", "values")])
@pytest.mark.parametrize(
    "mdp",
    [ro.mdps.inventory(29), ro.mdps.controlled_queue(39), ro.mdps.chain_walk(), awkward(0)],
    ids=["post-decision", "costs", "sparse", "terminal"],
)
def test_cutting_planes_find_the_whole_programs_optimum(mdp, objective, measure, monkeypatch):
    features, means = ro.features.polynomial(mdp, 2, joint=True), []
    for limit in (np.inf, 0):
        monkeypatch.setattr(linear_program, "STATES_PER_FEATURE", limit)
        result = ro.approximate_lp(mdp, features, objective=objective)
        means.append(float(getattr(result, measure).mean()))
    assert means[1] == pytest.approx(means[0], rel=1e-4)
    assert (mdp.sign * (result.q_values - ro.solve(mdp).q_values)).min() > -1e-4 * abs(means[0])


def test_each_objective_of_the_approximate_lp_is_best_by_its_own_measure():
    mdp = ro.mdps.inventory(9)
    features = ro.features.random(mdp, 20)
    pairs, states = (ro.approximate_lp(mdp, features, objective=o) for o in ("pairs", "states"))
    assert pairs.q_values.mean() < states.q_values.mean()
    assert states.values.mean() < pairs.values.mean()


@pytest.mark.parametrize("kind", ["rewards", "costs"])
def test_the_approximate_lp_tightens_a_certificate(kind):
    chain = ro.mdps.chain_walk()
    paid = {kind: getattr(chain, kind).values}
    mdp = ro.FiniteMDP(chain.transitions, discount=0.9, **paid)
    features = ro.features.radial_basis(mdp, 10)
    result = ro.rpi(mdp, features)
    narrow = tighten(result, ro.approximate_lp(mdp, features))
    assert narrow.gap < 0.9 * result.certificate.gap
    for values in (mdp.evaluate(result.policy), ro.solve(mdp).values):
        assert ((narrow.lower - 1e-12 <= values) & (values <= narrow.upper + 1e-12)).all()
    with pytest.raises(ro.InputError, match="same FiniteMDP"):
        tighten(result, ro.lspi(chain, features))


@pytest.mark.parametrize(
    ("baseline", "name", "value"),
    [
        (ro.ampi_q, "depth", 0),
        (ro.ampi_q, "rollouts", 1.5),
        (ro.ampi_q, "max_iterations", -1),
        (ro.lspi, "ridge", -1),
        (ro.trpo, "critic", "exact"),
        (ro.trpo, "max_kl", 0),
        (ro.approximate_lp, "objective", "both"),
        (ro.approximate_lp, "backend", "simplex"),
    ],
)
def test_a_bad_setting_is_named(baseline, name, value):
    mdp = ro.mdps.forest()
    with pytest.raises(ro.InputError, match=name):
        baseline(mdp, ro.features.tabular(mdp), **{name: value})


@each_baseline
def test_discount_one_is_refused(baseline):
    with pytest.raises(ro.InputError, match="discount below 1"):
        baseline(ro.mdps.forest().with_discount(1), np.ones((6, 1)))
