"""What an instance wants done. A driver commits the state first, and performs the effects second."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sluice.engine import spans
from sluice.engine.artifacts import Exchange
from sluice.engine.bodies.invoke import Invoke, call_id
from sluice.engine.caching import NO_CACHE, Caching
from sluice.engine.frames import Attempt, Frame, Recovery, Stopping
from sluice.engine.program import Program
from sluice.engine.state import State
from sluice.values.levels import Level, Sensitivity


class Call(Struct, frozen=True, kw_only=True):
    """One attempt of one step. Each commit builds all of a run's, which a dataclass would make slow."""

    # The step's counter and the attempt: unique within the run.
    id: str
    # The idempotency key, which all attempts of the step share.
    key: str
    step: int
    attempt: int
    # Orders the attempts of a run. A state whose counter is lower was committed before this attempt.
    serial: int
    kind: str
    request: Any
    recovery: Recovery
    task: str
    # The position in each enclosing loop or fork.
    items: tuple[int, ...]
    deadline: int | None
    # The sensitivity of the instance's data, and so of the request.
    sensitivity: Sensitivity
    # What the executor asked to have committed with the attempt.
    ticket: Any = None
    stop: Stopping | None = None
    # True if the attempt's own deadline had passed when it was told to stop.
    overdue: bool = False
    # The reason of the last delay that the executor reported, as committed.
    delay: str | None = None
    # True if the engine has given up on the attempt. It would still take a late result.
    outcome_unknown: bool = False
    # The artifacts that the step takes and gives, if it declares any.
    artifacts: Exchange | None = None
    # What the step asks of the cache, and whether the run and its children are to take nothing from it.
    cache: Caching | None = None
    no_cache: bool = False
    # What an earlier attempt saved, or this one.
    checkpoint: Any = None
    # Names the attempt's span to whatever it calls or starts. Empty if the run is not traced.
    traceparent: str = ""

    @property
    def run_id(self) -> str:
        return self.key.removesuffix(f"-{self.step}")

    @property
    def taint(self) -> Level:
        """For deciding where the request may go. To pass the data on, use `sensitivity`."""
        return self.sensitivity.level

    @property
    def must_redact(self) -> bool:
        return self.sensitivity.must_redact


@dataclass(frozen=True)
class Perform:
    """Begin this attempt."""

    call: Call


@dataclass(frozen=True)
class Stop:
    """Stop this attempt. The executor answers with a report, once it knows how the attempt ended."""

    call: Call


Effect = Perform | Stop


def outstanding(program: Program, state: State, *, deferred: bool = False) -> list[Call]:
    """Every attempt that the state awaits a report on. After a restart, these are the ones to adopt.

    With `deferred`, the attempts that await a completion instead, and so have no executor.
    """
    return _calls(program, state, _attempts(state, deferred=deferred))


def effects_between(program: Program, before: State, after: State) -> list[Effect]:
    stops = {id: attempt.stop for id, _, _, attempt in _attempts(before)}
    changed = [
        (id, frame, items, attempt)
        for id, frame, items, attempt in _attempts(after)
        if id not in stops or stops[id] != attempt.stop
    ]
    return [Stop(call) if call.id in stops else Perform(call) for call in _calls(program, after, changed)]


# An open attempt: its call's id, its frame, that frame's position in each enclosing loop or fork, and itself.
_Open = tuple[str, Frame, tuple[int, ...], Attempt]


def _attempts(state: State, *, deferred: bool = False) -> list[_Open]:
    return [
        (call_id(frame, attempt), frame, items, attempt)
        for frame, items in (_working(state.root, (), []) if state.root else ())
        if frame.work
        for attempt in frame.work.open_attempts
        if attempt.deferred == deferred
    ]


def _calls(program: Program, state: State, attempts: list[_Open]) -> list[Call]:
    calls, sensitivity, no_cache = [], state.sensitivity, NO_CACHE.is_set(state)
    for id, frame, items, attempt in attempts:
        work, task = frame.work, program.tasks[frame.node]
        assert work and work.request and isinstance(task.body, Invoke)
        call = Call(
            id=id,
            key=f"{state.identity.run_id}-{frame.key}",
            step=frame.key,
            attempt=attempt.number,
            serial=attempt.serial,
            kind=task.body.kind,
            request=work.request.value,
            recovery=task.body.recovery,
            task=task.name,
            items=items,
            deadline=attempt.deadline,
            sensitivity=sensitivity,
            ticket=attempt.ticket,
            stop=attempt.stop,
            overdue=attempt.overdue,
            delay=frame.wait.reason if frame.wait and attempt is work.in_flight else None,
            outcome_unknown=attempt is not work.in_flight,
            artifacts=work.exchange.value if work.exchange else None,
            cache=work.cache.value if work.cache else None,
            no_cache=no_cache,
            traceparent=spans.of_attempt(state, attempt),
            checkpoint=work.checkpoint.value.value if work.checkpoint else None,
        )
        calls.append(call)
    return calls


_Placed = list[tuple[Frame, tuple[int, ...]]]


def _working(frame: Frame, items: tuple[int, ...], found: _Placed) -> _Placed:
    """Adds each frame that has made a request, with its position in each enclosing loop or fork."""
    if frame.item is not None:
        items = (*items, frame.item)
    if frame.work and frame.work.request:
        found.append((frame, items))
    for child in frame.below():
        _working(child, items, found)
    return found


def stamp(state: State, call: Call, ticket: Any) -> None:
    """Adds an executor's ticket to an attempt that is about to be committed."""
    stamp_all(state, {call.step: ticket})


def stamp_all(state: State, tickets: Mapping[int, Any]) -> None:
    """The same for many, by their steps' counters, in one walk of the frames."""
    for frame in state.frames() if tickets else ():
        if frame.key in tickets and frame.work and frame.work.in_flight:
            frame.work.in_flight = replace(frame.work.in_flight, ticket=tickets[frame.key])
