"""What the end-to-end tests do to a cluster. Writes go through kubectl, as a user's would."""

import asyncio
import atexit
import json
import os
import subprocess
import time
from functools import cache
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from sluice.api.names import FINALIZER
from sluice.console.reading import states_of
from sluice.console.session import ClusterSession
from sluice.engine import views
from sluice.kube.client import Client
from sluice.kube.revisions import Revisions
from sluice.values import codec

ROOT = Path(__file__).resolve().parent.parent
_CHECKOUT = os.environ.get("SLUICE_RELEASE")
PREFIX = _CHECKOUT or "e2e"
RELEASE = f"sluice-{_CHECKOUT}" if _CHECKOUT else "sluice"
OPERATOR_NAMESPACE = RELEASE if _CHECKOUT else "sluice-system"
OPERATOR_PODS = "app.kubernetes.io/name=sluice"
# Where pods reach a server that a test starts.
HOST_IP = os.environ.get("SLUICE_HOST_IP", "")
FINISHED = ("Completed", "Failed", "Cancelled")
_GROUPS = {"jobs": "apis/batch/v1", "controllerrevisions": "apis/apps/v1", "leases": "apis/coordination.k8s.io/v1"}
_CORE = ("pods", "secrets", "events", "services", "configmaps", "persistentvolumeclaims")


def kubectl(*arguments, input=None, check=True):
    result = subprocess.run(["kubectl", *map(str, arguments)], input=input, capture_output=True, text=True, timeout=180)
    assert not (check and result.returncode), f"kubectl {' '.join(map(str, arguments))[:200]}: {result.stderr}"
    return result


@cache
def _proxy():
    """Polling through kubectl would take much of a small machine."""
    process = subprocess.Popen(
        ["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    atexit.register(process.kill)
    return f"http://{process.stdout.readline().split()[-1]}", requests.Session()


def read(path, **query):
    base, session = _proxy()
    response = session.get(f"{base}/{path}", params=query, timeout=60)
    if response.status_code == 404:
        return None
    response.raise_for_status()
    return response.json()


def eventually(probe, what, timeout=120):
    """Returns the probe's first true result. `what` is text, or a function that says where things stand."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.15)
    return result


def manifest(kind, name, spec, **metadata):
    return {"apiVersion": "sluice.dev/v1alpha1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


class Namespace:
    def __init__(self, name):
        self.name = name

    def kubectl(self, *arguments, **options):
        return kubectl("-n", self.name, *arguments, **options)

    def apply(self, *manifests, check=True):
        text = "\n---\n".join(item if isinstance(item, str) else json.dumps(item) for item in manifests)
        return self.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input="---\n" + text, check=check)

    def define(self, name, source, **spec):
        return self.apply(manifest("WorkflowDefinition", name, {"source": source, **spec}))

    def start(self, name, definition=None, **spec):
        return self.apply(manifest("WorkflowInstance", name, {"definition": definition or name, **spec}))

    def launch(self, name, source, input=None, **definition):
        """A definition and an instance, both of this name."""
        instance = manifest("WorkflowInstance", name, {"definition": name, "inputJSON": codec.dumps(input or {})})
        self.apply(manifest("WorkflowDefinition", name, {"source": source, **definition}), instance)

    def annotate(self, name, key, value, check=True):
        text = value if isinstance(value, str) else codec.dumps(value)
        return self.kubectl("annotate", "--overwrite", "wfi", name, f"{key}={text}", check=check)

    def _path(self, plural):
        group = "api/v1" if plural in _CORE else _GROUPS.get(plural, "apis/sluice.dev/v1alpha1")
        return f"{group}/namespaces/{self.name}/{plural}"

    def get(self, plural, name):
        return read(f"{self._path(plural)}/{name}")

    def list(self, plural, selector=""):
        return read(self._path(plural), labelSelector=selector)["items"]

    def status(self, name):
        return (self.get("workflowinstances", name) or {}).get("status", {})

    def until(self, name, holds, timeout=120):
        """Returns the instance's status once it satisfies `holds`."""

        def describe():
            return f"{name}, which is at { ({k: v for k, v in self.status(name).items() if k != 'state'}) }"

        return eventually(lambda: holds(status := self.status(name)) and status, describe, timeout)

    def finish(self, name, phase="Completed", timeout=120, *, at_rest=True):
        """An instance is written to after its end, until its record is archived and its events are delivered. With
        `at_rest`, this waits for that too, so that what the test reads next does not change."""
        status = self.until(name, lambda status: status.get("phase") in (*FINISHED, phase), timeout)
        assert status["phase"] == phase, status.get("error") or status["phase"]

        def status_at_rest():
            obj = self.get("workflowinstances", name)
            if obj is None:
                return status
            return None if FINALIZER in obj["metadata"].get("finalizers", ()) else obj["status"]

        return (
            eventually(status_at_rest, f"{name} to lose its finalizer", timeout)
            if at_rest and phase in FINISHED
            else status
        )

    def waiting(self, name, reason, timeout=120):
        """Returns the instance's first wait with this reason, once it has one."""

        def waits(status):
            return [wait for wait in status.get("waiting", ()) if wait["reason"] == reason]

        status = self.until(name, lambda status: waits(status) or status.get("phase") in FINISHED, timeout)
        assert waits(status), status.get("error") or status["phase"]
        return waits(status)[0]

    def running_pod(self, instance):
        def probe():
            pods = self.list("pods", f"sluice.dev/instance={instance}")
            return next((pod for pod in pods if pod["status"]["phase"] == "Running"), None)

        return eventually(probe, f"a running pod of {instance}")

    def events(self, name):
        return [event for event in self.list("events") if event["involvedObject"]["name"] == name]

    def records(self, *names):
        """The run records, from the stored states."""

        async def load():
            api = await Client.connect()
            try:
                reader = states_of(ClusterSession(api, self.name))
                states = [(await reader.load(self.get("workflowinstances", name)))[0] for name in names]
                revisions = Revisions(api)
                return [views.record((await revisions.load(self.name, s.revision)).program, s) for s in states]
            finally:
                await api.close()

        return asyncio.run(load())

    def record(self, name):
        return self.records(name)[0]


def signal_container(pod, signal):
    """Through the runtime, since every way of deleting a pod asks it politely first."""
    id = pod["status"].get("containerStatuses", [{}])[0].get("containerID", "").rpartition("/")[2]
    node = [] if "SLUICE_CLUSTER_STATE" in os.environ else ["docker", "exec", pod["spec"].get("nodeName", "")]
    command = [*node, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", signal, id]
    return subprocess.run(command, capture_output=True, text=True)


def source_mount(root):
    """What a pod needs to run the source of the checkout at `root`, in place of the image's."""
    return {
        "volumes": [{"name": "checkout", "hostPath": {"path": str(root / "operator")}}],
        "volumeMounts": [{"name": "checkout", "mountPath": "/checkout", "readOnly": True}],
        "env": [{"name": "PYTHONPATH", "value": "/checkout"}],
    }


class Operator:
    def __init__(self, release=RELEASE, namespace=OPERATOR_NAMESPACE):
        self.release = release
        self.namespace = Namespace(namespace)

    def pods(self):
        return self.namespace.list("pods", OPERATOR_PODS)

    def logs(self):
        return self.namespace.kubectl("logs", f"-l{OPERATOR_PODS}", "--tail=-1").stdout

    def holder(self):
        return (self.namespace.get("leases", self.release) or {}).get("spec", {}).get("holderIdentity")

    def leader(self):
        """The pod that holds the Lease, once one does."""
        return eventually(lambda: (name := self.holder()) and self.namespace.get("pods", name), "a leader")

    def metrics(self, pod=None):
        """The samples of the leader, or of that pod."""
        base, session = _proxy()
        name = (pod or self.leader())["metadata"]["name"]
        response = session.get(f"{base}/api/v1/namespaces/{self.namespace.name}/pods/{name}:8080/proxy/metrics")
        response.raise_for_status()
        return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]

    def metric(self, name, pod=None, **labels):
        """The sum of the samples that have these labels."""
        return sum(s.value for s in self.metrics(pod) if s.name == name and labels.items() <= s.labels.items())

    def wait_until_ready(self):
        self.namespace.kubectl("rollout", "status", f"deployment/{self.release}", "--timeout=150s")
        eventually(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.pods()), "old pods to end")

    def end(self, *pods):
        """Ends them with no chance to clean up. They are frozen first, so that the kubelet does not restart them."""
        for pod in pods:
            frozen = signal_container(pod, "SIGSTOP")
            assert not (frozen.returncode and _ready(pod)), frozen.stderr
        names = [pod["metadata"]["name"] for pod in pods]
        self.namespace.kubectl("delete", "pod", *names, "--grace-period=0", "--force", "--ignore-not-found")
        for pod in pods:
            signal_container(pod, "SIGKILL")

    def kill(self):
        """Kills every replica, and waits for the next. The dead leader's Lease is ended, to save waiting it out."""
        self.end(*(pods := self.pods()))
        before = {pod["metadata"]["name"] for pod in pods}
        if (holder := self.holder()) in before:
            path = "/spec/holderIdentity"
            patch = [{"op": "test", "path": path, "value": holder}, {"op": "remove", "path": path}]
            self.namespace.kubectl("patch", "lease", self.release, "--type=json", "-p", json.dumps(patch), check=False)

        def replaced():
            new = [pod for pod in self.pods() if pod["metadata"]["name"] not in before]
            return new and all(map(_ready, new))

        eventually(replaced, "new operator pods")
        self.wait_until_ready()


def _ready(pod):
    return pod["status"].get("containerStatuses", [{}])[0].get("ready")
