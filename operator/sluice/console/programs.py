"""Runs together with their programs. Compiling one takes the dialects, which the client does without."""

import asyncio
import contextlib
import weakref
from dataclasses import replace

from sluice.capabilities.archive import format
from sluice.console.archived import find_deleted
from sluice.console.errors import ConsoleError
from sluice.console.gateway import GatewayError
from sluice.console.reading import InstanceReading, only_the_status, read_state
from sluice.console.session import ClusterSession, checked_name
from sluice.dialects.definitions import CheckedSpec, check_definition, check_dump
from sluice.engine.program import Program
from sluice.kube.api import DEFINITIONS, INSTANCES, Api, ApiError
from sluice.kube.objects import Object, key_of, message_of
from sluice.kube.revisions import RevisionError, Revisions

# What each connection has compiled.
_revisions: weakref.WeakKeyDictionary[Api, Revisions] = weakref.WeakKeyDictionary()


async def read(session: ClusterSession, obj: Object) -> InstanceReading:
    reading = await read_state(session, obj)
    if "state" not in reading.status:
        return reading
    namespace = key_of(obj)[0]
    try:
        return replace(reading, program=await _load(session, namespace, reading.status["revision"]))
    except ApiError as error:
        if error.status != 403:
            raise
        return _hidden(reading, f"you may not read ControllerRevisions in namespace {namespace}")
    except RevisionError as error:
        return _hidden(reading, str(error))


async def _load(session: ClusterSession, namespace: str, revision: str) -> Program:
    revisions = _revisions.setdefault(session.api, Revisions(weakref.proxy(session.api)))
    return (await revisions.load(namespace, revision)).program


def with_program(deleted: InstanceReading) -> InstanceReading:
    """Of a run that was read from the store."""
    if not deleted.definition:
        return _hidden(deleted, "its revision was gone when it was archived") if deleted.state else deleted
    try:
        return replace(deleted, program=_program(check_dump(deleted.definition)))
    except ConsoleError as error:
        return _hidden(deleted, str(error))


def _hidden(reading: InstanceReading, cause: str) -> InstanceReading:
    return replace(reading, state=None, hidden=only_the_status(cause))


async def program_of(session: ClusterSession, definition: Object) -> Program:
    """With its outside documents, if they are pinned and the user may read the revision."""
    status = definition.get("status", {})
    if status.get("documents") and status["observedGeneration"] == definition["metadata"]["generation"]:
        with contextlib.suppress(ApiError, RevisionError):
            return await _load(session, key_of(definition)[0], status["revision"])
    return _program(await asyncio.to_thread(check_definition, definition["spec"]))


def _program(verdict: CheckedSpec) -> Program:
    if verdict.definition is None:
        raise ConsoleError(f"the definition is not valid: {verdict.lines(warnings=False)[0]}")
    return verdict.definition.program


async def find_run(session: ClusterSession, name_or_id: str, namespace: str | None = None) -> InstanceReading:
    """The instance of this name, or else a deleted run. Raises ConsoleError if there is neither."""
    try:
        instance = await session.find(INSTANCES, name_or_id, namespace)
    except ConsoleError as missing:
        return await _deleted_or(missing, session, name_or_id, namespace or session.namespace)
    return await read(session, instance)


async def _deleted_or(
    missing: ConsoleError, session: ClusterSession, name_or_id: str, namespace: str
) -> InstanceReading:
    try:
        reading = await find_deleted(session, name_or_id, checked_name(namespace, "namespace"))
    except GatewayError as error:
        raise ConsoleError(f"{missing} (deleted runs were not searched, since {error})") from None
    if reading is None:
        raise missing
    # A run id can lead to a run that is archived and still there.
    live = await session.api.get(INSTANCES, *key_of(reading.obj))
    return await read(session, live) if live and format.run_id_of(live) == reading.run_id else with_program(reading)


async def find_program(
    session: ClusterSession, name: str, *, only_runs: bool
) -> tuple[Program, InstanceReading | None]:
    """The program of the definition with this name, or else of the run."""
    if only_runs:
        reading = await find_run(session, name)
    else:
        try:
            return await program_of(session, await session.find(DEFINITIONS, name)), None
        except ConsoleError as missing:
            live = await session.api.list(INSTANCES, session.namespace, fields={"metadata.name": checked_name(name)})
            reading = await (read(session, live[0]) if live else _deleted_or(missing, session, name, session.namespace))
    if reading.program is None:
        raise ConsoleError(reading.hidden or f"{name} has not started: {message_of(reading.obj)}")
    return reading.program, reading
