"""Runs a handler once, and says how it ended. NATS workers, Jobs and local runs all go through here."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from sluice.telemetry import tracing
from sluice.threads import in_thread
from sluice.values import limits
from sluice.values.sizes import clip
from sluice.values.task_errors import ErrorStatus, ErrorType
from sluice.worker import payloads
from sluice.worker.annotations import Reader, readers_of
from sluice.worker.handlers import Artifacts, Deferred, Fail, Handler, Retry, Saved, Task
from sluice.worker.wire import Assignment, Result

log = logging.getLogger("sluice.worker")
_LONGEST_MESSAGE = 2000
_NO_TOKEN = "The handler returned Deferred(), and this attempt has no token. A task with output artifacts gets none."


class Execution:
    def __init__(self, handler: Handler, assignment: Assignment, save: Callable[[bytes], Awaitable[None]]) -> None:
        """`save` stores a checkpoint."""
        self._save = save
        self._saving = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()
        self.assignment = assignment
        self._handler = handler
        self._stop = threading.Event()
        self._interrupted = False
        self._coroutine: asyncio.Future[Result] | None = None

    def cancel(self, *, interrupt: bool) -> None:
        """A thread cannot be interrupted, so a plain handler only sees `task.cancelled`."""
        self._stop.set()
        if interrupt and not self._interrupted:
            self._interrupted = True
            if self._coroutine:
                self._coroutine.cancel()

    async def run(self) -> Result:
        given = self.assignment
        if not given.traceparent:
            return await self._run()
        attributes: dict[str, str | int] = {
            "sluice.instance": given.instance,
            "sluice.task": given.step,
            "sluice.attempt": given.attempt,
        }
        with tracing.span(f"handle {given.handler}", "consumer", given.traceparent, attributes) as span:
            result = await self._run()
            if result.outcome not in ("success", "deferred"):
                span.fail(result.outcome)
        return result

    async def _run(self) -> Result:
        if self._stop.is_set():
            return Result("retry", message="It was cancelled before the handler began")
        if not inspect.iscoroutinefunction(self._handler):
            return await self._call(threaded=True)
        # In a task of its own, so that an interruption reaches the handler and nothing else.
        self._coroutine = asyncio.ensure_future(self._call(threaded=False))
        try:
            await asyncio.wait([self._coroutine])
        finally:
            self._coroutine.cancel()
        if self._coroutine.cancelled():
            return Result("interrupted", message="The handler was interrupted")
        return self._coroutine.result()

    def _checkpoint(self, data: bytes) -> Awaitable[None]:
        async def save_in_turn() -> None:
            async with self._saving:
                await self._save(data)

        if threading.current_thread() is self._thread:
            return asyncio.ensure_future(save_in_turn())
        asyncio.run_coroutine_threadsafe(save_in_turn(), self._loop).result()
        return Saved()

    async def _call(self, *, threaded: bool) -> Result:
        if not self.assignment.artifacts:
            return await self._call_with(Artifacts(), threaded=threaded)
        from sluice.worker.artifacts import DeclaredArtifacts

        artifacts = DeclaredArtifacts(self.assignment.artifacts, self._stop)
        result = await self._call_with(artifacts, threaded=threaded)
        return replace(result, artifacts=[*artifacts.uploads.values()])

    async def _call_with(self, artifacts: Artifacts, *, threaded: bool) -> Result:
        given = self.assignment
        task = Task(
            idempotency_key=given.idempotency_key,
            attempt=given.attempt,
            deadline=None if given.deadline is None else datetime.fromtimestamp(given.deadline / 1000, UTC),
            payload_version=given.payload_version,
            business_key=given.business_key,
            instance=given.instance,
            step=given.step,
            artifacts=artifacts,
            token=given.token or "",
            traceparent=given.traceparent or "",
            last_checkpoint=payloads.decode(given.checkpoint),
            _save=self._checkpoint,
            _stop=self._stop,
        )
        try:
            readers = readers_of(self._handler)
            call = partial(self._handler, _payload(given, readers.payload), task)
            value = await in_thread(call) if threaded else call()
            if inspect.isawaitable(value):
                value = await value
        except Fail as error:
            return _failure(error)
        except Retry as error:
            delay = max(0, error.after // timedelta(milliseconds=1))
            return Result("retry", message=_text(error), retry_after_ms=delay)
        except (Exception, SystemExit) as error:
            log.exception("The handler %s raised an exception in %s", given.handler, given.instance)
            return Result("error", message=f"{type(error).__name__}: {_text(error)}")
        if isinstance(value, Deferred):
            return Result("deferred") if task.token else Result("error", message=_NO_TOKEN)
        return _success(value, readers.result)


def _payload(given: Assignment, reader: Reader | None) -> Any:
    if reader is None:
        return payloads.decode(given.payload)
    try:
        return reader.read(given.payload)
    except (ValueError, msgspec.ValidationError) as error:
        raise Fail(f"The payload does not fit the handler's annotation: {error}", status=422) from None


def _success(value: Any, reader: Reader | None) -> Result:
    try:
        data = payloads.encode(value)
    except ValueError as error:
        return Result("fail", message=f"The handler's result cannot be sent: {_text(error)}")
    # An instance of a named model is not checked, since it may write its fields under other names than it reads.
    if reader and not all(isinstance(one, reader.models) for one in (value if isinstance(value, list) else [value])):
        try:
            data = payloads.encode(reader.read(data))
        except Exception as error:
            message = f"The handler's result does not fit its annotation: {_text(error)}"
            return Result("fail", message=message, error_status=422)
    return Result("success", data)


def _failure(error: Fail) -> Result:
    """A part that cannot be sent is left out, and named in the message. The step has failed either way."""
    converters: dict[str, Callable[[Any], Any]] = {
        "type": partial(msgspec.convert, type=ErrorType),
        "status": partial(msgspec.convert, type=ErrorStatus),
        "data": partial(payloads.encode, limit=limits.ERROR_DATA),
    }
    message, parts = _text(error), {}
    for name, value in error._given.items():
        try:
            parts[f"error_{name}"] = converters[name](value)
        except (ValueError, msgspec.ValidationError) as problem:
            message += f" (its {name} was left out: {_text(problem)})"
    return Result("fail", message=message, **parts)


def _text(error: BaseException) -> str:
    return clip(str(error).encode(errors="backslashreplace").decode(), _LONGEST_MESSAGE)
