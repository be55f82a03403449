"""Reads from the API server with the standard library, for a command that would end before aiohttp was imported."""

import contextlib
import gzip
import http.client
import socket
import ssl
import zlib
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

from sluice.kube.exchange import ANSWER_SECONDS, CONNECT_SECONDS, Answer, Request, unanswered
from sluice.threads import in_thread


class BriefTransport:
    """It sends only GET requests, uses no proxy and follows no redirect."""

    def __init__(self) -> None:
        # Each with its TLS context, which holds the client certificate that it was opened with.
        self._idle: list[tuple[http.client.HTTPConnection, ssl.SSLContext]] = []

    @staticmethod
    def can_reach(server: str) -> bool:
        """Not if the URL holds a user, or a name that would have to be encoded."""
        place = urlsplit(server).netloc
        return place.isascii() and "@" not in place

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    async def fetch(self, request: Request) -> Answer:
        """Raises ApiError if no answer comes."""
        if any(tls is not request.tls for _, tls in self._idle):
            self.close()
        try:
            if self._idle:
                # The server may have closed it meanwhile.
                with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                    return await self._fetch_on(self._idle.pop()[0], request)
            return await self._fetch_on(await in_thread(partial(_connect, request)), request)
        except (http.client.HTTPException, OSError, EOFError, UnicodeError, zlib.error) as error:
            raise unanswered(error) from error

    async def _fetch_on(self, connection: http.client.HTTPConnection, request: Request) -> Answer:
        answer = await in_thread(partial(_exchange, connection, request))
        if connection.sock:
            self._idle.append((connection, request.tls))
        return answer


def _connect(request: Request) -> http.client.HTTPConnection:
    url = urlsplit(request.url)
    host, secure = url.hostname or "", url.scheme == "https"
    connection = http.client.HTTPConnection(url.netloc)
    # A connection that opened itself again would do so without TLS.
    connection.auto_open = False
    connection.sock = socket.create_connection((host, url.port or (443 if secure else 80)), CONNECT_SECONDS)
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if secure:
        name = (request.tls_name or host).rstrip(".")
        connection.sock = request.tls.wrap_socket(connection.sock, server_hostname=name)
    connection.sock.settimeout(ANSWER_SECONDS)
    return connection


def _exchange(connection: http.client.HTTPConnection, request: Request) -> Answer:
    url, query = urlsplit(request.url), urlencode(request.query or {})
    try:
        connection.putrequest("GET", f"{quote(url.path, '/:%')}?{query}", skip_host=True, skip_accept_encoding=True)
        for name, value in (("Host", url.netloc), ("Accept-Encoding", "gzip"), *request.headers):
            connection.putheader(name, value.encode())
        connection.endheaders()
        response = connection.getresponse()
        body = response.read()
    except BaseException:
        connection.close()
        raise
    zipped = response.headers["Content-Encoding"] == "gzip"
    return Answer(response.status, response.headers.get_all("Warning", []), gzip.decompress(body) if zipped else body)
