"""The budget for decoded state and the parking of instances, with the real controller in virtual time."""

import asyncio
import gc
import platform
import shutil
import weakref

import pytest

from sluice.capabilities.archive import writer
from sluice.controller import crashes, metrics
from sluice.controller.commits import Commits
from sluice.controller.reclaiming import Reclaimer
from sluice.controller.slicing import Slicer
from sluice.engine.inputs import Outcome, Report
from sluice.kube.objects import condition
from sluice.runtime.executor import Executor
from sluice.store.objects import StoreUnavailableError
from sluice.values.limits import KIB, MIB
from tests.capabilities.events.test_crashes import INSTANCES, Life
from tests.dialects.cncf.documents import cncf
from tests.dialects.cncf.test_controller import play, status
from tests.simulation.store import MemoryStore

SIZE = 300 * KIB
GROW = f"""- grow: {{set: {{data: '${{ "x" * {SIZE} }}'}}}}"""
MEASURE = "- measure: {set: {length: '${ .data | length }'}}"
RUNS = [f"large-{number}" for number in range(12)]


@pytest.fixture
def room_for_three(monkeypatch):
    monkeypatch.setattr(Life, "environment", {"memory_limit": 24 * MIB})


def reason(cluster, name):
    return condition(cluster.server.get(INSTANCES, name), "Ready").get("reason")


def start_all(cluster, source):
    cluster.define("large", source)
    for name in RUNS:
        cluster.create(INSTANCES, name, spec={"definition": "large"})


def test_large_instances_take_turns_with_a_reason_while_a_small_one_goes_on(monkeypatch, room_for_three):
    real, writing, most = Commits.write, set(), []

    async def write(self, intended, *rest):
        if (name := intended.state.identity.name) in RUNS:
            writing.add(name)
            most.append(len(writing))
            await asyncio.sleep(4)
            writing.remove(name)
        return await real(self, intended, *rest)

    monkeypatch.setattr(Commits, "write", write)

    async def story(cluster):
        start_all(cluster, cncf(f"{GROW}\n- pause: {{wait: PT1M}}\n{MEASURE}"))
        await asyncio.sleep(7)
        assert "MemoryBudget" in [reason(cluster, name) for name in RUNS]
        assert metrics.HELD_BACK.labels("memory")._value.get() > 0
        cluster.define("small", cncf("- a: {set: {n: 1}}"), start=True)
        await asyncio.sleep(0.5)
        assert status(cluster, "small")["phase"] == "Completed"
        # The next process knows only what each stored state says of its size.
        await asyncio.sleep(30)
        await cluster.life.controller.stop()
        cluster.life.dead = True
        await asyncio.sleep(100)
        await cluster.lead()
        await asyncio.sleep(60)
        return [status(cluster, name).get("output") for name in RUNS]

    assert play(story) == [{"length": SIZE}] * len(RUNS)
    assert max(most) == 3


def test_the_state_of_an_instance_that_awaits_a_call_is_dropped_and_read_again(room_for_three):
    calls = []

    class Slow(Executor):
        async def run(self, running):
            calls.append(running.call.key)
            await asyncio.sleep(20)
            return Report(Outcome.FAILED)

    call = "- a: {try: [{b: {call: http, with: {method: get, endpoint: 'http://a.test'}}}], catch: {}}"

    async def story(cluster):
        cluster.life.controller.executors["http"] = Slow()
        start_all(cluster, cncf(f"{GROW}\n{call}\n{MEASURE}"))
        await asyncio.sleep(10)
        caches = [cluster.life.controller.reconciler.busy_cache(("default", name)) for name in RUNS]
        assert sum(cache.state is not None for cache in caches) == 3
        await asyncio.sleep(30)
        return [status(cluster, name).get("output") for name in RUNS]

    assert play(story) == [{"length": SIZE}] * len(RUNS)
    assert len(calls) == len(set(calls)) == len(RUNS)


def test_a_state_that_is_being_archived_counts_against_the_budget(monkeypatch):
    monkeypatch.setattr(Life, "environment", {"memory_limit": 24 * MIB, "object_store": MemoryStore()})
    real, archiving, most = writer.write_run, set(), []

    async def write_run(store, run, offload):
        archiving.add(name := run.instance["metadata"]["name"])
        most.append(len(archiving))
        await asyncio.sleep(4)
        archiving.remove(name)
        await real(store, run, offload)

    monkeypatch.setattr(writer, "write_run", write_run)

    async def story(cluster):
        start_all(cluster, cncf(GROW))
        await asyncio.sleep(120)
        return [cluster.server.get(INSTANCES, name) for name in RUNS]

    for obj in play(story):
        assert (obj["status"]["phase"], obj["metadata"]["finalizers"]) == ("Completed", [])
    assert 1 <= max(most) <= 3


def test_records_that_wait_for_a_hanging_store_leave_room_for_other_large_runs(monkeypatch):
    monkeypatch.setattr(Life, "environment", {"memory_limit": 24 * MIB, "object_store": MemoryStore()})
    real, mended = writer.write_run, asyncio.Event()

    async def write_run(*arguments):
        if not mended.is_set():
            await asyncio.sleep(15)
            raise StoreUnavailableError("no answer")
        await real(*arguments)

    monkeypatch.setattr(writer, "write_run", write_run)

    async def story(cluster):
        start_all(cluster, cncf(GROW))
        await asyncio.sleep(90)
        cluster.define("other", cncf(f"{GROW}\n- pause: {{wait: PT1S}}\n{MEASURE}", name="other"), start=True)
        await asyncio.sleep(2)
        assert status(cluster, "other")["phase"] == "Completed"
        mended.set()
        await asyncio.sleep(120)
        return [obj["metadata"]["finalizers"] for obj in cluster.server.all(INSTANCES)]

    assert play(story) == [[]] * (len(RUNS) + 1)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is for the operator's image")
def test_garbage_is_collected_only_once_the_process_has_grown():
    class Cycle:
        def __init__(self, size):
            self.itself, self.data = self, b"x" * size

    gc.disable()
    try:
        reclaim, small = Reclaimer(256 * MIB), weakref.ref(Cycle(KIB))
        reclaim()
        assert small()
        large = weakref.ref(Cycle(64 * MIB))
        reclaim()
        assert large() is None
    finally:
        gc.enable()


def test_an_instance_that_keeps_killing_the_operator_is_parked_and_its_neighbours_are_not(monkeypatch, tmp_path):
    directory, real, killed, deadly = tmp_path / "live", Slicer._slice, asyncio.Event(), {"killer"}
    monkeypatch.setattr(Life, "environment", {"crash_directory": directory})

    async def slice(self, program, state, *rest):
        await asyncio.sleep(0.1 if state.identity.name in deadly else 0.2)
        if state.identity.name in deadly:
            shutil.copytree(directory, tmp_path / "at-death")
            killed.set()
            await asyncio.Event().wait()
        return await real(self, program, state, *rest)

    monkeypatch.setattr(Slicer, "_slice", slice)

    async def story(cluster):
        for name in ("before", "killer", "after"):
            cluster.define(name, cncf("- a: {set: {n: 1}}", name=name), start=True)
        for _ in range(3):
            await asyncio.wait_for(killed.wait(), 10)
            killed.clear()
            cluster.life.dead = True
            await cluster.life.controller.stop()
            shutil.rmtree(directory)
            (tmp_path / "at-death").rename(directory)
            await cluster.lead()
        await asyncio.sleep(600)
        assert not killed.is_set()
        assert [reason(cluster, name) for name in ("before", "killer", "after")] == ["Completed", "Parked", "Completed"]
        deadly.clear()
        for suspend in (True, False):
            cluster.server.patch(INSTANCES, "killer", {"spec": {"suspend": suspend}})
            await asyncio.sleep(5)
        return reason(cluster, "killer")

    assert play(story) == "Completed"


def test_a_parent_under_suspicion_lets_its_suspected_child_answer_before_a_deadline_is_judged(monkeypatch, tmp_path):
    monkeypatch.setattr(Life, "environment", {"crash_directory": tmp_path})
    call = "- sub: {run: {workflow: {namespace: tests, name: child, version: 1.0.0}}, timeout: {after: PT1M}}"

    async def story(cluster):
        cluster.define("child", cncf("- pause: {wait: PT30S}", name="child"))
        cluster.define("parent", cncf(call), start=True)
        await asyncio.sleep(10)
        cluster.life.dead = True
        await cluster.life.controller.stop()
        (tmp_path / "running").write_text("\n".join(map(crashes._name, cluster.server.all(INSTANCES))))
        await asyncio.sleep(100)
        await cluster.lead()
        await asyncio.sleep(5)
        return [obj["status"]["phase"] for obj in cluster.server.all(INSTANCES)]

    assert play(story) == ["Completed", "Completed"]
