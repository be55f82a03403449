"""Admission adds the finalizer to an instance whose first commit would have to."""

import asyncio

import pytest

from sluice.api import names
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
