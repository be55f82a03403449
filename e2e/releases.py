"""A further installation of the chart, for a test that upgrades or removes one. It serves a shard of its own, so it
never meets the installation that the other tests use."""

import json
import os
import secrets
import subprocess

import yaml

from e2e.harness import PREFIX, ROOT, Namespace, Operator, eventually, kubectl
from e2e.testbed import checkout

CHART = ROOT / "charts/sluice"


def helm(*arguments, input=None, check=True):
    result = subprocess.run(["helm", *map(str, arguments)], input=input, capture_output=True, text=True, timeout=400)
    assert not (check and result.returncode), result.stderr
    return result


class Shard(Namespace):
    """A namespace, in which all that is applied gets the shard's label."""

    def __init__(self, name, shard):
        super().__init__(name)
        self.shard = shard

    def apply(self, *manifests, check=True):
        objects = [yaml.safe_load(item) if isinstance(item, str) else item for item in manifests]
        label = {"labels": {"sluice.dev/shard": self.shard}}
        return super().apply(*(obj | {"metadata": obj["metadata"] | label} for obj in objects), check=check)


class Release(Operator):
    def __init__(self, served, *, root=ROOT, **values):
        """`root` is the checkout whose chart it is."""
        name = f"sluice-{PREFIX}-{secrets.token_hex(3)}"
        super().__init__(name, name)
        self.served, self.root = Shard(served.name, name), root
        source = checkout.source_values() if "SLUICE_RELEASE" in os.environ else {}
        watch = {"namespaces": [served.name], "shard": name}
        self.values = source | {"crds": {"install": False}, "watch": watch} | values

    def __enter__(self):
        kubectl("create", "namespace", self.namespace.name)
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.namespace.kubectl("logs", f"deployment/{self.release}", "--tail=40", check=False).stdout)
        helm("uninstall", self.release, "-n", self.namespace.name, "--ignore-not-found")
        kubectl("delete", "namespace", self.namespace.name, "--wait=false")

    def install(self, *, wait=True, **changes):
        """Or upgrades."""
        self.values |= changes
        return self._helm("upgrade", "--install", *(["--wait"] if wait else []))

    def render(self, tests=False):
        return [obj for obj in yaml.safe_load_all(self._helm("template", f"--skip-tests={not tests}").stdout) if obj]

    def test(self):
        """Whether `helm test` passed, and what it printed."""
        result = helm("test", self.release, "-n", self.namespace.name, "--logs", "--timeout=380s", check=False)
        return not result.returncode, result.stdout + result.stderr

    def _helm(self, *command):
        options = ["-n", self.namespace.name, f"-f{self.root}/e2e/values.yaml", "-f-"]
        return helm(
            *command, self.release, self.root / CHART.relative_to(ROOT), *options, input=json.dumps(self.values)
        )

    def uninstall(self):
        helm("uninstall", self.release, "-n", self.namespace.name, "--wait")
        eventually(lambda: not self.pods(), "the operator to end")
