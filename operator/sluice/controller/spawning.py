"""Creates the WorkflowInstance for a ChildSpec, and hands it its input together with that input's sensitivity.

The level goes in `spec.classification`. An input that is sensitive, large or deeply nested goes in a pack of Secrets,
which also records whether the input may hold a Secret's value, and holds the artifacts that a child is handed.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sluice.api import names
from sluice.controller.workqueue import WorkQueue
from sluice.engine import storage
from sluice.engine.frames import Artifact
from sluice.engine.state import Identity
from sluice.kube import packs
from sluice.kube.api import INSTANCES, SECRETS, Api
from sluice.kube.identity import identify, owned_metadata
from sluice.kube.objects import Object, annotations_of
from sluice.runtime.spawning import ChildSpec
from sluice.values import codec, limits
from sluice.values.levels import Sensitivity

_INLINE_INPUT = 32 * limits.KIB
# The name of the pack that an instance owns itself.
_OWN_PACK = "input"


@dataclass(frozen=True)
class InputPack:
    """The name and the owners of the input's pack, for an instance that has no owner to hold it."""

    name: str
    owner_references: list[Object]


@dataclass(frozen=True, kw_only=True)
class Spawner:
    api: Api
    instance_queue: WorkQueue

    async def spawn(self, child: ChildSpec, *, pack: InputPack | None = None) -> bool:
        """Returns False if the instance already exists, so it is safe to repeat. Raises ApiError.

        An input's pack belongs to the instance's owner, or else to the owners in `pack`, or else to the instance.
        """
        input_fields, chunks = encode_input(child.input, child.sensitivity, child.artifacts)
        manifest = _manifest(child, input_fields)
        if not chunks:
            return await self.api.ensure(INSTANCES, manifest) is not None
        if child.owner:
            pack_name = names.digest(child.name, codec.dumps(child.input), *child.artifacts)
            await packs.write(self.api, child.owner, pack_name, chunks)
            return await self._create(manifest, child.owner.name, pack_name, chunks) is not None
        if pack:
            for secret in packs.manifests(Identity("", "", child.name, child.namespace), pack.name, chunks):
                secret["metadata"]["ownerReferences"] = pack.owner_references
                await self.api.ensure(SECRETS, secret)
            return await self._create(manifest, child.name, pack.name, chunks) is not None
        # The pack needs the instance's uid, so it is written second.
        created = await self._create(manifest, child.name, _OWN_PACK, chunks)
        if instance := created or await self.api.get(INSTANCES, child.namespace, child.name):
            await packs.write(self.api, identify(instance), _OWN_PACK, chunks)
            self.instance_queue.add((child.namespace, child.name))
        return created is not None

    async def drop_taken_inputs(self, owner: Object) -> None:
        """Deletes the packs that hold the inputs of its children, but for those of children that have yet to begin.

        Call it only for an owner whose committed state awaits no child.
        """
        metadata = owner["metadata"]
        children = await self.api.list(INSTANCES, metadata["namespace"], {names.INSTANCE_UID: metadata["uid"]})
        readers = [owner, *(child for child in children if "state" not in child.get("status", {}))]
        references = filter(None, (annotations_of(reader).get(names.INPUT_PACK) for reader in readers))
        await packs.sweep_inputs(self.api, owner, {reference.split(" ")[1] for reference in references})

    async def _create(self, manifest: Object, holder: str, pack: str, chunks: tuple[bytes, ...]) -> Object | None:
        manifest["metadata"]["annotations"][names.INPUT_PACK] = f"{holder} {pack} {len(chunks)}"
        return await self.api.ensure(INSTANCES, manifest)


def _manifest(child: ChildSpec, input_fields: Object) -> Object:
    if child.owner:
        metadata = owned_metadata(child.owner, child.name, child.labels)
    else:
        metadata = {"name": child.name, "namespace": child.namespace, "labels": {**names.MANAGED, **child.labels}}
    annotations = {names.RUN_ID: child.run_id}
    if child.level:
        annotations[names.LEVEL] = str(child.level)
    if child.traceparent:
        annotations[names.TRACEPARENT] = child.traceparent
    if child.started_by:
        annotations[names.STARTED_BY] = " ".join(child.started_by)
    spec = {"definition": child.definition, **input_fields}
    if child.version:
        spec["version"] = child.version
    if child.no_cache:
        spec["noCache"] = True
    if child.business_key:
        spec["businessKey"] = child.business_key
    return {"metadata": {**metadata, "annotations": annotations}, "spec": spec}


def encode_input(
    input: Any, sensitivity: Sensitivity | None, artifacts: Sequence[Artifact] = ()
) -> tuple[Object, tuple[bytes, ...]]:
    """Returns fields for the spec, and the chunks of the pack if the input needs one."""
    if sensitivity is None:
        return ({} if input is None else {"inputJSON": codec.dumps(input)}), ()
    fields, text = {"classification": sensitivity.level}, codec.dumps(input)
    fits = len(text) <= _INLINE_INPUT and not codec.deeper_than(input, limits.DOCUMENT_DEPTH)
    # Only the stored form says that a process printed a number, and that form is not for a public spec.
    if artifacts or sensitivity.must_redact or not fits or codec.store(input) != text.encode():
        packed = {"input": input, "secretive": sensitivity.holds_secret}
        return fields, storage.chunked(codec.store(packed | ({"artifacts": [*artifacts]} if artifacts else {})))
    return {**fields, "inputJSON": text}, ()


def unpack(pack: bytes) -> tuple[Any, Sensitivity, list[Artifact]]:
    """Returns the input, the part of its sensitivity that `spec.classification` does not carry, and the artifacts."""
    packed = codec.restore(zlib.decompress(pack))
    return packed["input"], Sensitivity(holds_secret=packed["secretive"]), packed.get("artifacts", [])
