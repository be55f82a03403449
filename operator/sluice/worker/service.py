"""A long-running worker: it takes a task, claims it, runs it and stores the result, across reconnections."""

import asyncio
import contextlib
import logging
import random
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import msgspec
from nats.aio.msg import Msg
from prometheus_client import Counter, Gauge, Histogram

from sluice.worker import wire
from sluice.worker.broker import BrokerError, Connection, Stored
from sluice.worker.execution import Execution
from sluice.worker.handlers import Worker
from sluice.worker.lanes import Lanes
from sluice.worker.settings import Settings
from sluice.worker.sharing import SharedRequest

log = logging.getLogger("sluice.worker")
_T = TypeVar("_T")
# Seconds that interrupted handlers have to end, and their results to be stored.
_INTERRUPT_SECONDS = 2

_TASKS = Counter("sluice_worker_tasks", "Attempts that this worker ran.", ["handler", "outcome"])
_DURATION = Histogram(
    "sluice_worker_task_duration_seconds",
    "How long handlers ran.",
    ["handler"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600),
)
_RUNNING = Gauge("sluice_worker_running_tasks", "Handlers that are running.")
_CONNECTED = Gauge("sluice_worker_connected", "Whether the worker is connected to NATS.")
_DROPPED = Counter("sluice_worker_dropped_messages", "Malformed or foreign messages that this worker dropped.")


class Service:
    def __init__(self, worker: Worker, settings: Callable[[], Settings], *, grace: float = 25) -> None:
        """`settings` is called for each connection, so that renewed credentials take effect."""
        self._worker = worker
        self._settings = settings
        self._grace = grace
        self._address = settings().address
        self._name = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self._connection: Connection | None = None
        self._connected = asyncio.Event()
        self._stopping = asyncio.Event()
        self._slot_freed = asyncio.Event()
        self._attempts: set[asyncio.Task[None]] = set()
        # Attempts whose claim has no answer yet, once for each copy of the message. NATS may have stored it.
        self._claiming: list[str] = []
        self._claimed: dict[str, Execution] = {}
        self._dropped = 0
        self._epoch_reads = SharedRequest[Stored | None]()

    def stop(self) -> None:
        """Takes no more tasks, and lets `run` return once those under way have ended, or the grace period has."""
        self._stopping.set()

    async def run(self) -> None:
        link = asyncio.create_task(self._stay_connected())
        link.add_done_callback(lambda _: self.stop())
        try:
            await self._stopping.wait()
            log.info("Draining %d tasks", len(self._attempts))
            if not await self._drained(self._grace):
                log.warning("Interrupting %d tasks, since the grace period is over", len(self._attempts))
                for execution in self._claimed.values():
                    execution.cancel(interrupt=True)
                await self._drained(_INTERRUPT_SECONDS)
            if self._connection:
                with contextlib.suppress(BrokerError):
                    await self._send_heartbeat(self._connection)
        finally:
            for task in (link, *self._attempts):
                task.cancel()
            await asyncio.wait([link, *self._attempts])
        if not link.cancelled():
            link.result()

    async def _drained(self, seconds: float) -> bool:
        if not self._attempts:
            return True
        _, pending = await asyncio.wait(self._attempts, timeout=seconds)
        return not pending

    async def _stay_connected(self) -> None:
        reported = ""
        while True:
            try:
                endpoint, inbox = self._settings().endpoint, self._address.subject("inbox")
                await self._use(await Connection.open(endpoint, name=self._name, inbox=inbox))
                reported = ""
            except (BrokerError, ValueError) as error:
                if str(error) != reported:
                    reported = str(error)
                    log.warning("Cannot reach the queue, and will keep trying: %s", reported)
            await asyncio.sleep(random.uniform(0.2, 1))

    async def _use(self, connection: Connection) -> None:
        """Raises BrokerError if the queue cannot be served at all, and returns once the connection is lost."""
        loops: list[asyncio.Task[object]] = []
        try:
            lanes = Lanes(connection, self._address, self._worker.handlers)
            await connection.listen(self._address.subject("wake"), lanes.on_wake)
            await connection.listen(self._address.subject("cancel"), self._on_cancel)
            # Heartbeats come first, since the read below waits while a cluster elects a leader.
            loops.append(asyncio.create_task(self._send_heartbeats(connection)))
            await connection.last(self._address.ledger, self._address.epoch)
            log.info("Serving %s on the queue %s", ", ".join(self._worker.handlers), self._address.queue)
            self._set_connection(connection)
            await self._send_heartbeat(connection)
            loops += map(asyncio.create_task, (connection.closed.wait(), self._take(connection, lanes)))
            done, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
            errors = [error for task in done if (error := task.exception())]
            log.warning("Lost the connection to NATS: %s", errors[0] if errors else "it closed")
        finally:
            self._set_connection(None)
            for task in loops:
                task.cancel()
            await connection.close()
            await asyncio.gather(*loops, return_exceptions=True)

    def _set_connection(self, connection: Connection | None) -> None:
        self._connection = connection
        _CONNECTED.set(connection is not None)
        if connection:
            self._connected.set()
        else:
            self._connected.clear()

    async def _until_answered(self, request: Callable[[Connection], Awaitable[_T]]) -> _T:
        """Repeats a request, on whatever connection there is, until it gets an answer."""
        while True:
            while (connection := self._connection) is None:
                await self._connected.wait()
            try:
                return await request(connection)
            except BrokerError as error:
                log.debug("A request failed, and will be repeated: %s", error)
                await asyncio.sleep(0.5)

    async def _send_heartbeats(self, connection: Connection) -> None:
        while True:
            await self._send_heartbeat(connection)
            await asyncio.sleep(wire.HEARTBEAT_SECONDS)

    async def _send_heartbeat(self, connection: Connection) -> None:
        handlers = [*self._worker.handlers] if self._connection and not self._stopping.is_set() else []
        beat = wire.Heartbeat(self._name, handlers, [*self._claimed, *self._claiming], self._dropped)
        self._dropped = 0
        await connection.send(self._address.subject("heartbeat"), msgspec.json.encode(beat))

    async def _on_cancel(self, message: Msg) -> None:
        with contextlib.suppress(ValueError):
            cancel = wire.read(message.data, wire.Cancel)
            if execution := self._claimed.get(cancel.id):
                execution.cancel(interrupt=cancel.interrupt)

    async def _take(self, connection: Connection, lanes: Lanes) -> None:
        while True:
            # Nothing is taken ahead of need, so that a more urgent task, or an idle worker, can still come first.
            while len(self._attempts) >= self._worker.concurrency or self._stopping.is_set():
                self._slot_freed.clear()
                await self._slot_freed.wait()
            await lanes.wait()
            if self._stopping.is_set():
                continue
            for message in await lanes.take(self._worker.concurrency - len(self._attempts)):
                if self._stopping.is_set():
                    await connection.send(message.reply, b"-NAK")
                else:
                    task = asyncio.create_task(self._attempt(message))
                    self._attempts.add(task)
                    task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._attempts.remove(task)
        self._slot_freed.set()
        if not task.cancelled() and task.exception():
            log.error("An attempt met an internal error", exc_info=task.exception())

    def _acknowledge(self, message: Msg) -> None:
        """A lost acknowledgement only brings a redelivery, which the claim keeps from running."""
        if self._connection:
            self._connection.send_soon(message.reply, b"+ACK")

    def _read(self, message: Msg) -> wire.Assignment | None:
        try:
            given = wire.read(message.data, wire.Assignment)
            if wire.handler_id(given.handler, given.handler_version) not in self._worker.handlers:
                raise ValueError("it is for another handler")
            if not message.subject.endswith(f".{given.id}"):
                raise ValueError("its id is not that of its subject")
        except ValueError as error:
            log.warning("Dropped a message that is not a task of this queue: %s", error)
            self._dropped += 1
            _DROPPED.inc()
            return None
        return given

    async def _attempt(self, message: Msg) -> None:
        if (given := self._read(message)) is None or _expired(given):
            return self._acknowledge(message)
        claim = msgspec.json.encode(wire.Claim(self._name, secrets.token_hex(8)))
        self._claiming.append(given.id)
        try:
            won = await self._until_answered(partial(self._claim, given, claim))
            self._acknowledge(message)
        finally:
            self._claiming.remove(given.id)
        if not won:
            return
        handler = wire.handler_id(given.handler, given.handler_version)
        save = partial(self._store, self._address.checkpoint(given.id))
        execution = self._claimed[given.id] = Execution(self._worker.handlers[handler], given, save)
        try:
            if _expired(given):
                execution.cancel(interrupt=False)
            result = msgspec.json.encode(await self._execute(handler, execution))
            await self._store(self._address.result(given.id), result)
        finally:
            del self._claimed[given.id]

    async def _store(self, subject: str, data: bytes) -> None:
        await self._until_answered(lambda connection: connection.store(subject, data))

    async def _claim(self, given: wire.Assignment, claim: bytes, connection: Connection) -> bool:
        """Whether this worker, and no other, may run the attempt."""
        subject, ledger = self._address.claim(given.id), self._address.ledger
        # A claim that is there already may be this worker's own, from a request whose answer was lost.
        if await connection.store_first(ledger, subject, claim) != claim:
            return False
        # The epoch is read after the claim, which proves that the ledger that took the claim had lost no earlier one.
        epoch = await self._epoch_reads.join(partial(connection.last, ledger, self._address.epoch))
        return epoch is not None and epoch.data == given.epoch.encode()

    async def _execute(self, handler: str, execution: Execution) -> wire.Result:
        given, timer = execution.assignment, None
        if given.deadline is not None:
            cancel = partial(execution.cancel, interrupt=given.recovery == "IDEMPOTENT")
            timer = asyncio.get_running_loop().call_later(given.deadline / 1000 - time.time(), cancel)
        with _RUNNING.track_inprogress(), _DURATION.labels(handler).time():
            result = await execution.run()
        if timer:
            timer.cancel()
        _TASKS.labels(handler, result.outcome).inc()
        log.debug("%s ended with %s in %s (%s)", handler, result.outcome, given.instance, given.idempotency_key)
        return result


def _expired(given: wire.Assignment) -> bool:
    return time.time() * 1000 >= given.expires
