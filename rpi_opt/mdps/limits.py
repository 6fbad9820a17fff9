"""How large a model may be."""

from rpi_opt.errors import ModelError

# A solve keeps about twenty vectors over the pairs, which is 8 GB at this size.
MAX_PAIRS = 50_000_000
# Stored probabilities, or cells of a dense table: 4 GB of doubles.
MAX_ENTRIES = 500_000_000


def check_size(pairs: int = 0, entries: int = 0, what: str = "The model") -> None:
    """Refuse, before it is allocated, anything past the size limits."""
    if pairs > MAX_PAIRS:
        raise ModelError(f"{what} has {pairs:,} state-action pairs; the limit is {MAX_PAIRS:,}.")
    if entries > MAX_ENTRIES:
        raise ModelError(f"{what} needs {entries:,} numbers; the limit is {MAX_ENTRIES:,}.")
