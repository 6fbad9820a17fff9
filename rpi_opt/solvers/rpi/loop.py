"""Algorithm 1, which RPI, its variants and the baselines share, on any kind of model."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

from rpi_opt.arrays import check_count
from rpi_opt.errors import SolverError, SolverWarning
from rpi_opt.solvers.programs.deadline import NEVER, Deadline, OutOfTime

Estimate = TypeVar("Estimate")
Policy = TypeVar("Policy")
Callback = Callable[[Mapping[str, Any]], Any]


class Stop(Exception):
    """Why a run ended. A problem raises one from `evaluate` or `improve` to end it."""

    def __init__(self, reason: str, message: str) -> None:
        self.reason, self.message = reason, message


class Problem(Protocol[Estimate, Policy]):
    """A model with a class of estimates. The loop only passes its estimates and policies on."""

    def start(self) -> tuple[Estimate, Policy]:
        """f_0 and μ_0."""

    def evaluate(self, estimate: Estimate, policy: Policy) -> Estimate:
        """f_{k+1}, from f_k and μ_k."""

    def improve(self, estimate: Estimate, policy: Policy) -> Policy:
        """μ_{k+1}, from f_{k+1} and μ_k."""

    def certify(self, estimate: Estimate, policy: Policy) -> Mapping[str, Any]:
        """Bound this iterate, keep it as the answer so far, and return its row of the history.

        Ctrl-C can come at any moment, so keeping it must be the last thing done.
        """


def iterate(
    problem: Problem[Any, Any],
    max_iterations: int,
    deadline: Deadline = NEVER,
    callback: Callback | None = None,
) -> Stop:
    """Run `problem` until something stops it. Its answer is the last iterate that it certified."""
    check_count(max_iterations, "max_iterations", 0)
    f, policy = problem.start()
    row = problem.certify(f, policy)
    try:
        for k in range(max_iterations + 1):
            wish = callback is not None and callback({"iteration": k, **row})
            if wish is True or wish is np.True_:
                return Stop("callback", "the callback asked to stop")
            if k == max_iterations:
                break
            deadline.check()
            f = problem.evaluate(f, policy)
            policy = problem.improve(f, policy)
            row = problem.certify(f, policy)
    except Stop as stop:
        return stop.with_traceback(None)
    except OutOfTime:
        return Stop("time_limit", "time_limit ran out")
    except KeyboardInterrupt:
        return Stop("interrupted", "the run was interrupted")
    except SolverError as failure:
        message = f"a solve failed, so this is the last checked iterate: {failure}"
        warnings.warn(f"The run stopped early: {message}", SolverWarning, stacklevel=3)
        return Stop("solver_failure", message)
    return Stop("max_iterations", "max_iterations ran out")
