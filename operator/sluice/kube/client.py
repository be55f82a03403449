"""The client of a real API server, which the operator, the command line and `sluice.client` share."""

import contextlib
import json
import re
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec

from sluice import __version__
from sluice.kube import kubeconfig
from sluice.kube.api import NO_CREDENTIALS, PODS, ApiError
from sluice.kube.brief_transport import BriefTransport
from sluice.kube.credentials import Credentials, Proof
from sluice.kube.exchange import Answer, Request, Transport
from sluice.kube.kubeconfig import Access, CredentialsError, KubeconfigError, User
from sluice.kube.watching import Stream, WatchableApi

_EXEC_PROTOCOL = "v4.channel.k8s.io"
_encode = json.JSONEncoder(separators=(",", ":")).encode
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Client(WatchableApi):
    def __init__(self, access: Access, *, connections: int = 100, brief: bool = False) -> None:
        """`connections` is the most that are open at once, or 0 for no limit. A `brief` client makes a few reads."""
        self.on_warning: Callable[[str], None] = lambda _: None
        self._access = access
        self._connections = connections
        self._server = _server_of(access)
        self._proxy = _proxy_for(access, self._server)
        self._brief = BriefTransport() if brief and not self._proxy and BriefTransport.can_reach(self._server) else None
        self._credentials = Credentials(access.cluster, access.user)
        self._token: Callable[[], Awaitable[str]] | None = None
        self.impersonate(access.user.as_user, access.user.as_groups)

    @classmethod
    async def connect(cls, context: str | None = None, *, connections: int = 100, brief: bool = False) -> Self:
        """With the kubeconfig or the pod's ServiceAccount. Raises KubeconfigError."""
        client = cls(kubeconfig.load(context), connections=connections, brief=brief)
        await client._credentials.current()
        return client

    @property
    def context(self) -> str:
        return self._access.context or "in-cluster"

    @property
    def namespace(self) -> str:
        """The one that kubectl would use."""
        return self._access.namespace

    def with_token(self, token: Callable[[], Awaitable[str]]) -> "Client":
        """A client for the same server that has none of this one's credentials. It calls `token` for each request."""
        client = Client(self._access._replace(user=User()))
        client._token = token
        return client

    def impersonate(self, user: str, groups: Sequence[str] = ()) -> None:
        self._acting_as = [("Impersonate-User", user)] if user else []
        self._acting_as += [("Impersonate-Group", group) for group in groups]

    @cached_property
    def _transport(self) -> Transport:
        # Imported late, since aiohttp takes longer to import than a brief command to run.
        from sluice.kube.transport import AiohttpTransport

        return AiohttpTransport(self._connections)

    async def close(self) -> None:
        if self._brief:
            self._brief.close()
        # A brief client must not import aiohttp only to close it.
        if not self._brief or "_transport" in vars(self):
            await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        return (await self._ask(self._fetch, method, path, body, query, headers)).body

    async def _fetch(self, request: Request) -> Answer:
        if self._brief and request.method == "GET":
            answer = await self._brief.fetch(request)
            if not 300 <= answer.status < 400:
                return answer
        return await self._transport.fetch(request)

    async def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        silence: float | None,
    ) -> Stream:
        answer = await self._ask(partial(self._transport.open, silence=silence), method, path, body, query, headers)
        assert answer.stream is not None
        return answer.stream

    async def _ask(
        self,
        send: Callable[[Request], Awaitable[Answer]],
        method: str,
        path: str,
        body: Any,
        query: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
    ) -> Answer:
        """Raises ApiError unless the request succeeds."""
        data = body if body is None or isinstance(body, bytes) else _encode(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        proof = await self._proof()
        answer = await send(await self._authorized(proof, method, path, query, data, headers))
        # A token can be revoked, or expire without saying when.
        if answer.status == 401 and self._credentials.discard(proof):
            answer = await send(await self._authorized(await self._proof(), method, path, query, data, headers))
        if answer.status >= 300:
            raise _refusal(answer.status, answer.body)
        for warning in answer.warnings:
            with contextlib.suppress(msgspec.DecodeError):
                self.on_warning(msgspec.json.decode(warning.removeprefix("299 - "), type=str))
        return answer

    async def _proof(self) -> Proof:
        try:
            return await self._credentials.current()
        except CredentialsError as error:
            raise ApiError(401, str(error), NO_CREDENTIALS) from None

    async def _authorized(
        self,
        proof: Proof,
        method: str,
        path: str,
        query: Mapping[str, str] | Sequence[tuple[str, str]] | None,
        data: bytes | None,
        headers: Mapping[str, str],
    ) -> Request:
        authorization = f"Bearer {await self._token()}" if self._token else proof.authorization
        authorizing = [("Authorization", authorization)] if authorization else []
        sent = [("User-Agent", f"sluice/{__version__}"), *headers.items(), *self._acting_as, *authorizing]
        for name, value in sent:
            # A transport's own complaint would show the value, which can be a token.
            if _CONTROL.search(value):
                raise ApiError(401, f"the {name} header has a control character, such as a line break", NO_CREDENTIALS)
        tls_name = (self._server.startswith("https:") and self._access.cluster.tls_server_name) or None
        return Request(method, self._server + path, query, data, sent, proof.tls, tls_name, self._proxy)

    async def output_of(self, namespace: str, pod: str, container: str, command: Sequence[str]) -> AsyncIterator[bytes]:
        query = [("container", container), ("stdout", "true"), *(("command", word) for word in command)]
        request = await self._authorized(await self._proof(), "GET", PODS.path(namespace, pod, "exec"), query, None, {})
        outcome = b""
        async with contextlib.aclosing(self._transport.messages(request, _EXEC_PROTOCOL)) as messages:
            async for message in messages:
                # The first byte of a message is its stream: 1 for standard output, and 3 for how the command ended.
                if message[:1] == b"\x01":
                    yield message[1:]
                elif message[:1] == b"\x03":
                    outcome += message[1:]
        if not outcome or msgspec.json.decode(outcome).get("status") != "Success":
            raise _refusal(500, outcome or b"the command's output broke off")


def _server_of(access: Access) -> str:
    server = access.cluster.server.rstrip("/")
    with contextlib.suppress(ValueError):
        url = urlsplit(server)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return server
    raise KubeconfigError(f"the cluster's server must be an http or https URL, and not {server!r}")


def _proxy_for(access: Access, server: str) -> str | None:
    """Looked up once, where aiohttp would use a thread for each request. A pod reaches its own server directly."""
    url, proxy = urlsplit(server), access.cluster.proxy_url
    place = f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}"
    if not proxy and access.context is not None and not urllib.request.proxy_bypass(place):
        proxy = urllib.request.getproxies().get(url.scheme, "")
    if proxy.startswith("socks"):
        raise KubeconfigError("a SOCKS proxy is not supported; use an HTTP one")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    message: str
    reason: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


def _refusal(code: int, body: bytes) -> ApiError:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        # A proxy in front of the API server answers in its own way.
        return ApiError(code, body[:500].decode(errors="replace").strip() or f"the server answered with status {code}")
    return ApiError(code, status.message, status.reason, [cause.reason for cause in status.details.causes])
