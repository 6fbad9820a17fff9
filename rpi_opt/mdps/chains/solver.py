"""Solving v = r + γ P v for one policy, by whichever method suits the chain.

Factorising is quick for small, banded and grid-like chains but fills in hopelessly on others. So we
iterate, and factorise only once that is estimated to cost less than the iterations have.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rpi_opt.arrays import EPS, Floats, Ints, Matrix, largest
from rpi_opt.errors import SolverError
from rpi_opt.mdps.chains import direct
from rpi_opt.mdps.chains.krylov import acyclic_order, bicgstab, by_diagonal, by_triangles, relax

# From this many states on, compiled sweeps repay the half second that it takes to load them.
COMPILED_FROM = 20_000
# So they do on a smaller chain that cannot be factorised, once this many steps have gained little.
COMPILED_AFTER = 500
# Sweeps beat a Krylov method if, over the last WINDOW, each shrank the error to this share, or at a
# rate that will finish within SOON more.
WINDOW, FAST_SWEEP, SOON = 5, 0.7, 25
# Krylov steps in the first round. They double after each round that gains less than GOOD_ROUND.
FIRST_STEPS, MAX_STEPS, GOOD_ROUND = 40, 100_000, 0.1
# A Krylov step takes as long as this many of a factorisation's multiplications, for each entry.
STEP_COST = 30
# A factorisation cannot be interrupted, so it may cost only what takes a few seconds.
MAX_FACTORISING = 1e10
# With all of it the pivots can vanish. See `kernels.split`.
LUMPING = 0.7
# The residual that rounding leaves, in units of the largest value.
FLOOR = 8 * EPS


def unhurried() -> None:
    """The check of a caller that has no time limit."""


@dataclass
class ChainSolver:
    """Solves one model's chains, and remembers which methods were too slow on earlier ones."""

    discount: float
    stochastic: bool
    """Whether every row sums to 1, so that a constant error can be removed exactly."""
    check_time: Callable[[], object] = unhurried
    """Called between steps, to raise if the caller's time is up."""
    effort: int = 0
    """The Krylov steps that the last chain took."""
    factorising: bool = False
    acyclic: bool = True
    """Whether to look for an order in which the next chain is nearly acyclic."""
    order: Ints | None = None
    """The order in which to sweep the states, if their own has proved poor."""

    def solve(
        self, chain: Matrix, rewards: Floats, guess: Floats | None = None, tolerance: float = 0.0
    ) -> Floats:
        """Values whose residual is at most `tolerance`, or as small as rounding allows."""
        if sparse.issparse(chain) and chain.format != "csr":
            chain = sparse.csr_array(chain)
        if (values := direct.solve_if_cheap(chain, self.discount, rewards)) is not None:
            return values
        if self.factorising and sparse.issparse(chain) and len(rewards) ** 3 <= MAX_FACTORISING:
            return direct.solve_sparse(chain, self.discount, rewards)  # affordable however it fills
        values = rewards if guess is None else guess
        self.effort, solved = 0, False
        if not self.factorising:
            values, solved = self._sweep(chain, rewards, values, tolerance)
        return values if solved else self._iterate(chain, rewards, values, tolerance)

    def _step(self) -> None:
        self.effort += 1
        self.check_time()

    def _sweep(
        self, chain: Matrix, rewards: Floats, values: Floats, tolerance: float
    ) -> tuple[Floats, bool]:
        """Plain sweeps, for as long as they are on course to finish soon."""
        errors: list[float] = []
        while True:
            self.check_time()
            updated = chain @ (self.discount * values)
            updated += rewards
            change, values = updated - values, updated
            low, high = change.min(), change.max()
            centre = (low + high) / 2 if self.stochastic else 0.0
            errors.append(max(high - centre, centre - low))
            if errors[-1] <= (enough := max(tolerance, FLOOR * largest(values))):
                shared = centre * self.discount / (1 - self.discount) if centre else 0.0
                return values + shared, True
            if len(errors) > WINDOW:
                rate = min(errors[-1] / errors[-1 - WINDOW], 1.0) ** (1 / WINDOW)
                if not (rate <= FAST_SWEEP or errors[-1] * rate**SOON <= enough):
                    return values, False

    def _iterate(self, chain: Matrix, rewards: Floats, values: Floats, tolerance: float) -> Floats:
        """Rounds of Krylov steps. After one that diverges come sweeps, which cannot."""
        is_large = sparse.issparse(chain) and len(values) >= COMPILED_FROM
        order = acyclic_order(chain) if is_large and self.acyclic else None
        self.acyclic, steps = order is not None, FIRST_STEPS * (3 if is_large else 1)
        residual = rewards + self.discount * (chain @ values) - values
        error, wasted, plan, diverged = largest(residual), 0, None, False
        while error > (enough := max(tolerance, FLOOR * largest(values))):
            if plan is None and (wasted or self.factorising):
                plan = direct.plan(chain, self.discount)
                self.order, self.acyclic = plan.order, True
            worth = np.inf if self.factorising else STEP_COST * chain.size * (wasted + steps)
            if plan is not None and plan.cost <= min(worth, MAX_FACTORISING):
                self.factorising = True
                return plan.solve(rewards)
            if steps > MAX_STEPS:
                raise SolverError(
                    f"A policy's chain mixes too slowly to solve in {wasted:,} steps."
                )
            if is_large or (sparse.issparse(chain) and wasted > COMPILED_AFTER):
                lumping = 0.0 if diverged else LUMPING
                system = by_triangles(
                    chain, self.discount, lumping, self.order if order is None else order
                )
            else:
                system = by_diagonal(chain, self.discount)
            with np.errstate(all="ignore"):  # a breakdown shows in the next residual
                method, target = relax if diverged else bicgstab, system.before(residual / error)
                point = method(system.times, target, enough / error, steps, self._step)
                trial = values + error * system.after(point)
                left = rewards + self.discount * (chain @ trial) - trial
            floor = 8 * (chain.size / len(values)) ** 0.5 * FLOOR * largest(values)
            if not largest(left) < error / 2 and error <= floor:  # wide rows round more
                break
            if not largest(left) < max(GOOD_ROUND * error, 4 * enough):
                wasted, steps = wasted + steps, steps if diverged else 2 * steps
            if not (diverged := not diverged and not largest(left) < error):
                values, residual, error = trial, left, largest(left)
        return values
