"""The operator's side of one NATS queue: its connection, its streams, its workers and the state of each attempt.

The ledger stream republishes whatever it has stored, so claims and results arrive with no consumer and no polling.
An attempt reads the ledger only if some of those messages may have been missed.

The epoch is a random value that is stored in the ledger when that is created. A new one shows that NATS lost its data.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec
from nats.aio.msg import Msg

from sluice.capabilities.queues import assignments
from sluice.capabilities.queues.nats.ledger import LedgerReader
from sluice.capabilities.queues.nats.streams import StreamOptions, provision
from sluice.values.times import SECOND, parse_time
from sluice.worker import wire
from sluice.worker.broker import BrokerError, Connection, Stored
from sluice.worker.sharing import SharedRequest

log = logging.getLogger(__name__)
_HEALTH_CHECK_SECONDS = 2
# In nanoseconds: how long a task that a worker took, and did not claim, stays away from the others.
_REDELIVERY = 5 * 10**9


class Checkpoint(NamedTuple):
    sequence: int
    value: Any


@dataclass(eq=False)
class TrackedAttempt:
    """What is known of one attempt."""

    id: str
    handler: str
    lane: wire.Lane
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    # A republished claim or result may have been missed, so the streams must be read.
    stale: bool = False
    # The stream sequences of the attempt's task message and of its result, or 0 until they are stored.
    task_sequence: int = 0
    result_sequence: int = 0
    # When NATS stored the result, if it has said so.
    answered_at: int | None = None
    claimed: bool = False
    # When the worker last showed, by its claim or a heartbeat, that it has the attempt.
    heard_at: int = 0
    result: wire.Result | None = None
    # The latest that the worker has stored.
    checkpoint: Checkpoint | None = None
    # The outcome was reported as unknown, and only a late result is awaited.
    outcome_unknown: bool = False
    # Sent again at each heartbeat that still lists the attempt.
    cancel: wire.Cancel | None = None

    def take_result(self, stored: Stored) -> str | None:
        """Keeps the first valid result. Returns what is wrong with a malformed one."""
        try:
            result = assignments.read_result(stored.data)
        except ValueError as error:
            return str(error)
        if self.result is None:
            self.result, self.result_sequence, self.claimed = result, stored.sequence, True
            self.answered_at = parse_time(stored.time) if stored.time else None
            self.changed.set()
        return None

    def take_checkpoint(self, stored: Stored) -> bool:
        """Says whether it is well formed."""
        try:
            self.checkpoint = Checkpoint(stored.sequence, assignments.read_checkpoint(stored.data))
        except ValueError:
            return False
        self.changed.set()
        return True

    def mark_stale(self) -> None:
        self.stale = True
        self.changed.set()


class PresentWorker(NamedTuple):
    heard_at: int
    handlers: frozenset[str]


class QueueLink:
    def __init__(
        self,
        address: wire.Address,
        dial: Callable[[], Awaitable[tuple[Connection, StreamOptions]]],
        clock: Callable[[], int],
        nonce: Callable[[], str],
    ) -> None:
        """`dial` gives a new connection, and what the streams are to be like."""
        self.address = address
        self.clock = clock
        self.ledger = LedgerReader(address)
        self.heartbeat_timeout = 10 * SECOND
        # Set while the queue is usable. Otherwise `problem` says why not.
        self.connection: Connection | None = None
        self.problem = "Connecting to NATS"
        self.epoch = ""
        self.up_since = 0
        # Set once the first try to connect has ended, either way.
        self.tried = asyncio.Event()
        self.attempts: dict[str, TrackedAttempt] = {}
        self.workers: dict[str, PresentWorker] = {}
        # Called when something that status shows may have changed, and with each count of dropped messages.
        self.on_change: Callable[[], None] = lambda: None
        self.on_dropped: Callable[[int], None] = lambda _: None
        self._dial = dial
        self._nonce = nonce
        self._lanes: set[wire.Lane] = set()
        self._wakes = defaultdict[wire.Lane, SharedRequest[None]](SharedRequest)
        self._last_published: TrackedAttempt | None = None
        self._opening = asyncio.Lock()
        self._outdated = False
        # The ledger's sequence up to which each message was heard here, or has been made up for by a read.
        self._heard = 0

    async def run(self) -> None:
        while True:
            try:
                await self._use(*await self._dial())
            except Exception as error:
                problem = f"NATS cannot be used: {error}"
                if problem != self.problem:
                    where = {"namespace": self.address.namespace, "queue": self.address.queue}
                    log.warning("%s", problem, extra=where, exc_info=not isinstance(error, BrokerError))
                    self.problem = problem
                    self._connection_changed()
            await asyncio.sleep(1)

    def reconnect(self) -> None:
        """Makes the link dial again, since its settings have changed or its connection has failed."""
        self._outdated = True

    async def _use(self, connection: Connection, options: StreamOptions) -> None:
        try:
            await connection.listen(self.address.subject("stored", ">"), self._on_stored)
            await connection.listen(self.address.subject("heartbeat"), self._on_heartbeat)
            self.epoch = await self._provision(connection, options)
            self._heard = stored = await self._last_sequence(connection)
            self._lanes.clear()
            self.connection, self.problem, self.up_since = connection, "", self.clock()
            self._connection_changed()
            waiting: dict[TrackedAttempt, int] = {}
            while not self._outdated:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(connection.closed.wait(), _HEALTH_CHECK_SECONDS)
                if await self.read_epoch(connection) != self.epoch:
                    raise BrokerError("the server has lost the queue's data")
                # What the ledger held at the last check has had time to arrive.
                self._expect_heard(stored)
                stored = await self._last_sequence(connection)
                self._forget_silent_workers()
                await self._requeue_passed_over(connection, waiting)
                waiting = {
                    attempt: attempt.task_sequence
                    for attempt in self.attempts.values()
                    if attempt.task_sequence and not attempt.claimed
                }
            self.problem = "Connecting to NATS"
        finally:
            self.connection, self._outdated = None, False
            self.workers.clear()
            await connection.close()

    async def _last_sequence(self, connection: Connection) -> int:
        """Of a cluster's ledger. A single server loses a republished message only with the connection."""
        if not self.ledger.clustered:
            return 0
        return int((await connection.api(f"STREAM.INFO.{self.address.ledger}"))["state"]["last_seq"])

    def _expect_heard(self, sequence: int) -> None:
        """A leader that dies between storing a message and republishing it leaves a gap, which only a read fills."""
        if self.ledger.clustered and sequence > self._heard:
            self._heard = sequence
            for attempt in self.attempts.values():
                attempt.mark_stale()

    async def _requeue_passed_over(self, connection: Connection, waiting: dict[TrackedAttempt, int]) -> None:
        """A busy consumer can skip a message for good. `waiting` is what was unclaimed at the last health check.

        A copy of a message that was only slow does no harm, since the claim lets just one of them run.
        """
        consumers: dict[wire.Lane, dict[str, Any]] = {}
        for attempt, sequence in waiting.items():
            if attempt.claimed or self.attempts.get(attempt.id) is not attempt:
                continue
            if attempt.lane not in consumers:
                # If the consumer is gone, this fails, and the next connection makes another.
                consumers[attempt.lane] = await connection.api(
                    f"CONSUMER.INFO.{self.address.tasks}.{attempt.lane.consumer}"
                )
            consumer = consumers[attempt.lane]
            passed = consumer["delivered"]["stream_seq"] >= sequence or not consumer["num_pending"]
            if passed and attempt.task_sequence == sequence and not attempt.claimed:
                await self.delete(self.address.tasks, sequence)
                attempt.mark_stale()

    def _connection_changed(self) -> None:
        self.tried.set()
        for attempt in self.attempts.values():
            attempt.mark_stale()
        self.on_change()

    async def _provision(self, connection: Connection, options: StreamOptions) -> str:
        """Creates or corrects the queue's two streams, and returns their epoch."""
        address = self.address
        self.ledger.clustered = await provision(connection, address, options)
        await connection.store_first(address.ledger, address.epoch, (self._nonce() + self._nonce()).encode())
        if not (epoch := await self.read_epoch(connection)):
            raise BrokerError("the queue's ledger does not keep its epoch")
        return epoch

    async def read_epoch(self, connection: Connection) -> str:
        stored = await self.ledger.last(connection, self.address.epoch)
        return stored.data.decode(errors="replace")[:64] if stored else ""

    async def delete_streams(self, connection: Connection) -> None:
        for stream in (self.address.tasks, self.address.ledger):
            await connection.api(f"STREAM.DELETE.{stream}")

    async def open_lane(self, connection: Connection, lane: wire.Lane) -> None:
        config = {
            "durable_name": lane.consumer,
            "filter_subject": self.address.task(lane),
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": _REDELIVERY,
            "max_ack_pending": -1,
        }
        tasks = self.address.tasks
        await connection.api(f"CONSUMER.DURABLE.CREATE.{tasks}.{lane.consumer}", stream_name=tasks, config=config)
        self._lanes.add(lane)

    async def ensure_lane(self, connection: Connection, lane: wire.Lane) -> None:
        # Everyone passes through the lock, so that nobody overtakes those who wait for their lane.
        async with self._opening:
            if lane not in self._lanes:
                await self.open_lane(connection, lane)

    async def publish(self, connection: Connection, attempt: TrackedAttempt, given: wire.Assignment) -> None:
        """Sets no message id, since NATS would then drop a needed repeat. The claim prevents a second run."""
        await self.ensure_lane(connection, attempt.lane)
        wake = partial(connection.send, self.address.subject("wake"), attempt.lane.consumer.encode())
        before, self._last_published = self._last_published, attempt
        if before is None or before.claimed:
            # Workers are probably idle, and one can have its pull waiting by the time that the task is on disk.
            await wake({wire.EARLY: "1"})
        attempt.task_sequence = await connection.store(
            self.address.task(attempt.lane, attempt.id), msgspec.json.encode(given)
        )
        await self._wakes[attempt.lane].join(wake)

    async def cancel(self, cancel: wire.Cancel) -> None:
        if self.connection:
            with contextlib.suppress(BrokerError):
                await self.connection.send(self.address.subject("cancel"), msgspec.json.encode(cancel))

    async def delete(self, stream: str, sequence: int) -> bool:
        """Says whether the message was deleted. The sweep deletes it later if not."""
        if self.connection:
            with contextlib.suppress(BrokerError):
                return bool(await self.connection.api(f"STREAM.MSG.DELETE.{stream}", seq=sequence, no_erase=True))
        return False

    def discard(self, stream: str, sequence: int) -> None:
        """Deletes the message soon, with no answer. The sweep deletes it later if that fails."""
        if self.connection:
            request = msgspec.json.encode({"seq": sequence, "no_erase": True})
            self.connection.send_soon(f"$JS.API.STREAM.MSG.DELETE.{stream}", request)

    async def _on_stored(self, message: Msg) -> None:
        kind, _, id = message.subject.removeprefix(self.address.subject("stored", "")).partition(".")
        sequence = (message.headers or {}).get("Nats-Sequence", "")
        if sequence.isdecimal():
            self._expect_heard(int(sequence) - 1)
            self._heard = max(self._heard, int(sequence))
        if (attempt := self.attempts.get(id.removesuffix(wire.CHECKPOINT))) is None:
            # An attempt that is adopted later reads the ledger, and the sweep deletes what nobody adopts.
            return
        if id != attempt.id:
            is_stored = kind == "result" and sequence.isdecimal()
            if not (is_stored and attempt.take_checkpoint(Stored(int(sequence), message.data))):
                self.on_dropped(1)
        elif kind == "result" and sequence.isdecimal():
            if attempt.take_result(Stored(int(sequence), message.data)):
                # What a malformed result means depends on what else the ledger holds.
                attempt.mark_stale()
        elif kind == "claim" and not is_withdrawal(message.data):
            attempt.claimed, attempt.heard_at = True, self.clock()
            attempt.changed.set()

    async def _on_heartbeat(self, message: Msg) -> None:
        try:
            beat = wire.read(message.data, wire.Heartbeat)
        except ValueError:
            return self.on_dropped(1)
        if beat.dropped:
            self.on_dropped(beat.dropped)
        before = self.workers.pop(beat.worker, None)
        handlers = frozenset(beat.handlers)
        if handlers:
            self.workers[beat.worker] = PresentWorker(self.clock(), handlers)
        if handlers != (before.handlers if before else frozenset()):
            self._workers_changed()
        for attempt in filter(None, map(self.attempts.get, beat.running)):
            attempt.heard_at = self.clock()
            if attempt.cancel:
                await self.cancel(attempt.cancel)

    def _forget_silent_workers(self) -> None:
        cutoff = self.clock() - self.heartbeat_timeout
        silent = [name for name, worker in self.workers.items() if worker.heard_at < cutoff]
        for name in silent:
            del self.workers[name]
        if silent:
            self._workers_changed()

    def _workers_changed(self) -> None:
        for attempt in self.attempts.values():
            if not attempt.claimed:
                attempt.changed.set()
        self.on_change()

    def serves(self, handler: str) -> bool:
        return any(handler in worker.handlers for worker in self.workers.values())


def is_withdrawal(data: bytes) -> bool:
    """Anything else on a claim's subject counts as a worker's claim."""
    try:
        return wire.read(data, wire.Claim).withdrawn
    except ValueError:
        return False
