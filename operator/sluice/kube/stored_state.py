"""Reads an instance's committed state, from wherever its packs are."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from sluice.engine import storage
from sluice.engine.state import State
from sluice.kube import packs
from sluice.kube.api import INSTANCES, Api
from sluice.kube.objects import Key, Object, key_of, version_of
from sluice.values.limits import KIB

# Gives an instance's spilled pack, by its name and its base. Raises MissingPackError.
ReadSpilled = Callable[[Object, str, int], Awaitable[bytes]]
Loaded = tuple[State, storage.Saved]
# A larger state is decoded off the event loop.
_DECODED_INLINE = 256 * KIB


async def _no_store(instance: Object, pack: str, base: int) -> bytes:
    raise packs.MissingPackError("part of the state is in an object store, and this installation has none")


@dataclass
class StateReader:
    api: Api
    read_spilled: ReadSpilled = _no_store
    offload: Callable[[Callable[[], Loaded]], Awaitable[Loaded]] = asyncio.to_thread

    async def load(self, instance: Object) -> Loaded:
        """Raises MissingPackError, or ApiError."""
        text = instance["status"]["state"]
        contents = await self._read_packs(instance, lambda _: True)
        if not contents or storage.stated_size(text) <= _DECODED_INLINE:
            return storage.load(text, contents)
        return await self.offload(lambda: storage.load(text, contents))

    async def _read_packs(self, instance: Object, wanted: Callable[[str], bool]) -> dict[str, bytes]:
        text = instance["status"]["state"]
        reads: dict[str, Awaitable[bytes]] = {
            pack: packs.read(self.api, *key_of(instance), pack, chunks)
            for pack, chunks in storage.cited_packs(text).items()
            if wanted(pack)
        }
        spilled = storage.spilled_packs(text)
        reads |= {pack: self.read_spilled(instance, pack, spilled[pack]) for pack in filter(wanted, spilled)}
        return dict(zip(reads, await asyncio.gather(*reads.values()), strict=True)) if reads else {}

    async def _load_frames(self, instance: Object) -> State:
        text = instance["status"]["state"]
        needed = storage.pack_of_frames(text)
        return storage.load_frames(text, await self._read_packs(instance, lambda pack: pack == needed))

    async def latest_frames(self, key: Key, obj: Object | None = None) -> State | None:
        """A state without its values, which seldom needs the store. `obj` is the instance, if just read.

        None if the instance is gone, or has no state that can be read.
        """
        obj = obj or await self.api.get(INSTANCES, *key)
        while obj and "state" in obj.get("status", {}):
            try:
                return await self._load_frames(obj)
            except packs.MissingPackError:
                # A commit may have replaced the pack meanwhile.
                newer = await self.api.get(INSTANCES, *key)
                obj = newer if newer and version_of(newer) != version_of(obj) else None
            except storage.UNREADABLE:
                break
        return None
