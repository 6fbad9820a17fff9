"""Solving v = r + γ P v for one policy, by whichever method suits the chain.

Factorising is quick for small, banded and grid-like chains but fills in hopelessly on random
ones. Iterating is the opposite. So we iterate while it pays, and factorise once it does not.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from rpi_opt.arrays import EPS, Floats, Matrix, dense, largest

# Up to this many states, a dense factorisation costs less than deciding what else to do.
SMALL = 150
# LAPACK's banded solver beats SuperLU up to about this many diagonals.
MAX_DIAGONALS = 64
# Sweeps that shrink the error by less than this are slower than a Krylov method.
SLOW_SWEEP = 0.75
# A round of Krylov steps that gains less than this factor is slower than factorising.
KRYLOV_STEPS, KRYLOV_GAIN = 40, 0.1
# The residual that rounding leaves, in units of the largest value.
FLOOR = 8 * EPS


@dataclass
class ChainSolver:
    """Solves one model's chains, and remembers which methods were too slow on earlier ones."""

    discount: float
    stochastic: bool
    """Whether every row sums to 1, so that a constant error can be removed exactly."""
    sweeping: bool = True
    factorising: bool = False

    def solve(
        self, chain: Matrix, rewards: Floats, guess: Floats | None = None, tolerance: float = 0.0
    ) -> Floats:
        """Values whose residual is at most `tolerance`, or as small as rounding allows."""
        if (values := self.solve_if_cheap(chain, rewards)) is not None:
            return values
        values = rewards if guess is None else guess
        if self.sweeping:
            values, self.sweeping = self._sweep(chain, rewards, values, tolerance)
        if not self.sweeping and not self.factorising:
            values, solved = self._krylov(chain, rewards, values, tolerance)
            self.factorising = not solved
        return self._factorise(chain, rewards) if self.factorising else values

    def solve_if_cheap(self, chain: Matrix, rewards: Floats) -> Floats | None:
        """The values, if the chain is small or banded, so that they cost only a few sweeps."""
        if len(rewards) <= SMALL:
            return self._factorise(dense(chain), rewards)
        return self._banded(chain, rewards) if sparse.issparse(chain) else None

    def _factorise(self, chain: Matrix, rewards: Floats) -> Floats:
        if sparse.issparse(chain):
            system = sparse.eye_array(len(rewards), format="csr") - self.discount * chain
            # The system is diagonally dominant, so it needs no pivoting that would add fill.
            return splu(system.tocsc(), diag_pivot_thresh=0.0).solve(rewards)
        system = -self.discount * chain
        system.flat[:: len(rewards) + 1] += 1
        return np.linalg.solve(system, rewards)

    def _banded(self, chain: Matrix, rewards: Floats) -> Floats | None:
        size = len(rewards)
        head = chain.indices[: chain.indptr[MAX_DIAGONALS]]
        if head.max(initial=0) > 2 * MAX_DIAGONALS:
            return None
        offsets = np.repeat(np.arange(size), np.diff(chain.indptr)) - chain.indices
        below, above = int(offsets.max(initial=0)), -int(offsets.min(initial=0))
        if below + above >= MAX_DIAGONALS:
            return None
        cells = (offsets + above) * size + chain.indices
        bands = np.bincount(cells, -self.discount * chain.data, (below + above + 1) * size)
        bands = bands.astype(float, copy=False).reshape(-1, size)
        bands[above] += 1
        return linalg.solve_banded(
            (below, above), bands, rewards, overwrite_ab=True, check_finite=False
        )

    def _sweep(
        self, chain: Matrix, rewards: Floats, values: Floats, tolerance: float
    ) -> tuple[Floats, bool]:
        allowed = np.inf
        while True:
            updated = chain @ (self.discount * values)
            updated += rewards
            change, values = updated - values, updated
            low, high = change.min(), change.max()
            centre = (low + high) / 2 if self.stochastic else 0.0
            error = max(high - centre, centre - low)
            done = error <= tolerance or error <= FLOOR * largest(values)
            if done or not error < allowed:
                if self.stochastic:
                    values += centre * self.discount / (1 - self.discount)
                return values, bool(done or error <= 8 * FLOOR * largest(values))
            allowed = min(SLOW_SWEEP * allowed, 2 * error)

    def _krylov(
        self, chain: Matrix, rewards: Floats, values: Floats, tolerance: float
    ) -> tuple[Floats, bool]:
        # Dividing by the diagonal takes out the slowness that comes from staying put.
        scale = 1 / (1 - self.discount * chain.diagonal())
        system = LinearOperator(
            chain.shape, lambda v: scale * (v - self.discount * (chain @ v)), dtype=float
        )
        best, best_error = values, np.inf
        while True:
            residual = rewards + self.discount * (chain @ values) - values
            error, floor = largest(residual), FLOOR * largest(values)
            if error <= max(tolerance, floor):
                return values, True
            if not error < KRYLOV_GAIN * best_error:
                return best, best_error <= 8 * FLOOR * largest(best)
            best, best_error = values, error
            with np.errstate(all="ignore"):  # a breakdown shows in the next residual
                step, _ = bicgstab(
                    system,
                    scale * residual / error,
                    rtol=0.05 * max(tolerance, floor) / error,
                    maxiter=KRYLOV_STEPS,
                )
                values = values + error * step
