"""Revisions: each content that a definition has had, as a ControllerRevision with no owner that is never patched."""

import asyncio
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from sluice.api import names
from sluice.dialects.common.versions import best_version
from sluice.dialects.common.wanted import show_url
from sluice.dialects.definitions import Definition, check_definition
from sluice.kube.api import REVISIONS, Api
from sluice.kube.objects import Key, Object, annotations_of, key_of

FORMAT = 1
# Adds `documents`, the text of each outside document by its URL. A revision without any is in the first format.
FORMAT_WITH_DOCUMENTS = 2
VERSION = "sluice.dev/version"
FROZEN = "sluice.dev/frozen"
# What an instance pins. The rest of a definition's spec can change under a frozen version.
_CONTENT = ("source", "workflow", "version", "classification", "job", "onExit")
# How many compiled revisions are kept in memory.
_COMPILED = 512


class RevisionError(Exception):
    pass


def content(spec: Object) -> str:
    """The pinned part of a spec. It is one string, so that the API server cannot respell any of it."""
    return json.dumps({name: spec[name] for name in _CONTENT if name in spec}, sort_keys=True, ensure_ascii=False)


def name_for(definition: str, spec: Object) -> str:
    return names.child_name(definition, unique=names.digest(definition, content(spec), length=12))


def names_for(obj: Object) -> tuple[str, str]:
    """The name of a definition's revision if it has no outside documents, and its name if it has some.

    Those are fetched once for each generation, so the name tells the generation. A frozen version keeps its first.
    """
    name, spec, metadata = key_of(obj)[1], obj["spec"], obj["metadata"]
    unique = names.digest(name, content(spec), metadata.get("uid"), metadata.get("generation"), length=12)
    return name_for(name, spec), name_for(name, spec) if spec.get("version") else names.child_name(name, unique=unique)


def name_of(obj: Object, definition: Definition) -> str:
    return names_for(obj)[bool(definition.documents)]


class Revisions:
    def __init__(self, api: Api, offload: Callable[[Callable[[], Any]], Awaitable[Any]] = asyncio.to_thread) -> None:
        self._api = api
        self._offload = offload
        self._compiled: OrderedDict[Key, Definition] = OrderedDict()
        self._loading: dict[Key, asyncio.Future[Definition]] = {}

    async def of(self, namespace: str, definition: str, *, metadata_only: bool = True) -> list[Object]:
        """A definition's revisions, oldest first."""
        labels = {**names.MANAGED, names.DEFINITION: names.label(definition)}
        found = await self._api.list(REVISIONS, namespace, labels, metadata_only=metadata_only)
        return sorted(found, key=lambda revision: int(revision["metadata"]["resourceVersion"]))

    async def conflict(self, obj: Object) -> str | None:
        """Why this definition may not be published under its `spec.version`."""
        (namespace, name), version = key_of(obj), obj["spec"].get("version")
        for revision in await self.of(namespace, name) if version else ():
            notes, other = annotations_of(revision), revision["metadata"]["name"]
            if FROZEN in notes and notes.get(VERSION) == version and other != name_for(name, obj["spec"]):
                return f'spec.version: "{version}" is frozen with other content ({other}); use a new version'
        return None

    async def publish(self, obj: Object, definition: Definition, **annotations: str) -> str:
        assert not definition.wanted
        (namespace, name), revision = key_of(obj), name_of(obj, definition)
        metadata = {
            "name": revision,
            "namespace": namespace,
            "labels": {**names.MANAGED, names.DEFINITION: names.label(name)},
            "annotations": {
                VERSION: definition.version,
                **({FROZEN: "true"} if definition.spec.version else {}),
                **annotations,
            },
        }
        data: Object = {"format": FORMAT, "spec": content(obj["spec"])}
        if definition.documents:
            data |= {"format": FORMAT_WITH_DOCUMENTS, "documents": dict(definition.documents)}
        created = await self._api.ensure(
            REVISIONS, {"metadata": metadata, "data": data, "revision": obj["metadata"]["generation"]}
        )
        if created or not definition.documents or await self.pinned(obj) == definition.documents:
            self._remember((namespace, revision), definition)
        else:
            # Another process has pinned other texts, and the first counts.
            await self._fetch((namespace, revision))
        return revision

    async def pinned(self, obj: Object) -> Mapping[str, str] | None:
        """The outside documents that are pinned for the definition as it now stands. Raises RevisionError."""
        revision = await self._api.get(REVISIONS, key_of(obj)[0], names_for(obj)[1])
        return None if revision is None else _documents(revision)

    async def find(self, namespace: str, definition: str, wanted: str, current: str) -> str | None:
        """The revision with the best version. Among equals: a frozen one, then the current one, then the newest."""
        ranked = sorted(
            await self.of(namespace, definition),
            key=lambda revision: (FROZEN in annotations_of(revision), revision["metadata"]["name"] == current),
        )
        by_version = {annotations_of(revision).get(VERSION): revision["metadata"]["name"] for revision in ranked}
        version = best_version([version for version in by_version if version], wanted)
        return by_version[version] if version else None

    async def load(self, namespace: str, name: str) -> Definition:
        """Raises RevisionError."""
        key = (namespace, name)
        if key in self._compiled:
            self._compiled.move_to_end(key)
            return self._compiled[key]
        # After a restart, thousands of instances ask for the same revision at once.
        if key not in self._loading:
            self._loading[key] = asyncio.ensure_future(self._fetch(key))
            self._loading[key].add_done_callback(lambda _: self._loading.pop(key))
        return await asyncio.shield(self._loading[key])

    async def _fetch(self, key: Key) -> Definition:
        revision = await self._api.get(REVISIONS, *key)
        if revision is None:
            raise RevisionError(f"the revision {key[1]} is missing; applying that content again brings it back")
        documents = _documents(revision)
        verdict = await self._offload(lambda: check_definition(json.loads(revision["data"]["spec"]), documents))
        definition: Definition | None = verdict.definition
        if definition is None:
            raise RevisionError(f"the revision {key[1]} is not valid: {verdict.lines(warnings=False)[0]}")
        if definition.wanted:
            raise RevisionError(f"the revision {key[1]} lacks the document {show_url(definition.wanted[0].url)}")
        self._remember(key, definition)
        return definition

    def _remember(self, key: Key, definition: Definition) -> None:
        self._compiled[key] = definition
        if len(self._compiled) > _COMPILED:
            self._compiled.popitem(last=False)


def _documents(revision: Object) -> Mapping[str, str]:
    if revision["data"].get("format") not in (FORMAT, FORMAT_WITH_DOCUMENTS):
        raise RevisionError(f"the revision {key_of(revision)[1]} has a format that this version of Sluice cannot read")
    documents: Mapping[str, str] = revision["data"].get("documents", {})
    return documents
