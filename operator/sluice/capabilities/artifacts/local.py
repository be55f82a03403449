"""Artifacts in a local run. The code that moves them is a pod's, and it reaches the same endpoint on loopback."""

import asyncio
import contextlib
import posixpath
import secrets
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sluice.api import job
from sluice.capabilities.artifacts import endpoint, helper, library, rules
from sluice.capabilities.artifacts.endpoint import Grant
from sluice.capabilities.artifacts.executors import Issue, WithArtifacts, WithToken
from sluice.capabilities.jobs.defaults import PodDefaults
from sluice.capabilities.jobs.subprocesses import SubprocessExecutor
from sluice.engine import artifacts
from sluice.engine.inputs import Outcome, Report
from sluice.local.runner import Instance, Runner
from sluice.runtime.executor import AbortedError, RunningCall, failed
from sluice.store.namespaces import Store
from sluice.store.objects import StoreUnavailableError
from sluice.store.packing import PackingError
from sluice.threads import in_thread
from sluice.worker import ArtifactError, wire
from sluice.worker.transfer import Transfer


def install(runner: Runner, store: Store) -> None:
    """Wraps the executors of Jobs, queues and children, so it comes after them."""
    issue, executors = _LocalGrants(runner, store).issue, runner.executors
    assert isinstance(executors["job"], SubprocessExecutor)
    executors["job"] = _ProcessesWithArtifacts(executors["job"], issue)
    executors["queue"] = WithToken(executors["queue"], issue)
    executors["workflow"] = WithArtifacts(executors["workflow"])
    runner.before_start.append(partial(_give, runner, store))


async def _give(runner: Runner, store: Store, root: Instance) -> None:
    identity = root.state.identity
    for name, path in runner.options.artifacts.items():
        try:
            view = await store.namespace(identity.namespace)
            artifacts.give(root.state, [await library.give(view, identity.run_id, name, path)])
        except (PackingError, OSError, StoreUnavailableError) as error:
            raise ArtifactError(f'{path} cannot be the artifact "{name}": {error}') from None


class _LocalGrants:
    def __init__(self, runner: Runner, store: Store) -> None:
        self._runner = runner
        self._store = store
        self._grants: dict[str, Grant] = {}
        self._url = ""
        self._starting = asyncio.Lock()

    async def issue(self, running: RunningCall) -> wire.ArtifactAccess:
        async with self._starting:
            if not self._url:
                server = await endpoint.serve(self._find, "127.0.0.1", 0)
                self._runner.resources.push_async_callback(server.cleanup)
                self._url = f"http://127.0.0.1:{server.addresses[0][1]}"
        call, token = running.call, secrets.token_urlsafe()
        view = await self._store.namespace(running.context.identity.namespace)
        self._grants[token] = Grant(view=view, run_id=call.run_id, call_id=call.id, exchange=rules.exchange_of(call))
        return wire.ArtifactAccess(self._url, token)

    async def _find(self, token: str) -> Grant | None:
        return self._grants.get(token)


class _ProcessesWithArtifacts(WithToken):
    """Gives each attempt an empty working directory, which stands for a pod's shared volume."""

    def __init__(self, inner: SubprocessExecutor, issue: Issue) -> None:
        super().__init__(inner, issue)
        self._processes = inner

    async def _perform(self, running: RunningCall, access: wire.ArtifactAccess) -> Report:
        call = running.call
        in_pod = job.working_directory(PodDefaults().settings(running.context, call))
        for path in rules.paths(call):
            if not job.lies_on(posixpath.join(in_pod, path), [in_pod]):
                detail = f"{path} is outside the working directory, and a local run has no other volume"
                return failed(Outcome.REFUSED, "configuration", "The task cannot start", detail, 400)
        with contextlib.ExitStack() as own:
            # A process that is not awaited outlives its task.
            holder = self._processes.after_close if call.request.get("await") is False else own
            private = holder.enter_context(tempfile.TemporaryDirectory(prefix="sluice-", ignore_cleanup_errors=True))
            directory = Path(private, "work")
            directory.mkdir()
            # A container may run as any user. The private parent keeps this machine's other users out.
            directory.chmod(0o777)

            def locate(path: str) -> Path:
                return helper.within([directory], directory / posixpath.relpath(posixpath.join(in_pod, path), in_pod))

            fetched = await _move(running, access, lambda transfer: helper.fetch(transfer, locate))
            if fetched is None:
                return failed(Outcome.FAILED, "runtime", "It was stopped before it began")
            if fetched.problem:
                return rules.unfetched(fetched.problem)
            report = await self._processes.run(running, directory)
            if not rules.has_uploads(call, report):
                return report
            succeeded = report.outcome is Outcome.SUCCEEDED
            note = await _move(running, access, lambda transfer: helper.upload(transfer, locate, succeeded=succeeded))
        if note is None:
            return rules.not_uploaded(running.call, report, "the upload was stopped")
        return rules.conclude_with_note(call, report, note)


async def _move(
    running: RunningCall, access: wire.ArtifactAccess, work: Callable[[Transfer], helper.Note]
) -> helper.Note | None:
    """Does a helper's work in a thread. Returns None if the call is aborted first."""
    loop, stop = asyncio.get_running_loop(), threading.Event()

    def waiting(cause: str) -> None:
        loop.call_soon_threadsafe(running.delayed, rules.STORE_DOWN if cause else None, cause)

    try:
        # Not in the loop's own pool: these threads could fill it, and they wait for the endpoint, which needs it.
        return await running.unless_aborted(in_thread(partial(work, Transfer(access, stop, waiting))))
    except AbortedError:
        return None
    finally:
        stop.set()
