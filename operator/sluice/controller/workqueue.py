"""Runs one reconcile for each dirty key, never two at once for the same key, and again after a failure."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Self

from sluice.controller.fairness import FairLine, Place
from sluice.controller.timers import Timers
from sluice.kube.api import ApiError
from sluice.kube.cache import Cache, StaleError
from sluice.kube.objects import Key, Object, key_of

log = logging.getLogger(__name__)
_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 30
# The backlog is worked on only while fewer reconciles than this are running.
_BACKLOG_WORKERS = 8


class WorkQueue:
    def __init__(self, name: str, reconcile: Callable[[Key], Awaitable[None]], workers: int = 64) -> None:
        self.name = name
        self._reconcile = reconcile
        self._workers = self._free = workers
        self._started = False
        self._dirty = FairLine(workers)
        self.place_of: Callable[[Key], Place] = lambda _: Place()
        self._backlog: dict[Key, None] = {}
        self._running: dict[Key, asyncio.Task[None]] = {}
        # The group that each running key's worker counts against.
        self._groups: dict[Key, str] = {}
        self._again: set[Key] = set()
        self._timers = Timers(self.add)
        self._failures: dict[Key, int] = {}
        self.on_error: list[Callable[[Key, Exception], None]] = []

    def __len__(self) -> int:
        return len(self._dirty) + len(self._backlog) + len(self._running)

    def follow(
        self,
        cache: Cache,
        *,
        ignore: Callable[[Object], bool] = lambda _: False,
        can_wait: Callable[[Object], bool] = lambda _: False,
    ) -> Self:
        """Has each change in the cache mark its object dirty."""

        def mark(obj: Object, gone: bool) -> None:
            if gone:
                self.retire(key_of(obj))
            elif not ignore(obj):
                (self.add_to_backlog if can_wait(obj) else self.add)(key_of(obj))

        cache.subscribers.append(mark)
        return self

    def start(self) -> None:
        self._started = True
        self._dispatch()

    async def stop(self) -> None:
        self._started = False
        self._timers.clear()
        tasks = [*self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def add(self, key: Key) -> None:
        if key in self._running:
            self._again.add(key)
        else:
            self._backlog.pop(key, None)
            self._dirty.add(key, self.place_of(key))
            self._dispatch()

    def add_to_backlog(self, key: Key) -> None:
        """Adds a key that is probably idle. A restart brings thousands, which must not hold up real changes."""
        if key in self._running or key in self._dirty:
            self.add(key)
        else:
            self._backlog[key] = None
            self._dispatch()

    def retire(self, key: Key) -> None:
        """Adds the key of an object that is gone. A standby drops it, or it would collect such keys for ever."""
        if self._started:
            self.add(key)
        else:
            self._dirty.discard(key)
            self._backlog.pop(key, None)

    def add_after(self, key: Key, seconds: float) -> None:
        """Adds the key later. The earliest request wins, and any reconcile clears it, so each must ask again."""
        if seconds > 0:
            self._timers.set(key, seconds)
        else:
            self._timers.cancel(key)
            self.add(key)

    def is_idle(self, key: Key) -> bool:
        """Whether the key's last reconcile ran to its end, and no other is due."""
        return not any(key in keys for keys in (self._running, self._dirty, self._backlog, self._failures))

    def has_news(self, key: Key) -> bool:
        """Whether the key was added again while its reconcile runs."""
        return key in self._again

    @asynccontextmanager
    async def aside(self, key: Key) -> AsyncIterator[None]:
        """Gives up the worker's place, for a reconcile that has a long computation to do."""
        self._count_worker(key, -1)
        self._dispatch()
        try:
            yield
        finally:
            self._count_worker(key, 1)

    def _count_worker(self, key: Key, change: int) -> None:
        self._free -= change
        self._dirty.count_workers(key[0], self._groups[key], change)

    def _dispatch(self) -> None:
        while self._started and self._free > 0:
            key = self._dirty.pop()
            if key is None:
                if not self._backlog or self._workers - self._free >= _BACKLOG_WORKERS:
                    return
                key = next(iter(self._backlog))
                del self._backlog[key]
            self._timers.cancel(key)
            self._groups[key] = self.place_of(key).group
            self._count_worker(key, 1)
            self._running[key] = asyncio.create_task(self._work(key))

    async def _work(self, key: Key) -> None:
        try:
            await self._reconcile(key)
            self._failures.pop(key, None)
        except StaleError:
            self._failures.pop(key, None)
            self._again.add(key)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            self.add_after(key, min(_FIRST_BACKOFF * 2 ** min(failures, 20), _LONGEST_BACKOFF))
            where = {"namespace": key[0], self.name: key[1]}
            log.error("Reconcile failed: %s", error, extra=where, exc_info=not isinstance(error, ApiError))
            for listener in self.on_error:
                listener(key, error)
        finally:
            self._count_worker(key, -1)
            del self._running[key], self._groups[key]
            if key in self._again:
                self._again.remove(key)
                self._dirty.add(key, self.place_of(key))
            self._dispatch()


class WorkQueues:
    """All of a controller's queues, which start when it takes the lead."""

    def __init__(self) -> None:
        self._queues: list[WorkQueue] = []

    def __iter__(self) -> Iterator[WorkQueue]:
        return iter(self._queues)

    def add(self, name: str, reconcile: Callable[[Key], Awaitable[None]], *, workers: int = 64) -> WorkQueue:
        self._queues.append(WorkQueue(name, reconcile, workers))
        return self._queues[-1]
