"""HTTP and WebSocket, against a real server of each."""

import asyncio
import json
import socket
import ssl

import pytest
from aiohttp import web

from e2e.proxy import self_signed
from sluice.runtime.outbound import http_client
from sluice.runtime.outbound.egress import EgressRule
from sluice.values import limits
from tests.capabilities.asyncapi.rig import api, retrying, sending, taking, workflow

BEARER = {"authentication": {"bearer": {"token": "sesame"}}}
EVERY_WAY = pytest.mark.parametrize(
    ("protocol", "arguments"), [(protocol, each) for protocol in ("http", "ws") for each in (sending(1), taking(1))]
)


async def streaming(request, content_type, *chunks):
    response = web.StreamResponse(headers={"Content-Type": content_type})
    await response.prepare(request)
    for chunk in chunks:
        await response.write(chunk)
    return response


async def test_http_publishes_with_the_bindings_method_and_retries_under_one_key(start, serve):
    seen = []

    async def handler(request):
        seen.append((request.method, request.raw_path, await request.json(), request.headers))
        return web.json_response({"ok": True}, status=200 if len(seen) > 1 else 503)

    document = api(f"http://{await serve(handler)}", "/pets/{id}", operation={"bindings": {"http": {"method": "PUT"}}})
    text = workflow(sending({"a": 1}, headers={"Trace": "t"}) | BEARER, metadata=retrying(2))
    assert await start(document, text, input={"id": "a/b?c"}).output() == {"ok": True}
    assert [each[:3] for each in seen] == [("PUT", "/pets/a%2Fb%3Fc", {"a": 1})] * 2
    assert seen[0][3]["Idempotency-Key"] == seen[1][3]["Idempotency-Key"]
    assert (seen[1][3]["Trace"], seen[1][3]["Authorization"]) == ("t", "Bearer sesame")


async def test_server_sent_events_go_on_from_the_last_id_after_an_end_and_after_a_restart(start, serve):
    asked = []

    async def handler(request):
        asked.append(last := request.headers.get("Last-Event-ID"))
        if last is None:
            chunks = (b": hello\r\n\r\nid: 1\r\nevent: born\r\nda", b'ta: {"a":\r\ndata: 1}\r\n\r\ndata: cut off')
            return await streaming(request, "text/event-stream", *chunks)
        response = await streaming(request, "text/event-stream", f"id: {int(last) + 1}\ndata: text\n\n".encode())
        await asyncio.Event().wait()
        return response

    run = start(api(f"http://{await serve(handler)}", "events"), workflow(taking(3)))
    await run.subscribed()
    await run.consumed(2)
    await run.crash()
    run.adopt()
    assert await run.output() == [
        {"payload": {"a": 1}, "headers": {"id": "1", "event": "born"}},
        *({"payload": "text", "headers": {"id": id}} for id in "23"),
    ]
    assert asked == [None, "1", "2"]


@pytest.mark.parametrize(
    "chunks",
    [
        [b"data: a\rdata: b\r\rdata: c\r\r"],
        [b"data: a\r", b"\ndata: b\r", b"\n", b"\ndata: c\n\r"],
    ],
)
async def test_a_line_of_an_event_stream_ends_in_cr_or_lf_or_both(start, serve, chunks):
    async def handler(request):
        response = await streaming(request, "text/event-stream")
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0.02)
        await asyncio.Event().wait()

    text = workflow(taking(2), timeout={"after": {"seconds": 10}})
    assert await start(api(f"http://{await serve(handler)}", "a"), text).payloads() == ["a\nb", "c"]


async def test_each_line_of_a_json_stream_is_a_message_and_so_is_any_other_response(start, serve):
    replies = [("application/x-ndjson", b'{"a": 1}\n\n2\n3'), ("application/json", b""), ("application/json", b"[\n4]")]

    async def handler(request):
        return await streaming(request, *replies.pop(0))

    assert await start(api(f"http://{await serve(handler)}", "a"), workflow(taking(4))).payloads() == [
        {"a": 1},
        2,
        3,
        [4],
    ]


async def test_websocket_publishes_one_frame_with_its_headers_on_the_handshake(start, serve):
    seen = []

    async def handler(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        async for frame in connection:
            seen.append((request.path, request.headers["Trace"], request.headers["Authorization"], frame.data))
        return connection

    text = workflow(sending({"a": 1}, headers={"Trace": "t"}) | BEARER)
    assert await start(api(f"ws://{await serve(handler)}", "/chat"), text).output() is None
    assert seen == [("/chat", "t", "Bearer sesame", '{"a":1}')]


async def one_frame_each(serve, *frames):
    """A server that sends the next frame on each connection, and then closes it."""
    frames = list(frames)

    async def handler(request):
        await (connection := web.WebSocketResponse()).prepare(request)
        await (connection.send_bytes if isinstance(frames[0], bytes) else connection.send_str)(frames.pop(0))
        await connection.close(code=1012)
        return connection

    return api(f"ws://{await serve(handler)}", "chat")


async def test_a_websocket_that_closes_is_an_error_and_each_message_renews_the_retries(start, serve):
    kind, status, text = await start(await one_frame_each(serve, "1"), workflow(taking(2))).error()
    assert (kind, status) == ("communication", 503) and "1012" in text
    run = start(await one_frame_each(serve, "1", "two", b"\xff", "4"), workflow(taking(4), metadata=retrying(2)))
    assert await run.payloads() == [1, "two", "/w==", 4]


async def test_a_broken_subscription_that_may_not_be_repeated_goes_to_review(start, serve):
    text = workflow(taking(2), metadata={"sluice": {"recovery": "RECONCILE_ONLY"}})
    record = await start(await one_frame_each(serve, "1"), text).ended()
    assert [wait["reason"] for wait in record["waiting"]] == ["Review"]


async def test_a_message_over_the_limit_is_refused(start, serve):
    large = "x" * (limits.PAYLOAD + 10)

    async def handler(request):
        return await streaming(request, "text/event-stream", f"data: {large}".encode())

    for document in (await one_frame_each(serve, large), api(f"http://{await serve(handler)}", "a")):
        assert (await start(document, workflow(taking(1))).error())[:2] == ("validation", 413)


async def test_a_timeout_ends_a_subscription_with_an_error_and_for_ends_it_with_what_came(start, serve):
    async def handler(request):
        await streaming(request, "text/event-stream")
        await asyncio.Event().wait()

    document, brief = api(f"http://{await serve(handler)}", "a"), {"milliseconds": 50}
    assert (await start(document, workflow(taking(1), timeout={"after": brief})).error())[:2] == ("timeout", 408)
    assert await start(document, workflow({"subscription": {"consume": {"amount": 1, "for": brief}}})).output() == []


@EVERY_WAY
async def test_an_error_status_is_a_communication_error(start, serve, protocol, arguments):
    async def handler(request):
        return web.Response(status=403)

    run = start(api(f"{protocol}://{await serve(handler)}", "a"), workflow(arguments))
    assert (await run.error())[:2] == ("communication", 403)


@EVERY_WAY
async def test_over_tls_nothing_is_sent_unless_the_certificate_is_trusted(
    start, serve, tmp_path, monkeypatch, protocol, arguments
):
    seen = []

    async def handler(request):
        seen.append((request.secure, request.headers["Authorization"]))
        if protocol == "http":
            return web.json_response(2)
        await (connection := web.WebSocketResponse()).prepare(request)
        await connection.send_str("2")
        async for _ in connection:
            pass
        return connection

    key, certificate = self_signed(tmp_path, "IP:127.0.0.1")
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    document, text = api(f"{protocol}s://{await serve(handler, tls)}", "a"), workflow(arguments | BEARER)
    kind, status, cause = await start(document, text).error()
    assert (kind, status, seen) == ("communication", 503, []) and "certificate verify failed" in cause
    monkeypatch.setattr(http_client, "_tls", lambda: ssl.create_default_context(cafile=certificate))
    output = await start(document, text).output()
    assert seen == [(True, "Bearer sesame")]
    assert "message" in arguments or output[0]["payload"] == 2


@pytest.mark.parametrize("protocol", ["http", "ws", "nats"])
async def test_a_server_that_is_down_is_a_communication_error(start, protocol):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        run = start(api(f"{protocol}://127.0.0.1:{deaf.getsockname()[1]}", "a"), workflow(sending(1)))
        kind, status, text = await run.error()
    assert (kind, status) == ("communication", 503) and "Could not connect" in text


@EVERY_WAY
async def test_the_egress_and_classification_rules_apply(start, serve, protocol, arguments):
    seen = []

    async def handler(request):
        seen.append(request)

    document = api(f"{protocol}://{await serve(handler)}", "a")
    for options, cause in (({"rule": EgressRule()}, "egress rule"), ({"classification": "INTERNAL"}, "INTERNAL data")):
        kind, status, text = await start(document, workflow(arguments), **options).error()
        assert (kind, status) == ("authorization", 403) and cause in text
    assert not seen


async def test_a_websocket_gets_an_oauth_token_and_its_messages_meet_the_ceiling(start, serve):
    async def handler(request):
        if request.path == "/oauth2/token":
            return web.json_response({"access_token": "fresh"})
        await (connection := web.WebSocketResponse()).prepare(request)
        await connection.send_str(request.headers["Authorization"])
        await connection.receive()
        return connection

    host = await serve(handler)
    policy = {"authority": f"http://{host}", "grant": "client_credentials", "client": {"id": "a", "secret": "b"}}
    document, arguments = api(f"ws://{host}", "chat"), taking(1) | {"authentication": {"oauth2": policy}}
    assert await start(document, workflow(arguments)).payloads() == ["Bearer fresh"]
    spec = {"type": "http", "url": f"http://{host}/chat", "classification": "CONFIDENTIAL"}
    manifest = {"apiVersion": "sluice.dev/v1alpha1", "kind": "Connector", "metadata": {"name": "chat"}, "spec": spec}
    run = start(document, workflow(arguments, top={"classification_ceiling": "INTERNAL"}), json.dumps(manifest))
    assert "ceiling" in (await run.error())[2]
