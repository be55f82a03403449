"""The operator's settings. The chart writes them from its values, under the same names."""

from fnmatch import fnmatchcase
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import pydantic
import yaml
from pydantic import Field, field_validator, model_validator

from sluice.api import names
from sluice.api.base import API_VERSION, Model
from sluice.api.job import JobOptions
from sluice.kube.objects import Object, label_of

_M = TypeVar("_M", bound=Model)
DEFAULT_IMAGES = {
    "sh": "docker.io/library/busybox:1.37",
    "bash": "docker.io/library/bash:5.2",
    "python": "docker.io/library/python:3.13-slim",
    "js": "docker.io/library/node:22-slim",
}


class Leadership(Model):
    # A standby takes over when the Lease has not changed for this long.
    lease_seconds: int = Field(default=12, gt=0)
    # The leader exits when it has not renewed the Lease for this long.
    renew_deadline_seconds: float = Field(default=10, gt=0)
    retry_seconds: float = Field(default=0.5, gt=0)
    # After a request to stop: the longest wait for calls under way, and how long admission is still served.
    drain_seconds: float = Field(default=20, ge=0)
    linger_seconds: float = Field(default=5, ge=0)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.retry_seconds < self.renew_deadline_seconds < self.lease_seconds:
            raise ValueError("retrySeconds must be under renewDeadlineSeconds, and that under leaseSeconds")
        return self


class Settings(Model):
    # Where the operator runs, and the name of its Service and webhook configurations.
    namespace: str = "sluice-system"
    name: str = "sluice"
    # Names or glob patterns. Empty is all.
    watch_namespaces: list[str] = Field(default_factory=list)
    # It serves the objects whose shard label has this value. Empty is those with no such label.
    shard: str = ""
    leadership: Leadership = Leadership()
    # The webhook's certificate is issued and injected by cert-manager.
    cert_manager: bool = False
    images: dict[str, str] = Field(default_factory=dict)
    job_defaults: JobOptions = JobOptions()
    assign_user_ids: bool = True
    egress_allow: list[str] = Field(default_factory=list)
    # By default, the range of Services on GKE.
    egress_deny: list[str] = Field(default_factory=lambda: ["34.118.224.0/20"])
    # Where the default catalog is looked for, after a definition's own namespace.
    catalog_namespace: str = ""
    cluster_domain: str = "cluster.local"
    webhook_port: int = 9443
    probe_port: int = 8080
    # Whether a run that awaits a call has its state in format 3.
    deflate_state: bool = True
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    # Settings that are for one capability, by its name. The capability checks them.
    features: dict[str, Any] = Field(default_factory=dict)

    @field_validator("job_defaults")
    @classmethod
    def _results_are_the_definitions(cls, defaults: JobOptions) -> JobOptions:
        if defaults.stdout:
            raise ValueError("stdout decides what a task's result is, so only a definition may set it")
        return defaults

    @field_validator("egress_deny")
    @classmethod
    def _are_ranges(cls, entries: list[str]) -> list[str]:
        return [str(ip_network(entry, strict=False)) for entry in entries]

    @property
    def named_namespaces(self) -> list[str]:
        """The namespaces, if they are all given by name. The operator then has rights in those alone."""
        return [] if set("*?[") & set("".join(self.watch_namespaces)) else self.watch_namespaces

    def serves(self, obj: Object) -> bool:
        """Whether the object is in this installation's shard and in one of its namespaces."""
        foreign = obj.get("apiVersion") == API_VERSION and label_of(obj, names.SHARD) != self.shard
        return not foreign and self.watches(obj["metadata"].get("namespace", ""))

    def watches(self, namespace: str) -> bool:
        """Nothing runs in the operator's own namespace, where a task could read its credentials."""
        patterns = self.watch_namespaces or ["*"]
        return namespace != self.namespace and any(fnmatchcase(namespace, pattern) for pattern in patterns)


def load_settings(path: Path | None) -> Settings:
    """Raises ValueError."""
    return read_model(Settings, path)


def read_model(model: type[_M], path: Path | None) -> _M:
    """Raises ValueError, which names the file and each field that is wrong."""
    try:
        return model.model_validate((yaml.safe_load(path.read_text()) if path else None) or {})
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None
    except pydantic.ValidationError as invalid:
        lines = (f"{path}: {'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())
        raise ValueError("\n".join(lines)) from None
