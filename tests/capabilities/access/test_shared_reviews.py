"""Requests that ask the same share an access review, and yet a slow one must not hold admission up."""

import asyncio

from sluice.capabilities.access import rights
from sluice.capabilities.access.cluster import AccessReview
from sluice.controller.admission.express import EXPRESS, ExpressApi
from sluice.kube.api import Api


class Reviews(Api):
    """Allows everything, except that the first `hanging` requests get no answer."""

    def __init__(self, hanging=0):
        self.hanging, self.asked, self.over = hanging, 0, asyncio.Event()

    async def request(self, *_, **__):
        self.asked += 1
        if self.asked <= self.hanging:
            await self.over.wait()
        return b'{"status": {"allowed": true}}'


def asker(api):
    review = AccessReview(api=api, revisions=None, clock=lambda: 0, offload=None)

    async def ask(*, express=False):
        EXPRESS.set(express)
        return await review.allows({"username": "ada"}, "shop", rights.to_start("order"))

    return lambda **lane: asyncio.create_task(ask(**lane))


async def test_a_review_that_hangs_holds_later_ones_up_for_less_than_the_webhook_has():
    ask = asker(api := Reviews(hanging=1))
    first = ask()
    await asyncio.sleep(0.01)
    assert await asyncio.wait_for(asyncio.gather(ask(), ask()), 5) == [True, True]
    assert (api.asked, first.done()) == (2, False)
    api.over.set()
    assert await first


async def test_admission_does_not_join_a_review_that_waits_for_the_connections_of_reconciles():
    ask = asker(ExpressApi(ordinary=(ordinary := Reviews(hanging=9)), express=Reviews()))
    reconcile, admission = ask(), ask(express=True)
    assert await asyncio.wait_for(admission, 5)
    ordinary.over.set()
    assert await reconcile
