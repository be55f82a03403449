"""Sweeps the revisions that nothing needs.

An instance pins a revision a moment after reading it from its definition, so one is deleted only when two looks, a
grace period apart, both find it unneeded.
"""

import asyncio
import math
from collections.abc import Iterable

from sluice.api import names
from sluice.controller.definitions import DefinitionReconciler
from sluice.controller.environment import Role
from sluice.controller.settings import Settings
from sluice.controller.workqueue import WorkQueues
from sluice.kube.api import DEFINITIONS, INSTANCES, REVISIONS, Api
from sluice.kube.cache import Cache
from sluice.kube.cache_entries import outline
from sluice.kube.objects import Key, Object, annotations_of, key_of, label_of, version_of
from sluice.kube.revisions import FROZEN, VERSION, RevisionError, Revisions, names_for
from sluice.values.times import SECOND, Clock

# Seconds between looks at every revision, which find those whose definition went while no operator ran.
_SURVEY = 600


def unneeded(
    label: str, revisions: list[Object], definition: Object | None, instances: Iterable[Object]
) -> list[Object]:
    """Of the revisions with this label, those that nothing needs. Give all the namespace's instances, since one that
    was healed runs a revision with another label."""
    needed = set()
    if definition:
        needed |= {*names_for(definition), definition.get("status", {}).get("revision")}
        needed |= {key_of(revision)[1] for revision in revisions if FROZEN in annotations_of(revision)}
    for instance in instances:
        status = instance.get("status", {})
        needed |= {status.get("revision"), annotations_of(instance).get(names.REVISION)}
        # A pending instance that names a version may still pin any revision.
        choosing = "version" in instance["spec"] and status.get("phase", "Pending") == "Pending"
        if choosing and names.label(instance["spec"]["definition"]) == label:
            return []
    return [revision for revision in revisions if key_of(revision)[1] not in needed]


class RevisionSweep:
    """The keys of its work queue are a namespace and the label of one definition's revisions."""

    def __init__(
        self,
        *,
        api: Api,
        instances: Cache,
        definitions: Cache,
        queues: WorkQueues,
        revisions: Revisions,
        publisher: DefinitionReconciler,
        role: Role,
        settings: Settings,
        clock: Clock,
        grace_seconds: int,
    ) -> None:
        self._api = api
        self._instances = instances
        self._definitions = definitions
        self._revisions = revisions
        self._publisher = publisher
        self._role = role
        self._settings = settings
        self._clock = clock
        self._grace = grace_seconds
        self._queue = queues.add("revisions", self._reconcile, workers=2)
        self._idle_since: dict[Key, dict[str, float]] = {}

    def consider(self, namespace: str, definition: str) -> None:
        if self._role.leading:
            self._queue.add_after((namespace, names.label(definition)), self._grace)

    async def survey(self) -> None:
        while True:
            await asyncio.sleep(min(self._grace, _SURVEY))
            for revision in await self._api.list(REVISIONS, None, names.MANAGED, metadata_only=True):
                namespace, name = key_of(revision)
                label = label_of(revision, names.DEFINITION)
                current = (self._definitions.get((namespace, label)) or {}).get("status", {}).get("revision")
                if label and name != current and self._settings.watches(namespace):
                    self._queue.add((namespace, label))
            await asyncio.sleep(_SURVEY)

    async def _reconcile(self, key: Key) -> None:
        namespace, label = key
        now = self._clock()
        labels = {**names.MANAGED, names.DEFINITION: label}
        revisions = await self._api.list(REVISIONS, namespace, labels, metadata_only=True)
        definitions, instances = self._definitions.group((namespace, "")), self._instances.outlines(namespace)
        idle = [key_of(revision)[1] for revision in await self._unneeded(key, revisions, definitions, instances)]
        before = self._idle_since.pop(key, {})
        since = {name: before.get(name, now) for name in idle}
        ripe = {name for name in idle if since[name] + self._grace * SECOND <= now}
        # A ripe one is deleted now, or turns out to be needed and is left to the next survey.
        since |= dict.fromkeys(ripe, math.inf)
        if any(time < math.inf for time in since.values()):
            self._idle_since[key] = since
            self._queue.add_after(key, self._grace)
        if ripe:
            await self._delete_confirmed(key, revisions, ripe)

    async def _delete_confirmed(self, key: Key, revisions: list[Object], ripe: set[str]) -> None:
        """The caches can be behind, and do not hold what another installation serves."""
        definitions = await self._api.list(DEFINITIONS, key[0])

        async def found(instances: list[Object]) -> list[Object]:
            return [
                one for one in await self._unneeded(key, revisions, definitions, instances) if key_of(one)[1] in ripe
            ]

        # The instances can be very many, and another installation's definition usually accounts for its revision.
        if await found([]):
            for revision in await found(await self._api.list(INSTANCES, key[0], keep=outline)):
                await self._delete(key, revision)

    async def _delete(self, key: Key, revision: Object) -> None:
        try:
            await self._api.delete(REVISIONS, *key_of(revision), uid=revision["metadata"]["uid"])
        finally:
            # The definition may have gone back to this content just now, and been found published.
            for definition in self._definitions.group((key[0], "")):
                if names.label(key_of(definition)[1]) == key[1]:
                    self._publisher.unpublish(key_of(definition))

    async def _unneeded(
        self, key: Key, revisions: list[Object], definitions: list[Object], instances: Iterable[Object]
    ) -> list[Object]:
        label = key[1]
        definition = next((obj for obj in definitions if names.label(key_of(obj)[1]) == label), None)
        found = unneeded(label, revisions, definition, instances)
        if definition is None:
            return found
        # A parent can name any version of its child, so the newest revision of each stays while there is a parent.
        newest = {annotations_of(revision).get(VERSION): revision for revision in sorted(revisions, key=version_of)}
        current = definition.get("status", {}).get("version")
        versions = [revision for version, revision in newest.items() if version and version != current]
        if any(revision in versions for revision in found) and await self._has_parent(definition):
            return [revision for revision in found if revision not in versions]
        return found

    async def _has_parent(self, definition: Object) -> bool:
        namespace, name = key_of(definition)
        known_as = {name, definition.get("status", {}).get("workflowName")}
        for revision in await self._api.list(REVISIONS, namespace, names.MANAGED, metadata_only=True):
            try:
                if (await self._revisions.load(*key_of(revision))).program.needs.children & known_as:
                    return True
            except RevisionError:
                return True
        return False
