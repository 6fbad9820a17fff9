"""The exceptions and warnings that the package raises."""


class InputError(ValueError):
    """Something that the caller gave cannot be used. The message names the cause and the place."""


class ModelError(InputError):
    """The data do not describe a finite MDP that we can hold or solve."""


class SolverError(RuntimeError):
    """A solver gave no answer that passed our checks."""


class SolverWarning(RuntimeWarning):
    """A run ended early, at its last checked iterate, because a solver failed."""
