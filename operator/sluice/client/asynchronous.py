"""The client for asyncio. It starts, steers and reads runs with the same functions as the command line."""

import asyncio
import builtins
import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any, Self, get_args

from sluice.api import names
from sluice.api.runs import Phase, check_input
from sluice.client import descriptions, ids
from sluice.client.descriptions import Description
from sluice.client.errors import ClientError, NoAnswerError, NotFoundError, RejectedError, public_errors
from sluice.console import archived, steering, watching
from sluice.console.errors import ConsoleError, MissingError, UnansweredError
from sluice.console.gateway import NoStoreError, NotStoredError
from sluice.console.reading import InstanceReading, read_state
from sluice.console.session import ClusterSession, connect
from sluice.console.steering import CommandAnnotation
from sluice.engine.signals import answers, offers
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import INSTANCES, ApiError, persistently
from sluice.kube.objects import Object, key_of, phase_of
from sluice.values import codec, limits, task_tokens
from sluice.worker import payloads

# How often a request that is safe to repeat is made before the caller hears of an outage.
_TRIES = 4


class AsyncRun:
    """A handle on one run. It never reaches a later run that takes the same name."""

    def __init__(self, session: ClusterSession, instance: Object) -> None:
        self._session = session
        self._instance = instance

    @property
    def name(self) -> str:
        """The WorkflowInstance's name, which also serves as its id."""
        return key_of(self._instance)[1]

    def __repr__(self) -> str:
        return f"<run {self.name}>"

    async def signal(
        self,
        name: str,
        payload: Any = None,
        *,
        answer_from: str | None = None,
        correlation: str | None = None,
        payload_version: str | None = None,
        signal_id: str | None = None,
        timeout: float = 30,
    ) -> Any:
        """Returns once the signal is committed, or with `answer_from`, with that task's next output after it."""
        options = {"answerFrom": answer_from, "correlation": correlation, "payloadVersion": payload_version}
        command = _signal(name, payload, signal_id, options)
        deadline = asyncio.get_running_loop().time() + timeout
        send = self._send_unless_delivered if signal_id else self._send
        with public_errors():
            await send(command, timeout)
            if answer_from is None:
                return None
            async with _until(deadline, f"the signal was delivered, and has no answer after {timeout:g}s"):
                return _answer_in(await self._wait_for_answer(command.id), command.id)

    async def cancel(self, reason: str = "by request", *, timeout: float = 30) -> None:
        """Returns once the cancellation is committed. The run may take longer to end."""
        with public_errors():
            await self._send(steering.cancel(reason), timeout)

    async def describe(self) -> Description:
        with public_errors():
            return descriptions.describe(await persistently(self._read, tries=_TRIES))

    async def result(self, timeout: float | None = None) -> Any:
        """Waits for the run to end, and returns its output or raises RunFailedError."""
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        with public_errors():
            async with _until(deadline, f"{self.name} has not ended in {timeout}s, and goes on"):
                await self._wait_for_end()
                reading = await persistently(self._read)
                # A failed run may have been retried meanwhile.
                while not (reading.finished or reading.deleted):
                    await self._wait_for_end()
                    reading = await persistently(self._read)
        if not reading.finished:
            raise NotFoundError(f"{self.name} was deleted before it ended")
        return descriptions.output_of(reading)

    async def _live(self) -> Object | None:
        found = await self._session.api.get(INSTANCES, *key_of(self._instance))
        same = found and InstanceReading(found).run_id == InstanceReading(self._instance).run_id
        return found if same else None

    async def _read(self) -> InstanceReading:
        if instance := await self._live():
            with contextlib.suppress(MissingError):
                return await read_state(self._session, instance)
        gateway = archived.gateway_for(self._session, self._instance)
        try:
            return await archived.read_archived(gateway, self.name, InstanceReading(self._instance).run_id)
        except (NoStoreError, NotStoredError):
            raise NotFoundError(f"{self.name} was deleted, and is not archived") from None

    async def _wait_for_end(self) -> None:
        """Returns too if the instance is gone."""
        if instance := await persistently(self._live):
            with contextlib.suppress(MissingError):
                async with contextlib.aclosing(watching.follow(self._session, instance)) as changes:
                    async for change in changes:
                        if phase_of(change.obj) in FINISHED_PHASES:
                            return

    async def _send(self, command: CommandAnnotation, timeout: float) -> None:
        instance = await persistently(self._live, tries=_TRIES)
        if instance is None:
            raise MissingError(f"{self.name} was deleted")
        await steering.send(self._session, instance, command, timeout)

    async def _send_unless_delivered(self, signal: CommandAnnotation, timeout: float) -> None:
        """The run would reject a repeat, although the sender has what they wanted."""
        if await self._was_delivered(signal):
            return
        try:
            await self._send(signal, timeout)
        except UnansweredError:
            raise
        except ConsoleError:
            # The first may have been committed since the look above.
            if not await self._was_delivered(signal):
                raise

    async def _was_delivered(self, signal: CommandAnnotation) -> bool:
        state = (await persistently(self._read, tries=_TRIES)).state
        return state is not None and offers.seen(state, signal.id)

    async def _wait_for_answer(self, signal_id: str) -> InstanceReading:
        """The first reading that has the answer, or that shows that none will come."""
        if instance := await persistently(self._live):
            with contextlib.suppress(MissingError):
                async with contextlib.aclosing(watching.readings(self._session, instance, read_state)) as readings:
                    async for reading, trouble in readings:
                        if not trouble and not (reading.state and answers.is_awaited(reading.state, signal_id)):
                            return reading
        return await persistently(self._read)


@contextlib.asynccontextmanager
async def _until(deadline: float | None, complaint: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(deadline):
            yield
    except TimeoutError:
        raise TimeoutError(complaint) from None


def _answer_in(reading: InstanceReading, signal_id: str) -> Any:
    if reading.state is None:
        raise descriptions.unreadable(reading, "the signal was delivered, but its answer")
    answer = answers.find(reading.state, signal_id)
    if answer and answer.output:
        return descriptions.exact(answer.output.value)
    if answer and answer.too_large:
        raise NoAnswerError(f"the output of {answer.task} is over {limits.show(limits.ANSWER)}, an answer's limit")
    descriptions.check_not_failed(reading)
    if reading.finished or reading.deleted:
        raise NoAnswerError(f"{reading.name} has ended without answering the signal")
    raise NoAnswerError(f"{reading.name} has no answer to the signal; it keeps the last {limits.KEPT_ANSWERS}")


def _json(what: str, value: Any) -> bytes:
    try:
        return bytes(payloads.encode(value))
    except ValueError as error:
        raise ValueError(f"the {what} cannot be sent: {error}") from None


def _signal(name: str, payload: Any, id: str | None, options: dict[str, str | None]) -> CommandAnnotation:
    fields = {"name": name, "payload": codec.loads(_json("payload", payload))}
    fields |= {field: value for field, value in options.items() if value is not None}
    return steering.signal(fields, id and names.label(id))


def _spec(definition: str, input: Any, version: str | None, business_key: str | None) -> Object:
    text = _json("input", {} if input is None else input).decode()
    spec = {"definition": definition, "inputJSON": text, "version": version, "businessKey": business_key}
    try:
        # Admission checks the rest. This could be too large to reach it.
        check_input(codec.loads(text))
    except ValueError as error:
        raise RejectedError(f"the input {error}") from None
    return {field: value for field, value in spec.items() if value is not None}


class AsyncClient:
    """Connects on first use, with the kubeconfig or else the pod's ServiceAccount. It belongs to one event loop."""

    def __init__(self, *, namespace: str | None = None, context: str | None = None) -> None:
        self._namespace = namespace
        self._context = context
        self._session: ClusterSession | None = None
        self._closed = False
        self._connecting = asyncio.Lock()
        self._closers = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._closed = True
        await self._closers.aclose()

    async def start(
        self,
        definition: str,
        input: Any = None,
        *,
        id: str | None = None,
        version: str | None = None,
        business_key: str | None = None,
    ) -> AsyncRun:
        """Starts a run, or returns the one that has this id. Raises IdConflictError if that has another input."""
        spec = _spec(definition, input, version, business_key)
        with public_errors():
            run, _ = await self._start(spec, id, {})
        return run

    async def signal_with_start(
        self,
        definition: str,
        input: Any = None,
        *,
        id: str,
        signal: str,
        payload: Any = None,
        correlation: str | None = None,
        payload_version: str | None = None,
        signal_id: str | None = None,
        version: str | None = None,
        business_key: str | None = None,
        timeout: float = 30,
    ) -> AsyncRun:
        """Signals the run that has this id. If there is none, one write starts it with the signal."""
        spec = _spec(definition, input, version, business_key)
        command = _signal(signal, payload, signal_id, {"correlation": correlation, "payloadVersion": payload_version})
        with public_errors():
            run, created = await self._start(spec, id, {command.key: command.value})
            if created:
                await steering.await_receipt(run._session, run._instance, command, timeout)
            else:
                await run._send_unless_delivered(command, timeout)
        return run

    async def get(self, id: str) -> AsyncRun:
        """The run with this id or name, live or archived. Raises NotFoundError."""
        name = ids.name_for(id)
        with public_errors():
            session = await self._connected()
            instance = await persistently(lambda: _find(session, name), tries=_TRIES)
        if instance is None:
            raise NotFoundError(f"there is no run {id!r} in namespace {session.namespace}")
        return AsyncRun(session, instance)

    async def list(
        self, *, definition: str | None = None, phase: str | None = None, business_key: str | None = None
    ) -> builtins.list[AsyncRun]:
        """The runs that are on the cluster, oldest first."""
        if phase not in (None, *get_args(Phase)):
            raise ValueError(f"phase must be one of {', '.join(get_args(Phase))}, and not {phase!r}")
        wanted = {"spec.definition": definition, "spec.businessKey": business_key}
        fields = ",".join(f"{field}={_escaped(value)}" for field, value in wanted.items() if value is not None)
        with public_errors():
            session = await self._connected()
            found = await persistently(lambda: session.list(INSTANCES, fields=fields), tries=_TRIES)
        # A selector on the phase would miss the Pending runs that have no status yet.
        return [AsyncRun(session, instance) for instance in found if phase in (None, phase_of(instance))]

    async def complete(self, token: str, result: Any = None, *, timeout: float = 30) -> None:
        """Gives a deferred step its result, and returns once that is committed. `token` is the handler's task.token."""
        await self._send_completion(token, timeout, result=codec.loads(_json("result", result)))

    async def fail(
        self, token: str, message: str, *, type: str = "", status: int = 500, data: Any = None, timeout: float = 30
    ) -> None:
        """Fails a deferred step, as its handler could have by raising Fail."""
        error = {"message": message, "type": type, "status": status, "data": data}
        await self._send_completion(token, timeout, error=codec.loads(_json("error", error)))

    async def _send_completion(self, token: str, timeout: float, **outcome: Any) -> None:
        namespace, name = task_tokens.instance_of(token)
        with public_errors():
            session = await self._connected()
            instance = await persistently(lambda: session.find(INSTANCES, name, namespace), tries=_TRIES)
            await steering.send(session, instance, steering.completion(token, **outcome), timeout)

    async def _connected(self) -> ClusterSession:
        async with self._connecting:
            if self._closed:
                raise ClientError("the client is closed; make a new one")
            if self._session is None:
                self._session = await self._closers.enter_async_context(connect(self._context, self._namespace))
            return self._session

    async def _start(self, spec: Object, id: str | None, annotations: dict[str, str]) -> tuple[AsyncRun, bool]:
        """The run, and whether this call is known to have created it."""
        session = await self._connected()
        name = ids.new_name(spec["definition"]) if id is None else ids.name_for(id)

        async def find_or_create() -> tuple[Object, bool]:
            # A new name cannot be in the archive, so a start without an id works while the store is down.
            found = await (session.api.get(INSTANCES, session.namespace, name) if id is None else _find(session, name))
            if found:
                ids.check_same_start(found, spec)
                return found, False
            try:
                return await steering.start(session, session.namespace, spec, name, {}, annotations), True
            except ApiError as error:
                # Another start won the race, and the next try finds its run.
                raise (ApiError(429, str(error)) if error.status == 409 else error) from None

        instance, created = await persistently(find_or_create, tries=_TRIES)
        return AsyncRun(session, instance), created


async def _find(session: ClusterSession, name: str) -> Object | None:
    """A run is archived before it goes, so looking in this order cannot miss it."""
    if live := await session.api.get(INSTANCES, session.namespace, name):
        return live
    deleted = await archived.find_deleted(session, name, session.namespace)
    return deleted.obj if deleted and deleted.name == name else None


def _escaped(value: str) -> str:
    """For a field selector."""
    return re.sub(r"[\\,=]", r"\\\g<0>", value)
