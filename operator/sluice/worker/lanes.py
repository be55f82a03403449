"""Takes a queue's tasks in order: the highest priority first, and then the oldest.

The operator announces each lane that it publishes to, so an idle worker starts at once and asks nothing meanwhile. A
slow scan of all lanes makes up for a missed announcement, and finds what a dead worker took and never claimed.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from nats.aio.msg import Msg

from sluice.worker.broker import Connection
from sluice.worker.wire import EARLY, Address, Lane

_SCAN_SECONDS = 3
# NATS confirms a message before its consumer counts it, so a quick pull can find nothing: about one in 600 does.
_SECOND_LOOK_SECONDS = 0.05
# How long a pull waits for a task that was announced early. Other lanes wait meanwhile.
_EARLY_SECONDS = 0.005
_LARGEST_BATCH = 64


class Lanes:
    def __init__(self, connection: Connection, address: Address, handlers: Iterable[str]) -> None:
        self._connection = connection
        self._address = address
        lanes = (Lane.of(handler, priority) for handler in handlers for priority in range(10))
        self._served = {lane.consumer: lane for lane in lanes}
        # The lanes that may hold something, with the sequence of the next message where that was looked up.
        self._open: dict[Lane, int | None] = {}
        # The sequence of the last message that this worker took from each lane.
        self._taken: dict[Lane, int] = {}
        self._announced = asyncio.Event()
        # A lane whose task was announced while it was still being stored. A plain announcement follows.
        self._early: Lane | None = None
        self._second_looks: dict[str, asyncio.TimerHandle] = {}
        self._next_scan = 0.0
        # Twice what the last pull brought, so that idle workers share a few tasks, and a backlog goes fast.
        self._batch = 1

    async def on_wake(self, message: Msg) -> None:
        if (consumer := message.data.decode(errors="replace")) not in self._served:
            return
        if message.headers and EARLY in message.headers:
            self._early = self._served[consumer]
            return self._announced.set()
        self._mark_open(consumer)
        if earlier := self._second_looks.get(consumer):
            earlier.cancel()
        loop = asyncio.get_running_loop()
        self._second_looks[consumer] = loop.call_later(_SECOND_LOOK_SECONDS, self._mark_open, consumer)

    def _mark_open(self, consumer: str) -> None:
        if lane := self._served.get(consumer):
            self._open.setdefault(lane, None)
            self._announced.set()

    async def wait(self) -> None:
        """Returns once there may be something to take."""
        while True:
            if time.monotonic() >= self._next_scan:
                await self._scan_lanes()
            if self._open or self._early:
                return
            self._announced.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._next_scan - time.monotonic()):
                    await self._announced.wait()

    async def _scan_lanes(self) -> None:
        offset = 0
        while True:
            page = await self._connection.api(f"CONSUMER.NAMES.{self._address.tasks}", offset=offset)
            for name in page["consumers"] or ():
                self._mark_open(name)
            offset += page["limit"]
            if offset >= page["total"]:
                break
        self._next_scan = time.monotonic() + _SCAN_SECONDS

    async def take(self, room: int) -> list[Msg]:
        """At most `room` tasks, from one lane."""
        early, self._early = self._early, None
        if early and not self._open:
            if messages := await self._connection.pull_next(self._address.tasks, early.consumer, _EARLY_SECONDS):
                self._taken[early] = messages[-1].metadata.sequence.stream
            return messages
        highest = max(lane.priority for lane in self._open)
        candidates = [lane for lane in self._open if lane.priority == highest]
        if len(candidates) > 1:
            for lane in candidates:
                if self._open[lane] is None:
                    tasks, subject = self._address.tasks, self._address.task(lane)
                    head = await self._connection.next(tasks, subject, self._taken.get(lane, 0))
                    self._open[lane] = head.sequence if head else 0
        lane = min(candidates, key=lambda lane: self._open[lane] or 0)
        # The lane is closed before the pull, so that an announcement that comes meanwhile opens it again.
        del self._open[lane]
        # Beside another lane of its priority, only its first task is known to be the oldest.
        most = min(room, self._batch) if len(candidates) == 1 else 1
        if messages := await self._connection.pull(self._address.tasks, lane.consumer, most):
            self._open[lane], self._taken[lane] = None, messages[-1].metadata.sequence.stream
        self._batch = min(2 * len(messages), _LARGEST_BATCH) or 1
        return messages
