"""How far a claim may miss before it fails.

Iterate k is judged by its own size, never by that of the start or of the rewards:

    TOLERANCE · max |f_k|  +  STEP_ACCURACY · max (T_μ f_(k-1) − f_(k-1)),

divided by 1 − γ where an error can compound. The second term is left out for the claims on which
safety rests: membership, feasibility, the lower bound, the distance and the certificate.
"""

from rpi_opt.arrays import EPS

# About 900 roundings: a long Bellman row takes a few dozen, and ties are kept within 1e-13.
TOLERANCE = 2e-13
# What an LP solver delivers, relative to the residual that its step set out to close.
STEP_ACCURACY = 1e-6
# The error of rebuilding f from its weights, relative to max |Φ||w|. It does not compound.
REBUILDING = 64 * EPS
# A better point counts as feasible if it breaks no row by this share of its move. Solvers are held
# to 1e-7, so one that they were entitled to miss is not held against them.
WITNESS_ERROR = 1e-10
