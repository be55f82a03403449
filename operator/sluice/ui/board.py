"""One short row for each run, proposal, definition and queue. All tabs share the watches, and get only what changed."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable

from sluice.console.errors import explain
from sluice.console.session import ClusterSession
from sluice.kube.api import DEFINITIONS, INSTANCES, PROPOSALS, QUEUES, ApiError, Resource
from sluice.kube.objects import Object, condition, key_of, message_of, phase_of
from sluice.kube.watching import changes
from sluice.ui import schedules

_BATCH_SECONDS = 0.2
_RETRY_SECONDS = 10


def _run(obj: Object) -> Object:
    status, message = obj.get("status", {}), message_of(obj)
    return {
        "definition": obj["spec"]["definition"],
        "key": obj["spec"].get("businessKey", ""),
        "labels": " ".join(f"{name}={value}" for name, value in obj["metadata"].get("labels", {}).items()),
        "phase": phase_of(obj),
        "message": "" if message == phase_of(obj) else message[:300],
        "startedAt": status.get("startedAt"),
        "completedAt": status.get("completedAt"),
        "locks": status.get("locks", []),
        "wants": [wait for wait in status.get("waiting", ()) if wait["reason"] in ("Lock", "Concurrency")],
        "asks": [wait for wait in status.get("waiting", ()) if _waits_for_a_person(wait)],
    }


def _waits_for_a_person(wait: Object) -> bool:
    """Nothing tells whether a person or a program is to send a signal, so every wait for one counts."""
    return wait["reason"] in ("Review", "Signal") or "prompt" in wait


def run_row(obj: Object) -> Object:
    return _identity(obj) | _run(obj)


def _identity(obj: Object) -> Object:
    (namespace, name), metadata = key_of(obj), obj["metadata"]
    return {"namespace": namespace, "name": name, "uid": metadata["uid"], "createdAt": metadata["creationTimestamp"]}


def _proposal(obj: Object) -> Object:
    shown = ("instance", "definition", "task", "category", "reasoning", "diff", "additions")
    outcome = {name: obj.get("status", {}).get(name) for name in ("decidedBy", "reason")}
    phase = obj.get("status", {}).get("phase", "Proposed")
    return {name: obj["spec"].get(name) for name in shown} | outcome | {"phase": phase}


def _definition(obj: Object) -> Object:
    facts = {name: obj.get("status", {}).get(name) for name in ("dialect", "version", "taskCount", "revision")}
    ready = condition(obj, "Ready").get("status") == "True"
    return facts | {"ready": ready, "message": message_of(obj), "schedule": schedules.summary(obj)}


def _queue(obj: Object) -> Object:
    facts = {name: obj.get("status", {}).get(name) for name in ("backend", "backlog", "running", "workers", "handlers")}
    return facts | {"ready": condition(obj, "Ready").get("status") == "True", "message": message_of(obj)}


_TABLES: dict[str, tuple[Resource, Callable[[Object], Object]]] = {
    "runs": (INSTANCES, _run),
    "proposals": (PROPOSALS, _proposal),
    "definitions": (DEFINITIONS, _definition),
    "queues": (QUEUES, _queue),
}


class _Subscriber:
    """One browser tab."""

    def __init__(self) -> None:
        # By table: the ids of the rows that have changed since the tab was last sent any.
        self.stale: dict[str, set[str]] = defaultdict(set)
        self.changed = asyncio.Event()


class Board:
    def __init__(self, session: ClusterSession, selector: str | None) -> None:
        self._session = session
        self._selector = selector
        self._rows: dict[str, dict[str, Object]] = {table: {} for table in _TABLES}
        self._health: dict[str, Object] = {table: {"listed": False, "trouble": ""} for table in _TABLES}
        # The tables whose latest listing has not been completed.
        self._listing: set[str] = set()
        self._subscribers: set[_Subscriber] = set()

    async def run(self) -> None:
        await asyncio.gather(*map(self._keep_watching, _TABLES))

    async def _keep_watching(self, table: str) -> None:
        while True:
            try:
                await self._watch(table)
            except ApiError as error:
                # Someone who may list but not watch keeps the rows, and gets new ones at each try.
                if error.status == 403 and table in self._listing:
                    for id in [*self._rows[table]]:
                        self._set(table, id, None)
                    self._report(table, listed=False)
                self._report(table, trouble=explain(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, table: str) -> None:
        resource, summarise = _TABLES[table]
        # A row that a fresh listing does not include was deleted while the watch was down.
        unseen: set[str] = set()
        labels = self._selector if resource is INSTANCES else None
        stream = changes(self._session.api, resource, self._session.scope, labels=labels)
        async with contextlib.aclosing(stream):
            async for type, obj, error in stream:
                if type == "listing":
                    self._listing.add(table)
                    unseen = set(self._rows[table])
                elif type == "listed":
                    self._listing.discard(table)
                    for id in unseen:
                        self._set(table, id, None)
                    self._report(table, listed=True, trouble="")
                elif type in ("lost", "back"):
                    self._report(table, trouble=explain(error) if error else "")
                else:
                    id = "/".join(key_of(obj))
                    unseen.discard(id)
                    self._set(table, id, _identity(obj) | summarise(obj) if type == "put" else None)

    def _set(self, table: str, id: str, row: Object | None) -> None:
        if self._rows[table].get(id) == row:
            return
        if row is None:
            del self._rows[table][id]
        else:
            self._rows[table][id] = row
        for subscriber in self._subscribers:
            subscriber.stale[table].add(id)
            subscriber.changed.set()

    def _report(self, table: str, **health: object) -> None:
        self._health[table] |= health
        for subscriber in self._subscribers:
            subscriber.changed.set()

    async def updates(self) -> AsyncGenerator[Object]:
        """Yields every row, and from then on the rows that changed. A row that is gone is null."""
        subscriber = _Subscriber()
        subscriber.stale |= {table: set(rows) for table, rows in self._rows.items()}
        self._subscribers.add(subscriber)
        try:
            while True:
                subscriber.changed.clear()
                yield {
                    table: {**self._health[table], "rows": {id: rows.get(id) for id in subscriber.stale.pop(table, ())}}
                    for table, rows in self._rows.items()
                }
                await subscriber.changed.wait()
                await asyncio.sleep(_BATCH_SECONDS)
        finally:
            self._subscribers.remove(subscriber)
