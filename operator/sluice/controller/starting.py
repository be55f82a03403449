"""An instance's first state: which revision it pins, and what it is given."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from sluice.api import names
from sluice.api.instance import InstanceSpec
from sluice.controller import spawning
from sluice.controller.definitions import DefinitionReconciler
from sluice.controller.hooks import BlockedError, InstanceSnapshot
from sluice.engine import artifacts
from sluice.engine.advance import start
from sluice.engine.caching import NO_CACHE
from sluice.engine.frames import Artifact
from sluice.engine.signals import offers
from sluice.kube import packs
from sluice.kube.api import DEFINITIONS, Api
from sluice.kube.identity import identify
from sluice.kube.objects import Object, annotations_of, key_of
from sluice.kube.revisions import Revisions
from sluice.runtime.executor import InstanceContext
from sluice.values.levels import UNMARKED, Sensitivity, highest
from sluice.values.times import Clock
from sluice.worker.sharing import SharedRequests

# A definition that appears wakes its instances, so this is only a fallback.
_RECHECK = 60


@dataclass(kw_only=True)
class Starter:
    api: Api
    revisions: Revisions
    publisher: DefinitionReconciler
    clock: Clock
    _reads: SharedRequests[Object | None] = field(default_factory=SharedRequests, init=False)

    async def first_snapshot(self, obj: Object) -> InstanceSnapshot:
        """Raises BlockedError while something is missing."""
        try:
            spec = InstanceSpec.model_validate(obj["spec"])
        except ValueError as error:
            raise BlockedError("Invalid", f"The spec is not valid: {error}", 3600) from None
        revision = await self._revision(obj, spec)
        definition = await self.revisions.load(key_of(obj)[0], revision)
        input, handed, given = await self._input(obj, spec)
        identity = identify(obj)
        sensitivity = handed.join(Sensitivity(highest(spec.classification, definition.spec.classification)))
        state = start(definition.program, identity, input, self.clock(), revision=revision, sensitivity=sensitivity)
        artifacts.give(state, given)
        if spec.no_cache:
            NO_CACHE.set(state, True)
        for id in annotations_of(obj).get(names.STARTED_BY, "").split():
            offers.remember(state, id)
        return InstanceSnapshot(obj, InstanceContext(identity, definition, spec.definition, revision), state, [])

    async def _revision(self, obj: Object, spec: InstanceSpec) -> str:
        namespace, name = key_of(obj)[0], spec.definition
        if pinned := annotations_of(obj).get(names.REVISION):
            return pinned
        # Read live: when a definition and an instance are applied together, the instance's event can come first.
        definition = await self._reads.join((namespace, name), lambda: self.api.get(DEFINITIONS, namespace, name))
        if definition is None or definition["metadata"].get("deletionTimestamp"):
            raise BlockedError("DefinitionNotFound", f'Waiting for the WorkflowDefinition "{name}"', _RECHECK)
        try:
            current = (await self.publisher.publish(definition)).revision
        except BlockedError as error:
            if not spec.version:
                raise BlockedError(
                    "DefinitionNotReady", f'The definition "{name}" is not ready: {error}', _RECHECK
                ) from None
            current = ""
        if not spec.version:
            return current
        if found := await self.revisions.find(namespace, name, spec.version, current):
            return found
        raise BlockedError("VersionNotFound", f'Waiting for version "{spec.version}" of "{name}"', _RECHECK)

    async def _input(self, obj: Object, spec: InstanceSpec) -> tuple[Any, Sensitivity, list[Artifact]]:
        """A parent hands over a large or classified input in a pack."""
        if annotations_of(obj).get(names.RESTORED) == names.INPUT_LOST:
            raise BlockedError("InputLost", "It was restored without its input; restore its status, or delete it", 3600)
        if (reference := annotations_of(obj).get(names.INPUT_PACK)) is None:
            return spec.given_input(), UNMARKED, []
        holder, pack, chunks = reference.split(" ")
        # An exit handler owns its pack, which is therefore written just after the handler is created.
        for patience in (0.1, 0.3, 1, None):
            try:
                data = await packs.read(self.api, key_of(obj)[0], holder, pack, int(chunks))
                break
            except packs.MissingPackError:
                if patience is None:
                    raise
                await asyncio.sleep(patience)
        return spawning.unpack(data)
