"""Other methods for linear features, to compare RPI with.

They take the same features and return the same `Result`. None of them promises that its estimate
is a lower bound or never falls, but each has a certificate, as that needs only the model.
"""

from rpi_opt.solvers.baselines.ampi import ampi_q
from rpi_opt.solvers.baselines.least_squares import lspi
from rpi_opt.solvers.baselines.linear_program import approximate_lp, tighten
from rpi_opt.solvers.baselines.trust_region import trpo

__all__ = ["ampi_q", "approximate_lp", "lspi", "tighten", "trpo"]
