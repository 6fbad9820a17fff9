"""Solving v = r + γ P v for one policy, by whichever method suits the chain.

Factorising is quick for small, banded and grid-like chains but fills in hopelessly on others. So we
iterate, and factorise only once that is estimated to cost less than the iterations have.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab

from rpi_opt.arrays import EPS, Floats, Ints, Matrix, largest
from rpi_opt.errors import SolverError
from rpi_opt.mdps.chains import direct

# From this many states on, compiled sweeps repay the half second that it takes to load them.
COMPILED_FROM = 20_000
# Sweeps that shrink the error by less than this are slower than a Krylov method.
SLOW_SWEEP = 0.75
# Krylov steps in the first round. They double after each round that gains less than GOOD_ROUND.
FIRST_STEPS, MAX_STEPS, GOOD_ROUND = 40, 100_000, 0.1
# A Krylov step takes as long as this many of a factorisation's multiplications, for each entry.
STEP_COST = 30
# A factorisation cannot be interrupted, so it may cost only what takes a few seconds.
MAX_FACTORISING = 1e10
# With all of it the pivots can vanish. See `kernels.split`.
LUMPING = 0.9
# The residual that rounding leaves, in units of the largest value.
FLOOR = 8 * EPS

Map = Callable[[Floats], Floats]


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
    sweeping: bool = True
    factorising: bool = False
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
        values = rewards if guess is None else guess
        if self.sweeping:
            values, self.sweeping = self._sweep(chain, rewards, values, tolerance)
        return values if self.sweeping else self._iterate(chain, rewards, values, tolerance)

    def _sweep(
        self, chain: Matrix, rewards: Floats, values: Floats, tolerance: float
    ) -> tuple[Floats, bool]:
        allowed = np.inf
        while True:
            self.check_time()
            updated = chain @ (self.discount * values)
            updated += rewards
            change, values = updated - values, updated
            low, high = change.min(), change.max()
            centre = (low + high) / 2 if self.stochastic else 0.0
            error = max(high - centre, centre - low)
            done = error <= tolerance or error <= FLOOR * largest(values)
            done = done or allowed <= error <= 8 * FLOOR * largest(values)
            if done and self.stochastic:
                values += centre * self.discount / (1 - self.discount)
            if done or not error < allowed:
                return values, bool(done)
            allowed = min(SLOW_SWEEP * allowed, 2 * error)

    def _iterate(self, chain: Matrix, rewards: Floats, values: Floats, tolerance: float) -> Floats:
        """Rounds of Krylov steps. After one that diverges come sweeps, which cannot."""
        residual = rewards + self.discount * (chain @ values) - values
        error, steps, spent, plan, krylov = largest(residual), FIRST_STEPS, 0, None, True
        while error > (enough := max(tolerance, FLOOR * largest(values))):
            if plan is None and (spent or self.factorising):
                plan = direct.plan(chain, self.discount)
                self.order = plan.order
            if plan is not None and plan.cost <= MAX_FACTORISING:
                worth = STEP_COST * chain.size * max(spent + steps, 2 * FIRST_STEPS)
                if self.factorising or plan.cost <= worth:
                    self.factorising = True
                    return plan.solve(rewards)
            if steps > MAX_STEPS:
                raise SolverError(
                    f"A policy's chain mixes too slowly to evaluate in {spent:,} steps."
                )
            compiled = len(values) >= COMPILED_FROM or steps > 8 * FIRST_STEPS
            with np.errstate(all="ignore"):  # a breakdown shows in the next residual
                step = self._round(chain, residual / error, enough / error, steps, krylov, compiled)
                trial = values + error * step
                left = rewards + self.discount * (chain @ trial) - trial
            gain, spent = (
                largest(left) / error,
                spent + steps * (not largest(left) < GOOD_ROUND * error),
            )
            if (
                not gain < 0.5
                and error <= 8 * FLOOR * largest(values) * (chain.size / len(values)) ** 0.5
            ):
                break
            if gain < 1 or not krylov:
                values, residual, error = trial, left, largest(left)
            steps *= 2 if krylov and not gain < GOOD_ROUND else 1
            krylov = gain < 1 or not krylov
        return values

    def _round(
        self,
        chain: Matrix,
        residual: Floats,
        enough: float,
        steps: int,
        krylov: bool,
        compiled: bool,
    ) -> Floats:
        if compiled and sparse.issparse(chain):
            before, system, after = _by_triangles(
                chain, self.discount, LUMPING * krylov, self.order
            )
        else:
            before, system, after = _by_diagonal(chain, self.discount)
        target = before(residual)
        if krylov:
            operator = LinearOperator(chain.shape, system, dtype=float)
            options = {
                "rtol": enough / 2,
                "maxiter": steps,
                "callback": lambda _: self.check_time(),
            }
            return after(bicgstab(operator, target, **options)[0])
        point = target.copy()
        for _ in range(steps):
            self.check_time()
            point += target - system(point)
        return after(point)


def _by_diagonal(chain: Matrix, discount: float) -> tuple[Map, Map, Map]:
    """An easier system, and the ways in and out. It lacks the slowness of staying put."""
    scale = 1 / (1 - discount * chain.diagonal())
    return scale.__mul__, lambda v: scale * (v - discount * (chain @ v)), np.asarray


def _by_triangles(
    chain: Matrix, discount: float, lumping: float, order: Ints | None
) -> tuple[Map, Map, Map]:
    """The same for (I − L)⁻¹ A (I − U)⁻¹, which by Eisenstat's trick costs no more than A does."""
    from rpi_opt.mdps.chains.kernels import rows_of, split, substitute

    there = back = slice(None)
    if order is not None:
        chain, there, back = chain[order][:, order], order, np.argsort(order)
    lower, upper, pivots, rest = split(rows_of(chain), discount, lumping)

    def system(point: Floats) -> Floats:
        values = substitute(upper, point.copy(), True)
        others = rest * values
        others += point
        values += substitute(lower, others, False)
        return values

    return (
        lambda residual: substitute(lower, residual[there] / pivots, False),
        system,
        lambda point: substitute(upper, point, True)[back],
    )
