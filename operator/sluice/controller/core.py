"""The controller's parts, wired together. It knows nothing of kopf or the network, so a simulator can run it."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sluice.controller.definitions import DefinitionReconciler
from sluice.controller.feature import Feature
from sluice.controller.instances import InstanceReconciler
from sluice.controller.recorder import Recorder
from sluice.controller.settings import Settings
from sluice.controller.workqueue import WorkQueue
from sluice.discovery import discover
from sluice.executors.base import Executor
from sluice.executors.egress import Egress, Rule
from sluice.kube.api import DEFINITIONS, INSTANCES, SERVICES, Api, Resource, persistently
from sluice.kube.cache import Cache
from sluice.kube.objects import Object, key_of, label_of
from sluice.kube.revisions import Revisions
from sluice.resources import names
from sluice.resources.base import API_VERSION

log = logging.getLogger(__name__)
_F = TypeVar("_F", bound=Feature)
RESYNC = 300


@dataclass(frozen=True)
class Environment:
    """All that is not repeatable."""

    clock: Callable[[], int] = lambda: time.time_ns() // 1_000_000
    # Seconds, for cutting computations into slices.
    stopwatch: Callable[[], float] = time.monotonic
    nonce: Callable[[], str] = lambda: secrets.token_hex(5)
    # Runs a computation off the event loop, so that no instance's data or expressions can hold up another.
    offload: Callable[[Callable[[], Any]], Awaitable[Any]] = field(default=asyncio.to_thread)


class Controller:
    def __init__(self, api: Api, settings: Settings, environment: Environment | None = None) -> None:
        self.api = api
        self.settings = settings
        self.env = environment or Environment()
        self.clock = self.env.clock
        # The user name that the API server knows the operator by.
        self.username = ""
        self.active = False
        # It is about to hand over, so no attempt may begin.
        self.draining = False
        self.caches: list[Cache] = []
        self.queues: list[WorkQueue] = []
        self.executors: dict[str, Executor] = {}
        # More handlers for the probe port, by method and path.
        self.routes: dict[tuple[str, str], Callable[[Any], Awaitable[Any]]] = {}
        self.recorder = Recorder(api, self.clock)
        self.revisions = Revisions(api, self.env.offload)
        self.egress = Egress(Rule.parse(settings.egress_allow, settings.cluster_domain), self._services)
        self.definitions = self.watch(DEFINITIONS)
        self.instances = self.watch(INSTANCES)
        self.definition_reconciler = DefinitionReconciler(self)
        self.instance_reconciler = InstanceReconciler(self)
        self.features: list[Feature] = []
        for feature in discover("sluice.controller.features", "FEATURE"):
            self.features.append(feature(self))
        self._duties: list[asyncio.Task[None]] = []

    def watch(self, resource: Resource, *, selector: str = "", group_label: str = "") -> Cache:
        """Asks for a watch, or returns the cache of the one that is there."""
        if not any(cache.resource == resource for cache in self.caches):
            self.caches.append(Cache(resource, selector=selector, group_label=group_label))
            self.caches[-1].shard = self.settings.shard if resource.api_version == API_VERSION else None
        return next(cache for cache in self.caches if cache.resource == resource)

    def reconcile(
        self,
        name: str,
        cache: Cache,
        function: Callable[[Any], Awaitable[None]],
        *,
        ignore: Callable[[Object], bool] = lambda _: False,
        can_wait: Callable[[Object], bool] = lambda _: False,
    ) -> WorkQueue:
        """Makes a work queue in which each change to the cache marks its object dirty."""
        queue = WorkQueue(name, function)

        def mark(obj: Object, gone: bool) -> None:
            if gone:
                queue.retire(key_of(obj))
            elif not ignore(obj):
                (queue.add_to_backlog if can_wait(obj) else queue.add)(key_of(obj))

        cache.subscribers.append(mark)
        self.queues.append(queue)
        return queue

    def feature(self, type: type[_F]) -> _F:
        return next(feature for feature in self.features if isinstance(feature, type))

    def wants(self, obj: Object) -> bool:
        foreign = obj.get("apiVersion") == API_VERSION and label_of(obj, names.SHARD) != self.settings.shard
        return not foreign and self.settings.watches(obj["metadata"].get("namespace", ""))

    async def start(self) -> None:
        """Begins to reconcile."""
        for feature in self.features:
            await feature.prepare()
        self.active = True
        for queue in self.queues:
            queue.start()
        duties = [self.recorder.run, self._resync, *(duty for feature in self.features for duty in feature.duties())]
        self._duties = [asyncio.create_task(_keep_up(duty)) for duty in duties]

    async def halt(self) -> None:
        """Stops reconciling at once. Whoever leads next adopts what is under way."""
        self.active = False
        for task in self._duties:
            task.cancel()
        for queue in self.queues:
            await queue.stop()
        await asyncio.gather(*self._duties, *self.instance_reconciler.close(), return_exceptions=True)

    async def stop(self) -> None:
        await self.halt()
        for feature in self.features:
            await feature.close()

    async def _services(self, namespace: str) -> list[Object]:
        return await persistently(lambda: self.api.list(SERVICES, namespace))

    async def _resync(self) -> None:
        while True:
            await asyncio.sleep(RESYNC)
            for cache in self.caches:
                await cache.resync(self.api, self.wants)


async def _keep_up(duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await duty()
        except Exception:
            log.exception("A background loop failed, and will start again")
        await asyncio.sleep(2)
