"""Adds to the buffer of a run's whole record. A driver with a store begins the record, and empties the buffer.

Call these only where `state.recording` is set.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from sluice.engine.boxes import Box
from sluice.engine.entries import AttemptEntry, CommandEntry, Entry, StepEntry
from sluice.engine.frames import Attempt, Failure, Frame
from sluice.engine.history import FinishedStep
from sluice.engine.inputs import BroadcastSignal, Cancelled, Completed, Input, Outcome, Retried, Reviewed, Signalled
from sluice.engine.program import Run, Task
from sluice.engine.state import BufferedEntry, Receipt, State

# About what an entry takes without its values.
_ENTRY_BYTES = 150


def add(state: State, entry: Entry, input: Box | None = None, output: Box | None = None) -> None:
    """Adds an entry of the present round."""
    append(state, replace(entry, round=state.round.number) if state.round else entry, input, output)


def append(state: State, entry: Entry, input: Box | None, output: Box | None) -> None:
    """Adds an entry that names its own round."""
    recording = state.recording
    assert recording is not None
    last = recording.buffer[-1] if recording.buffer else None
    earlier = [box.value for box in (last.input, last.output) if box] if last else []
    recording.size += _ENTRY_BYTES + sum(_added_size(state, box.value, earlier) for box in (input, output) if box)
    recording.buffer.append(BufferedEntry(entry, input, output))


def _added_size(state: State, value: Any, earlier: list[Any]) -> int:
    """A large member that the entry before also has, as of a context, is stored only once."""
    size = state.scale.weigh(value, remember=False)[0]
    if size <= _ENTRY_BYTES or not isinstance(value, dict):
        return size
    known = {id(member) for other in earlier if isinstance(other, dict) for member in other.values()}
    return size - sum(state.scale.size(member) for member in value.values() if id(member) in known)


def note_step(state: State, step: FinishedStep) -> None:
    task, frame = step.task, step.frame
    if not task.kind:
        return
    entry = StepEntry(
        at=step.ended,
        started=frame.started,
        status=step.status,
        attempts=frame.work.attempts if frame.work else 0,
        late=step.late,
        cached=dict(frame.cached) if frame.cached else None,
        **_place(state, task, frame),
        **_error(step.failure),
    )
    # A task that only groups others has their values, so it keeps just an input that it made itself.
    input = _request(task, frame) or frame.input or (None if task.body.groups else frame.data)
    add(state, entry, input, None if task.body.groups else step.result)


def time_held(frame: Frame, attempt: Attempt, now: int) -> int:
    wait = frame.wait if frame.work and attempt is frame.work.in_flight else None
    return attempt.held + (now - wait.since if wait and not wait.is_for_work else 0)


def note_attempt(run: Run, frame: Frame, attempt: Attempt, outcome: Outcome, failure: Failure | None) -> None:
    task = run.program.tasks[frame.node]
    entry = AttemptEntry(
        at=run.now,
        started=attempt.began,
        number=attempt.number,
        outcome=outcome.value,
        held=time_held(frame, attempt, run.now),
        **_place(run.state, task, frame),
        **_error(failure),
    )
    # A step that is stopped never ends, so only its attempt can say what it was given.
    add(run.state, entry, None if outcome is Outcome.SUCCEEDED else _request(task, frame))


def note_command(state: State, receipt: Receipt, inputs: Iterable[Input]) -> None:
    """A receipt shortens or leaves out what its sender said, so that is taken from the input that it answers."""
    entry = CommandEntry(at=receipt.at, kind=receipt.kind, id=receipt.id, sender=receipt.sender)
    entry = replace(entry, rejected=receipt.rejected)
    for input in inputs:
        match receipt.kind, input:
            case "signal", Signalled(signal=signal) | BroadcastSignal(signal=signal) if signal.id == receipt.id:
                # A rejected event can be classified above the run.
                if receipt.rejected and isinstance(input, BroadcastSignal):
                    break
                return add(state, replace(entry, action=signal.name, note=signal.note), signal.payload)
            case "review", Reviewed() if input.wait == receipt.id:
                result = Box(input.result) if input.action == "succeed" else None
                return add(state, replace(entry, action=input.action, note=input.note), result)
            case "completion", Completed() if input.id == receipt.id:
                return add(state, replace(entry, action="fail" if input.report.failure else "succeed"))
            case "cancel", Cancelled() if input.sender == receipt.sender:
                return add(state, replace(entry, note=input.reason))
            case "retry", Retried():
                return add(state, replace(entry, id=input.token, note=input.note))
    return add(state, entry)


def _request(task: Task, frame: Frame) -> Box | None:
    return Box(task.body.shown(frame.work.request.value)) if frame.work and frame.work.request else None


def _place(state: State, task: Task, frame: Frame) -> dict[str, Any]:
    items = _items_down_to(frame, state.root) if state.root else None
    return {"task": task.name, "node": task.id, "key": frame.key, "items": items or ()}


def _items_down_to(wanted: Frame, frame: Frame) -> tuple[int, ...] | None:
    own = () if frame.item is None else (frame.item,)
    if frame is wanted:
        return own
    for child in frame.below():
        if (items := _items_down_to(wanted, child)) is not None:
            return own + items
    return None


def _error(failure: Failure | None) -> dict[str, Any]:
    if failure is None:
        return {}
    return {"error": failure.message, "error_type": failure.type or failure.kind, "evidence": failure.evidence}
