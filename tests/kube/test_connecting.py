"""Kubeconfigs, credential plugins and a pod's ServiceAccount, against a server that speaks TLS."""

import asyncio
import base64
import json
import os
import re
import ssl
import sys
from functools import partial

import pytest
from aiohttp import web

from sluice import client as sluice
from sluice.kube import kubeconfig
from sluice.kube.api import ApiError
from sluice.kube.client import Client
from tests.kube.server import CA, HOST, KEY, Server, certificate, encoded

COUNTING = (
    """echo >> runs; echo '{"status": {"token": "t'$(($(wc -l < runs)))'", "expirationTimestamp": "'$UNTIL'"}}'"""
)


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("no_proxy", "*")
    async with Server(tmp_path).serving() as server:
        yield server


@pytest.fixture(params=["aiohttp", "brief"])
def connect(request):
    return partial(Client.connect, brief=request.param == "brief")


@pytest.fixture
def ask(connect):
    async def once():
        async with await connect() as client:
            await client.request("GET", "/version")
            return client

    return once


async def test_a_ca_without_key_identifiers_is_accepted_where_tls_is_strict_and_no_other_is(server, ask, monkeypatch):
    def strict(lax=ssl.create_default_context, **options):
        """As from Python 3.13."""
        context = lax(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    with pytest.raises(ssl.SSLCertVerificationError, match=r"(?i)key (identifier|usage)"):
        await asyncio.open_connection("127.0.0.1", server.port, ssl=strict(cadata=CA.decode()), server_hostname=HOST)
    monkeypatch.setattr(ssl, "create_default_context", strict)
    server.write_kubeconfig({})
    await ask()
    for wrong in {"certificate-authority-data": encoded(certificate("other", "other"))}, {"tls-server-name": "other"}:
        server.write_kubeconfig({}, wrong)
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await ask()
        server.write_kubeconfig({}, wrong | {"insecure-skip-tls-verify": True})
        await ask()


OIDC = "e30." + base64.b64encode(b'{"exp": 99999999999}').decode().rstrip("=") + ".x"


@pytest.mark.parametrize(
    ("user", "seen"),
    [
        ({"token": "abc", "as": "ada", "as-groups": None}, {"Authorization": "Bearer abc", "Impersonate-User": "ada"}),
        ({"tokenFile": "token"}, {"Authorization": "Bearer from-file"}),
        ({"username": "a", "password": "b"}, {"Authorization": "Basic YTpi"}),
        ({"client-certificate": "ada.crt", "client-key-data": encoded(KEY)}, {"certificate": "ada"}),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": OIDC}}}, {"Authorization": f"Bearer {OIDC}"}),
    ],
    ids=["token", "file", "password", "certificate", "oidc"],
)
async def test_each_kind_of_user_reaches_the_server(server, ask, tmp_path, user, seen):
    (tmp_path / "token").write_text("from-file\n")
    (tmp_path / "ada.crt").write_bytes(certificate("ada"))
    server.write_kubeconfig(user)
    await ask()
    assert server.requests[0].items() >= seen.items()


async def test_several_files_are_merged_and_the_first_to_have_a_name_wins(server, ask, tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/token").write_text("first")
    (tmp_path / "own/config").write_text(
        "\ufeffclusters: null\r\nusers: [{name: u, user: {tokenFile: token}}, {name: bad, user: 1}]"
    )
    (tmp_path / "empty").touch()
    files = [
        tmp_path / "missing",
        tmp_path / "empty",
        tmp_path / "own/config",
        server.write_kubeconfig({"token": "second"}),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    client = await ask()
    assert (client.context, client.namespace, server.requests[0]["Authorization"]) == ("test", "shop", "Bearer first")


@pytest.mark.parametrize(("until", "tokens"), [("2999", ["t1", "t1", "t2", "t2"]), ("2001", ["t2", "t3", "t4"])])
async def test_a_plugin_runs_again_only_when_its_token_has_expired_or_is_refused(server, connect, until, tokens):
    server.write_kubeconfig(server.plugin(COUNTING, env=[{"name": "UNTIL", "value": f"{until}-01-01T00:00:00Z"}]))
    async with await connect() as client:
        for _ in range(3):
            await client.request("GET", "/version")
            server.revoked.add("t1")
    assert [request["Authorization"] for request in server.requests] == [f"Bearer {token}" for token in tokens]


async def test_a_plugin_is_told_of_the_cluster_and_may_give_a_certificate(server, ask, tmp_path):
    status = {"clientCertificateData": certificate("ada").decode(), "clientKeyData": KEY.decode()}
    (tmp_path / "out").write_text(json.dumps({"status": status}))
    script = 'printf %s "$KUBERNETES_EXEC_INFO" > info; cat "$1"'
    server.write_kubeconfig(server.plugin(script, args=["out"], provideClusterInfo=True, interactiveMode="Never"))
    await ask()
    told = json.loads((tmp_path / "info").read_text())["spec"]
    assert (told["interactive"], told["cluster"]["certificate-authority-data"]) == (False, encoded(CA))
    assert server.requests[0]["certificate"] == "ada"


async def test_the_command_line_shows_a_plugins_code_while_the_plugin_waits(server, tmp_path):
    os.mkfifo(tmp_path / "login")
    server.write_kubeconfig(server.plugin("echo Enter ABCD at the login page >&2; cat login"))
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "sluice", "list", stderr=-1)
    try:
        assert await asyncio.wait_for(process.stderr.readline(), 120) == b"Enter ABCD at the login page\n"
        await asyncio.to_thread((tmp_path / "login").write_text, '{"status": {"token": "t"}}')
        assert (await process.stderr.read(), await process.wait()) == (b"No instances found in namespace shop.\n", 0)
    finally:
        if process.returncode is None:
            process.kill()


@pytest.mark.parametrize(
    ("script", "settings", "cause"),
    [
        ("exit 3", {}, "failed with exit code 3"),
        ("echo hello", {}, "did not print an ExecCredential"),
        ("""echo '{"status": {}}'""", {}, "neither a token nor a certificate"),
        ("", {"command": "./absent", "installHint": "Install\nit"}, "No such file or directory. Install it"),
        ("", {"args": 1}, 'the user "u" is not valid'),
    ],
)
async def test_a_plugin_that_fails_is_named_with_the_cause(server, script, settings, cause):
    server.write_kubeconfig(server.plugin(script, **settings))
    async with sluice.AsyncClient() as client:
        with pytest.raises(sluice.ConfigurationError, match=re.escape(cause)):
            await client.list()


async def test_a_selector_a_warning_and_a_compressed_answer_arrive_as_they_were_sent(server, connect):
    def answer(request, _):
        response = web.json_response({"path": request.path, **request.query}, headers={"Warning": '299 - "old"'})
        response.enable_compression(web.ContentCoding.gzip)
        return response

    server.answer, warnings, query = answer, [], {"fieldSelector": "spec.businessKey=é &+%2F#\r\n", "empty": ""}
    server.write_kubeconfig({"as": "zoë"})
    async with await connect() as client:
        client.on_warning = warnings.append
        assert json.loads(await client.request("GET", "/a/http:b:80", query=query)) == {"path": "/a/http:b:80", **query}
    assert (warnings, server.requests[0]["Impersonate-User"]) == (["old"], "zoë")


async def test_a_connection_is_used_again_and_replaced_once_the_server_has_closed_it(server, connect):
    connections = []
    server.answer = lambda request, _: connections.append(request.transport) or web.json_response({})
    server.write_kubeconfig({})
    async with await connect() as client:
        for _ in range(2):
            await client.request("GET", "/version")
        connections[0].abort()
        await client.request("GET", "/version")
    assert [connections.index(connection) for connection in connections] == [0, 0, 2]


async def test_a_brief_client_can_write_too(server):
    server.answer = lambda request, body: web.Response(body=request.method.encode() + body)
    server.write_kubeconfig({})
    async with await Client.connect(brief=True) as client:
        assert await client.request("POST", "/things", [1]) == b"POST[1]"


async def test_list_runs_without_the_libraries_that_are_slow_to_import(server):
    server.write_kubeconfig({})
    process = await asyncio.create_subprocess_exec(sys.executable, "-Ximporttime", "-m", "sluice", "list", stderr=-1)
    *imports, last = (await process.communicate())[1].decode().splitlines()
    modules = {line.rpartition("|")[2].strip() for line in imports}
    assert (last, "typer" in modules) == ("No instances found in namespace shop.", True)
    assert not modules & {"aiohttp", "pydantic", "sluice.engine"}


async def test_a_kubeconfigs_proxy_is_asked_for_the_server(server, ask):
    asked = asyncio.get_running_loop().create_future()

    async def proxy(reader, writer):
        asked.set_result(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(proxy, "127.0.0.1", 0) as listening:
        server.write_kubeconfig(
            {"token": "t"}, {"proxy-url": f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}"}
        )
        with pytest.raises(ApiError, match="403"):
            await ask()
    assert asked.result().startswith(f"CONNECT 127.0.0.1:{server.port} ".encode())
    assert (b"Bearer" in asked.result(), server.requests) == (False, [])


async def test_in_a_pod_the_client_follows_its_service_accounts_token(server, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "localhost")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    async with sluice.AsyncClient() as client:
        with pytest.raises(sluice.ConfigurationError, match="automountServiceAccountToken"):
            await client.list()
        for name, text in {"ca.crt": CA.decode(), "namespace": "billing", "token": "old"}.items():
            (tmp_path / name).write_text(text)
        assert await client.list() == []
        (tmp_path / "token").write_text("new")
        server.revoked.add("old")
        server.answer = lambda request, _: web.json_response({"message": f"it cannot list {request.path}"}, status=403)
        with pytest.raises(
            sluice.ForbiddenError, match="namespaces/billing/workflowinstances; the chart's ClusterRole"
        ):
            await client.list()
    assert server.requests[-1]["Authorization"] == "Bearer new"
    with pytest.raises(sluice.ClientError, match="closed"):
        await client.list()


async def test_a_certificate_that_replaces_a_refused_one_gets_a_connection_of_its_own(server, ask, tmp_path):
    for name in ("old", "new"):
        status = {"clientCertificateData": certificate(name).decode(), "clientKeyData": KEY.decode()}
        (tmp_path / name).write_text(json.dumps({"status": status}))
    server.write_kubeconfig(server.plugin("cat old; cp new old"))
    server.answer = lambda *_: web.json_response({}, status=401 if server.requests[-1]["certificate"] == "old" else 200)
    await ask()
    assert [request["certificate"] for request in server.requests] == ["old", "new"]


async def test_a_servers_url_may_hold_a_password(server, ask):
    server.write_kubeconfig({}, {"server": f"https://ada:pw@127.0.0.1:{server.port}"})
    await ask()
    sent = {"Authorization": f"Basic {encoded(b'ada:pw')}", "Host": f"127.0.0.1:{server.port}"}
    assert server.requests[0].items() >= sent.items()


async def test_a_servers_name_may_end_in_a_dot(server, ask):
    server.write_kubeconfig({}, {"tls-server-name": f"{HOST}."})
    await ask()


async def test_a_server_may_be_under_a_path_and_may_redirect(server, connect):
    def answer(request, _):
        moved = request.path == "/clusters/a/version"
        return web.Response(status=307, headers={"Location": "/b"}) if moved else web.Response(text=request.path)

    server.answer = answer
    server.write_kubeconfig({}, {"server": f"https://127.0.0.1:{server.port}/clusters/a/"})
    async with await connect() as client:
        assert [await client.request("GET", path) for path in ("/api", "/version")] == [b"/clusters/a/api", b"/b"]


@pytest.mark.parametrize("user", [{"token": "hunter2\nmore"}, {"as": "hunter2\r\n folded"}])
async def test_a_line_break_in_a_header_is_refused_without_showing_the_value(server, ask, user):
    server.write_kubeconfig(user)
    with pytest.raises(ApiError, match="has a control character") as caught:
        await ask()
    assert "hunter2" not in str(caught.value) and not server.requests
