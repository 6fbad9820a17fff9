from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rpi_opt.errors import InputError
from rpi_opt.experiments import sweep, write_table
from rpi_opt.experiments.control import CARTPOLE

STORED = Path(__file__).parents[2] / "data" / "seeds_v1.csv"
CLEAN = STORED.read_text("utf-8")


def read(tmp_path, text, depth=1):
    (path := tmp_path / "seeds.csv").write_text(text, "utf-8")
    return replace(CARTPOLE[depth], merge=path).earlier().reset_index(drop=True)


def test_the_first_releases_file_opens_whole():
    both = pd.concat([replace(CARTPOLE[depth], merge=STORED).earlier() for depth in (1, 2)])
    pd.testing.assert_frame_equal(both, pd.read_csv(STORED), check_dtype=False)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").upper(),
        "\ufeffOur runs\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("100000", '"100,000"').replace("cart_mass", "Cart mass"),
    ],
)
def test_a_file_saved_by_a_spreadsheet_reads_the_same(text, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, text), read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("8-8", "08-Aug", "network in line 8 is '08-Aug'.*dates"),
        ("73.0194", "#DIV/0!", "final in line 2 is '#DIV/0!', which is not a number"),
        ("73.0194", "73,0194", "more cells in line 2"),
        (",8,1,ok", ",8,1.5,ok", "seed in line 3 is '1.5'"),
        (",8,1,ok", ",8,1,", "status in line 3 is missing"),
        (",100000,", ",,", "steps in line 2 is missing"),
        ("1.0,1\n", "1.0,3\n", "format_version in line 2 is '3'"),
        ("auc,", "area,", "no auc column"),
        ("above", "AUC", "'auc' and 'AUC' both give the auc"),
        (CLEAN.partition("\n")[2], "", "a header and no rows"),
    ],
)
def test_a_spoilt_file_is_refused_with_the_place(old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, CLEAN.replace(old, new, 1))


def test_runs_of_the_first_releases_defaults_keep_rows_of_their_own(tmp_path):
    (path := tmp_path / "seeds.csv").write_text(CLEAN.replace("paper", "default"), "utf-8")
    experiment = replace(CARTPOLE[1], preset="default", merge=path)
    for _ in "as released", "as written again":
        scores = experiment.earlier()
        assert (
            scores["algorithm"].tolist() == ["rpi-dqn-old-defaults"] * 3 + ["dqn-old-defaults"] * 3
        )
        write_table(scores, path)


@pytest.mark.filterwarnings("ignore:1 of 3 runs failed")
def test_failed_and_diverged_runs_come_back(tmp_path):
    def run(algorithm, network, seed):
        if seed == 0:
            raise RuntimeError("out of memory")
        returns = pd.Series([0.0, 50.0], pd.Index([0, 1000], name="step")).to_xarray()
        return {"return": returns, "estimate": returns + (np.nan if seed == 1 else np.inf)}

    short = replace(CARTPOLE[1], steps=1000)
    report = short.report(sweep(run, {"algorithm": ["dqn"], "network": ["8"]}, 3))
    write_table(report.tables["seeds.csv"], tmp_path / "seeds.csv")
    scores = replace(short, merge=tmp_path / "seeds.csv").earlier()
    assert scores["status"].tolist() == ["failed", "ok", "ok"]
    np.testing.assert_array_equal(scores["final"], [np.nan, 50, 50])
    np.testing.assert_array_equal(scores["estimate"], [np.nan, np.nan, np.inf])
