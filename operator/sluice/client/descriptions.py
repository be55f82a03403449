"""What a program is told of a run: where it stands, and how it ended."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from sluice.client.errors import ClientError, HiddenError, RunCancelledError, RunFailedError, UnavailableError
from sluice.console.reading import InstanceReading
from sluice.engine import views
from sluice.kube.objects import message_of
from sluice.values import codec
from sluice.worker import payloads


@dataclass(frozen=True, kw_only=True)
class Wait:
    id: str
    task: str
    # Such as Signal, Timer or Review.
    reason: str
    since: datetime
    until: datetime | None = None
    # For a Signal wait: the name that it would take.
    signal: str | None = None
    message: str | None = None
    # What the workflow asks of a person.
    prompt: str | None = None


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str
    definition: str
    phase: str
    # From 1. Each `sluice:continue` begins the next.
    round: int = 1
    waits: list[Wait]
    # The value that flows from task to task, and CNCF's $context.
    data: Any
    context: Any
    # Why `data` and `context` could not be read, or "".
    hidden: str
    # The instance is gone, and this is from the archive.
    deleted: bool
    # By task name, the latest checkpoint of each step that has not completed.
    progress: dict[str, Any] = field(default_factory=dict)


def exact(value: Any) -> Any:
    """A copy in which each number with a fraction or an exponent is a Decimal."""
    return payloads.decode(msgspec.Raw(codec.encode(value)))


def describe(reading: InstanceReading) -> Description:
    state = reading.state
    data, context = (views.present_data(state), state.context) if state else (None, None)
    return Description(
        name=reading.name,
        definition=reading.obj["spec"]["definition"],
        phase=reading.phase,
        waits=msgspec.convert(reading.status.get("waiting", []), list[Wait]),
        round=reading.round,
        data=data and exact(data.value),
        context=context and exact(context.value),
        hidden=reading.hidden,
        deleted=reading.deleted,
        progress={one["task"]: exact(one["checkpoint"]) for one in views.progress(state)} if state else {},
    )


def unreadable(reading: InstanceReading, what: str) -> ClientError:
    """For a reading that has no state."""
    return (UnavailableError if reading.unavailable else HiddenError)(f"{what} cannot be read. {reading.hidden}")


def output_of(reading: InstanceReading) -> Any:
    """Of a run that has ended."""
    check_not_failed(reading)
    if reading.state is None and "outputOmitted" in reading.status:
        raise unreadable(reading, f"{reading.name} has completed, but its output")
    if reading.state:
        return reading.state.output and exact(reading.state.output.value)
    return exact(reading.record()["output"])


def check_not_failed(reading: InstanceReading) -> None:
    if reading.phase not in ("Failed", "Cancelled"):
        return
    kind = RunCancelledError if reading.phase == "Cancelled" else RunFailedError
    # The error in status is shortened, and redacted if the run is classified.
    if failure := reading.state and reading.state.failure:
        data = exact(codec.loads(failure.data)) if failure.data else None
        raise kind(reading.name, views.error_message(failure), failure.type, failure.status, failure.task or None, data)
    error = reading.status.get("error", {})
    message = error.get("message") or message_of(reading.obj)
    raise kind(reading.name, message, error.get("type", ""), error.get("status", 500), error.get("task"))
