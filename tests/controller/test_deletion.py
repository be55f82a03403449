"""A deleted instance goes by its deadline, whatever is broken."""

import asyncio
import json

import pytest

from sluice.capabilities.exit_handlers.cluster import ExitHandlers
from sluice.controller import finalizer
from tests.capabilities.events.test_crashes import INSTANCES
from tests.dialects.cncf.documents import cncf
from tests.dialects.cncf.test_controller import play
from tests.simulation.server import merge

LIMIT = (finalizer.DEADLINE + finalizer.LAST_STEPS) / 1000 + 2


def deleted_after(damage, *, spec=None):
    """Returns whether the instance is gone, and what its exit handlers were given."""

    async def story(cluster):
        cluster.define("undo", cncf("- show: {set: '${ . }'}"))
        cluster.define("order", cncf("- pause: {wait: PT1H}"), onExit={"definition": "undo", "steps": True})
        cluster.create(INSTANCES, "order", spec={"definition": "order", "input": {"n": 7}, **(spec or {})})
        await asyncio.sleep(5)
        assert cluster.server.get(INSTANCES, "order")["metadata"]["finalizers"]
        await cluster.life.controller.stop()
        cluster.life.dead = True
        damage(cluster.server)
        await cluster.lead()
        await asyncio.sleep(5)
        cluster.server.delete(INSTANCES, "order")
        await asyncio.sleep(LIMIT)
        return cluster.server.get(INSTANCES, "order") is None, [output for _, output in cluster.completed.values()]

    return play(story)


def set_state(change):
    def damage(server):
        obj = server.get(INSTANCES, "order")
        server.store(INSTANCES, merge(obj, {"status": {"state": change(obj["status"]["state"])}}))

    return damage


def spoil_packs(server):
    assert server.all("secrets")
    for secret in server.all("secrets"):
        server.store("secrets", secret | {"data": {"chunk": "AAAA"}})


@pytest.mark.parametrize(
    ("damage", "spec"),
    [
        pytest.param(set_state(lambda text: text[:40]), {}, id="cut"),
        pytest.param(set_state(lambda _: '{"v":1,"state":{"started":"x"}}'), {}, id="wrong shape"),
        pytest.param(set_state(lambda _: '{"v":1,"state":"nowhere:0"}'), {}, id="dangling reference"),
        pytest.param(set_state(lambda text: json.dumps(json.loads(text) | {"v": 99})), {}, id="newer format"),
        pytest.param(set_state(lambda _: '{"v":3,"deflated":"AAAA"}'), {}, id="bad deflation"),
        pytest.param(spoil_packs, {"input": {"n": 7, "x": "x" * 7000}}, id="bad pack"),
    ],
)
def test_an_instance_with_an_unreadable_state_goes_and_still_gets_its_handler(damage, spec):
    gone, [told] = deleted_after(damage, spec=spec)
    assert gone
    assert (told["phase"], told["steps"]) == ("Cancelled", None)
    assert told["input"]["n"] == 7


def test_an_instance_whose_state_names_an_unknown_task_goes():
    gone, [told] = deleted_after(set_state(lambda text: text.replace("/pause", "/other")))
    assert (gone, told["phase"]) == (True, "Cancelled")


def test_an_instance_whose_revision_is_missing_goes():
    def damage(server):
        server.delete("workflowdefinitions", "order")
        server.delete("controllerrevisions", server.get(INSTANCES, "order")["status"]["revision"])

    assert deleted_after(damage) == (True, [])


async def raises(*_):
    raise RuntimeError


async def hangs(*_):
    await asyncio.Event().wait()


@pytest.mark.parametrize("fault", [raises, hangs])
@pytest.mark.parametrize("hook", ["revise", "before_commit", "committed"])
def test_a_hook_that_is_broken_cannot_keep_an_instance(monkeypatch, hook, fault):
    def damage(_):
        for name in (hook, "abandoned"):
            monkeypatch.setattr(ExitHandlers, name, fault)

    assert deleted_after(damage)[0]
