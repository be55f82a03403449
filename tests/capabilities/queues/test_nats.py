import asyncio
import json
import sys

import pytest
from msgspec.structs import replace

from sluice.capabilities.queues import assignments
from sluice.capabilities.queues.nats.sweeping import sweep
from sluice.engine.inputs import Outcome
from sluice.values import codec
from sluice.values.times import DAY, MINUTE
from sluice.worker.settings import Settings
from sluice.worker.wire import Lane
from tests.capabilities.queues.rig import ADDRESS, Gate, until

WORK = Lane.of("work@1", 0)


def stop(attempt, how="abort"):
    attempt.running.update(replace(attempt.running.call, stop=how))


def trace_of(rig):
    [trace] = rig.link().attempts.values()
    return trace


async def test_a_result_keeps_its_numbers_and_stays_until_it_is_released(rig):
    await rig.serve(work=lambda payload, task: payload)
    text = f'{{"price":1.10,"bulk":"{"x" * 255 * 1024}"}}'
    attempt = await rig.send(codec.loads(text))
    assert codec.dumps((await attempt.outcome()).result) == text
    assert await rig.count(ADDRESS.ledger) == 3
    await rig.executor.release(attempt.running)
    assert await rig.settles_at(ADDRESS.ledger, 2) and await rig.settles_at(ADDRESS.tasks, 0)


async def test_steps_follow_one_another_with_no_polling(rig, monkeypatch):
    monkeypatch.setattr("sluice.worker.lanes._SCAN_SECONDS", 3600)
    await rig.serve(work=Gate(opened=True).handle)
    await until(lambda: rig.link().workers)
    requests = []
    connection, request = rig.link().connection, rig.link().connection.request
    monkeypatch.setattr(
        connection, "request", lambda subject, *rest: requests.append(subject) or request(subject, *rest)
    )
    for number in range(30):
        attempt = await rig.send(number)
        await asyncio.wait_for(attempt.task, 60)
        assert (attempt.reports[0].result, attempt.delays) == (number, [])
    # Apart from the regular look at the epoch: the lane, and then one request for each step.
    assert len([subject for subject in requests if "MSG.GET" not in subject]) == 1 + 30


async def test_higher_priorities_go_first_and_equal_ones_in_order_across_handlers(rig):
    sent = [("a", 0), ("a", 0), ("b", 0), ("a", 5), ("a", 0), ("b", 0), ("b", 9), ("b", 0), ("a", 9)]
    attempts = []
    for number, (handler, priority) in enumerate(sent):
        attempts.append(await rig.send(number, handler, priority=priority))
        await rig.queued(number + 1)
    gate = Gate(opened=True)
    await rig.serve(a=gate.handle, b=gate.handle, concurrency=1)
    await asyncio.gather(*(attempt.outcome() for attempt in attempts))
    assert gate.began == [6, 8, 3, 0, 1, 2, 4, 5, 7]


async def test_a_worker_takes_only_its_own_handlers_and_no_more_than_it_can_run(rig):
    gate = Gate()
    await rig.serve(work=gate.handle, concurrency=2)
    other, *attempts = [await rig.send(0, "other"), *[await rig.send(number) for number in range(5)]]
    await until(lambda: len(gate.began) == 2)
    await rig.queued(6)
    assert sum(trace.claimed for trace in rig.link().attempts.values()) == 2
    rig.skew = 5000
    for trace in rig.link().attempts.values():
        trace.changed.set()
    await until(lambda: other.delays == ["NoWorker"])
    gate.open()
    assert [(await attempt.outcome()).result for attempt in attempts] == [*range(5)]
    assert not any(attempt.delays for attempt in attempts)


async def test_copies_of_a_message_run_once_among_many_workers(rig):
    gate, attempt = Gate(opened=True), await rig.send("once")
    await rig.queued(1)
    connection, subject = rig.link().connection, ADDRESS.task(WORK, trace_of(rig).id)
    message = await connection.last(ADDRESS.tasks, subject)
    for _ in range(20):
        await connection.store(subject, message.data)
    for _ in range(3):
        await rig.serve(work=gate.handle)
    await attempt.outcome()
    await until(lambda: _is_empty(rig))
    assert gate.began == ["once"]


async def _is_empty(rig):
    return await rig.count(ADDRESS.tasks) == 0


async def test_a_withdrawn_or_expired_attempt_never_runs_though_its_message_is_delivered(rig):
    withdrawn = await rig.send("withdrawn")
    rig.skew = -2 * DAY
    await rig.send("expired")
    await rig.queued(2)
    stop(withdrawn, "withdraw")
    report = await withdrawn.outcome()
    assert (report.outcome, report.failure.title) == (Outcome.FAILED, "No worker claimed the task for work@1")
    assert await rig.count(ADDRESS.tasks) == 2
    gate = Gate(opened=True)
    await rig.serve(work=gate.handle)
    await until(lambda: _is_empty(rig))
    assert gate.began == []


@pytest.mark.parametrize("recovery", ["IDEMPOTENT", "RECONCILE_ONLY"])
async def test_a_cancel_interrupts_only_what_may_be_repeated(rig, recovery):
    gate = Gate()
    await rig.serve(work=gate.handle)
    attempt = await rig.send("x", recovery=recovery)
    await until(lambda: gate.began)
    stop(attempt)
    await until(lambda: gate.tasks[0].cancelled)
    gate.open()
    expected = Outcome.INTERRUPTED if recovery == "IDEMPOTENT" else Outcome.SUCCEEDED
    assert (await attempt.outcome()).outcome is expected


async def test_a_claimed_attempt_that_times_out_is_unknown_until_its_late_result(rig):
    gate = Gate()
    await rig.serve(work=gate.handle)
    attempt = await rig.send("late", deadline=rig.now() + MINUTE)
    await until(lambda: gate.began)
    rig.link().heartbeat_timeout, rig.skew = DAY, MINUTE
    stop(attempt)
    assert (await attempt.outcome()).outcome is Outcome.UNKNOWN
    gate.open()
    assert (await attempt.outcome(1)).result == "late"


async def test_a_silent_worker_makes_the_outcome_unknown(rig):
    gate = Gate()
    worker = await rig.serve(work=gate.handle)
    attempt = await rig.send()
    await until(lambda: gate.began and trace_of(rig).claimed)
    worker.task.cancel()
    await asyncio.wait([worker.task])
    rig.link().heartbeat_timeout = 50
    trace_of(rig).changed.set()
    report = await attempt.outcome()
    assert (report.outcome, report.failure.title) == (Outcome.UNKNOWN, "The worker that claimed it has gone silent")


async def test_the_next_operator_adopts_a_result_a_running_attempt_and_one_never_published(rig):
    quick, slow = Gate(), Gate()
    await rig.serve(quick=quick.handle, slow=slow.handle)
    attempts = [await rig.send(1, "quick"), await rig.send(2, "slow")]
    await until(lambda: quick.began and slow.began)
    attempts.append(await rig.send(3, "quick"))
    await rig.stop_operator()
    quick.open()
    await rig.start_operator()
    assert quick.began == [1]
    adopted = [rig.adopt(attempt) for attempt in attempts]
    assert [(await adopted[index].outcome()).result for index in (0, 2)] == [1, 3]
    slow.open()
    assert (await adopted[1].outcome()).result == 2
    assert (quick.began, slow.began) == ([1, 3], [2])


@pytest.mark.parametrize("wipe", [False, True])
async def test_the_server_is_killed_with_one_attempt_running_and_one_waiting(rig, wipe):
    gate = Gate()
    await rig.serve(work=gate.handle, concurrency=1)
    running, waiting = await rig.send("running"), await rig.send("waiting")
    await until(lambda: gate.began)
    await rig.queued(2)
    subject = ADDRESS.task(WORK, assignments.attempt_id(waiting.running, waiting.running.call.ticket["expires"]))
    message = await rig.link().connection.last(ADDRESS.tasks, subject)
    rig.server.kill(wipe=wipe)
    await until(lambda: "QueueUnavailable" in waiting.delays)
    gate.open()
    await rig.server.start()
    assert (await running.outcome()).result == "running"
    if wipe:
        # As a worker that had taken it just before would still hold it.
        await rig.link().open_lane(rig.link().connection, WORK)
        await rig.link().connection.store(subject, message.data)
        assert (await (await rig.send("new")).outcome()).result == "new"
        rig.link().heartbeat_timeout = 1
        trace_of(rig).changed.set()
        assert "NATS has lost the queue's data" in (await waiting.outcome()).failure.title
        assert (waiting.reports[0].outcome, gate.began) == (Outcome.UNKNOWN, ["running", "new"])
    else:
        assert (await waiting.outcome()).result == "waiting"
        assert gate.began == ["running", "waiting"]


async def test_a_result_from_a_ledger_that_was_lost_deletes_nothing_in_the_next(rig):
    await rig.serve(work=lambda payload, task: payload)
    earlier, epoch = await rig.send("earlier"), rig.link().epoch
    await earlier.outcome()
    rig.server.kill(wipe=True)
    await rig.server.start()
    await until(lambda: rig.link().connection and rig.link().epoch != epoch)
    await (await rig.send("later")).outcome()
    await rig.executor.release(earlier.running)
    await rig.link().connection.send_put_off()
    assert await rig.count(ADDRESS.ledger) == 3


async def nothing_awaited(runs):
    return {}


async def test_an_unclaimed_attempt_whose_message_is_gone_is_published_again(rig):
    attempt = await rig.send("again")
    await rig.queued(1)
    await rig.link().connection.api(f"STREAM.PURGE.{ADDRESS.tasks}")
    await rig.serve(work=lambda payload, task: payload)
    await sweep(rig.link(), rig.link().connection, nothing_awaited)
    assert (await attempt.outcome()).result == "again"


async def test_an_attempt_that_its_consumer_skipped_is_published_again(rig):
    attempt = await rig.send("skipped")
    await rig.queued(1)
    # Its message stays in the stream, and is never delivered again.
    connection = rig.link().connection
    [message] = await connection.pull(ADDRESS.tasks, WORK.consumer)
    await connection.send(message.reply, b'-NAK {"delay": 3600000000000}')
    await rig.serve(work=lambda payload, task: payload)
    assert (await attempt.outcome()).result == "skipped"
    await until(lambda: _is_empty(rig))


async def test_foreign_messages_are_counted_and_dropped_and_block_nothing(rig):
    attempt = await rig.send("good")
    await rig.queued(1)
    connection, id, stranger = rig.link().connection, trace_of(rig).id, f"{'0' * 24}.1.1-1"
    for subject, data in [
        (ADDRESS.task(WORK, stranger), b"\xff not JSON"),
        (ADDRESS.task(WORK, stranger), b"[" * 100_000),
        (ADDRESS.result(id), b'{"outcome": "splendid"}'),
        (ADDRESS.result(stranger), b'{"outcome": "success"}'),
        (ADDRESS.subject("task", "elsewhere"), b"{}"),
        (ADDRESS.subject("ledger", "elsewhere"), b"{}"),
    ]:
        await connection.store(subject, data)
    await connection.send(ADDRESS.subject("heartbeat"), b"thump")
    later = await rig.send("later")
    await rig.serve(work=lambda payload, task: payload)
    assert [(await each.outcome()).result for each in (attempt, later)] == ["good", "later"]
    await until(lambda: rig.dropped == 4)
    await rig.settles_at(ADDRESS.tasks, 1)
    for each in (attempt, later):
        await rig.executor.release(each.running)
    await sweep(rig.link(), connection, nothing_awaited)
    assert (rig.dropped, await rig.count(ADDRESS.tasks), await rig.count(ADDRESS.ledger)) == (7, 0, 3)


async def claimed(rig):
    """An attempt that a worker of the test's own has claimed, and the subject for its result."""
    rig.link().heartbeat_timeout = DAY
    attempt = await rig.send()
    await rig.queued(1)
    id = trace_of(rig).id
    await rig.link().connection.store(ADDRESS.claim(id), b'{"worker": "mine"}')
    return attempt, ADDRESS.result(id)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"outcome": "ok"}', "Invalid enum value 'ok' - at `$.outcome`"),
        (b"", "empty"),
        (b'{"outcome": "success", "result": "caf\xe9"}', "UTF-8"),
    ],
    ids=["outcome", "empty", "latin-1"],
)
async def test_a_malformed_result_is_unknown_at_once_and_a_good_one_still_settles_it(rig, data, cause):
    attempt, subject = await claimed(rig)
    await rig.link().connection.store(subject, data)
    report = await attempt.outcome()
    assert (report.outcome, report.failure.title) == (Outcome.UNKNOWN, "The worker's result is malformed")
    assert cause.lower() in report.failure.detail.lower()
    await rig.link().connection.store(subject, b'{"outcome": "success", "result": 7}')
    assert ((await attempt.outcome(1)).result, rig.dropped) == (7, 1)


async def test_the_next_operator_finds_a_malformed_result_and_a_good_one_beneath_it(rig):
    attempt, subject = await claimed(rig)
    await rig.link().connection.store(subject, b'{"result": 7}')
    first = await attempt.outcome()
    await rig.stop_operator()
    await rig.start_operator()
    assert await rig.adopt(attempt).outcome() == first
    await rig.stop_operator()
    await rig.start_operator()
    for data in (b'{"outcome": "success", "result": 7}', b"}"):
        await rig.link().connection.store(subject, data)
    assert (await rig.adopt(attempt).outcome()).result == 7


async def test_a_claim_goes_once_its_time_is_over_and_nothing_awaits_it(rig):
    await rig.serve(work=lambda payload, task: payload)
    attempts = [await rig.send(run=run, deadline=rig.now() + MINUTE) for run in ("deleted", "alive")]
    for attempt in attempts:
        await attempt.outcome()
        await rig.executor.release(attempt.running)

    async def one_awaited(runs):
        return {assignments.run_token("alive"): {attempts[1].running.call.id}}

    async def claims_after_sweep(awaited):
        await sweep(rig.link(), rig.link().connection, awaited)
        return await rig.count(ADDRESS.ledger) - 1

    assert await claims_after_sweep(nothing_awaited) == 2
    rig.skew = 3 * MINUTE
    assert await claims_after_sweep(one_awaited) == 1
    assert await claims_after_sweep(nothing_awaited) == 0
    # As an instance that comes back from a backup would.
    rig.link().heartbeat_timeout = 1
    assert (await rig.adopt(attempts[0]).outcome()).outcome is Outcome.UNKNOWN


async def test_a_worker_that_runs_out_of_grace_interrupts_its_handlers(rig):
    gate = Gate()
    worker = await rig.serve(work=gate.handle, grace=0)
    attempt = await rig.send("x")
    await until(lambda: gate.began)
    worker.stop()
    await worker.task
    assert ((await attempt.outcome()).outcome, gate.interrupted) == (Outcome.UNKNOWN, ["x"])


HANDLERS = """
import pathlib, time
from sluice.worker import Worker
worker = Worker()

@worker.handler("work")
def work(payload, task):
    print("a handler may print")
    while not pathlib.Path(payload).exists():
        time.sleep(0.01)
    return task.attempt
"""


async def test_the_command_reads_its_secret_serves_metrics_and_drains_on_sigterm(rig, tmp_path, unused_tcp_port):
    (tmp_path / "handlers.py").write_text(HANDLERS)
    for name, value in Settings(ADDRESS, await rig.worker_endpoint()).variables().items():
        (tmp_path / name).write_text(value)
    arguments = ["worker", tmp_path / "handlers.py", "--config", tmp_path, f"--metrics-port={unused_tcp_port}"]
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "sluice", *arguments)
    try:
        attempt = await rig.send(str(tmp_path / "gate"))
        await until(lambda: rig.link().workers and trace_of(rig).claimed)
        process.terminate()
        await until(lambda: not rig.link().workers)
        left = await rig.send(str(tmp_path))
        reader, writer = await asyncio.open_connection("127.0.0.1", unused_tcp_port)
        writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert b"sluice_worker_running_tasks 1.0" in await reader.read()
        writer.close()
        (tmp_path / "gate").touch()
        assert ((await attempt.outcome()).result, await process.wait()) == (1, 0)
        assert (left.reports, trace_of(rig).claimed) == ([], False)
    finally:
        if process.returncode is None:
            process.kill()


async def test_once_runs_the_task_on_its_input_and_prints_only_the_result(tmp_path):
    (tmp_path / "handlers.py").write_text(HANDLERS)
    task = {"protocol": 1, "id": f"{'0' * 24}.1.1-2", "epoch": "", "expires": 1, "handler": "work", "attempt": 2}
    task |= {"handlerVersion": "1", "payloadVersion": "1", "idempotencyKey": "k", "recovery": "IDEMPOTENT"}
    command = [sys.executable, "-m", "sluice", "worker", tmp_path / "handlers.py", "--once"]
    process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1)
    output, _ = await process.communicate(json.dumps(task | {"payload": str(tmp_path)}).encode())
    assert json.loads(output) == {"outcome": "success", "result": 2}
