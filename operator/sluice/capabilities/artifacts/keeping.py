"""Tells the store's sweeper which artifacts are still cited, and which nothing ever came to cite."""

import re
from collections.abc import Awaitable, Callable, Iterable

from sluice.api import names
from sluice.engine import artifacts
from sluice.engine.state import State
from sluice.engine.storage import UNREADABLE
from sluice.engine.views import FINISHED_PHASES
from sluice.kube import packs
from sluice.kube.api import INSTANCES
from sluice.kube.objects import key_of
from sluice.kube.stored_state import StateReader
from sluice.store import layout
from sluice.store.envelope import UnreadableError
from sluice.store.keeping import Instance, Keeper, StoredRun
from sluice.store.namespaces import NamespaceStore

# The last state of the archived run that has this name or id, if there is one.
Archived = Callable[[NamespaceStore, str], Awaitable[State | None]]
_UPLOADED = re.compile(rf"{layout.RUNS}[^/]+/{layout.ARTIFACTS}/(\d+)-\d+/")


async def state_of(states: StateReader, instance: Instance) -> State | None:
    """None if it has not begun. Raises MissingPackError."""
    obj = dict(instance)
    while "state" in obj.get("status", {}):
        try:
            return (await states.load(obj))[0]
        except packs.MissingPackError:
            # A later commit may have deleted the pack, in which case the newer version can be read.
            newer = await states.api.get(INSTANCES, *key_of(obj))
            if newer is None or newer["metadata"]["uid"] != obj["metadata"]["uid"] or newer["status"] == obj["status"]:
                raise
            obj = newer
    return None


def _step_of(key: str) -> int | None:
    """The counter of the step whose attempt uploaded this chunk, if it is such a chunk."""
    found = _UPLOADED.match(key)
    return int(found[1]) if found else None


def _has_ended(instance: Instance) -> bool:
    return instance.get("status", {}).get("phase") in FINISHED_PHASES


class ArtifactKeeper(Keeper):
    def __init__(self, *, states: StateReader, archived: Archived) -> None:
        self._states = states
        self._archived = archived

    async def cited(self, view: NamespaceStore, instance: Instance) -> Iterable[str]:
        """A parent and its child cite each other's artifacts."""
        state = await self._state_of(instance)
        return [artifact["prefix"] for artifact in artifacts.cited(state)] if state else ()

    def can_be_cited(self, key: str) -> bool:
        return key.startswith(layout.RUNS) and key.split("/")[2:3] == [layout.ARTIFACTS]

    async def orphans(self, view: NamespaceStore, run: StoredRun, instance: Instance | None) -> Iterable[str]:
        area = f"{layout.RUNS}{run.id}/{layout.ARTIFACTS}/"
        keys = [entry.key for entry in run.entries if entry.key.startswith(area)]
        if not keys:
            return ()
        state = await self._state_of(instance) if instance else await self._archived(view, run.id)
        # Another run may have this one's id for its name.
        if state is None or layout.segment(state.identity.run_id) != run.id:
            return ()
        wanted = {artifact["prefix"] for artifact in artifacts.cited(state)}
        return [key for key in keys if key.rpartition("/")[0] + "/" not in wanted]

    async def outlived(self, run: StoredRun, instance: Instance) -> Iterable[str]:
        """What the steps of earlier rounds produced. Their counters are lower than that of the round's root."""
        steps = {entry.key: step for entry in run.entries if (step := _step_of(entry.key))}
        if not steps or "round" not in instance.get("status", {}):
            return ()
        state = await self._state_of(instance)
        if state is None or state.root is None or await self._has_unstarted_child(instance):
            return ()
        return [key for key, step in steps.items() if step < state.root.key]

    async def _has_unstarted_child(self, instance: Instance) -> bool:
        """No state cites yet what such a child was handed."""
        metadata = instance["metadata"]
        children = await self._states.api.list(INSTANCES, metadata["namespace"], {names.INSTANCE_UID: metadata["uid"]})
        return any("state" not in child.get("status", {}) and not _has_ended(child) for child in children)

    async def _state_of(self, instance: Instance) -> State | None:
        try:
            return await state_of(self._states, instance)
        except (packs.MissingPackError, *UNREADABLE) as error:
            raise UnreadableError(str(error)) from None
