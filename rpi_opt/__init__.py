"""Reliable Policy Iteration for finite MDPs, with certified bounds.

Names load on first use, so importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rpi_opt import experiments, features, mdps
    from rpi_opt.errors import InputError, ModelError, SolverError, SolverWarning
    from rpi_opt.mdps import FiniteMDP
    from rpi_opt.mdps.factored.model import FactoredMDP
    from rpi_opt.mdps.factored.parts import Part
    from rpi_opt.mdps.formats import read_mdp, write_mdp
    from rpi_opt.policies.episodes import Simulation
    from rpi_opt.policies.occupancy import state_distribution
    from rpi_opt.policies.simulation import simulate
    from rpi_opt.results import Certificate, Result, Solution
    from rpi_opt.results.factored.records import FactoredResult
    from rpi_opt.solvers import read_result
    from rpi_opt.solvers.baselines import ampi_q, approximate_lp, lspi, tighten, trpo
    from rpi_opt.solvers.certificates import certify
    from rpi_opt.solvers.exact import solve
    from rpi_opt.solvers.programs import backends
    from rpi_opt.solvers.regret import compare_policies
    from rpi_opt.solvers.rpi.entry import conservative_rpi, rpi
    from rpi_opt.solvers.rpi.listed.norms import L1, LInf, Lp, Nearest, Norm
    from rpi_opt.verification import verify

__version__ = "0.1.0"

_MODULES = {
    "backends": "solvers.programs.backends",
    "experiments": "experiments",
    "features": "features",
    "mdps": "mdps",
}
_NAMES = {
    "errors": ["InputError", "ModelError", "SolverError", "SolverWarning"],
    "mdps": ["FiniteMDP"],
    "mdps.factored.model": ["FactoredMDP"],
    "mdps.factored.parts": ["Part"],
    "mdps.formats": ["read_mdp", "write_mdp"],
    "policies.episodes": ["Simulation"],
    "policies.occupancy": ["state_distribution"],
    "policies.simulation": ["simulate"],
    "results": ["Certificate", "Result", "Solution"],
    "results.factored.records": ["FactoredResult"],
    "solvers": ["read_result"],
    "solvers.baselines": ["ampi_q", "approximate_lp", "lspi", "tighten", "trpo"],
    "solvers.certificates": ["certify"],
    "solvers.exact": ["solve"],
    "solvers.regret": ["compare_policies"],
    "solvers.rpi.listed.norms": ["L1", "LInf", "Lp", "Nearest", "Norm"],
    "solvers.rpi.entry": ["conservative_rpi", "rpi"],
    "verification": ["verify"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}

__all__ = [
    "L1",
    "Certificate",
    "FactoredMDP",
    "FactoredResult",
    "FiniteMDP",
    "InputError",
    "LInf",
    "Lp",
    "ModelError",
    "Nearest",
    "Norm",
    "Part",
    "Result",
    "Simulation",
    "Solution",
    "SolverError",
    "SolverWarning",
    "ampi_q",
    "approximate_lp",
    "backends",
    "certify",
    "compare_policies",
    "conservative_rpi",
    "experiments",
    "features",
    "lspi",
    "mdps",
    "read_mdp",
    "read_result",
    "rpi",
    "simulate",
    "solve",
    "state_distribution",
    "tighten",
    "trpo",
    "verify",
    "write_mdp",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
