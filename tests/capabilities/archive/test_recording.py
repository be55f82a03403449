from sluice.capabilities.archive import rules
from sluice.engine import rounds
from sluice.engine.boxes import Box
from sluice.engine.entries import CommandEntry
from sluice.engine.inputs import Cancelled, Retried, Signalled
from sluice.engine.state import Signal
from sluice.values import limits
from tests.support import Drive

WAITS_THEN_LOOPS = """
document: {dsl: "1.0.0", namespace: tests, name: test, version: "1.0.0"}
do:
  - first: {set: {text: '${ "x" * 1000 }'}}
  - approval: {listen: {to: {one: {with: {type: approved}}}}}
  - each: {for: {in: '${ [range(1100)] }'}, do: [{note: {set: {n: '${ $item }'}}}]}
"""


def recorded():
    drive = Drive(WAITS_THEN_LOOPS)
    rules.begin(drive.program, drive.state, "series", drive.now)
    return drive


def approve(drive):
    return drive.send(Signalled(signal=Signal("s1", "approved", Box({"by": 1}), sender="ann", note="looks right")))


def test_a_run_from_before_the_store_starts_its_record_from_its_history_and_says_so():
    recording = recorded().state.recording
    [first] = recording.buffer
    assert (first.entry.task, first.entry.abbreviated, len(first.output.value["text"]) < 500) == ("first", True, True)
    assert "after the run did" in recording.gap


def test_a_record_that_begins_late_keeps_each_steps_position_in_its_loop():
    drive = approve(Drive(WAITS_THEN_LOOPS.replace("1100", "3")))
    rules.begin(drive.program, drive.state, "series", drive.now)
    entries = [each.entry for each in drive.state.recording.buffer if not isinstance(each.entry, CommandEntry)]
    assert [entry.items for entry in entries if entry.task in ("first", "note")] == [(), (0,), (1,), (2,)]


def test_a_record_that_begins_in_a_later_round_gives_each_entry_its_own_round():
    drive = Drive(WAITS_THEN_LOOPS.rpartition("  - each")[0] + "  - again: {call: 'sluice:continue'}")
    for id in "ab":
        drive.sleep(1000).send(Signalled(signal=Signal(id, "approved", Box({}), sender="ann"))).sleep(1000)
        drive.state = rounds.begin(drive.program, drive.state, "revision", drive.now)
        drive.send()
    drive.send(Cancelled(reason="enough"))
    rules.begin(drive.program, drive.state, "series", drive.now)
    entries = [each.entry for each in drive.state.recording.buffer]
    assert [(entry.kind if isinstance(entry, CommandEntry) else entry.task, entry.round) for entry in entries] == [
        *((name, 2) for name in ("first", "approval", "again", "signal")),
        *((name, 3) for name in ("first", "cancel")),
    ]


def test_a_full_buffer_makes_the_run_wait_with_a_reason_until_it_is_emptied():
    drive = approve(recorded())
    recording = drive.state.recording
    assert (drive.phase, [wait["reason"] for wait in drive.record["waiting"]]) == ("Waiting", ["Archive"])
    assert len(recording.buffer) == limits.BUFFERED_ENTRIES
    rules.drop_stored(drive.state, recording.count, recording.size)
    assert (drive.send().phase, drive.record["waiting"]) == ("Completed", [])
    entries = [each.entry for each in (*recording.buffer, *drive.state.recording.buffer)]
    assert [entry.items for entry in entries if getattr(entry, "task", "") == "note"] == [(n,) for n in range(1100)]


def test_each_command_is_recorded_with_its_sender_its_whole_reason_and_any_rejection():
    drive, reason = approve(recorded()), "because " * 200
    drive.send(Cancelled(reason=reason, sender="bob")).send(Retried(token="t", note="once more", sender="cy"))
    commands = [each for each in drive.state.recording.buffer if isinstance(each.entry, CommandEntry)]
    assert [(each.entry.kind, each.entry.sender, each.entry.note, each.entry.rejected) for each in commands] == [
        ("signal", "ann", "looks right", ""),
        ("cancel", "bob", reason, ""),
        ("retry", "cy", "once more", "only a failed instance can be retried"),
    ]
    assert (commands[0].input.value, drive.phase) == ({"by": 1}, "Cancelled")
