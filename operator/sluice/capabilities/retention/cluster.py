"""Deletes finished instances by age and by count. Their Jobs, Secrets and children go with them, being owned."""

from collections.abc import Awaitable, Callable, Iterable
from itertools import compress

from sluice.api.retention import Retention
from sluice.capabilities.retention import deletion_blockers
from sluice.capabilities.retention.policy import Defaults, Expiry, covers_all, is_managed, judge
from sluice.capabilities.retention.revisions import RevisionSweep
from sluice.controller.hooks import BackgroundHooks, CommitHooks
from sluice.controller.workqueue import WorkQueues
from sluice.kube.api import DEFINITIONS, INSTANCES, Api, ApiError
from sluice.kube.cache import Cache
from sluice.kube.objects import Key, Object, key_of, version_of
from sluice.kube.stored_state import StateReader
from sluice.values.times import SECOND, Clock

# Seconds: for gathering many ends into one look, and the first and longest wait for an instance that must stay.
_BATCH = 1
_FIRST_WAIT, _LONGEST_WAIT = 2, 300


class InstanceRetention(CommitHooks, BackgroundHooks):
    def __init__(
        self,
        *,
        api: Api,
        states: StateReader,
        instances: Cache,
        definitions: Cache,
        queues: WorkQueues,
        clock: Clock,
        sweep: RevisionSweep,
        defaults: Defaults,
        is_archived: deletion_blockers.IsArchived,
    ) -> None:
        self._is_archived = is_archived
        self._api = api
        self._states = states
        self._instances = instances
        self._definitions = definitions
        self._clock = clock
        self._defaults = defaults
        self._sweep = sweep
        self._queue = queues.add("retention", self._reconcile, workers=4)
        # Each definition's finished instances, by name, and whether Sluice manages them. The others can be very many.
        self._finished: dict[Key, dict[str, bool]] = {}
        # When to look again at an instance that had to stay, and how long the last wait was.
        self._blocked: dict[Key, tuple[int, int]] = {}
        self._definitions.subscribers.append(self._on_definition)
        self._instances.subscribers.append(self._on_instance)

    def background_tasks(self) -> Iterable[Callable[[], Awaitable[None]]]:
        return [self._sweep.survey]

    def _on_definition(self, obj: Object, gone: bool) -> None:
        if key_of(obj) in self._finished:
            self._queue.add_after(key_of(obj), _BATCH)
        if gone or obj["metadata"]["generation"] > 1:
            self._sweep.consider(*key_of(obj))

    def _on_instance(self, obj: Object, gone: bool) -> None:
        if gone:
            namespace, name = key_of(obj)
            key = (namespace, obj["spec"]["definition"])
            self._blocked.pop((namespace, name), None)
            self._finished.get(key, {}).pop(name, None)
            if not self._finished.get(key):
                self._finished.pop(key, None)
            self._sweep.consider(*key)

    async def finished(self, obj: Object) -> None:
        namespace, name = key_of(obj)
        key = (namespace, obj["spec"]["definition"])
        if self._instances.get((namespace, name)):
            self._finished.setdefault(key, {})[name] = is_managed(obj)
            self._blocked.pop((namespace, name), None)
            self._queue.add_after(key, _BATCH)

    def _judge(self, key: Key, definition: Object | None) -> Expiry:
        own = Retention.model_validate((definition or {}).get("spec", {}).get("retention", {}))
        finished = self._finished.get(key, {})
        covered = finished if covers_all(own, self._defaults) else compress(finished, finished.values())
        found = (self._instances.outline((key[0], name)) for name in covered)
        instances = (instance for instance in found if instance and instance["spec"]["definition"] == key[1])
        return judge(instances, own, self._defaults, self._clock())

    async def _reconcile(self, key: Key) -> None:
        expiry = self._judge(key, self._definitions.get(key))
        if expiry.expired:
            # The definition is read live, since the cache may not yet hold a definition that keeps more.
            expiry = self._judge(key, await self._api.get(DEFINITIONS, *key))
        times = [expiry.wake_at, *[await self._delete(instance) for instance in expiry.expired]]
        if (wake_at := min(filter(None, times), default=None)) is not None:
            self._queue.add_after(key, (wake_at - self._clock()) / SECOND)

    async def _delete(self, judged: Object) -> int | None:
        """Takes an outline. Returns when to try again, if the instance has to stay for now."""
        key = key_of(judged)
        if (instance := self._instances.get(key)) is None:
            return None
        if version_of(instance) != version_of(judged):
            return self._clock() + _BATCH * SECOND
        again, waited = self._blocked.get(key, (0, 0))
        if again > self._clock():
            return again
        # The instance may have been retried since it was judged, so only that version is deleted.
        preconditions = {name: instance["metadata"][name] for name in ("uid", "resourceVersion")}
        try:
            if await deletion_blockers.may_delete(self._api, self._states, instance, self._is_archived):
                options = {"propagationPolicy": "Background", "preconditions": preconditions}
                await self._api.request("DELETE", INSTANCES.path(*key), options)
                return None
        except ApiError as error:
            if not error.stale:
                raise
            if await self._instances.refresh(key) is None:
                return None
        wait = min(max(waited * 2, _FIRST_WAIT), _LONGEST_WAIT)
        self._blocked[key] = (self._clock() + wait * SECOND, wait)
        return self._blocked[key][0]
