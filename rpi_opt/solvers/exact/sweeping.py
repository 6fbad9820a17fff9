"""Sweeps of value iteration. On a large model they are compiled, and work in place."""

from functools import cached_property

import numpy as np
from scipy import sparse

from rpi_opt.arrays import Floats, Ints, freeze
from rpi_opt.mdps import graph
from rpi_opt.mdps.chains import direct
from rpi_opt.mdps.chains.solver import COMPILED_FROM
from rpi_opt.mdps.pairs import PairModel, Policy
from rpi_opt.solvers.programs.deadline import Deadline

# Policy iteration usually ends by this step. Looking ahead may then cost this many policy sweeps.
LOOKAHEAD_FROM, LOOKAHEAD_COST = 10, 200
# Compiled sweeps cannot be interrupted, so they come this many at a time.
BATCH = 16


class Sweeper:
    """Sweeps one model. Given its strongly connected `components`, it starts downstream."""

    def __init__(
        self, model: PairModel, deadline: Deadline, components: Ints | None = None
    ) -> None:
        self.model, self.deadline, self._components = model, deadline, components
        own_rows = sparse.issparse(model.transitions.matrix) and model.transitions.index is None
        self.compiled = self.settles = own_rows and model.n_states >= COMPILED_FROM
        if self.compiled:
            from rpi_opt.mdps.chains import kernels

            self._kernels, self._choices = kernels, np.empty(model.n_states, dtype=np.int64)
            self._first = model.by_state.start.astype(np.uint32)
            self._rows = kernels.rows_of(model.transitions.matrix)
            self._arrange(np.arange(model.n_states, dtype=np.uint32))

    def _arrange(self, order: Ints) -> None:
        """Sweep the components one by one, and the states of each in this order."""
        self._runs = order, np.array([0, len(order)])
        if self._components is not None:
            parts = np.ones(len(order), bool), self._components[order], np.arange(len(order) + 1)
            members = sparse.csr_array(parts).tocsc()
            self._runs = order[members.indices], members.indptr.astype(np.int64)

    @cached_property
    def _is_nearly_acyclic(self) -> bool:
        """Asking also puts the states of such a model in a better order."""
        order, (start, successor, _) = np.empty_like(self._runs[0]), self._rows
        if found := self._kernels.upstream_first(start[self._first], successor, order):
            if self._components is None:
                self._components = graph.components(self.model)
            self._arrange(order)
        return bool(found)

    def back_up(self, values: Floats) -> tuple[Floats, Ints]:
        """r + γPv, and each state's first best pair."""
        if not self.compiled:
            q_values = self.model.backup(values)
            return q_values, self.model.by_state.argmax(q_values)
        arrays = self._first, self._rows, self.model.rewards, float(self.model.discount)
        q_values = np.empty(self.model.n_pairs)
        self._kernels.back_up(arrays, values, q_values, self._choices)
        return q_values, self._choices

    def _sweep(self, rewards: Floats, values: Floats, count: int, enough: float) -> int:
        self.deadline.check()
        freeze(rewards)
        arrays = self._first, self._rows, rewards, float(self.model.discount)
        return self._kernels.sweep_components(
            arrays, *self._runs, values, self._choices, int(count), float(enough)
        )

    def look_ahead(self, rewards: Floats, values: Floats, iteration: int, effort: int) -> Floats:
        """The values after a few sweeps, which carry news further than evaluations do, for less.

        Compiled, they may cost about half as much as the last evaluation's Krylov steps, `effort`.
        """
        model, values = self.model, values.copy()
        affordable = LOOKAHEAD_COST * model.n_states // model.n_pairs
        count = min(3 * (iteration - LOOKAHEAD_FROM), affordable)
        if not self.compiled:
            for _ in range(count):
                self.deadline.check()
                values = model.by_state.max(rewards + model.transitions @ (model.discount * values))
        elif (
            count := max(count, 2 * effort * model.n_states // model.n_pairs, 2 * (effort > 0))
        ) > 0:
            if self.settles and self._is_nearly_acyclic:
                return self.settle(rewards, values, 0.0)[0]
            for left in range(count, 0, -BATCH):
                self._sweep(rewards, values, min(left, BATCH), 0.0)
        return values

    def settle(self, rewards: Floats, values: Floats, enough: float) -> tuple[Floats, Policy]:
        """Compiled sweeps for as long as more states come to rest. `settles` says if all did."""
        model, values, moving = self.model, values.copy(), [np.inf, np.inf]
        # Factorising a grid costs about as many sweeps as it is wide.
        for done in range(1 + 4 * int(len(values) ** 0.5) // BATCH):
            moving.append(self._sweep(rewards, values, BATCH, enough))
            if not 0 < moving[-1] < moving[-3]:
                break
            # A corridor comes to rest very slowly, and factorises at once.
            if not self._is_nearly_acyclic and done == 3:
                chain = model.chain(Policy(self._choices))
                if direct.plan(chain, model.discount).cost <= BATCH * chain.size:
                    break
        self.settles = moving[-1] == 0
        return values, Policy(self._choices.copy())
