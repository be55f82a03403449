import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from sluice.kube.api import ApiError
from sluice.ui import board

RUN = {
    "metadata": {"namespace": "shop", "name": "order", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"},
    "spec": {"definition": "main"},
}


class Cluster:
    """It has one run, and refuses every watch. It refuses lists too once `refusal` is set."""

    refusal = None

    async def pages(self, resource, *_):
        if self.refusal:
            raise self.refusal
        yield {"items": [RUN] if resource is board.INSTANCES else [], "metadata": {"resourceVersion": "1"}}

    async def open(self, *_, **__):
        raise ApiError(403, "may not watch")


@pytest.mark.parametrize(("status", "kept"), [(403, False), (401, True), (503, True)])
async def test_rows_go_only_once_their_viewer_may_not_list_them(monkeypatch, status, kept):
    monkeypatch.setattr(board, "_RETRY_SECONDS", 0.01)
    cluster, shown = Cluster(), {}
    lists = board.Board(SimpleNamespace(api=cluster, scope="shop"), None)
    watching = asyncio.create_task(lists.run())

    async def follow(updates, trouble):
        while trouble not in (runs := (await anext(updates))["runs"])["trouble"]:
            shown.update(runs["rows"])
        shown.update(runs["rows"])
        return runs["listed"], bool(shown["shop/order"])

    try:
        async with contextlib.aclosing(lists.updates()) as updates:
            assert await follow(updates, "may not watch") == (True, True)
            cluster.refusal = ApiError(status, "may not list")
            assert await follow(updates, board.explain(cluster.refusal)) == (kept, kept)
    finally:
        watching.cancel()
