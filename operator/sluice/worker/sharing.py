"""One request in place of many equal ones."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

_T = TypeVar("_T")
# Seconds. A request on a dead connection takes longer to fail than a webhook has to answer.
_PATIENCE = 1


class SharedRequest(Generic[_T]):
    """Each caller gets the answer, or the error, of a request that was sent after its call began."""

    def __init__(self, patience: float | None = None) -> None:
        """`patience` is the most seconds that a request waits for the one before it."""
        self._patience = patience
        self._sent: asyncio.Task[_T] | None = None
        self._unsent: asyncio.Task[_T] | None = None

    async def join(self, request: Callable[[], Awaitable[_T]]) -> _T:
        if self._unsent is None:
            self._unsent = asyncio.create_task(self._send(request))
        return await asyncio.shield(self._unsent)

    async def _send(self, request: Callable[[], Awaitable[_T]]) -> _T:
        if self._sent:
            await asyncio.wait([self._sent], timeout=self._patience)
        self._sent, self._unsent = self._unsent, None
        try:
            return await request()
        finally:
            if self._sent is asyncio.current_task():
                self._sent = None


class SharedRequests(Generic[_T]):
    """The same for each of many keys. A key that nobody waits for takes no memory."""

    def __init__(self) -> None:
        self._by_key: WeakValueDictionary[Hashable, SharedRequest[_T]] = WeakValueDictionary()

    async def join(self, key: Hashable, request: Callable[[], Awaitable[_T]]) -> _T:
        return await self._by_key.setdefault(key, SharedRequest(_PATIENCE)).join(request)
