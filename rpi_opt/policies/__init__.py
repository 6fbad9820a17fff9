"""What a given policy does: its simulated returns and paths, and where it spends its time."""
