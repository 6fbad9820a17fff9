"""Tables as people save and type them, from files and from frames."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rpi_opt as ro

PUMP = (Path(__file__).parents[1] / "data" / "pump.csv").read_text()
HEADER, *ROWS = PUMP.splitlines()
EUROPEAN = PUMP.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "model.CSV"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return ro.read_mdp(path, **{"discount": 0.95} | options)

    return read


def each_line(change):
    return "\n".join(map(change, PUMP.splitlines()))


def assert_is_the_pump(mdp):
    assert mdp.minimise
    assert mdp.states.tolist() == ["good", "worn", "broken"]
    assert mdp.actions.tolist() == ["run", "repair"]
    assert mdp.outcomes().probability.tolist() == [0.7, 0.3, 0.6, 0.4, 0.9, 0.1, 1]
    assert (-mdp.outcomes().reward).tolist() == [0, 0, 2.5, 2.5, 8, 8, 25]
    assert mdp.outcomes().next_state.tolist() == [0, 1, 1, 2, 0, 1, 0]


SAVED = {
    "clean": PUMP,
    "spreadsheet": "\ufeffPump maintenance model;;;;\r\n;;;;\r\n"
    + EUROPEAN.title().replace("_", " ").splitlines()[0]
    + "\r\n;;;;\r\n".join(["", *EUROPEAN.splitlines()[1:]]),
    "tabs": PUMP.replace(",", "\t"),
    "semicolons and points": PUMP.replace(",", ";"),
    "quoted decimal commas": "\n".join(
        '"' + line.replace(";", '","') + '"' for line in EUROPEAN.splitlines()
    ),
    "old Mac": PUMP.replace("\n", "\r"),
    "doubled line ends": PUMP.replace("\n", "\r\r\n"),
    "spaces": PUMP.replace(",", " , ").replace("\n", " \n  \n"),
    "reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "index and notes": each_line(lambda line: f"7,{line},note,"),
    "trailing separators": "\n".join([HEADER, *(row + ",," for row in ROWS)]),
    "title naming columns": "Cost, state\nsep=,\n" + PUMP,
    "remarks": f"```csv\n{PUMP}# checked\n```",
    "percentages": PUMP.replace("0.7", "70%").replace("0.3", "30 %").replace(",1,", ",100%,"),
    "percent header": PUMP.replace("probability", "Probability (%)")
    .replace(",1,", ",100,")
    .replace("0.", "")
    .replace(",0\n", "0,0\n")
    .replace(",2.5", "0,2.5")
    .replace(",8", "0,8"),
    "fractions": PUMP.replace("0.6", "3/5").replace("0.4", "2 / 5"),
    "money": PUMP.replace("cost", "Cost [$]").replace("25", "$25.00"),
    "symbols": PUMP.replace(HEADER, "s, a, s', Pr, cost"),
    "symbols beside full names": each_line(lambda line: f"{line},p,r,s"),
    "CRAAM": PUMP.replace("state,action,next_state", '"idstatefrom","idaction","idstateto"'),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_model(read, name):
    assert_is_the_pump(read(SAVED[name]))


@pytest.mark.parametrize("name", ["clean", "percentages", "percent header", "fractions", "CRAAM"])
@pytest.mark.parametrize("dtype", [None, str])
def test_a_frame_is_understood_like_a_file(name, dtype):
    frame = pd.read_csv(io.StringIO(SAVED[name]), dtype=dtype)
    assert_is_the_pump(ro.FiniteMDP.from_table(frame, 0.95))
    assert_is_the_pump(ro.FiniteMDP.from_table(frame.astype("category"), 0.95))
    assert_is_the_pump(ro.FiniteMDP.from_table(frame.convert_dtypes(), 0.95))


def test_the_pumps_answer(read):
    solution = ro.solve(read(PUMP))
    np.testing.assert_allclose(solution.values, [38.319328, 45.042017, 61.403361], atol=2e-6)
    assert solution.policy.values.tolist() == ["run", "repair", "repair"]


def test_river_swim(read):
    # Strehl and Littman, 2008.
    rows = ["0,0,0,1,5", "0,1,0,0.7,0", "0,1,1,0.3,0", "5,1,5,0.3,10000", "5,1,4,0.7,0"]
    rows += [f"{s},0,{s - 1},1,0" for s in range(1, 6)]
    rows += [f"{s},1,{s + d},{p},0" for s in range(1, 5) for d, p in enumerate([0.1, 0.6, 0.3], -1)]
    text = "\n".join(["idstatefrom,idaction,idstateto,probability,reward", *rows])
    solution = ro.solve(read(text, discount=0.9))
    np.testing.assert_allclose(solution.values[[0, 5]], [1530.963998, 9875.275470], atol=2e-6)
    assert (solution.policy == 1).all()


def test_machine_replacement_with_two_kinds_of_repair(read):
    moves = [(8, 0, 8, 1), (8, 1, 9, 0.6), (8, 1, 8, 0.4), (9, 0, 9, 0.2), (9, 0, 0, 0.8)]
    moves.append((9, 1, 9, 1))
    for age in range(8):
        older = min(age + 1, 7)
        moves += [(age, 0, age, 0.2), (age, 0, older, 0.8)]
        moves += [(age, 1, older, 0.3), (age, 1, 9, 0.6), (age, 1, 8, 0.1)]
    entering = {7: -20, 8: -10, 9: -2}
    rows = [f"{s},{a},{t},{p},{entering.get(t, 0)}" for s, a, t, p in moves]
    solution = ro.solve(read("\n".join([HEADER.replace("cost", "reward"), *rows]), discount=0.9))
    np.testing.assert_allclose(solution.values[[0, 7]], [-5.338297, -16.601071], atol=2e-6)
    assert np.flatnonzero(solution.policy).tolist() == [4, 5, 6, 7, 8]


FAULTS = [
    (PUMP.replace("0.4", "0.3"), r"state 'worn', action 'run' \(first in line 4\) sum to 0.9,"),
    (PUMP.replace("n,broken", "n,borken"), "'borken' in line 5 .* mean 'broken'.*terminal="),
    (PUMP.replace("0.4", "-0.4"), r"line 5 \(state 'worn', action 'run'\) is -0.4"),
    (PUMP.replace("0.7", "70"), "line 2 .* is 70: .*percentage"),
    (PUMP.replace("0.4", ""), "probability in line 5 is missing"),
    (PUMP.replace("25", "NaN"), "cost in line 8 is 'NaN', which is not a number"),
    (PUMP.replace("25", "1/0"), "cost in line 8 is '1/0'"),
    (PUMP.replace("25", "-inf"), r"state 'broken', action 'repair' \(first in line 8\) is -inf"),
    (PUMP.replace("good", '"go\nod"').replace("25", "#REF!"), "line 12 is '#REF!'"),
    (PUMP.replace("25", "2,500"), "more cells in line 8"),
    (PUMP.replace("0.7", "0,7"), "more cells in line 2"),
    (PUMP + "\n" * 300 + "a,b,c,1,2,3,4,5", "more cells in line 309"),
    (PUMP.replace("worn,run,b", '"worn,run,b'), "quotation mark in line 5"),
    (PUMP + "Total,,,4,46", "action in line 9 is missing; the row has 'Total'"),
    (PUMP.replace("n,broken", "n,"), "next state in line 5 is missing"),
    (PUMP + "Good,repair,good,1,0", "state 'Good' in line 9 looks like 'good'"),
    (PUMP.replace("broken,repair", "broken,Repair"), "action 'Repair' in line 8 looks like"),
    (
        "\n".join([f"idoutcome,{HEADER}", *(f"{model},{row}" for model in "01" for row in ROWS)]),
        r"sum to 2, not 1. If the table holds several models.*'idoutcome'",
    ),
    (PUMP + "good,repair,good,0,0", r"\(first in line 9\) sum to 0, not 1. A row of zeros"),
    (PUMP.replace("probability", "weight"), "no probability column"),
    (PUMP.replace("cost", "cost,reward"), "both a reward and a cost"),
    (PUMP.replace("cost", "cost,Costs"), "'cost' and 'Costs' both"),
    (PUMP.replace("cost", "cost,terminal").replace("25", "25,maybe"), "'maybe' in line 8"),
    (PUMP.replace("cost", "cost,termnal"), "column 'termnal' .* call it terminal"),
    ("\n".join(ROWS), "No header"),
    (HEADER, "no rows"),
    ("", "empty"),
    (PUMP.replace("worn", "usé").encode("cp1252"), "not UTF-8"),
    (PUMP.encode() + b"\n" * 20_000 + b"us\xe9,a,good,1,0", "not UTF-8"),
    (PUMP.encode("utf-16"), "not UTF-8"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_names_the_file_the_line_and_the_cause(read, text, message):
    with pytest.raises(ro.InputError, match=f"model.CSV: .*{message}"):
        read(text)


def test_a_frames_fault_names_the_row():
    frame = pd.read_csv(io.StringIO(PUMP)).set_axis(list("abcdefg"))
    frame.loc["c", "cost"] = np.nan
    with pytest.raises(ro.ModelError, match="cost in row 'c' is missing"):
        ro.FiniteMDP.from_table(frame, 0.9)


def test_a_frame_may_mix_numbered_and_named_states():
    frame = pd.read_csv(io.StringIO(f"{HEADER}\n0,a,1,1,2\n1,a,done,1,3"))
    mdp = ro.FiniteMDP.from_table(frame, 1, terminal="done")
    assert mdp.states.tolist() == [0, 1, "done"]
    np.testing.assert_allclose(mdp.evaluate(["a"] * 3), [5, 3, 0])


def test_a_table_needs_a_discount(read):
    with pytest.raises(ro.InputError, match="holds no discount"):
        read(PUMP, discount=None)


@pytest.mark.parametrize(
    ("chance", "cost", "options", "value"),
    [
        ("1,0", "1.250", {}, 1250),
        ("1.0", "1,250", {}, 1250),
        ("1.000", "1.250", {}, 1.25),
        ("1", "1.250,5", {}, 1250.5),
        ("1", "1\u00a0250,5", {}, 1250.5),
        ("1", "1,250,000", {}, 1_250_000),
        ("1", "($2.50)", {}, -2.5),
        ("1", "−0,125", {}, -0.125),
        ("1", "1.250", {"decimal": ","}, 1250),
        ("1", "1.250", {"decimal": "."}, 1.25),
        ("1", "1.250", {}, None),
        ("1", "1,250", {}, None),
    ],
)
def test_thousands_are_never_guessed(read, chance, cost, options, value):
    text = f"{HEADER.replace(',', ';')}\ns;a;s;{chance};{cost}"
    if value is None:
        with pytest.raises(ro.ModelError, match=r"line 2 could be .*1250.*decimal="):
            read(text)
    else:
        assert read(text, **options).costs.item() == value


def test_thirds_are_normalised(read):
    mdp = read("\n".join([HEADER, *(f"s,a,s,0.333333,{cost}" for cost in (0, 3, 6))]))
    assert mdp.costs.item() == pytest.approx(3, abs=1e-14)


def test_three_ways_to_end_an_episode(read):
    rows = "s,a,s,0.75,1{}\ns,a,{},0.25,1{}"
    models = [
        read(f"{HEADER}\n" + rows.format("", "end", ""), terminal="end", discount=1),
        read(f"{HEADER},Terminal\n" + rows.format(",", "end", ",TRUE"), discount=1),
        read(f"{HEADER},terminal\n" + rows.format(",0", "", ",1"), discount=1),
    ]
    for mdp in models:
        assert ro.solve(mdp).values.sel(state="s").item() == pytest.approx(4)


def test_numbers_are_labels_and_not_positions(read):
    mdp = read(f"{HEADER}\n1000000000000,0,-1,1,0\n-1.0,0,7,1,0\n7,0,7.0,1,0\n7,1,7,1,inf")
    assert (mdp.states.tolist(), mdp.n_pairs) == ([-1, 7, 10**12], 3)


def test_numbers_as_numpy_and_r_write_them_are_labels(read):
    text = io.StringIO()
    np.savetxt(text, [[1, 0, 1e5, 1, 2], [0.1, 0, 1, 1, 2]], delimiter=",")
    mdp = read(f"{HEADER}\n{text.getvalue()}1e+05,0,0.1,1,2\n1e3,0,1E+05,1,2")
    assert repr(mdp.states.tolist()) == repr([1, 0.1, 100000, "1e3"])


def test_long_labels_far_down_are_kept_whole(read):
    names = [*range(300), "machine 1", "machine 2", "1234567é"]
    mdp = read("\n".join([HEADER, *(f"{name},a,0,1,1" for name in names)]))
    assert mdp.states.tolist() == names


def test_labels_may_differ_in_case_alone(read):
    mdp = read(f"{HEADER}\nAa,x,AA,1,0\nAa,X,Aa,1,0\nAA,x,Aa,1,0")
    assert (mdp.states.tolist(), mdp.actions.tolist()) == (["Aa", "AA"], ["x", "X"])
