"""Sends requests to the API server with aiohttp."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Self

import aiohttp

from sluice.kube.exchange import ANSWER_SECONDS, CONNECT_SECONDS, Answer, Request, unanswered

_TIMEOUT = aiohttp.ClientTimeout(total=ANSWER_SECONDS, connect=CONNECT_SECONDS)
_SILENCE = aiohttp.ClientWSTimeout(ws_receive=60, ws_close=10)
_BUFFER_BYTES = 2**21
# A burst would otherwise begin with a TLS handshake for each worker. Load balancers tend to allow 60.
_IDLE_SECONDS = 50


class ResponseStream:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._response.release()

    async def chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.content.iter_any():
                yield chunk
        except (aiohttp.ClientError, OSError) as error:
            raise unanswered(error) from error


class AiohttpTransport:
    def __init__(self, connections: int) -> None:
        connector = aiohttp.TCPConnector(limit=connections, keepalive_timeout=_IDLE_SECONDS)
        self._session = aiohttp.ClientSession(connector=connector, read_bufsize=_BUFFER_BYTES)

    async def close(self) -> None:
        await self._session.close()

    async def fetch(self, request: Request) -> Answer:
        return await self._send(request, _TIMEOUT, streamed=False)

    async def open(self, request: Request, silence: float | None) -> Answer:
        timeout = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=silence)
        return await self._send(request, timeout, streamed=True)

    async def _send(self, request: Request, timeout: aiohttp.ClientTimeout, *, streamed: bool) -> Answer:
        try:
            response = await self._session.request(
                request.method, request.url, data=request.data, timeout=timeout, **_options(request)
            )
            warnings = response.headers.getall("Warning", ())
            if streamed and response.status < 300:
                return Answer(response.status, warnings, stream=ResponseStream(response))
            return Answer(response.status, warnings, await response.read())
        except (aiohttp.ClientError, OSError) as error:
            raise unanswered(error) from error

    async def messages(self, request: Request, protocol: str) -> AsyncGenerator[bytes]:
        try:
            async with self._session.ws_connect(
                request.url, protocols=[protocol], timeout=_SILENCE, **_options(request)
            ) as socket:
                async for message in socket:
                    if message.type is aiohttp.WSMsgType.BINARY:
                        yield message.data
        except (aiohttp.ClientError, OSError) as error:
            raise unanswered(error) from error


def _options(request: Request) -> dict[str, Any]:
    return {
        "params": request.query,
        "headers": request.headers,
        "ssl": request.tls,
        "server_hostname": request.tls_name,
        "proxy": request.proxy,
    }
