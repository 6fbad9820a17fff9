"""A digest of everything that decides a run, so that a store never answers for another run.

Data count by their contents. The user's own functions and classes count by their bytecode and by
whatever they refer to, so an edited helper or global is noticed and an edited comment is not.
Installed libraries, this one included, count by name and version. A pickle would not do: it holds
only the name of a function, and its bytes depend on which objects happen to be shared.
"""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from rpi_opt.errors import InputError

_LIBRARY_FOLDERS = [
    Path(str(folder)).resolve()
    for folder in (
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        Path(__file__).parents[1],
    )
]
_PICKLE_PROTOCOL = 4


def fingerprint(value: object) -> str:
    """Return a digest of `value` that is the same in every process that builds it alike."""
    return _digest(value, (), {}).hex()


def _digest(value: Any, ancestors: tuple[int, ...], known: dict[int, tuple[Any, bytes]]) -> bytes:
    if id(value) in known:
        return known[id(value)][1]
    if id(value) in ancestors:
        return b"cycle %d" % ancestors.index(id(value))
    digest = hashlib.sha256(type(value).__qualname__.encode())
    if type(value) in (type(None), bool, int, float, complex, str):
        digest.update(ascii(value).encode())
    elif type(value) in (bytes, bytearray):
        digest.update(value)
    else:
        parts = [_digest(part, (*ancestors, id(value)), known) for part in _parts(value)]
        digest.update(b"".join(sorted(parts) if type(value) in (set, frozenset) else parts))
    if isinstance(value, FunctionType | type | ModuleType | np.ndarray):
        # Many paths lead to these. Holding the value keeps its id from being used again.
        known[id(value)] = (value, digest.digest())
    return digest.digest()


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
    if isinstance(value, Path):
        return [str(value), value.read_bytes() if value.is_file() else None]
    if isinstance(value, CodeType):
        return _code_parts(value)
    if isinstance(value, ModuleType):
        return _module_parts(value.__name__)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    return _instance_parts(value)


@functools.cache
def _is_library_file(file: str) -> bool:
    return any(Path(file).resolve().is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module != "__main__" and (file is None or _is_library_file(file))


def _library_name(module: str, name: str) -> list[Any]:
    package = sys.modules.get(module.partition(".")[0])
    return [module, name, str(getattr(package, "__version__", ""))]


def _module_parts(name: str) -> list[Any]:
    if _is_library(name) or name == "__main__":
        return _library_name(name, "")
    return [name, {k: v for k, v in vars(sys.modules[name]).items() if not k.startswith("__")}]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of `code` and of the functions and comprehensions nested in it."""
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


def _code_parts(code: CodeType) -> list[Any]:
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    return [code.co_varnames, code.co_argcount, code.co_kwonlyargcount, steps]


def _function_parts(function: FunctionType) -> list[Any]:
    module = function.__module__ or "builtins"
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    if _is_library(module):
        # A library's closure, such as a decorator's wrapper, may hold the user's settings.
        made_for_user = "<locals>" in function.__qualname__
        return [*_library_name(module, function.__qualname__), captured if made_for_user else []]
    steps = list(_instructions(function.__code__))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    used = {name: function.__globals__[name] for name in sorted(names & set(function.__globals__))}
    imported = [_own_module(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    defaults = (function.__defaults__, function.__kwdefaults__)
    return [function.__qualname__, function.__code__, defaults, captured, used, imported]


def _own_module(name: str) -> ModuleType | None:
    """The user's module that a function imports in its body; None for a library, left unloaded."""
    spec = importlib.util.find_spec(name.partition(".")[0]) if name else None
    if spec is None or not spec.has_location or _is_library_file(str(spec.origin)):
        return None
    return importlib.import_module(name)


def _class_parts(cls: type) -> list[Any]:
    if _is_library(cls.__module__):
        return _library_name(cls.__module__, cls.__qualname__)
    members = {}
    for name, member in vars(cls).items():
        for wrapped in ("__func__", "fget", "func"):  # class and static methods, and properties
            member = getattr(member, wrapped, member)
        is_bookkeeping = name.startswith(("__", "_abc_")) or hasattr(member, "__get__")
        if isinstance(member, FunctionType) or not is_bookkeeping:
            members[name] = member
    return [cls.__qualname__, cls.__bases__, members]


def _instance_parts(value: Any) -> list[Any]:
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        recipe = reduce(value) if reduce else value.__reduce_ex__(_PICKLE_PROTOCOL)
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
