"""Which format a state is committed in, and so which releases can take its run over."""

import asyncio
import json

from tests.capabilities.events.test_crashes import Life
from tests.dialects.cncf.documents import cncf
from tests.dialects.cncf.test_controller import play, status

PAD = f"- pad: {{set: {{text: {'x' * 1000}}}}}"
CALL = "- sub: {run: {workflow: {namespace: tests, name: child, version: 1.0.0}}}"
WAIT = "- pause: {wait: PT1M}"


def version(cluster):
    return json.loads(status(cluster, "parent")["state"])["v"]


async def start(cluster):
    cluster.define("child", cncf(WAIT, name="child"))
    cluster.define("parent", cncf(f"{PAD}\n{CALL}\n{WAIT}"), start=True)
    await asyncio.sleep(10)


def test_a_state_is_deflated_only_while_its_run_awaits_a_call():
    async def story(cluster):
        await start(cluster)
        seen = []
        for _ in range(3):
            seen.append((version(cluster), status(cluster, "parent")["phase"] == "Completed"))
            await asyncio.sleep(60)
        return seen

    assert play(story) == [(3, False), (1, False), (1, True)]


def test_switching_deflation_off_rewrites_a_state_at_once_and_the_run_goes_on(monkeypatch):
    async def story(cluster):
        await start(cluster)
        assert version(cluster) == 3
        cluster.life.dead = True
        await cluster.life.controller.stop()
        monkeypatch.setattr(Life, "settings", {"deflateState": False})
        await cluster.lead()
        await asyncio.sleep(5)
        assert version(cluster) == 1
        await asyncio.sleep(180)
        return status(cluster, "parent")["output"]

    assert play(story) == {"text": "x" * 1000}
