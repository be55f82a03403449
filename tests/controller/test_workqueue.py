import asyncio

import pytest

from sluice.controller.fairness import Place
from sluice.controller.workqueue import WorkQueue


async def test_news_overtakes_the_backlog_and_no_key_is_lost_or_repeated():
    order = []

    async def reconcile(key):
        order.append(key[1])
        await asyncio.sleep(0)

    queue = WorkQueue("test", reconcile)
    for number in range(100):
        queue.add_to_backlog(("n", number))
    queue.add(("n", 99))
    queue.start()
    while len(queue):
        await asyncio.sleep(0)
    assert order == [99, *range(99)]


async def test_a_key_that_changes_while_it_runs_is_reconciled_again_and_never_twice_at_once():
    running, seen = [], []

    async def reconcile(key):
        running.append(key)
        seen.append(len(running))
        if len(seen) == 1:
            queue.add(key)
            queue.add_to_backlog(key)
        await asyncio.sleep(0)
        running.pop()

    queue = WorkQueue("test", reconcile)
    queue.start()
    queue.add(("n", "a"))
    while len(queue):
        await asyncio.sleep(0)
    assert seen == [1, 1]


async def served(keys, place_of, workers=1):
    order = []

    async def reconcile(key):
        order.append(key)

    queue = WorkQueue("test", reconcile, workers)
    queue.place_of = place_of
    for key in keys:
        queue.add(key)
    queue.start()
    while len(queue):
        await asyncio.sleep(0)
    assert sorted(order) == sorted(keys)
    return order


async def test_namespaces_take_turns_and_so_do_the_definitions_in_each():
    burst = [("busy", f"a{number}") for number in range(2000)]
    order = await served([*burst, ("busy", "b0"), ("quiet", "a0")], lambda key: Place(key[1][0]))
    assert order[:4] == [burst[0], ("quiet", "a0"), ("busy", "b0"), burst[1]]


async def test_runs_under_way_go_before_new_ones():
    order = await served([("n", "new1"), ("n", "new2"), ("n", "old")], lambda key: Place(new=key[1] != "old"))
    assert [name for _, name in order] == ["old", "new1", "new2"]


@pytest.mark.parametrize(
    ("new", "earlier", "most"),
    [
        pytest.param(True, [], 96, id="alone"),
        pytest.param(True, [("busy", "b")], 8, id="beside a definition"),
        pytest.param(True, [("other", "a")], 3, id="beside a namespace"),
        pytest.param(True, [("other", "a")] + [("busy", "a")] * 400, 3, id="while a neighbour rests"),
        pytest.param(True, [("other", "a")] + [("busy", "a")] * 581, 8, id="once it has gone"),
        pytest.param(True, [("other", "b")] + [("busy", "a")] * 1000, 96, id="alone again"),
        pytest.param(False, [("other", "a")], 48, id="under way"),
    ],
)
async def test_a_burst_leaves_workers_for_others(new, earlier, most):
    running = []

    async def reconcile(key):
        if key not in earlier:
            running.append(key[0])
            await asyncio.Event().wait()

    queue = WorkQueue("test", reconcile, 128)
    queue.place_of = lambda key: Place(key[1][0], new=new)
    queue.start()
    for key in earlier:
        queue.add(key)
        await asyncio.sleep(0)
    for number in range(2000):
        queue.add(("busy", f"a{number}"))
    queue.add(("quiet", "a"))
    await asyncio.sleep(0)
    assert running == ["busy"] * most + ["quiet"]
    await queue.stop()
