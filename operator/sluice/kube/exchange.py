"""One HTTP request to the API server and its answer, as the client and its two transports pass them."""

import ssl
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import NamedTuple, Protocol

from sluice.kube.api import ApiError
from sluice.kube.watching import Stream

CONNECT_SECONDS = 10
ANSWER_SECONDS = 30


class Request(NamedTuple):
    method: str
    url: str
    query: Mapping[str, str] | Sequence[tuple[str, str]] | None
    data: bytes | None
    headers: Sequence[tuple[str, str]]
    tls: ssl.SSLContext
    # The name that the server's certificate must have, if it is not the URL's.
    tls_name: str | None
    proxy: str | None


class Answer(NamedTuple):
    status: int
    warnings: Sequence[str]
    body: bytes = b""
    # In place of the body, where a stream was asked for and the request succeeded.
    stream: Stream | None = None


class Transport(Protocol):
    """Each method raises ApiError if no answer comes."""

    async def fetch(self, request: Request) -> Answer: ...

    async def open(self, request: Request, silence: float | None) -> Answer:
        """The answer may be of any length, and may stall for `silence` seconds."""

    def messages(self, request: Request, protocol: str) -> AsyncGenerator[bytes]:
        """The binary messages of a WebSocket."""

    async def close(self) -> None: ...


def unanswered(error: Exception) -> ApiError:
    return ApiError(0, f"the API server did not answer: {str(error) or type(error).__name__}")
