"""What the promise costs with no controller: a bare status write, and a bare trip through a queue to the real worker.

A step needs one of each, and an item of a wide loop needs the trip. Of the operator, only its link to NATS takes part.
"""

import asyncio
import contextlib
import itertools
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.bench import each, timed
from benchmarks.chains import (
    AT_ONCE,
    HANDLERS,
    PAYLOAD,
    WORKER_ARGUMENTS,
    step_ms_alone,
    steps_per_s,
    unserved_instances,
)
from benchmarks.temporal_peer import STEPS
from sluice.capabilities.queues.nats.link import QueueLink, TrackedAttempt
from sluice.capabilities.queues.nats.streams import StreamOptions
from sluice.kube.api import INSTANCES
from sluice.worker import wire
from sluice.worker.broker import Connection, Endpoint
from tests.capabilities.queues.rig import ADDRESS, Server, until

_HANDLER = wire.handler_id("echo", "1")
_LANE = wire.Lane.of(_HANDLER, 0)


@contextlib.asynccontextmanager
async def _queue():
    """Yields a function that makes one trip. NATS is on loopback, and syncs each write as the chart's does."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        server = Server(Path(directory, "nats"))
        server.config = 'jetstream: {store_dir: /data, sync_interval: "always"}'
        await server.start()
        stack.callback(server.kill)

        async def dial():
            return await Connection.open(Endpoint(server.url), name="floor"), StreamOptions()

        link = QueueLink(ADDRESS, dial, lambda: int(time.time() * 1000), lambda: secrets.token_hex(5))
        stack.callback(asyncio.create_task(link.run()).cancel)
        await until(lambda: link.connection)
        (handlers := Path(directory, "handlers.py")).write_text(HANDLERS)
        settings = {"SLUICE_NATS_URL": server.url, "SLUICE_NAMESPACE": ADDRESS.namespace, "SLUICE_QUEUE": ADDRESS.queue}
        command = [sys.executable, "-m", "sluice", "worker", handlers, *WORKER_ARGUMENTS]
        worker = stack.enter_context(subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.DEVNULL))
        stack.callback(worker.kill)
        await until(lambda: link.serves(_HANDLER))
        numbers = itertools.count(1)
        yield lambda: _trip(link, next(numbers))


async def _trip(link, number):
    """Publishes a task, and returns once its result is stored. The operator would also delete that."""
    expires = int(time.time()) + 600
    attempt = TrackedAttempt(f"{0:024}.{expires}.{number}-1", _HANDLER, _LANE)
    link.attempts[attempt.id] = attempt
    names = {"handler": "echo", "handler_version": "1", "payload_version": "1", "idempotency_key": attempt.id}
    task = wire.Assignment(
        protocol=1,
        id=attempt.id,
        epoch=link.epoch,
        expires=expires * 1000,
        attempt=1,
        recovery="IDEMPOTENT",
        payload=msgspec.Raw(msgspec.json.encode(PAYLOAD)),
        **names,
    )
    while not attempt.result:
        # The link marks a task stale that the consumer has passed over.
        if not attempt.task_sequence or attempt.stale:
            attempt.stale = False
            await link.publish(link.connection, attempt, task)
        await attempt.changed.wait()
        attempt.changed.clear()
    del link.attempts[attempt.id]
    if msgspec.json.decode(attempt.result.result) != PAYLOAD:
        raise SystemExit(f"The worker answered {attempt.result}")


async def measure(bench, items, width):
    """Milliseconds for a step of a lone run, items a second, and steps a second in a crowd."""
    idle = await unserved_instances(bench, AT_ONCE)

    async def commit(instance):
        """The least status that differs from the one before."""
        status = {"state": instance["metadata"]["resourceVersion"]}
        return await bench.api.replace_status(INSTANCES, instance, status)

    async with _queue() as trip:

        async def chain():
            instance = await commit(idle.pop())
            for _ in range(STEPS):
                await trip()
                instance = await commit(instance)
            idle.append(instance)

        alone = await step_ms_alone(chain)
        return alone, items / await timed(each(range(items), lambda _: trip(), width)), await steps_per_s(chain)
