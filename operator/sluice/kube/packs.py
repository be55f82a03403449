"""Keeps the packs of an instance's state in immutable Secrets that the instance owns."""

import base64
from collections.abc import Collection, Iterator, Mapping, Sequence

from sluice.api import names
from sluice.engine.state import Identity
from sluice.kube.api import SECRETS, Api
from sluice.kube.identity import owned_metadata
from sluice.kube.objects import Object, annotations_of, label_of, version_of
from sluice.kube.secrets import secret_bytes

# The version of the instance on which the commit that would cite the pack was conditional.
_BASE = "sluice.dev/base-version"
_TYPE = "sluice.dev/state"


class MissingPackError(Exception):
    """Either the state that cites it is out of date, or someone deleted the pack."""


def _name(instance: str, pack: str, chunk: int) -> str:
    return names.child_name(instance, unique=f"state-{pack}-{chunk}")


async def write(api: Api, owner: Identity, pack: str, chunks: Sequence[bytes], base: int | None = None) -> None:
    """A pack without a `base` holds an instance's input, and `sweep` leaves it."""
    for secret in manifests(owner, pack, chunks, base):
        await api.ensure(SECRETS, secret)


def manifests(owner: Identity, pack: str, chunks: Sequence[bytes], base: int | None = None) -> Iterator[Object]:
    for index, chunk in enumerate(chunks):
        metadata = owned_metadata(owner, _name(owner.name, pack, index), {names.PACK: pack})
        metadata["annotations"] = {} if base is None else {_BASE: str(base)}
        data = {"chunk": base64.b64encode(chunk).decode()}
        yield {"metadata": metadata, "type": _TYPE, "immutable": True, "data": data}


async def read(api: Api, namespace: str, instance: str, pack: str, chunks: int) -> bytes:
    data = b""
    for index in range(chunks):
        name = _name(instance, pack, index)
        secret = await api.get(SECRETS, namespace, name)
        if secret is None or secret.get("type") != _TYPE:
            raise MissingPackError(f"the Secret {name}, which holds part of the state, is missing")
        data += secret_bytes(secret)["chunk"]
    return data


async def delete(api: Api, owner: Identity, packs: Mapping[str, int]) -> None:
    for pack, chunks in packs.items():
        for index in range(chunks):
            await api.delete(SECRETS, owner.namespace, _name(owner.name, pack, index))


async def sweep(api: Api, instance: Object, cited: Collection[str]) -> None:
    """Deletes what failed commits and crashes left. A pack whose commit could still succeed stays."""
    metadata = instance["metadata"]
    for secret in await api.list(
        SECRETS, metadata["namespace"], {names.INSTANCE_UID: metadata["uid"]}, metadata_only=True
    ):
        base = annotations_of(secret).get(_BASE)
        if base and int(base) < version_of(instance) and label_of(secret, names.PACK) not in cited:
            await api.delete(SECRETS, metadata["namespace"], secret["metadata"]["name"])


async def sweep_inputs(api: Api, instance: Object, needed: Collection[str]) -> None:
    """Deletes the input packs that the instance owns. One that is newer than this version of the instance stays."""
    metadata = instance["metadata"]
    for secret in await api.list(
        SECRETS, metadata["namespace"], {names.INSTANCE_UID: metadata["uid"]}, metadata_only=True
    ):
        pack = label_of(secret, names.PACK)
        is_input = pack and _BASE not in annotations_of(secret)
        if is_input and pack not in needed and version_of(secret) < version_of(instance):
            await api.delete(SECRETS, metadata["namespace"], secret["metadata"]["name"])
