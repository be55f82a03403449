"""Moves each run's record from its state to the store, off the path of its steps.

The finalizer stays until the store has the run as it ended, so a finished instance with a record and no finalizer is
archived. Nothing else is written to say so, and stored entries leave the buffer with a commit that is due anyway.
"""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from prometheus_client import Counter, Gauge

from sluice.api import commands
from sluice.capabilities.archive import rules, writer
from sluice.capabilities.archive.format import Run
from sluice.controller import status
from sluice.controller.environment import Environment
from sluice.controller.finalizer import Finalizer, has_finalizer
from sluice.controller.hooks import Commit, CommitHooks, FinalizerHooks, InputHooks, InstanceSnapshot
from sluice.controller.memory import MemoryBudget
from sluice.controller.recorder import Recorder
from sluice.controller.workqueue import WorkQueue, WorkQueues
from sluice.dialects.definitions import Definition
from sluice.engine import recording, storage
from sluice.engine.entries import CommandEntry
from sluice.engine.inputs import Input
from sluice.engine.state import Recording, State
from sluice.engine.views import FINISHED_PHASES
from sluice.kube import packs
from sluice.kube.api import INSTANCES, ApiError, persistently
from sluice.kube.cache import StaleError
from sluice.kube.objects import Key, Object, annotations_of, key_of
from sluice.kube.revisions import RevisionError, Revisions
from sluice.kube.stored_state import StateReader
from sluice.store.namespaces import NamespaceGoneError, Store
from sluice.store.objects import StoreUnavailableError
from sluice.values.limits import KIB
from sluice.values.times import SECOND, format_time, parse_time

CUT_OFF = Counter("sluice_archive_cut_off", "Deleted instances that went before their whole record was stored.")
DELAYED = Gauge("sluice_archive_delayed_runs", "Runs with a record to store, whose last write to the store failed.")

# Every commit carries the buffer, so it is stored at this size.
_BATCH = 6 * KIB
# A buffer of this size may be in packs, which is worth a commit of its own to end.
_HEAVY = 24 * KIB
_LONGEST_BACKOFF = 30
_DELETED_IN_REVIEW = "The run was deleted while the outcome of an attempt was unknown."


class _Batch(NamedTuple):
    """A buffer that the store has."""

    series: str
    first: int
    end: int
    size: int

    @classmethod
    def of(cls, record: Recording) -> "_Batch":
        return cls(record.series[-1].id, record.stored, record.count, record.size)

    def starts(self, record: Recording) -> bool:
        return (self.series, self.first) == (record.series[-1].id, record.stored) and self.end <= record.count


@dataclass
class _Progress:
    """What this process knows to be stored of one instance. After a restart it is simply stored again."""

    uid: str
    # The committed run that is to be stored next.
    due: Run | None = None
    # The commit that `due` is from, if it is the run's end.
    ended: InstanceSnapshot | None = None
    batch: _Batch | None = None
    # How many entries the run had when it was archived. A retry or a rejected command adds one, and so undoes that.
    archived: int | None = None
    failures: int = 0
    retry_at: int = 0


def _is_recorded(obj: Object) -> bool:
    return storage.is_recorded(obj["status"]["state"])


class Archiving(InputHooks, CommitHooks, FinalizerHooks):
    def __init__(
        self,
        *,
        states: StateReader,
        store: Store,
        instance_queue: WorkQueue,
        queues: WorkQueues,
        revisions: Revisions,
        finalizer: Finalizer,
        memory: MemoryBudget,
        recorder: Recorder,
        env: Environment,
    ) -> None:
        self._states = states
        self._store = store
        self._instance_queue = instance_queue
        self._revisions = revisions
        self._finalizer = finalizer
        self._memory = memory
        self._recorder = recorder
        self._env = env
        # A crowd ends all at once, and the store and etcd take its writes more cheaply side by side.
        self._queue = queues.add("archive", self._write, workers=64)
        self._progress: dict[Key, _Progress] = {}
        DELAYED.set_function(lambda: sum(bool(progress.failures) for progress in [*self._progress.values()]))

    def is_archived(self, obj: Object) -> bool:
        """Of a finished instance that has no finalizer."""
        if status.has_state(obj):
            return _is_recorded(obj)
        progress = self._known(obj)
        return progress is not None and progress.archived is not None

    def _known(self, obj: Object) -> _Progress | None:
        progress = self._progress.get(key_of(obj))
        return progress if progress and progress.uid == obj["metadata"]["uid"] else None

    def _stored_batch(self, obj: Object, record: Recording) -> _Batch | None:
        progress = self._known(obj)
        return progress.batch if progress and progress.batch and progress.batch.starts(record) else None

    async def revise(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> InstanceSnapshot:
        """Makes the changes to a record that are worth a commit."""
        record = snapshot.state.recording
        if record is None:
            state = snapshot.state.copy()
            rules.begin(snapshot.context.definition.program, state, self._env.nonce(), self._env.clock())
        elif record.series[-1].uid != snapshot.state.identity.uid:
            state = snapshot.state.copy()
            rules.fork(state, self._env.nonce())
        elif _is_in_the_way(snapshot, record) and (batch := self._stored_batch(snapshot.obj, record)):
            state = snapshot.state.copy()
            rules.drop_stored(state, batch.end, batch.size)
        else:
            return snapshot
        return replace(snapshot, state=state)

    async def before_commit(self, before: InstanceSnapshot, after: State) -> None:
        assert before.state.recording and after.recording
        # Not from the engine's input, since a leader that is handing over suspends every run for a moment.
        if before.state.suspended != after.suspended:
            kind = "suspend" if after.suspended else "resume"
            sender = annotations_of(before.obj).get(commands.SUSPEND_SENDER, "")
            recording.add(after, CommandEntry(at=self._env.clock(), kind=kind, sender=sender))
        commits_anyway = after.recording.count != before.state.recording.count
        if commits_anyway and (batch := self._stored_batch(before.obj, after.recording)):
            rules.drop_stored(after, batch.end, batch.size)

    async def committed(self, snapshot: InstanceSnapshot, commit: Commit | None) -> None:
        obj, state, record = snapshot.obj, snapshot.state, snapshot.state.recording
        assert record is not None
        if _is_deleted_in_review(snapshot) or _is_ready_to_archive(state):
            if self.needs_finalizer(snapshot):
                run = Run(obj, state, snapshot.context.definition.dump())
                if state.ending:
                    self._offer(run, ended=snapshot)
                else:
                    self._offer(_as_cancelled(run, _DELETED_IN_REVIEW, _last_change(snapshot)))
        elif self._stored_batch(obj, record):
            if _is_in_the_way(snapshot, record):
                self._instance_queue.add(key_of(obj))
        elif record.size >= _BATCH:
            self._offer(Run(obj, state))
        if record.blocked_since is not None and not record.full:
            self._instance_queue.add(key_of(obj))

    def needs_finalizer(self, snapshot: InstanceSnapshot) -> bool:
        progress, record = self._known(snapshot.obj), snapshot.state.recording
        is_over = snapshot.state.ending or _is_deleted_in_review(snapshot)
        return not (is_over and progress and record and progress.archived == record.count)

    def holds_from_start(self, definition: Definition) -> bool:
        return True

    async def finished(self, obj: Object) -> None:
        if not status.has_state(obj):
            if not self.is_archived(obj):
                self._offer(Run(obj))
        elif has_finalizer(obj):
            return
        elif _is_recorded(obj):
            self._progress.pop(key_of(obj), None)
        elif "deletionTimestamp" not in obj["metadata"]:
            # It ended while there was no store. With the finalizer on, it goes through a whole reconcile.
            await self._finalizer.hold(obj)
            self._instance_queue.add(key_of(obj))

    def forget(self, key: Key, uid: str) -> None:
        if key in self._progress and self._progress[key].uid == uid:
            del self._progress[key]

    def _offer(self, run: Run, ended: InstanceSnapshot | None = None) -> None:
        key = key_of(run.instance)
        progress = self._progress[key] = self._known(run.instance) or _Progress(run.instance["metadata"]["uid"])
        if (wait := progress.retry_at - self._env.clock()) > 0:
            # The run is not kept meanwhile, or an outage would fill the memory with states.
            self._instance_queue.add_after(key, wait / SECOND)
        elif progress.failures and progress.due is None and self._is_second_large_retry(key):
            self._back_off(key, progress)
        else:
            progress.due, progress.ended = run, ended
            self._memory.lend(key)
            self._queue.add(key)

    def _is_second_large_retry(self, key: Key) -> bool:
        """Large runs try again one at a time, or a store that hangs would keep the memory budget full of them."""
        others = (self._progress.get(other) for other in self._memory.lent() if other != key)
        return self._memory.is_large(key) and any(progress and progress.failures for progress in others)

    def _back_off(self, key: Key, progress: _Progress) -> None:
        progress.failures += 1
        seconds = min(2 ** (progress.failures - 1), _LONGEST_BACKOFF)
        progress.due, progress.ended, progress.retry_at = None, None, self._env.clock() + seconds * SECOND
        self._instance_queue.add_after(key, seconds)

    async def _write(self, key: Key) -> None:
        try:
            await self._write_due(key)
        finally:
            if not self._queue.has_news(key):
                self._memory.take_back(key)

    async def _write_due(self, key: Key) -> None:
        progress = self._progress.get(key)
        if progress is None or progress.due is None:
            return
        run = progress.due
        try:
            wake = await self._store_due(progress, run)
        except (StoreUnavailableError, NamespaceGoneError) as error:
            if not progress.failures:
                message = f"Its record waits for the object store: {error}"
                self._recorder.note(INSTANCES, run.instance, "ArchiveDelayed", message, warning=True, routine=True)
            self._back_off(key, progress)
            return
        progress.failures = 0
        if progress.due is run:
            ended, progress.due, progress.ended = progress.ended, None, None
            if ended:
                await self._release(ended)
        if wake or progress.due:
            self._instance_queue.add(key)

    async def _release(self, ended: InstanceSnapshot) -> None:
        """Removes the finalizer here, so that the next reconcile need not decode the state to do it."""
        # A reconcile that is under way, or has failed, may yet find that something else is owed.
        if self._instance_queue.is_idle(key_of(ended.obj)):
            with contextlib.suppress(StaleError, ApiError):
                await self._finalizer.release_if_done(ended)

    async def _store_due(self, progress: _Progress, run: Run) -> bool:
        """Returns whether the instance has something to do next."""
        store = await self._store.namespace(key_of(run.instance)[0], instance_uid=progress.uid)
        state = run.state
        if state is None or run.cut_off or _is_ready_to_archive(state):
            if progress.archived != run.count:
                await writer.write_run(store, run, self._env.offload)
                progress.archived = run.count
            return True
        assert state.recording is not None
        if not (progress.batch and progress.batch.starts(state.recording)):
            await writer.write_batch(store, state, self._env.offload)
            progress.batch = _Batch.of(state.recording)
        return state.recording.size >= _HEAVY or state.recording.full

    async def abandoned(self, obj: Object) -> None:
        """Stores what there is of a deleted instance, and raises the alert unless that is all of it."""
        if not status.has_state(obj):
            return
        whole = False
        try:
            run = await self._last_known(obj)
            progress = self._known(obj)
            # Without its state, an instance that was archived can only be told by its phase.
            unchanged = progress and (progress.archived == run.count if run.state else progress.archived is not None)
            if unchanged and (run.state or obj["status"]["phase"] in FINISHED_PHASES):
                whole = True
            else:
                await self._store_until_cancelled(run)
                whole = not run.cut_off
        except NamespaceGoneError:
            whole = True
        finally:
            if not whole:
                CUT_OFF.inc()
                message = "The instance was deleted before its whole record was in the object store"
                self._recorder.note(INSTANCES, obj, "RecordCutOff", message, warning=True)

    async def _store_until_cancelled(self, run: Run) -> None:
        """The finalizer limits how long this goes on."""
        while True:
            try:
                store = await self._store.namespace(
                    key_of(run.instance)[0], instance_uid=run.instance["metadata"]["uid"]
                )
                return await writer.write_run(store, run, self._env.offload)
            except StoreUnavailableError:
                await asyncio.sleep(2)

    async def _last_known(self, obj: Object) -> Run:
        now, definition, state = self._env.clock(), None, None
        try:
            definition = await persistently(lambda: self._revisions.load(key_of(obj)[0], obj["status"]["revision"]))
            state, _ = await persistently(lambda: self._states.load(obj))
        except (packs.MissingPackError, RevisionError, *storage.UNREADABLE) as error:
            cut_off = f"The run was deleted, and only its status could be archived: {error}."
        else:
            cut_off = "" if state.ending else "The run was deleted before its cancellation was committed."
            if state.recording is None:
                rules.begin(definition.program, state, self._env.nonce(), now)
        return _as_cancelled(Run(obj, state, definition.dump() if definition else None), cut_off, now)


def _as_cancelled(run: Run, why: str, now: int) -> Run:
    """A deleted run, which counts as cancelled if it had not ended."""
    obj, state = run.instance, run.state and run.state.copy()
    if state and not state.ending:
        state.ending, state.ended = "cancelled", now
    if obj["status"]["phase"] not in FINISHED_PHASES:
        ended = status.bare(obj, "Cancelled", "Cancelled", "Cancelled: the instance was deleted", now)
        obj = {**obj, "status": {**obj["status"], **ended, "completedAt": format_time(now)}}
    return Run(obj, state, run.definition, why)


def _is_deleted_in_review(snapshot: InstanceSnapshot) -> bool:
    """Its cancellation waits only for a person, so nothing more will be recorded."""
    state = snapshot.state
    stopped = state.root is not None and state.root.failure is not None and not state.ending
    in_doubt = any(frame.work and frame.work.unknown_attempts for frame in state.frames())
    in_review = in_doubt and all(call.outcome_unknown for call in snapshot.calls)
    return "deletionTimestamp" in snapshot.obj["metadata"] and stopped and in_review


def _last_change(snapshot: InstanceSnapshot) -> int:
    """When a run that was deleted in review stopped. The head with the latest end counts, so the present time would
    let a process with a stale state overrule the real end that a late result has brought."""
    reviews = [frame.wait.since for frame in snapshot.state.frames() if frame.wait]
    return max([parse_time(snapshot.obj["metadata"]["deletionTimestamp"]), *reviews])


def _is_ready_to_archive(state: State) -> bool:
    """A heavy buffer is stored as a batch first, so that neither the head nor the finished instance holds it."""
    record = state.recording
    return bool(state.ending and record and record.size < _HEAVY)


def _is_in_the_way(snapshot: InstanceSnapshot, record: Recording) -> bool:
    """Whether stored entries should leave the buffer at once. A call under way will bring a commit anyway."""
    return record.full or (record.size >= _HEAVY and (bool(snapshot.state.ending) or not snapshot.calls))


class NoArchive(InputHooks):
    """Ends the record of a run whose installation has lost its store, which would otherwise wait for ever."""

    async def revise(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> InstanceSnapshot:
        if snapshot.state.recording is None:
            return snapshot
        state = snapshot.state.copy()
        state.recording = None
        return replace(snapshot, state=state)
