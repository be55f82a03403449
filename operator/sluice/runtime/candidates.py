"""Which definition a task means by its child's name. Both drivers choose by this one rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from sluice.dialects.common.versions import best_version, highest_version
from sluice.dialects.definitions import Definition
from sluice.dialects.requests.workflow import WorkflowRequest


@dataclass(frozen=True, kw_only=True)
class Candidate:
    # The WorkflowDefinition's name.
    resource: str
    # The document's own name, namespace and version. A Pulse document has no name or namespace.
    name: str = ""
    namespace: str = ""
    version: str = ""
    # The file and line of a bare document, which has no resource to tell it apart by.
    place: str = ""

    @classmethod
    def of(cls, resource: str, definition: Definition, place: str = "") -> Self:
        name, namespace = definition.program.name, definition.namespace
        return cls(resource=resource, name=name, namespace=namespace, version=definition.version, place=place)

    def __str__(self) -> str:
        return self.place or f'the WorkflowDefinition "{self.resource}"'

    def is_twin_of(self, other: "Candidate") -> bool:
        """Whether it is another definition, which no task could tell from this one."""
        alike = (self.name, self.namespace, self.version) == (other.name, other.namespace, other.version)
        return bool(self.name) and alike and self != other


class AmbiguousError(Exception):
    """Several definitions fit a request equally. The message names them."""


def twin_warning(candidate: Candidate, others: Iterable[Candidate]) -> str | None:
    if not (twins := [other for other in others if candidate.is_twin_of(other)]):
        return None
    return (
        f"the document has the same name, namespace and version as that of {_listed(twins)}, "
        f'so a task that runs "{candidate.name}" as a child will fail; change one of the three'
    )


def named(request: WorkflowRequest, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates with the requested name and namespace. A document's name counts before a resource's."""
    name, namespace = request["name"], request.get("namespace")
    found = [c for c in candidates if c.name == name] or [c for c in candidates if c.resource == name]
    if not namespace:
        return found
    return [c for c in found if c.namespace == namespace] or [c for c in found if not c.namespace]


def choose(request: WorkflowRequest, candidates: Sequence[Candidate]) -> Candidate | None:
    """Of the `named` candidates, the one to run, or None if no version fits. Among equals, the first is chosen.

    Raises AmbiguousError if the chosen one has a twin.
    """
    version = request.get("version") or "latest"
    if request.get("version") or request.get("namespace"):
        candidates = _best(candidates, version)
    if homonyms := [c for c in candidates if c.resource == request["name"]]:
        # A definition that has the very name goes before other namespaces and versions, but not before its twin.
        candidates = [homonyms[0], *filter(homonyms[0].is_twin_of, candidates)]
    best = _best(candidates, version)
    if not best:
        return None
    if twins := [other for other in best if best[0].is_twin_of(other)]:
        raise AmbiguousError(
            f"{_listed([best[0], *twins])} fit alike; delete one, or change its document's name or version"
        )
    return best[0]


def _best(candidates: Sequence[Candidate], wanted: str) -> list[Candidate]:
    best = best_version([candidate.version for candidate in candidates], wanted)
    if best is None and wanted == "latest":
        # No candidate is a release, so the highest prerelease is the latest. Other versions have no order.
        best = highest_version([candidate.version for candidate in candidates])
        if best is None:
            return [*candidates]
    return [candidate for candidate in candidates if candidate.version == best]


def _listed(candidates: Iterable[Candidate]) -> str:
    return " and ".join(sorted({str(candidate) for candidate in candidates}))
