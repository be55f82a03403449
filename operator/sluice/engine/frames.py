"""A frame is the state of one task that is under way. These structs are stored: `state.py` says how they may change."""

from collections.abc import Iterator
from typing import Any, Literal, NotRequired, TypedDict

from msgspec import Struct, field
from msgspec.structs import replace

from sluice.engine.boxes import Box, Journal

Recovery = Literal["IDEMPOTENT", "RECONCILE_ONLY"]
# "withdraw" stops an attempt only if it has not begun; "abort" stops it in any case.
Stopping = Literal["withdraw", "abort"]
ReviewAction = Literal["retry", "succeed", "fail"]
PermitKind = Literal["queue", "lock", "concurrency", "instances", "pods"]
# These are stored, so none may be removed.
WaitReason = Literal[
    # Opened by a body.
    "Timer",
    "Backoff",
    "Signal",
    "Review",
    "Permit",
    "Healing",
    "Deferred",
    # Of the whole run, while its record's buffer is full.
    "Archive",
    # For a lock or a limit.
    "Lock",
    "Concurrency",
    "InstanceLimit",
    "PodLimit",
    # Reported by an executor, for an attempt that is held up.
    "Agent",
    "Artifacts",
    "Child",
    "DefinitionNotFound",
    "ImagePull",
    "Initializing",
    "Messages",
    "NoQueue",
    "NoWorker",
    "Paced",
    "PodConfiguration",
    "PodRefused",
    "QueueUnavailable",
    "Quota",
    "Resource",
    "StoreUnavailable",
    "Unschedulable",
]


class Failure(Struct, frozen=True, omit_defaults=True):
    # One of: raised, timeout, expression, validation, configuration, authentication, authorization, communication,
    # runtime, cancelled, breach, limit.
    kind: str
    title: str
    detail: str = ""
    status: int = 500
    type: str = ""
    # Facts for people and for triage, such as exitCode, reason and pod.
    evidence: dict[str, Any] = {}
    # Where it happened; the engine fills these in.
    task: str = ""
    node: str = ""
    pointer: str = ""
    # True if a person chose this failure, so that it does not go to review again.
    decided: bool = False
    # True if its text holds none of the run's data, so that status may always show it.
    public: bool = False
    # The JSON text of the data that a handler failed with, if it gave any.
    data: str = ""

    @property
    def fatal(self) -> bool:
        """Whether no catch can handle the failure."""
        return self.kind in ("cancelled", "breach", "limit")

    @property
    def message(self) -> str:
        return f"{self.title}: {self.detail}" if self.detail else self.title


class Wait(Struct, frozen=True, omit_defaults=True):
    id: str
    reason: WaitReason
    since: int
    until: int | None = None
    # For people. No code may depend on its wording.
    message: str = ""
    # For a Child wait: the child instance's name.
    child: str = ""
    # For a Lock or Concurrency wait: the names of some instances that hold it.
    holders: tuple[str, ...] = ()

    @property
    def is_for_work(self) -> bool:
        """Whether an attempt waits for its own work, which goes on elsewhere. Any other wait holds an attempt up."""
        return self.reason in ("Agent", "Child", "Resource")


class Attempt(Struct, frozen=True, omit_defaults=True):
    number: int
    serial: int
    deadline: int | None = None
    stop: Stopping | None = None
    stopped_at: int = 0
    # What the executor wanted committed with the dispatch.
    ticket: Any = None
    # Set only in a run that has a `Recording` or a `Trace`.
    began: int = 0
    # True once its executor has let go of it, and only a completion can end it. See deferral.py.
    deferred: bool = False
    # For how long earlier waits held it up, as for an image or a worker. Counted only in a run that has a `Recording`.
    held: int = 0

    @property
    def overdue(self) -> bool:
        """Whether its own deadline had passed when it was told to stop."""
        return self.deadline is not None and self.deadline <= self.stopped_at


class Permit(Struct, frozen=True, omit_defaults=True):
    """A claim on something that runs share: a queue's concurrency key, a lock, or a place under a limit."""

    # The queue's id or the definition's name, for the kinds that have one.
    pool: str
    key: str
    since: int
    held: bool = False
    kind: PermitKind = "queue"
    # From the run's counter, so that a late grant cannot be taken for that of a later claim. A queue's has none.
    serial: int = 0
    limit: int = 1
    # Orders the claims that have the same `since`.
    rank: int = 0
    # True if the key may hold classified or secret data.
    hidden: bool = False
    # True if a run that had begun asks again, for a retry.
    retried: bool = False


class Artifact(TypedDict):
    """This is stored, so a new field must be optional."""

    name: str
    # Where its chunks lie, in the namespace's view of the store. That may be under another run.
    prefix: str
    # Of the content: equal files, names and modes give equal digests.
    digest: str
    # The bytes in its files.
    size: int
    chunks: int
    # The name and the id of the task that produced it, and its position in each enclosing loop. An artifact that the
    # run was given at its start has none of these.
    task: NotRequired[str]
    node: NotRequired[str]
    items: NotRequired[list[int]]
    # True if the task failed, and kept it through `onFailure`.
    failed: NotRequired[bool]


class CacheOrigin(TypedDict):
    """The run whose result a step took from the cache, and when that result was made."""

    run: str
    runId: str
    at: str


class Checkpoint(Struct, frozen=True, omit_defaults=True):
    """What a step's latest attempt last saved for the next."""

    # The task's name, for a reader that lacks the program.
    task: str
    value: Box
    # From a retry of the run until the step makes its request again: the request that this was saved for.
    request: Box | None = None


class Work(Struct, omit_defaults=True):
    """A step that acts on the world, through all its attempts."""

    request: Box | None = None
    attempts: int = 0
    # Attempts charged to the retry policy, and attempts lost to the infrastructure.
    spent: int = 0
    lost: int = 0
    in_flight: Attempt | None = field(default=None, name="flight")
    # Attempts whose outcome is unknown. The step cannot end while there is one.
    unknown_attempts: tuple[Attempt, ...] = field(default=(), name="doubts")
    # The latest attempt's failure, and whether no further attempt may be made.
    failure: Failure | None = None
    exhausted: bool = False
    permit: Permit | None = None
    # For a step with artifacts: its `artifacts.Exchange`, and what its latest attempt produced, until the step ends.
    exchange: Box | None = None
    produced: Box | None = None
    # For a step with a cache: its `caching.Caching`.
    cache: Box | None = None
    # In a saga: the digest of the request, by which a retry that goes back recognises the call.
    digest: str = ""
    checkpoint: Checkpoint | None = None

    @property
    def open_attempts(self) -> tuple[Attempt, ...]:
        """Those on which a report would count."""
        return (*self.unknown_attempts, self.in_flight) if self.in_flight else self.unknown_attempts


class OpenSpan(Struct, frozen=True, array_like=True):
    """A run's spans are numbered from 1. The run's own has the parent 0."""

    number: int
    parent: int
    started: int


class Frame(Struct, omit_defaults=True):
    node: str
    data: Box
    # The counter in the step's idempotency key, given on first entry.
    key: int = 0
    entered: bool = False
    # True if the last pass ended its slice before entering this frame.
    deferred: bool = False
    started: int = 0
    deadline: int | None = None
    input: Box | None = None
    variables: Box | None = None
    # Which iteration or branch of its parent this is.
    item: int | None = None
    # `index`, `memo`, `carry` and `results` are the body's own, and each body says what it keeps in them.
    index: int = 0
    memo: Box | None = None
    carry: Box | None = None
    results: Journal = Journal()
    children: list["Frame"] = []
    # A parallel loop's failed items, and how many of the first of them a retry has yet to take up.
    parked: Journal = Journal()
    resuming: int = 0
    wait: Wait | None = None
    work: Work | None = None
    # What the task holds, in the order of asking. Only the last may still be awaited.
    permits: tuple[Permit, ...] = ()
    # The body's result, when it has to be held.
    result: Box | None = None
    then: str | None = None
    # What flows on from a step that completed while the work around it was ending. A retry goes on with it.
    output: Box | None = None
    failure: Failure | None = None
    rescue: "Frame | None" = None
    # On the root: the steps that are being undone. See sagas/undoing.py.
    undoing: tuple["Frame", ...] = ()
    # True while an enclosing task is ending, so that nothing new may start here.
    halted: bool = False
    # Set if the step's result came from the cache.
    cached: CacheOrigin | None = None
    # Set only in a run whose trace is sampled.
    span: OpenSpan | None = None
    # The task's prompt, as it was computed on entry.
    prompt: Box | None = None

    def below(self) -> list["Frame"]:
        below = [*self.children, self.rescue] if self.rescue else self.children
        return [*below, *self.undoing] if self.undoing else below

    def walk(self) -> Iterator["Frame"]:
        """This frame and all below it, depth first, with a parent before its children."""
        ahead = [self]
        while ahead:
            yield (frame := ahead.pop())
            ahead += reversed(frame.below())

    def copy(self) -> "Frame":
        return replace(
            self,
            children=[child.copy() for child in self.children],
            work=self.work and replace(self.work),
            rescue=self.rescue and self.rescue.copy(),
            undoing=self.undoing and tuple(frame.copy() for frame in self.undoing),
        )
