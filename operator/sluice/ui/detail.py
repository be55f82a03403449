"""A run as the page shows it, but for its steps."""

from typing import Any

from sluice.api import names
from sluice.api.instance import InstanceSpec
from sluice.console import advice
from sluice.console.progress import progress
from sluice.console.reading import InstanceReading
from sluice.kube.objects import Object, annotations_of, message_of
from sluice.ui.steps import text_of
from sluice.values import limits

_MAX_TEXT = 256 * limits.KIB
_MAX_WAITS = 32


def _text(value: Any) -> str:
    """For a value that is sent with every change of the run."""
    text = text_of(value)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}\n… `sluice get -o json` prints the rest"


def _wait(reading: InstanceReading, wait: Object, flags: str) -> Object:
    commands = [suggestion._asdict() for suggestion in advice.for_wait(reading.name, wait, flags)]
    signal = advice.expected_signal(wait) if wait["reason"] == "Signal" else None
    return wait | {"commands": commands, "signal": signal}


def detail(reading: InstanceReading, flags: str) -> Object:
    record, status, spec, state = reading.record(), reading.status, reading.obj["spec"], reading.state
    given = state.input.value if state else InstanceSpec.model_construct(**spec).given_input()
    failure = state and state.failure
    evidence = failure.evidence if failure else status.get("error", {}).get("evidence")
    return {
        **{name: record[name] for name in ("phase", "runId", "error", "startedAt", "completedAt", "classification")},
        "name": reading.name,
        "traceId": record.get("traceId"),
        "reference": reading.reference,
        "deleted": reading.deleted,
        "uid": reading.obj["metadata"]["uid"],
        "definition": spec["definition"],
        "version": status.get("version"),
        "revision": status.get("revision"),
        "businessKey": spec.get("businessKey"),
        "round": reading.round,
        "suspend": bool(spec.get("suspend")),
        "message": message_of(reading.obj),
        "hidden": reading.hidden,
        "evidence": _text(evidence) if evidence else None,
        "failedTask": failure.node if failure else None,
        "input": None if state is None and names.INPUT_PACK in annotations_of(reading.obj) else _text(given),
        "output": None if record["output"] is None else text_of(record["output"]),
        "outputOmitted": None if state else status.get("outputOmitted"),
        "events": _text(record["events"]) if record["events"] else None,
        "commands": status.get("commands", []),
        "decisions": record["decisions"],
        "artifacts": record.get("artifacts", []),
        "getArtifact": f"sluice artifacts get {reading.reference} NAME{flags}",
        "waiting": [_wait(reading, wait, flags) for wait in record["waiting"][:_MAX_WAITS]],
        "locks": reading.locks,
        "waits": len(record["waiting"]),
        "tasks": {id: vars(known) | {"note": known.note} for id, known in progress(reading).items()},
    }
