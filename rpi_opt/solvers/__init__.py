"""Exact methods, RPI and its variants, baselines and certificates."""
