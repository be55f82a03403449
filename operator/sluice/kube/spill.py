"""Keeps the packs that are too large for etcd in the object store.

    runs/<run id>/state/<instance's name>/<base>.<pack>

`base` is the version of the instance on which the commit that would cite the pack was conditional. The name is in the
key because a copy of an instance has its original's run id, and must not delete its original's packs.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping

import msgspec

from sluice.engine import storage
from sluice.kube.api import ApiError
from sluice.kube.identity import identify
from sluice.kube.objects import Object, version_of
from sluice.kube.packs import MissingPackError
from sluice.store import layout
from sluice.store.envelope import UnreadableError
from sluice.store.keeping import Instance, Keeper, StoredRun
from sluice.store.namespaces import NamespaceGoneError, NamespaceStore, Store
from sluice.store.objects import StoreUnavailableError
from sluice.values.levels import Sensitivity

# A pack is guarded as the Secret would be that it stands in for, so it is always encrypted.
_AS_A_SECRET = Sensitivity(holds_secret=True)


class SpillUnavailableError(ApiError):
    """The store is down. To whoever reads a state, this is a passing failure like that of a request for a Secret."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(503, f"part of the state is in the object store, which is unavailable: {cause}")


def _prefix(instance: Object) -> str:
    identity = identify(instance)
    return layout.run_prefix(identity.run_id, "state", identity.name)


def _key(instance: Object, pack: str, base: int) -> str:
    return f"{_prefix(instance)}{base}.{layout.segment(pack)}"


class Spill:
    """Every method raises SpillUnavailableError."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @contextlib.asynccontextmanager
    async def _view(self, instance: Object) -> AsyncIterator[NamespaceStore]:
        metadata = instance["metadata"]
        try:
            yield await self._store.namespace(metadata["namespace"], instance_uid=metadata["uid"])
        except (StoreUnavailableError, NamespaceGoneError) as error:
            raise SpillUnavailableError(error) from None

    async def write(self, instance: Object, pack: str, base: int, data: bytes) -> None:
        async with self._view(instance) as view:
            await view.write(_key(instance, pack, base), data, _AS_A_SECRET, compress=False)

    async def read(self, instance: Object, pack: str, base: int) -> bytes:
        key = _key(instance, pack, base)
        try:
            async with self._view(instance) as view:
                content = await view.read(key)
        except UnreadableError as error:
            raise MissingPackError(str(error)) from None
        if content is None:
            raise MissingPackError(f"{key} in the store, which holds part of the state, is missing")
        return content.data

    async def delete(self, instance: Object, packs: Mapping[str, int]) -> None:
        async with self._view(instance) as view:
            for pack, base in packs.items():
                await view.delete(_key(instance, pack, base))

    async def sweep(self, instance: Object) -> None:
        """Deletes what failed commits and crashes left. A pack whose commit could still succeed stays."""
        async with self._view(instance) as view:
            for key in _uncited(instance, [entry.key async for entry in view.walk(_prefix(instance))]):
                if int(key.rpartition("/")[2].partition(".")[0]) < version_of(instance):
                    await view.delete(key)


def _uncited(instance: Object, keys: Iterable[str]) -> list[str]:
    text, prefix = instance.get("status", {}).get("state"), _prefix(instance)
    cited = {_key(instance, *pack) for pack in storage.spilled_packs(text).items()} if text else set()
    return [key for key in keys if key.startswith(prefix) and key not in cited]


class SpillKeeper(Keeper):
    async def orphans(self, view: NamespaceStore, run: StoredRun, instance: Instance | None) -> Iterable[str]:
        """Writes that landed late. The packs of an instance that is gone stay with its run, for a restore."""
        try:
            return _uncited(dict(instance), (entry.key for entry in run.entries)) if instance else ()
        except (storage.NewerFormatError, msgspec.DecodeError) as error:
            raise UnreadableError(str(error)) from None
