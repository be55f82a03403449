"""NATS, and JetStream for a subject that a stream holds.

A subscription to a stream has a durable consumer that gives out one message at a time, and gives it again until it is
acknowledged. So neither a restart nor a broken connection loses a message or changes the order.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from nats.aio.msg import Msg
from yarl import URL

from sluice.capabilities.asyncapi.channel import Backlog, Channel, Received
from sluice.dialects.common.problems import quote
from sluice.engine.bodies.subscribe import Progress
from sluice.engine.inputs import Outcome
from sluice.runtime.executor import failed
from sluice.runtime.outbound.brokers import connect
from sluice.runtime.outbound.credentials import TOKEN_SCHEMES, text_of
from sluice.runtime.outbound.directory import CallError
from sluice.runtime.outbound.http_client import TooLargeError
from sluice.values import codec, limits
from sluice.values.times import format_time, parse_time
from sluice.worker.broker import BrokerError, Connection, Endpoint

_NANOSECONDS = 10**9
# Seconds. Until then, a message that was never acknowledged holds up the next. Only a queue has other takers, which
# must not get a message while it is being committed.
_OWN_ACK_WAIT, _QUEUE_ACK_WAIT = 1, 30
# Seconds without use, after which the server removes a step's own consumer.
_ABANDONED_AFTER = 24 * 3600
# Less than the time that a `Connection` waits for an answer.
_PULL = msgspec.json.encode({"batch": 1, "expires": 8 * _NANOSECONDS})
# JetStream's error codes.
_NO_CONSUMER, _NO_JETSTREAM = 10014, (10039, 10076)
# NATS gives these errors only as text.
_DENIED, _UNAUTHORIZED = "permissions violation", "authorization violation"


class _Connection(Connection):
    least_payload = 0

    def __init__(self) -> None:
        super().__init__()
        self.backlog = Backlog()

    async def _on_close(self) -> None:
        await super()._on_close()
        self.backlog.end(BrokerError(self._last_error or "the connection closed"))

    async def _confirm(self) -> None:
        """Returns once the server has taken all that was sent. Raises BrokerError if it has denied any of it."""
        # nats-py may send its first ping ahead of what it has buffered.
        await self._client.flush()
        await self._client.flush()
        denial, self._last_error = self._last_error, ""
        if _DENIED in denial:
            raise BrokerError(denial)

    def check_size(self, data: bytes, headers: dict[str, str]) -> None:
        """The server would close the connection on a message that is too large."""
        size = len(data) + len("NATS/1.0\r\n\r\n") + sum(len(f"{k}: {v}\r\n".encode()) for k, v in headers.items())
        if size > self._client.max_payload:
            raise TooLargeError(f"The message is over the server's limit of {limits.show(self._client.max_payload)}")

    async def publish(self, subject: str, data: bytes, headers: dict[str, str]) -> None:
        async with self._guard():
            await self._client.publish(subject, data, headers=headers)
            await self._confirm()

    async def answer(self, reply: str, answer: bytes) -> None:
        """Returns once JetStream has noted the answer to a message."""
        async with self._guard():
            await self._client.request(reply, answer, timeout=60)

    async def subscribe(self, subject: str, queue: str) -> None:
        async def keep(message: Msg) -> None:
            self.backlog.add(Received(message.data, dict(message.headers or {})))

        async with self._guard():
            await self._client.subscribe(subject, queue=queue, cb=keep)
            await self._confirm()

    async def streams_of(self, subject: str) -> list[str]:
        """Empty too if there is no JetStream, or the user may not use it."""
        try:
            async with self._guard():
                inbox = await self._client.subscribe(self._client.new_inbox())
                query = msgspec.json.encode({"subject": subject})
                await self._client.publish("$JS.API.STREAM.NAMES", query, reply=inbox.subject)
                await self._confirm()
                # Without JetStream, "no responders" has come by now, unless somebody subscribes to every subject.
                has_jetstream = self._client._server_info.get("jetstream")
                try:
                    reply = await inbox.next_msg(None if has_jetstream else 1)
                except TimeoutError:
                    return []
                answer = msgspec.json.decode(reply.data or b"{}", type=dict[str, Any])
        except BrokerError as error:
            if _DENIED in str(error):
                return []
            raise
        if (refusal := answer.get("error")) and refusal.get("err_code") not in _NO_JETSTREAM:
            raise BrokerError(refusal.get("description", "the server refused"), refusal.get("err_code", 0))
        return answer.get("streams") or []

    async def consumer_info(self, stream: str, consumer: str) -> dict[str, Any] | None:
        try:
            return await self.api(f"CONSUMER.INFO.{stream}.{consumer}")
        except BrokerError as error:
            if error.code != _NO_CONSUMER:
                raise
            return None

    async def keeps_unwanted(self, stream: str) -> bool:
        """Whether the stream keeps a message that no consumer awaits."""
        return bool((await self.api(f"STREAM.INFO.{stream}"))["config"]["retention"] == "limits")

    async def await_next(self, stream: str, consumer: str) -> Msg:
        while True:
            if (message := await self._ask_consumer(stream, consumer, _PULL)).reply:
                return message
            status = message.headers or {}
            if status.get("Status") != "408" and status.get("Description") != "Leadership Change":
                raise BrokerError(f"the consumer cannot be read: {status.get('Description', 'it is not there')}")


class NatsChannel(Channel):
    _connection: _Connection | None = None
    # The names of the stream and the consumer, for a subscription to a stream.
    _consumer: tuple[str, str] | None = None
    # The reply subject of the message that has yet to be acknowledged.
    _unacknowledged = ""

    @property
    def _queue(self) -> str:
        queue = codec.as_text(self.request["bindings"].get("queue", ""))
        if re.search(r"[\s*>/\\]", queue) or not queue.isprintable():
            raise ValueError(f"{quote(queue)} is not the name of a queue")
        return queue

    def _subject(self, *, wildcards: bool) -> str:
        subject = self.address(_token, "*" if wildcards else "")
        token = r"([^\s.*>]+|\*|>$)" if wildcards else r"[^\s.*>]+"
        if not (re.fullmatch(rf"{token}(\.{token})*", subject) and subject.isprintable()):
            raise ValueError(f"{quote(subject)} is not a subject to {'subscribe' if wildcards else 'publish'} to")
        return subject

    async def _connect(self) -> _Connection:
        url, guard = URL(self.request["server"]), self.http.classification
        if url.scheme not in ("nats", "tls") or not url.host or url.user or url.path != "/":
            raise ValueError("a NATS server is nats://HOST:PORT or tls://HOST:PORT, with no path and no credentials")
        # An http Connector with the server's host and port classifies it.
        origin = URL.build(scheme="http", host=url.host, port=url.port or 4222)
        headers = await guard.admit(origin)
        login = await self._login(next(iter(headers.values()), "").removeprefix("Bearer "))
        endpoint = Endpoint(str(url.origin()), **login)
        try:
            self._connection = await connect(_Connection, self.http.egress, guard.namespace, endpoint, name="sluice")
        except BrokerError as error:
            policy = self.request["auth"]
            if policy and policy["scheme"] in TOKEN_SCHEMES and _UNAUTHORIZED in str(error).lower():
                self.credentials.discard(guard.namespace, policy, endpoint.token)
            raise
        await guard.answered(origin)
        return self._connection

    async def _login(self, token: str) -> dict[str, Any]:
        """The fields for an `Endpoint`. The task's policy wins over the token of a Connector."""
        if policy := self.request["auth"]:
            if policy["scheme"] == "basic":
                return {"username": text_of(policy, "username"), "password": text_of(policy, "password")}
            if policy["scheme"] == "digest":
                raise ValueError("digest authentication is not supported over NATS")
            token = (await self.credentials.resolve(self.http.classification.namespace, policy, self.http))[1] or ""
        return {"creds" if "BEGIN NATS USER JWT" in token else "token": token}

    async def publish(self, data: bytes, headers: dict[str, str], content_type: str) -> Any:
        subject = self._subject(wildcards=False)
        # A stream drops a message whose id it has lately seen, so a repeated attempt stores nothing.
        headers = {"Nats-Msg-Id": self.running.call.key, "Content-Type": content_type} | headers
        with _as_call_errors():
            connection = await self._connect()
            connection.check_size(data, headers)
            is_stored = bool(await connection.streams_of(subject))
            self.http.connected = True
            if not is_stored:
                await connection.publish(subject, data, headers)
                return None
            stored = await connection.request(subject, data, headers)
        return {"stream": stored.get("stream"), "sequence": stored.get("seq")}

    async def subscribe(self, progress: Progress) -> str:
        subject, queue = self._subject(wildcards=True), self._queue
        with _as_call_errors():
            connection = await self._connect()
            streams = await connection.streams_of(subject)
            self.http.connected = True
            if len(streams) > 1:
                raise ValueError(f"{quote(subject)} is in several streams, and must be in one: {', '.join(streams)}")
            if streams:
                await self._open_consumer(connection, streams[0], subject, progress)
                return f"messages on {subject}, from the JetStream stream {streams[0]}"
            if progress["position"] is not None:
                raise BrokerError(f"no stream holds {quote(subject)} any more")
            await connection.subscribe(subject, queue)
        return f"messages on {subject}, which no stream holds"

    async def _open_consumer(self, connection: _Connection, stream: str, subject: str, progress: Progress) -> None:
        name = (self._queue or f"sluice-{self.running.call.key}").replace(".", "_")
        self._consumer = (stream, name)
        position, since = progress["position"], progress["since"]
        info = await connection.consumer_info(stream, name)
        # A server that was killed can forget a consumer's place, and would then give the stream from its start.
        is_behind = info and info["num_pending"] and info["delivered"]["stream_seq"] < (position or 1)
        if info and is_behind and not self._queue and await connection.keeps_unwanted(stream):
            await connection.api(f"CONSUMER.DELETE.{stream}.{name}")
            # The server's clock may be behind the run's.
            since = min(since, parse_time(info["created"]))
            info = None
        if info:
            config = info["config"]
        else:
            config = {"durable_name": name, "filter_subject": subject, "ack_policy": "explicit", "max_ack_pending": 1}
            config |= {"ack_wait": _QUEUE_ACK_WAIT * _NANOSECONDS} if self._queue else _own_consumer(position, since)
            await connection.api(f"CONSUMER.DURABLE.CREATE.{stream}.{name}", stream_name=stream, config=config)
        if config.get("filter_subject", subject) != subject or config.get("deliver_subject"):
            raise ValueError(f"the stream's consumer {quote(name)} is not a pull consumer of {quote(subject)}")

    async def receive(self) -> Received:
        assert self._connection is not None
        with _as_call_errors():
            if self._consumer is None:
                return await self._connection.backlog.take()
            while True:
                message = await self._connection.await_next(*self._consumer)
                self._unacknowledged, sequence = message.reply, message.metadata.sequence.stream
                if sequence != self.running.call.ticket["position"]:
                    return Received(message.data, dict(message.headers or {}), sequence)
                # It was committed, and the process or the connection ended before the acknowledgement.
                await self.acknowledge()

    async def acknowledge(self) -> None:
        await self._answer(b"+ACK")

    async def _answer(self, answer: bytes) -> None:
        if self._connection and self._unacknowledged:
            with _as_call_errors():
                await self._connection.answer(self._unacknowledged, answer)
            self._unacknowledged = ""

    async def unsubscribe(self) -> None:
        if self._queue:
            # Another run gets the message at once.
            await self._answer(b"-NAK")
        elif self._connection and self._consumer:
            with _as_call_errors():
                await self._connection.api(f"CONSUMER.DELETE.{'.'.join(self._consumer)}")

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()


def _own_consumer(position: int | None, since: int) -> dict[str, Any]:
    """It starts after the last message that was committed, or else at the time at which the step began."""
    config = {"ack_wait": _OWN_ACK_WAIT * _NANOSECONDS, "inactive_threshold": _ABANDONED_AFTER * _NANOSECONDS}
    if position is None:
        return config | {"deliver_policy": "by_start_time", "opt_start_time": format_time(since)}
    return config | {"deliver_policy": "by_start_sequence", "opt_start_seq": position + 1}


def _token(text: str) -> str:
    if not re.fullmatch(r"[^\s.*>]+", text):
        raise ValueError("a parameter of a NATS subject cannot be empty, nor hold a space, a dot, * or >")
    return text


@contextlib.contextmanager
def _as_call_errors() -> Iterator[None]:
    """The status is the nearest one in HTTP."""
    try:
        yield
    except BrokerError as error:
        text = str(error)
        status = 401 if _UNAUTHORIZED in text.lower() else 403 if _DENIED in text else 503
        if status == 503 and not error.code:
            raise ConnectionError(text) from None
        raise CallError(failed(Outcome.FAILED, "communication", "The NATS server refused", text, status)) from None


CHANNEL = NatsChannel
