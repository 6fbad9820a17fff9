"""Models that are too large to list, given as small parts that share a budget."""
