"""HTTP. A message is published as a request. A subscription reads a response, and asks again when that has ended."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import aiohttp
from yarl import URL

from sluice.capabilities.asyncapi.channel import Channel, Received, check_size
from sluice.engine.bodies.subscribe import Progress
from sluice.runtime.outbound.authentication import authenticated
from sluice.runtime.outbound.directory import CallError
from sluice.runtime.outbound.failures import status_failure
from sluice.runtime.outbound.http_client import Response
from sluice.runtime.outbound.requests import prepare
from sluice.values import codec, limits

# Seconds from the end of one response to the next request.
PAUSE = 1
_ACCEPT = "text/event-stream, application/x-ndjson, application/json;q=0.9, */*;q=0.5"
_LINE_TYPES = ("application/x-ndjson", "application/ndjson", "application/jsonl", "application/stream+json")
_Answer = TypeVar("_Answer", Response, aiohttp.ClientResponse)


class HttpChannel(Channel):
    _messages: AsyncGenerator[Received, None] | None = None
    # The id of the last server-sent event.
    _last_id: str | None = None

    def _method(self, default: str) -> str:
        return codec.as_text(self.request["bindings"].get("method", default)).upper()

    async def _send(self, send: Callable[..., Awaitable[_Answer]], options: dict[str, Any]) -> _Answer:
        return await authenticated(
            send,
            options | {"allow_redirects": False},
            http=self.http,
            credentials=self.credentials,
            policy=self.request["auth"],
            repeatable=self.running.call.recovery == "IDEMPOTENT",
        )

    async def publish(self, data: bytes, headers: dict[str, str], content_type: str) -> Any:
        method, url = self._method("POST"), self.http_url()
        headers = headers | ({"Content-Type": content_type} if data else {})
        options = prepare({"method": method, "url": url, "headers": headers}, self.running.call.key)
        response = await self._send(self.http.fetch, options | {"data": data or None})
        if not 200 <= response.status < 300:
            raise CallError(status_failure(method, url, response))
        return response.content if response.body else None

    async def subscribe(self, progress: Progress) -> str:
        url = self.http_url()
        self._last_id, self._messages = progress["position"], self._follow(self._method("GET"), url)
        return f"messages from {URL(url).with_user(None).with_query(None)}"

    async def receive(self) -> Received:
        assert self._messages is not None
        return await anext(self._messages)

    async def close(self) -> None:
        if self._messages:
            await self._messages.aclose()

    async def _follow(self, method: str, url: str) -> AsyncGenerator[Received, None]:
        while True:
            headers = {"Accept": _ACCEPT} | ({"Last-Event-ID": self._last_id} if self._last_id else {})
            # The client gives up after a long silence, which here only means that nothing has happened.
            with contextlib.suppress(aiohttp.SocketTimeoutError):
                options = {"method": method, "url": url, "headers": headers}
                async with await self._send(self.http.session.request, options) as response:
                    if not 200 <= response.status < 300:
                        answer = Response.of(response, await response.content.read(limits.KIB))
                        raise CallError(status_failure(method, url, answer))
                    async for message in self._read(response):
                        yield message
            await asyncio.sleep(PAUSE)

    async def _read(self, response: aiohttp.ClientResponse) -> AsyncIterator[Received]:
        if response.content_type == "text/event-stream":
            async for event in self._events(response):
                yield event
            return
        headers = Response.of(response, b"").headers
        if response.content_type in _LINE_TYPES:
            async for line in _lines(response.content.iter_any()):
                if line.strip():
                    yield Received(line, headers)
            return
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            check_size(len(body))
        if body:
            yield Received(bytes(body), headers)

    async def _events(self, response: aiohttp.ClientResponse) -> AsyncIterator[Received]:
        """Server-sent events. An event's `id` and `event` are the message's headers."""
        data, fields = bytearray(), {}
        async for line in _lines(_with_line_feeds(response.content.iter_any())):
            name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                data += value + b"\n"
                check_size(len(data) - 1)
            elif name in (b"id", b"event"):
                fields[name.decode()] = value.decode(errors="replace")
            elif not line:
                self._last_id = fields.get("id", self._last_id)
                if data:
                    yield Received(bytes(data[:-1]), fields, self._last_id)
                data, fields = bytearray(), {}


async def _with_line_feeds(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """In an event stream a CR ends a line at once. An LF that follows it, even in the next chunk, ends no other."""
    after_cr = False
    async for chunk in chunks:
        yield chunk.removeprefix(b"\n" if after_cr else b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        after_cr = chunk.endswith(b"\r")


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line.removesuffix(b"\r")
        check_size(len(rest))
    if rest:
        yield rest


CHANNEL = HttpChannel
