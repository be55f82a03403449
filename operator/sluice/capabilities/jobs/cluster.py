"""Runs shell, script and container tasks as Jobs, and deletes the Jobs that are no longer needed."""

import sys
from collections.abc import Collection

from sluice.api import names
from sluice.capabilities.jobs.defaults import PodDefaults
from sluice.capabilities.jobs.executor import JOB_NAME, POD_REFUSED, QUOTA, JobExecutor
from sluice.capabilities.jobs.logs import PodLogs
from sluice.capabilities.jobs.pacing import Pacer
from sluice.capabilities.jobs.sweeping import Sweeper, SweepPlan, ended_at
from sluice.controller.caches import Caches
from sluice.controller.environment import Role
from sluice.controller.finalizer import has_finalizer
from sluice.controller.hooks import Commit, CommitHooks, InstanceSnapshot
from sluice.controller.settings import DEFAULT_IMAGES, Settings
from sluice.controller.workqueue import WorkQueue
from sluice.kube.api import JOBS, PODS, Api
from sluice.kube.objects import Object, key_of
from sluice.kube.stored_state import StateReader
from sluice.values.times import SECOND, Clock

_SELECTOR = f"{names.MANAGED_BY}=sluice,{names.CALL}"


class Jobs(CommitHooks):
    def __init__(
        self,
        *,
        api: Api,
        states: StateReader,
        caches: Caches,
        instance_queue: WorkQueue,
        settings: Settings,
        role: Role,
        clock: Clock,
        logs: PodLogs | None,
    ) -> None:
        self._logs = logs
        self._states = states
        self._instance_queue = instance_queue
        self._jobs = caches.watch(JOBS, selector=_SELECTOR, group_label=names.INSTANCE_UID)
        pods = caches.watch(PODS, selector=_SELECTOR, group_label=JOB_NAME)
        self.defaults = PodDefaults(
            images=DEFAULT_IMAGES | settings.images,
            job=settings.job_defaults.dump(),
            assign_user_ids=settings.assign_user_ids,
        )
        self.executor = JobExecutor(api, self._jobs, pods, self.defaults, clock, Pacer(role), logs)
        if logs:
            pods.subscribers.append(logs.on_pod)
        self._sweeper = Sweeper(api, self._jobs, pods, clock)
        self._jobs.subscribers.append(self._on_job)

    def _on_job(self, job: Object, gone: bool) -> None:
        """Wakes the owner of a Job that may need deleting.

        A finished Job may be left over from a crash, or from a task that did not wait for it. A Job that no call
        follows may come from a create request that arrived late. Its Secret is gone, so it would never end.
        """
        if not gone and (ended_at(job) is not None or not self._jobs.followed(key_of(job))):
            for owner in job["metadata"].get("ownerReferences", ()):
                self._instance_queue.add((key_of(job)[0], owner["name"]))

    async def committed(self, snapshot: InstanceSnapshot, commit: Commit | None) -> None:
        if not snapshot.state.ending:
            needs_room = any(call.delay in (QUOTA, POD_REFUSED) for call in snapshot.calls)
            awaited = {call.id for call in snapshot.calls}
            await self._sweep(
                snapshot.obj, self._plan(snapshot.obj, snapshot.state.counter, awaited, needs_room=needs_room)
            )

    async def finished(self, obj: Object) -> None:
        if self._logs and has_finalizer(obj):
            # The log of a Job that is kept is owed too, and only the finalizer keeps a deletion from taking it.
            for job in [*self._jobs.group((key_of(obj)[0], obj["metadata"]["uid"]))]:
                await self._logs.catch_up(job)
        plan = self._plan(obj, sys.maxsize, ())
        if plan.to_delete:
            # A failed instance may have been retried since this version, so Jobs newer than its state must stay.
            state, _ = await self._states.load(obj)
            plan = self._plan(obj, state.counter, ())
        await self._sweep(obj, plan)

    def _plan(self, obj: Object, counter: int, awaited: Collection[str], *, needs_room: bool = False) -> SweepPlan:
        cancelled = obj["status"]["phase"] == "Cancelled"
        return self._sweeper.plan(
            key_of(obj)[0], obj["metadata"]["uid"], counter, awaited, cancelled=cancelled, needs_room=needs_room
        )

    async def _may_delete(self, namespace: str, name: str) -> bool:
        """The instance is woken once a log is kept."""
        job = self._jobs.get((namespace, name))
        return self._logs is None or job is None or await self._logs.may_delete(job)

    async def _sweep(self, obj: Object, plan: SweepPlan) -> None:
        namespace = key_of(obj)[0]
        await self._sweeper.delete(
            namespace, [name for name in plan.to_delete if await self._may_delete(namespace, name)]
        )
        if plan.recheck_after is not None:
            self._instance_queue.add_after(key_of(obj), plan.recheck_after / SECOND)
