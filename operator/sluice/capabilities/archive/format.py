"""How a run is stored. Each object here but `borrows` is in the store's envelope, and JSON has a format version.

    runs/<run id>/record/head/<ended>-<entries>                     the run at one of its ends; the last one counts
    runs/<run id>/record/borrows                                    empty: a head cites another run's artifacts
    runs/<run id>/record/entries/<series>/<end>-<first>             the entries from number `first` to before `end`
    runs/<run id>/logs/list/<step>-<attempt>.<task>.<nonce>         describes a log, and is written after its parts
    runs/<run id>/logs/text/<step>-<attempt>.<nonce>/<part>         a log's text, which is not JSON

Only committed entries are written, and a committed entry never changes. So batches of one series agree wherever they
overlap, and a write that is repeated or lands late changes nothing. The head holds the final state, and in it the
entries that no batch holds, so a short run is one object.

`borrows` is a marker of zero bytes, with no envelope and no version. It is written before a head that cites an artifact
outside the run's own prefix. The sweeper reads a run's heads only if it has this marker, or several heads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from sluice.api import names
from sluice.engine import artifacts
from sluice.engine.boxes import Box
from sluice.engine.state import BufferedEntry, State
from sluice.kube.objects import Object, annotations_of, condition, key_of
from sluice.store import layout
from sluice.store.errors import UnreadableError
from sluice.values import codec
from sluice.values.levels import Level, Sensitivity, highest
from sluice.values.times import parse_time

VERSION = 1
# Folders under a run's prefix.
HEADS, LOGS, LOG_TEXTS = ("record", "head"), ("logs", "list"), ("logs", "text")
BORROWS = "record/borrows"
_T = TypeVar("_T")
# An object with more fields than this is stored as one value.
_SPLIT_FIELDS = 512


class Summary(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One line of a list. It holds only what anyone who may list instances can see of a live one."""

    run_id: str
    name: str
    definition: str
    phase: str
    # In milliseconds.
    started: int
    ended: int | None = None
    version: str = ""
    business_key: str = ""
    labels: dict[str, str] = {}
    classification: Level = "PUBLIC"
    # The message of its Ready condition.
    message: str = ""


@dataclass(frozen=True)
class Run:
    """A run, live or archived."""

    # The WorkflowInstance. An archived one has no `status.state`.
    instance: Object
    # None if it never began.
    state: State | None = None
    # The spec of the definition, as the run's last revision pinned it. `check_dump` compiles it.
    definition: Object | None = None
    # Why it was archived before it had ended, if it was.
    cut_off: str = ""

    @property
    def run_id(self) -> str:
        return run_id_of(self.instance)

    @property
    def summary(self) -> Summary:
        return summary_of(self.instance)

    @property
    def sensitivity(self) -> Sensitivity:
        """Of its state and its entries. Where `must_redact` is true, only those who may read Secrets may see them."""
        return self.state.sensitivity if self.state else Sensitivity(self.summary.classification)

    @property
    def count(self) -> int:
        """How many entries its record has."""
        return self.state.recording.count if self.state and self.state.recording else 0

    @property
    def lineage(self) -> list[str]:
        """The uids of the instances that have had its state, oldest first. Each restore from a backup adds one."""
        if self.state is None:
            return [self.instance["metadata"]["uid"]]
        series = self.state.recording.series if self.state.recording else ()
        return [*dict.fromkeys([*(each.uid for each in series), self.state.identity.uid])]

    @property
    def artifact_prefixes(self) -> set[str]:
        return {artifact["prefix"] for artifact in artifacts.cited(self.state)} if self.state else set()

    @property
    def gap(self) -> str:
        """What the record lacks and why, for people. Empty if it is whole."""
        recording = self.state and self.state.recording
        late = recording.gap if recording else "The run has no record yet." if self.state else ""
        return f"{late} {self.cut_off}".strip()


class Log(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One attempt's log, or that of one of its init containers and sidecars."""

    run_id: str
    # An instance that is restored without its status has the run id of its original, and counts its steps afresh.
    instance_uid: str = ""
    task: str
    # The step's counter, and its position in each enclosing loop or fork.
    key: int
    items: tuple[int, ...] = ()
    attempt: int
    # Empty for the task's own log.
    container: str = ""
    nonce: str
    size: int = 0
    parts: int = 0
    # What the log lacks and why, for people. Empty if it is whole.
    gap: str = ""
    # The run's, when the log was kept.
    level: Level = "PUBLIC"
    holds_secret: bool = False

    @property
    def sensitivity(self) -> Sensitivity:
        return Sensitivity(self.level, self.holds_secret)


class _Head(Struct, frozen=True):
    instance: dict[str, Any]
    state: State | None
    definition: dict[str, Any] | None
    cut_off: str = ""


class _Stored(Struct):
    v: int
    body: msgspec.Raw = msgspec.Raw(b"null")
    # Each value that the body cites. One step's output is often the next one's input, and is stored once.
    values: msgspec.Raw = msgspec.Raw(b"[]")


def run_id_of(instance: Object) -> str:
    run_id = instance.get("status", {}).get("runId") or annotations_of(instance).get(names.RUN_ID)
    return str(run_id or instance["metadata"]["uid"])


def summary_of(instance: Object) -> Summary:
    status, spec, metadata = instance.get("status", {}), instance["spec"], instance["metadata"]
    return Summary(
        run_id=run_id_of(instance),
        name=key_of(instance)[1],
        definition=spec["definition"],
        phase=status.get("phase", "Pending"),
        started=parse_time(status.get("startedAt") or metadata["creationTimestamp"]),
        ended=parse_time(status["completedAt"]) if "completedAt" in status else None,
        version=status.get("version", ""),
        business_key=spec.get("businessKey") or "",
        labels=metadata.get("labels") or {},
        classification=highest(status.get("classification"), spec.get("classification")),
        message=condition(instance, "Ready").get("message", ""),
    )


def head_prefix(run_id: str) -> str:
    return layout.run_prefix(run_id, *HEADS)


def head_key(run: Run) -> str:
    return f"{head_prefix(run.run_id)}{run.summary.ended or 0:014}-{run.count:012}"


def borrows_key(run_id: str) -> str:
    return layout.run_prefix(run_id) + BORROWS


def batch_prefix(run_id: str, series: str) -> str:
    return layout.run_prefix(run_id, "record", "entries", series)


def batch_name(first: int, end: int) -> str:
    """The end comes first, so that a list that starts after `batch_name(0, n + 1)[:12]` finds entry n at once."""
    return f"{end:012}-{first:012}"


def log_prefix(run_id: str) -> str:
    return layout.run_prefix(run_id, *LOGS)


def log_key(log: Log) -> str:
    return f"{log_prefix(log.run_id)}{call_name(log.key, log.attempt)}.{names.digest(log.task)}.{log.nonce}"


def log_part_key(log: Log, part: int) -> str:
    return layout.run_prefix(log.run_id, *LOG_TEXTS, f"{call_name(log.key, log.attempt)}.{log.nonce}") + f"{part:06}"


def call_name(key: int, attempt: int) -> str:
    return f"{key:012}-{attempt:06}"


def encode(body: object) -> bytes:
    values: list[Any] = []
    positions: dict[int, int] = {}

    def cite(value: Any) -> int:
        if id(value) not in positions:
            positions[id(value)] = len(values)
            values.append(value)
        return positions[id(value)]

    def hook(item: Any) -> Any:
        if not isinstance(item, Box):
            return codec.store_exact(item)
        # A context changes in one field at each step, and shares the rest with the one before.
        if isinstance(item.value, dict) and len(item.value) <= _SPLIT_FIELDS:
            return {key: cite(member) for key, member in item.value.items()}
        return cite(item.value)

    encoded = msgspec.Raw(msgspec.json.encode(body, enc_hook=hook))
    return msgspec.json.encode(_Stored(VERSION, encoded, msgspec.Raw(codec.store(values))))


def decode(data: bytes, type: type[_T], place: str) -> _T:
    """Raises UnreadableError."""
    try:
        stored = msgspec.json.decode(data, type=_Stored)
        if stored.v > VERSION:
            raise UnreadableError(f"{place} in the store has format {stored.v}, which needs a newer Sluice")
        values = codec.restore(bytes(stored.values))

        def box(_: object, cited: int | dict[str, int]) -> Box:
            return Box(values[cited] if isinstance(cited, int) else {key: values[at] for key, at in cited.items()})

        decoder = msgspec.json.Decoder(type, dec_hook=box, float_hook=codec.stored_number)
        return decoder.decode(codec.keep_minus_zero(bytes(stored.body)))
    except (msgspec.DecodeError, ValueError, IndexError) as error:
        raise UnreadableError(f"{place} in the store is damaged: {error}") from None


def encode_run(run: Run) -> bytes:
    metadata = {name: value for name, value in run.instance["metadata"].items() if name != "managedFields"}
    status = {name: value for name, value in run.instance.get("status", {}).items() if name != "state"}
    instance = {**run.instance, "metadata": metadata, "status": status}
    return encode(_Head(instance, run.state, run.definition, run.cut_off))


def decode_run(data: bytes, place: str) -> Run:
    head = decode(data, _Head, place)
    return Run(head.instance, head.state, head.definition, head.cut_off)


def decode_batch(data: bytes, place: str) -> Sequence[BufferedEntry]:
    return decode(data, list[BufferedEntry], place)
