"""The interface between a driver and the executors, each of which carries out one kind of call."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sluice.dialects.definitions import Definition
from sluice.engine.effects import Call
from sluice.engine.frames import Failure, WaitReason
from sluice.engine.inputs import Checkpointed, Delayed, Input, Outcome, Report, Reported
from sluice.engine.state import Identity
from sluice.values.sizes import clip
from sluice.worker.wire import ArtifactAccess

_T = TypeVar("_T")


@dataclass(frozen=True)
class InstanceContext:
    """The instance that a call is made for."""

    identity: Identity
    definition: Definition
    definition_name: str = ""
    revision: str = ""


class AbortedError(Exception):
    """The call was aborted before the work had ended."""


@dataclass(eq=False)
class ResultCheck:
    """Asks an executor to read live whether its call has a result, since a watch can be behind.

    The dispatcher asks before a deadline is judged, so that a result that came in time is not taken for a timeout.
    """

    asked_at: int = 0
    wanted: bool = False
    # The executor was busy when it was asked, so its next pause returns at once.
    missed: bool = False
    # The executor cannot read where the result would be, so a pause does not count as an answer.
    unreadable: bool = False
    # Set once the executor has reported, or has checked and gone back to waiting.
    done: asyncio.Event = field(default_factory=asyncio.Event)
    # The event that the executor's current pause waits for.
    awaited: asyncio.Event | None = None

    def ask(self, now: int) -> None:
        self.asked_at = now
        self.wanted = True
        self.missed = self.awaited is None
        self.done.clear()
        self.wake()

    def take(self) -> bool:
        """Whether a check was asked for. The caller must then make it."""
        wanted = self.wanted
        self.wanted = self.missed = False
        return wanted

    def wake(self) -> None:
        if self.awaited:
            self.awaited.set()


@dataclass(eq=False)
class RunningCall:
    """One call, while this process carries it out."""

    context: InstanceContext
    call: Call
    # Another process, or this one before a restart, committed the call, and may have performed it.
    adopted: bool
    send: Callable[[Input], None]
    # `stopping` is set by any request to stop, and `aborting` once `call.stop` is "abort".
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    aborting: asyncio.Event = field(default_factory=asyncio.Event)
    # True while the executor only watches work that the next leader can adopt. A handover waits for other calls.
    watching: bool = False
    result_check: ResultCheck = field(default_factory=ResultCheck)
    # For a call with artifacts, once its token has been made.
    artifact_access: ArtifactAccess | None = None
    # For a call that may be deferred: what completes it from outside.
    token: str = field(default="", repr=False)
    _delay: tuple[str | None, str] = (None, "")

    def __post_init__(self) -> None:
        self._delay = (self.call.delay, "")
        self.update(self.call)

    def update(self, call: Call) -> None:
        if call.ticket != self.call.ticket:
            self.result_check.wake()
        self.call = call
        for event, asked in ((self.stopping, call.stop), (self.aborting, call.stop == "abort")):
            if asked and not event.is_set():
                event.set()
                self.result_check.wake()

    def report(self, report: Report) -> None:
        """For an executor that reports an unknown outcome and then goes on looking for a late result."""
        self.send(Reported(self.call.id, report))

    def checkpoint(self, value: Any) -> None:
        """Saves a value for the step's next attempt. Call this before the report."""
        self.send(Checkpointed(self.call.id, value))

    def delayed(self, reason: WaitReason | None, message: str = "", *, child: str = "") -> None:
        """Shows in status what holds the attempt up. A reason of None clears it."""
        if (reason, message) != self._delay:
            self._delay = (reason, message)
            self.send(Delayed(self.call.id, reason, clip(message, 300), child))

    @property
    def may_perform(self) -> bool:
        """Whether this process may perform a call of which it finds no trace."""
        return not self.adopted or (self.call.recovery == "IDEMPOTENT" and not self.call.outcome_unknown)

    async def pause(self, changed: asyncio.Event, seconds: float | None = None, *, adoptable: bool = True) -> None:
        """Waits for a change, a new ticket or request to stop, or the time to pass. No other call may share `changed`.

        A handover does not wait for a call that pauses, unless it is not `adoptable`.
        """
        missed, self.result_check.missed = self.result_check.missed, False
        if not (changed.is_set() or missed):
            if not self.result_check.unreadable:
                self.result_check.done.set()
            was_watching = self.watching
            self.watching, self.result_check.awaited = adoptable, changed
            timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, changed.set)
            try:
                await changed.wait()
            finally:
                if timer:
                    timer.cancel()
                self.watching, self.result_check.awaited = was_watching, None
        changed.clear()

    async def unless_aborted(self, work: Awaitable[_T]) -> _T:
        """Raises AbortedError, after cancelling the work, if the call is aborted first."""
        task, abort = asyncio.ensure_future(work), asyncio.ensure_future(self.aborting.wait())
        try:
            await asyncio.wait([task, abort], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            raise AbortedError
        finally:
            abort.cancel()
            task.cancel()
            await asyncio.wait([task])


class Executor(ABC):
    # True if deleting the instance would not stop a call's work, so that the instance needs a finalizer meanwhile.
    withdraws = False
    # True if results are stored outside this process. The executor then answers a `ResultCheck`, and sets `Report.at`.
    keeps_results = False

    async def ticket(self, context: InstanceContext, call: Call) -> Any:
        """A small value to commit with the dispatch. It comes back as `call.ticket`."""
        return None

    @abstractmethod
    async def run(self, running: RunningCall) -> Report:
        """Performs or adopts the call, obeys a stop, and says how it ended. An existing result wins over a stop.

        Being cancelled means that the engine no longer awaits the call, or that this process is ending.
        """

    async def release(self, running: RunningCall) -> None:  # noqa: B027
        """Called after the commit that no longer awaits the call."""


class WrappingExecutor(Executor):
    """Adds to another executor's `run`, and leaves all else to that executor."""

    def __init__(self, inner: Executor) -> None:
        self._inner = inner
        self.withdraws = inner.withdraws
        self.keeps_results = inner.keeps_results

    async def ticket(self, context: InstanceContext, call: Call) -> Any:
        return await self._inner.ticket(context, call)

    async def release(self, running: RunningCall) -> None:
        await self._inner.release(running)


def failed(outcome: Outcome, kind: str, title: str, detail: str = "", status: int = 500, **evidence: Any) -> Report:
    return Report(outcome, failure=Failure(kind, title, detail, status, evidence=evidence))


def unperformed(running: RunningCall) -> Report | None:
    """The report on a call that has left no trace and must not be performed now, or else None."""
    if not running.may_perform:
        return failed(Outcome.LOST, "runtime", "The operator restarted, and found no trace of the attempt")
    if running.call.stop:
        return failed(Outcome.FAILED, "runtime", "It was stopped before it began")
    return None
