"""The tolerances of programs, whose rows are scaled so that the largest slack is 1."""

# A solver's point is used only if every row holds to this.
FEASIBLE = 1e-7
# We ask solvers for this, and refine or add rows until we have it, to leave FEASIBLE some room.
TIGHT = 1e-9
# The duality gap, relative to the objective, up to which a point counts as optimal.
OPTIMAL = 1e-6
# Differences in values below this share of their size are rounding.
ROUNDING = 1e-13
