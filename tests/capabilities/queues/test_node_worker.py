"""examples/node-worker, against a real server."""

import asyncio
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from scripts import tools
from sluice.engine.inputs import Checkpointed, Outcome
from sluice.values import codec
from sluice.worker.settings import Settings
from tests.capabilities.queues.rig import ADDRESS, until
from tests.support import ROOT

EXAMPLE = ROOT / "examples/node-worker"


@pytest.fixture
def installed(tmp_path):
    """A copy of the example with its dependencies, and the environment that has Node."""
    env = os.environ | {"PATH": f"{tools.conda('node')}:{os.environ['PATH']}"}
    copy = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("node_modules"))
    kept = tools.CACHE / f"node-modules-{hashlib.sha256((copy / 'package-lock.json').read_bytes()).hexdigest()[:12]}"
    if not kept.exists():
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=copy, env=env, check=True)
        # In two steps, so that an interrupted copy is never taken for a whole one.
        Path(shutil.move(copy / "node_modules", tempfile.mkdtemp(dir=tools.CACHE))).parent.rename(kept)
    (copy / "node_modules").symlink_to(kept / "node_modules")
    return copy, env


def test_its_lock_file_names_no_registry():
    assert "://" not in (EXAMPLE / "package-lock.json").read_text()


async def test_it_succeeds_fails_defers_checkpoints_and_stops(installed, rig):
    directory, env = installed
    env |= Settings(ADDRESS, await rig.worker_endpoint()).variables()
    backlog = await rig.send(codec.loads('{"card":"good","amount":19.90}'), "charge")
    await rig.queued(1)
    node = await asyncio.create_subprocess_exec("node", "handlers.js", cwd=directory, env=env, stdout=subprocess.PIPE)
    try:
        receipt = f'{{"receipt":"r-{backlog.running.call.key}","amount":19.90}}'
        assert codec.dumps((await backlog.outcome()).result) == receipt

        declined = await rig.send(codec.loads('{"card":"expired","amount":1.10}'), "charge", priority=9)
        failure = (await declined.outcome()).failure
        assert (failure.type, failure.status, failure.data) == ("declined", 402, '{"amount":1.10}')
        busy = await (await rig.send({"card": "busy"}, "charge")).outcome()
        assert (busy.outcome, busy.retry_after) == (Outcome.FAILED, 30_000)
        assert (await (await rig.send(None, "charge")).outcome()).outcome is Outcome.INTERRUPTED

        signing = await rig.send({"contract": "c-1"}, "sign")
        assert (await signing.outcome()).outcome is Outcome.DEFERRED
        assert (await node.stdout.readline()).decode().split()[5] == signing.running.token

        resumed = await rig.send({"pages": 5, "msPerPage": 0}, "import", checkpoint=3)
        assert (await resumed.outcome()).result == {"imported": 2}
        slow = await rig.send({"pages": 5, "msPerPage": 600_000}, "import", recovery="IDEMPOTENT", checkpoint=1)
        await until(lambda: Checkpointed(slow.running.call.id, 1) in slow.events)
        slow.running.update(replace(slow.running.call, stop="abort"))
        await until(slow.task.done)
        assert slow.reports[-1].failure.title == "The handler was interrupted"

        await until(lambda: rig.link().serves("sign@1"))
        node.terminate()
        assert await asyncio.wait_for(node.wait(), 60) == 0
        assert rig.dropped == 0
    finally:
        if node.returncode is None:
            node.kill()
            await node.wait()
