import asyncio
import json

from e2e.archive import Archived, view_of
from e2e.console import sluice
from e2e.harness import eventually
from e2e.releases import Release
from e2e.store import StoreServer
from sluice.capabilities.archive.filters import Filter
from sluice.dialects.definitions import check_definition
from sluice.engine.entries import AttemptEntry, CommandEntry, StepEntry

SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bank"}, "stringData": {"KEY": "hunter2-hunter2"}}
LONG_LOG = 400_000


def workflow(name, *tasks):
    return json.dumps(
        {"document": {"dsl": "1.0.0", "namespace": "tests", "name": name, "version": "1.0.0"}, "do": tasks}
    )


def shell(name, command, **options):
    return {name: {"metadata": {"sluice": options}, "run": {"shell": {"command": command}}}}


def delete(ns, *names):
    ns.kubectl("delete", "wfi", *names, "--timeout=200s")


def test_a_deleted_run_leaves_every_step_attempt_command_and_log(ns):
    ns.apply(json.dumps(SECRET))
    with_secret = {"envFrom": [{"secretRef": {"name": "bank"}}]}
    pay = shell("pay", 'echo "try $SLUICE_ATTEMPT $KEY"; [ $SLUICE_ATTEMPT = 2 ]', job=with_secret)
    # The kubelet looks for logs to rotate every ten seconds.
    chatter = f"seq -f 'line %.0f of a log that is much too long' {LONG_LOG}; sleep 12; echo $KEY"
    chatty = shell("chatty", chatter, job=with_secret | {"stdout": "log", "image": "sluice-tasks:dev"})
    bare = {"bare": {"run": {"container": {"image": "busybox:local", "arguments": ["echo", "hello"]}}}}
    note = {"note": {"set": {"n": "${ $item }", "text": '${ "x" * 700 }'}}}
    ns.launch("many", workflow("many", {"each": {"for": {"in": "${ [range(1100)] }"}, "do": [note]}}))
    ns.launch("chatty", workflow("chatty", chatty))
    ns.launch("stopped", workflow("stopped", shell("rest", "echo resting; sleep 3600")))
    ns.define("pay", workflow("pay", pay, bare))
    ns.start("pay", businessKey="order-7", classification="RESTRICTED")

    ns.finish("pay", "Failed")
    ns.annotate("pay", "sluice.dev/retry", json.dumps({"token": "1", "note": "the bank is back"}))
    ns.until("pay", lambda status: status.get("phase") == "Completed")
    pod = ns.running_pod("stopped")["metadata"]["name"]
    eventually(lambda: "resting" in ns.kubectl("logs", pod).stdout, "the task to print")
    ns.finish("many")
    ns.finish("chatty", timeout=300)
    delete(ns, "--all")

    view = view_of(ns.name)
    many, pay, chatty, stopped = (Archived(view, name) for name in ("many", "pay", "chatty", "stopped"))
    notes = [(step.items, step.output) for step in many.of(StepEntry) if step.task == "note"]
    assert notes == [((n,), {"n": n, "text": "x" * 700}) for n in range(1100)]
    assert check_definition(many.run.definition).definition.program.name == "many"

    [listed] = asyncio.run(pay.archive.list(Filter(business_key="order-7"))).runs
    assert (listed.name, listed.phase, pay.run.gap) == ("pay", "Completed", "")
    assert [(step.task, step.status) for step in pay.of(StepEntry)] == [
        ("pay", "failed"),
        ("pay", "completed"),
        ("bare", "completed"),
    ]
    assert [(each.number, each.outcome) for each in pay.of(AttemptEntry)][:2] == [(1, "failed"), (2, "succeeded")]
    [retry] = pay.of(CommandEntry)
    assert (retry.kind, retry.note, bool(retry.sender)) == ("retry", "the bank is back", True)
    texts = {attempt: text for attempt, (_, text) in pay.logs.items()}
    assert texts == {("pay", 1): b"try 1 ***\n", ("pay", 2): b"try 2 ***\n", ("bare", 1): b"hello\n"}
    assert not pay.logs["pay", 1][0].gap
    stored = asyncio.run(view.list(f"runs/{pay.run.run_id}/"))
    assert all(asyncio.run(view.read(entry.key)).sensitivity.level == "RESTRICTED" for entry in stored)

    log, text = chatty.logs["chatty", 1]
    lines = [b"line %d of a log that is much too long" % n for n in range(1, LONG_LOG + 1)]
    assert (log.gap, text.splitlines() == [*lines, b"***"]) == ("", True)

    log, text = stopped.logs["rest", 1]
    assert (stopped.run.summary.phase, text.startswith(b"resting\n")) == ("Cancelled", True)
    assert [(each.kind, each.note) for each in stopped.of(CommandEntry)] == [("cancel", "the instance was deleted")]


def test_the_log_of_a_lost_pod_is_whole_or_says_that_it_is_not(ns):
    script = "echo working; [ $SLUICE_ATTEMPT = 2 ] || sleep 3600"
    container = {"image": "busybox:local", "arguments": ["sh", "-c", script]}
    options = {"sluice": {"recovery": "IDEMPOTENT"}}
    ns.launch("lost", workflow("lost", {"work": {"metadata": options, "run": {"container": container}}}))
    pod = ns.running_pod("lost")["metadata"]["name"]
    eventually(lambda: "working" in ns.kubectl("logs", pod).stdout, "the task to print")
    ns.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
    ns.finish("lost")
    delete(ns, "lost")

    logs = Archived(view_of(ns.name), "lost").logs
    log, text = logs["work", 1]
    assert log.gap or text == b"working\n"
    assert (logs["work", 2][0].gap, logs["work", 2][1]) == ("", b"working\n")


def test_runs_from_before_the_store_are_archived_and_retention_waits_while_it_is_down(ns, tmp_path):
    server = StoreServer()
    done = workflow("done", {"first": {"set": {"a": 1}}})
    waits = workflow("waits", {"first": {"set": {"a": 1}}}, {"rest": {"wait": "PT1H"}}, {"last": {"set": {"b": 2}}})
    with Release(ns, replicas=1) as release:
        release.install()
        release.served.launch("done", done)
        release.served.launch("waits", waits)
        ns.finish("done")
        ns.waiting("waits", "Timer")

        # With no Secret for its credentials, the store counts as down.
        release.install(store={"url": f"s3://sluice/{ns.name}", "endpoint": server.endpoint, "credentialsSecret": "s3"})
        eventually(lambda: len(release.pods()) == 1, "the operator that had no store to end")
        release.served.define("done", done, retention={"instances": "All", "completed": {"maxCount": 0}})
        ns.annotate("waits", "timer.sluice.dev/rest", "now")
        ns.finish("waits", at_rest=False)
        eventually(lambda: release.metric("sluice_archive_delayed_runs") == 2, "both records to wait")
        assert "deletionTimestamp" not in ns.get("workflowinstances", "done")["metadata"]

        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": server.credentials()}
        release.namespace.apply(json.dumps(secret))
        eventually(lambda: not ns.get("workflowinstances", "done"), "retention to delete it")
        view = view_of(
            ns.name, release.release, release_namespace=release.namespace, path=ns.name, shard=release.release
        )
        done, waits = Archived(view, "done"), Archived(view, "waits")
        assert [(step.task, step.abbreviated) for step in done.of(StepEntry)] == [("first", True)]
        steps = [(step.task, step.abbreviated) for step in waits.of(StepEntry)]
        assert steps == [("first", True), ("rest", False), ("last", False)]
        assert "after the run did" in done.run.gap and "after the run did" in waits.run.gap
        delete(ns, "waits")

        # Only the shard's own installation has its deleted runs.
        (tmp_path / "given").write_text("kept")
        sluice(ns, "start", "done", "--name=files", f"--artifact=given={tmp_path}/given")
        eventually(lambda: not ns.get("workflowinstances", "files"), "retention to delete it")
        sluice(ns, "artifacts", "get", "files", "given", "--to", tmp_path / "got")
        assert (tmp_path / "got").read_text() == "kept"
