"""A native sampler, with the reports on their way to it and the arrays that show its state."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from itertools import takewhile
from typing import Any

import numpy as np

from motiondeck import _native
from motiondeck._errors import Error, QueryError
from motiondeck._pin import Pin
from motiondeck._sampler_arguments import by_env
from motiondeck._sampler_arrays import Courier, Mirror, Parcel

# A GPU is never this many steps behind its host, so counting the oldest does not wait.
_MOST_PENDING_REPORTS = 64


class Engine:
    """A sampler as its deck sees it. `hold` reads the environments' rows."""

    hold: Pin

    def __init__(self, link: Any, core: _native.Sampler, num_envs: int) -> None:
        self.core, self.courier = core, Courier()
        self.playing = Mirror(self.courier, core.playing())
        self._link, self._num_envs = link, num_envs
        self._reports: deque[Parcel] = deque()
        self._lock = threading.RLock()
        self.publish(None)

    def exclusive(self) -> threading.RLock:
        # Checked first, since a forked child may inherit the lock held.
        self.core.check_open()
        return self._lock

    def settled(self) -> threading.RLock:
        """The same lock, once every report so far is counted."""
        with self.exclusive():
            self.count_reports()
        return self._lock

    def report(self, parcel: Parcel) -> None:
        if parcel.download is None and not self._reports:
            self._count(parcel)
        else:
            # Each pending report has pinned memory, which the ones that have arrived give back.
            arrived = sum(1 for _ in takewhile(Parcel.is_ready, self._reports))
            self._reports.append(parcel)
            self.count_reports(leave=min(len(self._reports) - arrived, _MOST_PENDING_REPORTS))

    def count_reports(self, leave: int = 0) -> None:
        """Whatever reads or shifts the statistics does this first, so timing cannot matter."""
        while len(self._reports) > leave:
            try:
                self._count(self._reports.popleft())
            except QueryError as error:
                raise QueryError(f"an earlier `report` was dropped: {error}") from None

    def _count(self, parcel: Parcel) -> None:
        arrays = by_env(parcel.open(), self._num_envs)
        times, failed = arrays["times"].astype(np.float64), arrays["failed"].astype(bool)
        self.core.report(arrays["env_ids"], times, failed.tobytes())

    def publish(self, stream: Any) -> None:
        """Follows anything that may have given environments other clips."""
        self.playing.set(self.core.playing(), stream)
        reader = self.core.new_reader()
        if reader:
            self.hold = Pin(reader)

    def close(self) -> None:
        # The viewer should still hear of the last failures.
        with contextlib.suppress(Error), self.settled():
            pass
        self._reports.clear()
        self.core.close()
