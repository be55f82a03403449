"""Queues, workers and the release's NATS server, for tests, examples and benchmarks."""

import asyncio
import base64
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

from e2e.harness import (
    OPERATOR_NAMESPACE,
    RELEASE,
    ROOT,
    Namespace,
    eventually,
    manifest,
    signal_container,
    source_mount,
)
from sluice.capabilities.queues.nats.accounts import AccountAuthority
from sluice.worker.broker import BrokerError, Connection, Endpoint

QUEUE = "queue000000000000000000000000001"
IMAGE = "sluice:dev"
# Where pods find this checkout's source, when the image's own is not to be used.
CHECKOUT = source_mount(ROOT) if "SLUICE_RELEASE" in os.environ else {"volumes": [], "volumeMounts": [], "env": []}


def declare_queue(ns, name="tasks", id=QUEUE, **spec):
    """Applies a TaskQueue, by default on the release's NATS, and returns its status once it is ready."""
    ns.apply(manifest("TaskQueue", name, {"id": id, **({} if "job" in spec else {"nats": {}}), **spec}))
    return queue_status(ns, name, lambda status: status.get("conditions", [{}])[0].get("status") == "True")


def queue_status(ns, name="tasks", holds=bool):
    def status():
        return (ns.get("taskqueues", name) or {}).get("status", {})

    return eventually(lambda: holds(found := status()) and found, lambda: f"the queue {name}, which is at {status()}")


def worker_settings(ns, queue="tasks"):
    secret = eventually(lambda: ns.get("secrets", f"{queue}-worker"), "the workers' Secret")
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


def allow_checkout(ns, mount=CHECKOUT):
    """The restricted Pod Security level forbids the mount of the source."""
    if mount["volumes"]:
        ns.kubectl("label", "namespace", ns.name, "pod-security.kubernetes.io/enforce-")


def on_test_cluster(deployment, mount=CHECKOUT):
    """A worker's Deployment, with the test cluster's image."""
    pod = deployment["spec"]["template"]["spec"]
    container = pod["containers"][0]
    container["image"] = IMAGE
    for owner, field in ((pod, "volumes"), (container, "volumeMounts"), (container, "env")):
        owner[field] = owner.get(field, []) + mount[field]
    return deployment


def handlers_file(name, source):
    """A ConfigMap with handlers.py, from its text or its path."""
    text = source.read_text() if isinstance(source, Path) else source
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"handlers.py": text}}


class Workers:
    """A Deployment that serves a queue with these handlers (text, or a path)."""

    def __init__(
        self, ns, source, *, queue="tasks", name="worker", replicas=1, env=None, arguments=(), wait=True, mount=CHECKOUT
    ):
        self.ns, self.name = ns, name
        container = {
            "name": "worker",
            "args": ["worker", "/app/handlers.py", *arguments],
            "envFrom": [{"secretRef": {"name": f"{queue}-worker"}}],
            "env": [{"name": key, "value": str(value)} for key, value in (env or {}).items()],
            "resources": {"requests": {"cpu": "50m"}},
            "volumeMounts": [{"name": "handlers", "mountPath": "/app"}],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        pod = {
            "containers": [container],
            "volumes": [{"name": "handlers", "configMap": {"name": name}}],
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        }
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
        allow_checkout(ns, mount)
        ns.apply(handlers_file(name, source), on_test_cluster(deployment, mount))
        if wait:
            queue_status(ns, queue, lambda status: status.get("workers", 0) >= replicas)

    def pods(self):
        return [pod for pod in self.ns.list("pods", f"app={self.name}") if "deletionTimestamp" not in pod["metadata"]]

    def kill(self, *pods):
        """Ends these pods, or all, with no chance to drain. The Deployment replaces them."""
        _kill(self.ns, pods or self.pods())


def _kill(ns, pods):
    for pod in pods:
        signal_container(pod, "SIGSTOP")
    names = [pod["metadata"]["name"] for pod in pods]
    ns.kubectl("delete", "pod", *names, "--grace-period=0", "--force", "--ignore-not-found")
    for pod in pods:
        signal_container(pod, "SIGKILL")


class BundledServer:
    """A server that the chart installed."""

    namespace = Namespace(OPERATOR_NAMESPACE)
    name: str

    def pod(self):
        return self.namespace.get("pods", f"{self.name}-0")

    def _scale(self, replicas):
        self.namespace.kubectl("scale", "statefulset", self.name, f"--replicas={replicas}")

    def kill(self, *, wipe=False, meanwhile=None):
        """Kills the server, with `wipe` deleting its disk's content too, and waits for the next. That one starts
        only after `meanwhile`."""
        old = eventually(lambda: _ready(pod := self.pod()) and pod, f"{self.name} to be ready")
        signal_container(old, "SIGSTOP")
        try:
            if wipe:
                self.namespace.kubectl("exec", f"{self.name}-0", "--", "sh", "-c", "rm -r /data/*")
            if meanwhile:
                self._scale(0)
            _kill(self.namespace, [old])
            if meanwhile:
                meanwhile()
        finally:
            self._scale(1)
        uid = old["metadata"]["uid"]
        eventually(lambda: _ready(pod := self.pod()) and pod["metadata"]["uid"] != uid, f"a new {self.name}")


class Nats(BundledServer):
    name = f"{RELEASE}-nats"


class NatsCluster:
    """The release's three NATS servers, if it has them."""

    namespace = Namespace(OPERATOR_NAMESPACE)

    def __init__(self, address):
        self._address = address
        self._streams = itertools.cycle((address.ledger, address.tasks))

    def pods(self):
        return self.namespace.list("pods", "app.kubernetes.io/name=sluice-nats-ha")

    def kill(self):
        """Kills the leader of the queue's ledger, or every other time of its tasks, and waits for the next pod."""
        stream = next(self._streams)
        name = eventually(lambda: self._leader(stream), f"{stream} to have a leader and two current replicas")
        old = self.namespace.get("pods", name)
        _kill(self.namespace, [old])
        uid = old["metadata"]["uid"]
        eventually(lambda: _ready(pod := self.namespace.get("pods", name)) and pod["metadata"]["uid"] != uid, name)

    def _leader(self, stream):
        seed = base64.b64decode(self.namespace.get("secrets", Nats.name)["data"]["seed"])
        creds = AccountAuthority(seed).operator_creds(self._address)

        async def ask(url):
            connection = await Connection.open(Endpoint(url, creds=creds), name="test")
            try:
                return (await connection.api(f"STREAM.INFO.{stream}"))["cluster"]
            finally:
                await connection.close()

        command = ["kubectl", "-n", self.namespace.name, "port-forward", f"service/{Nats.name}", ":4222"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                port = re.search(r"127.0.0.1:\d+", process.stdout.readline())
                group = asyncio.run(ask(f"nats://{port[0]}")) if port else {}
            except BrokerError:
                return None
            finally:
                process.kill()
        return [peer["current"] for peer in group.get("replicas", ())] == [True, True] and group.get("leader")


def _ready(pod):
    return pod and pod["status"].get("containerStatuses", [{}])[0].get("ready")


def task(key, handler, *, queue=QUEUE, recovery="IDEMPOTENT", attempts=1, timeout_ms=600_000, **more):
    """A Pulse TASK step that hands the instance's input to a handler."""
    backoff = {"initial_backoff_ms": 10, "max_backoff_ms": 100} if attempts > 1 else {}
    settings = {
        "queue_id": queue,
        "handler": handler,
        "handler_version": "1",
        "payload_version": "1",
        "input_type": {"kind": "JSON"},
        "input": {"kind": "REFERENCE", "reference": {"source": "input"}},
        "result_type": {"kind": "JSON"},
        "timeout_ms": timeout_ms,
        "retry": {"max_attempts": attempts, **backoff},
        "recovery_safety": recovery,
    }
    return {"key": key, "kind": "TASK", "task": settings | more}


def pulse(*steps, output=None, failure_policy="FAIL_AFTER_SETTLED"):
    """The text of a Pulse document whose output is, by default, its last step's."""
    last = {"kind": "REFERENCE", "reference": {"source": steps[-1]["key"]}}
    body = {"steps": steps, "output_type": {"kind": "JSON"}, "output": output or last}
    top = {"schema_version": 1, "input_type": {"kind": "JSON"}, "timeout_ms": 3_600_000}
    return json.dumps(top | {"failure_policy": failure_policy, "body": body})
