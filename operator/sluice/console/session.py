"""A user's connection to a cluster: which namespace, and finding things in it by name."""

import builtins
import contextlib
import re
import shlex
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace

from sluice.console.errors import ConsoleError, MissingError, UnconfiguredError
from sluice.console.gateway import GatewayClient
from sluice.kube.api import ApiError, Resource
from sluice.kube.objects import Object
from sluice.kube.watching import WatchableApi
from sluice.values.wording import quote, suggest

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def checked_name(name: str, what: str = "name") -> str:
    """Returns the name if it is a legal one, which it must be to go into a URL. Raises ConsoleError if not."""
    if not is_name(name):
        raise ConsoleError(f"{quote(name)} is not a valid {what}: use lower-case letters, digits, - and .")
    return name


@dataclass
class ClusterSession:
    api: WatchableApi
    namespace: str
    # Whether lists cover every namespace.
    everywhere: bool = False
    # The -n and --context options that a suggested command needs to reach the same namespace and cluster.
    flags: str = ""
    # The name of the kubeconfig's context.
    context: str = "in-cluster"
    _gateways: dict[tuple[str, str], GatewayClient] = field(default_factory=dict)

    @property
    def scope(self) -> str | None:
        return None if self.everywhere else self.namespace

    @property
    def place(self) -> str:
        return "any namespace" if self.everywhere else f"namespace {self.namespace}"

    def flags_for(self, namespace: str) -> str:
        return self.flags if namespace == self.namespace else f"{self.flags} -n {namespace}"

    def within(self, namespace: str) -> "ClusterSession":
        """The same connection and tickets, for one namespace."""
        return replace(self, namespace=namespace, everywhere=False)

    def gateway(self, namespace: str | None = None, shard: str = "") -> GatewayClient:
        """The way to the store of the installation that serves this namespace and shard."""
        namespace = checked_name(namespace or self.namespace, "namespace")
        return self._gateways.setdefault((namespace, shard), GatewayClient(self.api, namespace, shard))

    async def list(self, resource: Resource, labels: str | None = None, fields: str = "") -> builtins.list[Object]:
        """Lists objects, oldest first. The selectors are written as kubectl takes them."""
        pages = self.api.pages(resource, self.scope, {"labelSelector": labels or "", "fieldSelector": fields})
        found = [item async for page in pages for item in page["items"] or ()]
        return sorted(found, key=lambda obj: obj["metadata"]["creationTimestamp"])

    async def find(self, resource: Resource, name: str, namespace: str | None = None) -> Object:
        """Reads an object by name. If there is none, raises a ConsoleError that suggests the nearest name."""
        namespace = checked_name(namespace or self.namespace, "namespace")
        if is_name(name) and (obj := await self.api.get(resource, namespace, name)):
            return obj
        try:
            others = await self.api.list(resource, namespace, metadata_only=True)
        except ApiError as error:
            if error.status != 403:
                raise
            others = []
        near = [other["metadata"]["name"] for other in others]
        # `suggest` looks only at the first candidates, so the likeliest go first.
        near.sort(key=lambda other: (other[:3] != name[:3], abs(len(other) - len(name))))
        hint = suggest(name, near)
        advice = "" if hint else f"see `kubectl get {resource.plural} -A`, and choose a namespace with -n"
        raise MissingError(f"there is no {resource.kind} {quote(name)} in namespace {namespace}{hint}", advice)


@contextlib.asynccontextmanager
async def connect(
    context: str | None = None,
    namespace: str | None = None,
    *,
    everywhere: bool = False,
    brief: bool = False,
    on_warning: Callable[[str], None] = lambda _: None,
) -> AsyncIterator[ClusterSession]:
    # Imported late, so that a program that only imports the client does not wait for YAML and TLS.
    from sluice.kube.client import Client
    from sluice.kube.kubeconfig import CredentialsError, KubeconfigError, NoContextError

    if namespace is not None:
        checked_name(namespace, "namespace")
    try:
        api = await Client.connect(context, brief=brief)
    except (NoContextError, CredentialsError) as error:
        raise UnconfiguredError(str(error)) from None
    except KubeconfigError as error:
        advice = "set KUBECONFIG, or use `sluice run`, which needs none"
        raise UnconfiguredError(f"no cluster is configured ({error})", advice) from None
    api.on_warning = on_warning
    flags = (f" -n {namespace}" if namespace else "") + (f" --context {shlex.quote(context)}" if context else "")
    async with api:
        yield ClusterSession(api, namespace or api.namespace, everywhere, flags, api.context)
