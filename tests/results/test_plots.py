import io

import numpy as np
import pytest

import rpi_opt as ro
from rpi_opt.results.plots import plot_run, plot_values

pytestmark = pytest.mark.filterwarnings("error")
MOVES = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    return figure


def lines(figure):
    return {line.get_label(): np.asarray(line.get_ydata()) for line in figure.axes[0].lines}


def band(figure):
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def test_a_run_shows_its_history_and_the_known_optimum():
    mdp = ro.mdps.inventory()
    result = ro.rpi(mdp, ro.features.random(mdp, 10))
    figure, history = drawn(result.plot()), result.history
    assert lines(figure)["Optimum"] == pytest.approx(1058.492685)
    assert np.array_equal(lines(figure)["True return"], history.true_return)
    assert np.array_equal(lines(figure)["Estimate"], history.estimate)
    assert band(figure) == (history.lower.min(), history.upper.max())
    assert lines(plot_run(result, optimum=7))["Optimum"][0] == 7


def test_a_barred_action_does_not_flatten_the_picture():
    mdp = ro.FiniteMDP(MOVES, costs=[[1, 1e9], [3, 2], [5, 9]], discount=0.9)
    figure = drawn(plot_run(ro.rpi(mdp, np.eye(6))))
    (low, high), optimum = figure.axes[0].get_ylim(), float(ro.solve(mdp).values.mean())
    assert lines(figure)["Optimum"] == pytest.approx(optimum)
    assert -100 < low < optimum < high < 100
    assert figure.axes[0].get_ylabel() == "Mean cost"


def test_a_run_of_no_steps_with_nothing_to_show():
    mdp = ro.FiniteMDP(MOVES, np.zeros(3), 0.9)
    result = ro.rpi(mdp, np.eye(6), max_iterations=0, true_return=False)
    assert set(lines(drawn(plot_run(result)))) == {"Estimate", "Optimum"}


def test_labels_are_plain_text():
    states = [r"$\unknown{$", "two\nlines " + "x" * 200, (1, 2)]
    mdp = ro.FiniteMDP(MOVES, [[1, 0], [0, 1], [1, 0]], 0.1, states=states, actions=["$5$", 7])
    solution = ro.solve(mdp)
    figure = drawn(solution.plot())
    policy = figure.axes[1]
    texts = [label.get_text() for label in policy.get_xticklabels() + policy.get_yticklabels()]
    assert texts == [r"$\unknown{$", "two lines xxxxxxxxx…", "(1, 2)", "$5$", "7"]
    assert np.array_equal(lines(figure)["Optimum"], solution.values)
    assert policy.collections[0].get_array().filled(0).tolist() == [[1, 0, 1], [0, 1, 0]]


def test_a_stochastic_policy_is_shaded_by_its_chances():
    result = ro.conservative_rpi(ro.mdps.forest(), np.eye(6), max_iterations=1)
    shades = drawn(plot_values(result)).axes[1].collections[0].get_array().filled(0)
    assert np.asarray(shades) == pytest.approx(result.probabilities.values.T)


def test_many_states_share_bins_that_keep_the_extremes():
    solution = ro.solve(ro.mdps.garnet(100_000, 2, 2, discount=0.5))
    figure, certificate = drawn(plot_values(solution)), solution.certificate
    (means,) = lines(figure).values()
    assert len(means) == 400
    assert means.mean() == pytest.approx(float(solution.values.mean()))
    assert band(figure) == (certificate.lower.min(), certificate.upper.max())


def test_the_wrong_kind_of_answer():
    with pytest.raises(ro.InputError, match="needs a Result"):
        plot_run(ro.solve(ro.mdps.forest()))
    with pytest.raises(ro.InputError, match="a Solution or a Result"):
        plot_values(ro.mdps.forest())
