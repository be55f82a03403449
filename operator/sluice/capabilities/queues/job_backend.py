"""The job back end: the Job executor runs the handler's container, with the task on its standard input."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import structs

from sluice.api.queue import JobBackend
from sluice.capabilities.queues import assignments
from sluice.capabilities.queues.assignments import request_of
from sluice.capabilities.queues.tickets import ticket_of
from sluice.dialects.requests.job import JobRequest
from sluice.engine.inputs import Outcome, Report
from sluice.runtime.executor import Executor, RunningCall, failed
from sluice.values import codec
from sluice.worker import wire

_LAST_LINE = {"stdout": "last-line"}


class _JobCall(RunningCall):
    """The queue call as the Job executor sees it: the same call, with a Job's request."""

    def __init__(self, outer: RunningCall, request: JobRequest, adopted: bool) -> None:
        self._outer = outer
        self._request = request
        super().__init__(
            outer.context,
            structs.replace(outer.call, request=request),
            adopted,
            outer.send,
            result_check=outer.result_check,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # A handover reads `watching` on the outer call.
        if name == "watching":
            self._outer.watching = value

    async def relay_stops(self, work: Awaitable[Report]) -> Report:
        """Awaits the work, and meanwhile passes on each request to stop the outer call."""

        async def relay() -> None:
            for event in (self._outer.stopping, self._outer.aborting):
                await event.wait()
                self.update(structs.replace(self._outer.call, request=self._request))

        relaying = asyncio.create_task(relay())
        try:
            return await work
        finally:
            relaying.cancel()


async def run_as_job(
    running: RunningCall, backend: JobBackend | None, jobs: Executor, clock: Callable[[], int]
) -> Report:
    call, task = running.call, request_of(running.call)
    handler = backend.find(task["handler"], task["handlerVersion"]) if backend else None
    if backend is None or handler is None:
        title = f"The TaskQueue has no Job for the handler {assignments.handler_of(call)}"
        if not running.adopted:
            return failed(Outcome.FAILED, "configuration", title, "add it to spec.job.handlers", 503)
        # The TaskQueue changed after the attempt was committed. With `outcome_unknown`, the Job executor follows a
        # Job that exists, and never creates one.
        inner = _JobCall(running, {"job": _LAST_LINE}, adopted=True)
        inner.call = structs.replace(inner.call, outcome_unknown=True)
    else:
        request: JobRequest = {
            "container": {"image": handler.image, "command": 'exec "$@"', "args": handler.command},
            "stdin": msgspec.json.encode(assignments.assignment(running, ticket_of(call)["expires"])).decode() + "\n",
            "job": (backend.pod.dump() if backend.pod else {}) | _LAST_LINE,
        }
        inner = _JobCall(running, request, running.adopted)
    report = await inner.relay_stops(jobs.run(inner))
    return replace(_translate(report, running, clock()), at=report.at)


def _translate(report: Report, running: RunningCall, now: int) -> Report:
    if report.outcome is Outcome.INTERRUPTED:
        return assignments.report(wire.Result("interrupted"), running.call, now)
    if report.outcome is Outcome.LOST or (report.failure and "exitCode" in report.failure.evidence):
        # The handler died without a result, so it may have had its effect.
        return replace(report, outcome=Outcome.UNKNOWN)
    if report.outcome is not Outcome.SUCCEEDED:
        return report
    try:
        last_line = codec.as_text(report.result).rstrip().rpartition("\n")[2]
        result = assignments.read_result(last_line.encode())
    except ValueError as error:
        return assignments.unknown("The last line that the Job printed is not a result", str(error))
    if result.checkpoint:
        running.checkpoint(assignments.read_checkpoint(bytes(result.checkpoint)))
    return assignments.report(result, running.call, now)
