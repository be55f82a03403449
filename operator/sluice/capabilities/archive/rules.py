"""Begins a run's record and empties its buffer, for either driver. Each function changes the state that it is given."""

from msgspec.structs import replace

from sluice.engine import recording, views
from sluice.engine.boxes import Box
from sluice.engine.entries import CommandEntry, Entry, StepEntry
from sluice.engine.program import Program
from sluice.engine.state import Recording, Series, State
from sluice.values import limits
from sluice.values.times import format_time, parse_time


def begin(program: Program, state: State, series: str, now: int) -> None:
    """A run that has already done something starts its record with what its history holds."""
    state.recording = Recording(series=(Series(series, state.identity.uid),))
    if not state.counter and not state.receipts:
        return
    state.recording.gap = (
        f"The record began at {format_time(now)}, after the run did. Of what came before, it has at most the last "
        f"{limits.HISTORY_STEPS} steps, with their values cut short, the accepted commands, and no attempts."
    )
    steps = _steps_of_history(program, state)
    decisions = _decisions(state, {step.key: step.round for step, _, _ in steps})
    earlier: list[tuple[Entry, Box | None, Box | None]] = [*steps, *decisions]
    for entry, input, output in sorted(earlier, key=lambda found: found[0].at):
        recording.append(state, entry, input, output)


def _steps_of_history(program: Program, state: State) -> list[tuple[StepEntry, Box | None, Box | None]]:
    found = []
    # A step's view leaves out its position in the loops around it.
    positions = {kept["key"]: tuple(kept.get("items", ())) for kept in state.history}
    for step in views.steps(program, state):
        entry = StepEntry(
            at=parse_time(step["completedAt"]),
            started=parse_time(step["startedAt"]),
            task=step["task"],
            node=step["node"],
            key=step["key"],
            items=positions[step["key"]],
            round=step.get("round", 1),
            status=step["status"],
            attempts=step.get("attempts", 0),
            error=step.get("error", ""),
            late=step.get("late", False),
            abbreviated=True,
            cached=dict(step["cached"]) if "cached" in step else None,
        )
        input = Box(step["input"]) if "input" in step else None
        found.append((entry, input, Box(step["output"]) if "output" in step else None))
    return found


def _decisions(state: State, round_of_step: dict[int, int]) -> list[tuple[CommandEntry, None, None]]:
    """Only the present round's start is known, so an earlier command of no known step counts to the round before."""
    present = state.present_round

    def round_at(time: int) -> int:
        return present.number if time >= present.started else max(present.number - 1, 1)

    entries = [
        CommandEntry(
            at=parse_time(decision["at"]),
            round=round_of_step.get(decision.get("key", -1)) or round_at(parse_time(decision["at"])),
            kind=decision["kind"],
            action=decision.get("action") or decision.get("name", ""),
            sender=decision.get("sender", ""),
            note=decision.get("note", ""),
        )
        for decision in views.decisions(state)
    ]
    return [(entry, None, None) for entry in entries]


def fork(state: State, series: str) -> None:
    """A restored run may go another way than its original did, so its further batches get names of their own."""
    assert state.recording is not None
    own = Series(series, state.identity.uid, state.recording.stored)
    state.recording.series = (*state.recording.series, own)


def drop_stored(state: State, end: int, size: int) -> None:
    """The store has the entries before number `end`, which made up `size` bytes of this buffer."""
    before = state.recording
    assert before is not None
    buffer = before.buffer[end - before.stored :]
    state.recording = replace(before, stored=end, buffer=buffer, size=max(before.size - size, 0) if buffer else 0)
