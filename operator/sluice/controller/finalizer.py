"""An instance has a finalizer only while deleting it would leave something behind, and never past a deadline."""

import asyncio
from collections.abc import Mapping, Sequence

from sluice.api import names
from sluice.controller.hooks import FinalizerHooks, InstanceSnapshot
from sluice.controller.recorder import Recorder
from sluice.controller.workqueue import WorkQueues
from sluice.dialects.definitions import Definition
from sluice.engine.bodies.invoke import Invoke
from sluice.kube.api import INSTANCES, ApiError
from sluice.kube.cache import Cache
from sluice.kube.objects import Key, Object, annotations_of
from sluice.kube.revisions import RevisionError, Revisions
from sluice.runtime.executor import Executor
from sluice.values.times import MINUTE, SECOND, Clock, parse_time

DEADLINE = 2 * MINUTE
# How long the capabilities then have for their last steps, such as starting an exit handler.
LAST_STEPS = 30 * SECOND
# How long a create may wait for its revision to be loaded. The webhook's own limit would refuse the create.
_STAMP_WAIT = SECOND


def has_finalizer(obj: Object) -> bool:
    return names.FINALIZER in obj["metadata"].get("finalizers", ())


def _holds_up(obj: Object) -> bool:
    """Whether the finalizer keeps a deleted instance from going."""
    return "deletionTimestamp" in obj["metadata"] and has_finalizer(obj)


class Finalizer:
    def __init__(
        self,
        *,
        instances: Cache,
        definitions: Cache,
        revisions: Revisions,
        queues: WorkQueues,
        executors: Mapping[str, Executor],
        hooks: Sequence[FinalizerHooks],
        recorder: Recorder,
        clock: Clock,
    ) -> None:
        self._instances = instances
        self._definitions = definitions
        self._revisions = revisions
        self._executors = executors
        self._hooks = hooks
        self._recorder = recorder
        self._clock = clock
        # The deadline has a queue of its own and reads only metadata, since the instance's reconcile may be stuck.
        self._deadlines = queues.add("deletion", self._release_if_overdue)
        self._deadlines.follow(instances, ignore=lambda obj: not _holds_up(obj))

    async def stamped_on(self, new: Object, *, own: bool = False) -> list[str] | None:
        """For admission: the finalizers of an instance that is being created, if adding this one now saves a write."""
        # One from a backup may have finished, and would keep the finalizer for as long as its state is unreadable.
        restored = not own and names.RUN_ID in annotations_of(new)
        # The schema is checked only after this webhook.
        if restored or not isinstance(spec := new.get("spec"), Mapping):
            return None
        key = (new["metadata"].get("namespace", ""), str(spec.get("definition")))
        revision = (self._definitions.get(key) or {}).get("status", {}).get("revision")
        if not revision or has_finalizer(new):
            return None
        try:
            async with asyncio.timeout(_STAMP_WAIT / SECOND):
                definition = await self._revisions.load(key[0], revision)
        except (ApiError, RevisionError, TimeoutError):
            return None
        if self._withdraws_first_call(definition) or any(hooks.holds_from_start(definition) for hooks in self._hooks):
            return [*new["metadata"].get("finalizers", ()), names.FINALIZER]
        return None

    def _withdraws_first_call(self, definition: Definition) -> bool:
        body = next(task.body for task in definition.program.root.walk() if not any(task.body.tasks()))
        executor = self._executors.get(body.kind) if isinstance(body, Invoke) else None
        return executor is not None and executor.withdraws

    async def add_if_needed(self, intended: InstanceSnapshot) -> Object:
        """Call this before the commit that would need the finalizer."""
        obj = intended.obj
        if has_finalizer(obj) or obj["metadata"].get("deletionTimestamp") or not self._needed(intended):
            return obj
        return await self._set(obj, held=True)

    async def hold(self, obj: Object) -> None:
        """For a finished instance that turns out to be owed something."""
        await self._set(obj, held=True)

    async def release_if_done(self, snapshot: InstanceSnapshot) -> None:
        if has_finalizer(snapshot.obj) and not self._needed(snapshot):
            await self._set(snapshot.obj, held=False)

    async def release_unstarted(self, obj: Object) -> None:
        """The finalizer may have been added for a first commit that a cancel or a deletion overtook."""
        if has_finalizer(obj):
            await self._set(obj, held=False)

    async def release_if_hopeless(self, obj: Object) -> bool:
        """Lets a deleted instance go whose state is gone, as after a deletion in the foreground."""
        if not _holds_up(obj):
            return False
        await self._abandon(obj, "Its state was deleted before its cleanup finished")
        return True

    async def _release_if_overdue(self, key: Key) -> None:
        obj = self._instances.get(key)
        if obj is None or not _holds_up(obj):
            return
        left = parse_time(obj["metadata"]["deletionTimestamp"]) + DEADLINE - self._clock()
        if left > 0:
            self._deadlines.add_after(key, left / SECOND)
        else:
            await self._abandon(obj, "Its cleanup did not finish in time")

    async def _abandon(self, obj: Object, message: str) -> None:
        """Lets the instance go, whatever becomes of the capabilities' last steps."""
        await asyncio.gather(*(self._last_step(hooks, obj) for hooks in self._hooks))
        self._recorder.note(INSTANCES, obj, "CleanupAbandoned", message, warning=True)
        await self._set(obj, held=False)

    async def _last_step(self, hooks: FinalizerHooks, obj: Object) -> None:
        try:
            async with asyncio.timeout(LAST_STEPS / SECOND):
                await hooks.abandoned(obj)
        except Exception as error:
            # The exception's text could hold the instance's data.
            cause = f"{type(hooks).__name__} gave up with {type(error).__name__}"
            self._recorder.note(INSTANCES, obj, "CleanupFailed", cause, warning=True)

    def _needed(self, snapshot: InstanceSnapshot) -> bool:
        executors = (self._executors.get(call.kind) for call in snapshot.calls if not call.outcome_unknown)
        withdraws = any(executor and executor.withdraws for executor in executors)
        # A deletion cancels the run, which then has steps to undo.
        may_undo = snapshot.state.saga is not None and not snapshot.state.ending
        return withdraws or may_undo or any(hooks.needs_finalizer(snapshot) for hooks in self._hooks)

    async def _set(self, obj: Object, *, held: bool) -> Object:
        others = [name for name in obj["metadata"].get("finalizers", ()) if name != names.FINALIZER]
        metadata = {
            "finalizers": [*others, names.FINALIZER] if held else others,
            "resourceVersion": obj["metadata"]["resourceVersion"],
        }
        return await self._instances.patch(obj, {"metadata": metadata})
