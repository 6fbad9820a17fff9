import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace

import pandas as pd
import pytest

from rpi_opt.cli import main
from rpi_opt.experiments import sweep
from rpi_opt.experiments.control import CARTPOLE, PENDULUM

pytest.importorskip("stable_baselines3")


def reproduce(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["reproduce", *map(str, arguments), "--workers", "1"])
    return stop.value.code, "".join(capsys.readouterr())


def test_scores_of_a_straight_line_stand_beside_the_papers():
    def run(algorithm, network, seed):
        steps = pd.RangeIndex(0, 100_001, 1000, name="step")
        returns = pd.Series(steps / 1000 + 2 * seed, steps).to_xarray()
        return {"return": returns, "estimate": 0 * returns + 9.5}

    runs = sweep(run, {"algorithm": ["rpi-dqn"], "network": ["8"]}, seeds=2)
    scores, table = map(CARTPOLE[1].report(runs).tables.get, ["seeds.csv", "table"])
    assert scores["above"].tolist() == pytest.approx([1000 / 101, 800 / 101], abs=1e-4)
    rows = table.iloc[:4, 2:4].to_numpy().tolist()
    assert rows == [
        ["96.5 ± 1.4 (n=2)", "not run"],
        ["54.3 ± 31.7", "87.6 ± 13.1"],
        ["5.10 ± 0.14 (n=2)", "not run"],
        ["5.1 ± 2.3", "8.3 ± 0.7"],
    ]


@pytest.mark.parametrize("change", [{"gravity": 2}, {"steps": 5000}, {"preset": "default"}])
def test_published_figures_appear_only_under_the_papers_conditions(change):
    assert replace(PENDULUM, rollouts=100).published()
    assert not replace(PENDULUM, **change).published()


def test_cartpole_resumes_and_merges(tmp_path, capsys, monkeypatch):
    small = ["cartpole", "--steps", 1000, "--seeds", 2, "--widths", 8, "--gravity", 2]
    first = [*small, "--algorithms", "rpi-dqn", "--out", tmp_path / "first"]
    status, printed = reproduce(capsys, *first)
    assert status == 0
    assert (tmp_path / "first" / "curves.png").stat().st_size > 0

    monkeypatch.setattr("rpi_opt.deep.stacked.train_seeds", None)
    monkeypatch.setattr("rpi_opt.experiments.paper.experiment.save_figure", lambda *_: None)
    assert reproduce(capsys, *first) == (0, printed)

    merge = ["--merge", tmp_path / "first" / "seeds.csv", "--out", tmp_path / "second"]
    assert reproduce(capsys, *small, *merge, "--algorithms", "ppo", "--seeds", 1)[0] == 0
    merged = pd.read_csv(tmp_path / "second" / "seeds.csv")
    assert merged["algorithm"].tolist() == ["rpi-dqn", "rpi-dqn", "ppo"]
    status, printed = reproduce(capsys, *small, *merge, "--gravity", 0.5)
    assert (status, "has no runs" in printed) == (1, True)


def test_pendulum_takes_uneven_networks_and_prints_to_a_file_in_cp1252(tmp_path, capsys):
    options = ["--steps", 1000, "--seeds", 1, "--algorithms", "td3", "--out", tmp_path]
    with open(tmp_path / "out.txt", "w", encoding="cp1252") as file, redirect_stdout(file):
        assert reproduce(capsys, "pendulum", "--widths", "8,12-6", *options)[0] == 0
    printed = (tmp_path / "out.txt").read_text("cp1252")
    assert "network = 8-8 | network = 12-6" in " ".join(printed.split())


def test_options_for_training_are_refused_elsewhere(capsys):
    status, printed = reproduce(capsys, "chain", "--cart-mass", 2)
    assert (status, printed) == (1, "Error: --cart-mass is for cartpole and pendulum.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--widths", "8,x"], "--widths takes"),
        (["--algorithms", "sac"], "Unknown algorithm 'sac'"),
        (["--algorithms", "dqn,td3"], "bounded vector of actions"),
        (["--steps", 1500], "multiple of 1000"),
        (["--cart-mass", -1], "cart_mass"),
        (["--merge", __file__], "test_model_free.py"),
    ],
)
def test_bad_options_are_one_line(arguments, message, tmp_path, capsys):
    status, printed = reproduce(capsys, "cartpole", "--quick", "--out", tmp_path, *arguments)
    assert (status, printed.count("\n")) == (1, 1)
    assert message in printed


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from rpi_opt.cli import main; main()"
    command = [sys.executable, "-c", code, "reproduce", "pendulum", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.strip().endswith("pip install '.[deep]'")
    assert "Traceback" not in done.stderr
