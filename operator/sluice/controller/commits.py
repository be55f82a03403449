"""The conditional write on which the promise rests, and what this process remembers of an instance between writes."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sluice.controller import status
from sluice.controller.environment import Environment
from sluice.controller.hooks import InstanceSnapshot
from sluice.controller.slicing import is_light
from sluice.controller.workqueue import WorkQueue
from sluice.engine import storage
from sluice.engine.effects import Call, outstanding
from sluice.engine.inputs import Input
from sluice.engine.state import State
from sluice.kube import packs
from sluice.kube.api import Api, ApiError
from sluice.kube.cache import Cache, StaleError
from sluice.kube.objects import Object, key_of, version_of
from sluice.kube.revisions import Revisions
from sluice.kube.spill import Spill
from sluice.kube.stored_state import StateReader
from sluice.runtime.dispatcher import Dispatcher
from sluice.runtime.executor import InstanceContext


@dataclass(frozen=True)
class Write:
    # The resourceVersion on which the write is conditional.
    base: int
    intended: InstanceSnapshot
    saved: storage.Saved
    # The inputs that the state has taken, and the ids of the calls that it commits.
    inputs: list[Input]
    fresh: frozenset[str]


@dataclass
class ReconcileCache:
    """What this process keeps of a busy instance between reconciles."""

    uid: str
    dispatcher: Dispatcher
    # The last state that was read or written, kept only while the instance is busy.
    state: State | None = None
    saved: storage.Saved | None = None
    # The calls that this state awaits, if they have been worked out.
    calls: list[Call] | None = None
    # Writes that got no answer. Any of them may have happened, or may yet.
    unconfirmed_writes: list[Write] = field(default_factory=list)
    # There may be packs that no state cites.
    has_orphan_packs: bool = False
    # The text of the state that is being written.
    writing: str | None = None

    @property
    def busy(self) -> bool:
        return bool(self.dispatcher or self.unconfirmed_writes)

    def drop_state(self) -> None:
        self.state = self.saved = self.calls = None

    def size_of(self, obj: Object) -> int:
        """About the size of the instance's committed state as JSON, without decoding it."""
        if not status.has_state(obj):
            return 0
        text = obj["status"]["state"]
        return self.saved.size if self.saved and self.saved.text == text else storage.stated_size(text)

    @property
    def small(self) -> bool:
        """Whether the whole state fits in status."""
        return not (self.saved and (self.saved.packs or self.saved.spilled))


@dataclass(kw_only=True)
class Commits:
    api: Api
    states: StateReader
    instances: Cache
    revisions: Revisions
    queue: WorkQueue
    env: Environment
    deflate_state: bool
    # Told once of each commit of this process, even of one that got no answer and was found later.
    on_landed: list[Callable[[InstanceSnapshot], None]] = field(default_factory=list)
    # Set where there is an object store.
    spill: Spill | None = None

    async def read(self, obj: Object, cache: ReconcileCache) -> InstanceSnapshot:
        """The committed state of an instance that has one."""
        if cache.state is None or cache.saved is None or cache.saved.text != obj["status"]["state"]:
            try:
                async with self._aside_if(bool(storage.spilled_packs(obj["status"]["state"])), obj):
                    (cache.state, cache.saved), cache.calls = await self.states.load(obj), None
            except packs.MissingPackError:
                await self.confirm(obj)
                raise
            cache.has_orphan_packs |= not cache.small
        state, calls = cache.state, cache.calls
        definition = await self.revisions.load(key_of(obj)[0], state.revision)
        context = InstanceContext(state.identity, definition, obj["spec"]["definition"], state.revision)
        return InstanceSnapshot(obj, context, state, outstanding(definition.program, state) if calls is None else calls)

    def _aside_if(self, asks_store: bool, obj: Object) -> contextlib.AbstractAsyncContextManager[None]:
        """A store that hangs must not hold the workers that instances with no need of it would use."""
        return self.queue.aside(key_of(obj)) if asks_store else contextlib.nullcontext()

    def must_inflate(self, cache: ReconcileCache) -> bool:
        """Whether the committed state is in a format that has since been switched off."""
        return not self.deflate_state and bool(cache.saved and cache.saved.deflated)

    async def confirm(self, obj: Object) -> None:
        """Raises StaleError if the instance has changed or gone, which would explain a missing pack."""
        live = await self.instances.refresh(key_of(obj))
        if live is None or version_of(live) != version_of(obj):
            raise StaleError from None

    async def clarify(self, obj: Object, cache: ReconcileCache) -> Object:
        """Finds out whether a write that got no answer happened. If it did, this process performs its effects."""
        live = await self.instances.refresh(key_of(obj))
        if live is None or live["metadata"]["uid"] != cache.uid:
            raise StaleError
        for write in cache.unconfirmed_writes:
            if write.saved.text == live.get("status", {}).get("state"):
                self._landed(live, cache, write)
        cache.unconfirmed_writes = [write for write in cache.unconfirmed_writes if write.base == version_of(live)]
        return live

    async def write(
        self,
        intended: InstanceSnapshot,
        cache: ReconcileCache,
        inputs: list[Input],
        fresh: frozenset[str],
        wake_at: int | None,
    ) -> InstanceSnapshot:
        """Commits the intended state, and only then starts its effects."""
        obj, state, previous = intended.obj, intended.state, cache.saved
        mark = self.env.nonce()
        # A run at rest stays in a format that an earlier release can take over after a rollback.
        deflate = self.deflate_state and bool(intended.calls)

        def prepare() -> tuple[storage.Saved, Object]:
            saved = storage.save(state, mark, previous, base=version_of(obj) if self.spill else None, deflate=deflate)
            return saved, status.render(obj, intended.context.definition, state, saved.text, wake_at, self.env.clock())

        saved, rendered = prepare() if cache.small and is_light(state) else await self.env.offload(prepare)
        write = Write(version_of(obj), intended, saved, inputs, fresh)
        has_orphan_packs, cache.has_orphan_packs = cache.has_orphan_packs, cache.has_orphan_packs or bool(saved.chunks)
        if self.spill and mark in saved.spilled:
            async with self.queue.aside(key_of(obj)):
                await self.spill.write(obj, mark, write.base, b"".join(saved.chunks))
        else:
            await packs.write(self.api, state.identity, mark, saved.chunks, write.base)
        cache.unconfirmed_writes.append(write)
        cache.writing = saved.text
        try:
            written = await self.instances.update_status(obj, rendered)
        except (StaleError, ApiError) as error:
            if not (isinstance(error, ApiError) and error.transient):
                cache.unconfirmed_writes.pop()
            raise
        finally:
            cache.writing = None
        if (cached := self.instances.get(key_of(obj))) and version_of(cached) > version_of(written):
            self.queue.add(key_of(obj))
        cache.unconfirmed_writes, cache.has_orphan_packs = [], has_orphan_packs
        committed = self._landed(written, cache, write)
        await self._drop_packs(committed, cache, previous)
        return committed

    def _landed(self, obj: Object, cache: ReconcileCache, write: Write) -> InstanceSnapshot:
        snapshot = write.intended.on(obj)
        cache.state, cache.calls = snapshot.state, snapshot.calls
        cache.saved = replace(write.saved, chunks=()) if write.saved.chunks else write.saved
        cache.dispatcher.acknowledge(write.inputs)
        dispatch(snapshot, cache, write.fresh)
        for landed in self.on_landed:
            landed(snapshot)
        return snapshot

    async def _drop_packs(
        self, snapshot: InstanceSnapshot, cache: ReconcileCache, previous: storage.Saved | None
    ) -> None:
        assert cache.saved is not None
        cited, has_orphan_packs, cache.has_orphan_packs = cache.saved.packs, cache.has_orphan_packs, True
        with contextlib.suppress(ApiError):
            if has_orphan_packs:
                await packs.sweep(self.api, snapshot.obj, cited)
            elif previous:
                await packs.delete(
                    self.api, snapshot.state.identity, {k: n for k, n in previous.packs.items() if k not in cited}
                )
            spilled, before = cache.saved.spilled, previous.spilled if previous else {}
            dropped = {pack: base for pack, base in before.items() if pack not in spilled}
            if self.spill and (dropped or (has_orphan_packs and spilled)):
                async with self.queue.aside(key_of(snapshot.obj)):
                    await self.spill.delete(snapshot.obj, dropped)
                    if has_orphan_packs:
                        await self.spill.sweep(snapshot.obj)
            cache.has_orphan_packs = False


def dispatch(snapshot: InstanceSnapshot, cache: ReconcileCache, fresh: frozenset[str] = frozenset()) -> None:
    """Starts or adopts the committed calls, unless the whole instance is held for review."""
    cache.dispatcher.sync(snapshot.context, [] if snapshot.state.hold else snapshot.calls, fresh)
