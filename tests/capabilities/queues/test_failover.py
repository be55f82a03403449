"""The chart's own configuration on real servers: an upgrade from 2.9, and a cluster whose leader dies."""

import asyncio
import contextlib
import json
import random
import secrets
import signal

import pytest

from sluice.capabilities.queues.nats.accounts import AccountAuthority
from sluice.capabilities.queues.nats.attempts import withdraw
from sluice.capabilities.queues.nats.ledger import LedgerReader
from sluice.capabilities.queues.nats.link import QueueLink
from sluice.capabilities.queues.nats.sweeping import sweep
from sluice.values.times import DAY
from sluice.worker.broker import BrokerError, Connection
from tests.capabilities.queues.rig import ADDRESS, SEED, Gate, Rig, Server, servers, until
from tests.chart.test_nats import server_config


async def test_an_upgrade_from_2_9_keeps_a_result_a_running_task_and_a_waiting_one(tmp_path):
    server = Server(tmp_path / "nats", suite="bookworm")
    server.config = server_config("nats.image=nats:2.9-alpine")
    rig = Rig(await server.start())
    try:
        await rig.start_operator()
        epoch, gate = rig.link().epoch, Gate()
        await rig.serve(quick=lambda payload, task: payload, work=gate.handle, concurrency=1)
        answered = await rig.send("answered", "quick")
        await answered.outcome()
        attempts = [answered, await rig.send("running"), await rig.send("waiting")]
        await until(lambda: gate.began)
        await rig.queued(2)
        await rig.stop_operator()
        server.kill(how=signal.SIGTERM)
        server.suite, server.config = "trixie", server_config()
        await server.start()
        await rig.start_operator()
        rig.link().heartbeat_timeout = DAY
        adopted = [rig.adopt(attempt) for attempt in attempts]
        gate.open()
        assert [(await attempt.outcome()).result for attempt in adopted] == ["answered", "running", "waiting"]
        assert (gate.began, rig.link().epoch) == (["running", "waiting"], epoch)
        log = (tmp_path / "nats/log").read_text()
        assert log.index("Version:  2.9.") < log.index("Version:  2.10.")
    finally:
        await rig.close()


class Cluster:
    """Three servers, each with a loopback address of its own for routes, behind a port that stands for the Service."""

    def __init__(self, directory):
        password, config = AccountAuthority(SEED.encode()).route_password(), server_config("nats.replicas=3")
        network = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"
        hosts = [f"{network}.{number}" for number in (1, 2, 3)]
        routes = json.dumps([f"nats://route:{password}@{host}:6222" for host in hosts])
        self.servers, self.running = {}, []
        for number, host in enumerate(hosts):
            name = f"nats-{number}"
            # The chart says why a server has one thread.
            env = {"SERVER_NAME": name, "ROUTE_PASSWORD": password, "ROUTES": routes, "GOMAXPROCS": "1"}
            self.servers[name] = Server(directory / name, env=env)
            self.servers[name].config = config.replace("port: 6222", f'listen: "{host}:6222"')

    async def start(self):
        for server in self.servers.values():
            self.running.append(await server.start())
        self._service = await asyncio.start_server(self._forward, "127.0.0.1", 0)
        self.url = f"nats://127.0.0.1:{self._service.sockets[0].getsockname()[1]}"

    async def _forward(self, reader, writer):
        async def copy(source, target):
            with contextlib.suppress(OSError), contextlib.closing(target):
                while data := await source.read(65536):
                    target.write(data)

        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            answers, requests = await asyncio.open_connection("127.0.0.1", random.choice(self.running).port)
            await asyncio.gather(copy(reader, requests), copy(answers, writer))

    def kill_one(self, name):
        self.running.remove(self.servers[name])
        self.servers[name].kill()

    def kill(self):
        self._service.close()
        for server in self.running:
            server.kill()


async def answer(rig, ask):
    """Asks until a leader answers."""

    async def attempt():
        with contextlib.suppress(BrokerError):
            return [await ask(await until(lambda: rig.link().connection))]

    return (await until(attempt))[0]


async def test_a_cluster_whose_leader_dies_loses_nothing_and_runs_nothing_twice(tmp_path, monkeypatch):
    # A request that is sent during an election is never answered.
    monkeypatch.setattr("sluice.worker.broker._TIMEOUT", 2)
    cluster = Cluster(tmp_path)
    await cluster.start()
    default = {"url": cluster.url, "accountsSecret": "nats", "replicas": 3}
    rig = Rig(cluster, servers(default, {"nats": {"seed": SEED}}))

    async def leader_of_three(stream):
        group = (await answer(rig, lambda connection: connection.api(f"STREAM.INFO.{stream}")))["cluster"]
        return [peer["current"] for peer in group.get("replicas", ())] == [True, True] and group.get("leader")

    try:
        await rig.start_operator()
        await until(lambda: rig.link().connection)
        link, slow, quick = rig.link(), Gate(), Gate(opened=True)
        link.heartbeat_timeout, epoch = DAY, link.epoch
        for _ in range(3):
            await rig.serve(slow=slow.handle, work=quick.handle, concurrency=4)
        await until(lambda: rig.executor.place(ADDRESS))
        attempts = [await rig.send(number, "slow") for number in range(3)]
        await until(lambda: len(slow.began) == 3)
        await until(lambda: leader_of_three(ADDRESS.tasks))
        await until(lambda: leader_of_three(ADDRESS.ledger))
        sequence = await answer(rig, lambda connection: connection.store(ADDRESS.result("spent"), b"{}"))

        async def discarded():
            """It asks for no answer, so only this shows that a cluster carries it out."""
            link.discard(ADDRESS.ledger, sequence)
            stored = await answer(rig, lambda connection: connection.last(ADDRESS.ledger, ADDRESS.result("spent")))
            return stored is None or stored.sequence != sequence

        await until(discarded)
        leader = await until(lambda: leader_of_three(ADDRESS.ledger))
        await until(lambda: rig.executor.place(ADDRESS))
        attempts += [await rig.send(number) for number in range(3, 40)]
        await until(lambda: quick.began)
        cluster.kill_one(leader)
        slow.open()
        assert [(await attempt.outcome()).result for attempt in attempts] == [*range(40)]
        assert (sorted(slow.began + quick.began), link.epoch) == ([*range(40)], epoch)
        assert link.ledger.clustered
    finally:
        await rig.close()


@pytest.mark.parametrize("stale", [["MSG.GET"], ["MSG.GET", "INFO"]], ids=["a read", "the confirmation too"])
async def test_an_answer_from_an_old_copy_never_counts_as_an_absence(rig, stale):
    connection, subject = rig.link().connection, ADDRESS.result("stored")
    before = await connection.api(f"STREAM.INFO.{ADDRESS.ledger}", subjects_filter=subject)
    await connection.store(subject, b"result")

    class Deposed(Connection):
        async def request(self, subject, data, headers=None):
            if "MSG.GET" in subject:
                raise BrokerError("no message found", 10037)
            return before if "INFO" in subject and "INFO" in stale else await connection.request(subject, data)

    reader = LedgerReader(ADDRESS)
    reader.clustered = True
    with pytest.raises(BrokerError, match="old copy"):
        await reader.last(Deposed(), subject)
    assert (await reader.last(connection, subject)).data == b"result"
    assert await reader.last(connection, ADDRESS.result("absent")) is None


async def test_the_sweep_deletes_barriers_and_does_not_count_them_as_foreign(rig):
    link, connection = rig.link(), rig.link().connection
    link.ledger.clustered = True
    await link.ledger.last(connection, ADDRESS.result("absent"))
    assert await rig.count(ADDRESS.ledger) == 2
    await sweep(link, connection, None)
    assert (await rig.count(ADDRESS.ledger), rig.dropped) == (1, 0)


@pytest.mark.parametrize("followed", [True, False], ids=["before another message", "as the last message"])
async def test_a_result_that_a_cluster_did_not_republish_is_read(rig, monkeypatch, followed):
    await rig.stop_operator()
    heard = QueueLink._on_stored

    async def hear(link, message):
        if ".result." not in message.subject:
            await heard(link, message)

    monkeypatch.setattr(QueueLink, "_on_stored", hear)
    monkeypatch.setattr("sluice.capabilities.queues.nats.link._HEALTH_CHECK_SECONDS", 3600 if followed else 0.02)
    link = (await rig.start_operator()).link()
    link.heartbeat_timeout, link.ledger.clustered = DAY, True
    attempt = await rig.send()
    await rig.queued(1)
    [tracked] = link.attempts.values()
    await link.connection.store(ADDRESS.claim(tracked.id), b'{"worker": "mine"}')
    await link.connection.store(ADDRESS.result(tracked.id), b'{"outcome": "success", "result": 7}')
    if followed:
        await link.connection.store(ADDRESS.claim("another"), b"{}")
    assert (await attempt.outcome()).result == 7


async def test_a_claim_that_meets_an_unsettled_write_is_repeated_while_heartbeats_list_it(rig, monkeypatch):
    request, send, listed = Connection.request, Connection.send, []

    async def refuse(connection, subject, data, headers=None):
        if headers and not listed:
            raise BrokerError("wrong last sequence", 10164)
        return await request(connection, subject, data, headers)

    async def watch(connection, subject, data=b"", headers=None):
        if subject.endswith("heartbeat"):
            listed.extend(json.loads(data)["running"])
        await send(connection, subject, data, headers)

    monkeypatch.setattr(Connection, "request", refuse)
    monkeypatch.setattr(Connection, "send", watch)
    monkeypatch.setattr("sluice.worker.wire.HEARTBEAT_SECONDS", 0.05)
    with pytest.raises(BrokerError, match="not been settled"):
        await withdraw(rig.link(), rig.link().connection, "any")
    gate = Gate(opened=True)
    await rig.serve(work=gate.handle)
    assert ((await (await rig.send("once")).outcome()).result, gate.began) == ("once", ["once"])
