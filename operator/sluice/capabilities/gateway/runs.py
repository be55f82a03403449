"""The routes for runs: a list of the archived ones, one of them, and any run's whole record and kept logs.

Each part needs the right that the same part of a live run needs. Answers are lines of JSON.
"""

import codecs
from collections.abc import AsyncIterator
from dataclasses import replace

import msgspec
from aiohttp import web

from sluice.capabilities.access.rights import Right
from sluice.capabilities.archive import format
from sluice.capabilities.archive.filters import Filter, parse_selector
from sluice.capabilities.archive.format import Log, Run
from sluice.capabilities.archive.reader import Archive, view
from sluice.capabilities.gateway.routes import (
    GET_RUN,
    LIST_RUNS,
    READ_LOGS,
    READ_SECRETS,
    Request,
    Route,
    bad_question,
    not_stored,
)
from sluice.controller.settings import Settings
from sluice.engine.storage import UNREADABLE, NewerFormatError, spilled_packs
from sluice.kube import packs
from sluice.kube.api import INSTANCES, REVISIONS, Api
from sluice.kube.objects import key_of, version_of
from sluice.kube.stored_state import StateReader
from sluice.store.envelope import UnreadableError
from sluice.values import codec

_MOST_LISTED = 1000
# A stored part of a log is cut to this many bytes for each line of the answer.
_TEXT_BYTES = 64 * 1024


class RunRoutes:
    def __init__(self, *, api: Api, states: StateReader, settings: Settings) -> None:
        self._api = api
        self._states = states
        self._settings = settings

    def table(self) -> list[Route]:
        return [
            Route("GET", "runs", LIST_RUNS, self._list),
            Route("GET", "runs/{run}", GET_RUN, self._archived),
            Route("GET", "runs/{run}/record", GET_RUN, self._record),
            Route("GET", "runs/{run}/logs", GET_RUN, self._logs),
            Route("GET", "runs/{run}/packs/{pack}", GET_RUN, self._pack),
        ]

    async def find(self, request: Request) -> Run:
        """The run that `{run}` names, live or archived. The query's `id` picks one of several of that name."""
        live = await self._live(request.namespace, request.run)
        if live and request.http.query.get("id", live.run_id) == live.run_id:
            return live
        return await self._find_archived(request)

    async def _live(self, namespace: str, name: str) -> Run | None:
        instance = await self._api.get(INSTANCES, namespace, name)
        while instance and self._settings.serves(instance):
            if "state" not in instance.get("status", {}):
                return Run(instance)
            try:
                return Run(instance, (await self._states.load(instance))[0])
            except packs.MissingPackError as error:
                # A later commit may have deleted the pack, in which case the newer version can be read.
                newer = await self._api.get(INSTANCES, namespace, name)
                if newer and version_of(newer) == version_of(instance):
                    raise UnreadableError(str(error)) from None
                instance = newer
            except UNREADABLE as error:
                raise UnreadableError(str(error)) from None
        return None

    async def _find_archived(self, request: Request) -> Run:
        archive, run_id = Archive(await request.store()), request.http.query.get("id")
        run = await (archive.get(run_id, name=request.run) if run_id else archive.find(request.run))
        if run is None:
            raise not_stored(f'the store has no run "{request.run}" in namespace {request.namespace}')
        await request.require_run(key_of(run.instance)[1])
        return run

    async def _list(self, request: Request) -> web.StreamResponse:
        """One page of summaries, and the cursor of the next."""
        query = request.http.query
        try:
            wanted = Filter(
                name=query.get("name", ""),
                definition=query.get("definition", ""),
                business_key=query.get("businessKey", ""),
                phases=query.get("phases", "").split(),
                labels=parse_selector(query.get("labels", "")),
                since=_number(request, "since"),
                until=_number(request, "until"),
            )
            limit = min(max(_number(request, "limit") or 50, 1), _MOST_LISTED)
            page = await Archive(await request.store()).list(wanted, limit=limit, cursor=query.get("cursor", ""))
        except ValueError as error:
            raise bad_question(str(error)) from None
        return web.Response(body=msgspec.json.encode(page._asdict()), content_type="application/json")

    async def _archived(self, request: Request) -> web.StreamResponse:
        """A line that names the kind whose right the user lacks, if any, and then the run as far as they may see it."""
        run, forbidden = await self._find_archived(request), ""
        revision = Right("get", "apps", REVISIONS.plural, run.instance.get("status", {}).get("revision", ""))
        if run.definition and not await request.may(revision):
            run, forbidden = Run(run.instance), "ControllerRevisions"
        elif run.state and run.sensitivity.must_redact and not await request.may(READ_SECRETS):
            run, forbidden = replace(run, state=None), "Secrets"
        body = _line({"forbidden": forbidden}) + format.encode_run(run)
        return web.Response(body=body, content_type="application/octet-stream")

    async def _record(self, request: Request) -> web.StreamResponse:
        """A line that says what the record lacks, and then its entries.

        The query can narrow them to one `task` or step `key`, or to the numbers from `start` to before `end`.
        With `brief`, they come without their values.
        """
        run = await self.find(request)
        await request.require_for(run.sensitivity)
        task, key = request.http.query.get("task"), _number(request, "key")
        start, end = _number(request, "start") or 0, _number(request, "end")
        archive = Archive(await request.store())

        async def lines() -> AsyncIterator[bytes]:
            # Held back until an entry has been read, so that a store that is down makes an ordinary refusal.
            opening = _line({"gap": run.gap})
            async for entry in archive.all_entries(run, start, end):
                shown = view(entry, brief="brief" in request.http.query)
                wanted = task in (None, shown.get("task")) and key in (None, shown.get("key"))
                if opening or wanted:
                    yield opening + (_line(shown) if wanted else b"")
                    opening = b""
            yield opening

        return await request.stream(lines())

    async def _pack(self, request: Request) -> web.StreamResponse:
        """A spilled pack that a live instance cites. It needs the right that a pack in a Secret needs."""
        await request.require(READ_SECRETS)
        instance, pack = await self._api.get(INSTANCES, request.namespace, request.run), request.http.match_info["pack"]
        text = instance.get("status", {}).get("state") if instance else None
        try:
            if not (instance and text and pack in (spilled := spilled_packs(text))):
                raise not_stored(f'the run "{request.run}" does not cite that part of a state')
            data = await self._states.read_spilled(instance, pack, spilled[pack])
        except (packs.MissingPackError, NewerFormatError) as error:
            raise not_stored(str(error)) from None
        return web.Response(body=data, content_type="application/octet-stream")

    async def _logs(self, request: Request) -> web.StreamResponse:
        """For each kept log, an object that describes it, and then its text in strings."""
        await request.require(READ_LOGS)
        run, query = await self.find(request), request.http.query
        try:
            items = tuple(map(int, query["item"].split("."))) if "item" in query else None
        except ValueError:
            raise bad_question("item must be numbers with dots between them, such as 3 or 0.2") from None
        archive, key = Archive(await request.store()), _number(request, "key")
        found = await archive.logs(run, task=query.get("task", ""), items=items, attempt=_number(request, "attempt"))
        logs = [log for log in found if key in (None, log.key)]
        for sensitivity in {log.sensitivity for log in logs}:
            await request.require_for(sensitivity)
        return await request.stream(_log_lines(archive, logs))


async def _log_lines(archive: Archive, logs: list[Log]) -> AsyncIterator[bytes]:
    for log in logs:
        yield _line({name: getattr(log, name) for name in ("task", "key", "items", "attempt", "container", "gap")})
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for part in archive.text(log):
            for start in range(0, len(part), _TEXT_BYTES):
                yield _line(decoder.decode(part[start : start + _TEXT_BYTES]))
        yield _line(decoder.decode(b"", final=True))


def _line(value: object) -> bytes:
    return codec.encode(value) + b"\n"


def _number(request: Request, name: str) -> int | None:
    try:
        return int(request.http.query[name]) if name in request.http.query else None
    except ValueError:
        raise bad_question(f"{name} must be a whole number") from None
