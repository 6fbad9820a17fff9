"""MATLAB files in the layout of its MDP toolbox: P is (S, S, A), or a cell of (S, S) matrices."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from rpi_opt.arrays import dense
from rpi_opt.errors import InputError
from rpi_opt.mdps.draft import Draft
from rpi_opt.mdps.formats.containers import FilePath, reading
from rpi_opt.mdps.limits import check_size
from rpi_opt.mdps.sources.given import Given
from rpi_opt.mdps.sources.libraries import from_toolbox

# The toolbox calls the reward of each pair PR, where R is that of each outcome.
VARIABLES = {
    "transitions": ("P", "transitions"),
    "costs": ("costs",),
    "rewards": ("R", "rewards", "PR"),
    "discount": ("discount",),
}


def read(path: FilePath, rewards: Any = None) -> Draft:
    """The model in one file, or in two if `rewards` names the other."""
    held = paid = _load(path, "transitions")
    if rewards is not None:
        if not isinstance(rewards, str | os.PathLike) or Path(rewards).suffix.lower() != ".mat":
            raise InputError("The rewards of a .mat file must be in another .mat file.")
        with reading(rewards, "a MATLAB file"):
            paid = _load(rewards, "rewards", "costs")
    if len(kinds := paid.keys() & {"rewards", "costs"}) != 1:
        raise InputError(
            "The file needs either R or costs. If R is in another file, pass rewards=FILE "
            "(--rewards on the command line)."
        )
    matrices, table = _by_action(held["transitions"]), paid[kind := kinds.pop()]
    shape = matrices[0].shape[0], len(matrices)
    if matrices[0].shape != (shape[0],) * 2:
        raise InputError(
            f"P must be (S, S, A), or a cell of (S, S) matrices, not {held['transitions'].shape}. "
            "If it is (S, A, S), save permute(P, [1 3 2])."
        )
    if table.dtype == object or table.ndim == 3 or (shape[1] == 1 and min(table.shape) > 1):
        table = _by_action(table)
    elif (table := dense(table)).shape != shape and 1 in table.shape:  # MATLAB has no vectors
        table = table.ravel()
    discount = held["discount"].item() if "discount" in held else None
    given = Given(discount=discount, **{"rewards": None, kind: table})
    return from_toolbox(matrices, None, given)


def _load(path: FilePath, *needed: str) -> dict[str, Any]:
    """The variables of a model. The file must hold one of those `needed`."""
    from scipy import io

    try:
        listed = io.whosmat(os.fspath(path))
    except NotImplementedError:
        raise InputError(
            "The file is in MATLAB's format 7.3. Save it with the option -v7."
        ) from None
    except io.matlab.MatReadError as cause:
        raise ValueError(cause) from cause
    sizes = {name: math.prod(shape) * (kind != "sparse") for name, shape, kind in listed}
    found = {
        role: name for role, names in VARIABLES.items() for name in names[::-1] if name in sizes
    }
    if found.keys().isdisjoint(needed):
        holds = ", ".join(sizes) or "nothing"
        raise InputError(f"The file holds {holds}, and no {VARIABLES[needed[0]][0]}.")
    check_size(entries=max(map(sizes.__getitem__, found.values())), what="One of its arrays")
    held = io.loadmat(os.fspath(path), variable_names=list(found.values()), spmatrix=False)
    return {role: held[name] for role, name in found.items()}


def _by_action(array: Any) -> list[Any]:
    """An (S, S) matrix for each action. With one action, MATLAB drops the last axis."""
    if array.dtype == object:
        return list(array.ravel())
    return list(np.moveaxis(array, 2, 0)) if array.ndim == 3 else [array]
