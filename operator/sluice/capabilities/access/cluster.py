"""Asks the API server, at admission, whether the user has the rights that an object would lend them."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from sluice.api import commands, proposal
from sluice.api.connector import ConnectorSpec
from sluice.api.queue import QueueSpec
from sluice.capabilities.access import rights
from sluice.capabilities.access.rights import Right
from sluice.capabilities.healing.proposed import proposed_definition
from sluice.controller.admission.express import EXPRESS
from sluice.controller.hooks import Admission, AdmissionHooks
from sluice.dialects.definitions import Definition
from sluice.kube.api import CONNECTORS, DEFINITIONS, Api, Resource
from sluice.kube.objects import Key, Object, annotations_of, key_of
from sluice.kube.revisions import RevisionError, Revisions
from sluice.runtime.offloading import Offload
from sluice.values import codec
from sluice.values.times import SECOND, Clock
from sluice.worker.sharing import SharedRequests

_REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews", "SubjectAccessReview")
# How long a permission is remembered, so that a burst of instances costs one review. A refusal is never remembered.
_REMEMBERED = 2 * SECOND


class AccessReview(AdmissionHooks):
    def __init__(
        self, *, api: Api, revisions: Revisions, clock: Clock, offload: Offload, release: str = "sluice"
    ) -> None:
        self._release = release
        self._api = api
        self._revisions = revisions
        self._clock = clock
        self._offload = offload
        self._allowed: set[tuple[bytes, str, Right]] = set()
        self._since = 0
        self._reviews = SharedRequests[Object]()

    async def admit(self, admission: Admission) -> None:
        # The operator starts children and scheduled runs on rights that were checked with their definitions.
        if admission.own:
            return
        namespace, needed = key_of(admission.new)[0], sorted(set(await self._needed(admission)))
        answers = await asyncio.gather(*(self.allows(admission.user, namespace, right) for right in needed))
        missing = [right for right, allowed in zip(needed, answers, strict=True) if not allowed]
        username = admission.user.get("username", "")
        admission.errors += [
            f"{username} may not {right} in the namespace {namespace}, which this needs" for right in missing
        ]
        admission.errors += rights.bindings(missing, username=username, namespace=namespace, release=self._release)

    async def _needed(self, admission: Admission) -> Iterable[Right]:
        new, spec = admission.new, admission.new["spec"]
        before = annotations_of(admission.old) if admission.old else {}
        changed = {key: value for key, value in annotations_of(new).items() if before.get(key) != value}
        match admission.kind:
            case "WorkflowInstance":
                sent = [rights.to_command(kind, new) for kind in map(commands.kind_of, changed) if kind]
                return sent if admission.old else [*sent, rights.to_start(spec["definition"])]
            case "WorkflowDefinition" if admission.definition:
                return await self._to_define(*key_of(new), admission.definition)
            case "TaskQueue" if admission.spec_changed:
                return rights.to_declare_queue(QueueSpec.model_validate(spec))
            case "Connector" if admission.spec_changed:
                return rights.to_declare_connector(ConnectorSpec.model_validate(spec))
            case "WorkflowProposal" if changed.get(proposal.DECISION, "").strip().startswith("approve"):
                try:
                    base = await self._revisions.load(key_of(new)[0], spec["baseRevision"])
                    fixed = await self._offload(lambda: proposed_definition(new, base))
                except (RevisionError, ValueError) as error:
                    admission.errors.append(str(error))
                    return ()
                fix = await self._to_define(key_of(new)[0], spec["definition"], fixed)
                return [*fix, rights.to_start(spec["definition"])]
        return ()

    async def lacking(
        self, user: Mapping[str, Any] | None, key: Key, before: Definition, after: Definition
    ) -> list[str]:
        """The rights that a definition needs with more of its outside documents, and that the user does not have."""
        added = sorted({*await self._to_define(*key, after)} - {*await self._to_define(*key, before)})
        return [str(right) for right in added if not (user and await self.allows(user, key[0], right))]

    async def _to_define(self, namespace: str, name: str, definition: Definition) -> Iterable[Right]:
        api = self._api
        definitions = await api.list(DEFINITIONS, namespace) if definition.program.needs.children else []
        return rights.to_define(name, definition, definitions, await api.list(CONNECTORS, namespace))

    async def allows(self, user: Mapping[str, Any], namespace: str, right: Right) -> bool:
        if (now := self._clock()) - self._since > _REMEMBERED:
            self._allowed, self._since = set(), now
        who = {"user": user.get("username"), **{key: user[key] for key in ("uid", "groups", "extra") if key in user}}
        question = (codec.encode(who), namespace, right)
        if question not in self._allowed:
            resource, _, subresource = right.resource.partition("/")
            attributes = right._asdict() | {"namespace": namespace, "resource": resource, "subresource": subresource}
            spec = who | {"resourceAttributes": attributes}
            # A request goes by the connections of whoever asked first, and admission must keep to its own.
            review = await self._reviews.join(
                (question, EXPRESS.get()), lambda: self._api.create(_REVIEWS, {"spec": spec})
            )
            if not review["status"]["allowed"]:
                return False
            self._allowed.add(question)
        return True
