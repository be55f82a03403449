"""Two installations on one cluster, measured in turns, since a shared machine's speed drifts."""

import contextlib
import json
import os
from typing import NamedTuple

import yaml

from benchmarks import chains
from benchmarks.bench import Bench
from e2e.harness import ROOT, Namespace, eventually, source_mount
from e2e.queues import Workers, declare_queue
from e2e.releases import Release
from e2e.store import StoreServer
from e2e.testbed.checkout import source_values
from e2e.testbed.storage import provide_volume
from sluice.api import names


class Side(NamedTuple):
    bench: Bench
    release: Release

    async def start(self, *, applied=False):
        """Starts a chain, and returns its name."""
        labels = {names.SHARD: self.release.release}
        return (await self.bench.create("chain", chains.PAYLOAD, applied=applied, labels=labels))["metadata"]["name"]


@contextlib.contextmanager
def installed(bench, *, replicas, store=False, root=ROOT):
    """The chart and the source of the checkout at `root`, with a NATS and a worker of its own."""
    values = source_values(root) | yaml.safe_load((root / "e2e/nats.yaml").read_text())
    if store:
        url, endpoint = f"s3://sluice/{bench.ns.name}", StoreServer().endpoint
        values["store"] = {"url": url, "endpoint": endpoint, "credentialsSecret": "s3"}
    with Release(bench.ns, root=root, replicas=replicas, **values) as release:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}}
        release.namespace.apply(json.dumps(secret | {"stringData": StoreServer().credentials()}))
        if "SLUICE_CLUSTER_STATE" in os.environ:
            provide_volume(f"{release.release}-nats", release.namespace.name)
        release.install()
        declare_queue(release.served)
        Workers(Namespace(bench.ns.name), chains.HANDLERS, arguments=chains.WORKER_ARGUMENTS, mount=source_mount(root))
        release.served.define("chain", chains.CHAIN)
        if store:
            eventually(lambda: release.metric("sluice_store_requests_total"), "the store to be reached")
        yield Side(bench, release)


async def in_turns(ours, theirs, measure, pairs):
    """That many pairs of what `measure` returns for each side. The order alternates, and a first pair warms up."""
    found = {ours: [], theirs: []}
    for pair in range(1 + pairs):
        for side in (ours, theirs) if pair % 2 else (theirs, ours):
            found[side].append(await measure(side))
    return [*zip(found[ours], found[theirs], strict=True)][1:]
