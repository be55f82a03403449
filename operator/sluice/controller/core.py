"""The parts that every capability builds on. They know nothing of kopf or the network, so a simulator can run them."""

import asyncio
import logging
from typing import TypeVar

from sluice.controller.admission.review import Review
from sluice.controller.caches import Caches
from sluice.controller.catching_up import CatchingUp
from sluice.controller.commits import Commits
from sluice.controller.crashes import CrashLog
from sluice.controller.definitions import DefinitionReconciler
from sluice.controller.environment import Environment, Role
from sluice.controller.finalizer import Finalizer
from sluice.controller.gathering import Gathering
from sluice.controller.hooks import BackgroundTask, Hooks
from sluice.controller.instances import InstanceReconciler
from sluice.controller.memory import MemoryBudget
from sluice.controller.ranges import ClusterRanges
from sluice.controller.reconcile import Stages
from sluice.controller.recorder import Recorder
from sluice.controller.settings import Settings
from sluice.controller.slicing import Slicer
from sluice.controller.spawning import Spawner
from sluice.controller.starting import Starter
from sluice.controller.workqueue import WorkQueues
from sluice.kube.api import DEFINITIONS, INSTANCES, SERVICES, Api, persistently
from sluice.kube.objects import Key, Object
from sluice.kube.revisions import Revisions
from sluice.kube.stored_state import StateReader
from sluice.runtime.executor import Executor
from sluice.runtime.outbound.egress import Egress, EgressRule
from sluice.store.namespaces import Store

log = logging.getLogger(__name__)
_C = TypeVar("_C")
INSTANCE_WORKERS = 128


class Controller:
    """Only `app` holds the whole of this. A capability is given the attributes that it needs."""

    def __init__(self, api: Api, settings: Settings, environment: Environment | None = None) -> None:
        self.api = api
        self.settings = settings
        self.env = env = environment or Environment()
        self.clock = env.clock
        self.role = Role()
        self.hooks = Hooks()
        self.executors: dict[str, Executor] = {}
        # None where the installation has no object store. It is set before any capability that uses it is added.
        self.store: Store | None = None
        self.caches = Caches(api, settings)
        self.queues = WorkQueues()
        self.recorder = Recorder(api, env.clock)
        self.revisions = Revisions(api, env.offload)
        rule = EgressRule.parse(settings.egress_allow, settings.cluster_domain, settings.egress_deny)
        self.states = StateReader(api, offload=env.offload)
        self.egress = Egress(rule, self._services, ClusterRanges(api, env.clock).get)
        self.definitions = self.caches.watch(DEFINITIONS)
        self.instances = self.caches.watch(INSTANCES, unpacked=env.unpacked_instances)
        self.publisher = DefinitionReconciler(
            definitions=self.definitions,
            queues=self.queues,
            revisions=self.revisions,
            recorder=self.recorder,
            checks=self.hooks.admission,
            shard=settings.shard,
            env=env,
        )
        self.review = Review(
            api=api,
            definitions=self.definitions,
            revisions=self.revisions,
            checks=self.hooks.admission,
            own_namespace=settings.namespace,
            offload=env.offload,
        )
        # The queue comes first, since the reconciler's own parts wake instances through it.
        self.instance_queue = self.queues.add(
            "instance", lambda key: self.reconciler.reconcile(key), workers=INSTANCE_WORKERS
        )
        self.spawner = Spawner(api=api, instance_queue=self.instance_queue)
        self._crashes = CrashLog(env.crash_directory, self.instance_queue)
        self.catching_up = CatchingUp(self.instance_queue, self._crashes, self.hooks.inputs)
        self.reconciler: InstanceReconciler = self._instance_reconciler()
        self._capabilities: list[object] = []
        self._background_tasks: list[asyncio.Task[None]] = []

    def _instance_reconciler(self) -> InstanceReconciler:
        queue = self.instance_queue
        commits = Commits(
            api=self.api,
            states=self.states,
            instances=self.instances,
            revisions=self.revisions,
            queue=queue,
            env=self.env,
            deflate_state=self.settings.deflate_state,
        )
        finalizer = Finalizer(
            instances=self.instances,
            definitions=self.definitions,
            revisions=self.revisions,
            queues=self.queues,
            executors=self.executors,
            hooks=self.hooks.finalizer,
            recorder=self.recorder,
            clock=self.clock,
        )
        stages = Stages(
            instances=self.instances,
            queue=queue,
            hooks=self.hooks,
            executors=self.executors,
            catching_up=self.catching_up,
            slicer=Slicer(self.env, queue, self._report_slow_expressions),
            commits=commits,
            finalizer=finalizer,
            recorder=self.recorder,
            role=self.role,
            clock=self.clock,
        )
        reconciler = InstanceReconciler(
            instances=self.instances,
            queue=queue,
            hooks=self.hooks.commits,
            executors=self.executors,
            starter=Starter(api=self.api, revisions=self.revisions, publisher=self.publisher, clock=self.clock),
            stages=stages,
            catching_up=self.catching_up,
            commits=commits,
            finalizer=finalizer,
            memory=MemoryBudget(
                memory_limit=self.env.memory_limit, wake=queue.add, reclaim=self.env.reclaim, clock=self.clock
            ),
            gathering=Gathering(self.clock),
            crashes=self._crashes,
            recorder=self.recorder,
            role=self.role,
            clock=self.clock,
        )
        self.publisher.subscribers.append(reconciler.wake_pending)
        return reconciler

    def _report_slow_expressions(self, key: Key) -> None:
        """In an Event, since a status write would fail the commit of the reconcile that waits."""
        if obj := self.instances.get(key):
            message = "Waiting for its turn, since its definition has slow expressions"
            self.recorder.note(INSTANCES, obj, "SlowExpressions", message, warning=True)

    def add(self, capability: _C) -> _C:
        self._capabilities.append(capability)
        self.hooks.add(capability)
        return capability

    def capability(self, type: type[_C]) -> _C:
        return next(capability for capability in self._capabilities if isinstance(capability, type))

    async def start(self) -> None:
        """Begins to reconcile."""
        for hooks in self.hooks.background:
            await hooks.prepare()
        self.role.leading = True
        for queue in self.queues:
            queue.start()
        tasks: list[BackgroundTask] = [self.recorder.run, self.caches.resync]
        tasks += [task for hooks in self.hooks.background for task in hooks.background_tasks()]
        self._background_tasks = [asyncio.create_task(_keep_running(task)) for task in tasks]

    async def halt(self) -> None:
        """Stops reconciling at once. The next leader adopts what is under way."""
        self.role.leading = False
        for task in self._background_tasks:
            task.cancel()
        for queue in self.queues:
            await queue.stop()
        await asyncio.gather(*self._background_tasks, *self.reconciler.close(), return_exceptions=True)

    async def drain(self) -> None:
        """Waits for the calls that the next leader could not adopt, and for the commits of their results."""
        self.role.draining = True
        log.info("Handing over, once the calls under way have ended")
        seconds = self.settings.leadership.drain_seconds
        try:
            async with asyncio.timeout(seconds):
                while len(self.instance_queue) or self.reconciler.unsettled():
                    await asyncio.sleep(0.02)
        except TimeoutError:
            unsettled = self.reconciler.unsettled()
            log.warning("After %g s, calls of %d instances are still under way, and are cut off", seconds, unsettled)

    async def stop(self) -> None:
        await self.halt()
        for hooks in self.hooks.background:
            await hooks.close()

    async def _services(self, namespace: str) -> list[Object]:
        return await persistently(lambda: self.api.list(SERVICES, namespace))


async def _keep_running(task: BackgroundTask) -> None:
    while True:
        try:
            return await task()
        except Exception:
            log.exception("A background loop failed, and will start again")
        await asyncio.sleep(2)
