"""The time that a run has left."""

import math
import time

from rpi_opt.arrays import check_positive


class OutOfTime(Exception):
    """The run's time limit has passed."""


class Deadline:
    """`time_limit` seconds from now, or never."""

    def __init__(self, time_limit: float | None = None) -> None:
        seconds = math.inf if time_limit is None else check_positive(time_limit, "time_limit")
        self._end = time.perf_counter() + seconds

    def check(self) -> float:
        """The seconds that are left. Raises `OutOfTime` if there are none."""
        if (left := self._end - time.perf_counter()) <= 0:
            raise OutOfTime
        return left
