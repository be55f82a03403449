"""A run of two rounds, whose definition is edited during the first."""

import pytest

from sluice.api import names
from sluice.kube.objects import label_of
from tests.simulation.documents import Cncf
from tests.simulation.replay import complaints, crashes, fault_free, interruptions, simulate
from tests.simulation.scenarios import ROUNDS, SCENARIOS
from tests.simulation.schedule import Schedule
from tests.simulation.user import DEFINITIONS
from tests.simulation.world import World

[(_, _, SPEC)] = ROUNDS["manifests"]


def edited(version="1.1.0", **more):
    return {
        "source": SPEC["source"].replace("once", "once dearer").replace("version: 1.0.0", f"version: {version}")
    } | more


def editing(monkeypatch, spec):
    """The edit comes just before the user's first signal. With no spec, the definition is deleted."""
    annotate = World.annotate

    def edit_first(world, *arguments):
        if world.user.sent == 0 and spec is None:
            world.server.delete(DEFINITIONS, "main")
        elif world.user.sent == 0 and arguments[2].startswith("signal"):
            world.server.patch(DEFINITIONS, "main", {"spec": spec}, "user")
        annotate(world, *arguments)

    monkeypatch.setattr(World, "annotate", edit_first)


@pytest.fixture
def scenario(monkeypatch):
    monkeypatch.setitem(SCENARIOS, "cncf-rounds", ROUNDS)
    editing(monkeypatch, edited())
    return "cncf-rounds"


def test_without_faults_the_next_round_is_on_the_latest_revision(scenario):
    world = fault_free(scenario)
    assert (world.judge.faults, world.outcome["done"]) == ([], ["new bill-1 once", "new bill-2 once dearer"])
    status = world.instance["status"]
    assert (status["phase"], status["round"], status["version"], status["output"]) == ("Completed", 2, "1.1.0", "b")
    assert world.outcome["events"] == [2]


def test_no_crash_or_interruption_repeats_or_loses_a_round(scenario):
    names = [*crashes(scenario), *interruptions(scenario), *(f"{scenario}:{seed}" for seed in range(4))]
    assert not (found := complaints((name, simulate(name)) for name in names)), "\n".join(found[:5])


@pytest.mark.parametrize(
    ("pinned", "spec", "version", "classification"),
    [
        ("1.0.0", edited("1.0.0"), "1.0.0", "PUBLIC"),
        ("^1", edited("1.1.0"), "1.1.0", "PUBLIC"),
        ("^1", edited("2.0.0"), "1.0.0", "PUBLIC"),
        (None, None, "1.0.0", "PUBLIC"),
        (None, edited(classification="CONFIDENTIAL"), "1.1.0", "CONFIDENTIAL"),
    ],
)
def test_the_revision_that_the_next_round_takes(monkeypatch, pinned, spec, version, classification):
    editing(monkeypatch, spec)
    world = World(Schedule("rounds"), ROUNDS | {"instance": {"version": pinned} if pinned else {}}).run()
    status = world.instance["status"]
    assert (world.judge.faults, status["version"], status["classification"]) == ([], version, classification)
    assert ("dearer" in world.outcome["done"][-1]) == (version != "1.0.0")


def test_the_inputs_of_an_earlier_rounds_children_are_deleted():
    cncf = Cncf()
    main = cncf.document(
        "sub: {run: {workflow: {namespace: tests, name: child, version: 1.0.0}}}",
        "next: {if: .n < 3, call: 'sluice:continue'}",
    )
    child = cncf.document("count: {set: {n: '${ .n + 1 }'}}", name="child")
    manifests = [("WorkflowDefinition", name, {"source": text}) for name, text in (("child", child), ("main", main))]
    world = World(Schedule("rounds"), {"manifests": manifests, "commands": [], "classified": True}).run()
    assert (world.judge.faults, world.outcome["output"]) == ([], {"n": 3})
    uid = world.instance["metadata"]["uid"]
    owned = [secret for secret in world.server.all("secrets") if label_of(secret, names.INSTANCE_UID) == uid]
    assert len([secret for secret in owned if not secret["metadata"].get("annotations")]) == 1


def test_the_pod_cap_holds_from_the_first_step_on_a_queue_that_a_round_adds(monkeypatch):
    [queue] = (manifest for manifest in SCENARIOS["pulse-jobs"]["manifests"] if manifest[0] == "TaskQueue")
    call = "{call: 'sluice:queue', with: {queue: %s, handler: work, payload: [new, %s slow]}}"
    branches = ", ".join(f"{name}: {call % (queue[2].get('id', queue[1]), name)}" for name in ("pick", "pack"))
    first = Cncf().document("hear: {listen: {to: {one: {with: {type: go}}}}}", "next: {call: 'sluice:continue'}")
    editing(monkeypatch, {"source": Cncf().document(f"both: {{fork: {{branches: [{branches}]}}}}")})
    manifests = [queue, ("WorkflowDefinition", "main", {"source": first})]
    story = {"manifests": manifests, "commands": ROUNDS["commands"][:1], "caps": {"taskPods": 1}}
    world = World(Schedule("rounds"), story).run()
    assert (world.judge.faults, world.outcome["phase"]) == ([], "Completed")
    events = [what.partition(":")[0] for _, what in world.trace]
    assert [event for event in events if event in ("begins", "done")] == ["begins", "done"] * 2
