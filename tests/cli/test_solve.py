"""`rpi-opt solve`."""

import json
import shlex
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
            main(["solve", *shlex.split(command)])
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


def test_terminal_values_and_rewards_from_a_workbook(run):
    pd.DataFrame({"x": [0], "y": [1], "cost": [2]}).to_excel("costs.xlsx", index=False)
    table = "x,y,action,next_x,next_y,probability\n0,1,a,1,1,1"
    printed = run('pump.csv --discount 0.5 --rewards costs.xlsx --terminal "(1, 1)=-10"', table)
    assert [line.split()[:4] for line in printed.splitlines()[:3]] == [
        ["x", "y", "action", "cost"],
        ["0", "1", "a", "-3"],
        ["1", "1", "(terminal)", "-10"],
    ]


def test_a_log(run):
    log = "s,a,sp,r\n0,a,0,1\n0,a,0,3\n0,a,1,9"
    printed = run("pump.csv --discount 0.5 --log --never-left drop --out policy.xlsx", log)
    assert "estimated" in printed
    (row,) = pd.read_excel("policy.xlsx").itertuples()
    assert (row.value, row.observations) == pytest.approx((4, 2))


def test_the_other_criteria(run):
    # Under run and then repair, the pump is good three times as often as it is worn.
    average = json.loads(run("pump.csv --criterion average --json"))
    assert average["values"] == pytest.approx(dict.fromkeys(COSTS, 2))
    assert run("pump.csv --criterion average").split()[2:5] == ["cost", "a", "step"]
    report = json.loads(run("pump.csv --discount 1 --horizon 1 --final broken=10 --json"))
    assert report["values"] == {"good": [0], "worn": [pytest.approx(6.5)], "broken": [25]}
    assert "87 more rows" in run("pump.csv --discount 1 --horizon 30")


def test_rpi_on_state_values(run):
    report = json.loads(run("forest --state-features polynomial:2 --json"))
    assert report["values"]["0"] == pytest.approx(26.244, abs=1e-4)


def test_a_factored_model_is_solved_saved_and_verified(run, monkeypatch):
    monkeypatch.setitem(ro.mdps.FACTORED_CATALOGUE, "fleet", lambda: ro.mdps.fleet(3, 1))
    printed = run("fleet --out run.nc")
    assert repr(ro.read_result("run.nc")).splitlines() == printed.splitlines()
    with pytest.raises(SystemExit) as stopped:
        main(["verify", "run.nc"])
    assert stopped.value.code == 0
    assert "holds a factored model" in run("run.nc", status=1)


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
        ("forest --gap 1 --horizon 3", None, ["--horizon does not apply to RPI"]),
        ("fleet --gap 1", None, ["--gap does not apply"]),
        ("forest --horizon 3 --final 9=1", None, ["--final", "9"]),
        ("pump.csv --discount 0.9 --terminal worn --terminal broken=3", None, ["STATE=X"]),
        ("forest --norm l2", None, ["--features"]),
        ("forest --terminal 0", None, ["apply to files"]),
        ("forest --out nowhere/run.nc", None, ["does not exist"]),
        ("forest --out run.ods", None, [".nc"]),
        ("forest --gap 1e-300", None, ["stopped at a gap"]),
    ],
)
def test_an_error_is_one_line(run, command, change, words):
    (line,) = run(command, PUMP.replace(*change) if change else PUMP, status=1).splitlines()
    assert [word for word in words if word not in line] == []
