"""Metrics, tables and figures."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from markdown_it import MarkdownIt
from matplotlib.text import Text
from scipy import stats

import rpi_opt as ro
from rpi_opt import experiments as ex
from rpi_opt.errors import InputError

STEPS = np.arange(0, 101, 10)


def ramp(slope, width, seed):
    if (slope, width, seed) == (2, 8, 1):
        raise RuntimeError("diverged")
    return {"curve": xr.DataArray(slope * STEPS + seed**2, coords={"step": STEPS})}


@pytest.fixture(scope="module")
def runs():
    counts = {(1, 4): 5, (1, 8): 3, (2, 4): 0, (2, 8): 3}
    with pytest.warns(ex.SweepWarning):
        return ex.sweep(
            ramp, {"slope": [1, 2], "width": [4, 8]}, lambda slope, width: counts[slope, width]
        )


def test_scores_of_a_line_match_their_closed_forms(runs):
    curve = runs["curve"].sel(slope=1, width=4)
    offsets = np.arange(5) ** 2
    np.testing.assert_allclose(ex.auc(curve), 100**2 / 2 + 100 * offsets)
    np.testing.assert_allclose(ex.terminal_return(curve), 100 + offsets)
    np.testing.assert_allclose(ex.terminal_return(curve, last_fraction=0.3), 90 + offsets)


def test_a_hole_in_a_curve_is_not_skipped():
    curve = xr.DataArray([1.0, np.nan, 1.0], dims="step")
    assert np.isnan(ex.auc(curve))
    assert np.isnan(ex.terminal_return(curve, last_fraction=1))


def test_the_interval_is_scipys(runs):
    summary = ex.summarize(runs, ex.terminal_return(runs["curve"]), confidence=0.9)
    cell, sample = summary.sel(slope=1, width=8), [100, 101, 104]
    expected = stats.ttest_1samp(sample, 0).confidence_interval(0.9)
    np.testing.assert_allclose([cell["low"], cell["high"]], expected)
    np.testing.assert_allclose(cell["std"], np.std(sample, ddof=1))
    assert summary["mean"].sel(slope=2).isnull().all()


def test_the_table_shows_counts_failures_gaps_and_published_figures(runs):
    frame = ex.table(
        runs,
        {"Final": ex.terminal_return(runs["curve"])},
        rows="slope",
        columns="width",
        published={(1, "Final"): {8: "99 ± 1"}},
    )
    assert frame.columns.tolist() == ["slope", "metric", "width = 4", "width = 8"]
    assert frame.values.tolist() == [
        ["1", "Final", "106.0 ± 6.6", "101.7 ± 2.1 (n=3)"],
        ["1", "Final, published", "", "99 ± 1"],
        ["2", "Final", "not run", "1 of 3 failed"],
    ]


LABELS = ["a|b", "<b>x</b>", "*x* _y_ `z` [l](u) ~~s~~ &amp;", "back\\", "=1+1", "-1+A1", "@x"]


def test_markdown_renders_labels_as_the_text_that_they_are():
    text = ex.to_markdown(pd.DataFrame({"two\nlines": LABELS}))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", label)] for label in ["two lines", *LABELS]
    ]


def test_csv_keeps_negative_scores_and_disarms_formulas():
    frame = pd.DataFrame({"=head": ['a,"b"', "-3.5 ± 1.0 (n=4)", "-1+A1", "\t@x"]})
    cells = [row[0] for row in csv.reader(io.StringIO(ex.to_csv(frame)))]
    assert cells == ["'=head", 'a,"b"', "-3.5 ± 1.0 (n=4)", "'-1+A1", "'@x"]


def test_latex_escapes_commands():
    text = ex.to_latex(pd.DataFrame({"name": [r"\emph{a_b} & 5% #1 $"]}))
    rules = [line for line in text.splitlines() if not line.endswith(r"\\")]
    assert rules == [
        r"\begin{tabular}{l}",
        r"\toprule",
        r"\midrule",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert r"\textbackslash{}emph\{a\_b\} \& 5\% \#1 \$ \\" in text.splitlines()


def test_the_suffix_chooses_the_format(tmp_path):
    frame = pd.DataFrame({"a": ["1 ± 2"]})
    for suffix, convert in {"md": ex.to_markdown, "csv": ex.to_csv, "tex": ex.to_latex}.items():
        ex.write_table(frame, tmp_path / f"t.{suffix}")
        assert (tmp_path / f"t.{suffix}").read_text("utf-8") == convert(frame) + "\n"


def test_curves_show_the_means_and_name_the_failures(runs):
    figure = ex.learning_curves(
        runs, "curve", hue="slope", panels="width", estimate=runs["curve"] / 2
    )
    true, estimate = figure.axes[0].lines
    np.testing.assert_allclose(true.get_xydata(), np.c_[STEPS, STEPS + 6])
    np.testing.assert_allclose(estimate.get_ydata(), STEPS / 2 + 3)
    assert [text.get_text() for text in figure.axes[1].texts] == ["2: 1 failed"]


def test_a_density_has_the_samples_mean(runs):
    scores = ex.terminal_return(runs["curve"])
    mean, density = ex.densities(runs, scores, hue="slope", panels="width").axes[0].lines
    x, y = density.get_data()
    assert mean.get_xdata()[0] == pytest.approx(106)
    assert y.max() == 1
    assert np.average(x, weights=y) == pytest.approx(106, abs=0.05)


def test_a_label_keeps_its_colour_when_others_are_hidden():
    runs = ex.sweep(lambda size, seed: {"curve": ("step", [0, size])}, {"size": [1, 2]}, 2)
    both, one = (ex.learning_curves(runs, "curve", hue="size", show=s) for s in (None, [2]))
    assert [line.get_color() for line in one.axes[0].lines] == [both.axes[0].lines[1].get_color()]
    with pytest.raises(InputError, match="show must list"):
        ex.learning_curves(runs, "curve", hue="size", show=[3])


def test_equal_scores_and_odd_labels_can_be_drawn(tmp_path):
    runs = ex.sweep(lambda name, seed: {"score": 1.0}, {"name": [r"$\nope$", "_low"]}, 3)
    figure = ex.densities(runs, "score", hue="name")
    ex.save_figure(figure, tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert [text.get_text() for text in figure.legends[0].texts] == [r"\$\nope\$", "_low", "Mean"]
    with pytest.raises(InputError, match=r"use \.png"):
        ex.save_figure(figure, tmp_path / "figure.doc")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda runs: ex.summarize(runs, "curv"), "no 'curv'; they have curve"),
        (lambda runs: ex.summarize(runs, "curve", confidence=95), "confidence must be"),
        (lambda runs: ex.auc(runs["cpu_seconds"]), "dimension of steps"),
        (lambda runs: ex.terminal_return(runs["curve"], last_fraction=10), "last_fraction"),
        (lambda runs: ex.table(runs, {"C": "curve"}, rows="slope"), "Select or reduce"),
        (lambda runs: ex.learning_curves(runs, "curve", hue="slope"), "needs values over"),
        (lambda runs: ex.write_table(pd.DataFrame(), "t.xlsx"), r"use one of \.md"),
    ],
)
def test_bad_arguments_are_named(runs, call, message):
    with pytest.raises(InputError, match=message):
        call(runs)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize(
    ("minimise", "said", "unsaid"), [(True, "cost", "return"), (False, "return", "cost")]
)
def test_a_cost_is_called_a_cost(minimise, said, unsaid):
    paid = {"costs" if minimise else "rewards": [[1.0, 2], [3, 0]]}
    mdp = ro.FiniteMDP(np.full((2, 2, 2), 0.5), discount=0.9, **paid)
    runs = ex.compare(mdp, {"RPI": ro.rpi}, {"table": ro.features.tabular(mdp)}, 2).squeeze(
        "features"
    )
    curves = runs["true_return"]
    for words in (
        texts(ex.learning_curves(runs, "true_return", estimate="estimate", hue="algorithm")),
        texts(ex.densities(runs, "terminal_return", hue="algorithm")),
        texts(ex.densities(runs, ex.terminal_return(curves), hue="algorithm")),
        texts(ex.densities(runs, ex.auc(curves), hue="algorithm")),
        texts(ex.plot_against(runs, "algorithm")),
        ex.table(runs, "terminal_return", rows="algorithm")["metric"],
    ):
        text = " ".join(words).lower()
        assert (said in text, unsaid in text, "lower is better" in text) == (True, False, minimise)


@pytest.mark.parametrize("sign", [1, -1])
def test_curves_are_scaled_to_the_returns_and_the_last_estimate(sign):
    def run(name):
        return {
            "true": ("step", sign * np.array([80, 90, 100])),
            "guess": ("step", sign * np.array([-1e6, 0, 70])),
        }

    figure = ex.learning_curves(
        ex.sweep(run, {"name": ["a"]}), "true", estimate="guess", hue="name"
    )
    low, high = sorted(sign * np.array(figure.axes[0].get_ylim()))
    assert 65 < low < 70 < 100 < high < 105


def test_figures_match_computed_values_by_label(runs):
    scores = ex.terminal_return(runs["curve"]).isel(seed=slice(None, None, -1))
    mean = ex.densities(runs, scores, hue="slope", panels="width").axes[1].lines[0]
    assert mean.get_xdata()[0] == pytest.approx(305 / 3)
    late = runs["curve"].sel(step=[100, 50])
    figure = ex.learning_curves(runs, "curve", hue="slope", panels="width", estimate=late)
    assert figure.axes[0].lines[1].get_xydata().tolist() == [[100, 106], [50, 56]]


def test_a_study_is_drawn_in_the_order_of_its_setting():
    def run(price, shop):
        return {"sales": len(shop) / price, "note": shop, "by_day": ("day", [1, 2])}

    study = ex.sweep(run, {"price": [4, 1, 2], "shop": ["ab", "abcd"]})
    (axes,) = ex.plot_against(study, "price").axes
    assert [bars.lines[0].get_xydata().tolist() for bars in axes.containers] == [
        [[1, 2], [2, 1], [4, 0.5]],
        [[1, 4], [2, 2], [4, 1]],
    ]
    assert ex.table(study, "sales", rows="price", columns="shop").values[0].tolist() == [
        "4",
        "Sales",
        "0.5",
        "1.0",
    ]
    with pytest.raises(InputError, match="not one number a run"):
        ex.plot_against(study, "price", "by_day")
    with pytest.raises(InputError, match=r"over \['price', 'shop'\]"):
        ex.plot_against(study, "cost")
