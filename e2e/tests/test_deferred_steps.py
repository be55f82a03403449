"""Typed failures, checkpoints and deferred steps, with a worker's pod, a Job, the client and the command line."""

import json
import subprocess
from decimal import Decimal

import pytest

from e2e import queues
from e2e.harness import eventually
from e2e.queues import QUEUE, Workers, declare_queue, pulse, task
from e2e.tests.test_client import service  # noqa: F401
from sluice.client import Client, RejectedError, RunFailedError
from sluice.engine import storage
from sluice.values import task_tokens

JOBS = "jobs0000000000000000000000000001"
HANDLERS = """
import json, os, time, urllib.request
from sluice.worker import Deferred, Retry, Worker

worker = Worker()

@worker.handler("sign")
def sign(payload, task):
    if payload.get("twice") and task.last_checkpoint is None:
        task.checkpoint("prepared")
        raise Retry("once more")
    body = json.dumps([task.instance, task.token]).encode()
    urllib.request.urlopen(os.environ.get("WITNESS") or payload["witness"], body).close()
    return Deferred()

@worker.handler("import")
def load(payload, task):
    if task.last_checkpoint:
        return task.last_checkpoint
    task.checkpoint({"page": 7})
    time.sleep(600)
"""
CAUGHT = f"""
document: {{dsl: 1.0.0, namespace: shop, name: caught, version: 1.0.0}}
do:
  - guard:
      try: [sign: {{call: 'sluice:queue', with: {{queue: {QUEUE}, handler: sign}}}}]
      catch: {{errors: {{with: {{type: declined}}}}, do: [why: {{set: '${{ $error.data }}'}}]}}
"""


@pytest.mark.usefixtures("service")
def test_steps_outlive_their_worker_and_are_completed_by_their_tokens(ns, witness):
    declare_queue(ns, nats={"heartbeatTimeoutSeconds": 5})
    workers = Workers(ns, HANDLERS, env={"WITNESS": witness.url}, wait=False)
    ns.define("sign", pulse(task("sign", "sign", recovery="RECONCILE_ONLY")))
    ns.start("signed", "sign")
    ns.start("failed", "sign")
    ns.launch("caught", CAUGHT)
    for name in ("import", "secret"):
        level = "CONFIDENTIAL" if name == "secret" else "PUBLIC"
        ns.launch(name, pulse(task("load", "import", attempts=5)), classification=level)
    program = HANDLERS + "from sluice.worker.once import serve_once; serve_once(worker)"
    handler = {"name": "sign", "image": queues.IMAGE, "command": ["python", "-c", program]}
    declare_queue(ns, "jobs", JOBS, job={"handlers": [handler], "pod": queues.CHECKOUT})
    ns.launch("job", pulse(task("sign", "sign", queue=JOBS, attempts=2)), {"twice": True, "witness": witness.url})

    with Client(namespace=ns.name) as client:
        for name in ("signed", "failed", "caught", "job"):
            ns.waiting(name, "Deferred")
        shown = ns.until("import", lambda status: "progress" in status)["progress"]
        assert shown == [{"task": "load", "checkpoint": '{"page":7}'}]
        assert eventually(lambda: client.get("secret").describe().progress, "progress") == {"load": {"page": 7}}
        assert "page" not in json.dumps(ns.status("secret"))
        assert storage.pack_of_frames(ns.status("secret")["state"])
        assert 'at {"page":7}' in sluice(ns, "get", "import").stdout
        workers.kill()

        tokens = dict(json.loads(request.body) for request in witness.requests)
        assert tokens["signed"] not in json.dumps(ns.get("workflowinstances", "signed"))
        with pytest.raises(RejectedError, match="no step awaits this token"):
            client.complete(task_tokens.join(ns.name, "signed", bytes(16)), "forged")
        for _ in range(2):
            client.complete(tokens["signed"], {"fee": Decimal("1.10")})
        with pytest.raises(RejectedError):
            client.complete(tokens["signed"], "another")
        assert str(client.get("signed").result(120)["fee"]) == "1.10"

        client.fail(tokens["failed"], "no", type="declined", status=409, data={"clause": 7})
        with pytest.raises(RunFailedError) as failure:
            client.get("failed").result(120)
        assert (failure.value.type, failure.value.status, failure.value.data) == ("declined", 409, {"clause": 7})

        sluice(ns, "complete", tokens["caught"], "--fail", "no", "--type", "declined", "--data", '{"clause": 8}')
        assert client.get("caught").result(120) == {"clause": 8}

        ns.kubectl("create", "role", "editor", "--verb=get,patch", "--resource=workflowinstances.sluice.dev")
        ns.kubectl("create", "rolebinding", "editor", "--role=editor", "--user=eve")
        annotation = "completion.sluice.dev/done=" + json.dumps({"token": tokens["job"], "result": "by hand"})
        refused = ns.kubectl("--as=eve", "annotate", "wfi", "job", annotation, check=False)
        assert "eve may not signal" in refused.stderr
        ns.kubectl("annotate", "wfi", "job", annotation)
        assert client.get("job").result(120) == "by hand"
        assert [client.get(name).result(120) for name in ("import", "secret")] == [{"page": 7}] * 2


def sluice(ns, *arguments):
    return subprocess.run(["sluice", *arguments, "-n", ns.name], capture_output=True, text=True, check=True)
