"""Applies inputs to the state, before the tree is polled. Every command leaves a receipt.

The functions that apply a command return why it was rejected, or None.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from sluice.engine import decisions, deferral, permits, recording
from sluice.engine.bodies.invoke import Invoke, call_id
from sluice.engine.bodies.subscribe import Subscribe
from sluice.engine.boxes import Box
from sluice.engine.frames import Checkpoint, Failure, Frame, Wait, WaitReason
from sluice.engine.inputs import (
    BroadcastSignal,
    Cancelled,
    Checkpointed,
    Completed,
    Delayed,
    Delivered,
    Denied,
    Granted,
    Held,
    Input,
    Limited,
    Refused,
    Reported,
    Retried,
    Reviewed,
    Signalled,
    Suspension,
    TimerMoved,
)
from sluice.engine.program import Program, Run
from sluice.engine.sagas import redoing
from sluice.engine.signals import answers, offers, targeted
from sluice.engine.state import Signal, State
from sluice.values import limits
from sluice.values.sizes import clip

_REMEMBERED_TOKENS = 32


def apply_all(run: Run, inputs: Iterable[Input]) -> None:
    # A wide loop's reports come by the dozen, and move no frame, so they share one walk of the tree.
    frame_of: dict[str, Frame] = {}
    for input in inputs:
        if isinstance(input, Reported | Delayed | Delivered):
            frame_of = frame_of or _frames_by_call(run.state)
            if frame := frame_of.get(input.call):
                _route_to_attempt(run, frame, input)
        else:
            frame_of = {}
            _apply(run, input)


def _frames_by_call(state: State) -> dict[str, Frame]:
    return {
        call_id(frame, attempt): frame for frame in state.frames() if frame.work for attempt in frame.work.open_attempts
    }


def _apply(run: Run, input: Input) -> None:
    match input:
        case Checkpointed():
            _keep_checkpoint(run, input)
        case Granted():
            permits.grant(run.state, input.key)
        case Denied():
            permits.deny(run, input)
        case Limited():
            permits.set_limits(run, input)
        case Suspension():
            run.state.suspended = input.suspended
        case Held():
            run.state.hold = Wait(input.id, "Review", run.now, message=input.message)
        case Signalled(signal=signal):
            rejection = _accept_signal(run, signal)
            # A signal that names a wait gets its receipt when that wait has been polled.
            if rejection or not signal.wait:
                run.receipt("signal", signal.id, signal.sender, rejection)
        case BroadcastSignal():
            offers.present(run, input)
        case TimerMoved():
            run.receipt("timer", input.wait, input.sender, _move_timer(run, input))
        case Reviewed():
            note = clip(f"{input.action}: {input.note}", 300) if input.note else input.action
            run.receipt("review", input.wait, input.sender, _review(run, input), note)
        case Completed():
            run.receipt("completion", input.id, input.sender, deferral.complete(run, input))
        case Cancelled():
            run.receipt("cancel", "cancel", input.sender, _cancel(run, input), clip(input.reason, 300))
        case Retried():
            run.receipt("retry", clip(input.token, 63), input.sender, _retry(run, input), clip(input.note, 300))
        case Refused():
            run.receipt(input.kind, input.id, input.sender, input.reason)


def _route_to_attempt(run: Run, frame: Frame, input: Reported | Delayed | Delivered) -> None:
    """A report on an attempt that nothing awaits is a repeat, or too late, and changes nothing."""
    work, body = frame.work, run.program.tasks[frame.node].body
    assert isinstance(body, Invoke) and work is not None
    attempt = next((attempt for attempt in work.open_attempts if call_id(frame, attempt) == input.call), None)
    if attempt is None:
        return
    if isinstance(input, Reported):
        body.receive(run, frame, attempt, input.report)
    elif isinstance(input, Delivered):
        assert isinstance(body, Subscribe)
        body.deliver(run, frame, attempt, input)
    elif attempt is work.in_flight and not attempt.deferred:
        _delay(run, frame, input)


def _keep_checkpoint(run: Run, input: Checkpointed) -> None:
    """Only the step's latest attempt may save one, also when its report has been applied first."""
    for frame in run.state.frames():
        if frame.work and frame.result is None and input.call == f"{frame.key}-{frame.work.attempts}":
            frame.work.checkpoint = Checkpoint(run.program.tasks[frame.node].name, Box(input.value))


def _delay(run: Run, frame: Frame, input: Delayed) -> None:
    if input.reason is None:
        if run.state.recording and (work := frame.work) and work.in_flight:
            work.in_flight = replace(work.in_flight, held=recording.time_held(frame, work.in_flight, run.now))
        frame.wait = None
        return
    wait = frame.wait or run.wait(frame, input.reason)
    frame.wait = replace(wait, reason=input.reason, message=input.message, child=input.child)


def _accept_signal(run: Run, signal: Signal) -> str | None:
    state = run.state
    if offers.seen(state, signal.id) or any(other.id == signal.id for other in state.inbox):
        return "a signal with this id was already delivered"
    if state.ending:
        return f"the instance has already {_past_participle(state.ending)}"
    if run.program.screen and (reason := run.program.screen(signal)):
        return reason
    if reason := answers.objection(run.program, signal):
        return reason
    if signal.wait:
        if reason := targeted.objection(run, signal):
            return reason
    elif len(state.inbox) >= limits.UNCONSUMED_SIGNALS:
        return f"the instance already holds {limits.UNCONSUMED_SIGNALS} signals that no step has consumed"
    else:
        offers.remember(state, signal.id)
    state.inbox.append(signal)
    return None


def _past_participle(ending: str) -> str:
    return "been cancelled" if ending == "cancelled" else ending


def _find_wait(run: Run, id: str, what: str, *reasons: WaitReason) -> Frame | str:
    """The frame with that wait, or else a rejection that lists the pending waits."""
    candidates = {frame.wait.id: frame for frame in run.state.frames() if frame.wait and frame.wait.reason in reasons}
    others = f" (pending: {', '.join([*candidates][:8])})" if candidates else ""
    return candidates.get(id) or f'no {what} "{id}" is pending{others}'


def _move_timer(run: Run, input: TimerMoved) -> str | None:
    frame = _find_wait(run, input.wait, "timer", "Timer", "Backoff")
    if isinstance(frame, str):
        return frame
    assert frame.wait is not None
    # A skipped timer ends when the command was accepted, so that it beats a deadline that has passed since.
    accepted = run.now if input.at is None else min(input.at, run.now)
    frame.wait = replace(frame.wait, until=accepted if input.to is None else input.to)
    decisions.note_command(run, "timer", input.sender, frame=frame)
    return None


def _review(run: Run, input: Reviewed) -> str | None:
    state = run.state
    if state.hold and state.hold.id == input.wait and state.root:
        if input.action == "succeed":
            return "this review is of the whole instance: use retry to let it run, or fail"
        state.hold = None
        decisions.note_command(run, "review", input.sender, input.note, action=input.action)
        if input.action == "fail":
            run.fail(state.root, Failure("runtime", "A review failed the instance", input.note, decided=True))
        return None
    frame = _find_wait(run, input.wait, "review", "Review")
    if isinstance(frame, str):
        return frame
    if rejection := run.program.tasks[frame.node].body.review(run, frame, input):
        return rejection
    decisions.note_command(run, "review", input.sender, input.note, frame, action=input.action)
    return None


def _cancel(run: Run, input: Cancelled) -> str | None:
    state = run.state
    if state.ending or not state.root:
        return f"the instance has already {_past_participle(state.ending or 'completed')}"
    state.hold = None
    run.fail(
        state.root,
        Failure("cancelled", "Cancelled", clip(input.reason, 1000), status=499, decided=True, public=input.public),
    )
    decisions.note_command(run, "cancel", input.sender, input.reason)
    return None


def bar_to_retry(program: Program, state: State, input: Retried, now: int) -> str:
    """Why the retry would be rejected, or "" if it would be accepted."""
    root = state.root
    if input.token in state.retry_tokens:
        return "this token was already used: a retry needs a new one"
    if root is None or not (state.ending == "failed" or (state.ending == "cancelled" and input.even_if_cancelled)):
        return "only a failed instance can be retried"
    if program.hard_deadline and root.deadline is not None and root.deadline <= now:
        return "the workflow's total deadline has passed, and a retry never extends it"
    return input.refusal or redoing.bar_to_retry(state)


def _retry(run: Run, input: Retried) -> str | None:
    state, obstacle = run.state, bar_to_retry(run.program, run.state, input, run.now)
    # Remembered even if it is rejected, so that a token left in Git cannot fire at some later failure.
    if input.token not in state.retry_tokens:
        state.retry_tokens = [*state.retry_tokens, input.token][-_REMEMBERED_TOKENS:]
    if obstacle or state.root is None:
        return obstacle
    state.ending = state.ended = state.failure = state.output = None
    state.readmitting = True
    redoing.go_back(run.program, state)
    run.revive(state.root)
    decisions.note_command(run, "retry", input.sender, input.note)
    return None
