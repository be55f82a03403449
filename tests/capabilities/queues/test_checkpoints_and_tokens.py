"""Checkpoints, tokens and typed failures between the operator and a worker, on a real server."""

import asyncio
import contextlib
import io
import os
import subprocess
import sys
import tarfile
from decimal import Decimal

import pytest

from sluice.capabilities.queues import assignments
from sluice.capabilities.queues.nats.sweeping import sweep
from sluice.engine.inputs import Checkpointed, Outcome
from sluice.values import codec, task_tokens
from sluice.values.times import MINUTE
from sluice.worker import Deferred, Retry
from sluice.worker.settings import Settings
from tests.capabilities.queues.rig import ADDRESS, until
from tests.support import ROOT

FIRST_RELEASE = "e0ca8dc"


def checkpoints(attempt):
    return [event.value for event in attempt.events if isinstance(event, Checkpointed)]


async def test_many_checkpoints_cost_few_commits_and_the_last_precedes_the_report(rig):
    def work(payload, task):
        for number in range(task.last_checkpoint, 100):
            task.checkpoint(number)
        task.checkpoint({"sum": Decimal("1.10")})
        raise Retry("later")

    await rig.serve(work=work)
    # With the operator's clock stopped, only the first and the last are due.
    now = rig.now()
    rig.link().clock = lambda: now
    attempt = await rig.send(checkpoint=7)
    assert (await attempt.outcome()).outcome is Outcome.FAILED
    assert len(checkpoints(attempt)) <= 2 and codec.dumps(checkpoints(attempt)[-1]) == '{"sum":1.10}'
    await rig.executor.release(attempt.running)
    await rig.link().connection.send_put_off()
    assert await rig.link().connection.last(ADDRESS.ledger, ADDRESS.result(">")) is None


async def test_the_next_operator_finds_the_checkpoint_of_a_worker_that_died_meanwhile(rig):
    began, go_on, saved = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def work(payload, task):
        began.set()
        await go_on.wait()
        await task.checkpoint("half")
        saved.set()
        await asyncio.Event().wait()

    worker = await rig.serve(work=work)
    first = await rig.send()
    await began.wait()
    await rig.stop_operator()
    go_on.set()
    await saved.wait()
    worker.task.cancel()
    await asyncio.wait([worker.task])
    await rig.start_operator()
    rig.link().heartbeat_timeout = 1
    adopted = rig.adopt(first)
    assert (await adopted.outcome()).outcome is Outcome.UNKNOWN
    assert checkpoints(adopted) == ["half"]

    async def awaited(runs):
        return {run: {first.running.call.id} for run in runs}

    await rig.stop_operator()
    await rig.start_operator()
    await sweep(rig.link(), rig.link().connection, awaited)
    again = rig.adopt(first)
    assert await until(lambda: checkpoints(again)) == ["half"]
    assert rig.dropped == 0


async def test_a_malformed_checkpoint_is_dropped_and_counted(rig):
    attempt = await rig.send()
    await rig.queued(1)
    [id] = rig.link().attempts
    for data in (b"{", b'"' + b"x" * 40_000 + b'"', b"1"):
        await rig.link().connection.store(ADDRESS.checkpoint(id), data)
    assert await until(lambda: checkpoints(attempt)) == [1]
    assert rig.dropped == 2


async def test_a_deferred_attempt_frees_the_slot_and_its_token_is_the_committed_one(rig):
    tokens = []
    await rig.serve(work=lambda payload, task: tokens.append(task.token) or Deferred(), concurrency=1)
    attempts = [await rig.send(), await rig.send()]
    assert [(await attempt.outcome()).outcome for attempt in attempts] == [Outcome.DEFERRED] * 2
    digests = {attempt.running.call.ticket["tokenDigest"] for attempt in attempts}
    assert set(map(task_tokens.digest, tokens)) == digests and len(digests) == 2
    assert task_tokens.instance_of(tokens[0]) == (ADDRESS.namespace, "order")


@pytest.mark.parametrize(
    ("sent", "outcome", "status"),
    [
        (b'{"outcome":"success","result":{"a":1.10}}', Outcome.SUCCEEDED, None),
        (b'{"outcome":"fail","message":"no"}', Outcome.REFUSED, 500),
        # Fields of its own that a worker in another language may have been sending.
        (b'{"outcome":"fail","message":"no","type":7,"status":"bad","data":[],"error":"x"}', Outcome.REFUSED, 500),
        (b'{"outcome":"fail","errorStatus":402,"errorData":"' + b"x" * 20_000 + b'"}', Outcome.REFUSED, 402),
    ],
    ids=range(4),
)
def test_a_result_needs_none_of_the_optional_fields(sent, outcome, status):
    report = assignments._outcome(assignments.read_result(sent), None, 0)
    assert (report.outcome, report.failure and report.failure.status) == (outcome, status)
    assert not (report.failure and (report.failure.data or report.failure.type))


OLD_WORKER = """
import asyncio, os, sys
from sluice.worker import Fail, Retry, Worker
from sluice.worker.service import Service
from sluice.worker.settings import Settings

assert sys.modules["sluice"].__file__.startswith(os.environ["PYTHONPATH"])
worker = Worker()

@worker.handler("work")
def work(payload, task):
    if payload == "fail":
        raise Fail("no")
    if payload == "retry":
        raise Retry("later", after=60)
    return payload

asyncio.run(Service(worker, lambda: Settings.read(os.environ)).run())
"""


async def test_the_first_release_s_worker_serves_tasks_that_have_a_token_and_a_checkpoint(rig, tmp_path):
    command = ["git", "archive", f"{FIRST_RELEASE}:operator"]
    git = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=subprocess.PIPE)
    archive, _ = await git.communicate()
    if git.returncode:
        pytest.skip("this clone lacks the release's commit")
    with tarfile.open(fileobj=io.BytesIO(archive)) as source:
        source.extractall(tmp_path / "old", filter="data")
    env = os.environ | Settings(ADDRESS, await rig.worker_endpoint()).variables() | {"PYTHONPATH": f"{tmp_path}/old"}
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", OLD_WORKER, env=env, cwd=tmp_path)
    try:
        done, failed, retried = [
            await (await rig.send(payload, checkpoint={"page": 3})).outcome()
            for payload in (codec.loads("1.10"), "fail", "retry")
        ]
        assert codec.dumps(done.result) == "1.10"
        assert (failed.outcome, failed.failure.message) == (Outcome.REFUSED, "The handler failed: no")
        assert (retried.outcome, retried.retry_after, rig.dropped) == (Outcome.FAILED, MINUTE, 0)
    finally:
        with contextlib.suppress(ProcessLookupError):
            worker.kill()
        await worker.wait()
