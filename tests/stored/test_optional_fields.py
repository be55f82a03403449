"""States with a wait's prompt, an attempt's time held up, steps' places in a loop, and the mark that no permit is in use.

The files have the form of those in `mid-run-1`, and under `store` any objects of the store. They never change.
"""

import base64
from pathlib import Path

from sluice.engine import storage
from sluice.values import codec
from tests.simulation.schedule import Schedule
from tests.simulation.world import World
from tests.stored.test_mid_run import opened

FOLDER = Path(__file__).parent / "mid-run-2"


def finish(stored):
    world = World(Schedule(stored["from"].partition(":")[0]), stored, stored["snapshot"])
    for key, (data, written_at) in stored.get("store", {}).items():
        world.store.objects[key] = base64.b64decode(data), written_at
    world.run()
    assert (world.judge.faults, world.outcome) == ([], stored["expected"])
    return world


def test_a_wait_has_its_prompt_and_takes_its_signal():
    stored, (state,) = opened("prompt", FOLDER)
    assert [frame.prompt.value for frame in state.frames() if frame.prompt] == ["Ship new?"]
    finish(stored)


def test_an_attempt_knows_for_how_long_its_image_held_it_up():
    stored, (state,) = opened("held", FOLDER)
    (step,) = state.root.children
    assert step.work.in_flight.held == 4002
    assert finish(stored).judge.records.checked


def test_the_history_and_the_saga_know_each_steps_place_in_its_loop():
    """The run fails after the loop, is undone and is retried. Neither iteration's call may be made again."""
    stored, (state,) = opened("items", FOLDER)
    assert [step.get("items") for step in state.history if step["node"].endswith("/mail")] == [[0], [1]]
    assert [call["items"] for call in state.saga.standing] == [[0], [1]]
    finish(stored)


def test_a_spilled_state_says_without_the_store_that_it_has_no_permits():
    stored = codec.loads((FOLDER / "no-permits.json").read_bytes())
    (text,) = (obj["status"]["state"] for kind, obj in stored["snapshot"]["objects"] if kind == "workflowinstances")
    assert storage.spilled_packs(text) and not storage.may_have_permits(text)
    finish(stored)
