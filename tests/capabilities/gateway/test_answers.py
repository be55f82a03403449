"""The client and the gateway together, over loopback, with a directory as the store."""

import contextlib
import json

import aiohttp
import pytest
from aiohttp.test_utils import TestServer

from sluice.api import names, ticket
from sluice.capabilities.archive import format
from sluice.capabilities.archive.format import Log, Run
from sluice.capabilities.archive.writer import write_run
from sluice.capabilities.gateway.runs import RunRoutes
from sluice.capabilities.gateway.server import Gateway
from sluice.capabilities.store.local import LocalStore
from sluice.console import logs
from sluice.console.archived import is_archived
from sluice.console.gateway import GatewayError
from sluice.console.history import Question, history_of
from sluice.console.kept_logs import Selection
from sluice.console.programs import find_run
from sluice.console.session import ClusterSession
from sluice.controller.settings import Settings
from sluice.kube.api import Api, ApiError
from sluice.kube.stored_state import StateReader
from sluice.kube.transport import ResponseStream
from sluice.values.levels import UNMARKED
from sluice.values.times import SECOND, format_time


def instance(name, second, phase="Completed", run_id=None):
    started, run_id = format_time(second * SECOND), run_id or f"id-{name}"
    metadata = {"name": name, "namespace": "shop", "uid": f"uid-{run_id}", "creationTimestamp": started}
    status = {"phase": phase, "startedAt": started, "completedAt": started}
    metadata["annotations"] = {names.RUN_ID: run_id}
    return {"metadata": metadata, "spec": {"definition": "pay"}, "status": status}


class Cluster(Api):
    """Stands in for the API server and its proxy, and for the check of tickets. Everyone may do everything."""

    def __init__(self, store):
        self.store = store
        self.instances = []
        self.tickets = 0
        self.gateway = Gateway(tickets=self, store=store, allows=self._allows)
        self.gateway.add(*RunRoutes(api=self, states=StateReader(self), settings=Settings()).table())
        self.session = ClusterSession(self, "shop")
        self.refusals = 0

    async def _allows(self, user, namespace, right):
        return True

    async def holder(self, namespace, secret):
        return {"username": "ada"}

    async def request(self, method, path, body=None, query=None, headers=None):
        last = path.rpartition("/")[2]
        if last == "storetickets":
            self.tickets += "dryRun" not in query
            return json.dumps({"metadata": {"annotations": {ticket.HOLDER: "{}", ticket.GATEWAY: ""}}})
        if last in ("workflowinstances", "workflowdefinitions", "pods"):
            return json.dumps({"metadata": {}, "items": self.instances if last == "workflowinstances" else []})
        for found in self.instances:
            if found["metadata"]["name"] == last:
                return json.dumps(found)
        raise ApiError(404, "not found")

    async def open(self, method, path, body, query, headers, *, silence):
        if self.refusals:
            self.refusals -= 1
            raise ApiError(403, "expired", ticket.TICKET_REFUSED)
        response = await self.http.request(method, path, params=query, headers=headers)
        if not response.ok:
            status = await response.json()
            raise ApiError(response.status, status["message"], status["reason"])
        return ResponseStream(response)

    async def archive(self, *instances):
        for each in instances:
            await write_run(await self.store.namespace("shop"), Run(each), None)

    async def keep_log(self, run_id, parts, *, lose_last=False, **facts):
        store = await self.store.namespace("shop")
        log = Log(run_id=run_id, task="load", nonce="n", parts=len(parts), **{"key": 1, "attempt": 1} | facts)
        for number, part in enumerate(parts[:-1] if lose_last else parts):
            await store.write(format.log_part_key(log, number), part, UNMARKED)
        await store.write(format.log_key(log), format.encode(log), UNMARKED)

    async def logs_of(self, name, **wanted):
        self.lines = []

        async def sink(title, line):
            self.lines.append(f"[{title}] {line}")

        copied = await logs.copy(
            self.session, await find_run(self.session, name), Selection(**wanted), sink, follow=False
        )
        return self.lines, copied.missing


@contextlib.asynccontextmanager
async def running(directory):
    cluster = Cluster(LocalStore(directory))
    server = TestServer(cluster.gateway.app, host="127.0.0.1")
    async with server, aiohttp.ClientSession(server.make_url("")) as cluster.http:
        yield cluster


async def test_history_has_each_run_once_and_never_calls_an_existing_one_deleted(tmp_path):
    async with running(tmp_path) as cluster:
        # More than a page of runs that failed and were archived, and have since been retried.
        await cluster.archive(*(instance(f"retried-{n}", 100 + n, "Failed") for n in range(55)))
        cluster.instances = [instance(f"retried-{n}", 100 + n, "Running") for n in range(55)]
        both = instance("both", 30, "Failed")
        await cluster.archive(both, instance("gone", 20, "Failed"), instance("old", 10, "Failed"), instance("fine", 25))
        cluster.instances.append(both)

        async def listed(**question):
            runs, missing = await history_of(cluster.session, [both], Question(phases=["Failed"], **question))
            assert missing == []
            return [(run.obj["metadata"]["name"], run.deleted) for run in runs]

        assert await listed(limit=2) == [("both", False), ("gone", True)]
        assert await listed(limit=9, since=10 * SECOND, until=20 * SECOND) == [("gone", True), ("old", True)]


async def test_a_name_is_its_newest_run_and_an_id_is_any(tmp_path):
    async with running(tmp_path) as cluster:
        await cluster.archive(*(instance("pay", n, run_id=f"run-{n}") for n in (1, 2)))
        assert (await find_run(cluster.session, "pay")).run_id == "run-2"
        cluster.instances = [instance("pay", 2, run_id="run-2")]
        found = [await find_run(cluster.session, name) for name in ("pay", "run-1", "run-2")]
        assert [(run.run_id, run.deleted) for run in found] == [("run-2", False), ("run-1", True), ("run-2", False)]
        assert [await is_archived(cluster.session.gateway(), name) for name in ("pay", "run-1")] == [True, False]
        # One ticket serves them all, and is replaced when it has expired.
        assert cluster.tickets == 1
        cluster.refusals = 1
        assert await is_archived(cluster.session.gateway(), "pay") and cluster.tickets == 2


async def test_logs_are_chosen_by_item_and_attempt_and_keep_characters_that_span_parts(tmp_path):
    async with running(tmp_path) as cluster:
        await cluster.archive(instance("pay", 1))
        await cluster.keep_log("id-pay", [b"caf\xc3", b"\xa9\n\nno line end"], items=(0, 2), gap="its pod was lost")
        await cluster.keep_log("id-pay", [b"again\n"], items=(0, 2), attempt=2)
        await cluster.keep_log("id-pay", [b"other\n"], items=(0, 3), key=2)
        assert await cluster.logs_of("pay", item="0.2") == (
            ["[load[0.2]] café", "[load[0.2]] ", "[load[0.2]] no line end", "[load[0.2]#2] again"],
            ["The log of load[0.2] is incomplete: its pod was lost"],
        )
        assert await cluster.logs_of("pay", attempt=2) == (["[load[0.2]#2] again"], [])
        assert await cluster.logs_of("pay", key=2) == (["[load[0.3]] other"], [])


async def test_a_log_is_sent_before_it_is_all_read_and_one_that_breaks_off_is_an_error(tmp_path):
    async with running(tmp_path) as cluster:
        await cluster.archive(instance("pay", 1))
        await cluster.keep_log("id-pay", [b"early\n" * 100_000, b"lost\n"], lose_last=True)
        with pytest.raises(GatewayError, match="cut off"):
            await cluster.logs_of("pay")
        assert cluster.lines[0] == "[load] early"
