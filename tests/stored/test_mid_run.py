"""States with the fields that graphs, locks, sagas, rounds, the archive, traces and deferral added to format 1, and one of format 3.

Each file is what the simulator's schedule in its `from` left behind, in the form that `record.py` writes. They never change.
"""

from pathlib import Path

import pytest

from sluice.engine import permits, storage
from sluice.telemetry import sdk, tracing
from sluice.values import codec
from tests.simulation.delegates import open_calls
from tests.simulation.schedule import Schedule
from tests.simulation.test_traces import Reporter
from tests.simulation.world import World

FOLDER = Path(__file__).parent / "mid-run-1"


def locks(states):
    return sorted(permit.held for state in states for _, permit in permits.held_or_wanted(state))


# What each file is there for.
HOLDS = {
    "graph": lambda state: any(frame.node == "/ci" and frame.results.count == 2 for frame in state.frames()),
    "lock": lambda *states: locks(states) == [False, False, True],
    "saga-half-undone": lambda state: state.root.undoing and "undone" in [step["status"] for step in state.history],
    "between-rounds": lambda state: state.next_input and not state.round,
    "second-round": lambda state: state.round.number == 2 and state.forgotten_events == 1,
    "recording": lambda state: len(state.recording.buffer) > 1,
}


def opened(name, folder=FOLDER):
    stored = codec.loads((folder / f"{name}.json").read_bytes())
    instances = [obj for kind, obj in stored["snapshot"]["objects"] if kind == "workflowinstances"]
    return stored, [storage.load(obj["status"]["state"], {})[0] for obj in instances]


def finish(stored):
    world = World(Schedule(stored["from"].partition(":")[0]), stored, stored["snapshot"]).run()
    assert (world.judge.faults, world.outcome) == ([], stored["expected"])
    return world


@pytest.mark.parametrize("name", HOLDS)
def test_it_opens_and_is_finished(name):
    stored, states = opened(name)
    assert HOLDS[name](*states)
    assert finish(stored).judge.records.checked == (name == "recording")


def test_a_deflated_buffer_opens_and_its_record_is_finished():
    stored, (state,) = opened("recording", FOLDER.with_name("deflated-buffer-1"))
    assert "deflated" in codec.dumps(stored)
    assert (len(state.recording.buffer) > 1, state.recording.deflated) == (True, b"")
    assert finish(stored).judge.records.checked


def test_a_deflated_state_opens_and_is_finished_with_its_record():
    stored, (state,) = opened("recording", FOLDER.with_name("state-3"))
    assert r"{\"v\":3," in codec.dumps(stored)
    assert (state.history.count > 1, len(state.recording.buffer) > 1) == (True, True)
    assert finish(stored).judge.records.checked


def test_open_spans_are_ended_in_their_trace(monkeypatch):
    (stored, (parent, child)), reporter = opened("traced"), Reporter()
    assert (parent.trace.spans, [frame.span.parent for frame in parent.frames()]) == (2, [0, 1])
    monkeypatch.setattr(tracing, "is_configured", lambda: True)
    monkeypatch.setattr(sdk, "Reporter", lambda _: reporter)
    finish(stored)
    assert {span.trace for span in reporter.spans} == {"563371d979a8e1866d98bcdb0c0fdf0f"}
    ids = {span.id for span in reporter.spans}
    assert child.trace.parent in ids
    assert {span.parent for span in reporter.spans} - ids == {""}


def test_a_deferred_step_has_its_checkpoint_and_takes_its_token(monkeypatch):
    """The scenario was one queued task of test_deferral.py, with the work `sign once deferred resumed slow`."""
    stored, (state,) = opened("deferred")
    (step,) = state.root.children
    assert (step.wait.reason, step.work.in_flight.deferred) == ("Deferred", True)
    assert (step.work.checkpoint.task, step.work.checkpoint.value.value) == ("sign", {"page": 1, "attempt": 1})
    monkeypatch.setattr("tests.simulation.judge.outstanding", open_calls)
    finish(stored)
