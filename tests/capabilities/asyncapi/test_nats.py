"""Against a real nats-server."""

import asyncio
import json

import nats
import pytest

from sluice.capabilities.asyncapi import channel
from sluice.capabilities.asyncapi.protocols.nats import NatsChannel
from sluice.capabilities.queues.nats.accounts import AccountAuthority
from sluice.runtime.outbound.egress import EgressRule
from sluice.values.levels import Sensitivity
from tests.capabilities.asyncapi.rig import api, retrying, sending, taking, workflow
from tests.capabilities.queues.rig import SEED, Server, until
from tests.capabilities.queues.test_credentials import certificate

QUEUE = {"bindings": {"nats": {"queue": "packers"}}}


@pytest.fixture
async def stream(broker):
    await broker.js.add_stream(name=broker.name, subjects=[f"{broker.name}.>"])
    broker.subject = f"{broker.name}.orders"
    broker.api = api(broker.url, broker.subject)

    async def store(*payloads):
        for payload in payloads:
            await broker.js.publish(broker.subject, json.dumps(payload).encode())

    broker.store, broker.consumers = store, lambda: broker.js.consumers_info(broker.name)
    return broker


@pytest.fixture
async def own_server(tmp_path):
    servers = []

    async def own_server(config, **options):
        servers.append(Server(tmp_path / "nats", config, **options))
        return await servers[0].start()

    yield own_server
    servers[0].kill()


async def test_a_message_is_published_with_its_headers_on_a_subject_made_from_the_input(start, broker):
    inbox = await broker.client.subscribe(f"{broker.name}.>")
    await broker.client.flush()
    text = workflow(sending({"total": "${ .total }"}, headers={"Trace": "${ .id }"}))
    assert await start(api(broker.url, broker.name + ".{id}"), text, input={"id": 7, "total": 12}).output() is None
    message = await inbox.next_msg(60)
    assert (message.subject, message.data, message.headers["Trace"]) == (f"{broker.name}.7", b'{"total":12}', "7")
    assert message.headers["Content-Type"] == "application/json"


async def test_a_subscription_takes_what_passes_its_filter_and_finds_the_correlation_id(start, broker):
    messages = {"messages": {"m": {"correlationId": {"location": "$message.header#/trace"}}}}
    text = workflow(taking(2, filter="${ .payload.n > $input.least }"))
    run = start(api(broker.url, broker.name + ".{region}", channel=messages), text, input={"least": 1})
    assert await run.subscribed() == f"messages on {broker.name}.*, which no stream holds"
    for data in (b'{"n": 1}', b"not an object", b'{"n": 2}', b"\xff", b'{"n": 3}', b'{"n": 4}'):
        await broker.client.publish(f"{broker.name}.north", data, headers={"Trace": "abc"})
    assert await run.output() == [
        {"payload": {"n": n}, "headers": {"Trace": "abc"}, "correlationId": "abc"} for n in (2, 3)
    ]


async def test_messages_wait_in_order_while_foreach_is_busy(start, broker):
    each = {"do": [{"nap": {"wait": {"milliseconds": 5}}}], "output": {"as": "${ [$index, .payload] }"}}
    run = start(api(broker.url, broker.name), workflow(taking(20, foreach=each)))
    await run.subscribed()
    for n in range(20):
        await broker.client.publish(broker.name, str(n).encode())
    assert await run.output() == [[n, n] for n in range(20)]


async def test_a_run_that_falls_too_far_behind_fails_and_does_not_skip_messages(start, broker, monkeypatch):
    monkeypatch.setattr(channel, "BACKLOG", 2000)
    each = {"do": [{"nap": {"wait": {"milliseconds": 5}}}]}
    run = start(api(broker.url, broker.name), workflow(taking(200, foreach=each)))
    await run.subscribed()
    for n in range(200):
        await broker.client.publish(broker.name, str(n).encode())
    kind, status, text = await run.error()
    assert (kind, status) == ("communication", 503) and "fell behind" in text


async def test_a_repeated_attempt_stores_its_message_once(start, stream, monkeypatch):
    publish = NatsChannel.publish

    async def losing_the_first_answer(self, *arguments):
        result = await publish(self, *arguments)
        if self.running.call.attempt == 1:
            raise ConnectionResetError
        return result

    monkeypatch.setattr(NatsChannel, "publish", losing_the_first_answer)
    run = start(stream.api, workflow(sending({"a": 1}), metadata=retrying(2)))
    assert await run.output() == {"stream": stream.name, "sequence": 1}
    assert (await run.ended())["steps"][0]["attempts"] == 2
    assert (await stream.js.stream_info(stream.name)).state.messages == 1


async def test_a_stream_gives_what_came_since_the_step_began_and_the_consumer_is_removed(start, stream):
    await stream.store("old")
    await asyncio.sleep(0.002)
    run = start(stream.api, workflow(taking(2, filter='.payload != "noise"')))
    assert "from the JetStream stream" in await run.subscribed()
    await stream.store("a", "noise", "b", "c")
    assert await run.payloads() == ["a", "b"]
    assert await stream.consumers() == []


async def test_a_message_is_not_acknowledged_before_its_commit_and_a_restart_loses_none(start, stream):
    run = start(stream.api, workflow(taking(4)))
    await run.subscribed()
    await stream.store(1)
    await run.consumed(1)
    lost = run.stop_committing()
    await stream.store(2, 3)
    await until(lambda: lost)
    await run.crash()
    (consumer,) = await stream.consumers()
    assert (consumer.ack_floor.stream_seq, consumer.num_ack_pending) == (1, 1)
    await stream.store(4)
    run.adopt()
    assert await run.payloads() == [1, 2, 3, 4]


async def test_a_message_that_was_committed_and_never_acknowledged_is_consumed_once(start, stream, monkeypatch):
    run = start(stream.api, workflow(taking(2)))
    await run.subscribed()
    with monkeypatch.context() as patches:
        patches.setattr(NatsChannel, "acknowledge", lambda _: asyncio.Event().wait())
        await stream.store(1, 2)
        await run.consumed(1)
        await run.crash()
    assert (await stream.consumers())[0].num_ack_pending == 1
    run.adopt()
    assert await run.payloads() == [1, 2]


async def test_a_consumer_that_is_gone_is_made_again_after_the_last_commit(start, stream):
    run = start(stream.api, workflow(taking(2)))
    await run.subscribed()
    await stream.store(1)
    await run.consumed(1)
    await run.crash()
    await stream.js.delete_consumer(stream.name, (await stream.consumers())[0].name)
    await stream.store(2)
    run.adopt()
    assert await run.payloads() == [1, 2]


async def test_an_interest_stream_keeps_a_message_that_came_between_two_leaders(start, broker):
    await broker.js.add_stream(name=broker.name, subjects=[broker.name], retention="interest")
    run = start(api(broker.url, broker.name), workflow(taking(1)))
    await run.subscribed()
    await run.crash()

    async def nobody_pulls():
        return not (await broker.js.consumers_info(broker.name))[0].num_waiting

    await until(nobody_pulls)
    await broker.js.publish(broker.name, b"1")
    run.adopt()
    await run.subscribed()
    await broker.js.publish(broker.name, b"2")
    assert await run.payloads() == [1]


async def test_runs_share_a_queue_and_leave_it_what_they_did_not_consume(start, broker):
    await broker.js.add_stream(name=broker.name, subjects=[broker.name], retention="workqueue")
    for n in range(7):
        await broker.js.publish(broker.name, str(n).encode())
    document = api(broker.url, broker.name, operation=QUEUE)
    assert await start(document, workflow(taking(2))).payloads() == [0, 1]
    runs = [start(document, workflow(taking(2))) for _ in range(2)]
    assert sorted([*await runs[0].payloads(), *await runs[1].payloads()]) == [2, 3, 4, 5]

    async def one_is_left():
        return (await broker.js.stream_info(broker.name)).state.messages == 1

    await until(one_is_left)
    assert await start(document, workflow(taking(1))).payloads() == [6]


async def test_a_run_whose_clock_is_ahead_of_the_servers_gets_new_messages(start, stream):
    document = json.loads(workflow(taking(1)))
    document["do"].insert(0, {"rest": {"wait": "P1D"}})
    run = start(stream.api, json.dumps(document), skip_waits=True)
    await run.subscribed()
    await stream.store(1)
    assert await run.payloads() == [1]


async def test_a_cancel_removes_the_consumer(start, stream):
    run = start(stream.api, workflow(taking(1)))
    await run.subscribed()
    assert len(await stream.consumers()) == 1
    run.runner.cancel("enough")
    assert (await run.ended())["status"] == "cancelled"
    assert await stream.consumers() == []


@pytest.mark.parametrize("suite", ["trixie", "bookworm"])
@pytest.mark.parametrize(("before", "forgets"), [(1, False), (1, True), (0, True)])
async def test_with_a_retry_policy_a_restart_of_the_server_loses_and_repeats_nothing(
    start, own_server, tmp_path, suite, before, forgets
):
    server = await own_server("", suite=suite)

    async def store(data, *, first=False):
        client = await nats.connect(server.url)
        if first:
            await client.jetstream().add_stream(name="orders", subjects=["orders"])
        await client.jetstream().publish("orders", data)
        await client.close()

    await store(b"0", first=True)
    await asyncio.sleep(0.002)
    run = start(api(server.url, "orders"), workflow(taking(2), metadata=retrying(100)))
    await run.subscribed()
    if before:
        await store(b"1")
        await run.consumed(1)
    server.kill()
    if forgets:
        # A server that is killed while it rewrites a consumer's state leaves the file empty.
        (state,) = tmp_path.rglob("o.dat")
        state.write_bytes(b"")
    await server.start()
    for data in [b"1", b"2"][before:]:
        await store(data)
    assert await run.payloads() == [1, 2]


async def test_logins_and_permissions(start, own_server):
    users = "{user: ann, password: secret, permissions: {publish: [open], subscribe: [open]}}"
    server = await own_server(f"authorization: {{users: [{users}]}}")

    def attempt(subject, arguments, password="secret"):
        login = {"authentication": {"basic": {"username": "ann", "password": password}}}
        return start(api(server.url, subject), workflow(arguments | login))

    listener = attempt("open", taking(1))
    await listener.subscribed()
    await attempt("open", sending("hi")).output()
    assert await listener.payloads() == ["hi"]
    assert (await attempt("open", sending("hi"), "wrong").error())[:2] == ("communication", 401)
    for arguments in (sending("hi"), taking(1)):
        kind, status, text = await attempt("closed", arguments).error()
        assert (kind, status) == ("communication", 403) and '"closed"' in text


async def test_a_server_without_jetstream_takes_a_token_and_states_its_size_limit(start, own_server, tmp_path):
    server = await own_server("")
    server.kill()
    server.config = "authorization: {token: sesame}\nmax_payload: 1024"
    await server.start()
    login = {"authentication": {"bearer": {"token": "sesame"}}}
    assert await start(api(server.url, "a"), workflow(sending("hi") | login)).output() is None
    assert (await start(api(server.url, "a"), workflow(sending("x" * 1000) | login)).error())[:2] == ("validation", 413)


async def test_tls_checks_the_servers_certificate_and_a_creds_file_logs_in(start, own_server, tmp_path, monkeypatch):
    cert, key = certificate(tmp_path, "server")
    tls = f'tls: {{cert_file: "{cert}", key_file: "{key}"}}'
    server = await own_server(f"include accounts.conf\nresolver: {{type: full, dir: /data/accounts}}\n{tls}")
    login = {"authentication": {"bearer": {"token": AccountAuthority(SEED.encode()).system_creds()}}}
    document = api(f"tls://localhost:{server.port}", "a")
    assert "certificate verify failed" in (await start(document, workflow(sending(1) | login)).error())[2]
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    assert await start(document, workflow(sending(1) | login)).output() is None
    assert (await start(document, workflow(sending(1))).error())[1] == 401


async def test_a_queue_carries_a_subscription_from_round_to_round(start, stream):
    await stream.store(1, 2, 3)
    seen = "${ {seen: ($workflow.input.seen + [$item.payload])} }"
    renew = {"if": "$item.payload < 3", "call": "sluice:continue", "with": {"input": seen}}
    each = {"do": [{"renew": renew}], "output": {"as": "$workflow.input.seen + [.payload]"}}
    run = start(api(stream.url, stream.subject, operation=QUEUE), workflow(taking(1, foreach=each)))
    assert await run.output() == [[1, 2, 3]]


async def test_a_run_that_has_since_read_classified_data_can_still_open_its_subscription_again(start, stream):
    run = start(stream.api, workflow(taking(1)))
    await run.subscribed()
    await run.crash()
    run.instance.state.absorb(Sensitivity("CONFIDENTIAL"))
    await stream.store(1)
    run.adopt()
    assert await run.payloads() == [1]


@pytest.mark.parametrize("id", ["a.b", "a b", "*", ">", "", "a\r\nPUB x 0"])
async def test_a_parameter_cannot_change_the_subject(start, broker, id):
    for arguments in (sending(1), taking(1)):
        kind, _, text = await start(api(broker.url, "orders.{id}"), workflow(arguments), input={"id": id}).error()
        assert kind == "configuration" and "parameter of a NATS subject" in text


async def test_the_egress_rule_applies(start, broker):
    document = api(broker.url, broker.name)
    for arguments in (sending(1), taking(1)):
        assert (await start(document, workflow(arguments), rule=EgressRule()).error())[:2] == ("authorization", 403)
    assert await start(document, workflow(sending(1)), rule=EgressRule.parse(["127.0.0.1"])).output() is None


async def test_an_http_connector_at_its_address_classifies_the_server(start, broker):
    document = api(broker.url, broker.name)
    spec = {"type": "http", "url": broker.url.replace("nats", "http"), "classification": "CONFIDENTIAL"}
    manifest = {"apiVersion": "sluice.dev/v1alpha1", "kind": "Connector", "metadata": {"name": "bus"}, "spec": spec}
    refused = start(document, workflow(sending(1)), classification="CONFIDENTIAL")
    assert (await refused.error())[:2] == ("authorization", 403)
    listener = start(document, workflow(taking(2)), json.dumps(manifest))
    await listener.subscribed()
    await start(document, workflow(sending(1)), json.dumps(manifest), classification="CONFIDENTIAL").output()
    await listener.consumed(1)
    assert listener.instance.state.taint == "CONFIDENTIAL"
