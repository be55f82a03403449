"""Bad input and bad surroundings, against servers on loopback that stand in for an API server."""

import contextlib
import json
import socket
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web
from typer.testing import CliRunner

from sluice.cli.main import build
from sluice.console.errors import explain
from sluice.console.session import ClusterSession
from sluice.console.yamltext import as_yaml
from sluice.dialects.common.reading import read
from sluice.kube.api import INSTANCES, ApiError
from sluice.kube.client import Client
from sluice.kube.kubeconfig import Access, Cluster
from sluice.kube.watching import changes
from sluice.ui.server import serving
from sluice.values import codec
from tests.support import ROOT

GREET = str(ROOT / "examples/greet.yaml")
NOTHING = {"metadata": {"resourceVersion": "1"}, "items": []}


def test_the_local_commands_import_no_cluster_library():
    script = f"""
import contextlib, sys
from sluice.cli.main import build
for arguments in (["--help"], ["validate", {GREET!r}], ["schema"], ["worker", "--help"]):
    with contextlib.suppress(SystemExit):
        build()(arguments, standalone_mode=False)
sys.exit(str({{"kubernetes", "kopf", "aiohttp", "pygraphviz"}} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "set()\n"


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("client", "aiohttp yaml"),
        ("cli.commands.listing", "sluice.dialects sluice.api.base kubernetes cryptography rich.console"),
        ("cli.commands.get", "sluice.runtime.executor kubernetes cryptography rich.console"),
        ("cli.commands.validate", "semantic_version"),
        ("dialects.cncf.calls", "referencing"),
    ],
)
def test_what_is_slow_to_import_is_left_until_it_is_needed(module, unwanted):
    script = f"import sys, sluice.{module}; print(sys.modules.keys() & {unwanted.split()})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("config", "arguments", "advice"),
    [
        (None, [], "no cluster is configured"),
        (None, ["--context", "config"], "no cluster is configured"),
        ("{", [], "no cluster is configured"),
        ("unreachable", [], "check `kubectl cluster-info`"),
        ("unreachable", ["--context", "prod"], 'no context "prod"'),
        ("unreachable", ["-n", "../x"], "not a valid namespace"),
    ],
)
def test_no_cluster_is_one_line(config, arguments, advice, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}
        whole = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [cluster],
        }
        if config:
            (tmp_path / "config").write_text(json.dumps(whole) if config == "unreachable" else config)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        result = CliRunner().invoke(build(), ["list", *arguments])
    [line] = result.stderr.splitlines()
    assert (result.exit_code, advice in line) == (1, True), line


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("list --phase Faild", 'no phase "faild"'),
        ("start", "name a definition"),
        ("start d --input {", "--input"),
        ("start d --classification SECRET", "classification"),
        ("review run fail --result 1", "only the action succeed"),
        ("wake run --at tomorrow", "RFC 3339"),
        ("complete order-17", "is not a task's"),
        (f"complete shop_run_{'0' * 32} --type declined", "go with --fail"),
        (f"complete shop_run_{'0' * 32} --fail no --result 1", "both result and error"),
        (f"complete shop_run_{'0' * 32} -n other", "in the namespace shop"),
        ("cancel", "either names or --selector"),
        ("schema pulze", 'did you mean "pulse"'),
    ],
)
def test_bad_usage_exits_2_before_any_connection(arguments, problem, monkeypatch):
    monkeypatch.setattr(Client, "connect", None)
    result = CliRunner().invoke(build(), arguments.split())
    assert (result.exit_code, problem in result.stderr) == (2, True), result.stderr


def test_yaml_output_reads_back_as_the_same_value():
    text = (
        '{"exact":1.10,"e":1e3,"texts":["1e3","on","y","null","0o7","a\\nb ","\\u001b[31m"],"big":12345678901234567890}'
    )
    for as_kubectl in (False, True):
        assert codec.dumps(read(as_yaml(codec.loads(text)), as_kubectl=as_kubectl)[0].value) == text


@contextlib.asynccontextmanager
async def session_with(handler):
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    api = Client(Access(Cluster(f"http://127.0.0.1:{runner.addresses[0][1]}")))
    try:
        yield ClusterSession(api, "default")
    finally:
        await api.close()
        await runner.cleanup()


async def test_missing_crds_are_not_taken_for_a_missing_name():
    async def unserved(_):
        return web.Response(status=404, text="404 page not found\n")

    async with session_with(unserved) as session:
        with pytest.raises(ApiError) as raised:
            await session.find(INSTANCES, "run")
    assert "install the Helm chart" in explain(raised.value)


async def test_a_watch_resumes_from_its_last_version_and_lists_again_when_that_is_too_old():
    asked = []
    events = [
        {"type": "ADDED", "object": {"metadata": {"name": "a", "resourceVersion": "7"}}},
        {"type": "ERROR", "object": {"code": 410, "message": "too old"}},
    ]

    async def server(request):
        asked.append(request.query.get("resourceVersion"))
        return web.Response(text=json.dumps(events.pop(0) if "watch" in request.query else NOTHING) + "\n")

    async with session_with(server) as session, contextlib.aclosing(changes(session.api, INSTANCES, None)) as stream:
        seen = [(await anext(stream)).type for _ in range(5)]
    assert (seen, asked) == (["listing", "listed", "put", "listing", "listed"], [None, "1", "7", None])


async def test_the_web_view_takes_only_its_own_pages_requests():
    async def empty(request):
        return web.json_response(NOTHING, status=403 if "watch" in request.query else 200)

    async with session_with(empty) as session, serving(session, 0) as address, aiohttp.ClientSession() as browser:
        base, token = address.split("/#token=")
        own = {"Authorization": f"Bearer {token}", "Origin": base}

        async def status(path, method="GET", **headers):
            async with browser.request(method, base + path, headers=own | headers) as response:
                assert "default-src 'none'" in response.headers["Content-Security-Policy"]
                return response.status

        assert base.startswith("http://127.0.0.1:")
        assert await status("/api/board") == await status("/api.js", Authorization="") == 200
        for method, path in (("GET", "/api/board"), ("POST", "/api/runs/default")):
            assert (
                await status(path, method, Authorization="")
                == await status(path, method, Authorization="Bearer x")
                == 401
            )
            assert (
                await status(path, method, Origin="http://localhost:1")
                == await status(path, method, Origin="null")
                == 403
            )
            assert await status(path, method, Host="site.test", Origin="http://site.test") == 403
        assert await status("/server.py") == 404
        assert await status("/api/runs/default", "POST") == 400
