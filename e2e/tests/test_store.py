import asyncio
import json
import socket

import pytest
import requests

from e2e.harness import RELEASE, Namespace, eventually, kubectl, read
from e2e.releases import Release
from e2e.store import StoreServer

WAITS = '{document: {dsl: "1.0", namespace: tests, name: waits}, do: [{rest: {wait: PT1H}}]}'


def keys(bucket, prefix=""):
    return {entry.key for entry in asyncio.run(bucket.list(prefix))}


def test_the_bundled_server_takes_the_operators_writes_and_nobody_elses(operator):
    server = StoreServer()
    eventually(
        lambda: operator.metric("sluice_store_requests_total") and not operator.metric("sluice_store_down"), "a probe"
    )
    eventually(lambda: asyncio.run(server.bucket().get("v1/_/_probe")), "the probe's object")
    assert operator.namespace.get("secrets", f"{RELEASE}-store-key")["data"].keys() == {"key"}
    assert requests.get(f"{server.endpoint}/sluice/v1/_/_probe", timeout=60).status_code == 403
    # The master, the volume server and the filer, each with its gRPC port, and the Iceberg catalogue.
    for port in (9333, 19333, 8080, 18080, 8888, 18888, 8181):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((server.pod()["status"]["podIP"], port), timeout=60)


def test_the_bundled_servers_parts_connect_to_its_master_once(operator):
    """A second connection can leave it spinning, though only after some starts."""
    server = StoreServer()
    log = server.namespace.kubectl("logs", f"statefulset/{server.name}").stdout
    assert [log.count(f"+ client .{part}@") for part in ("filer", "s3")] == [1, 1]


def test_an_installation_with_roles_alone_sweeps_an_existing_bucket(ns):
    server = StoreServer()
    doomed = Namespace(f"{ns.name}-doomed")
    kubectl("create", "namespace", doomed.name)
    store = {"url": f"s3://sluice/{ns.name}", "endpoint": server.endpoint, "credentialsSecret": "s3", "keep": "2s"}
    with Release(ns, store=store, replicas=1) as release:
        release.values["watch"]["namespaces"].append(doomed.name)
        release.install()
        uids = {each: read(f"api/v1/namespaces/{each.name}")["metadata"]["uid"] for each in (ns, doomed)}
        kubectl("delete", "namespace", doomed.name, "--wait=false")
        eventually(lambda: release.metric("sluice_store_down"), "the missing Secret to show")
        assert f'the Secret \\"s3\\" in {release.namespace.name} is missing' in release.logs()
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": server.credentials()}
        release.namespace.apply(json.dumps(secret))
        eventually(lambda: not release.metric("sluice_store_down"), "the store to be reached")

        release.served.launch("waits", WAITS)
        ns.waiting("waits", "Timer")
        run_id = ns.get("workflowinstances", "waits")["metadata"]["annotations"]["sluice.dev/run-id"]
        bucket = server.bucket(f"{ns.name}/v1/{release.release}")
        live = f"{ns.name}/{uids[ns]}/runs/{run_id}/test/a"
        unneeded = {
            f"{ns.name}/{uids[ns]}/runs/deleted/test/a",
            f"{ns.name}/an-earlier-uid/runs/{run_id}/test/a",
            f"{doomed.name}/{uids[doomed]}/runs/deleted/test/a",
        }
        for key in (live, *unneeded):
            asyncio.run(bucket.put(key, b"x"))
        eventually(lambda: not keys(bucket) & unneeded, lambda: f"a sweep, which left {keys(bucket)}")
        assert live in keys(bucket)
        ns.kubectl("delete", "wfi", "waits")
        eventually(lambda: keys(bucket) == {"_probe"}, lambda: f"a sweep, which left {keys(bucket)}")
