import functools
import importlib
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.fingerprint import fingerprint

SOURCE = """
import dataclasses, enum, functools, typing
import numpy as np

RATE = 0.5
TABLE = np.array([1.0, 2.0])

class Kind(enum.Enum):
    FAST = 7

@dataclasses.dataclass
class Model:
    size: int = 3

    @property
    def area(self):
        return self.size**2

    rounded = functools.partial(round, ndigits=21)

    @functools.cache
    def weight(self):
        return 31

class Point(typing.NamedTuple):
    x: int = 41

class Slim:
    __slots__ = ("x",)

@functools.wraps(np.mean)
def mean(x):
    return Point(51), Slim

@functools.cache
def helper(x):
    return helper(x - 1) + 11 if x else np.sin(RATE)

def run(seed, scale=10):
    # A comment.
    mean(seed)
    return [helper(seed) * TABLE[i] * scale * Model().area * Kind.FAST.value for i in (0, 1)]
"""


def defined(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names["run"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RATE = 0.5", "RATE = 0.6"),
        ("2.0]", "2.5]"),
        ("FAST = 7", "FAST = 8"),
        ("int = 3", "int = 4"),
        ("size**2", "size**3"),
        *((f"{n}1", f"{n}2") for n in "2345"),
        ("+ 11", "- 11"),
        ("np.sin", "np.cos"),
        ("scale=10", "scale=20"),
        ("(0, 1)", "(1, 0)"),
    ],
)
def test_an_edit_to_anything_that_the_function_uses_is_noticed(old, new):
    assert fingerprint(defined(SOURCE.replace(old, new))) != fingerprint(defined(SOURCE))


def test_comments_and_unused_globals_are_not():
    edited = "\n\nOTHER = 1\n" + SOURCE.replace("A comment.", "Another.\n    # And more.")
    assert fingerprint(defined(edited)) == fingerprint(defined(SOURCE))


@pytest.mark.parametrize(
    "source",
    [
        "import my_shop\ndef run(): return my_shop.price()",
        "def run():\n    from my_shop import price\n    return price()",
    ],
)
def test_an_edit_to_the_users_own_module_is_noticed(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for price in (1, 20, 1):
        (tmp_path / "my_shop.py").write_text(f"def price(): return {price}")
        importlib.invalidate_caches()
        digests.append(fingerprint(defined(source)))
        del sys.modules["my_shop"]
    assert digests[0] == digests[2] != digests[1]


def distinct_values():
    def scaled(factor):
        return lambda x: factor * x

    long = np.zeros(5000)
    return [
        *(1, 1.0, True, "1", None, (1,), [1], {1}, {1: 1}, ("a", "b"), ("ab",), np.float32(1)),
        *(long, long.reshape(50, 100), long.astype(int), np.where(np.arange(5000) == 2500, 1.0, 0)),
        *(sparse.eye_array(3, format="csr"), 2 * sparse.eye_array(3, format="csr")),
        *(pd.DataFrame({"a": [1], "b": ["x"]}), pd.DataFrame({"a": [1], "b": ["y"]})),
        *(xr.DataArray([1], coords={"x": [0]}), xr.DataArray([1], coords={"x": [1]})),
        *(scaled(2), scaled(3), np.sin, np.cos, np.mean, np.median, max, min),
        *(functools.partial(round, ndigits=1), functools.partial(round, ndigits=2)),
        *(np.random.default_rng(0).random, np.random.default_rng(1).random),
    ]


def test_values_count_by_their_contents():
    digests = [fingerprint(value) for value in distinct_values()]
    assert len(set(digests)) == len(digests)
    assert digests == [fingerprint(value) for value in distinct_values()]


def test_using_an_object_does_not_change_it():
    class Lazy:
        matrix = sparse.csr_array(np.eye(2))

        @functools.cached_property
        def total(self):
            return self.matrix.sum() + self.matrix.has_canonical_format

        def __init__(self):
            self.size = 2

    lazy = Lazy()
    before = fingerprint(lazy)
    assert lazy.total == 3
    assert fingerprint(lazy) == before


def test_an_opaque_object_is_refused():
    with pytest.raises(InputError, match="lock, whose contents cannot be read"):
        fingerprint({"guard": threading.Lock()})
