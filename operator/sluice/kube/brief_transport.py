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
    """It sends only GET requests, and uses no proxy."""

    def __init__(self) -> None:
        self._idle: list[http.client.HTTPConnection] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def fetch(self, request: Request) -> Answer:
        """Raises ApiError if no answer comes."""
        try:
            if self._idle:
                # The server may have closed it meanwhile.
                with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                    return await self._fetch_on(self._idle.pop(), request)
            return await self._fetch_on(await in_thread(partial(_connect, request)), request)
        except (http.client.HTTPException, OSError, EOFError, UnicodeError, zlib.error) as error:
            raise unanswered(error) from error

    async def _fetch_on(self, connection: http.client.HTTPConnection, request: Request) -> Answer:
        answer = await in_thread(partial(_exchange, connection, request))
        if connection.sock:
            self._idle.append(connection)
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
        connection.sock = request.tls.wrap_socket(connection.sock, server_hostname=request.tls_name or host)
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
