"""Showing that a long command is still at work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def working(doing: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal's standard error. It yields a function to change the words."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True, quiet=not sys.stderr.isatty()).status(Text(doing)) as status:
        yield lambda words: status.update(Text(words))
