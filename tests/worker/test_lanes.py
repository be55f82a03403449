import asyncio
from types import SimpleNamespace

import pytest

from sluice.worker.lanes import Lanes
from sluice.worker.wire import EARLY, Address, Lane
from tests.simulation.clock import VirtualLoop
from tests.support import T0

TASK = SimpleNamespace(metadata=SimpleNamespace(sequence=SimpleNamespace(stream=1)))


class SlowToCount:
    """A server with no lanes to list, whose first pull misses the task."""

    def __init__(self):
        self.answers = [[], [TASK]]

    async def api(self, name, **body):
        return {"consumers": [], "limit": 1, "total": 0}

    async def pull(self, stream, consumer, most):
        return self.answers.pop(0)


def test_a_task_that_the_first_pull_misses_is_taken_without_waiting_for_a_round():
    async def story():
        lanes = Lanes(SlowToCount(), Address("shop", "q" * 32), ["echo@1"])
        await lanes.on_wake(SimpleNamespace(data=Lane.of("echo@1", 0).consumer.encode(), headers=None))
        assert await lanes.take(1) == []
        await asyncio.wait_for(lanes.wait(), 0.5)
        assert await lanes.take(1) == [TASK]

    loop = VirtualLoop(T0)
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(story())


class Recording(SlowToCount):
    """A server that notes how it is asked."""

    def __init__(self):
        self.asked = []

    async def pull(self, stream, consumer, most):
        self.asked.append("at once")
        return []

    async def pull_next(self, stream, consumer, seconds):
        self.asked.append("waiting")
        return [TASK]


@pytest.mark.parametrize(
    ("wakes", "asked"),
    [
        ([("a", True)], ["waiting"]),
        ([("a", True), ("a", False)], ["at once"]),
        ([("b", False), ("a", True)], ["at once"]),
    ],
    ids=["idle", "already stored", "another lane has work"],
)
async def test_only_an_idle_worker_waits_for_a_task_that_is_announced_early(wakes, asked):
    server = Recording()
    lanes = Lanes(server, Address("shop", "q" * 32), ["a@1", "b@1"])
    for handler, early in wakes:
        lane = Lane.of(f"{handler}@1", 9 if handler == "a" else 0)
        await lanes.on_wake(SimpleNamespace(data=lane.consumer.encode(), headers={EARLY: "1"} if early else None))
    await lanes.take(1)
    assert server.asked == asked
