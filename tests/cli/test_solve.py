"""`rpi-opt solve`."""

import json
from fractions import Fraction
from pathlib import Path

import pandas as pd
import pytest

import rpi_opt as ro
from rpi_opt.cli import main

PUMP = (Path(__file__).parents[1] / "data" / "pump.csv").read_text()
COSTS = {"good": 38.319328, "worn": 45.042017, "broken": 61.403361}
SPREADSHEET = "\ufeffPumps;;;;\r\n;;;;\r\n" + PUMP.replace(",", ";").replace(".", ",")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, table=PUMP, status=0):
        (tmp_path / "pump.csv").write_text(table, encoding="utf-8")
        with pytest.raises(SystemExit) as stopped:
            main(["solve", *command.split()])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.mark.parametrize("table", [PUMP, SPREADSHEET, PUMP.replace("0.7", " 70%")], ids=range(3))
def test_json_maps_states_to_costs_and_actions(run, table):
    report = json.loads(run("pump.csv --discount 0.95 --json", table))
    assert report["values"] == pytest.approx(COSTS, abs=2e-6)
    assert report["policy"] == {"good": "run", "worn": "repair", "broken": "repair"}
    assert report["error_bound"] <= 1e-6


def test_the_printed_interval_holds_the_exact_value(run):
    table = "state,action,next_state,probability,cost\ns,a,s,1,1"
    _, _, _, lower, upper = run("pump.csv --discount 0.25", table).splitlines()[1].split()
    assert Fraction(lower) < Fraction(4, 3) < Fraction(upper) < Fraction(lower) + Fraction(1, 10**6)


def test_labels_stay_text(run):
    table = PUMP.replace("good", "[red]:smile:[/b]").replace("worn", "\x1b[2J").replace("run", "=1")
    printed = run("pump.csv --discount 0.95 --out policy.csv", table)
    assert "[red]:smile:[/b]" in printed
    assert "\x1b" not in printed
    assert pd.read_csv("policy.csv").action.tolist() == ["'=1", "repair", "repair"]


def test_a_large_model_is_shortened(run):
    printed = run("controlled-queue")
    assert "80 more states" in printed
    assert len(printed.splitlines()) < 30


@pytest.mark.parametrize(
    ("command", "state", "value"),
    [
        ("forest", "0", 26.244),
        ("forest --discount 0", "2", 4),
        ("CliffWalking-v1 --discount 1", "36", -13),
    ],
)
def test_catalogue_names_and_gymnasium_ids(run, command, state, value):
    assert json.loads(run(f"{command} --json"))["values"][state] == pytest.approx(value, abs=1e-6)


def test_terminal_states(run):
    table = "state,action,next_state,probability,reward\n1,a,2,0.5,1\n1,a,out,0.5,3"
    report = json.loads(run("pump.csv --discount 1 --terminal 2 --terminal out --json", table))
    assert report["values"] == pytest.approx({"1": 2, "2": 0, "out": 0})
    assert report["terminal"] == ["2", "out"]


def test_rpi_saves_plots_and_closes_the_gap(run, tmp_path):
    options = "--features random:1 --norm linf --backend highs --gap 0.01 --json"
    report = json.loads(run(f"pump.csv --discount 0.95 {options} --out run.nc --plot run.png"))
    for state, cost in COSTS.items():
        assert report["lower"][state] - 1e-6 <= cost <= report["upper"][state] + 1e-6
    assert report["gap"] <= 0.01
    settings = ro.read_result("run.nc").settings
    assert (settings["backend"], settings["norm"]) == ("highs", str(ro.LInf()))
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(run("run.nc --json"))["values"] == pytest.approx(COSTS, abs=2e-6)


@pytest.mark.parametrize(
    ("command", "change", "words"),
    [
        ("pump.csv --discount 0.9", ("0.4", "0.3"), ["pump.csv", "'worn'", "'run'", "0.9"]),
        ("pump.csv --discount 0.9", ("n,broken", "n,borken"), ["'borken'", "--terminal"]),
        ("pump.csv", None, ["--discount"]),
        ("pump.csv --discount 2", None, ["from 0 to 1"]),
        ("pump.csv --discount 0.9 --terminal gone", None, ["'gone'", "not a state"]),
        ("pump.csv --discount 0.9 --out pump.csv", None, ["replace the model"]),
        ("absent.csv --discount 0.9", None, ["absent.csv"]),
        ("inventry", None, ["inventory"]),
        ("Taxi-v1 --discount 0.9", None, ["Did you mean Taxi-v"]),
        ("FrozenLake-v1", None, ["--discount"]),
        ("forest --norm l2", None, ["--features"]),
        ("forest --terminal 0", None, ["apply to files"]),
        ("forest --out nowhere/run.nc", None, ["does not exist"]),
        ("forest --out run.xlsx", None, [".nc"]),
        ("forest --gap 1e-300", None, ["stopped at a gap"]),
    ],
)
def test_an_error_is_one_line(run, command, change, words):
    (line,) = run(command, PUMP.replace(*change) if change else PUMP, status=1).splitlines()
    assert [word for word in words if word not in line] == []
