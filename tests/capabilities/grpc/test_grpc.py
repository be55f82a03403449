"""`call: grpc` against a real gRPC server."""

import asyncio
import json
import os
import re
import subprocess
import sys
from ipaddress import ip_address

import grpc
import pytest
from msgspec.structs import replace

from e2e.peers import connector, secret
from e2e.proxy import self_signed, tinyproxy
from e2e.shop import Shop, serve_protos, write_protos
from e2e.witness import Witness
from scripts.tools import debian
from sluice import testing
from sluice.capabilities.grpc.executor import GrpcExecutor
from sluice.runtime.outbound import egress
from tests.capabilities.remote import ONCE, document, finish, oauth, run, runner_for
from tests.support import REFERENCE, ROOT, needs_reference

TEA = {"itemName": "tea", "price": {"cents": "80", "currency": "EUR"}, "inStock": False}


@pytest.fixture(scope="module")
def _protos(tmp_path_factory):
    write_protos(folder := tmp_path_factory.mktemp("protos"))
    return f"file://{folder}/shop/v1/orders.proto"


@pytest.fixture
def shop():
    with Shop() as server:
        yield server


@pytest.fixture
def call(_protos, shop):
    """Writes a document that calls the shop."""

    def call(arguments=None, method="Quote", settings=None, at=shop, task=(), **service):
        arguments = (
            {"itemName": arguments, "count": 2} if isinstance(arguments, str) and "$" not in arguments else arguments
        )
        service = {"name": "shop.v1.Orders", "host": at.host, "port": at.port, **service}
        given = {"proto": {"endpoint": _protos}, "service": service, "method": method, "arguments": arguments or {}}
        return document("grpc", given, settings, **dict(task))

    return call


def test_a_call_carries_its_message_and_the_key(call, shop):
    text = call(
        {"item_name": "${ .item }", "count": 2.0, "due": "2030-01-01T00:00:00Z"}, name="Orders", port="${ .port }"
    )
    record = run(text, input={"item": "tea", "port": str(shop.port)})
    assert record["output"] == TEA
    assert shop.calls[0]["idempotency-key"].startswith(record["runId"])


async def test_a_traced_call_carries_its_span(call, shop):
    runner, traceparent = runner_for(call("tea")), f"00-{'1' * 32}-{'2' * 16}-01"

    class Traced(GrpcExecutor):
        async def run(self, running):
            running.call = replace(running.call, traceparent=traceparent)
            return await super().run(running)

    runner.executors["grpc"] = Traced(runner.egress)
    await finish(runner)
    assert shop.calls[0]["traceparent"] == traceparent


def test_streams_are_lists(call):
    assert [reply["price"]["cents"] for reply in run(call("tea", "Watch"))["output"]] == ["40", "80"]
    assert run(call({}, "Watch"))["output"] == []
    for arguments, cents in [([{"count": 1}, {"count": 2}], "120"), ({"count": 1}, "40"), ("${ [] }", "0")]:
        assert run(call(arguments, "Total"))["output"]["price"]["cents"] == cents


def test_the_manuals_example(shop):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/grpc.md").read_text(), re.DOTALL)[1]
    with Witness() as web:
        example = re.sub(r"https://\S+", serve_protos(web), example).replace("host: orders", "host: 127.0.0.1")
        runner = runner_for(example.replace("50051", str(shop.port)))
    assert asyncio.run(finish(runner, {"item": "tea"}))["output"] == TEA


@needs_reference("cncf-spec")
def test_the_specifications_example(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/greet.proto").write_text(
        'syntax = "proto3"; package GreeterApi; service Greeter { rpc SayHello(Name) returns (Name); } message Name { string name = 1; }'
    )
    shop = Shop()
    echo = {"SayHello": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    shop.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("GreeterApi.Greeter", echo)])
    example = (
        (REFERENCE / "cncf-spec/examples/call-grpc.yaml")
        .read_text()
        .replace("5011", str(shop.port))
        .replace("localhost", shop.host)
    )
    with shop:
        assert run(example, input={"user": {"preferredDisplayName": "Ada"}}, catalog=tmp_path)["output"] == {
            "name": "Ada"
        }


@pytest.mark.parametrize(
    ("code", "status"),
    [("NOT_FOUND", 404), ("INVALID_ARGUMENT", 400), ("RESOURCE_EXHAUSTED", 429), ("UNAVAILABLE", 503)],
)
def test_a_status_is_an_error_that_is_retried_under_one_key(call, shop, code, status):
    record = run(call(code, settings={"retry": {"max_attempts": 2}}))
    assert record["fault"] == ("communication", status)
    assert record["error"].endswith(f"shop.v1.Orders/Quote answered {code}: as you asked")
    assert len(shop.calls) == 2 and len({each["idempotency-key"] for each in shop.calls}) == 1


def test_every_status_has_its_http_status():
    from sluice.capabilities.grpc.statuses import HTTP_STATUSES

    assert HTTP_STATUSES.keys() == grpc.StatusCode.__members__.keys()


async def test_what_was_never_sent_has_failed_and_what_broke_off_is_unknown(call, shop):
    assert (await finish(runner_for(call("NOT_FOUND", settings=ONCE))))["phase"] == "Failed"
    running = asyncio.create_task(finish(runner_for(call("slow", settings=ONCE | {"retry": {"max_attempts": 3}}))))
    assert await asyncio.to_thread(shop.began.wait, 60)
    await asyncio.to_thread(shop.server.stop(0).wait)
    assert ((await running)["phase"], len(shop.calls)) == ("NeedsReview", 2)
    refused = await finish(runner_for(call("tea", settings=ONCE)))
    assert refused["fault"] == ("communication", 503)
    assert "Could not connect" in refused["error"] and "refused" in refused["error"]


async def test_cancelling_the_run_cancels_the_call(call, shop):
    runner = runner_for(call("slow"))
    running = asyncio.create_task(finish(runner))
    assert await asyncio.to_thread(shop.began.wait, 60)
    runner.cancel("enough")
    assert (await running)["phase"] == "Cancelled"
    assert await asyncio.to_thread(shop.ended.wait, 30)


def test_a_timeout(call):
    assert run(call("slow", task={"timeout": {"after": {"milliseconds": 200}}}))["fault"] == ("timeout", 408)


@pytest.mark.parametrize(
    ("arguments", "method"),
    [({"itemName": "large", "count": 2**20 + 1}, "Quote"), ({"itemName": "x" * 50_000, "count": 10**6}, "Watch")],
)
def test_a_reply_over_the_limit_is_refused_and_not_asked_for_again(call, shop, arguments, method):
    assert run(call(arguments, method, {"retry": {"max_attempts": 3}}))["fault"] == ("validation", 413)
    assert len(shop.calls) <= 1


@pytest.mark.parametrize(
    ("changes", "fault", "cause"),
    [
        ({"arguments": {"count": "many"}}, "validation", "count"),
        ({"arguments": "${ {colour: 1} }"}, "validation", "colour"),
        ({"arguments": "${ [{}] }"}, "validation", "takes one message"),
        ({"method": '${ "Qoute" }'}, "configuration", 'did you mean "Quote"'),
        ({"host": '${ "127.0.0.1:1/x" }'}, "expression", "is not a host name"),
        ({"port": "${ 0 }"}, "expression", "from 1 to 65535"),
        ({"authentication": {"bearer": {"token": "a\nb: c"}}}, "configuration", "cannot hold"),
    ],
)
def test_a_bad_request_is_not_sent(call, shop, changes, fault, cause):
    record = run(call(**changes))
    assert record["fault"] == (fault, 400) and cause in record["error"]
    assert not shop.calls


def test_authentication(call, shop):
    shop.wants = "Basic YTpi"
    assert run(call("tea"))["fault"] == ("communication", 401)
    assert run(call("tea", authentication={"basic": {"username": "a", "password": "b"}}))["output"] == TEA
    shop.wants = "Bearer t2"
    with Witness() as authority:
        assert run(call("tea", authentication=oauth(authority)))["output"] == TEA
    assert [each["authorization"] for each in shop.calls[2:]] == ["Bearer t1", "Bearer t2"]


def test_classification_and_a_connectors_credential(call, shop):
    assert run(call("tea"), classification="CONFIDENTIAL")["fault"] == ("authorization", 403)
    assert not shop.calls
    url = f"http://127.0.0.1:{shop.port}/shop.v1.Orders"
    covering = connector(
        "shop", "http", url=url, classification="CONFIDENTIAL", secretRef={"name": "key", "key": "token"}
    )
    assert run(call("tea"), covering, secret("key", token="s3cret"))["classification"] == "CONFIDENTIAL"
    shop.wants = "another"
    assert "Bearer *** is not known" in run(call("tea"), covering, secret("key", token="s3cret"))["error"]


def test_a_mock_stands_in(call, shop, tmp_path):
    (tmp_path / "w.yaml").write_text(call("tea"))
    assert testing.run(tmp_path / "w.yaml", mocks={"ask": {"result": {"a": 1}}}).output == {"a": 1}
    assert not shop.calls


@pytest.fixture
def names(monkeypatch):
    """Only the egress guard knows these names, so a call that works has gone to the address that the guard gave."""
    known = {"shop.test": ["127.0.0.3", "127.0.0.2"], "other.test": ["127.0.0.2"], "private.test": ["127.0.0.1"]}

    async def look_up(host, _):
        return [*map(ip_address, known.get(host, [host]))]

    monkeypatch.setattr(egress, "look_up", look_up)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def guarded(text):
    runner = runner_for(text)
    runner.executors["grpc"] = GrpcExecutor(egress.Egress(egress.EgressRule.parse(["127.0.0.2"])))
    return asyncio.run(finish(runner))


def test_the_egress_rule(call, shop, names):
    for host in ("127.0.0.1", "private.test"):
        assert guarded(call("tea", host=host, settings=ONCE))["fault"] == ("authorization", 403)
    assert not shop.calls
    with Shop("127.0.0.2") as allowed:
        assert guarded(call("tea", at=allowed, host="shop.test"))["output"] == TEA


def test_tls_checks_the_authority_and_the_hosts_name(call, names, tmp_path, monkeypatch):
    key, certificate = self_signed(tmp_path, "DNS:shop.test")
    with Shop("127.0.0.2", (key, certificate)) as secure:

        def fault(host, tls=True):
            return guarded(call("tea", at=secure, host=host, settings=ONCE | {"tls": tls}))["fault"]

        assert fault("shop.test") == ("communication", 503)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert fault("other.test") == fault("shop.test", tls=False) == ("communication", 503)
        assert not secure.calls
        assert fault("shop.test") is None


@pytest.mark.parametrize("tls", [False, True])
def test_a_call_is_tunnelled_through_the_proxy(call, names, tmp_path, monkeypatch, tls):
    debian("tinyproxy-bin")
    files = self_signed(tmp_path, "IP:127.0.0.2")
    monkeypatch.setenv("SSL_CERT_FILE", str(files[1]))
    variable = "HTTPS_PROXY" if tls else "HTTP_PROXY"
    with Shop("127.0.0.2", files if tls else None) as outside, tinyproxy(tmp_path, "127.0.0.1") as proxy:
        text = call("tea", at=outside, settings=ONCE | {"tls": tls})
        monkeypatch.setenv(variable, f"http://sluice:s3cret@127.0.0.1:{proxy.port}")
        assert guarded(text)["output"] == TEA
        monkeypatch.setenv(variable, f"http://sluice:mistaken@127.0.0.1:{proxy.port}")
        refused = guarded(text)
        assert refused["fault"] == ("communication", 503) and "mistaken" not in json.dumps(refused)
        assert (set(proxy.stop()), len(outside.calls)) == ({f"127.0.0.2:{outside.port}"}, 1)


def test_neither_library_is_imported_until_a_call_is_made(call):
    a2a = document("a2a", {"server": "http://127.0.0.1", "method": "tasks/list"})
    script = f"""
import sys, sluice.app.calls
from sluice.dialects.loading import compile_text
compile_text({call("tea")!r}), compile_text({a2a!r})
print(sys.modules.keys() & {{"a2a", "grpc", "grpc_tools", "google.protobuf"}})"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
