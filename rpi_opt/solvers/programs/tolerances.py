"""The tolerances of the evaluation step.

Unless said otherwise they are in units of max e, the largest Bellman slack e = T_μ f − f.
"""

# A solver's point is used only if every row holds to this.
FEASIBLE = 1e-7
# We ask solvers for this, and refine or add rows until we have it, to leave FEASIBLE some room.
TIGHT = 1e-9
# The duality gap, relative to the objective, up to which a point counts as optimal.
OPTIMAL = 1e-6
# Differences in values below this share of their size are rounding.
ROUNDING = 1e-13
# When max e is this many times the values at stake, its noise could choose the policy.
SWAMPED = 1e3
# Directions of the normalised features with a smaller relative singular value count as dependent:
# weights on them would be so large that rounding alone moved f by 1e-7 of its size.
DEPENDENT = 1e-9
# A start may miss the class, or break T f ≥ f, by this share of its size, as rounding does.
START = 1e-9
