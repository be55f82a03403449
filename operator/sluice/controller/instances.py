"""Decides whether an instance needs the stages in `reconcile.py`, and what becomes of one that cannot take them."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sluice.api import commands
from sluice.controller import annotations, metrics, status
from sluice.controller.catching_up import CatchingUp
from sluice.controller.commits import Commits, ReconcileCache
from sluice.controller.crashes import MOST_CRASHES, PARKED, PARKED_MESSAGE, CrashLog, is_parked
from sluice.controller.environment import Role
from sluice.controller.fairness import Place
from sluice.controller.finalizer import Finalizer, has_finalizer
from sluice.controller.gathering import Gathering
from sluice.controller.hooks import STORE_UNAVAILABLE, BlockedError, CommitHooks, InstanceSnapshot
from sluice.controller.memory import Allowance, MemoryBudget, NoRoomError
from sluice.controller.reconcile import Stages
from sluice.controller.recorder import Recorder
from sluice.controller.starting import Starter
from sluice.controller.workqueue import WorkQueue
from sluice.engine.storage import DAMAGED, NewerFormatError
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import INSTANCES, ApiError
from sluice.kube.cache import Cache
from sluice.kube.objects import Key, Object, key_of
from sluice.kube.packs import MissingPackError
from sluice.kube.revisions import RevisionError
from sluice.kube.spill import SpillUnavailableError
from sluice.runtime.dispatcher import Dispatcher
from sluice.runtime.executor import Executor
from sluice.values.times import MINUTE, SECOND, Clock, format_time

# A shorter wait for memory is not worth a status write.
_UNREPORTED_WAIT = 5 * SECOND
_NO_ROOM = "Waiting for its turn, since large instances fill the operator's memory budget"
_NO_STORE = "Waiting for the object store, which is unavailable and holds its large values, or those of a lock's holder"


@dataclass(kw_only=True)
class InstanceReconciler:
    instances: Cache
    queue: WorkQueue
    hooks: Sequence[CommitHooks]
    executors: Mapping[str, Executor]
    starter: Starter
    stages: Stages
    catching_up: CatchingUp
    commits: Commits
    finalizer: Finalizer
    memory: MemoryBudget
    gathering: Gathering
    crashes: CrashLog
    recorder: Recorder
    role: Role
    clock: Clock
    _caches: dict[Key, ReconcileCache] = field(default_factory=dict, init=False)
    # By definition, the instances that wait for it.
    _pending: dict[Key, set[Key]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.queue.place_of = self._place_of
        self.queue.follow(self.instances, ignore=self._is_echo, can_wait=self._can_wait)
        self.instances.subscribers.append(self._on_change)

    async def reconcile(self, key: Key) -> None:
        in_line = False
        self.memory.use(key)
        try:
            await self._reconcile_key(key)
        except NoRoomError:
            in_line = True
        finally:
            self._account(key, in_line=in_line)
        if in_line:
            await self._report_wait(key)

    def _account(self, key: Key, *, in_line: bool) -> None:
        """Tells the budget what a reconcile has left in memory."""
        cache = self._caches.get(key)
        if not in_line:
            self.memory.leave_line(key)
        elif cache:
            cache.drop_state()
        if cache and cache.saved:
            self.memory.keep(key, cache.saved.size, cache.drop_state)
        self.memory.release(key)

    async def _report_wait(self, key: Key) -> None:
        obj, waited = self.instances.get(key), self.memory.waited(key)
        if obj is None or waited is None:
            return
        if waited < _UNREPORTED_WAIT:
            self.queue.add_after(key, (_UNREPORTED_WAIT - waited) / SECOND)
        else:
            await self._show_reason(obj, "MemoryBudget", _NO_ROOM)

    async def _reconcile_key(self, key: Key) -> None:
        obj = self.instances.get(key)
        cache = self._caches.get(key)
        if cache and (obj is None or obj["metadata"]["uid"] != cache.uid):
            self._caches.pop(key).dispatcher.close()
        if obj is None or (self.role.draining and not (cache and cache.busy)):
            return
        if is_parked(obj):
            self.catching_up.cannot_go_on(key)
            return
        if self.crashes.count(obj) >= MOST_CRASHES:
            await self._show_reason(obj, PARKED, PARKED_MESSAGE)
            # The status of a finished instance cannot show it, so there the count itself keeps it parked.
            if obj.get("status", {}).get("phase") not in FINISHED_PHASES:
                self.crashes.clear(obj)
                metrics.PARKED.inc()
            return
        if seconds := self.gathering.seconds_to_wait(obj) or self._seconds_for_results(key):
            self.queue.add_after(key, seconds)
            return
        if key not in self._caches:
            dispatcher = Dispatcher(self.executors, lambda: self.queue.add(key), self.clock)
            self._caches[key] = ReconcileCache(obj["metadata"]["uid"], dispatcher)
        cache = self._caches[key]
        async with self.crashes.watching(obj):
            computing = await self._reconcile(obj, cache)
        # An instance that only waits costs no more than its cached object.
        if not (computing or cache.busy):
            cache.drop_state()
            if not cache.has_orphan_packs:
                del self._caches[key]

    def _seconds_for_results(self, key: Key) -> float:
        if (cache := self._caches.get(key)) is None:
            return 0
        dispatcher = cache.dispatcher
        return self.gathering.seconds_for_results(key, reported=len(dispatcher.inputs), awaited=dispatcher.awaited)

    async def _reconcile(self, obj: Object, cache: ReconcileCache) -> bool:
        """Returns whether there is more to compute right away."""
        if cache.unconfirmed_writes:
            obj = await self.commits.clarify(obj, cache)
        if _at_rest(obj) and not cache.dispatcher:
            await self.stages.finish(obj)
            return False
        try:
            if status.has_state(obj):
                self._allowance(obj, cache).claim()
                committed = await self.commits.read(obj, cache)
                return await self._run_stages(committed, cache)
            if not await self._end_unstarted(obj):
                cache.drop_state()
                self._allowance(obj, cache).claim()
                return await self._run_stages(await self.starter.first_snapshot(obj), cache)
        except BlockedError as error:
            await self._block(obj, error)
        except (MissingPackError, RevisionError, *DAMAGED) as error:
            if not (isinstance(error, MissingPackError) and await self.finalizer.release_if_hopeless(obj)):
                await self._block(obj, BlockedError("Unreadable", f"The instance cannot go on: {error}", 60))
        except SpillUnavailableError:
            await self._block(obj, BlockedError(STORE_UNAVAILABLE, _NO_STORE, 10))
        except ApiError as error:
            # A namespace that is being deleted takes no new pack, so a state that needs one cannot be committed.
            if not (error.namespace_terminating and await self.finalizer.release_if_hopeless(obj)):
                raise
        except NewerFormatError as error:
            self.recorder.note(INSTANCES, obj, "NewerFormat", f"Left untouched: {error}", warning=True)
        return False

    def _allowance(self, obj: Object, cache: ReconcileCache) -> Allowance:
        key = key_of(obj)
        definition = (key[0], obj["spec"]["definition"])
        return Allowance(self.memory, key, definition, cache.size_of(obj), urgent=self.catching_up.is_asked(key))

    async def _run_stages(self, committed: InstanceSnapshot, cache: ReconcileCache) -> bool:
        allowance = self._allowance(committed.obj, cache)
        # The size is exact once the state is decoded, and again once the next is saved.
        allowance.grow(allowance.size)
        computing = await self.stages.run(committed, cache, allowance)
        if cache.saved:
            allowance.grow(cache.saved.size)
        return computing

    async def _end_unstarted(self, obj: Object) -> bool:
        """An instance with no revision has no state, so a cancel ends it in its status alone. Returns if it ended."""
        posted = annotations.posted(obj)
        if obj.get("status", {}).get("phase") == "Cancelled" or any(c.key == commands.CANCEL for c in posted):
            obj = await self.instances.update_status(obj, status.cancelled_unstarted(obj, posted, self.clock()))
            obj = await annotations.remove(self.instances, obj, posted)
            await self.stages.finish(obj)
        elif not obj["metadata"].get("deletionTimestamp"):
            return False
        await self.finalizer.release_unstarted(obj)
        return True

    async def _block(self, obj: Object, error: BlockedError) -> None:
        key = key_of(obj)
        self.queue.add_after(key, error.retry)
        self.catching_up.cannot_go_on(key)
        if not status.has_state(obj):
            self._pending.setdefault((key[0], obj["spec"]["definition"]), set()).add(key)
        await self._show_reason(obj, error.reason, error.message)

    async def _show_reason(self, obj: Object, reason: str, message: str) -> None:
        before = obj.get("status", {})
        phase = before["phase"] if status.has_state(obj) else "Pending"
        if phase in FINISHED_PHASES:
            return
        rendered = before | status.bare(obj, phase, reason, message, self.clock())
        if rendered != before:
            await self.instances.update_status(obj, rendered)
            self.recorder.note(INSTANCES, obj, reason, message, warning=True)

    def wake_pending(self, definition: Key) -> None:
        for key in sorted(self._pending.pop(definition, ())):
            self.queue.add(key)

    def busy_cache(self, key: Key) -> ReconcileCache:
        """The cache of an instance that has a call under way."""
        return self._caches[key]

    def unsettled(self) -> int:
        """How many instances have something under way that the next leader could not adopt."""
        return sum(bool(cache.unconfirmed_writes or not cache.dispatcher.settled) for cache in self._caches.values())

    def close(self) -> list[asyncio.Task[None]]:
        return [task for cache in self._caches.values() for task in cache.dispatcher.close()]

    def _place_of(self, key: Key) -> Place:
        """Definitions take turns. Within one, a run that has not begun, and has been sent no command, goes last."""
        if (obj := self.instances.get(key)) is None:
            return Place()
        return Place(obj["spec"]["definition"], new=not status.has_state(obj) and not annotations.posted(obj))

    def _is_echo(self, obj: Object) -> bool:
        """The watch can report a write before its reply does. The writer then looks for anything newer by itself."""
        cache = self._caches.get(key_of(obj))
        return cache is not None and cache.writing == obj.get("status", {}).get("state", "")

    def _can_wait(self, obj: Object) -> bool:
        """Whether the instance has ended or only waits, with no command on it and no timer near."""
        current = obj.get("status", {})
        near = format_time(self.clock() + MINUTE)
        return (
            current.get("phase") in ("Waiting", *FINISHED_PHASES)
            and current.get("wakeAt", near) >= near
            and current.get("observedGeneration") == obj["metadata"].get("generation")
            and not annotations.posted(obj)
        )

    def _on_change(self, obj: Object, gone: bool) -> None:
        if gone:
            self.gathering.forget(key_of(obj))
            self._pending.get((key_of(obj)[0], obj["spec"]["definition"]), set()).discard(key_of(obj))
            for hooks in self.hooks:
                hooks.forget(key_of(obj), obj["metadata"]["uid"])


def _at_rest(obj: Object) -> bool:
    finished = obj.get("status", {}).get("phase") in FINISHED_PHASES
    return finished and status.is_current(obj) and not annotations.posted(obj) and not has_finalizer(obj)
