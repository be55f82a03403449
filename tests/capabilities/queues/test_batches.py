"""A worker takes a backlog in batches, on real servers, and gives up nothing for it."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from sluice.worker import broker
from sluice.worker.broker import Connection
from sluice.worker.sharing import SharedRequest, SharedRequests
from sluice.worker.wire import EARLY, Lane
from tests.capabilities.queues.rig import ADDRESS, Gate, Rig, Server, until


async def backlog(rig, count, handler="work"):
    before = len(rig.link().attempts)
    attempts = [await rig.send(number, handler) for number in range(before, before + count)]
    await rig.queued(before + count)
    return attempts


@pytest.mark.parametrize("suite", ["bookworm", "trixie"], ids=["2.9", "2.10"])
async def test_a_pull_ends_with_what_there_is_and_leaves_nothing_for_the_next(tmp_path, suite):
    rig = Rig(await Server(tmp_path / "nats", suite=suite).start())
    try:
        await rig.start_operator()
        await backlog(rig, 7)
        connection, lane = rig.link().connection, Lane.of("work@1", 0).consumer

        async def all_counted():
            return (await connection.api(f"CONSUMER.INFO.{ADDRESS.tasks}.{lane}"))["num_pending"] == 7

        await until(all_counted)
        assert [len(await connection.pull(ADDRESS.tasks, lane, most)) for most in (4, 8, 8)] == [4, 3, 0]
    finally:
        await rig.close()


@pytest.mark.parametrize(("suite", "taken"), [("bookworm", []), ("trixie", [1])], ids=["2.9", "2.10"])
async def test_a_pull_waits_for_the_next_task_where_the_server_can_end_it(tmp_path, suite, taken, monkeypatch):
    monkeypatch.setattr(broker, "_PULL_SECONDS", 60)
    rig = Rig(await Server(tmp_path / "nats", suite=suite).start())
    try:
        await rig.start_operator()
        connection, lane = rig.link().connection, Lane.of("work@1", 0)
        await rig.link().ensure_lane(connection, lane)
        assert await connection.pull_next(ADDRESS.tasks, lane.consumer, 0.005) == []
        waiting = asyncio.create_task(connection.pull_next(ADDRESS.tasks, lane.consumer, 9))
        await backlog(rig, 2)
        assert [message.metadata.sequence.stream for message in await waiting] == taken
    finally:
        await rig.close()


async def test_a_pull_that_the_server_keeps_is_given_up_and_its_task_is_not_lost(rig, monkeypatch):
    connection, lane = rig.link().connection, Lane.of("work@1", 0)
    await rig.link().ensure_lane(connection, lane)
    with monkeypatch.context() as patch:
        patch.setattr(broker, "_PULL_SECONDS", 0.01)
        # The server treats it as it does a pull that has lost the last task to another.
        assert await connection._ask_briefly(ADDRESS.tasks, lane.consumer, b'{"batch":1}') is None
    await backlog(rig, 1)
    [message] = await until(lambda: connection.pull(ADDRESS.tasks, lane.consumer))
    assert (message.metadata.sequence.stream, message.metadata.num_delivered) == (1, 1)


async def test_a_task_is_announced_early_only_if_the_one_before_it_has_been_claimed(rig):
    early = []

    async def hear(message):
        early.append(EARLY in (message.headers or {}))

    await rig.link().connection.listen(ADDRESS.subject("wake"), hear)
    for count in (1, 2):
        await backlog(rig, 1)
        await until(lambda: early.count(False) == count)  # noqa: B023
    assert early == [True, False, False]
    gate = Gate()
    await rig.serve(work=gate.handle)
    await until(lambda: all(attempt.claimed for attempt in rig.link().attempts.values()))
    attempt = await rig.send(2, "work")
    await until(lambda: len(early) == 5)
    assert early[3:] == [True, False]
    gate.open()
    assert (await attempt.outcome()).result == 2


async def test_closing_sends_what_was_put_off(rig, monkeypatch):
    monkeypatch.setattr(broker, "_SOON_SECONDS", 3600)
    await backlog(rig, 3)
    link = rig.link()
    connection, _ = await link._dial()
    connection.send_soon(f"$JS.API.STREAM.MSG.DELETE.{ADDRESS.tasks}", b'{"seq": 2}')
    await connection.close()

    async def deleted():
        return (await link.connection.api(f"STREAM.INFO.{ADDRESS.tasks}"))["state"].get("num_deleted")

    assert await until(deleted) == 1


async def test_a_backlog_takes_few_pulls_and_reads_of_the_epoch_and_no_more_than_there_is_room_for(rig, monkeypatch):
    attempts, asked = await backlog(rig, 100), Counter()
    pull, last = Connection.pull, Connection.last

    def counted(method):
        return lambda connection, *arguments: asked.update([method]) or method(connection, *arguments)

    monkeypatch.setattr(Connection, "pull", counted(pull))
    monkeypatch.setattr(Connection, "last", counted(last))
    gate = Gate()
    await rig.serve(work=gate.handle, concurrency=90)
    await until(lambda: len(gate.began) == 90)
    assert asked[pull] < 20 and asked[last] < 90
    assert sorted(gate.began) == [*range(90)]
    gate.open()
    assert [(await attempt.outcome()).result for attempt in attempts] == sorted(gate.began) == [*range(100)]


async def test_a_batch_passes_no_older_task_of_another_handler(rig):
    for handler in ("a", "b", "a"):
        await backlog(rig, 4, handler)
    gate = Gate()
    await rig.serve(a=gate.handle, b=gate.handle, concurrency=8)
    await until(lambda: len(gate.began) == 8)
    assert sorted(gate.began) == [*range(8)]


async def test_nobody_gets_the_answer_to_a_request_that_was_sent_before_it_asked():
    shared, sent, answer = SharedRequest(), [], asyncio.Event()

    async def request():
        sent.append(number := len(sent))
        await answer.wait()
        return number

    early = [asyncio.create_task(shared.join(request)) for _ in range(2)]
    await until(lambda: sent)
    late = [asyncio.create_task(shared.join(request)) for _ in range(3)]
    await asyncio.sleep(0)
    late.pop(0).cancel()
    answer.set()
    assert await asyncio.gather(*early, *late) == [0, 0, 1, 1]


async def test_only_requests_with_one_key_are_shared():
    shared, sent = SharedRequests(), []

    async def request(key):
        sent.append(key)
        return key

    assert await asyncio.gather(*(shared.join(key, partial(request, key)) for key in "abab")) == [*"abab"]
    assert sent == [*"ab"]
