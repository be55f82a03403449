"""`sluice signal`, `review`, `complete`, `wake`, `cancel`, `retry`, `suspend` and `resume`."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from sluice.api import commands
from sluice.cli import terminal
from sluice.cli.cluster import Context, Format, Instance, Namespace, Selector, completer, on_cluster
from sluice.cli.following import follow_to_end
from sluice.cli.inputs import json_argument
from sluice.console import steering
from sluice.console.advice import TIMER_REASONS
from sluice.console.errors import ConsoleError
from sluice.console.session import ClusterSession
from sluice.console.steering import CommandAnnotation
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import INSTANCES
from sluice.kube.objects import Object, phase_of
from sluice.values import task_tokens

Timeout = Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long to wait for the operator's answer.")]
WaitId = Annotated[str | None, typer.Option("--id", help="Which one, if several are pending; `sluice get` lists them.")]
Note = Annotated[str, typer.Option(help="Why. It is recorded with your name.")]
Instances = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]...", autocompletion=completer("workflowinstances"))
]
_TIMEOUT_SECONDS = 60


class ReviewChoice(StrEnum):
    RETRY = "retry"
    SUCCEED = "succeed"
    FAIL = "fail"


class RevisionChoice(StrEnum):
    LATEST = "latest"


async def _send(
    session: ClusterSession,
    instance: Object,
    command: CommandAnnotation,
    timeout: float,
    say: Callable[[str], None] = terminal.out,
) -> Object:
    after = await steering.send(session, instance, command, timeout)
    what = " ".join(dict.fromkeys([commands.kind_of(command.key) or "", command.key.partition("/")[2]]))
    say(f"{instance['metadata']['name']}: {what} accepted; now {phase_of(after)}")
    return after


def _send_one(
    name: str,
    command: Callable[[Object], CommandAnnotation],
    timeout: float,
    namespace: str | None,
    context: str | None,
) -> None:
    async def action(session: ClusterSession) -> None:
        instance = await session.find(INSTANCES, name)
        await _send(session, instance, command(instance), timeout)

    on_cluster(action, namespace, context)


def _checked(command: CommandAnnotation) -> CommandAnnotation:
    """Exits with a usage error if the command is malformed, before any connection is made."""
    try:
        commands.parse(command.key, command.value)
    except ValueError as error:
        terminal.stop(terminal.INVALID, f"{commands.kind_of(command.key)}: {error}")
    return command


def signal(
    name: Instance,
    signal: Annotated[
        str, typer.Argument(help="The signal's name, or an event's type. Or a whole signal: JSON|@FILE.")
    ],
    payload: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="The payload, or an event's data.")] = None,
    correlation: Annotated[str | None, typer.Option(help="The correlation, or an event's subject.")] = None,
    payload_version: Annotated[str | None, typer.Option(help="The payload's version.")] = None,
    id: Annotated[str | None, typer.Option(help="A signal is delivered once per id. By default, a new one.")] = None,
    wait_id: Annotated[
        str | None, typer.Option(help="It reaches this wait or is rejected. `sluice get` lists the waits.")
    ] = None,
    note: Note = "",
    timeout: Timeout = _TIMEOUT_SECONDS,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    fields = json_argument("SIGNAL", signal) if signal.startswith(("{", "@")) else {"name": signal}
    if not isinstance(fields, dict):
        terminal.stop(terminal.INVALID, "SIGNAL: must be a name or a JSON object")
    options = {"correlation": correlation, "payloadVersion": payload_version, "note": note or None}
    given = {field: value for field, value in options.items() if value is not None}
    if payload is not None:
        given["payload"] = json_argument("--payload", payload)
    if given and "specversion" in fields:
        terminal.stop(
            terminal.INVALID, "a whole CloudEvent takes no --payload, --correlation, --payload-version or --note"
        )
    if wait_id is not None:
        given["waitid" if "specversion" in fields else "waitId"] = wait_id
    command = _checked(steering.signal(fields | given, id))
    _send_one(name, lambda _: command, timeout, namespace, context)


def review(
    name: Instance,
    action: Annotated[ReviewChoice, typer.Argument(help="Run the step again, say that it worked, or fail it.")],
    result: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="With succeed: the step's result.")] = None,
    note: Note = "",
    id: WaitId = None,
    timeout: Timeout = _TIMEOUT_SECONDS,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    given = {} if result is None else {"result": json_argument("--result", result)}
    _checked(steering.review("any", action, note, **given))

    def command(instance: Object) -> CommandAnnotation:
        return steering.review(id or steering.only_wait(instance, "review", "Review"), action, note, **given)

    _send_one(name, command, timeout, namespace, context)


def complete(
    token: Annotated[str, typer.Argument(help="The handler's task.token. It names the instance and its namespace.")],
    result: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="The step's result.")] = None,
    fail: Annotated[str | None, typer.Option(metavar="MESSAGE", help="Fail the step instead.")] = None,
    type: Annotated[str | None, typer.Option(help="With --fail: the error's type.")] = None,
    status: Annotated[int | None, typer.Option(help="With --fail: the error's status.")] = None,
    data: Annotated[str | None, typer.Option(metavar="JSON|@FILE", help="With --fail: the error's data.")] = None,
    timeout: Timeout = _TIMEOUT_SECONDS,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    try:
        own_namespace, name = task_tokens.instance_of(token)
    except ValueError as error:
        terminal.stop(terminal.INVALID, str(error))
    if namespace not in (None, own_namespace):
        terminal.stop(terminal.INVALID, f"the token is of a run in the namespace {own_namespace}, and not {namespace}")
    details = {"type": type, "status": status, "data": None if data is None else json_argument("--data", data)}
    details = {field: value for field, value in details.items() if value is not None}
    if details and fail is None:
        terminal.stop(terminal.INVALID, "--type, --status and --data go with --fail")
    outcome = {} if result is None else {"result": json_argument("--result", result)}
    if fail is not None:
        outcome["error"] = {"message": fail, **details}
    command = _checked(steering.completion(token, **outcome))
    _send_one(name, lambda _: command, timeout, own_namespace, context)


def wake(
    name: Instance,
    at: Annotated[str, typer.Option(metavar="TIME", help="now, or an RFC 3339 time.")] = "now",
    id: WaitId = None,
    timeout: Timeout = _TIMEOUT_SECONDS,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    _checked(steering.wake("any", at))
    _send_one(
        name,
        lambda obj: steering.wake(id or steering.only_wait(obj, "timer", *TIMER_REASONS), at),
        timeout,
        namespace,
        context,
    )


def retry(
    name: Instance,
    revision: Annotated[RevisionChoice | None, typer.Option(help="Go on with the definition as it is now.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TASK", help="Go back to this task.")] = None,
    note: Note = "",
    wait: Annotated[bool, typer.Option("--wait", "-w", help="Follow it to its end, and print its output.")] = False,
    timeout: Timeout = _TIMEOUT_SECONDS,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    async def action(session: ClusterSession) -> None:
        instance, command = await session.find(INSTANCES, name), steering.retry(revision, start, note)
        after = await _send(session, instance, command, timeout, terminal.err if wait else terminal.out)
        if wait:
            await follow_to_end(session, after, Format.TEXT)

    on_cluster(action, namespace, context)


async def _chosen(session: ClusterSession, names: list[str] | None, selector: str | None) -> list[Object]:
    """The named instances, or else the unfinished ones that match the selector."""

    if names:
        return [await session.find(INSTANCES, name) for name in names]
    found = await session.list(INSTANCES, selector, ",".join(f"status.phase!={phase}" for phase in FINISHED_PHASES))
    if not found:
        terminal.err(f"No unfinished instance in {session.place} matches.")
    return found


def _names_or_selector(names: list[str] | None, selector: str | None) -> None:
    if bool(names) == bool(selector):
        terminal.stop(terminal.INVALID, "give either names or --selector")


def cancel(
    names: Instances = None,
    reason: Annotated[str, typer.Option(help="Why. It becomes the run's error.")] = "by request",
    timeout: Timeout = _TIMEOUT_SECONDS,
    selector: Selector = None,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    _names_or_selector(names, selector)

    async def action(session: ClusterSession) -> None:
        refusals = []
        for instance in await _chosen(session, names, selector):
            try:
                await _send(session, instance, steering.cancel(reason), timeout)
            except ConsoleError as error:
                refusals.append(f"error: {instance['metadata']['name']}: {error}")
        if refusals:
            terminal.stop(terminal.INCOMPLETE, *refusals)

    on_cluster(action, namespace, context)


def suspend(
    names: Instances = None, selector: Selector = None, namespace: Namespace = None, context: Context = None
) -> None:
    _set_suspended(True, names, selector, namespace, context)


def resume(
    names: Instances = None, selector: Selector = None, namespace: Namespace = None, context: Context = None
) -> None:
    _set_suspended(False, names, selector, namespace, context)


def _set_suspended(
    suspended: bool, names: list[str] | None, selector: str | None, namespace: str | None, context: str | None
) -> None:
    _names_or_selector(names, selector)

    async def action(session: ClusterSession) -> None:
        for instance in await _chosen(session, names, selector):
            await steering.suspend(session, instance, suspended)
            terminal.out(f"{instance['metadata']['name']}: {'suspended' if suspended else 'resumed'}")

    on_cluster(action, namespace, context)
