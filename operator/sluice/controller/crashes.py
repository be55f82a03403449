"""Finds the instance that keeps killing the operator.

A process that is killed for memory can write nothing, so each reconcile is named in a file for as long as it runs, in
a directory that outlasts the container. Whatever the next process finds there was under way at the crash. Such
suspects are reconciled one at a time, so that a further crash counts against only one of them.
"""

import asyncio
import contextlib
import os
import weakref
import zlib
from collections.abc import AsyncIterator
from pathlib import Path

from sluice.controller.workqueue import WorkQueue
from sluice.kube.objects import Key, Object, condition, key_of

PARKED = "Parked"
MOST_CRASHES = 3
# In bytes: room for a UID and a checksum.
_LINE = 64
PARKED_MESSAGE = (
    f"The operator crashed {MOST_CRASHES} times while it worked on this instance, probably for lack of memory. "
    "Raise its memory limit, and then suspend and resume the instance. Or delete the instance."
)


def is_parked(obj: Object) -> bool:
    """A change to the spec gives it another try. A deletion does not, and ends at the finalizer's deadline."""
    if condition(obj, "Ready").get("reason") != PARKED:
        return False
    metadata = obj["metadata"]
    return "deletionTimestamp" in metadata or obj["status"]["observedGeneration"] == metadata["generation"]


def _name(obj: Object) -> str:
    """Names the instance in its present state, so that a commit clears it of suspicion."""
    state = obj.get("status", {}).get("state", "")
    return f"{obj['metadata']['uid']}.{zlib.crc32(state.encode()):x}"


class _Running:
    """A file of names, each in a line of fixed width. A file for each name would take 3% of a step."""

    def __init__(self, path: Path) -> None:
        self.left_behind = path.read_text().split() if path.exists() else []
        self._file = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600)
        weakref.finalize(self, os.close, self._file)
        self._lines: dict[Key, int] = {}
        self._blank_lines: list[int] = []

    def add(self, key: Key, name: str) -> None:
        line = self._lines[key] = self._blank_lines.pop() if self._blank_lines else len(self._lines)
        self._write(line, name)

    def discard(self, key: Key) -> None:
        if (line := self._lines.pop(key, None)) is not None:
            self._blank_lines.append(line)
            self._write(line, "")

    def clear(self) -> None:
        for key in [*self._lines]:
            self.discard(key)

    def _write(self, line: int, name: str) -> None:
        os.pwrite(self._file, f"{name:{_LINE - 1}}\n".encode(), line * _LINE)


class CrashLog:
    def __init__(self, directory: Path | None, queue: WorkQueue) -> None:
        """With no directory, nothing is recorded."""
        self._directory = directory
        self._queue = queue
        self._suspects_turn = asyncio.Lock()
        # The suspect that has the turn.
        self._suspect: Key | None = None
        # For each reconcile under way, its instance's name in the files.
        self._watched: dict[Key, str] = {}
        self._crashes: dict[str, int] = {}
        self._running: _Running | None = None
        if directory:
            (directory / "crashes").mkdir(parents=True, exist_ok=True)
            self._running = _Running(directory / "running")
            # A file has one byte for each crash.
            for name in self._running.left_behind:
                with (directory / "crashes" / name).open("ab") as tally:
                    tally.write(b"x")
            self._crashes = {tally.name: tally.stat().st_size for tally in (directory / "crashes").iterdir()}

    def count(self, obj: Object) -> int:
        return self._crashes.get(_name(obj), 0) if self._crashes else 0

    def clear(self, obj: Object) -> None:
        if self._directory and self._crashes.pop(_name(obj), 0):
            (self._directory / "crashes" / _name(obj)).unlink()

    def excuse_all(self) -> None:
        """For an abrupt exit that is no instance's fault."""
        if self._running:
            self._running.clear()

    @contextlib.asynccontextmanager
    async def watching(self, obj: Object) -> AsyncIterator[None]:
        """Surrounds a reconcile."""
        key = key_of(obj)
        self._watched[key] = _name(obj)
        try:
            await self._begin(key)
            yield
        finally:
            self._end(key)
            del self._watched[key]

    @contextlib.asynccontextmanager
    async def aside(self, key: Key) -> AsyncIterator[None]:
        """For a reconcile that waits on another, which may be a suspect too, or the cause of the next crash."""
        self._end(key)
        yield
        await self._begin(key)

    async def _begin(self, key: Key) -> None:
        if self._watched[key] in self._crashes:
            async with self._queue.aside(key):
                await self._suspects_turn.acquire()
                self._suspect = key
        if self._running:
            self._running.add(key, self._watched[key])

    def _end(self, key: Key) -> None:
        if self._suspect == key:
            self._suspect = None
            self._suspects_turn.release()
        if self._running:
            self._running.discard(key)
