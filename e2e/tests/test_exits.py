import json
import threading

import pytest

from e2e.harness import eventually, manifest
from sluice.api import names
from tests.dialects.cncf.documents import cncf
from tests.support import triggerfish

WAITS = "- first: {set: {got: 1}}\n- pause: {wait: PT1H}"
FAILS = "- first: {set: {got: 1}}\n- boom: {raise: {error: {status: 409, type: conflict, title: Boom}}}"
CNCF = "document: {dsl: 1.0.3, namespace: t, name: c, version: 1.0.0}\ndo: [{first: {set: {got: 2}}}]"


@pytest.fixture
def reports(ns, witness):
    """Defines the handler `report`. Gives a function from an instance's name to what its handlers were told."""
    body = '{instance: "${ .instance }", phase: "${ .phase }", input: "${ .input }", error: "${ .error }", data: "${ .data }"}'
    ns.define(
        "report",
        triggerfish(f'- tell: {{call: http, with: {{method: POST, endpoint: "{witness.url}/", body: {body}}}}}'),
    )
    return lambda name: [told for request in witness.requests if (told := json.loads(request.body))["instance"] == name]


def handlers(ns, name):
    return [handler["metadata"]["name"] for handler in ns.list("workflowinstances", f"sluice.dev/exit-of={name}")]


def settled(ns, name):
    """Waits until nothing more is owed, and the handlers have finished."""

    def released():
        obj = ns.get("workflowinstances", name)
        return obj is None or (obj["status"].get("completedAt") and not obj["metadata"].get("finalizers"))

    eventually(released, f"the finalizer of {name} to go")
    return [ns.finish(handler) for handler in handlers(ns, name)]


def test_an_instance_is_created_with_the_finalizer_that_it_will_need(ns, reports):
    ns.define("order", CNCF, onExit={"definition": "report"})
    instance = manifest("WorkflowInstance", "order", {"definition": "order"})

    def finalizers_at_creation():
        created = ns.kubectl("create", "--dry-run=server", "-ojson", "-f-", input=json.dumps(instance))
        return json.loads(created.stdout)["metadata"].get("finalizers")

    assert eventually(finalizers_at_creation, "the definition to be published") == [names.FINALIZER]


def test_the_handler_runs_once_after_every_kind_of_ending(ns, reports):
    on_exit = {"definition": "report"}
    sources = {
        "completes": CNCF,
        "fails": triggerfish(FAILS),
        "late": triggerfish(WAITS, "timeout: {after: PT1S}"),
        "cancelled": triggerfish(WAITS),
        "deleted": triggerfish(WAITS),
    }
    ns.apply(
        *(manifest("WorkflowDefinition", name, {"source": text, "onExit": on_exit}) for name, text in sources.items()),
        *(manifest("WorkflowInstance", name, {"definition": name, "input": {"n": 7}}) for name in sources),
    )
    ns.launch("picky", CNCF, onExit=on_exit | {"phases": ["Failed"]})
    ns.waiting("cancelled", "Timer")
    ns.annotate("cancelled", "sluice.dev/cancel", "enough")
    ns.waiting("deleted", "Timer")
    ns.kubectl("delete", "wfi", "deleted")
    assert [len(settled(ns, name)) for name in (*sources, "picky")] == [1, 1, 1, 1, 1, 0]
    told = [report for name in sources for report in reports(name)]
    assert [report["phase"] for report in told] == ["Completed", "Failed", "Failed", "Cancelled", "Cancelled"]
    assert [report["error"] and report["error"]["type"] for report in told] == [
        None,
        "conflict",
        "timeout",
        "cancelled",
        "cancelled",
    ]
    assert [(report["input"], report["data"]) for report in told] == [
        ({"n": 7}, {"got": 2}),
        *[({"n": 7}, {"n": 7, "got": 1})] * 4,
    ]

    # A handler that has been cleaned up does not come back when the instance is looked at again.
    ns.kubectl("delete", "wfi", *handlers(ns, "completes"))
    ns.annotate("completes", "sluice.dev/retry", "1")
    ns.until("completes", lambda status: status.get("commands"))
    assert not handlers(ns, "completes")


@pytest.mark.parametrize("cascade", ["background", "foreground"])
def test_the_handler_of_a_deleted_instance_with_spilled_state_outlives_it(ns, reports, cascade):
    input = {"large": "x" * 100_000}
    ns.launch("large", triggerfish(WAITS), input, onExit={"definition": "report"})
    ns.waiting("large", "Timer")
    ns.kubectl("delete", "wfi", "large", f"--cascade={cascade}", "--wait=false")
    [told] = eventually(lambda: reports("large"), "the handler's report")
    assert (told["phase"], told["input"]) == ("Cancelled", input)
    assert len(settled(ns, "large")) == 1


def test_a_charge_that_succeeds_after_a_cancel_reaches_the_handler(ns, witness):
    answer = threading.Event()
    witness.routes["/charge"] = lambda _: answer.wait(60) and (200, {"id": "ch-1"})
    post = "call: http, with: {method: POST, endpoint: '" + witness.url + "/%s'}"
    once = "metadata: {sluice: {recovery: RECONCILE_ONLY}}, export: {as: '${ {charge: .id} }'}"
    ns.define("undo", cncf("- show: {set: '${ {steps, context} }'}"))
    tasks = f"- charge: {{{post % 'charge'}, {once}}}\n- ship: {{{post % 'ship'}}}"
    ns.launch("order", cncf(tasks), onExit={"definition": "undo", "steps": True})
    eventually(witness.paths, "the charge")
    ns.annotate("order", "sluice.dev/cancel", "enough")
    ns.until("order", lambda status: status.get("commands"))
    answer.set()
    assert [(step["task"], step["status"]) for step in ns.finish("order", "Cancelled")["steps"]] == [
        ("charge", "completed")
    ]
    [handler] = settled(ns, "order")
    assert handler["output"] == {"steps": {"charge": {"id": "ch-1"}}, "context": {"charge": "ch-1"}}
    assert witness.paths() == ["/charge"]


def test_fix_and_rerun_by_annotation(ns, witness, reports):
    def source(first, second):
        call = '- %s: {call: http, with: {endpoint: "' + witness.url + '/%s", method: POST, body: {instance: ""}}}'
        return triggerfish("\n".join([call % ("one", first), call % ("two", second)]))

    def retry(token, **more):
        ns.annotate("fix", "sluice.dev/retry", {"token": token, **more})
        status = ns.until("fix", lambda status: status.get("commands", [{}])[-1].get("id") == token)
        return status["commands"][-1].get("reason")

    witness.routes["/broken"] = lambda _: (500, {})
    on_exit = {"definition": "report"}
    ns.launch("fix", source("a", "broken"), onExit=on_exit)
    ns.launch("final", triggerfish(FAILS), onExit=on_exit | {"final": True})
    before = ns.finish("fix", "Failed")["revision"]
    ns.define("fix", source("changed", "fixed"), onExit=on_exit)
    assert retry("1", revision="latest") == 'the new revision changes "one", which has already finished'
    assert retry("2", **{"from": "nowhere"}) == 'the workflow has no task "nowhere"'
    assert ns.status("fix")["revision"] == before
    assert retry("3", revision="latest", **{"from": "one"}) is None
    assert ns.finish("fix")["revision"] != before
    assert [path for path in witness.paths() if path != "/"] == ["/a", "/broken", "/changed", "/fixed"]
    settled(ns, "fix")
    assert sorted(report["phase"] for report in reports("fix")) == ["Completed", "Failed"]

    ns.finish("final", "Failed")
    ns.annotate("final", "sluice.dev/retry", "1")
    assert "onExit.final" in ns.until("final", lambda status: status.get("commands"))["commands"][0]["reason"]


@pytest.mark.disruptive
def test_a_handler_that_comes_due_around_a_crash_runs_once(ns, operator, reports):
    names = [f"run-{n}" for n in range(8)]
    ns.define("waits", triggerfish(WAITS), onExit={"definition": "report"})
    ns.apply(*(manifest("WorkflowInstance", name, {"definition": "waits"}) for name in names))
    for name in names:
        ns.waiting(name, "Timer")
    ns.kubectl("delete", "wfi", *names, "--wait=false")
    operator.kill()
    assert [len(settled(ns, name)) for name in names] == [1] * len(names)
    assert all(reports(name) for name in names)
