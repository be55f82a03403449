"""Installs the release SLUICE_RELEASE, running this checkout's source, beside other such releases."""

import hashlib
import json
import os
import subprocess
import tempfile

import yaml

from e2e.harness import OPERATOR_NAMESPACE, PREFIX, RELEASE, ROOT, Operator, kubectl, source_mount
from e2e.testbed.storage import NATS_REPLICAS, provide_volumes


def union(ours, theirs):
    """Ours, with the schema fields that only the other checkouts know, which would otherwise be pruned."""
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return ours
    return theirs | {key: union(value, theirs.get(key)) for key, value in ours.items()}


def apply_crds():
    for path in (ROOT / "charts/sluice/generated").glob("*.yaml"):
        crd = yaml.safe_load(path.read_text())
        if live := kubectl("get", "crd", crd["metadata"]["name"], "-ojson", "--ignore-not-found").stdout:
            version = crd["spec"]["versions"][0]
            version["schema"] = union(version["schema"], json.loads(live)["spec"]["versions"][0]["schema"])
        kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=json.dumps(crd))


def source_values(root=ROOT):
    source = hashlib.sha256(b"".join(path.read_bytes() for path in sorted((root / "operator").rglob("*.py"))))
    mount = source_mount(root)
    return {
        "resources": {"requests": {"cpu": "10m"}},
        "podAnnotations": {"source": source.hexdigest()},
        "extraEnv": mount["env"],
        "extraVolumes": mount["volumes"],
        "extraVolumeMounts": mount["volumeMounts"],
    }


def values():
    return source_values() | {
        "crds": {"install": False},
        # A machine that several checkouts share can stall a process for longer than the usual Lease.
        "replicas": 1,
        "leadership": {"leaseSeconds": 90, "renewDeadlineSeconds": 80, "drainSeconds": 5, "lingerSeconds": 0},
        "nats": {"replicas": NATS_REPLICAS},
        "watch": {"namespaces": [f"{PREFIX}-*"]},
    }


if __name__ == "__main__":
    apply_crds()
    provide_volumes()
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(values(), file)
        file.flush()
        install = ["helm", "upgrade", "--install", RELEASE, ROOT / "charts/sluice", "-n", OPERATOR_NAMESPACE]
        options = ["--create-namespace", "--force-conflicts", "--wait", "--timeout=150s", "--history-max=2"]
        more = os.environ.get("SLUICE_HELM_OPTIONS", "").split()
        files = [f"-f{ROOT}/e2e/{name}.yaml" for name in ("values", "nats", "store")]
        if subprocess.run(
            [*install, *options, *files, f"-f{file.name}", *more],
            stdout=subprocess.DEVNULL,
        ).returncode:
            raise SystemExit(
                kubectl("logs", "-n", OPERATOR_NAMESPACE, "-lapp.kubernetes.io/name=sluice", "--tail=40").stdout
            )
    Operator().wait_until_ready()
