import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import rpi_opt as ro

PACKAGE = Path(ro.__file__).parent
LAYERS = ["errors", "progress", "atomic", "arrays", "mdps", "features", "results", "policies"]
LAYERS += ["solvers", "verification", "deep", "experiments", "cli"]
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def imports(path):
    """Everything that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_point_one_way():
    for path in MODULES:
        used = {name.split(".")[1] for name in imports(path) if name.startswith("rpi_opt.")}
        allowed = {*LAYERS[: LAYERS.index(layer(path)) + 1], "__version__"}
        if layer(path) == "verification":
            allowed.remove("solvers")
        assert used <= allowed, path


def test_no_imports_run_in_a_circle():
    names = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in MODULES
    }
    # An imported name is a module, or something in one.
    uses = {
        name: {used if used in names else used.rpartition(".")[0] for used in imports(path)}
        for name, path in names.items()
    }
    assert "rpi_opt.mdps.draft" in uses["rpi_opt.mdps.checked"]
    TopologicalSorter(uses).prepare()  # raises a CycleError that lists the circle


def test_no_folder_has_more_than_twelve_loose_modules():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > 12} == {}


@pytest.mark.parametrize(
    ("part", "unknown"),
    [
        ("solvers/programs", ("rpi_opt.mdps", "rpi_opt.features", "rpi_opt.solvers.rpi")),
        ("solvers/rpi/loop.py", ("rpi_opt.mdps", "rpi_opt.solvers.rpi")),
        ("mdps/sources", ("rpi_opt.mdps.model", "rpi_opt.mdps.checked", "rpi_opt.mdps.FiniteMDP")),
        ("verification", ("rpi_opt.mdps.graph", "rpi_opt.mdps.chains")),
    ],
)
def test_the_seams_hold(part, unknown):
    paths = [path for path in MODULES if path.is_relative_to(PACKAGE / part)]
    assert paths
    assert [name for path in paths for name in imports(path) if name.startswith(unknown)] == []


def test_only_deep_imports_torch_and_its_agents_know_nothing_of_the_stacked_trainer():
    for path in MODULES:
        names = list(imports(path))
        if layer(path) != "deep":
            assert not {"torch", "stable_baselines3"} & {n.split(".")[0] for n in names}, path
        elif "stacked" not in path.parts:
            assert not any(name.startswith("rpi_opt.deep.stacked") for name in names), path


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import rpi_opt.cli", {"numpy"}),
        (
            "from rpi_opt import mdps, rpi, verify; m = mdps.forest(); verify(m, rpi(m, gap=1))",
            {"torch", "cvxpy", "gymnasium", "matplotlib"},
        ),
    ],
)
def test_heavy_libraries_load_only_when_used(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert not absent & set(loaded)


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (PACKAGE.parent / "docs" / "api.md").read_text("utf-8")
    for module in ro, ro.mdps, ro.features, ro.backends, ro.experiments:
        for name in module.__all__:
            assert getattr(module, name) is not None
            assert name in reference, f"{module.__name__}.{name}"
