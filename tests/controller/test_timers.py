import asyncio
import random

import pytest

from sluice.controller.timers import Timers
from tests.simulation.clock import VirtualLoop
from tests.support import T0


def in_virtual_time(story):
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(T0)) as runner:
        return runner.run(story())


@pytest.mark.parametrize("seed", range(5))
def test_each_key_fires_once_at_its_earliest_time_unless_it_is_cancelled(seed):
    async def story():
        clock, dice, due, fired = asyncio.get_running_loop().time, random.Random(seed), {}, []
        timers = Timers(lambda key: fired.append(clock() - due.pop(key)))
        for _ in range(8000):
            key, seconds = ("default", str(dice.randrange(40))), dice.choice([0.01, 1, 600]) * dice.random()
            if dice.random() < 0.5:
                timers.cancel(key)
                due.pop(key, None)
            else:
                timers.set(key, seconds)
                due[key] = min(due.get(key, clock() + seconds), clock() + seconds)
            if dice.random() < 0.02:
                await asyncio.sleep(0.1)
        await asyncio.sleep(601)
        return due, fired

    missed, lateness = in_virtual_time(story)
    assert not missed and len(lateness) > 100
    assert max(map(abs, lateness)) < 0.002


def test_cancelled_timers_do_not_pile_up_and_cleared_ones_never_fire():
    async def story():
        fired, key = [], ("default", "order")
        timers = Timers(fired.append)
        for _ in range(10_000):
            timers.cancel(key)
            timers.set(key, 600)
        held = len(timers._heap)
        timers.clear()
        await asyncio.sleep(601)
        return held < 2000, fired

    assert in_virtual_time(story) == (True, [])
