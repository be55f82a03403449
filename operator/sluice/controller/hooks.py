"""Where a capability joins the controller. It inherits the classes that it needs, and overrides their methods.

`app/operator.py` lists the capabilities. Each hook is called on them in that order.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sluice.api import names
from sluice.dialects.definitions import Definition
from sluice.engine.effects import Call
from sluice.engine.inputs import Input
from sluice.engine.state import State
from sluice.kube.objects import Key, Object, label_of
from sluice.runtime.executor import InstanceContext

BackgroundTask = Callable[[], Awaitable[None]]


@dataclass
class Admission:
    """One request to a webhook."""

    kind: str
    new: Object
    old: Object | None
    user: Mapping[str, Any]
    # The request is the operator's own.
    own: bool = False
    dry_run: bool = False
    # Set for a WorkflowDefinition that passed the static checks.
    definition: Definition | None = None
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def spec_changed(self) -> bool:
        """An object from another shard counts as changed, since nobody there may have checked it."""
        return self.old is None or self.moved or self.old.get("spec") != self.new.get("spec")

    @property
    def moved(self) -> bool:
        return self.old is not None and label_of(self.old, names.SHARD) != label_of(self.new, names.SHARD)


@dataclass(frozen=True)
class InstanceSnapshot:
    """An instance with its decoded state, and the calls that this state awaits."""

    obj: Object
    context: InstanceContext
    state: State
    calls: list[Call]

    def on(self, obj: Object) -> "InstanceSnapshot":
        """The same state, with another version of the instance."""
        return InstanceSnapshot(obj, self.context, self.state, self.calls)


@dataclass(frozen=True)
class Commit:
    """A status write that changed an instance."""

    before: InstanceSnapshot
    inputs: list[Input]


# The reason of an instance that cannot read or commit its state until the object store is back.
STORE_UNAVAILABLE = "StoreUnavailable"


class BlockedError(Exception):
    """An instance or a definition has to wait. Its status shows why, and it is tried again after `retry` seconds."""

    def __init__(self, reason: str, message: str, retry: float = 5) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.retry = retry


class AdmissionHooks:
    """Decides what may be applied, and what may be published."""

    def stamps(self, admission: Admission) -> Mapping[str, str | None]:
        """The annotations that the mutating webhook sets on a definition or a ticket, or with None, removes."""
        return {}

    async def admit(self, admission: Admission) -> None:
        """Adds errors and warnings, once the static checks have passed."""

    async def complete_definition(self, obj: Object, definition: Definition) -> Definition:
        """Returns the definition to publish, with any outside documents that it wants. May raise BlockedError."""
        return definition

    async def check_definition(self, obj: Object, definition: Definition) -> None:
        """Raises BlockedError to keep a definition from being published for now."""


class InputHooks:
    """Prepares an advance. The methods are in the order of their calls, and each may raise BlockedError."""

    async def catch_up(self, snapshot: InstanceSnapshot, steps: Mapping[int, int]) -> None:
        """Reads live what `collect` may lack for these steps: a map from a step's counter to its deadline."""

    async def collect(self, snapshot: InstanceSnapshot) -> Iterable[Input]:
        return ()

    def refuse(self, snapshot: InstanceSnapshot, input: Input) -> Input:
        """Returns the input, or its refusal."""
        return input

    async def revise(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> InstanceSnapshot:
        """Returns the instance to advance, perhaps on another revision. If that fails, refuses the input in place."""
        return snapshot

    def put_off(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> None:
        """These inputs came after a deadline that is still to be judged, so `collect` must return them again."""

    async def secrets(self, snapshot: InstanceSnapshot) -> Mapping[str, Any]:
        """Values for expressions, which are never stored."""
        return {}


class CommitHooks:
    """Follows an instance from commit to commit."""

    async def before_commit(self, before: InstanceSnapshot, after: State) -> None:
        """May add to `after.ledger`. The commit can still fail."""

    async def committed(self, snapshot: InstanceSnapshot, commit: Commit | None) -> None:
        """Runs at the end of each reconcile that read the state. `commit` is None if that reconcile wrote nothing."""

    async def finished(self, obj: Object) -> None:
        """Runs at the end of each reconcile of a finished instance, and after a restart, without reading its state."""

    def forget(self, key: Key, uid: str) -> None:
        """The instance is gone."""


class FinalizerHooks:
    """Keeps a deleted instance until something has been done for it, or until the finalizer's deadline."""

    def needs_finalizer(self, snapshot: InstanceSnapshot) -> bool:
        return False

    def holds_from_start(self, definition: Definition) -> bool:
        """Whether the first commit of its instances will need the finalizer. A wrong answer only costs a write."""
        return False

    async def abandoned(self, obj: Object) -> None:
        """Runs before a deleted instance is let go with its cleanup unfinished. Its state may be gone."""


class BackgroundHooks:
    """Work that belongs to the process, and to no instance."""

    async def serve(self) -> None:
        """Starts servers, on every replica, whether or not it leads."""

    async def prepare(self) -> None:
        """Runs on taking the lead, before the first reconcile."""

    def background_tasks(self) -> Iterable[BackgroundTask]:
        """Loops that run while this replica leads. One that raises is started again."""
        return ()

    async def close(self) -> None:
        """Runs as the process ends."""


@dataclass(frozen=True)
class Hooks:
    """The capabilities, by the hooks that they have."""

    admission: list[AdmissionHooks] = field(default_factory=list)
    inputs: list[InputHooks] = field(default_factory=list)
    commits: list[CommitHooks] = field(default_factory=list)
    finalizer: list[FinalizerHooks] = field(default_factory=list)
    background: list[BackgroundHooks] = field(default_factory=list)

    def add(self, capability: object) -> None:
        if isinstance(capability, AdmissionHooks):
            self.admission.append(capability)
        if isinstance(capability, InputHooks):
            self.inputs.append(capability)
        if isinstance(capability, CommitHooks):
            self.commits.append(capability)
        if isinstance(capability, FinalizerHooks):
            self.finalizer.append(capability)
        if isinstance(capability, BackgroundHooks):
            self.background.append(capability)
