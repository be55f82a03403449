"""One connection to NATS, for the operator and for workers.

It never reconnects by itself. Whoever holds it opens another, and so gets to resolve the name again, apply the egress
rule, and catch up on what it missed.
"""

import asyncio
import base64
import contextlib
import itertools
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from sluice.values import limits
from sluice.worker import nkeys

_TIMEOUT = 10
_PULL_SECONDS = 1
_SOON_SECONDS = 0.2
_LARGEST_MESSAGE = limits.QUEUE_PAYLOAD + 44 * limits.KIB
# JetStream's error codes.
NO_STREAM = 10059
MAX_BYTES_REQUIRED = 10113
_NO_MESSAGE = 10037
# The subject has a message, or, on a cluster from 2.11, one is on its way that may yet fail.
_WRONG_SEQUENCE = (10071, 10164)


class BrokerError(Exception):
    """A request that failed this way may still have taken effect. `code` is JetStream's error code, or 0."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Stored(NamedTuple):
    sequence: int
    data: bytes
    # When the server stored it, in RFC 3339. Only a read gives it.
    time: str = ""


@dataclass(frozen=True)
class Endpoint:
    url: str
    username: str = ""
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    # The text of a .creds file.
    creds: str = field(default="", repr=False)
    # The CA, the client certificate and its key, in PEM.
    ca: str = field(default="", repr=False)
    cert: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    # TLS begins before the server's greeting.
    handshake_first: bool = False

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 4222

    @property
    def uses_tls(self) -> bool:
        return bool(urlsplit(self.url).scheme == "tls" or self.ca or self.cert or self.handshake_first)

    def options(self) -> dict[str, Any]:
        """The arguments for nats-py's `connect`. Raises ValueError."""
        parts = urlsplit(self.url)
        if parts.scheme not in ("nats", "tls") or not (self.host and self.port) or parts.username:
            raise ValueError("the URL must be nats://host:port or tls://host:port, with no credentials in it")
        options: dict[str, Any] = {"tls_hostname": self.host, "tls_handshake_first": self.handshake_first}
        if self.uses_tls:
            options["tls"] = self._tls()
        if self.creds:
            token, key = nkeys.read_creds(self.creds)
            options |= {"user_jwt_cb": token.encode, "signature_cb": lambda nonce: key.sign(nonce).encode()}
        elif self.username:
            options |= {"user": self.username, "password": self.password}
        elif self.token:
            options["token"] = self.token
        return options

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=self.ca or None)
            if self.cert:
                with tempfile.NamedTemporaryFile("w") as file:
                    print(self.cert, self.key, sep="\n", file=file, flush=True)
                    context.load_cert_chain(file.name, password="")
        except (ssl.SSLError, TypeError) as error:
            raise ValueError(f"the TLS certificates cannot be read: {error}") from None
        return context


class Connection:
    # A server whose max_payload is less is refused.
    least_payload = _LARGEST_MESSAGE

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._client = Client()
        self._timeouts: set[asyncio.Timeout] = set()
        # A request that the server refuses only times out. The reason comes apart from it, and is kept for the message.
        self._last_error = ""
        self._pulled: asyncio.Queue[Msg] = asyncio.Queue()
        self._pull_inbox = ""
        self._unsent: list[tuple[str, bytes]] = []
        self._sending: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, endpoint: Endpoint, *, name: str, inbox: str = "_INBOX", address: str = "") -> Self:
        """With `address`, connects there in place of resolving the host."""
        self, host = cls(), address or endpoint.host
        try:
            async with self._guard():
                await self._client.connect(
                    f"nats://{f'[{host}]' if ':' in host else host}:{endpoint.port}",
                    name=name,
                    inbox_prefix=inbox,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=3,
                    ping_interval=5,
                    error_cb=self._on_error,
                    closed_cb=self._on_close,
                    **endpoint.options(),
                )
            if self._client.max_payload < self.least_payload:
                raise BrokerError(f"the server's max_payload must be at least {limits.show(self.least_payload)}")
        except BaseException as error:
            # The id comes with the server's greeting.
            greeted = self._client.client_id is not None
            await self.close()
            if isinstance(error, BrokerError) and endpoint.uses_tls and not (greeted or endpoint.handshake_first):
                raise BrokerError(
                    f"{error} (a server that is up and has handshake_first needs handshakeFirst)"
                ) from None
            raise
        return self

    async def _on_error(self, error: Exception) -> None:
        self._last_error = _describe(error)

    async def _on_close(self) -> None:
        self.closed.set()
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(0)

    async def close(self) -> None:
        await self._on_close()
        if self._sending:
            self._sending.cancel()
        for step in (self.send_put_off, self._client.close):
            with contextlib.suppress(Exception):
                async with asyncio.timeout(1):
                    await step()

    @contextlib.asynccontextmanager
    async def _guard(self) -> AsyncIterator[None]:
        """Ends the block if the connection closes or the time runs out, and makes every failure a BrokerError."""
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        try:
            async with asyncio.timeout(_TIMEOUT) as timeout:
                self._timeouts.add(timeout)
                try:
                    yield
                finally:
                    self._timeouts.discard(timeout)
                # nats-py swallows a cancellation that comes while it flushes.
                if task.cancelling() > cancellations:
                    raise asyncio.CancelledError
        except nats.errors.NoRespondersError:
            raise BrokerError("JetStream is not enabled, or the queue's streams are not there yet") from None
        except (nats.errors.NoServersError, TimeoutError):
            silence = "the connection closed" if self.closed.is_set() else "no answer came"
            raise BrokerError(self._last_error or silence) from None
        except (nats.errors.Error, OSError, ValueError) as error:
            raise BrokerError(_describe(error)) from None

    async def send(self, subject: str, data: bytes = b"", headers: dict[str, str] | None = None) -> None:
        async with self._guard():
            await self._client.publish(subject, data, headers=headers)

    def send_soon(self, subject: str, data: bytes) -> None:
        """For a message that frees storage, and whose loss does no harm.

        Each makes the server write to its disk. They go together, so that they seldom delay a write that a step awaits.
        """
        if not (self._sending or self.closed.is_set()):
            self._sending = asyncio.create_task(self._send_after_a_pause())
        self._unsent.append((subject, data))

    async def _send_after_a_pause(self) -> None:
        await asyncio.sleep(_SOON_SECONDS)
        self._sending = None
        with contextlib.suppress(BrokerError):
            await self.send_put_off()

    async def send_put_off(self) -> None:
        """Sends now what `send_soon` has gathered."""
        unsent, self._unsent = self._unsent, []
        async with self._guard():
            for subject, data in unsent:
                await self._client.publish(subject, data)

    async def listen(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> None:
        async with self._guard():
            await self._client.subscribe(subject, cb=callback)

    async def request(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> dict[str, Any]:
        async with self._guard():
            # The guard has the timeout, and a second timer for each request would be wasted.
            reply = await self._client.request(subject, data, None, headers=headers)  # type: ignore[arg-type]
            answer = msgspec.json.decode(reply.data, type=dict[str, Any])
        if error := answer.get("error"):
            raise BrokerError(error.get("description", "the server refused"), error.get("err_code", 0))
        return answer

    async def api(self, name: str, /, **body: Any) -> dict[str, Any]:
        return await self.request(f"$JS.API.{name}", msgspec.json.encode(body) if body else b"")

    async def store(self, subject: str, data: bytes) -> int:
        return int((await self.request(subject, data))["seq"])

    async def store_first(self, stream: str, subject: str, data: bytes) -> bytes:
        """Atomically stores the data unless the subject has a message. Returns what the subject holds."""
        try:
            await self.request(subject, data, {"Nats-Expected-Last-Subject-Sequence": "0"})
        except BrokerError as error:
            if error.code not in _WRONG_SEQUENCE:
                raise
            if stored := await self.last(stream, subject):
                return stored.data
            # The message that was in the way may be the caller's own, or may never be stored.
            raise BrokerError("an earlier write has not been settled yet", error.code) from None
        return data

    async def last(self, stream: str, subject: str) -> Stored | None:
        return await self._read(stream, last_by_subj=subject)

    async def next(self, stream: str, subject: str, after: int) -> Stored | None:
        return await self._read(stream, next_by_subj=subject, seq=after + 1)

    async def _read(self, stream: str, **query: Any) -> Stored | None:
        try:
            message = (await self.api(f"STREAM.MSG.GET.{stream}", **query))["message"]
        except BrokerError as error:
            if error.code != _NO_MESSAGE:
                raise
            return None
        return Stored(message["seq"], base64.b64decode(message.get("data", "")), message.get("time", ""))

    async def pull(self, stream: str, consumer: str, most: int = 1) -> list[Msg]:
        """The consumer's next messages, of those that it has now. Pull once at a time, and close after an error."""
        if messages := self._late_messages(most):
            return messages
        message = await self._ask_briefly(stream, consumer, b'{"batch":%d,"no_wait":true}' % most)
        async with self._guard():
            while message and message.reply:
                messages.append(message)
                if len(messages) == most:
                    break
                message = await self._pulled.get()
        return messages

    async def pull_next(self, stream: str, consumer: str, seconds: float) -> list[Msg]:
        """A pull of one message, which waits that long for it. A server before 2.10 may not say when that is over."""
        version = self._client.connected_server_version
        if (version.major, version.minor) < (2, 10):
            return []
        if messages := self._late_messages(1):
            return messages
        message = await self._ask_briefly(stream, consumer, b'{"batch":1,"expires":%d}' % (seconds * 1e9))
        return [message] if message and message.reply else []

    def _late_messages(self, most: int) -> list[Msg]:
        # A status message, such as "no messages", has no reply subject. It ends a batch that is not full, and on a
        # cluster may overtake some of its messages, which are then here already.
        late = (self._pulled.get_nowait() for _ in range(self._pulled.qsize()))
        return [*itertools.islice((message for message in late if message.reply), most)]

    async def _ask_briefly(self, stream: str, consumer: str, request: bytes) -> Msg | None:
        """None if no answer comes soon. The server keeps a pull that has just lost the last task to another."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PULL_SECONDS):
                return await self._ask_consumer(stream, consumer, request)
        return None

    async def _ask_consumer(self, stream: str, consumer: str, request: bytes) -> Msg:
        async with self._guard():
            if not self._pull_inbox:
                self._pull_inbox = self._client.new_inbox()
                await self._client.subscribe(self._pull_inbox, cb=self._pulled.put)
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
            await self._client.publish(subject, request, reply=self._pull_inbox)
            return await self._pulled.get()


def _describe(error: Exception) -> str:
    return str(error).removeprefix("nats: ").strip("'") or type(error).__name__
