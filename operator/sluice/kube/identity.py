"""An instance's identity, and the objects that it owns."""

from collections.abc import Mapping

from sluice.api import names
from sluice.api.names import API_VERSION
from sluice.engine.state import Identity
from sluice.kube.objects import Object, annotations_of


def identify(instance: Object) -> Identity:
    metadata, annotations = instance["metadata"], annotations_of(instance)
    level = annotations.get(names.LEVEL, "")
    return Identity(
        run_id=annotations.get(names.RUN_ID) or metadata["uid"],
        uid=metadata["uid"],
        name=metadata["name"],
        namespace=metadata["namespace"],
        business_key=instance["spec"].get("businessKey", ""),
        level=int(level) if level.isdecimal() else 0,
    )


def owned_metadata(owner: Identity, name: str, labels: Mapping[str, str] | None = None) -> Object:
    """Metadata for an object that is deleted with the instance. The instance's labels are not copied, or a GitOps tool
    would take the object for one of its own and prune it."""
    reference = {"apiVersion": API_VERSION, "kind": "WorkflowInstance", "name": owner.name, "uid": owner.uid}
    own = {**names.MANAGED, names.INSTANCE: names.label(owner.name), names.INSTANCE_UID: owner.uid}
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": {**own, **(labels or {})},
        "ownerReferences": [reference | {"controller": True}],
    }
