"""A due time for each of very many keys. They share one event loop timer, since each of those takes 700 bytes."""

import asyncio
import contextvars
import heapq
import itertools
from collections.abc import Callable

from sluice.kube.objects import Key

# The due time, the order of asking, and the key.
_Entry = tuple[float, int, Key]
# The heap may hold this many cancelled entries, or as many as it has live ones.
_TOLERATED = 1000


class Timers:
    def __init__(self, fire: Callable[[Key], None]) -> None:
        self._fire = fire
        self._live: dict[Key, _Entry] = {}
        self._heap: list[_Entry] = []
        self._order = itertools.count()
        self._alarm: asyncio.TimerHandle | None = None
        # What fires must not inherit the context of whichever task last set the alarm.
        self._context = contextvars.copy_context()

    def set(self, key: Key, seconds: float) -> None:
        """Does nothing if the key is due sooner already."""
        due = asyncio.get_running_loop().time() + seconds
        if key in self._live and self._live[key][0] <= due:
            return
        if len(self._heap) > 2 * len(self._live) + _TOLERATED:
            self._heap = [*self._live.values()]
            heapq.heapify(self._heap)
        entry = self._live[key] = (due, next(self._order), key)
        heapq.heappush(self._heap, entry)
        if self._heap[0] is entry:
            self._set_alarm()

    def cancel(self, key: Key) -> None:
        self._live.pop(key, None)

    def clear(self) -> None:
        self._live.clear()
        self._heap.clear()
        self._set_alarm()

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if self._heap:
            due = self._heap[0][0]
            self._alarm = asyncio.get_running_loop().call_at(due, self._ring, due, context=self._context)

    def _ring(self, due: float) -> None:
        # The loop's clock is coarse, and can read a little less than the time for which it rang.
        now = max(due, asyncio.get_running_loop().time())
        try:
            while self._heap and self._heap[0][0] <= now:
                entry = heapq.heappop(self._heap)
                if self._live.get(key := entry[2]) is entry:
                    del self._live[key]
                    self._fire(key)
        finally:
            self._set_alarm()
