"""The real controller in virtual time, with a crash before and after each of its writes in turn."""

import asyncio
import itertools
import json
from collections import Counter
from typing import ClassVar

import pytest

from e2e.events import cncf, sink
from sluice.api.base import API_VERSION
from sluice.app.operator import build_operator
from sluice.capabilities.events.cluster import Events
from sluice.capabilities.events.sink import Sinks
from sluice.capabilities.events.store import HEARD
from sluice.controller.environment import Environment
from sluice.controller.settings import Settings
from sluice.kube.api import Api
from sluice.kube.objects import annotations_of
from sluice.values.levels import UNMARKED
from tests.simulation.clock import VirtualLoop
from tests.simulation.server import Server, selects
from tests.support import T0

INSTANCES = "workflowinstances"
QUICK = "- a: {set: {a: 1}}"


class Life(Api):
    """One operator process."""

    features: ClassVar = {}
    settings: ClassVar = {}
    environment: ClassVar = {}

    def __init__(self, cluster):
        self.cluster, self.dead = cluster, False

        async def offload(compute):
            return compute()

        loop = asyncio.get_running_loop()
        env = Environment(loop.wall, loop.time, lambda: f"{next(cluster.nonces):010x}", offload, **self.environment)
        self.controller = build_operator(self, Settings(features=self.features, **self.settings), env)

    def observe(self, plural, obj, gone):
        for cache in () if self.dead else self.controller.caches:
            if cache.resource.plural == plural and selects(cache.selector, obj):
                asyncio.get_running_loop().call_later(0.01, lambda cache=cache: cache.observe(obj, gone=gone))

    async def request(self, method, path, body=None, query=None, headers=None):
        writes = method != "GET" and not path.endswith("/events")
        await self._moment(writes)
        answer = self.cluster.server.handle(method, path, body, query or {}, "operator") if writes or not body else {}
        await self._moment(writes)
        return json.dumps(answer).encode()

    async def _moment(self, counts):
        await asyncio.sleep(0.002)
        if counts and not self.dead and next(self.cluster.moments) == self.cluster.crash_at:
            self.dead = True
            self.cluster.crashed.set()
        if self.dead:
            await asyncio.Event().wait()


class Cluster:
    def __init__(self, crash_at):
        self.server = Server(lambda new, *_: new)
        self.crash_at, self.crashed = crash_at, asyncio.Event()
        self.moments, self.nonces = itertools.count(), itertools.count()
        # The name and output of each instance that completed, by uid.
        self.completed = {}
        self.server.watchers.append(self._watch)

    def _watch(self, plural, obj, gone):
        if plural == INSTANCES and obj["status"].get("phase") == "Completed":
            self.completed[obj["metadata"]["uid"]] = (obj["metadata"]["name"], obj["status"].get("output"))

    def create(self, plural, name, **fields):
        metadata = {"name": name, "namespace": "default"} | fields.pop("metadata", {})
        self.server.create(plural, {"apiVersion": API_VERSION, "metadata": metadata, **fields})

    def define(self, name, source, *, start=False, **spec):
        self.create("workflowdefinitions", name, spec={"source": source, **spec})
        if start:
            self.create(INSTANCES, name, spec={"definition": name})

    async def lead(self):
        self.life = Life(self)
        self.server.watchers.append(self.life.observe)
        await self.life.controller.start()
        for (plural, _), obj in [*self.server.objects.items()]:
            self.life.observe(plural, obj, False)

    async def run(self, seconds, meanwhile):
        await self.lead()
        end = asyncio.create_task(asyncio.sleep(seconds))
        crash = asyncio.create_task(self.crashed.wait())
        await asyncio.wait([end, crash], return_when=asyncio.FIRST_COMPLETED)
        if self.crashed.is_set():
            await self.life.controller.stop()
            meanwhile(self)
            await asyncio.sleep(1)
            await self.lead()
        await end
        await self.life.controller.stop()


def runs(setup, seconds, meanwhile=lambda _: None, *, crashes=True):
    """Ends with the run in which the crash never came."""

    async def story(crash_at):
        setup(cluster := Cluster(crash_at))
        await cluster.run(seconds, meanwhile)
        return cluster

    for crash_at in itertools.count() if crashes else [-1]:
        loop = VirtualLoop(T0)
        with asyncio.Runner(loop_factory=lambda loop=loop: loop) as runner:
            cluster = runner.run(story(crash_at))
        yield cluster
        if not cluster.crashed.is_set():
            assert not crashes or crash_at > 10
            return


@pytest.mark.parametrize("schedule", ["every: PT10S", "after: PT20S", "cron: '* * * * *'"])
def test_no_instant_runs_twice_even_if_its_instance_is_deleted_during_the_outage(schedule):
    def setup(cluster):
        cluster.define("tick", cncf(QUICK, f"schedule: {{{schedule}}}"))

    def delete_completed(cluster):
        for name, _ in cluster.completed.values():
            cluster.server.delete(INSTANCES, name)

    for cluster in runs(setup, 125 if "cron" in schedule else 29, delete_completed):
        times = Counter(name for name, _ in cluster.completed.values())
        assert [*times.values()] == [1, 1], cluster.crash_at


def test_a_run_that_was_created_just_before_a_suspension_is_not_left_pending():
    def setup(cluster):
        cluster.define("tick", cncf(QUICK), schedule={"every": "PT10S"})

    def suspend(cluster):
        cluster.server.patch("workflowdefinitions", "tick", {"spec": {"schedule": {"suspend": True}}})

    for cluster in runs(setup, 29, suspend):
        phases = {obj["metadata"]["name"]: obj["status"]["phase"] for obj in cluster.server.all(INSTANCES)}
        assert {*phases.values()} <= {"Completed"}, cluster.crash_at
        recorded = cluster.server.get("workflowdefinitions", "tick")["status"]["schedule"]
        assert recorded.get("lastInstance") == max(phases, default=None)


def test_an_instance_does_not_run_until_its_instant_is_on_record():
    def setup(cluster):
        cluster.define("tick", cncf(QUICK), schedule={"every": "PT1H"})
        labels = {"sluice.dev/instant": str(T0 + 3_600_000)}
        early = {"metadata": {"labels": labels}, "spec": {"definition": "tick"}}
        asyncio.get_running_loop().call_later(5, lambda: cluster.create(INSTANCES, "early", **early))

    [cluster] = runs(setup, 20, crashes=False)
    assert cluster.server.get(INSTANCES, "early")["status"]["conditions"][0]["reason"] == "Scheduling"


def test_emitted_events_reach_each_listener_once_and_the_sink_in_order(monkeypatch):
    posted, clusters = [], []

    async def post(self, namespace, sink, event):
        await clusters[-1].life._moment(False)
        posted.append(event)

    monkeypatch.setattr(Sinks, "post", post)
    emits = "\n".join(f"- e{n}: {{emit: {{event: {{with: {{type: t{n}, data: {n}}}}}}}}}" for n in (1, 2))
    both = "{all: [{with: {type: t1}}, {with: {type: t2}}]}"

    def setup(cluster):
        posted.clear()
        clusters.append(cluster)
        cluster.create("secrets", "sink", **sink("https://sink.example"))
        cluster.define("listener", cncf(f"- hear: {{listen: {{to: {both}}}}}"), start=True)
        cluster.define("started", cncf("- a: {set: '${ . }'}", f"schedule: {{on: {both}}}"))
        cluster.define("shop", cncf(emits), start=True)

    for cluster in runs(setup, 20):
        outputs = sorted((name.split("-")[0], output) for name, output in cluster.completed.values() if name != "shop")
        assert outputs == [("listener", [1, 2]), ("started", [1, 2])], cluster.crash_at
        types = {event["id"]: event["type"] for event in posted if event["source"].endswith("/shop")}
        assert [type.removesuffix(".v1").split(".")[-1] for type in types.values()] == [
            "started",
            "t1",
            "t2",
            "completed",
        ]
        assert not any(instance["metadata"].get("finalizers") for instance in cluster.server.all(INSTANCES))


def send(cluster, after, type, data=None):
    event = {"specversion": "1.0", "id": repr((type, data)), "source": "/s", "type": type, "data": data}

    def put():
        store = cluster.life.controller.capability(Events).store
        return asyncio.ensure_future(store.put("default", event, "tester", UNMARKED, emitted=False))

    asyncio.get_running_loop().call_later(after, put)


def outputs(cluster):
    return [output for _, output in cluster.completed.values()]


def test_an_event_is_deleted_when_its_hold_ends():
    for seconds, left in ((3500, 1), (3700, 0)):
        [cluster] = runs(lambda cluster: send(cluster, 1, "t"), seconds, crashes=False)
        assert len(cluster.server.all("secrets")) == left


def test_a_run_does_not_hear_the_event_that_started_it():
    def setup(cluster):
        hear = "- hear: {listen: {to: {one: {with: {source: /s}, correlate: {who: {from: .source, expect: /s}}}}}}"
        cluster.define("echo", cncf(hear, "schedule: {on: {one: {with: {type: t}}}}"))
        send(cluster, 1, "t", 1)
        send(cluster, 5, "u", 2)

    [cluster] = runs(setup, 10, crashes=False)
    assert outputs(cluster) == [[2]]
    assert [HEARD in annotations_of(secret) for secret in cluster.server.all("secrets")] == [False, True]


def test_the_rest_of_a_group_starts_nothing_when_its_first_event_has_expired():
    def setup(cluster):
        cluster.define("batch", cncf("- a: {set: '${ . }'}", "schedule: {on: {any: [], until: '.[-1] == 3'}}"))
        for after, number in ((1, 1), (400, 2), (401, 3)):
            send(cluster, after, "t", number)
        # Once the first is gone, anything that comes has the trigger look again.
        send(cluster, 3800, "t", 4)

    for cluster in runs(setup, 3810):
        assert len(outputs(cluster)) <= 1, cluster.crash_at
    assert outputs(cluster) == [[1, 2, 3]]


def test_an_event_counts_from_the_edit_even_if_nobody_leads_just_then():
    def setup(cluster):
        source = cncf("- a: {set: '${ . }'}", "schedule: {on: {any: []}}")
        cluster.define("late", source, schedule={"suspend": True})
        resume, later = {"spec": {"schedule": {"suspend": False}}}, asyncio.get_running_loop().call_later
        send(cluster, 1, "t", "while suspended")
        later(2, lambda: asyncio.ensure_future(cluster.life.controller.halt()))
        later(3, cluster.server.patch, "workflowdefinitions", "late", resume)
        send(cluster, 4, "t", "after the edit")
        later(15, lambda: asyncio.ensure_future(cluster.life.controller.start()))

    [cluster] = runs(setup, 20, crashes=False)
    assert outputs(cluster) == [["after the edit"]]


def test_emitted_events_wait_in_their_instance_while_the_hold_is_full(monkeypatch):
    monkeypatch.setattr(Life, "features", {"events": {"maxHeld": 1, "holdSeconds": 10}})

    def setup(cluster):
        emits = "\n".join(f"- e{n}: {{emit: {{event: {{with: {{type: t, data: {n}}}}}}}}}" for n in (1, 2))
        cluster.define("listener", cncf("- hear: {listen: {to: {any: [], until: 'length == 2'}}}"), start=True)
        cluster.define("shop", cncf(emits), start=True)

    [early], [late] = (runs(setup, seconds, crashes=False) for seconds in (9, 60))
    assert len(early.server.all("secrets")) == 1 and [1, 2] not in outputs(early)
    assert [1, 2] in outputs(late)


def test_a_parents_older_child_version_and_a_frozen_version_are_not_swept():
    def setup(cluster):
        call = "- c: {run: {workflow: {namespace: tests, name: child, version: '1.0.0'}}}"
        cluster.define("parent", cncf(call))
        cluster.define("frozen", cncf(QUICK), version="1")
        for name in ("child", "loner"):
            cluster.define(name, cncf(QUICK, name=name))

        def edit():
            for name in ("child", "loner", "frozen"):
                spec = {"source": cncf(QUICK, name=name, version="2.0.0"), "version": None}
                cluster.server.patch("workflowdefinitions", name, {"spec": spec})

        asyncio.get_running_loop().call_later(5, edit)

    [cluster] = runs(setup, 1000, crashes=False)
    left = Counter(r["metadata"]["labels"]["sluice.dev/definition"] for r in cluster.server.all("controllerrevisions"))
    assert left == {"parent": 1, "child": 2, "frozen": 2, "loner": 1}
