"""Solving at discount 1.

Greedy is not enough here: a policy that is greedy for V* can wander for ever and earn nothing. So
we merge each set of states that can circle at no pay into one state, which may also stop, and run
policy iteration from a policy that ends. If it ever leaves such policies, the total is unbounded.

The bounds are the values of two nearby models, which pay a little more and a little less at every
step. We check that T u ≤ u and that T_π l ≥ l despite rounding, and then l ≤ V_π ≤ V* ≤ u. They
hold for the model whose rows are scaled to sum to exactly 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rpi_opt.arrays import EPS, Floats, Ints, Mask, largest
from rpi_opt.errors import ModelError, SolverError
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.chains.solver import ChainSolver
from rpi_opt.mdps.graph import end_components, ending_chances, endless_states, route
from rpi_opt.mdps.pairs import PairModel, Policy, Transitions
from rpi_opt.solvers.certificates import Bounds, backup_error
from rpi_opt.solvers.exact.improving import lookahead
from rpi_opt.solvers.programs.tolerances import ROUNDING

# Each time a bound fails its check the extra pay grows this much, for at most this many tries.
WIDEN, TRIES = 4.0, 12
# The extra pay when every value is 0, which must still be more than an underflow.
LEAST_BONUS = 1e-200


@dataclass(frozen=True, eq=False)
class Merged:
    """A model with no way to circle for ever at no pay."""

    model: PairModel
    group: Ints
    """The merged state of each original state."""
    origin: Ints
    """The original pair behind each pair, or -1 for stopping."""
    circling: Mask
    """The original pairs that circle at no pay."""


def solve_episodic(mdp: FiniteMDP, max_iterations: int) -> tuple[Bounds, Policy, int]:
    """The certificate, its policy, and the iterations that it took."""
    merged = _merge(mdp.pairs)
    search = _Search(mdp, merged, max_iterations)
    model = merged.model
    first = route(model, np.ones(model.n_pairs, dtype=bool), ending_chances(model))
    if (first < 0).any():
        raise search.refusal(first < 0, "no policy ever ends or stops paying, so it is unbounded")
    policy, values = search.optimise(Policy(first), 0.0)

    # What a row's sum may lack of 1, or have over it, acts like a rounding of the values.
    defect = 3 * (mdp.pairs.transitions.width + 1) * EPS
    bonus = 2 * (defect + 8 * EPS) * largest(values) + LEAST_BONUS
    for _ in range(TRIES):
        lower, upper = search.evaluate(policy, -bonus), search.optimise(policy, bonus)[1]
        below, above = model.backup(lower)[policy.pairs], model.backup(upper)
        below -= backup_error(model, lower, below) + defect * largest(lower)
        above += backup_error(model, upper, above) + defect * largest(upper)
        if (below >= lower).all() and (above < upper[model.state]).all():
            ended = mdp.pairs.terminal
            bounds = Bounds(*(np.where(ended, 0.0, side[merged.group]) for side in (lower, upper)))
            return bounds, _unmerge(mdp.pairs, merged, policy), search.iterations
        bonus *= WIDEN
    raise SolverError("Episodes last too long for any bound to hold. Use a discount below 1.")


class _Search:
    """Policy iteration over the policies that end, with a bonus paid at every step."""

    def __init__(self, mdp: FiniteMDP, merged: Merged, max_iterations: int) -> None:
        self.mdp, self.merged, self.model = mdp, merged, merged.model
        self.iterations, self.max_iterations = 0, max_iterations
        self._solver = ChainSolver(1.0, stochastic=False)

    def evaluate(self, policy: Policy, bonus: float) -> Floats:
        rewards = self.model.rewards[policy.pairs] + bonus
        try:
            return self._solver.solve(self.model.chain(policy), rewards)
        except (np.linalg.LinAlgError, RuntimeError):
            raise SolverError(
                "An episode lasts too long to evaluate in floating point. Use a discount below 1."
            ) from None

    def optimise(self, policy: Policy, bonus: float) -> tuple[Policy, Floats]:
        values = self.evaluate(policy, bonus)
        while (iterations := self.iterations + 1) <= self.max_iterations:
            self.iterations, noise = iterations, bonus / 4 or ROUNDING * largest(values)
            q_values = self.model.backup(values)
            if (improved := self.model.greedy(q_values, policy, noise)).same_as(policy):
                return policy, values
            for _ in range(lookahead(self.model, iterations)):
                q_values = self.model.bellman(q_values + bonus)
            improved = self.model.greedy(q_values, improved, noise)
            if (endless := endless_states(self.model, improved)).any():
                gains = "gains and losses that cancel, so it has no limit"
                gains = gains if bonus else "a gain each time round, so it is unbounded"
                raise self.refusal(endless, f"a policy can circle for ever with {gains}")
            better = self.evaluate(improved, bonus)
            if not (better - values).sum() > 0:  # the change was noise, and could cycle
                return policy, values
            policy, values = improved, better
        raise SolverError(f"Policy iteration did not end in {self.max_iterations:,} iterations.")

    def refusal(self, states: Mask, why: str) -> ModelError:
        names = self.mdp.labels.name_states(np.flatnonzero(states[self.merged.group]))
        return ModelError(
            f"At discount 1 there is no finite total in {names}: {why}. Use a discount below 1, or "
            "declare the states where an episode ends as terminal."
        )


def _merge(model: PairModel) -> Merged:
    circling, group = end_components(model, model.rewards == 0)
    count, transitions = int(group.max()) + 1, model.transitions
    # Numbering the merged states in their original order keeps a banded model banded.
    group = np.unique(group, return_index=True)[1].argsort().argsort()[group]
    kept, stoppable = np.flatnonzero(~circling), np.unique(group[model.state[circling]])
    state = np.concatenate([stoppable, group[model.state[kept]]])
    order = np.argsort(state, kind="stable")
    state, origin = state[order], np.concatenate([np.full(len(stoppable), -1), kept])[order]

    joining = sparse.csr_array((np.ones(len(group)), group, np.arange(len(group) + 1)))
    rows = sparse.csr_array(transitions.matrix) @ joining
    stop = rows.shape[0]
    merged = Transitions(
        sparse.vstack([rows, sparse.csr_array((1, count))], format="csr").sorted_indices(),
        np.append(transitions.ending, 1.0),
        np.where(origin < 0, stop, transitions.row_of(origin)),
    )
    rewards = np.where(origin < 0, 0.0, model.rewards[origin])
    blank = np.zeros(count)
    pairs = PairModel(state, origin, rewards, merged, 1.0, blank.astype(bool), blank)
    return Merged(pairs, group, origin, circling)


def _unmerge(model: PairModel, merged: Merged, policy: Policy) -> Policy:
    """Take each merged state's way out where it starts, and lead its other states there."""
    exits = merged.origin[policy.pairs]
    exits = exits[exits >= 0]
    pairs = route(model, merged.circling, np.bincount(exits, minlength=model.n_pairs) * 1.0)
    # Where the choice was to stop, any circling pair earns that 0.
    return Policy(np.where(pairs < 0, model.by_state.argmax(merged.circling), pairs))
