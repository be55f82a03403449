"""The newest known version of each object of one resource. It can lag, and hold an object that is gone."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from sluice.api import names
from sluice.kube.api import Api, ApiError, Resource
from sluice.kube.cache_entries import Entry
from sluice.kube.objects import Key, Object, key_of, label_of, version_of

# A listener is called with the object, and whether it is gone.
Listener = Callable[[Object, bool], None]
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class StaleError(Exception):
    """The object has changed or gone since it was read, and nothing was written. A work queue starts over."""


class Cache:
    def __init__(
        self,
        api: Api,
        resource: Resource,
        *,
        selector: str = "",
        group_label: str = "",
        shard: str | None = None,
        unpacked: int | None = None,
    ) -> None:
        """`selector` is for the watch. Objects are grouped by namespace and by the value of `group_label`.

        `unpacked` is for instances: all but that many, which changed last, are kept packed.
        """
        self._api = api
        self.resource = resource
        self.selector = selector
        # If set, an object of another shard counts as gone.
        self.shard = shard
        self.subscribers: list[Listener] = []
        self._group_label = group_label
        self._entries: dict[Key, Entry] = {}
        self._most_unpacked = unpacked
        # Oldest first.
        self._unpacked: OrderedDict[Key, Entry] = OrderedDict()
        self._groups: dict[Key, dict[Key, None]] = {}
        self._listeners: dict[Key, list[Listener]] = {}

    def get(self, key: Key) -> Object | None:
        entry = self._entries.get(key)
        return entry.whole() if entry else None

    def all(self) -> list[Object]:
        """For instances use `outlines`, since this would unpack them all at once."""
        return [entry.whole() for entry in self._entries.values()]

    def group(self, group: Key) -> list[Object]:
        return [self._entries[key].whole() for key in self._groups.get(group, ())]

    def outline(self, key: Key) -> Object | None:
        entry = self._entries.get(key)
        return entry.outline() if entry else None

    def outlines(self, namespace: str | None = None) -> Iterator[Object]:
        """Of the instances that there are now, one at a time."""
        keys = self._entries if namespace is None else self._groups.get((namespace, ""), ())
        return map(Entry.outline, [self._entries[key] for key in keys])

    def _group_of(self, obj: Object) -> Key:
        return key_of(obj)[0], label_of(obj, self._group_label)

    def _foreign(self, obj: Object) -> bool:
        return self.shard is not None and label_of(obj, names.SHARD) != self.shard

    def observe(self, obj: Object, *, gone: bool = False) -> None:
        """Takes a watch event. One that is older than what is known changes nothing."""
        known = self._entries.get(key_of(obj))
        if self._foreign(obj):
            if known is None or known.version > version_of(obj):
                return
            gone = True
        if gone:
            if known and known.uid != obj["metadata"]["uid"] and known.version > version_of(obj):
                return
            self.forget(key_of(obj))
        elif known and known.version >= version_of(obj):
            return
        else:
            self._store(obj)
        self._tell(obj, gone)

    def wrote(self, obj: Object) -> None:
        """Takes the reply to a write, so that nothing acts on an older version. The writer needs no notice."""
        known = self._entries.get(key_of(obj))
        if known and known.version < version_of(obj):
            self._store(obj)
            self._tell(obj, False, subscribers=False)

    async def update_status(self, obj: Object, status: Object) -> Object:
        """Writes the status, if the object is still at the version that was read. Raises StaleError if not."""
        return await self._write(obj, self._api.replace_status(self.resource, obj, status))

    async def patch(self, obj: Object, patch: Object | list[Object]) -> Object:
        """Raises StaleError if the object is gone, or if a condition in the patch does not hold."""
        request = self._api.patch(self.resource, *key_of(obj), patch)
        return await self._write(obj, request, has_tests=isinstance(patch, list))

    async def _write(self, obj: Object, request: Awaitable[Object], *, has_tests: bool = False) -> Object:
        try:
            written = await request
        except ApiError as error:
            # The API server answers 422 to a JSON patch whose test fails.
            if not (error.stale or (has_tests and error.status == 422)):
                raise
            await self.refresh(key_of(obj))
            raise StaleError from None
        self.wrote(written)
        return written

    async def refresh(self, key: Key) -> Object | None:
        """Reads the object live. That also corrects a version from before etcd was restored, which can be higher."""
        before = self._entries.get(key)
        obj = await self._api.get(self.resource, *key)
        if self._entries.get(key) is before and before and (obj is None or version_of(obj) < before.version):
            self.observe(before.whole(), gone=True) if obj is None else self.forget(key)
        if obj and (before is None or key in self._entries or version_of(obj) < before.version):
            self.observe(obj)
        return self.get(key)

    async def resync(self, wanted: Callable[[Object], bool]) -> None:
        """Compares the cache with a fresh list, since a watch that lists again reports no deletions."""
        live: dict[Key, int] = {}

        def note(obj: Object) -> None:
            if wanted(obj) and not self._foreign(obj):
                live[key_of(obj)] = version_of(obj)

        labels = dict(term.split("=", 1) for term in self.selector.split(",") if "=" in term)
        await self._api.list(self.resource, None, labels, metadata_only=True, keep=note)
        for key in sorted(live.keys() | self._entries.keys()):
            known = self._entries.get(key)
            if known is None or known.version != live.get(key):
                await self.refresh(key)

    def forget(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self._unpacked.pop(key, None)
            members = self._groups[entry.group]
            del members[key]
            if not members:
                del self._groups[entry.group]

    def _store(self, obj: Object) -> None:
        metadata = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
        if _LAST_APPLIED in metadata.get("annotations", ()):
            metadata["annotations"] = {k: v for k, v in metadata["annotations"].items() if k != _LAST_APPLIED}
        self.forget(key := key_of(obj))
        entry = Entry(metadata["uid"], version_of(obj), self._group_of(obj), {**obj, "metadata": metadata})
        self._entries[key] = entry
        self._groups.setdefault(entry.group, {})[key] = None
        if self._most_unpacked is not None:
            self._unpacked[key] = entry
            if len(self._unpacked) > self._most_unpacked:
                self._unpacked.popitem(last=False)[1].pack()

    def _tell(self, obj: Object, gone: bool, *, subscribers: bool = True) -> None:
        listeners = [*self._listeners.get(key_of(obj), ()), *self._listeners.get(self._group_of(obj), ())]
        for listener in (*listeners, *(self.subscribers if subscribers else ())):
            listener(obj, gone)

    def announce(self, obj: Object) -> None:
        """Tells the subscribers of a write's reply that holds someone else's change too."""
        for subscriber in self.subscribers:
            subscriber(obj, False)

    def followed(self, key: Key) -> bool:
        return key in self._listeners

    @contextmanager
    def listen(self, key: Key, listener: Listener) -> Iterator[None]:
        """Hears of each change to the object with this key, or to the members of this group."""
        self._listeners.setdefault(key, []).append(listener)
        try:
            yield
        finally:
            self._listeners[key].remove(listener)
            if not self._listeners[key]:
                del self._listeners[key]
