"""Reading Kubernetes objects."""

from typing import Any

Object = dict[str, Any]
# A namespace and a name.
Key = tuple[str, str]


def key_of(obj: Object) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def version_of(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])


def label_of(obj: Object, name: str) -> str:
    return str((obj["metadata"].get("labels") or {}).get(name, ""))


def annotations_of(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def condition(obj: Object, type: str) -> dict[str, Any]:
    return next((found for found in obj.get("status", {}).get("conditions") or () if found["type"] == type), {})


def phase_of(instance: Object) -> str:
    return str(instance.get("status", {}).get("phase", "Pending"))


def message_of(obj: Object) -> str:
    return str(condition(obj, "Ready").get("message", "The operator has not seen it yet"))
