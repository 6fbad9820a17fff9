"""Which files a sweep's runs read, seen through Python's audit events, and what was in them."""

import functools
import gc
import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Inputs = dict[str, str]
"""By path, the digest of a file or of a folder's listing when it was first read, or `OUTPUT`."""

OUTPUT = "written by a run"
PACKAGE = "the rpi_opt package"  # stands for all our own files, wherever they are installed

_HOME = Path(__file__).parents[2]
# On Windows, getsitepackages also lists the environment's root, which may hold the user's code.
_SITES = [folder for folder in site.getsitepackages() if folder.endswith("-packages")]
_LIBRARIES = [*_SITES, site.getusersitepackages(), sysconfig.get_path("stdlib"), str(_HOME)]
_NOT_THE_USERS = tuple(os.path.realpath(f) + os.sep for f in (*_LIBRARIES, "/proc", "/sys"))
_EVENTS = {"exec", "open", "sqlite3.connect", "os.listdir", "os.scandir", "os.mkdir", "os.rename"}


@functools.cache
def is_users_file(path: str) -> bool:
    """Whether `path` lies outside Python, its installed packages, this one and their caches."""
    real = os.path.realpath(path) + os.sep
    return not real.startswith(_NOT_THE_USERS) and "__pycache__" not in path


def is_users_module(name: str | None) -> bool:
    """Whether the user wrote the module `name`. Code built from text has none, and counts."""
    top = (name or "").partition(".")[0]
    if top == "__main__" or top not in sys.modules:
        return True
    found = vars(sys.modules[top])
    place = found.get("__file__") or next(iter(found.get("__path__", ())), None)
    return is_users_file(place) if place else top not in sys.stdlib_module_names


def digest(path: str) -> str:
    """Return a digest of what is at `path` now."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        if path == PACKAGE:
            listed = [digest(str(file)) for file in sorted(_HOME.rglob("*.py"))]
        else:
            listed = sorted(set(os.listdir(path)) - {"__pycache__"})
        return hashlib.sha256(ascii(listed).encode()).hexdigest()
    except (OSError, ValueError):
        return "unreadable"


@contextmanager
def watching(sweep: str | None) -> Iterator[Inputs]:
    """Yield what the runs of `sweep` have read in this process, which grows as this one reads.

    Earlier runs count, since one may keep what it read for the next. None watches nothing.
    """
    if sweep is None:
        yield {}
        return
    _watched.append(inputs := _begin(sweep))
    try:
        yield inputs
    finally:
        _watched.pop()
        inputs |= _loaded_modules()


@functools.lru_cache(maxsize=8)
def _begin(sweep: str) -> Inputs:
    # A loader that the user has cached must open its file again, or we would not see it.
    for each in gc.get_objects():
        if type(each) is type(_begin) and is_users_module(getattr(each, "__module__", None)):
            each.cache_clear()
    return {PACKAGE: _as_loaded[PACKAGE]}


def _loaded_modules() -> Inputs:
    """The user's modules, but for the script: its grid may change, so `fingerprint` judges it."""
    modules = (m for m in list(sys.modules.values()) if m is not sys.modules["__main__"])
    files = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    own = [f for f in files if isinstance(f, str) and is_users_file(f) and os.path.isfile(f)]
    return {file: _as_loaded.get(file) or _as_loaded.setdefault(file, digest(file)) for file in own}


def _notice(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (_watched or event == "exec"):
        return
    target = arguments[1] if event == "os.rename" else arguments[0] or "."
    target = getattr(target, "co_filename", target)
    # Imports list every folder on sys.path, which says nothing of what a run depends on.
    caller = getattr(sys._getframe().f_back, "f_globals", {}).get("__name__", "")
    if caller == __name__ or (event == "os.listdir" and "importlib" in caller):
        return
    if not isinstance(target, str | bytes | os.PathLike):
        return
    if not is_users_file(path := os.path.abspath(os.fsdecode(target))):
        return
    if event == "exec":
        if not os.path.isfile(path):
            return
        _as_loaded[path] = digest(path)
    elif event in ("open", "os.mkdir") and (os.path.isdir(path) or path in (os.devnull, *sys.path)):
        return
    flags = arguments[2] if event == "open" else 0
    writes = event in ("os.mkdir", "os.rename") or flags & (os.O_WRONLY | os.O_CREAT)
    for inputs in _watched:
        if path not in inputs:
            made = writes or inputs.get(os.path.dirname(path)) == OUTPUT
            inputs[path] = OUTPUT if made else digest(path)


_watched: list[Inputs] = []
# A module may be edited after Python has loaded it, so its digest is taken when it is loaded.
_as_loaded: Inputs = {PACKAGE: digest(PACKAGE)}
_loaded_modules()
sys.addaudithook(_notice)
