"""The ways in. Each turns what a user has into a `Draft`."""
