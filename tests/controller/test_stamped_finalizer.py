"""Admission adds the finalizer to an instance whose first commit would have to."""

import asyncio
from unittest.mock import Mock

import pytest

from sluice.api import names
from sluice.controller.admission.stamps import stamps
from tests.capabilities.events.test_crashes import INSTANCES
from tests.dialects.cncf.documents import cncf
from tests.dialects.cncf.test_controller import play

QUEUE = "q" * 32
WORK = f"work: {{call: 'sluice:queue', with: {{queue: {QUEUE}, handler: work}}}}"
PAUSE = "pause: {wait: PT1H}"


def stamped(tasks, *, definition="order", finalizers=(), **spec):
    async def story(cluster):
        job = {"handlers": [{"name": "work", "image": "worker", "command": ["work"]}]}
        cluster.create("taskqueues", "tasks", spec={"id": QUEUE, "job": job})
        cluster.define("order", cncf(tasks), **spec)
        await asyncio.sleep(5)
        assert cluster.server.get("workflowdefinitions", "order")["status"]["conditions"][0]["message"].startswith(
            "Published"
        )
        metadata = {"generateName": "order-", "namespace": "default", "finalizers": [*finalizers]}
        new = {"metadata": metadata, "spec": {"definition": definition}}
        return await cluster.life.controller.reconciler.finalizer.stamped_on(new)

    return play(story)


@pytest.mark.parametrize(
    ("tasks", "options", "expected"),
    [
        pytest.param(f"- {WORK}", {}, [names.FINALIZER], id="a queue task comes first"),
        pytest.param(f"- outer: {{do: [{WORK}]}}", {}, [names.FINALIZER], id="inside a block"),
        pytest.param(f"- {PAUSE}\n- {WORK}", {}, None, id="a wait comes first"),
        pytest.param(f"- {PAUSE}", {"onExit": {"definition": "undo"}}, [names.FINALIZER], id="an exit handler"),
        pytest.param(f"- {WORK}", {"definition": "absent"}, None, id="no definition yet"),
        pytest.param(f"- {WORK}", {"finalizers": ["a.test/b"]}, ["a.test/b", names.FINALIZER], id="beside another"),
        pytest.param(f"- {WORK}", {"finalizers": [names.FINALIZER]}, None, id="from a backup"),
    ],
)
def test_it_is_added_only_where_that_saves_a_write(tasks, options, expected):
    assert stamped(tasks, **options) == expected


@pytest.mark.parametrize("definition", ["order", "absent"])
def test_an_instance_that_got_it_needlessly_is_deleted_at_once(definition):
    async def story(cluster):
        cluster.define("order", cncf(f"- {PAUSE}"))
        cluster.create(INSTANCES, "order", metadata={"finalizers": [names.FINALIZER]}, spec={"definition": definition})
        await asyncio.sleep(5)
        cluster.server.delete(INSTANCES, "order")
        await asyncio.sleep(1)
        return cluster.server.get(INSTANCES, "order")

    assert play(story) is None


def stamped_despite(change, **options):
    async def story(cluster):
        cluster.define("order", cncf(f"- {PAUSE}"), onExit={"definition": "undo"})
        await asyncio.sleep(5)
        new = {"metadata": {"name": "order", "namespace": "default"}, "spec": {"definition": "order"}}
        controller = cluster.life.controller
        assert await controller.reconciler.finalizer.stamped_on(new)
        change(new, controller)
        return await asyncio.wait_for(controller.reconciler.finalizer.stamped_on(new, **options), 5)

    return play(story)


def test_a_revision_that_is_slow_to_load_does_not_fail_the_create():
    def hang(_, controller):
        controller.revisions.load = lambda *_: asyncio.sleep(30)

    assert stamped_despite(hang) is None


@pytest.mark.parametrize(("own", "expected"), [(False, None), (True, [names.FINALIZER])], ids=["restored", "child"])
def test_of_those_that_come_with_a_run_id_only_the_operators_own_get_it(own, expected):
    def add_run_id(new, _):
        new["metadata"]["annotations"] = {names.RUN_ID: "given"}

    assert stamped_despite(add_run_id, own=own) == expected


@pytest.mark.parametrize("spec", ["order", ["order"], 1, True, None, {}, {"definition": ["order"]}])
def test_a_malformed_spec_is_left_for_the_schema_to_refuse(spec):
    def spoil(new, _):
        new["spec"] = spec
        assert names.RUN_ID in stamps(new, None, {}, own=False, env=Mock())

    assert stamped_despite(spoil) is None
