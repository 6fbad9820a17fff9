"""The Markov chain of one policy."""
