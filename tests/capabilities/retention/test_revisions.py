import asyncio
from types import SimpleNamespace

import pytest

from sluice.api import names
from sluice.app.operator import build_operator
from sluice.capabilities.healing.proposals import fix_owner
from sluice.capabilities.retention.cluster import InstanceRetention
from sluice.controller.environment import Environment
from sluice.controller.settings import Settings
from sluice.kube.api import DEFINITIONS, INSTANCES, REVISIONS
from tests.simulation.clock import VirtualLoop
from tests.support import T0


async def test_a_fixs_revision_is_swept_only_once_no_instance_runs_it():
    owner = fix_owner(
        {
            "metadata": {"namespace": "n", "name": "p"},
            "spec": {"definition": "billing", "definitionSpec": {}, "baseRevision": "r"},
        }
    )
    key, revisions = ("n", names.label(owner["metadata"]["name"])), [{"metadata": {"name": "fixed"}}]
    instance = {"metadata": {"name": "i"}, "spec": {"definition": "billing"}, "status": {"revision": "fixed"}}
    sweep = build_operator(None, Settings()).capability(InstanceRetention)._sweep
    assert await sweep._unneeded(key, revisions, [], [instance]) == []
    assert await sweep._unneeded(key, revisions, [], []) == revisions


def _named(name, **fields):
    return {"metadata": {"namespace": "n", "name": name, "uid": name, "resourceVersion": "1"}, **fields}


@pytest.mark.parametrize(
    ("live", "listed", "deleted"),
    [
        ({DEFINITIONS: [_named("billing", spec={}, status={"revision": "r"})]}, 1, ["later"]),
        ({INSTANCES: [_named(name, spec={}, status={"revision": name}) for name in ("r", "later")]}, 2, []),
        ({}, 2, ["r", "later"]),
    ],
    ids=["its definition", "instances", "nothing"],
)
def test_what_another_installation_has_is_looked_up_once(live, listed, deleted):
    """The caches are empty, as they are of another shard's objects."""
    live, lists, deletions = {REVISIONS: [_named("r")], **live}, [], []

    async def list_(resource, *_, **__):
        lists.append(resource)
        return live.get(resource, [])

    async def delete(resource, namespace, name, uid):
        live[resource] = [obj for obj in live[resource] if obj["metadata"]["name"] != name]
        deletions.append(name)

    async def story():
        env = Environment(clock=lambda: round(asyncio.get_running_loop().time() * 1000))
        sweep = build_operator(None, Settings(), env).capability(InstanceRetention)._sweep
        sweep._api = SimpleNamespace(list=list_, delete=delete)
        sweep._queue.start()
        sweep._queue.add(("n", "billing"))
        await asyncio.sleep(1)
        live[REVISIONS].append(_named("later"))
        await asyncio.sleep(24 * 3600)

    with asyncio.Runner(loop_factory=lambda: VirtualLoop(T0)) as runner:
        runner.run(story())
    assert (lists.count(INSTANCES), deletions) == (listed, deleted)
