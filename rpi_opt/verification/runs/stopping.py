"""The claim that a run makes by its reason for stopping."""

from rpi_opt.arrays import largest
from rpi_opt.results import Result
from rpi_opt.verification.report import NOT_CHECKED, NOT_MET, Ledger
from rpi_opt.verification.runs.iterates import RPI_FAMILY, Iterate, Run

CLAIM = "stop reason"
# These blame something outside the run, of which its record holds no trace.
OUTSIDE = ("time_limit", "interrupted", "callback", "solver_failure", "diverged")


def check_stop(
    ledger: Ledger, result: Result, run: Run, last: Iterate, before: Iterate | None
) -> None:
    """Check the reason against the `last` iterate, the one `before` it, and the settings."""
    reason, settings, f = result.stop_reason, result.settings, last.f
    asked, gap = settings.get("gap"), result.certificate.gap

    def require(margin: float, failure: str, tolerance: float = 0.0) -> None:
        ledger.add(CLAIM, margin, tolerance, last.k, note=f"it says {reason!r}, but {failure}.")

    def require_spent(limit: str, used: float) -> None:
        if settings.get(limit) is None:
            ledger.remark(CLAIM, NOT_CHECKED, f"the run does not record its {limit}.")
        else:
            require(used - settings[limit], f"it used {used:g} of {limit}={settings[limit]}")

    if reason in OUTSIDE or (reason == "converged" and result.algorithm not in RPI_FAMILY):
        ledger.remark(CLAIM, NOT_MET, f"{reason!r} here claims nothing about the answer.")
    elif reason == "max_iterations":
        require_spent("max_iterations", last.k)
    elif reason == "converged":
        if asked is not None or before is None or not last.evaluates:
            require(-float("inf"), "it was not at a stall with nothing more to try")
        else:
            settled = last.policy.same_as(before.policy)
            rise = 0.0 if settled else run.mean @ (f - before.f)
            allowed = last.step_tolerance + last.solver_error
            require(-rise, "its last step moved both the estimate and the policy", allowed)
    elif reason not in ("gap_reached", "feature_limit", "precision_limit") or asked is None:
        require(-float("inf"), "that is no way for a run with these settings to end")
    elif reason == "gap_reached":
        require(asked - gap, f"its gap is {gap:.4g}, for {asked:g} asked")
    elif gap <= asked:
        require(-float("inf"), "its gap was reached")
    elif reason == "feature_limit":
        require_spent("max_grown", last.row.get("grown", 0))
    else:
        residual = largest(last.best_residual)
        require(-residual, "T f − f is more than rounding", last.step_tolerance)
