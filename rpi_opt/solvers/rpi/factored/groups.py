"""Choosing the groups of parts that get a table: the user's, or as rich as can be afforded."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from rpi_opt.errors import InputError, ModelError
from rpi_opt.mdps.factored.model import FactoredMDP
from rpi_opt.mdps.factored.ranking import Ranking
from rpi_opt.mdps.factored.tables import Scope, union
from rpi_opt.mdps.matching import show
from rpi_opt.solvers.rpi.factored.basis import subgroups
from rpi_opt.solvers.rpi.factored.bellman import ancestry
from rpi_opt.solvers.rpi.factored.search import plan

# Programs are dense, so past this many weights each takes many seconds.
MAX_WEIGHTS = 2000
# We enrich the features up to this many weights, and this many numbers joined in one search, which
# take about half a second.
AFFORDABLE_WEIGHTS, AFFORDABLE_WORK = 200, 1e8
# The ceiling may need this many eliminations where the floor needs one.
CEILING_ROUNDS = 20
# A model with no more states than this gets one table over all its parts.
FEW_STATES = 64


def choose_groups(
    mdp: FactoredMDP, features: Any, ranking: Ranking | None, greedy: bool = False
) -> list[Scope]:
    """Each part alone, and then the user's `features` or the strongest links that we can afford.

    They are for `ranking`, or one on each part's family, and with `greedy` for their own as well.
    """
    singles: list[Scope] = [(i,) for i in range(len(mdp.parts))]
    groups = singles + _read_groups(mdp, [] if features is None else features)
    if (weights := _weights(mdp, groups)) > MAX_WEIGHTS:
        raise ModelError(
            f"The features need {weights:,} weights or more, about one for each state of each part "
            f"or group, and the limit is {MAX_WEIGHTS:,}. Use fewer states, or smaller groups."
        )
    scopes = [ancestry(mdp, group) for group in groups]
    plan(mdp, scopes, _deciding(mdp, groups if greedy else [], ranking))
    plan(mdp, scopes, None)
    if features is not None:
        return groups
    if mdp.n_states <= FEW_STATES and len(singles) > 1:
        return [*singles, union(singles)]

    def too_dear(count: int) -> bool:
        more = singles + links[: count + 1]
        if _weights(mdp, more) > AFFORDABLE_WEIGHTS:
            return True
        return search_work(mdp, more, greedy, ranking) > AFFORDABLE_WORK

    links = _links(mdp)
    return singles + links[: bisect_left(range(len(links)), True, key=too_dear)]


def search_work(
    mdp: FactoredMDP, groups: Sequence[Scope], greedy: bool, ranking: Ranking | None = None
) -> float:
    """About the numbers joined in one search, for the rankings that `choose_groups` describes."""
    deciding = _deciding(mdp, groups if greedy else [], ranking)
    # About half of all conditions call for an action, and each that does is a cut.
    cuts = sum(prod(mdp.sizes[i] for i in scope) for scope in deciding) // 2 + 1
    try:
        scopes = [ancestry(mdp, group) for group in groups]
        return max(
            cuts * plan(mdp, scopes, deciding)[1], CEILING_ROUNDS * plan(mdp, scopes, None)[1]
        )
    except ModelError:
        return inf


def _deciding(mdp: FactoredMDP, groups: Sequence[Scope], ranking: Ranking | None) -> list[Scope]:
    """The states on which each part's action depends, under `ranking` or greedy for `groups`."""
    deciding = [t.scope for t in ranking.ranks.tables] if ranking else [p.family for p in mdp.parts]
    for group in groups:
        for i in group:
            deciding[i] = union([deciding[i], *(mdp.parts[j].family for j in group)])
    return deciding


def _weights(mdp: FactoredMDP, groups: Sequence[Scope]) -> int:
    if (widest := max(prod(mdp.sizes[i] for i in group) for group in groups)) > MAX_WEIGHTS:
        return widest
    return sum(prod(mdp.sizes[i] - 1 for i in scope) for scope in subgroups(mdp, groups))


def _links(mdp: FactoredMDP) -> list[Scope]:
    """Each part with each of its parents, those that sway its moves most coming first."""
    sway: dict[Scope, float] = defaultdict(float)
    for i, part in enumerate(mdp.parts):
        for parent in part.parents:
            change = np.ptp(part.transitions, axis=part.family.index(parent)).sum(axis=-1).mean()
            sway[union([(i, parent)])] += change
    return sorted(sway, key=lambda link: -sway[link])


def _read_groups(mdp: FactoredMDP, features: Any) -> list[Scope]:
    numbers = {name: number for number, name in enumerate(mdp.names)}
    if not isinstance(features, list | tuple) or not all(
        isinstance(group, list | tuple) for group in features
    ):
        raise InputError(
            "The features of a FactoredMDP are a list of tuples of part names, such as "
            f"[{mdp.names[:2]}], not {features!r:.80}."
        )
    for name in (name for group in features for name in group):
        if name not in mdp.names:
            raise InputError(f"features names {show(name)}, which is not a part.")
    groups = dict.fromkeys(union([[numbers[name] for name in group]]) for group in features)
    return [group for group in groups if len(group) > 1]
