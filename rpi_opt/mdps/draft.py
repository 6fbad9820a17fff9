"""Validating a model, once, and putting it in pair form. Every way in comes through here."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from rpi_opt.arrays import EPS, Floats, Ints, Mask, Matrix, as_floats, freeze, is_sorted
from rpi_opt.errors import ModelError
from rpi_opt.mdps.labels import Labels, coordinate_names
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.matching import LABELLED, as_index, show
from rpi_opt.mdps.outcomes import Outcomes
from rpi_opt.mdps.pairs import PairModel, Transitions, row_widths

# A probability typed to six places, or held as float32, is off by less than this.
TYPED_ERROR = 1e-6
# However long the row, more than this is a missing outcome and not rounding.
MAX_SUM_ERROR = 1e-4
# What 1 - p - q can leave in place of 0.
NEGATIVE_NOISE = -1e-12
# Below this share of non-zeros, CSR products beat dense ones.
SPARSE_DENSITY = 0.05
# Rewards are summed over long horizons and squared inside solvers, which must not overflow.
MAX_REWARD = 1e100
ZERO_ROW_HINT = (
    " A row of zeros neither bars an action nor ends the episode. To bar it, leave the pair out, "
    "as with feasible=, or give it a reward of -inf or a cost of inf. To end there, use terminal=."
)


@dataclass(frozen=True, eq=False)
class Draft:
    """All that a source knows of a model: unchecked pairs, in any order, with costs negated."""

    labels: Labels
    rewards: Floats
    matrix: Matrix
    """(K, S) rows of transition probabilities."""
    index: Ints | None = None
    """Each pair's row. None if pair i has row i."""
    ending: Floats | None = None
    """(K,) chance that the episode ends."""
    outcomes: Outcomes | None = None
    shares_rows: bool = False
    """Whether to keep `index`, as a post-decision model does."""
    owns_matrix: bool = False
    """Whether nothing else holds `matrix`, so that it need not be copied."""
    minimise: bool = False
    discount: Any = None
    terminal: Mask | None = None
    terminal_values: Floats | None = None
    """(S,) in the user's units. NaN where a terminal state was given no value."""
    initial: Any = None
    counts: Floats | None = None
    """How often each pair was observed, if the model is estimated from a log."""

    def with_terminal(self, terminal: Any) -> Draft:
        """This draft with more terminal states, in any form that `FiniteMDP` takes."""
        mask, values = _read_terminal(terminal, self.labels)
        if self.terminal is not None:
            mask = mask | self.terminal
            if self.terminal_values is not None:
                values = np.where(self.terminal & np.isnan(values), self.terminal_values, values)
        return replace(self, terminal=mask, terminal_values=values)


def check_discount(discount: Any) -> float:
    """The discount as a float from 0 to 1."""
    if isinstance(discount, np.ndarray) and not discount.ndim:
        discount = discount.item()
    if not isinstance(discount, Real) or not 0 <= float(discount) <= 1:
        raise ModelError(f"The discount must be a number from 0 to 1, not {discount!r}.")
    return float(discount)


def assemble(draft: Draft) -> dict[str, Any]:
    """A `CheckedModel`'s fields: barred pairs dropped, the rest sorted, their rows normalised."""
    discount, minimise = check_discount(draft.discount), draft.minimise
    check_size(len(draft.rewards), draft.matrix.size)
    if 0 in draft.labels.shape:
        raise ModelError("The model needs at least one state and one action.")
    is_terminal, worth = np.array(draft.terminal), np.array(draft.terminal_values)
    source, labels = _order_pairs(draft, is_terminal)
    live = ~is_terminal[labels.state]

    rewards = np.zeros(len(source))
    rewards[live] = draft.rewards[source[live]]
    rows = np.full(len(source), -1)
    rows[live] = source[live] if draft.index is None else draft.index[source[live]]
    transitions, sums = _checked_transitions(draft, rows, labels)
    if not (fine := np.abs(rewards) <= MAX_REWARD).all():
        pair = fine.argmin()
        kind, value = ("cost", -rewards[pair]) if minimise else ("reward", rewards[pair])
        raise ModelError(
            f"The {kind} at {labels.place(pair)} is {value}: it must be a number within "
            f"±{MAX_REWARD:g}, or {'inf' if minimise else '-inf'} to bar the action."
        )

    _check_terminal_rewards(draft, is_terminal, is_terminal & np.isnan(worth))

    outcomes = None
    if draft.outcomes is not None:
        outcomes = _kept_outcomes(draft.outcomes, source, live, len(draft.rewards), sums)
        rewards /= sums
    start = _initial_distribution(draft.initial, labels, is_terminal)
    model = PairModel(
        labels.state, labels.action, rewards, transitions, discount, is_terminal, start
    )
    counts = None if draft.counts is None else np.append(draft.counts, 0)[source]
    worth = np.nan_to_num(0.0 - worth if minimise else worth)
    names = coordinate_names(labels.states, labels.coordinate_names)
    freeze(worth, counts)
    return {
        "pairs": model,
        "labels": replace(labels, locate=None, coordinate_names=names),
        "minimise": minimise,
        "step_rewards": rewards,
        "terminal_rewards": worth,
        "stored_outcomes": outcomes,
        "pair_counts": counts,
    }


def _check_terminal_rewards(draft: Draft, terminal: Mask, plain: Mask) -> None:
    """Refuse to drop rewards of terminal states, unless they are what every other step pays."""
    state, rewards = draft.labels.state, draft.rewards
    paying = np.flatnonzero(plain[state] & (np.abs(rewards) > 0) & (rewards != -np.inf))
    if not paying.size:
        return
    steps = rewards[~terminal[state] & (rewards != -np.inf)]
    usual = steps[0] if steps.size and np.allclose(steps, steps[0], MAX_SUM_ERROR, 0) else 0.0
    if (own := paying[~np.isclose(rewards[paying], usual, MAX_SUM_ERROR, 0)]).size:
        kind, sign = ("cost", -1) if draft.minimise else ("reward", 1)
        label, paid = show(draft.labels.states[state[own[0]]]), sign * rewards[own[0]]
        raise ModelError(
            f"The {kind} at {draft.labels.place(own[0])} is {paid:g}, but that state is terminal, "
            f"so nothing is paid there. Say what it is worth to be there: terminal={{{label}: "
            f"{paid:g}}}, or terminal={{{label}: 0}} to leave the {kind} out."
        )


def _order_pairs(draft: Draft, terminal: Mask) -> tuple[Ints, Labels]:
    """Each final pair's place in the draft, or -1 for one added to a terminal state."""
    labels = draft.labels
    n_states, n_actions = labels.shape
    keys = labels.state.astype(np.int64) * n_actions + labels.action
    source = np.arange(len(keys))
    if not (keys[1:] > keys[:-1]).all():
        source = np.argsort(keys, kind="stable")
        if (repeated := np.diff(keys[source]) == 0).any():
            raise ModelError(f"The pair {labels.place(source[repeated.argmax()])} is listed twice.")
    source = source[draft.rewards[source] != -np.inf]
    state, action = (np.asarray(part[source], np.int64) for part in (labels.state, labels.action))
    idle = np.bincount(state, minlength=n_states) == 0
    if (stuck := np.flatnonzero(idle & ~terminal)).size:
        raise ModelError(
            f"There is no feasible action in {labels.name_states(stuck)}. Give each an action, "
            "or declare it terminal."
        )
    if (added := np.flatnonzero(idle)).size:
        places = state.searchsorted(added)
        state, action = np.insert(state, places, added), np.insert(action, places, 0)
        source = np.insert(source, places, -1)
    return source, replace(labels, state=state, action=action)


def _checked_transitions(draft: Draft, rows: Ints, labels: Labels) -> tuple[Transitions, Floats]:
    """Normalised copies of these rows (-1 is an empty one), and what each pair's summed to."""
    index = None
    if draft.shares_rows:
        used = np.flatnonzero(np.bincount(rows + 1))
        index, rows = used.searchsorted(rows + 1), used - 1
    empty = rows < 0
    matrix = _copy_rows(draft.matrix, rows, empty, draft.owns_matrix)
    ending = empty.astype(float)
    if draft.ending is not None:
        ending[~empty] = draft.ending[rows[~empty]]

    def place(row: Any) -> str:
        return labels.place(row if index is None else np.argmax(index == row))

    entries = matrix.data if sparse.issparse(matrix) else matrix
    if not (lowest := entries.min(initial=0.0)) >= NEGATIVE_NOISE:
        cells = sparse.coo_array(matrix)
        bad = np.argmin(cells.data >= NEGATIVE_NOISE)
        raise ModelError(
            f"The probability of next state {show(labels.states[cells.col[bad]])} at "
            f"{place(cells.row[bad])} is {cells.data[bad]:g}: it must be from 0 to 1."
        )
    if lowest < 0:
        entries.clip(min=0.0, out=entries)
    if sparse.issparse(matrix):
        matrix.sum_duplicates()
        matrix.eliminate_zeros()

    widths = row_widths(matrix)
    sums = matrix @ np.ones(matrix.shape[1]) + ending
    divisors = normalising_divisors(sums, widths + 1)
    if (wrong := np.isnan(divisors)).any():
        row = wrong.argmax()
        raise ModelError(
            f"The probabilities at {place(row)} sum to {sums[row]:.10g}, not 1."
            + (ZERO_ROW_HINT if sums[row] == 0 else "")
        )
    if (divisors != 1).any():
        ending /= divisors
        if sparse.issparse(matrix):
            matrix.data /= np.repeat(divisors, widths)
        else:
            matrix /= divisors[:, None]
    if not sparse.issparse(matrix) and widths.sum() < SPARSE_DENSITY * matrix.size:
        matrix = sparse.csr_array(matrix)
    transitions = Transitions(matrix, ending, index)
    return transitions, transitions.per_pair(divisors)


def normalising_divisors(sums: Any, terms: Any) -> Any:
    """What to divide each distribution by: NaN if its sum is too far from 1 to be rounding.

    A sum that is 1 to machine precision gives exactly 1, so normalising twice changes nothing.
    """
    error = np.abs(sums - 1)
    if np.all(exact := error <= terms * (2 * EPS)):
        return np.ones_like(error)
    allowed = np.minimum((terms + 1) * TYPED_ERROR, MAX_SUM_ERROR)
    return np.where(exact, 1.0, np.where(error <= allowed, sums, np.nan))


def _copy_rows(source: Matrix, rows: Ints, empty: Mask, owned: bool) -> Matrix:
    if not sparse.issparse(source):
        matrix = source[rows] if len(source) else np.zeros((len(rows), source.shape[1]))
        matrix[empty] = 0.0
        return np.ascontiguousarray(matrix)
    whole = owned and np.array_equal(rows[~empty], np.arange(source.shape[0]))
    taken = source if whole else source[rows[~empty]]
    widths = np.zeros(len(rows) + 1, dtype=np.int32)
    widths[1:][~empty] = np.diff(taken.indptr)
    # Within the size limits 32-bit indices suffice, and they make products a quarter faster.
    return sparse.csr_array(
        (taken.data, taken.indices.astype(np.int32, copy=False), widths.cumsum(dtype=np.int32)),
        shape=(len(rows), source.shape[1]),
    )


def _kept_outcomes(
    outcomes: Outcomes, source: Ints, live: Mask, n_drafted: int, sums: Floats
) -> Outcomes:
    # A large model usually comes in order and whole, and then nothing is copied.
    parts = vars(outcomes)
    if not (live.all() and np.array_equal(source, np.arange(n_drafted))):
        final = np.full(n_drafted, -1, dtype=np.int32)
        final[source[live]] = np.flatnonzero(live)
        parts = parts | {"pair": final[outcomes.pair]}
    pair = parts["pair"]
    if not ((possible := (pair >= 0) & (outcomes.probability > 0)).all() and is_sorted(pair)):
        kept = np.flatnonzero(possible)
        kept = kept[np.argsort(pair[kept], kind="stable")]
        parts = {name: part[kept] for name, part in parts.items()}
    if (sums != 1).any():
        parts = parts | {"probability": parts["probability"] / sums[parts["pair"]]}
    return Outcomes(**parts)


def _is_state(value: Any, labels: Labels) -> bool:
    try:
        return isinstance(value, Hashable) and value in labels.states
    except TypeError:  # a tuple that holds a list
        return False


def _read_terminal(terminal: Any, labels: Labels) -> tuple[Mask, Floats]:
    """Which states are terminal, and the value given to each, or NaN."""
    mask, values = np.zeros(len(labels.states), dtype=bool), np.full(len(labels.states), np.nan)
    if terminal is None:
        return mask, values
    if _is_state(terminal, labels) or isinstance(terminal, str) or not np.iterable(terminal):
        terminal = [terminal]
    items = as_index(terminal.values() if isinstance(terminal, Mapping) else terminal)
    if items.inferred_type == "boolean":
        flags = labels.align(terminal, "terminal", ["state"], False)
        if len(items := flags if isinstance(terminal, LABELLED) else items) != len(mask):
            raise ModelError(f"The terminal mask has {len(items)} entries for {len(mask)} states.")
        return np.array(items, dtype=bool), values
    if isinstance(terminal, pd.Series | xr.DataArray) and items.dtype.kind in "if":
        raise ModelError(
            "terminal has numbers under labels, which could be states or their values. Pass "
            "a list of states, a dict from states to values, or booleans."
        )
    found = labels.find_states(terminal if isinstance(terminal, Mapping) else items, "terminal")
    if len(found) == len(mask) > len(np.unique(found)):
        raise ModelError("terminal repeats a state. List state labels, or give a boolean mask.")
    mask[found] = True
    if isinstance(terminal, Mapping):
        for state, value in terminal.items():
            if not isinstance(value, Real | Decimal) or not abs(float(value)) <= MAX_REWARD:
                raise ModelError(
                    f"terminal gives {value!r} to state {show(state)}: it must be a number within "
                    f"±{MAX_REWARD:g}."
                )
        values[found] = items
    return mask, values


def _initial_distribution(initial: Any, labels: Labels, terminal: Mask) -> Floats:
    if initial is None:
        starts = terminal if terminal.all() else ~terminal
        return starts / starts.sum()
    if _is_state(initial, labels) or isinstance(initial, str) or not isinstance(initial, Iterable):
        initial = {initial: 1.0}
    chances = as_floats(labels.align(initial, "initial", ["state"], 0.0), "initial", ModelError)
    if chances.shape != terminal.shape:
        raise ModelError(
            f"initial must be a state, a mapping from states to probabilities, or an array of "
            f"shape {terminal.shape}, not {chances.shape}."
        )
    if not (valid := chances >= 0).all():
        state = valid.argmin()
        raise ModelError(f"initial is {chances[state]} at state {show(labels.states[state])}.")
    if np.isnan(divisor := normalising_divisors(chances.sum(), len(chances))):
        raise ModelError(f"The initial probabilities sum to {chances.sum():.10g}, not 1.")
    return chances / divisor
