"""Finds a child's definition by what its document says, even before that definition is published."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from sluice.dialects.common.versions import best_version
from sluice.dialects.definitions import check_definition
from sluice.dialects.requests.workflow import WorkflowRequest
from sluice.kube.api import DEFINITIONS, Api, persistently
from sluice.kube.cache import Cache
from sluice.kube.objects import Object, annotations_of, key_of
from sluice.kube.revisions import VERSION, Revisions
from sluice.runtime import candidates
from sluice.runtime.candidates import Candidate
from sluice.runtime.offloading import Offload
from sluice.values import codec


@dataclass(frozen=True, kw_only=True)
class Catalogue:
    api: Api
    definitions: Cache
    revisions: Revisions
    offload: Offload

    async def find(self, namespace: str, request: WorkflowRequest) -> Candidate | None:
        """The definition that the request means. Reads live if the cache has none. Raises AmbiguousError."""
        cached = [obj for obj in self.definitions.all() if obj["metadata"]["namespace"] == namespace]
        if found := await self._choose(namespace, request, cached):
            return found
        return await self._choose(namespace, request, await persistently(lambda: self.current(namespace)))

    async def version_of(self, namespace: str, found: Candidate, wanted: str) -> str | None:
        """The best fit among the versions that the definition has or has had."""
        versions = [candidate.version for candidate in (found, *await self._earlier(namespace, [found]))]
        return best_version([version for version in versions if version], wanted)

    async def _choose(self, namespace: str, request: WorkflowRequest, definitions: list[Object]) -> Candidate | None:
        # Among definitions that fit equally, the first by name runs.
        definitions = sorted(definitions, key=key_of)
        named = candidates.named(request, await self.describe(definitions, request["name"]))
        if len(named) == 1:
            # The version is looked for later, among that definition's revisions.
            return named[0]
        return candidates.choose(request, named) or candidates.choose(request, await self._earlier(namespace, named))

    async def _earlier(self, namespace: str, named: list[Candidate]) -> list[Candidate]:
        """Each definition at every version that it has had."""
        return [
            replace(candidate, version=annotations_of(revision).get(VERSION, ""))
            for candidate in named
            for revision in await persistently(partial(self.revisions.of, namespace, candidate.resource))
        ]

    async def current(self, namespace: str) -> list[Object]:
        """The namespace's definitions, even those just applied. Only what the cache lacks is read in full."""
        found = []
        for listed in await self.api.list(DEFINITIONS, namespace, metadata_only=True):
            obj = self.definitions.get(key_of(listed))
            if obj is None or _generation(obj) != _generation(listed):
                obj = await self.api.get(DEFINITIONS, *key_of(listed))
            if obj:
                found.append(obj)
        return found

    async def describe(self, definitions: Iterable[Object], name: str) -> list[Candidate]:
        """Returns a candidate for at least each definition whose document or resource has the name."""
        found = []
        for obj in definitions:
            resource, status = obj["metadata"]["name"], obj.get("status", {})
            if obj["metadata"].get("deletionTimestamp"):
                continue
            if "revision" in status and status["observedGeneration"] == obj["metadata"]["generation"]:
                found.append(_published(resource, status))
            # Compiling is costly, and a document that has the name holds it in its text.
            elif resource == name or codec.dumps(name)[1:-1] in codec.dumps(obj["spec"]):
                verdict = await self.offload(partial(check_definition, obj["spec"]))
                if verdict.definition:
                    found.append(Candidate.of(resource, verdict.definition))
        return found


def _generation(obj: Object) -> tuple[str, int]:
    return obj["metadata"]["uid"], obj["metadata"]["generation"]


def _published(resource: str, status: Object) -> Candidate:
    return Candidate(
        resource=resource,
        name=status.get("workflowName", ""),
        namespace=status.get("workflowNamespace", ""),
        version=status.get("version", ""),
    )
