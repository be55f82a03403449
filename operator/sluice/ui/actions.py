"""What the page's forms do. Their JSON fields come as text, so that numbers stay exact."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from sluice.api.proposal import DECISION
from sluice.api.runs import given_input
from sluice.console import steering
from sluice.console.errors import ConsoleError, UnansweredError
from sluice.console.programs import find_run, read
from sluice.console.session import ClusterSession, checked_name
from sluice.console.watching import follow
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import INSTANCES, PROPOSALS, Resource
from sluice.kube.objects import Object, key_of, phase_of
from sluice.ui.questions import SIGNAL_FIELDS, OpenWait, check, input_schema, is_plain, open_wait
from sluice.values import codec

_TIMEOUT_SECONDS = 30


class StartForm(Struct, rename="camel", forbid_unknown_fields=True):
    definition: str
    input: str = ""
    name: str = ""
    version: str = ""
    business_key: str = ""
    # The run whose spec is copied.
    like: str = ""


class SteerForm(Struct, rename="camel", forbid_unknown_fields=True):
    # The uid of the instance that the user was looking at.
    uid: str
    verb: Literal["signal", "review", "wake", "cancel", "retry", "suspend", "resume"]
    wait: str = ""
    # Which of the events that the wait would take is sent.
    choice: int = 0
    name: str = ""
    correlation: str = ""
    payload_version: str = ""
    value: str = ""
    action: str = ""
    note: str = ""
    revision: str = ""
    start: str = ""


class DecisionForm(Struct, forbid_unknown_fields=True):
    uid: str
    approve: bool
    reason: str = ""


def _json(what: str, text: str) -> Any:
    try:
        return codec.loads(text) if text.strip() else None
    except ValueError as error:
        raise ConsoleError(f"the {what} is not valid JSON: {error}") from None


def check_uid(obj: Object, uid: str) -> Object:
    if obj["metadata"]["uid"] != uid:
        raise ConsoleError(f"{key_of(obj)[1]} was replaced by another of the same name; reload the page")
    return obj


async def start(session: ClusterSession, namespace: str, form: StartForm) -> Object:
    input = form.input.strip() and codec.dumps(_json("input", form.input))
    fields = {"definition": checked_name(form.definition, "definition"), "inputJSON": input, "version": form.version}
    spec = {name: value for name, value in (fields | {"businessKey": form.business_key}).items() if value}
    if form.like:
        spec = steering.spec_like(await find_run(session, form.like, namespace), spec)
    given = given_input(spec.get("input"), spec.get("inputJSON"))
    await check("input", await input_schema(session, namespace, spec), given)
    instance = await steering.start(session, namespace, spec, form.name and checked_name(form.name), {})
    return {"name": instance["metadata"]["name"]}


def _command(form: SteerForm) -> steering.CommandAnnotation:
    match form.verb:
        case "signal":
            fields = {"name": form.name, "correlation": form.correlation, "payloadVersion": form.payload_version}
            return steering.signal(fields | {"note": form.note, "payload": _json("payload", form.value)})
        case "cancel":
            return steering.cancel(form.note or "by request")
        case _:
            return steering.retry(form.revision, form.start, form.note)


async def _answer(wait: OpenWait, form: SteerForm) -> steering.CommandAnnotation:
    if form.verb == "wake":
        return steering.wake(form.wait)
    if form.verb == "review" and form.action != "succeed":
        return steering.review(form.wait, form.action, form.note)
    what = "result" if form.verb == "review" else "answer"
    value = _json(what, form.value)
    await check(what, wait.schema, value)
    if form.verb == "review":
        return steering.review(form.wait, form.action, form.note, result=value)
    if form.choice not in wait.events:
        raise ConsoleError("that event has come in the meantime, so nothing was sent")
    event = {"type": form.name, **wait.events[form.choice]}
    attributes = {name: codec.as_text(given) for name, given in event.items() if name != "data"}
    if not is_plain(event):
        required = {"specversion": "1.0", "id": secrets.token_hex(8), "source": "/signals"}
        return steering.signal(required | attributes | {"waitid": form.wait, "data": value})
    fields = {SIGNAL_FIELDS[name]: text for name, text in attributes.items()}
    return steering.signal(fields | {"waitId": form.wait, "note": form.note, "payload": value})


async def steer(session: ClusterSession, instance: Object, form: SteerForm) -> Object:
    """Returns the run's phase once the command has had its effect."""
    check_uid(instance, form.uid)
    if form.verb in ("suspend", "resume"):
        return {"phase": await _suspend(session, instance, form.verb == "suspend")}
    if form.verb in ("review", "wake") or (form.verb == "signal" and form.wait):
        if (wait := open_wait(await read(session, instance), form.wait)) is None:
            raise ConsoleError("this wait has ended, so nothing was sent")
        command = await _answer(wait, form)
    else:
        command = _command(form)
    return {"phase": phase_of(await steering.send(session, instance, command, _TIMEOUT_SECONDS))}


async def _suspend(session: ClusterSession, instance: Object, suspended: bool) -> str:
    sent = await steering.suspend(session, instance, suspended)

    def seen(obj: Object) -> bool:
        observed: int = obj.get("status", {}).get("observedGeneration", 0)
        return bool(observed >= sent["metadata"]["generation"]) or phase_of(obj) in FINISHED_PHASES

    phase = phase_of(await await_effect(session, INSTANCES, sent, seen))
    if suspended and phase in FINISHED_PHASES:
        raise ConsoleError(f"the run was {phase} before it could be suspended")
    return phase


async def await_effect(
    session: ClusterSession, resource: Resource, sent: Object, holds: Callable[[Object], bool]
) -> Object:
    """The first version of the object, from the one that was written on, of which `holds` is true."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS), contextlib.aclosing(follow(session, sent, resource)) as stream:
            async for change in stream:
                if change.obj and holds(change.obj):
                    return change.obj
    raise UnansweredError("it was sent, and the operator has not answered yet")


async def decide(session: ClusterSession, proposal: Object, form: DecisionForm) -> None:
    def decided(obj: Object) -> bool:
        return bool(obj.get("status", {}).get("phase", "Proposed") != "Proposed")

    if decided(check_uid(proposal, form.uid)):
        raise ConsoleError(f"the proposal is {proposal['status']['phase']} already, so nothing was sent")
    wanted, decision = ("Approved", "approve") if form.approve else ("Rejected", f"reject: {form.reason}")
    patch = {"metadata": {"uid": form.uid, "annotations": {DECISION: decision}}}
    sent = await session.api.patch(PROPOSALS, *key_of(proposal), patch)
    status = (await await_effect(session, PROPOSALS, sent, decided))["status"]
    if status["phase"] != wanted:
        raise ConsoleError(f"the proposal is {status['phase']}: {status.get('reason', 'it was decided otherwise')}")
