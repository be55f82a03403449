"""Starts and steers instances. A command is an annotation, and its answer is a receipt in status."""

import asyncio
import contextlib
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from sluice.api import commands, completions, names
from sluice.console.errors import ConsoleError, RefusedCommandError, UnansweredError
from sluice.console.reading import InstanceReading, read_state
from sluice.console.session import ClusterSession
from sluice.console.watching import follow
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import DEFINITIONS, INSTANCES, ApiError
from sluice.kube.objects import Object, annotations_of, key_of, label_of, message_of, phase_of
from sluice.telemetry import tracing
from sluice.values import codec


class CommandAnnotation(NamedTuple):
    key: str
    value: str
    # The id that the command's receipt will have.
    id: str


def signal(fields: Mapping[str, Any], id: str | None = None) -> CommandAnnotation:
    """Without `id`, the id among the fields is used, so that an event that is sent twice is delivered once."""
    if not id:
        id = names.label(codec.as_text(fields["id"])) if "id" in fields else secrets.token_hex(8)
    sent = {name: value for name, value in fields.items() if name != "id" or "specversion" in fields}
    return CommandAnnotation(commands.SIGNAL + id, codec.dumps(sent), id)


def review(wait: str, action: str, note: str = "", **result: Any) -> CommandAnnotation:
    return CommandAnnotation(commands.REVIEW + wait, codec.dumps({"action": action, **result, "note": note}), wait)


def completion(token: str, **outcome: Any) -> CommandAnnotation:
    """`outcome` is `result` or `error`. The same completion has the same id, so that sending it again is safe."""
    text = codec.dumps({"token": token, **outcome})
    return CommandAnnotation(commands.COMPLETION + completions.id_of(text), text, completions.id_of(text))


def wake(wait: str, at: str = "now") -> CommandAnnotation:
    return CommandAnnotation(commands.TIMER + wait, at, wait)


def cancel(reason: str) -> CommandAnnotation:
    return CommandAnnotation(commands.CANCEL, reason, "cancel")


def retry(revision: str | None = None, start: str | None = None, note: str = "") -> CommandAnnotation:
    token = secrets.token_hex(8)
    options = {name: value for name, value in (("revision", revision), ("from", start), ("note", note)) if value}
    return CommandAnnotation(commands.RETRY, codec.dumps({"token": token, **options}) if options else token, token)


def only_wait(instance: Object, what: str, *reasons: str) -> str:
    """The id of the instance's only wait with one of these reasons. Raises ConsoleError if there is not just one."""
    name = key_of(instance)[1]
    ids = [str(wait["id"]) for wait in instance.get("status", {}).get("waiting", ()) if wait["reason"] in reasons]
    if not ids:
        raise ConsoleError(f"{name} has no pending {what}: it is {phase_of(instance)}; see `sluice get {name}`")
    if len(ids) > 1:
        raise ConsoleError(f"{name} has several pending {what}s; choose one with --id: {', '.join(ids)}")
    return ids[0]


async def _patch(session: ClusterSession, instance: Object, annotations: Object, spec: Object) -> Object:
    """The patch holds the uid, so that it cannot reach a later instance of the same name."""
    metadata = {"uid": instance["metadata"]["uid"], "annotations": annotations}
    return await session.api.patch(INSTANCES, *key_of(instance), {"metadata": metadata, "spec": spec})


async def send(session: ClusterSession, instance: Object, command: CommandAnnotation, timeout: float) -> Object:
    """Returns the instance once the operator has accepted the command. Raises ConsoleError if it is rejected."""
    try:
        commands.parse(command.key, command.value)
    except ValueError as error:
        raise RefusedCommandError(f"the {commands.kind_of(command.key)} is not valid: {error}") from None
    sent = await _patch(session, instance, {command.key: command.value}, {})
    return await await_receipt(session, sent, command, timeout)


async def await_receipt(session: ClusterSession, sent: Object, command: CommandAnnotation, timeout: float) -> Object:
    """The rest of `send`. `sent` is the instance as the write that put the command on it returned it."""
    kind, latest = commands.kind_of(command.key), sent
    stamp = annotations_of(sent).get(commands.sender_key(command.key), "")
    earlier, sender = sent.get("status", {}).get("commands", []), stamp.partition(" ")[2]
    # The operator removes a command's annotation once it has committed the command.
    try:
        async with asyncio.timeout(timeout), contextlib.aclosing(follow(session, sent)) as stream:
            async for change in stream:
                latest = change.obj or latest
                annotations = annotations_of(latest)
                if command.key not in annotations or annotations.get(commands.sender_key(command.key), "") != stamp:
                    break
    except TimeoutError:
        raise UnansweredError(
            f"the {kind} was sent, and is still unanswered after {timeout:g}s ({message_of(latest)}); "
            "it stays on the instance, and takes effect when the operator gets to it"
        ) from None
    receipts = [found for found in latest.get("status", {}).get("commands", ()) if found not in earlier]
    # An empty rejection means that the command was accepted.
    rejections = [
        found.get("reason", "")
        for found in receipts
        if found["kind"] == kind and found["id"] in (command.id, kind) and found.get("sender", "") == sender
    ]
    # Status shows only the last few receipts, and the state keeps more.
    if not rejections and receipts and (state := (await read_state(session, latest)).state):
        rejections = [r.rejected for r in state.receipts if (r.kind, r.id, r.sender) == (kind, command.id, sender)]
    if not rejections:
        raise ConsoleError(f"the {kind} has no receipt: another may have replaced it; see `sluice get`")
    if rejections[-1]:
        raise RefusedCommandError(f"the {kind} was rejected: {rejections[-1]}")
    return latest


async def suspend(session: ClusterSession, instance: Object, suspended: bool) -> Object:
    if suspended and phase_of(instance) in FINISHED_PHASES:
        raise ConsoleError(f"{key_of(instance)[1]} is {phase_of(instance)}, so there is nothing to suspend")
    return await _patch(session, instance, {}, {"suspend": suspended})


async def start(
    session: ClusterSession,
    namespace: str,
    spec: Object,
    name: str | None,
    labels: Mapping[str, str],
    annotations: Mapping[str, str] | None = None,
) -> Object:
    """Creates an instance. A definition that does not exist is refused, since the instance would wait for ever."""
    try:
        definition = await session.find(DEFINITIONS, spec["definition"], namespace)
        # The instance must be in its definition's shard, since no other installation would run it.
        if shard := label_of(definition, names.SHARD):
            labels = {names.SHARD: shard, **labels}
    except ApiError as error:
        if error.status != 403:
            raise
    naming = {"name": name} if name else {"generateName": spec["definition"][:56].rstrip("-.") + "-"}
    metadata = {**naming, "namespace": namespace, "labels": dict(labels)}
    attributes = {"sluice.namespace": namespace, "sluice.definition": spec["definition"]}
    with tracing.span(f"start {spec['definition']}", "producer", tracing.ambient(), attributes) as span:
        traced = {names.TRACEPARENT: span.traceparent} if span.traceparent else {}
        if annotations or traced:
            metadata["annotations"] = {**traced, **(annotations or {})}
        return await session.api.create(INSTANCES, {"metadata": metadata, "spec": spec})


def spec_like(reading: InstanceReading, changes: Object) -> Object:
    """A copy of the run's spec with the changes applied, and without `suspend`."""
    instance, state = reading.obj, reading.state
    dropped = ("suspend", "input") if "inputJSON" in changes else ("suspend",)
    spec = {field: value for field, value in instance["spec"].items() if field not in dropped}
    if names.INPUT_PACK in annotations_of(instance) and "inputJSON" not in changes:
        if state is None or state.must_redact:
            raise ConsoleError("that instance's input is in a Secret, and a spec would expose it; give an input")
        spec["inputJSON"] = codec.dumps(state.input.value)
    given_again = {entry["name"] for entry in changes.get("artifacts", ())}
    if lacking := [entry["name"] for entry in spec.get("artifacts", ()) if entry["name"] not in given_again]:
        raise ConsoleError(f'that run was given "{lacking[0]}"; give it again, with sluice start --like and --artifact')
    return spec | changes
