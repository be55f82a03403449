"""Sends each attempt to the back end that its ticket names, and waits while the ticket names none."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Protocol
from weakref import WeakKeyDictionary

from sluice.api.queue import QueueSpec
from sluice.capabilities.queues import assignments
from sluice.capabilities.queues.assignments import request_of
from sluice.capabilities.queues.job_backend import run_as_job
from sluice.capabilities.queues.nats.attempts import UNAVAILABLE, AttemptFollower, track, withdraw
from sluice.capabilities.queues.nats.link import QueueLink, TrackedAttempt
from sluice.capabilities.queues.tickets import Place, QueueTicket, is_placed, ticket_of
from sluice.capabilities.queues.tokens import can_defer
from sluice.engine.effects import Call
from sluice.engine.inputs import Delayed, Report
from sluice.engine.state import Identity
from sluice.runtime.executor import Executor, InstanceContext, RunningCall
from sluice.values import task_tokens
from sluice.worker import wire
from sluice.worker.broker import BrokerError

# Seconds that a reconcile waits for a new queue's first connection, which saves a write.
_FIRST_CONNECTION = 1


class QueueLookup(Protocol):
    """What the executor needs of `QueueDirectory`."""

    def known(self, address: wire.Address) -> QueueSpec | None: ...

    async def find(self, address: wire.Address) -> QueueSpec | None:
        """Confirms with a live read that a queue is missing."""

    def link(self, address: wire.Address) -> QueueLink: ...

    def changed(self, address: wire.Address) -> None: ...


def address_of(context: InstanceContext, call: Call) -> wire.Address:
    return wire.Address(context.identity.namespace, request_of(call)["queue"])


class QueueExecutor(Executor):
    withdraws = True
    keeps_results = True

    def __init__(
        self,
        *,
        directory: QueueLookup,
        job_executor: Executor,
        issue_token: Callable[[Identity, Call], Awaitable[str]],
        clock: Callable[[], int],
    ) -> None:
        self._issue_token = issue_token
        self._directory = directory
        self._job_executor = job_executor
        self._clock = clock
        self._tracked: WeakKeyDictionary[RunningCall, tuple[QueueLink, TrackedAttempt]] = WeakKeyDictionary()
        # The attempts that no link knows of: those with no place yet, and those that run as Jobs.
        self.unlinked: dict[wire.Address, set[RunningCall]] = {}

    def place(self, address: wire.Address) -> Place:
        """Where an attempt could go now."""
        if (spec := self._directory.known(address)) is None:
            return {}
        if spec.job:
            return {"job": True}
        link = self._directory.link(address)
        return {"epoch": link.epoch} if link.connection and not link.connection.closed.is_set() else {}

    async def ticket(self, context: InstanceContext, call: Call) -> QueueTicket:
        address = address_of(context, call)
        spec = await self._directory.find(address)
        link = self._directory.link(address) if spec and spec.nats else None
        if link and not link.tried.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(link.tried.wait(), _FIRST_CONNECTION)
        digest = task_tokens.digest(await self._issue_token(context.identity, call)) if can_defer(call) else ""
        expires = call.deadline or self._clock() + assignments.LONGEST_WAIT
        return {"expires": expires, "tokenDigest": digest, **self.place(address)}

    async def run(self, running: RunningCall) -> Report:
        if digest := ticket_of(running.call).get("tokenDigest"):
            token = await self._issue_token(running.context.identity, running.call)
            # If the key has been replaced, a worker must not be given a token that would be rejected.
            running.token = token if task_tokens.digest(token) == digest else ""
        address = address_of(running.context, running.call)
        if "epoch" not in ticket_of(running.call):
            report = await self._run_unlinked(address, running)
            if report:
                return report
        link, attempt = self._directory.link(address), track(running)
        self._tracked[running] = (link, attempt)
        return await AttemptFollower(link, running, attempt).follow()

    async def _run_unlinked(self, address: wire.Address, running: RunningCall) -> Report | None:
        """Waits for a place, and runs the attempt if that is a Job. Returns None if it is NATS."""
        self.unlinked.setdefault(address, set()).add(running)
        self._directory.changed(address)
        try:
            if not await self._await_place(address, running):
                return assignments.unclaimed(running.call)
            if "job" not in ticket_of(running.call):
                return None
            spec = await self._directory.find(address)
            return await run_as_job(running, spec.job if spec else None, self._job_executor, self._clock)
        finally:
            self.unlinked[address].remove(running)
            if not self.unlinked[address]:
                del self.unlinked[address]
            self._directory.changed(address)

    async def _await_place(self, address: wire.Address, running: RunningCall) -> bool:
        """Returns False if the attempt was stopped or expired first."""
        while not is_placed(running.call):
            if running.call.stop or running.call.outcome_unknown:
                return False
            if self._clock() >= ticket_of(running.call)["expires"]:
                return False
            if self.place(address):
                # Any input brings about a reconcile, in which `Queues.before_commit` adds the place to the ticket.
                running.delayed(None)
                running.send(Delayed(running.call.id, None))
            elif self._directory.known(address):
                running.delayed(UNAVAILABLE, self._directory.link(address).problem)
            else:
                running.delayed("NoQueue", f"There is no TaskQueue with the id {address.queue}")
            await running.pause(asyncio.Event(), 0.5)
        return True

    async def release(self, running: RunningCall) -> None:
        """Deleting the result is its acknowledgement. The claim stays until the attempt has expired."""
        if running not in self._tracked:
            return
        link, attempt = self._tracked.pop(running)
        # In a ledger that has been made anew, the same sequence may be another attempt's claim.
        if link.epoch == ticket_of(running.call)["epoch"]:
            for sequence in filter(None, [attempt.checkpoint and attempt.checkpoint.sequence, attempt.result_sequence]):
                link.discard(link.address.ledger, sequence)
        if attempt.result_sequence:
            return
        if link.connection and not attempt.claimed:
            with contextlib.suppress(BrokerError):
                if await withdraw(link, link.connection, attempt.id) and attempt.task_sequence:
                    await link.delete(link.address.tasks, attempt.task_sequence)
        await link.cancel(wire.Cancel(attempt.id, interrupt=True))
