"""A namespace to measure in, and a client that takes little of the machine from what is measured."""

import asyncio
import contextlib
import itertools
import json
import math
import os
import secrets
import time
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

from e2e.harness import PREFIX, Namespace, eventually, kubectl, read
from sluice.kube.api import INSTANCES
from sluice.kube.client import Client
from sluice.kube.watching import changes

ROUNDS = int(os.environ.get("SLUICE_BENCH_ROUNDS", 3))
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_WRITTEN = ("events", "secrets", "controllerrevisions", "subjectaccessreviews", "jobs")


def percentile(values, share):
    return sorted(values)[math.ceil(len(values) * share) - 1]


def ratios(ours, theirs):
    return [a / b for a, b in zip(ours, theirs, strict=True)]


async def each(items, function, at_once):
    pending = iter(items)

    async def work():
        for item in pending:
            await function(item)

    await asyncio.gather(*(work() for _ in range(at_once)))


class Bench:
    def __init__(self, ns, api):
        self.ns, self.api = ns, api
        self._numbers = itertools.count()
        self._completions = {}
        self._releases = defaultdict(asyncio.Event)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, part):
        ns = Namespace(f"{PREFIX}-{part}-{secrets.token_hex(2)}")
        kubectl("create", "namespace", ns.name)
        bench = cls(ns, await Client.connect())
        try:
            # So that a watch that fails ends the part, and is not taken for a run that hangs.
            async with asyncio.TaskGroup() as group:
                watch = group.create_task(bench._watch_completions())
                yield bench
                watch.cancel()
        finally:
            await bench.api.close()
            kubectl("delete", "namespace", ns.name, "--wait=false")
            if not part.startswith("waiting"):
                # Thousands of instances can take longer to go than the harness lets kubectl run.
                eventually(lambda: not read(f"api/v1/namespaces/{ns.name}"), "the namespace to go", 900)

    async def watch(self, resource, fields=""):
        """Yields each object as it is now, and again when it changes."""
        async with contextlib.aclosing(changes(self.api, resource, self.ns.name, fields=fields)) as stream:
            async for change in stream:
                if change.type == "put":
                    yield change.obj

    async def _watch_completions(self):
        async for instance in self.watch(INSTANCES, "status.phase=Completed"):
            name = instance["metadata"]["name"]
            if not (future := self.completion(name)).done():
                future.set_result((time.time(), instance["status"]))
            if not instance["metadata"].get("finalizers"):
                self._releases[name].set()

    async def release(self, name):
        """Waits until the instance is complete and has lost its finalizer."""
        await self._releases[name].wait()

    def completion(self, name):
        """A future of the time at which the instance was seen to be complete, and its status."""
        return self._completions.setdefault(name, asyncio.get_running_loop().create_future())

    async def create(self, definition, input=None, *, applied=False, **metadata):
        """`applied` makes it by server-side apply, as Helm and Flux do."""
        metadata |= {"name": f"run-{next(self._numbers):05}", "namespace": self.ns.name}
        spec = {"definition": definition, "inputJSON": json.dumps(input or {})}
        body = {"apiVersion": INSTANCES.api_version, "kind": INSTANCES.kind, "metadata": metadata, "spec": spec}
        if not applied:
            return await self.api.create(INSTANCES, body)
        path, headers = INSTANCES.path(self.ns.name, metadata["name"]), {"Content-Type": "application/apply-patch+yaml"}
        return json.loads(await self.api.request("PATCH", path, body, {"fieldManager": "bench"}, headers))

    async def run(self, definition, input=None, *, applied=False):
        name = (await self.create(definition, input, applied=applied))["metadata"]["name"]
        try:
            return (await asyncio.wait_for(self.completion(name), 300))[1]
        except TimeoutError:
            raise SystemExit(f"{name} did not complete: {self.ns.status(name)}") from None

    def define(self, name, source):
        self.ns.define(name, source)
        self.ns.kubectl("wait", f"wfd/{name}", "--for=condition=Ready")

    async def writes(self):
        """The API server's own count of writes to all that Sluice writes, but for its Lease."""
        lines = (await self.api.request("GET", "/metrics")).decode().splitlines()
        text = "".join(f"{line}\n" for line in lines if line.startswith("apiserver_request_total"))
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(
            sample.value
            for sample in samples
            if sample.labels["verb"] in _WRITES
            and (sample.labels["group"] == "sluice.dev" or sample.labels["resource"] in _WRITTEN)
        )

    async def settled_writes(self, quiet=1):
        """The count, once it has stood for that many seconds: some writes, such as Events, trail a run."""
        count = None
        while count != (count := await self.writes()):
            await asyncio.sleep(quiet)
        return count


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began
