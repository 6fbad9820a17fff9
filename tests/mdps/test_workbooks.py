"""Excel workbooks and MATLAB files."""

import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io, sparse

import rpi_opt as ro
from rpi_opt.mdps.formats import workbook

PUMP = pd.read_csv(Path(__file__).parents[1] / "data" / "pump.csv")
ROWS = [list(PUMP), *PUMP.to_numpy().tolist()]
COSTS = [38.319328, 45.042017, 61.403361]
# The forest of the MDP toolbox, with its published values at discount 0.9.
P = np.dstack([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3])
R = np.array([[0.0, 0], [0, 1], [4, 2]])
FOREST = [26.244, 29.484, 33.484]


def book(path, **sheets):
    made = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = made.create_sheet(name)
        for row in rows:
            sheet.append(row)
    made.save(path)
    return path


def costs(path, **options):
    return ro.solve(ro.read_mdp(path, 0.95, **options)).values.values


def cell(*matrices):
    held = np.empty((1, len(matrices)), dtype=object)
    held[0, :] = [sparse.csc_array(matrix) for matrix in matrices]
    return held


def test_a_sheet_as_people_make_it(tmp_path):
    rows = [["Pumps"], [], *([None, *row] for row in ROWS), [], [None, "# checked"]]
    rows[3][4], rows[5][5], rows[6][1] = "70%", "2,5", " worn "
    path = book(tmp_path / "pump.XLSX", Notes=[["state", "of the art"]], Model=rows)
    np.testing.assert_allclose(costs(path), COSTS, atol=2e-6)


def test_percentages_are_read_as_they_are_shown(tmp_path):
    made = openpyxl.load_workbook(path := book(tmp_path / "pump.xlsx", Model=ROWS))
    header, plain, *formatted = made["Model"]["D"]
    header.value, plain.value = "Probability (%)", 70
    for each in formatted:
        each.number_format = "0%"
    made.save(path)
    np.testing.assert_allclose(costs(path), COSTS, atol=2e-6)


def test_rewards_in_a_second_sheet_and_a_choice_of_models(tmp_path):
    paid = PUMP[["state", "action", "cost"]].drop_duplicates()
    moves = [row[:4] for row in ROWS]
    path = book(tmp_path / "a.xlsx", Costs=[list(paid), *paid.to_numpy().tolist()], Moves=moves)
    np.testing.assert_allclose(costs(path, rewards=path), COSTS, atol=2e-6)
    with pytest.raises(ro.InputError, match=r"Sheet 'Moves'.*rewards=FILE"):
        costs(path)
    path = book(tmp_path / "b.xlsx", Old=[*ROWS[:3], ["worn", "run", "worn", 1, "?"]], New=ROWS)
    np.testing.assert_allclose(costs(path, sheet="New"), COSTS, atol=2e-6)
    for sheet, message in (None, "'Old' and 'New'"), ("Old", "row 4 of sheet 'Old'"), ("X", "only"):
        with pytest.raises(ro.InputError, match=message):
            costs(path, sheet=sheet)


def test_a_stray_cell_far_away_and_merged_cells(tmp_path):
    made = openpyxl.load_workbook(path := book(tmp_path / "pump.xlsx", Model=ROWS))
    made["Model"]["XFD1"] = made["Model"]["XFD50000"] = "note"
    made.save(path)
    np.testing.assert_allclose(costs(path), COSTS, atol=2e-6)
    PUMP.set_index(["state", "action"]).to_excel(path)
    with pytest.raises(ro.InputError, match=r"state in row 3 .* A merged cell"):
        costs(path)


def test_labels_are_written_as_text(tmp_path):
    labels = ["=1+1", "#N/A", "+a", "007", 10**17]
    ro.write_mdp(ro.FiniteMDP(np.eye(5), np.ones(5), 0.9, states=labels), tmp_path / "m.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "m.xlsx").active["A"][1:]
    assert [(each.value, each.data_type) for each in cells] == [(str(x), "s") for x in labels]
    assert ro.read_mdp(tmp_path / "m.xlsx", 0.9).states.tolist() == labels


def test_a_workbook_that_is_damaged_or_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 10**6)
    for size, message in (10, "is damaged"), (2 * 10**6, "unpacks to 2,000,000 bytes"):
        with zipfile.ZipFile(tmp_path / "m.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("[Content_Types].xml", "<" * size)
        with pytest.raises(ro.InputError, match=message):
            costs(tmp_path / "m.xlsx")


@pytest.mark.parametrize(
    "held",
    [
        {"P": P, "R": R, "notes": "a workspace"},
        {"P": cell(*P.transpose(2, 0, 1)), "R": sparse.csc_array(R)},
        {"P": P, "R": np.repeat(R[:, None], 3, axis=1)},
        {"P": P, "R": cell(*np.repeat(R.T[:, :, None], 3, axis=2))},
        {"P": P[:, :, 0], "R": R[:, 0]},
    ],
)
def test_matlabs_layouts(held, tmp_path):
    io.savemat(tmp_path / "forest.mat", held | {"discount": 0.9}, do_compression=True)
    np.testing.assert_allclose(ro.solve(ro.read_mdp(tmp_path / "forest.mat")).values, FOREST)


def test_two_matlab_files_whose_shape_cannot_tell_the_layout(tmp_path):
    io.savemat(moves := tmp_path / "P.mat", {"P": P[:, :, [0, 1, 1]]})
    io.savemat(paid := tmp_path / "R.mat", {"R": R[:, [0, 1, 1]]})
    np.testing.assert_allclose(ro.solve(ro.read_mdp(moves, 0.9, rewards=paid)).values, FOREST)
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM")
    io.savemat(tmp_path / "turned.mat", {"P": P.transpose(0, 2, 1), "R": R})
    with pytest.raises(FileNotFoundError):
        ro.read_mdp(moves, 0.9, rewards=tmp_path / "absent.mat")
    (tmp_path / "text.mat").write_text("P = [1]")
    for path, options, message in [
        (moves, {}, "rewards=FILE"),
        (paid, {}, "holds R, and no P"),
        (moves, {"rewards": moves}, "holds P, and no R"),
        (moves, {"log": True}, "log applies to tables"),
        (tmp_path / "turned.mat", {}, r"must be \(S, S, A\)"),
        (tmp_path / "new.mat", {}, "-v7"),
        (tmp_path / "text.mat", {}, "is damaged"),
    ]:
        with pytest.raises(ro.InputError, match=message):
            ro.read_mdp(path, 0.9, **options)


def test_a_formula_with_no_saved_value_is_not_taken_for_an_empty_cell(tmp_path):
    rows = [[*ROWS[0], "terminal"], [*ROWS[1], "=1=1"], *ROWS[2:]]
    with pytest.raises(ro.InputError, match=r"cell F2 of sheet 'model' has no saved value"):
        costs(book(tmp_path / "pump.xlsx", model=rows))
    styled = openpyxl.load_workbook(tmp_path / "pump.xlsx")
    styled["model"]["F2"], styled["model"]["F2"].number_format = None, "0.0"
    styled.save(tmp_path / "pump.xlsx")
    assert costs(tmp_path / "pump.xlsx") == pytest.approx(COSTS)
