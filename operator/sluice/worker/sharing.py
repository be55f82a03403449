"""One request in place of many equal ones."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

_T = TypeVar("_T")


class SharedRequest(Generic[_T]):
    """Each caller gets the answer, or the error, of a request that was sent after its call began."""

    def __init__(self) -> None:
        self._one_at_a_time = asyncio.Lock()
        self._unsent: asyncio.Task[_T] | None = None

    async def join(self, request: Callable[[], Awaitable[_T]]) -> _T:
        if self._unsent is None:
            self._unsent = asyncio.create_task(self._send(request))
        return await asyncio.shield(self._unsent)

    async def _send(self, request: Callable[[], Awaitable[_T]]) -> _T:
        async with self._one_at_a_time:
            self._unsent = None
            return await request()


class SharedRequests(Generic[_T]):
    """The same for each of many keys. A key that nobody waits for takes no memory."""

    def __init__(self) -> None:
        self._by_key: WeakValueDictionary[Hashable, SharedRequest[_T]] = WeakValueDictionary()

    async def join(self, key: Hashable, request: Callable[[], Awaitable[_T]]) -> _T:
        return await self._by_key.setdefault(key, SharedRequest()).join(request)
