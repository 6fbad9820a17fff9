"""The theorems about a run of RPI, checked at each of its iterates."""
