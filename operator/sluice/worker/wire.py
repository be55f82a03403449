"""The subjects and messages that the operator and its workers exchange. docs/wire-protocol.md describes them."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypeVar

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from sluice.values import artifact_names, codec
from sluice.values.task_errors import ErrorStatus, ErrorType

HEARTBEAT_SECONDS = 1
# A run, the Unix time in seconds after which nobody may claim the attempt, and the step and attempt numbers.
ATTEMPT_ID = r"[0-9a-f]{24}\.[0-9]{1,12}\.[0-9]{1,18}-[0-9]{1,18}"
UPLOAD_ID = r"[0-9a-f]{16}"
_Time = Annotated[int, Meta(ge=0, le=253_402_214_400_000)]
NULL = Raw(b"null")
# Ends the subject of an attempt's checkpoints, which lies under that of its result and so needs no other permission.
CHECKPOINT = ".checkpoint"
# A header on a wake: the task is still being stored.
EARLY = "Sluice-Early"
_M = TypeVar("_M", bound=Struct)


class ArtifactAccess(Struct, frozen=True):
    """Where an attempt trades its token for the URLs of its own artifacts."""

    url: Annotated[str, Meta(pattern=r"\Ahttps?://")]
    token: str


class ArtifactContent(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=rf"\A{artifact_names.NAME}\Z")]
    # Of the tar stream.
    digest: Annotated[str, Meta(pattern=rf"\A{artifact_names.DIGEST}\Z")]
    # The bytes in its files.
    size: Annotated[int, Meta(ge=0, le=2**53)]
    chunks: Annotated[int, Meta(ge=1, le=999_999)]


class Upload(ArtifactContent, frozen=True):
    """An artifact whose chunks have all been stored, under an id that the uploader made up."""

    id: Annotated[str, Meta(pattern=rf"\A{UPLOAD_ID}\Z")]


class PlannedInput(Struct, frozen=True):
    name: str
    path: str
    artifacts: list[ArtifactContent]


class PlannedOutput(Struct, frozen=True, rename="camel"):
    name: str
    path: str
    on_failure: bool


class ArtifactPlan(Struct, frozen=True):
    """What the task declares. A queue task has no paths."""

    inputs: list[PlannedInput]
    outputs: list[PlannedOutput]


class ChunkPlace(Struct, frozen=True):
    """A short-lived URL for one chunk, the headers to send to it, and the keys that may open the chunk."""

    url: str
    headers: dict[str, str]
    # The first is the one that seals.
    keys: list[bytes]


class TaskExit(Struct, frozen=True):
    """For a pod's uploader: how the task's own container stands."""

    ended: bool = False
    succeeded: bool = False


class Assignment(Struct, frozen=True, kw_only=True, rename="camel"):
    """One attempt of a task, as a worker gets it."""

    protocol: Literal[1]
    id: Annotated[str, Meta(pattern=rf"\A{ATTEMPT_ID}\Z")]
    epoch: str
    # No worker may begin the attempt after this time.
    expires: _Time
    deadline: _Time | None = None
    handler: str
    handler_version: str
    payload_version: str
    idempotency_key: str
    attempt: int
    recovery: Literal["IDEMPOTENT", "RECONCILE_ONLY"]
    instance: str = ""
    step: str = ""
    business_key: str = ""
    payload: Raw
    # Present only if the task declares artifacts.
    artifacts: ArtifactAccess | UnsetType = UNSET
    # Completes the attempt from outside. Absent if the attempt cannot be deferred.
    token: str | UnsetType = UNSET
    # What an earlier attempt of the step saved.
    checkpoint: Raw = NULL
    # The attempt's span, in W3C's form. Present only if the run is traced.
    traceparent: str | UnsetType = UNSET


class Claim(Struct, frozen=True, omit_defaults=True):
    worker: str = ""
    # Tells a worker whose claim got no answer whether the stored one is its own.
    nonce: str = ""
    # The operator took the claim, so that no worker can.
    withdrawn: bool = False


class Result(Struct, frozen=True, omit_defaults=True, rename="camel"):
    outcome: Literal["success", "fail", "retry", "error", "interrupted", "deferred"]
    result: Raw = NULL
    message: str = ""
    retry_after_ms: Annotated[int, Meta(ge=0)] = 0
    artifacts: Annotated[list[Upload], Meta(max_length=artifact_names.MOST_AT_ONCE)] = []
    # With the outcome "fail".
    error_type: ErrorType = ""
    error_status: ErrorStatus = 500
    error_data: Raw = NULL
    # The attempt's last checkpoint, from a worker that has no ledger to store it in.
    checkpoint: Raw = Raw()


class Heartbeat(Struct, frozen=True):
    worker: Annotated[str, Meta(max_length=300)]
    # Each is NAME@VERSION. There are none while the worker drains.
    handlers: list[str] = []
    # The attempts that it has claimed or is claiming, until their results are stored.
    running: list[str] = []
    # How many messages it has dropped since its last heartbeat.
    dropped: Annotated[int, Meta(ge=0, le=2**32)] = 0


class Cancel(Struct, frozen=True):
    id: str
    # Whether to interrupt the handler, or only to let it know.
    interrupt: bool = False


def read(data: bytes, type: type[_M]) -> _M:
    """Raises ValueError."""
    try:
        return codec.load_as(data, type)
    except ValueError as error:
        raise ValueError(str(error)[:200]) from None


def handler_id(name: str, version: str) -> str:
    return f"{name}@{version}"


class Lane(NamedTuple):
    """The tasks of one handler at one priority. NATS has no priorities, so each lane has its own consumer."""

    priority: int
    # A handler's name may hold dots, which a subject's token may not.
    digest: str

    @classmethod
    def of(cls, handler: str, priority: int) -> "Lane":
        return cls(priority, hashlib.sha256(handler.encode()).hexdigest()[:16])

    @property
    def consumer(self) -> str:
        return f"{self.priority}_{self.digest}"


@dataclass(frozen=True)
class Address:
    """The names that belong to one queue."""

    namespace: str
    queue: str

    def subject(self, *tokens: object) -> str:
        return ".".join(map(str, ("sluice", self.namespace, self.queue, *tokens)))

    @property
    def tasks(self) -> str:
        """The stream of attempts that wait for a worker."""
        return f"sluice_{self.namespace}_{self.queue}_tasks"

    @property
    def ledger(self) -> str:
        """The stream that holds the epoch, the claims and the results."""
        return f"sluice_{self.namespace}_{self.queue}_ledger"

    @property
    def epoch(self) -> str:
        return self.subject("ledger", "epoch")

    @property
    def barrier(self) -> str:
        """Where the operator writes to learn how far the ledger goes."""
        return self.subject("ledger", "barrier")

    def task(self, lane: Lane, id: str = ">") -> str:
        return self.subject("task", *lane, id)

    def claim(self, id: str) -> str:
        return self.subject("ledger", "claim", id)

    def result(self, id: str) -> str:
        return self.subject("ledger", "result", id)

    def checkpoint(self, id: str) -> str:
        return self.result(id) + CHECKPOINT

    def worker_permissions(self) -> dict[str, list[str]]:
        """All that a worker's NATS user needs."""
        api = [
            f"CONSUMER.NAMES.{self.tasks}",
            f"CONSUMER.MSG.NEXT.{self.tasks}.*",
            f"STREAM.MSG.GET.{self.tasks}",
            f"STREAM.MSG.GET.{self.ledger}",
        ]
        own = [self.claim(">"), self.result(">"), self.subject("heartbeat")]
        # The newer form has a domain and an account before the stream. Its length keeps it from matching the older
        # form of another stream.
        acknowledgements = [f"$JS.ACK.{self.tasks}.>", f"$JS.ACK.*.*.{self.tasks}.*.*.*.*.*.>"]
        return {
            "publish": [*own, *acknowledgements, *(f"$JS.API.{name}" for name in api)],
            "subscribe": [self.subject("wake"), self.subject("cancel"), self.subject("inbox", ">")],
        }
