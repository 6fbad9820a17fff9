"""A digest of a run's function and settings, as they stand in memory.

Data count by their contents. The user's own functions and classes count by their bytecode and by
whatever they refer to, so an edited helper or global is noticed and an edited comment is not.
Installed libraries count by name and version, and files are left to `inputs`. A pickle would not
do: it holds only the name of a function, and its bytes depend on which objects happen to be shared.
"""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.errors import InputError
from rpi_opt.experiments.sweeps.inputs import is_users_file, is_users_module


def fingerprint(value: object, files: set[str] | None = None) -> str:
    """Return a digest of `value` that is the same in every process that builds it alike.

    The files that its texts and paths name are added to `files`.
    """
    known: dict[int, tuple[Any, bytes]] = {}
    named = set() if files is None else files

    def visit(value: Any, ancestors: tuple[int, ...]) -> bytes:
        if id(value) in known:
            return known[id(value)][1]
        if id(value) in ancestors:
            return b"cycle %d" % ancestors.index(id(value))
        if (isinstance(value, Path) and not os.path.isdir(value)) or (
            isinstance(value, str) and "." in value and os.path.isfile(value)
        ):
            named.add(str(value))
        digest = hashlib.sha256(type(value).__qualname__.encode())
        if type(value) in (type(None), bool, int, float, complex, str):
            digest.update(ascii(value).encode())
        elif type(value) in (bytes, bytearray):
            digest.update(value)
        else:
            parts = [visit(part, (*ancestors, id(value))) for part in _parts(value)]
            digest.update(b"".join(sorted(parts) if type(value) in (set, frozenset) else parts))
        if isinstance(value, FunctionType | type | ModuleType | np.ndarray):
            # Many paths lead to these. Holding the value keeps its id from being used again.
            known[id(value)] = (value, digest.digest())
        return digest.digest()

    return visit(value, ()).hex()


def _parts(value: Any) -> list[Any]:
    """The simpler values that together decide how `value` behaves."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if type(value) in (np.ndarray, np.memmap):
        data = value.tolist() if value.dtype.hasobject else value.tobytes()
        return [str(value.dtype), value.shape, data]
    if sparse.issparse(value):
        # The matrix's own attributes include flags that are filled in as it is used.
        entries = value.tocoo()
        return [value.shape, entries.coords, entries.data]
    if isinstance(value, CodeType):
        steps = [(step.opname, step.argval) for step in dis.get_instructions(value)]
        return [value.co_varnames, value.co_argcount, value.co_kwonlyargcount, steps]
    if isinstance(value, ModuleType):
        is_own = is_users_module(value.__name__)
        return [value.__name__, _public(vars(value))] if is_own else _library_name(value.__name__)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, property | classmethod | staticmethod | functools.cached_property):
        return [getattr(value, name, None) for name in ("fget", "fset", "__func__", "func")]
    return _instance_parts(value)


def _library_name(module: str, name: str = "") -> list[Any]:
    package = sys.modules.get(module.partition(".")[0])
    return [module, name, str(getattr(package, "__version__", ""))]


def _public(names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if not name.startswith("__")}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of `code` and of the functions and comprehensions nested in it."""
    for instruction in dis.get_instructions(code):
        if instruction.opname != "EXTENDED_ARG":
            yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def _function_parts(function: FunctionType) -> list[Any]:
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    # `functools.wraps` gives a wrapper the module of what it wraps, whoever wrote either.
    if not any(map(is_users_module, (function.__module__, function.__globals__.get("__name__")))):
        # A library's closure, such as a decorator's wrapper, may hold the user's settings.
        held = captured if "<locals>" in function.__qualname__ else []
        return [*_library_name(function.__module__, function.__qualname__), held]
    steps, scope = list(_instructions(function.__code__)), function.__globals__
    wanted = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    if wanted & {"globals", "eval", "exec"}:
        wanted = set(_public(scope))
    used = {name: scope[name] for name in sorted(wanted & scope.keys())}
    imported = [
        _own_module(step.argval, scope, steps[i - 1].argval, steps[i - 2].argval)
        for i, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    # Asking whether a file exists raises no audit event, so any text here may name one.
    asks = set(function.__code__.co_names) & {"exists", "isfile", "is_file"}
    paths = [Path(text) for text in function.__code__.co_consts if asks and type(text) is str]
    own = (function.__qualname__, function.__defaults__, function.__kwdefaults__, vars(function))
    return [function.__code__, own, captured, used, imported, paths]


def _own_module(name: str, scope: dict[str, Any], members: Any, level: int) -> ModuleType | None:
    """The user's module that a function imports in its body; None for a library, left unloaded."""
    top = name.partition(".")[0]
    with suppress(ImportError):  # the function may expect that, and otherwise its run will fail
        if not level and top not in sys.modules and (spec := importlib.util.find_spec(top)):
            places = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
            if not any(map(is_users_file, places)):
                return None
        if level or is_users_module(top):
            return __import__(name, scope, None, members, level)
    return None


def _class_parts(cls: type) -> list[Any]:
    if not is_users_module(cls.__module__):
        return _library_name(cls.__module__, cls.__qualname__)
    members = {
        name: member
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType | staticmethod) or not name.startswith(("__", "_abc_"))
    }
    return [cls.__qualname__, cls.__bases__, members]


def _instance_parts(value: Any) -> list[Any]:
    if "py_func" in getattr(value, "__dict__", ()):
        return [value.py_func]  # Numba pickles its functions with a random name
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    except TypeError as error:
        raise InputError(
            f"The run depends on a {type(value).__name__}, whose contents cannot be read "
            f"({error}), so stored runs could not be told apart. Create it inside the run "
            "function, or use no store."
        ) from error
    if isinstance(recipe, str):
        home = getattr(value, "__module__", None) or "builtins"
        return [*_library_name(home, recipe), getattr(value, "__wrapped__", None)]
    parts = [list(part) if isinstance(part, Iterator) else part for part in recipe]
    if len(parts) > 2 and type(parts[2]) is dict:
        # What an object has cached so far says nothing about what it is.
        parts[2] = {
            name: member
            for name, member in parts[2].items()
            if not isinstance(getattr(type(value), str(name), None), functools.cached_property)
        }
    return parts
