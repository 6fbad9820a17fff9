"""Reliable Policy Iteration: the loop, and a problem for each kind of model."""
