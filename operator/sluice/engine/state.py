"""An instance's execution state: its tree of frames, and all that belongs to the run as a whole.

These structs are the stored format. A field may be added with a default; anything else needs a new version in
`storage.py`, and a migration.
"""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from sluice.engine.boxes import Box, Journal
from sluice.engine.entries import Entry
from sluice.engine.frames import Failure, Frame, Permit, Wait
from sluice.values import limits
from sluice.values.levels import Level, Sensitivity
from sluice.values.sizes import SizeCache

Ending = Literal["completed", "failed", "cancelled"]


class Saga(Struct, frozen=True, omit_defaults=True):
    """What a run needs to undo its steps, and to do them again. sagas/log.py describes the entries."""

    # Where a retry goes back to: one of the workflow's own tasks, with the data and the context that it began with.
    node: str
    data: Box
    context: Box | None = None
    # The steps since then that would have to be undone, and the calls that would stand, oldest first.
    owed: Journal = Journal()
    standing: Journal = Journal()
    # The calls from before a retry went back, which it has yet to meet again.
    recallable: Journal = Journal()
    # True once the run's own ending has begun to undo steps.
    undone: bool = False
    # Why a retry could not go back, if it could not.
    bar: str = ""
    # The keys of the frames around a step that was not undone. A `try` among them may not retry.
    barred: tuple[int, ...] = ()
    # `State.artifacts` as `node` began. If the state was stored without them, going back leaves all artifacts in place.
    artifacts: Journal | None = None


class Signal(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    payload: Box
    correlation: str = ""
    version: str = ""
    sender: str = ""
    # The attributes of the CloudEvent, when it came as one.
    attributes: dict[str, Any] = {}
    # The id of the only wait that may take it. Such a signal never outlasts its pass, so this is never stored.
    wait: str = ""
    note: str = ""
    # The name of the task whose next output the sender waits for.
    answer_from: str = ""

    def may_reach(self, frame: Frame) -> bool:
        return not self.wait or (frame.wait is not None and frame.wait.id == self.wait)


class Answer(Struct, frozen=True, omit_defaults=True):
    """The output that a signal's sender asked for. See signals/answers.py."""

    signal: str
    task: str
    # If a listen with `foreach` took the signal: that step's counter, and the index of the signal's iteration.
    iteration: tuple[int, int] | None = None
    output: Box | None = None
    too_large: bool = False

    @property
    def given(self) -> bool:
        return self.output is not None or self.too_large


class Receipt(Struct, frozen=True, omit_defaults=True):
    """What became of a command."""

    kind: str
    id: str
    at: int
    sender: str = ""
    rejected: str = ""
    note: str = ""


class Identity(Struct, frozen=True, omit_defaults=True):
    run_id: str
    uid: str = ""
    name: str = ""
    namespace: str = ""
    business_key: str = ""
    # How many ancestors the instance has.
    level: int = 0


class BufferedEntry(Struct, frozen=True, omit_defaults=True, array_like=True):
    """An entry with its values apart, so that a value that the state also holds elsewhere is stored once."""

    entry: Entry
    input: Box | None = None
    output: Box | None = None


class Series(Struct, frozen=True, omit_defaults=True):
    """Names the batches that one object wrote, from entry `first` on. A restored instance is another object."""

    id: str
    uid: str
    first: int = 0


class Recording(Struct, omit_defaults=True):
    """A run's whole record. Entries are numbered from 0: the store has the first `stored`, and the buffer the rest."""

    series: tuple[Series, ...]
    stored: int = 0
    buffer: list[BufferedEntry] = []
    # The buffer's, roughly, in bytes.
    size: int = 0
    # Since when a task has been waiting for room in the buffer.
    blocked_since: int | None = None
    # What the record lacks and why, for people.
    gap: str = ""
    # Only in the stored form, in place of a short buffer: its JSON in zlib's format. See storage.py.
    deflated: bytes = b""

    @property
    def count(self) -> int:
        return self.stored + len(self.buffer)

    @property
    def full(self) -> bool:
        return len(self.buffer) >= limits.BUFFERED_ENTRIES or self.size >= limits.BUFFERED_BYTES


class Round(Struct, frozen=True, omit_defaults=True):
    """A round after the first. See rounds.py."""

    number: int
    started: int
    input: Box
    # How many events the earlier rounds emitted.
    first_event: int = 0


class Trace(Struct, frozen=True, omit_defaults=True):
    """The trace that a run belongs to. See spans.py."""

    id: str
    # The id of the span that started the run, if one did.
    parent: str = ""
    sampled: bool = False
    # How many spans the run and its steps have opened.
    spans: int = 0


class State(Struct, omit_defaults=True, dict=True):
    identity: Identity
    started: int
    input: Box
    root: Frame | None = None
    revision: str = ""
    counter: int = 0
    # None in the first round. `started` and `input` stay those of the first.
    round: Round | None = None
    # Set from when a task ends the round until the next has begun.
    next_input: Box | None = None
    context: Box | None = None
    # The stored form of `sensitivity`. Only `absorb` changes these two.
    taint: Level = "PUBLIC"
    holds_secret: bool = field(default=False, name="secretive")
    suspended: bool = False
    # A review of the instance as a whole; nothing moves until it is resolved.
    hold: Wait | None = None
    # The permits that the whole run needs, and the calls that need one for their pod. The driver sets both.
    limits: tuple[Permit, ...] = ()
    pod_routes: tuple[str, ...] = ()
    # True from a retry until the run has those permits again.
    readmitting: bool = False
    ending: Ending | None = None
    ended: int | None = None
    output: Box | None = None
    failure: Failure | None = None
    inbox: list[Signal] = []
    # The ids of recent signals, so that a repeat is not delivered.
    seen: Journal = Journal()
    answers: tuple[Answer, ...] = ()
    # The events that the run has emitted, but for the first `forgotten_events`. See signals/emissions.py.
    events: Journal = Journal()
    forgotten_events: int = 0
    history: Journal = Journal()
    # Who decided what: the commands that took effect, and the signals that steps took.
    decisions: Journal = Journal()
    taken: Journal = Journal()
    # Each task's last output by name, and their size, if the program keeps them. The mapping is never changed in place.
    outputs: dict[str, Box] = {}
    outputs_size: int = 0
    # The artifacts that steps can see, oldest first. `artifacts.py` keeps it.
    artifacts: Journal = Journal()
    # How often each task has completed. Read both through completions.py.
    completions: dict[str, int] = {}
    shelved_completions: Journal = Journal()
    # The task names that have served as a wait's id, and so cannot again.
    wait_names: list[str] = []
    saga: Saga | None = None
    receipts: list[Receipt] = []
    retry_tokens: list[str] = []
    # Each deadline up to this time has been judged.
    judged: int = 0
    # For how many more slices the deadlines wait, since tasks that follow an input are still being computed.
    spare_slices: int = 0
    # For a child: the time of the last input or deadline that took it forward. Its parent dates the result by this.
    caused: int = 0
    # Set where there is an object store.
    recording: Recording | None = None
    # Set if the run began where tracing was on.
    trace: Trace | None = None
    # Small facts that a driver or a body commits with the state (see ledger.py). Values are never changed in place.
    ledger: dict[str, Any] = field(default_factory=dict)

    @property
    def scale(self) -> SizeCache:
        """The cache of values' sizes. It is handed from state to state, and is not stored."""
        if "_scale" not in self.__dict__:
            self.__dict__["_scale"] = SizeCache()
        scale: SizeCache = self.__dict__["_scale"]
        return scale

    @property
    def sensitivity(self) -> Sensitivity:
        return Sensitivity(self.taint, self.holds_secret)

    def absorb(self, sensitivity: Sensitivity) -> None:
        """Raises the run's sensitivity to cover data that could have entered it."""
        joined = self.sensitivity.join(sensitivity)
        self.taint, self.holds_secret = joined.level, joined.holds_secret

    @property
    def must_redact(self) -> bool:
        return self.sensitivity.must_redact

    @property
    def present_round(self) -> Round:
        return self.round or Round(1, self.started, self.input)

    def frames(self) -> Iterator[Frame]:
        return self.root.walk() if self.root else iter(())

    def copy(self) -> "State":
        copied = replace(
            self,
            root=self.root and self.root.copy(),
            inbox=[*self.inbox],
            completions={**self.completions},
            wait_names=[*self.wait_names],
            receipts=[*self.receipts],
            retry_tokens=[*self.retry_tokens],
            recording=self.recording and replace(self.recording, buffer=[*self.recording.buffer]),
            ledger={**self.ledger},
        )
        # What is handed from state to state without being stored: the sizes, and the spans that have ended.
        copied.__dict__.update(self.__dict__, _scale=self.scale)
        return copied
