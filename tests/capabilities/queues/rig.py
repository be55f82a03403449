"""A real nats-server on loopback, with the operator's queue executor on one side and workers on the other."""

import asyncio
import base64
import contextlib
import itertools
import json
import re
import secrets
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

from scripts import tools
from sluice.api.queue import QueueSpec
from sluice.capabilities.queues.executor import QueueExecutor
from sluice.capabilities.queues.nats.accounts import AccountAuthority
from sluice.capabilities.queues.nats.link import QueueLink
from sluice.capabilities.queues.nats.servers import DefaultServer, NatsServers
from sluice.engine.effects import Call
from sluice.engine.inputs import Delayed, Reported
from sluice.engine.state import Identity
from sluice.runtime.executor import InstanceContext, RunningCall
from sluice.runtime.outbound.egress import Egress, EgressRule
from sluice.values import task_tokens
from sluice.values.levels import UNMARKED
from sluice.worker import Worker
from sluice.worker.service import Service
from sluice.worker.settings import Settings
from sluice.worker.wire import Address

ADDRESS = Address("shop", "orders00000000000000000000000001")
SEED = "seed"
_steps = itertools.count(1)


async def until(probe):
    async with asyncio.timeout(60):
        while not (found := await value if asyncio.iscoroutine(value := probe()) else value):
            await asyncio.sleep(0.01)
    return found


class Server:
    """By default it has the accounts that the chart's has. `suite` is the Debian release whose server it runs."""

    def __init__(self, directory, config=None, *, suite="trixie", env=None, host="127.0.0.1"):
        self._directory, self.port, self.suite, self._env = directory, -1, suite, env
        self._host = host
        directory.mkdir()
        (directory / "accounts.conf").write_text(AccountAuthority(SEED.encode()).server_config())
        accounts = "include accounts.conf\nresolver: {type: full, dir: /data/accounts}"
        self.config = f"jetstream: {{store_dir: /data}}\n{accounts if config is None else config}\n"

    async def start(self):
        config = self._directory / "nats.conf"
        config.write_text(re.sub(r"(?<=dir: )/data[/a-z]*", lambda path: f'"{self._directory}{path[0]}"', self.config))
        listen = ["-a", self._host, "-p", str(self.port), "--ports_file_dir", self._directory]
        command = [tools.nats_server(self.suite), "-c", config, "-l", self._directory / "log", *listen]
        self._process = subprocess.Popen(command, env=self._env)

        def ports():
            assert self._process.poll() is None, "nats-server ended"
            return "".join(path.read_text() for path in self._directory.glob(f"*_{self._process.pid}.ports"))

        self.port = int(json.loads(await until(ports))["nats"][0].rpartition(":")[2])
        self.url = f"nats://{self._host}:{self.port}"
        return self

    def kill(self, *, wipe=False, how=signal.SIGKILL):
        self._process.send_signal(how)
        self._process.wait()
        if wipe:
            shutil.rmtree(self._directory / "data")


def servers(default=None, stored=None, allow=()):
    """The operator's way to NATS, with these Secrets in every namespace."""

    async def get(_, namespace, name):
        data = (stored or {}).get(name)
        return data and {"data": {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}}

    return NatsServers(
        api=SimpleNamespace(get=get),
        egress=Egress(EgressRule.parse(allow)),
        clock=lambda: int(time.time() * 1000),
        own_namespace="sluice-system",
        default=DefaultServer.model_validate(default or {}),
    )


async def _token(identity, call):
    return task_tokens.join(identity.namespace, identity.name, call.id.encode().ljust(16))


class Attempt:
    def __init__(self, executor, call, run_id, adopted):
        self.events = []
        context = InstanceContext(Identity(run_id, "uid", "order", ADDRESS.namespace), None)
        self.running = RunningCall(context, call, adopted, self.events.append)
        self.task = asyncio.create_task(self._run(executor))

    async def _run(self, executor):
        self.running.report(await executor.run(self.running))

    @property
    def reports(self):
        return [event.report for event in self.events if isinstance(event, Reported)]

    @property
    def delays(self):
        return [event.reason for event in self.events if isinstance(event, Delayed)]

    async def outcome(self, index=0):
        await until(lambda: self.reports[index:] or (self.task.done() and self.task.result()))
        return self.reports[index]


class Rig:
    """It is also the executor's directory, of one queue."""

    def __init__(self, server, ways=None, nats=None):
        self.server = server
        self.ways = ways or servers({"url": server.url, "accountsSecret": "nats"}, {"nats": {"seed": SEED}})
        self.spec = QueueSpec.model_validate({"id": ADDRESS.queue, "nats": nats or {}})
        self.skew = 0
        self.dropped = 0
        self.tasks = []
        self._operator = []

    def now(self):
        return int(time.time() * 1000) + self.skew

    def known(self, address):
        return self.spec

    async def find(self, address):
        return self.spec

    def link(self, address=ADDRESS):
        return self._link

    def changed(self, address):
        pass

    def _count(self, count):
        self.dropped += count

    async def start_operator(self):
        self._link = QueueLink(
            ADDRESS, lambda: self.ways.dial(ADDRESS, self.spec.nats, "uid"), self.now, lambda: secrets.token_hex(5)
        )
        self._link.on_dropped = self._count
        self.executor = QueueExecutor(directory=self, job_executor=None, issue_token=_token, clock=self.now)
        self._operator.append(asyncio.create_task(self._link.run()))
        await self._link.tried.wait()
        return self

    async def stop_operator(self):
        await _cancel(self._operator)

    async def close(self):
        await _cancel(self.tasks)
        await self.stop_operator()
        self.server.kill()

    async def send(
        self, payload=None, handler="work", *, priority=0, recovery="RECONCILE_ONLY", deadline=None, run="run", **more
    ):
        step, versions = next(_steps), {"handlerVersion": "1", "payloadVersion": "1"}
        request = {"queue": ADDRESS.queue, "handler": handler, "payload": payload, "priority": priority, **versions}
        fields = {"id": f"{step}-1", "key": f"{run}-{step}", "step": step, "attempt": 1, "serial": step, "items": ()}
        fields |= {"kind": "queue", "task": "step", "sensitivity": UNMARKED, "recovery": recovery, "deadline": deadline}
        context = InstanceContext(Identity(run, name="order", namespace=ADDRESS.namespace), None)
        ticket = await self.executor.ticket(context, Call(request=request, **fields))
        return self._follow(Call(request=request, ticket=ticket, **fields, **more), run, adopted=False)

    def adopt(self, attempt):
        return self._follow(attempt.running.call, attempt.running.context.identity.run_id, adopted=True)

    def _follow(self, call, run, *, adopted):
        attempt = Attempt(self.executor, call, run, adopted)
        self._operator.append(attempt.task)
        return attempt

    async def count(self, stream):
        connection = await until(lambda: self._link.connection)
        return (await connection.api(f"STREAM.INFO.{stream}"))["state"]["messages"]

    async def settles_at(self, stream, number):
        """Acknowledgements and deletions are sent a moment late."""

        async def reached():
            return await self.count(stream) == number

        return await until(reached)

    async def queued(self, number):
        await until(lambda: sum(bool(trace.task_sequence) for trace in self._link.attempts.values()) == number)

    async def worker_endpoint(self):
        return await self.ways.for_workers(ADDRESS, self.spec.nats, "uid")

    async def serve(self, *, concurrency=32, grace=25, endpoint=None, **handlers):
        worker, settings = Worker(concurrency=concurrency), Settings(ADDRESS, endpoint or await self.worker_endpoint())
        for name, handler in handlers.items():
            worker.handler(name)(handler)
        service = Service(worker, lambda: settings, grace=grace)
        self.tasks.append(task := asyncio.create_task(service.run()))
        return SimpleNamespace(stop=service.stop, task=task)


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    for task in tasks:
        with contextlib.suppress(asyncio.CancelledError):
            await task
    tasks.clear()


class Gate:
    """A handler that records its payloads, and then waits until it is opened."""

    def __init__(self, *, opened=False):
        self.began, self.tasks, self.interrupted, self._opened = [], [], [], asyncio.Event()
        if opened:
            self.open()

    def open(self):
        self._opened.set()

    async def handle(self, payload, task):
        self.began.append(payload)
        self.tasks.append(task)
        try:
            await self._opened.wait()
        except asyncio.CancelledError:
            self.interrupted.append(payload)
            raise
        return payload
