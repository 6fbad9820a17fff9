"""The time that a run has left."""

import atexit
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

from rpi_opt.arrays import check_positive

# On Windows, Ctrl-C is seen only between waits.
LONGEST_WAIT = 0.2


class OutOfTime(Exception):
    """The run's time limit has passed."""


class Deadline:
    """`time_limit` seconds from now, or never."""

    def __init__(self, time_limit: float | None = None) -> None:
        seconds = math.inf if time_limit is None else check_positive(time_limit, "time_limit")
        self.time_limit = None if seconds == math.inf else seconds
        self._end = time.perf_counter() + seconds

    def check(self) -> float:
        """The seconds that are left. Raises `OutOfTime` if there are none."""
        if (left := self._end - time.perf_counter()) <= 0:
            raise OutOfTime
        return left

    def wait_for(self, work: Callable[[], Any], at_exit: float | None = 2.0) -> Any:
        """`work()`, on a thread that is left to finish alone at the deadline or on Ctrl-C.

        Python attends to neither while its own thread is in compiled code. When it exits, it
        gives such a thread `at_exit` seconds more, or if that is None as long as it takes.
        """
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        (thread := Thread(target=run, daemon=True)).start()
        try:
            while not outcome.done():
                wait([outcome], min(self.check(), LONGEST_WAIT))
        except (OutOfTime, KeyboardInterrupt):
            thread.name = "abandoned"
            atexit.register(thread.join, at_exit)
            raise
        return outcome.result()


NEVER = Deadline()
