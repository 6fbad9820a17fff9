"""The solvers behind the evaluation step, and choosing among them."""

from collections.abc import Set
from typing import Any

from rpi_opt.errors import InputError
from rpi_opt.solvers.programs.backends.base import Backend, Constraints, Point, Program
from rpi_opt.solvers.programs.backends.cvxpy import Cvxpy, installed_solvers
from rpi_opt.solvers.programs.backends.daqp import DAQP
from rpi_opt.solvers.programs.backends.highs import HiGHS
from rpi_opt.solvers.programs.backends.piqp import PIQP

__all__ = ["DAQP", "PIQP", "Backend", "Cvxpy", "HiGHS", "Point", "Program", "installed"]

NATIVE: dict[str, type[Backend]] = {"daqp": DAQP, "piqp": PIQP, "highs": HiGHS}


def installed() -> list[Backend]:
    """Every backend that can run here.

    >>> [backend.name for backend in installed()][:3]
    ['daqp', 'piqp', 'highs']
    """
    return [*(native() for native in NATIVE.values()), *map(Cvxpy, installed_solvers())]


def is_auto(backend: Any) -> bool:
    return isinstance(backend, str) and backend.strip().lower() == "auto"


def choose(
    backend: str | Backend,
    needs: Set[str] = frozenset(),
    constraints: Constraints | None = None,
    size: int = 0,
) -> list[Backend]:
    """The backends to try in turn: several for "auto", and otherwise only the one named."""

    def able(candidate: Backend) -> bool:
        takes = constraints is None or candidate.expresses(constraints, size)
        return takes and needs <= candidate.capabilities

    if not is_auto(backend):
        candidates = [_named(backend)]
    elif constraints is None:
        candidates = [native() for native in NATIVE.values()]
    else:
        candidates = [Cvxpy("CLARABEL"), Cvxpy("HIGHS"), Cvxpy("SCS", max_iters=2000)]
    if chain := list(filter(able, candidates)):
        return chain
    wanted = [f"{need} programs" for need in sorted(needs)]
    wanted += ["these constraints on the weights"] * (constraints is not None)
    others = ", ".join(repr(other.name) for other in installed() if able(other))
    raise InputError(
        f"The backend {getattr(backend, 'name', backend)!r} cannot express {' with '.join(wanted)}"
        f". {f'These can: {others}' if others else 'Nor can any that is installed'}."
    )


def _named(backend: Any) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if isinstance(backend, str):
        family, _, solver = backend.strip().lower().partition(":")
        if family == "cvxpy":
            return Cvxpy(solver or "CLARABEL")
        if family in NATIVE and not solver:
            return NATIVE[family]()
    raise InputError(
        f"Unknown backend {backend!r}. Use 'auto', 'daqp', 'piqp', 'highs', 'cvxpy:SOLVER', or an "
        "instance of a subclass of rpi_opt.backends.Backend."
    )
