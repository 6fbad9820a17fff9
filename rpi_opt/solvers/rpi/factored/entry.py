"""What `rpi`, `approximate_lp` and `certify` do with a `FactoredMDP`."""

from __future__ import annotations

from typing import Any

from rpi_opt.errors import InputError
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.progress import working
from rpi_opt.results.factored.records import FactoredCertificate, FactoredResult
from rpi_opt.solvers.programs import backends
from rpi_opt.solvers.programs.checking import Solver
from rpi_opt.solvers.programs.deadline import Deadline
from rpi_opt.solvers.rpi.factored.bellman import greedy_ranking
from rpi_opt.solvers.rpi.factored.fitting import fit_values
from rpi_opt.solvers.rpi.factored.groups import choose_groups
from rpi_opt.solvers.rpi.factored.problem import Estimate, FactoredProblem
from rpi_opt.solvers.rpi.factored.rows import Rows
from rpi_opt.solvers.rpi.loop import Callback, Stop, iterate


class ApproximateLP(FactoredProblem):
    """The ceiling, its greedy policy, and as a floor the ceiling less its worst residual."""

    def evaluate(self, estimate: Estimate, ranking: Ranking) -> Estimate:
        if self.ending is not None:
            raise self.ending
        self.lower_ceiling(fit_values(self.basis, ranking, self.rng))
        return Estimate(estimate.x, 0.0)

    def improve(self, estimate: Estimate, ranking: Ranking) -> Ranking:
        greedy = self.greedy(self.ceiling)
        textbook = Rows(self.basis, greedy, estimate.x, self.deadline).mended(self.ceiling)
        estimate.x = max(estimate.x, textbook, key=lambda x: x @ self.basis.initial_mean)
        self.ending = self.ending or Stop("converged", "the program was solved")
        return greedy


class GivenRule(FactoredProblem):
    """One evaluation of a ranking that is never changed."""

    def improve(self, estimate: Estimate, ranking: Ranking) -> Ranking:
        self.ending = self.ending or Stop("converged", "the rule was evaluated")
        return ranking


def rpi(
    mdp: FactoredMDP,
    features: Any,
    backend: Any,
    initial_policy: Any,
    max_iterations: int,
    time_limit: float | None,
    callback: Callback | None,
    true_return: bool,
) -> FactoredResult:
    solver = Solver(backends.choose(backend), Deadline(time_limit))
    first = None if initial_policy is None else mdp.ranking(initial_policy)
    groups = choose_groups(mdp, features, first, greedy=first is not None)
    with working("Starting") as show:
        problem = FactoredProblem(mdp, groups, solver, first, true_return, show)
        stop = iterate(problem, max_iterations, solver.deadline, callback)
    limits = {"max_iterations": max_iterations, "time_limit": time_limit}
    return problem.result("rpi", stop, {"fitted": first is None, **limits})


def approximate_lp(
    mdp: FactoredMDP, features: Any, backend: Any, true_return: bool
) -> FactoredResult:
    solver, first = Solver(backends.choose(backend)), greedy_ranking(mdp, mdp.rewards)
    groups = choose_groups(mdp, features, None, greedy=True)
    with working("Starting") as show:
        problem = ApproximateLP(mdp, groups, solver, first, true_return, show)
        return problem.result("approximate_lp", _finished(problem), {})


def certify(mdp: FactoredMDP, rule: Any) -> FactoredCertificate:
    ranking, solver = mdp.ranking(rule), Solver(backends.choose("auto"))
    with working("Starting") as show:
        problem = GivenRule(mdp, choose_groups(mdp, None, ranking), solver, ranking, False, show)
        return problem.result("certify", _finished(problem), {}).certificate


def refuse_listed_options(**given: bool) -> None:
    """Refuse the options that were given, which only a model with listed states can take."""
    if names := [name for name, used in given.items() if used]:
        raise InputError(
            f"A FactoredMDP does not take {' or '.join(names)}: it has the ℓ1 norm, and features "
            "that are tuples of part names. If it is small, mdp.flatten() takes every option."
        )


def _finished(problem: FactoredProblem) -> Stop:
    """Run a problem that stops itself after one step. Any other ending is raised."""
    stop = iterate(problem, 1)
    if not isinstance(problem.ending, Stop):
        raise problem.ending or KeyboardInterrupt(stop.message)
    return problem.ending
