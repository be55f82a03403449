"""Runs an executor for each call that an instance's committed state awaits, and collects what they report."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from dataclasses import replace
from typing import Any

from sluice.engine.effects import Call
from sluice.engine.inputs import Input, Outcome, Reported
from sluice.runtime.executor import Executor, InstanceContext, RunningCall, failed

log = logging.getLogger(__name__)
# Seconds that a deadline waits for an executor to find out whether a result came before it.
RESULT_CHECK_SECONDS = 30
# The event loop holds its tasks weakly.
_releases: set[asyncio.Task[None]] = set()


class Dispatcher:
    def __init__(self, executors: Mapping[str, Executor], notify: Callable[[], None], clock: Callable[[], int]) -> None:
        self._clock = clock
        self._executors = executors
        self._notify = notify
        self._running_calls: dict[str, tuple[RunningCall, asyncio.Task[None]]] = {}
        # What the next advance takes. Each stays here until the commit that holds it.
        self.inputs: list[Input] = []

    def __bool__(self) -> bool:
        return bool(self._running_calls or self.inputs)

    @property
    def awaited(self) -> int:
        """How many calls the last commit awaits."""
        return len(self._running_calls)

    def running(self) -> list[RunningCall]:
        return [running for running, task in self._running_calls.values() if not task.done()]

    @property
    def settled(self) -> bool:
        """Whether closing now would lose nothing."""
        return not self.inputs and all(running.watching for running in self.running())

    def send(self, input: Input) -> None:
        if isinstance(input, Reported):
            input = replace(input, at=input.report.at or self._clock())
        self.inputs.append(input)
        self._notify()

    async def catch_up(self, steps: Mapping[int, int]) -> None:
        """Has executors read live the results of these steps: a map from a step's counter to its deadline."""
        checks = []
        for running, task in self._running_calls.values():
            call, executor = running.call, self._executors.get(running.call.kind)
            over = call.stop == "abort" or call.outcome_unknown or task.done()
            if (
                executor
                and executor.keeps_results
                and not over
                and running.result_check.asked_at < steps.get(call.step, 0)
            ):
                running.result_check.ask(self._clock())
                checks.append(running.result_check.done)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RESULT_CHECK_SECONDS):
                for done in checks:
                    await done.wait()

    def acknowledge(self, inputs: Iterable[Input]) -> None:
        committed = set(map(id, inputs))
        self.inputs = [input for input in self.inputs if id(input) not in committed]

    def sync(self, context: InstanceContext, calls: Iterable[Call], fresh: Collection[str] = ()) -> None:
        """Starts, updates and releases calls to match `calls`, which must be committed.

        `fresh` has the ids of those that this process has just committed. Any other new call is adopted.
        """
        awaited = {call.id: call for call in calls}
        for id in [id for id in self._running_calls if id not in awaited]:
            running, task = self._running_calls.pop(id)
            task.cancel()
            self._in_background(self._release(running, task))
        for call in awaited.values():
            if call.id in self._running_calls:
                self._running_calls[call.id][0].update(call)
            else:
                running = RunningCall(context, call, call.id not in fresh, self.send)
                self._running_calls[call.id] = (running, asyncio.create_task(self._run(running)))

    def close(self) -> list[asyncio.Task[None]]:
        """Stops following every call, and leaves its effects for the next leader to adopt."""
        tasks = [task for _, task in self._running_calls.values()]
        for task in tasks:
            task.cancel()
        self._running_calls.clear()
        return tasks

    async def _run(self, running: RunningCall) -> None:
        kind = running.call.kind
        if kind not in self._executors:
            running.report(failed(Outcome.REFUSED, "configuration", f"Nothing here can run a {kind} call"))
            return
        try:
            running.report(await self._executors[kind].run(running))
        except Exception as error:
            # The exception's text could hold the call's data.
            log.error(
                "The %s executor failed with %s", kind, type(error).__name__, exc_info=not running.call.must_redact
            )
            running.report(failed(Outcome.INTERRUPTED, "runtime", "Sluice met an internal error", repr(error)))
        finally:
            running.result_check.done.set()

    async def _release(self, running: RunningCall, task: asyncio.Task[None]) -> None:
        if not task.done():
            await asyncio.wait([task])
        try:
            if executor := self._executors.get(running.call.kind):
                await executor.release(running)
        except Exception as error:
            log.warning("Could not release %s: %r", running.call.key, error)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        _releases.add(task)
        task.add_done_callback(_releases.discard)
