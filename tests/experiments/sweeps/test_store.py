"""The store gives back every run that still holds, and none that an edit has outdated."""

import importlib
import shutil
import signal
import site
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import rpi_opt as ro
from rpi_opt.experiments import SweepWarning, sweep
from rpi_opt.experiments.sweeps import inputs

HEAD = """
import functools, glob, importlib, os, runpy
from pathlib import Path
import h5py, numpy as np
def run(x, seed):
    return {"y": float(value(x)), "draw": np.random.default_rng().random()}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("shop")]:
        del sys.modules[name]
    importlib.invalidate_caches()


def write(files, k):
    for name, text in files.items():
        (path := Path(name.replace("@", str(k)))).parent.mkdir(exist_ok=True)
        if path.suffix == ".h5":
            with h5py.File(path, "w") as file:
                file["k"] = k
        else:
            path.write_text(text.replace("@", str(k)))


def script(source):
    """What a new process would define."""
    forget_modules()
    exec(HEAD + source, names := {"__name__": "__main__"})
    return names["run"]


def go(run, x=1, seeds=2, **options):
    return sweep(run, {"x": {"x": x}}, seeds, store="store", progress=False, **options).squeeze("x")


CODE, DATA = {"shop/prices.py": "K = @"}, {"data/k.txt": "@"}
PACKAGE = CODE | {"shop/__init__.py": ""}
READS = DATA | {"shop.py": "K = open('data/' + 'k.txt').read()"}
LAZY = "def value(x):\n from shop import prices\n return prices.K"
DYNAMIC = "def value(x): return importlib.import_module('shop.prices').K"
CACHED = "@functools.cache\ndef value(x): return np.loadtxt(f'data/{x}.txt')\n"
HDF5 = "def value(x):\n with h5py.File({}) as file: return file['k'][()]"
EDITS = {
    "submodule": (LAZY, PACKAGE, 1),
    "no __init__": (LAZY, CODE, 1),
    "attribute of a package": ("import shop.prices\ndef value(x): return shop.prices.K", CODE, 1),
    "relative import": (
        "from shop.cost import value",
        PACKAGE | {"shop/cost.py": "def value(x):\n from . import prices\n return prices.K"},
        1,
    ),
    "import by name": (DYNAMIC, CODE, 1),
    "already imported": ("import shop.prices\n" + DYNAMIC, CODE, 1),
    "run_path": ("def value(x): return runpy.run_path('shop/prices.py')['K']", CODE, 1),
    "read on import": ("import shop\ndef value(x):\n import shop\n return shop.K", READS, 1),
    "module changed": ("import shop\nshop.K = @\ndef value(x): return shop.K", {"shop.py": ""}, 1),
    "function attribute": ("def value(x): return value.k\nvalue.k = @", {}, 1),
    "built from text": ("value = eval('lambda x: @ * x', {})", {}, 1),
    "globals()": ("K1 = @\ndef value(x): return globals()[f'K{x}']", {}, 1),
    "text setting": ("def value(x): return np.loadtxt(x)", DATA, "data/k.txt"),
    "path setting": ("def value(x): return x.read_text()", DATA, Path("data/k.txt")),
    "folder": ("def value(x): return (x / 'k.txt').read_text()", DATA, Path("data")),
    "cached": (CACHED, DATA, "k"),
    "cached beforehand": (CACHED + "value('k')", DATA, "k"),
    "listing": ("def value(x): return max(glob.glob('data/*'))[5:]", {"data/@": ""}, 1),
    "new file": ("def value(x): return 2 + os.path.exists('3')", {"@": ""}, 1),
    "HDF5 by name": (HDF5.format("'k.h5'"), {"k.h5": ""}, 1),
    "HDF5 in a folder": (HDF5.format("f'{x}/k.h5'"), {"data/k.h5": ""}, "data"),
}


@pytest.mark.parametrize(("source", "files", "x"), EDITS.values(), ids=EDITS)
def test_an_edit_is_noticed_and_no_edit_resumes(source, files, x):
    for k in 2, 3:
        write(files, k)
        first, again = (
            go(script(source.replace("= @", f"= {k}").replace(": @", f": {k}")), x) for _ in "12"
        )
        assert first["y"].values.tolist() == [k, k]
        assert again["draw"].equals(first["draw"])


def test_a_run_that_used_outdated_code_is_not_kept_as_the_new_codes():
    write(CODE, 2)
    run = script("import shop.prices\n" + DYNAMIC)
    write(CODE, 3)
    with pytest.warns(SweepWarning, match="prices.py has changed.*reload"):
        assert go(run)["y"].values.tolist() == [2, 2]
    importlib.reload(sys.modules["shop.prices"])
    assert go(run)["y"].values.tolist() == [3, 3]


def test_workers_report_what_they_load_and_keep_no_old_code():
    run = script(DYNAMIC)
    for k in 2, 3:
        write(CODE, k)
        first = go(run, seeds=4, workers=2)
        assert first["y"].values.tolist() == [k] * 4
        assert go(run, seeds=4, workers=2)["draw"].equals(first["draw"])


def test_an_edit_to_this_package_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_HOME", tmp_path / "shop")
    draws = []
    for k in 2, 2, 3:
        write(CODE, k)
        monkeypatch.setitem(inputs._as_loaded, inputs.PACKAGE, inputs.digest(inputs.PACKAGE))
        draws.append(go(script("def value(x): return x"), seeds=1)["draw"].item())
    assert draws[0] == draws[1] != draws[2]


def test_a_copy_of_a_project_goes_by_its_own_files(monkeypatch, tmp_path_factory):
    write(DATA, 2)
    go(script(CACHED), "k")
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy"), dirs_exist_ok=True))
    write(DATA, 3)
    assert go(script(CACHED), "k")["y"].values.tolist() == [3, 3]


def test_what_runs_write_does_not_outdate_them():
    def run(x, seed):
        with open("calls.log", "a") as log:
            log.write("x")
        np.savetxt(x / f"{seed}.txt", [seed])
        return {"y": np.loadtxt(x / f"{seed}.txt")}

    for seeds in 2, 3, 3:
        go(run, Path.cwd(), seeds)
    assert Path("calls.log").read_text() == "xxx"


def test_a_run_that_ctrl_c_cut_short_is_not_stored():
    def run(x, seed):
        press = (lambda _: signal.raise_signal(signal.SIGINT)) if seed else None
        mdp = ro.mdps.forest()
        return {"why": ro.rpi(mdp, ro.features.tabular(mdp), callback=press).stop_reason}

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            go(run)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert go(run, stored_only=True)["status"].values.tolist() == ["ok", "not run"]


def test_the_environments_root_is_not_taken_for_a_library(tmp_path, monkeypatch):
    """Windows lists it among the folders of installed packages."""
    packages = tmp_path / "Lib" / "site-packages"
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(tmp_path), str(packages)])
    monkeypatch.setattr(sys, "addaudithook", lambda hook: None)
    monkeypatch.setattr("os.path.isfile", lambda path: False)
    exec(Path(inputs.__file__).read_text("utf-8"), names := dict(vars(inputs)))
    assert names["is_users_file"](str(tmp_path / "shop.py"))
    assert not names["is_users_file"](str(packages / "numpy.py"))
