"""A subscription to a stream loses no message and repeats none, whatever happens to the operator.

The executor and the NATS channel are real. Only the connection is replaced, by a model of a consumer.
"""

import asyncio
import json
from collections import defaultdict
from types import SimpleNamespace

import pytest

from sluice.capabilities.asyncapi import executor
from sluice.capabilities.asyncapi.protocols import nats
from sluice.dialects.cncf import asyncapi
from sluice.dialects.common.outside import OutsideDocument
from sluice.values.times import format_time
from sluice.worker.broker import BrokerError
from tests.capabilities.asyncapi.rig import api
from tests.simulation.documents import Cncf
from tests.simulation.replay import complaints, crashes, fault_free, interruptions, simulate
from tests.simulation.scenarios import SCENARIOS
from tests.simulation.world import World
from tests.support import T0

NAME = "cncf-subscription"
MESSAGES = ["a", "b", "left"]
_PACK = Cncf().http(r"pack-\($item.payload) once", "output: {as: '${ $item.payload }'}").partition(": ")[2]
_SOURCE = Cncf().document(
    "orders: {call: asyncapi, with: {document: {endpoint: 'file://api.json'}, operation: it, "
    f"subscription: {{consume: {{amount: 2}}, foreach: {{do: [{{pack: {_PACK}}}]}}}}}}, "
    "metadata: {sluice: {retry: {max_attempts: 20}}}}"
)


class Connection:
    """To a stream that holds MESSAGES, and whose consumers give out one message at a time."""

    def __init__(self, replica, consumers):
        self._replica, self._consumers, self._world = replica, consumers, replica.world

    async def streams_of(self, subject):
        return ["orders"]

    async def keeps_unwanted(self, stream):
        return True

    consumer_info = nats._Connection.consumer_info

    async def api(self, call, config=None, **_):
        await self._replica.point(f"before {call}")
        name = call.rpartition(".")[2]
        if config:
            self._consumers.setdefault(name, SimpleNamespace(next=config.get("opt_start_seq", 1), free_at=0))
        if (consumer := self._consumers.get(name)) is None:
            raise BrokerError("consumer not found", 10014)
        if "DELETE" in call:
            del self._consumers[name]
        delivered = consumer.next if consumer.free_at else consumer.next - 1
        await self._replica.point(f"after {call}")
        place = {"delivered": {"stream_seq": delivered}, "num_pending": len(MESSAGES) - delivered}
        return {"config": {}, "created": format_time(T0), **place}

    async def await_next(self, stream, name):
        while (consumer := self._consumers.get(name)) and consumer.free_at > self._world.loop.time():
            await asyncio.sleep(1)
        await self._replica.reach()
        if not consumer or consumer.next > len(MESSAGES):
            raise BrokerError("nothing came")
        sequence, consumer.free_at = consumer.next, self._world.loop.time() + 1
        await self._replica.point(f"after pulling {sequence}")
        metadata = SimpleNamespace(sequence=SimpleNamespace(stream=sequence))
        data = MESSAGES[sequence - 1].encode()
        return SimpleNamespace(reply=(name, sequence), data=data, headers=None, metadata=metadata)

    async def answer(self, reply, answer):
        name, sequence = reply
        await self._replica.point(f"before acknowledging {sequence}")
        (state,) = (each for each in self._world.judge.states.values() if each.identity.run_id in name)
        memos = [frame.memo.value for frame in state.frames() if frame.memo]
        if memos and (memos[0]["position"] or 0) < sequence:
            self._world.judge.object(f"the message {sequence} was acknowledged before its commit")
        if (consumer := self._consumers.get(name)) and consumer.next == sequence:
            consumer.next, consumer.free_at = sequence + 1, 0
        await self._replica.point(f"after acknowledging {sequence}")

    async def close(self):
        pass


@pytest.fixture(autouse=True)
def scenario(monkeypatch):
    consumers, worlds, run = defaultdict(dict), [], World.run

    async def connect(kind, egress, *_, **__):
        replica = next((each for each in worlds[-1].replicas if each.controller.egress is egress), None)
        if replica is None:
            raise asyncio.CancelledError
        return Connection(replica, consumers[worlds[-1]])

    text = json.dumps(api("nats://bus.test", "orders"))
    monkeypatch.setattr(asyncapi, "pinned_resource", lambda _, node: OutsideDocument("file://api.json", text, node))
    monkeypatch.setattr(World, "run", lambda world: worlds.append(world) or run(world))
    monkeypatch.setattr(nats, "connect", connect)
    monkeypatch.setattr(executor, "preload", lambda _: asyncio.sleep(0))
    bus = {"type": "http", "url": "http://bus.test:4222", "classification": "CONFIDENTIAL"}
    manifests = [("Connector", "bus", bus), ("WorkflowDefinition", "main", {"source": _SOURCE})]
    monkeypatch.setitem(SCENARIOS, NAME, {"manifests": manifests, "commands": []})


def test_without_faults_each_message_is_worked_on_in_order():
    world = fault_free(NAME)
    assert (world.judge.faults, world.outcome["output"]) == ([], MESSAGES[:2])
    assert [work.label.split()[1] for work in world.outside.works] == ["pack-a", "pack-b"]


@pytest.mark.parametrize("schedules", [crashes, interruptions, lambda name: [f"{name}:{seed}" for seed in range(12)]])
def test_faults_change_nothing(schedules):
    names = schedules(NAME)
    assert len(names) > 10
    assert not (found := complaints((name, simulate(name)) for name in names)), "\n".join(found[:5])
