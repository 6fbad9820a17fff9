"""RPI on factored models, whose rows are found by variable elimination and never listed."""
