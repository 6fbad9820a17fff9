"""Showing that a long run is still at work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def working(doing: str) -> Iterator[Callable[[str], None]]:
    """A spinner on standard error, in a terminal or a notebook. It yields a way to reword it."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    console.quiet = not (sys.stderr.isatty() or console.is_jupyter)
    with console.status(Text(doing)) as status:
        yield lambda words: status.update(Text(words))
