"""Writing a model and reading it back."""

import csv
import enum
from datetime import date
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rpi_opt as ro
from rpi_opt import FiniteMDP

MODELS = ro.mdps.CATALOGUE | {
    "lake": lambda: FiniteMDP.from_gymnasium("FrozenLake-v1", 1),
    "shared rows and a terminal state": lambda: FiniteMDP.from_post_decision(
        [[0, 1], [1, 1]], [[1, 0], [0.5, 0.5]], costs=[3, 1], discount=0.9, terminal={1: 0}
    ),
}
AWKWARD = [
    "NA",
    "007",
    -1,
    "-1",
    "=1+1",
    "@a",
    "+b",
    " pad ",
    "",
    "'q'",
    'a,"b"\n',
    "Aa",
    "aa",
    0.5,
    (1, "a", (0.5, None)),
    "(1, 2)",
    "(1,2)",
]
ATOMS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
CELL_TEXT = st.text(st.sampled_from("aA01.-=+@'\" ,;\t\n#éé"), max_size=4)


def ring(labels):
    """A model whose states and actions both have these labels, with full-precision numbers."""
    count, rng = len(labels), np.random.default_rng(0)
    chances = rng.dirichlet(np.ones(count), (count, count))
    paid = rng.normal(size=chances.shape) * 10.0 ** rng.integers(-20, 20, chances.shape)
    return FiniteMDP(chances, paid, 0.9, states=labels, actions=labels)


def through(mdp, path):
    ro.write_mdp(mdp, path)
    return ro.read_mdp(path, mdp.discount if path.suffix in (".csv", ".tsv", ".xlsx") else None)


@pytest.mark.parametrize("suffix", [".nc", ".npz"])
@pytest.mark.parametrize("name", MODELS)
def test_binary_files_change_nothing(name, suffix, tmp_path):
    mdp = MODELS[name]()
    again = through(mdp, tmp_path / f"model{suffix}")
    assert (again.minimise, again.discount) == (mdp.minimise, mdp.discount)
    for part in "rewards", "terminal", "initial":
        xr.testing.assert_identical(getattr(again, part), getattr(mdp, part))
    assert (again.transitions != mdp.transitions).nnz == 0
    np.testing.assert_equal(vars(again.outcomes()), vars(mdp.outcomes()))
    ours, theirs = mdp.pairs.transitions, again.pairs.transitions
    assert type(theirs.matrix) is type(ours.matrix)
    np.testing.assert_equal(theirs.index, ours.index)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("name", MODELS)
def test_tables_keep_every_outcome(name, suffix, tmp_path):
    def listed(mdp):
        o, states = mdp.outcomes(), np.array([str(state) for state in mdp.states])
        actions = np.array([str(action) for action in mdp.actions])[mdp.pairs.action[o.pair]]
        columns = states[mdp.pairs.state[o.pair]], actions, states[o.next_state]
        numbers = o.probability, o.reward, o.ends
        return sorted(zip(*(c.tolist() for c in columns + numbers), strict=True))

    mdp = ro.mdps.inventory(5) if name == "inventory" else MODELS[name]()
    again = through(mdp, tmp_path / f"model{suffix}")
    assert listed(again) == listed(mdp)
    assert again.minimise == mdp.minimise
    np.testing.assert_array_equal(again.terminal, mdp.terminal)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(st.recursive(ATOMS, lambda x: st.tuples(x, x)), min_size=1, max_size=4, unique=True)
)
@example(AWKWARD)
@example([frozenset({(1, 2)}), b"\xff", date(2030, 1, 2), Fraction(1, 3), ()])
@example([2**63, 1])
@example([pd.Timestamp("2030-01-02") + pd.Timedelta(n, "ns") for n in (1, 2)])
@example([False, True])
def test_binary_files_keep_labels_and_their_types(tmp_path_factory, labels):
    for suffix in "nc", "npz":
        again = through(ring(labels), tmp_path_factory.getbasetemp() / f"labels.{suffix}")
        assert repr(again.states.tolist()) == repr(again.actions.tolist()) == repr(labels)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(CELL_TEXT | st.integers(), min_size=1, max_size=4, unique=True))
@example(AWKWARD)
def test_tables_keep_labels_and_digits_and_hold_no_formula(tmp_path_factory, labels):
    labels = sorted(labels) if all(isinstance(label, int) for label in labels) else labels
    mdp, path = ring(labels), tmp_path_factory.getbasetemp() / "labels.csv"
    again = through(mdp, path)
    assert repr(again.states.tolist()) == repr(again.actions.tolist()) == repr(labels)
    np.testing.assert_equal(vars(again.outcomes()), vars(mdp.outcomes()))
    with open(path, encoding="utf-8", newline="") as file:
        for cell in (cell for row in csv.reader(file) for cell in row):
            if cell.lstrip().startswith(tuple("=+-@")):
                assert float(cell) < 0


@pytest.mark.parametrize(
    ("labels", "name", "message"),
    [
        ([None, "None"], "m.csv", "written alike"),
        (["a\0b"], "m.csv", "cannot hold"),
        (list(enum.Enum("Colour", "red")), "m.nc", "Cannot save the label"),
        ([0], "m.ods", "ends in one of"),
        (["a\x07"], "m.xlsx", "cannot hold"),
    ],
)
def test_what_cannot_be_written_leaves_no_file(labels, name, message, tmp_path):
    with pytest.raises(ro.InputError, match=message):
        ro.write_mdp(ring(labels), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_an_archive_of_plain_arrays(tmp_path):
    path, moves = tmp_path / "plain.npz", [[[0, 1]], [[0, 1]]]
    np.savez(path, transitions=moves, costs=[3, 1], states=["a", "b"], discount=0.5)
    assert ro.read_mdp(path).evaluate([0, 0]).sel(state="a") == 4
    assert ro.read_mdp(path, 1, terminal={"b": 0}).evaluate([0, 0]).sel(state="a") == 3
    np.savez(path, P=moves, R=[3, 1])
    with pytest.raises(ro.InputError, match=r"holds P, R\. It needs transitions"):
        ro.read_mdp(path, 0.9)
    np.savez(path, transitions=np.array([{}]))
    with pytest.raises(ro.InputError, match="pickle"):
        ro.read_mdp(path, 0.9)


@pytest.mark.parametrize("suffix", [".nc", ".npz"])
def test_damaged_files_are_refused(suffix, tmp_path):
    path, mdp = tmp_path / f"model{suffix}", ro.mdps.garnet()
    ro.write_mdp(mdp, path)
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(mdp.pairs.rewards[:4].tobytes())] ^= 1
    for content in whole[: len(whole) // 2], flipped, b"state,action":
        path.write_bytes(content)
        with pytest.raises(ro.InputError, match=f"model{suffix}: The file is damaged"):
            ro.read_mdp(path)


def test_foreign_newer_and_edited_files_are_refused(tmp_path):
    path = tmp_path / "model.nc"
    xr.Dataset({"rain": ("day", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ro.InputError, match="not written by rpi_opt"):
        ro.read_mdp(path)
    ro.write_mdp(ro.mdps.forest(), path)
    with h5py.File(path, "r+") as file:
        file["transitions_indices"][0] = 99
    with pytest.raises(ro.InputError, match="damaged"):
        ro.read_mdp(path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(ro.InputError, match=r"format version 3.*Upgrade"):
        ro.read_mdp(path)
    with pytest.raises(FileNotFoundError):
        ro.read_mdp(tmp_path / "absent.nc")


def test_files_of_the_first_release_open_whole():
    data = Path(__file__).parents[1] / "data"
    for name in "tuples_v1.npz", "tuples_v1.csv":
        mdp = ro.read_mdp(data / name, 0.9)
        assert mdp.states.tolist() == [(0, "low"), (1, "low"), (0, "high"), (2, "low")]
        assert (mdp.actions.tolist(), mdp.outcomes().ends.sum()) == ([(1, 2), "b"], 2)
        assert (mdp.costs == 1.5).all()
    mdp = ro.read_mdp(data / "terminal_v1.npz")
    assert mdp.terminal.values.tolist() == [False, True]
    np.testing.assert_allclose(mdp.evaluate([1, 0]), [3 / 0.55, 0])


def test_only_a_file_that_version_1_would_misread_has_version_2(tmp_path):
    for value, version in (0, 1), (5, 2):
        ro.write_mdp(FiniteMDP(np.eye(2), [1, 0], 0.9, terminal={1: value}), tmp_path / "m.nc")
        with h5py.File(tmp_path / "m.nc") as file:
            assert file.attrs["format_version"] == version
