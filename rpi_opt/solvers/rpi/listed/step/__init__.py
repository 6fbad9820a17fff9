"""The program of one evaluation step: its rows, and the ways to solve it."""
