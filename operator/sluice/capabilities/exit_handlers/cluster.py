"""Exit handlers.

The finalizer stays until the state records that the handler exists. The handler's name follows from the instance and
from how often it has ended, so a crash before that record finds the same handler again, and after it none is made.
"""

import contextlib
from dataclasses import replace
from typing import Any

from sluice.api import names
from sluice.api.instance import InstanceSpec
from sluice.capabilities.exit_handlers import rules
from sluice.controller.hooks import (
    Admission,
    AdmissionHooks,
    BlockedError,
    Commit,
    CommitHooks,
    FinalizerHooks,
    InputHooks,
    InstanceSnapshot,
)
from sluice.controller.recorder import Recorder
from sluice.controller.spawning import Spawner
from sluice.controller.workqueue import WorkQueue
from sluice.dialects.definitions import Definition
from sluice.engine import spans, views
from sluice.engine.frames import Failure
from sluice.engine.inputs import Input, Retried
from sluice.engine.ledger import LedgerEntry
from sluice.engine.state import State
from sluice.kube.api import INSTANCES, Api, ApiError, persistently
from sluice.kube.cache import Cache
from sluice.kube.identity import identify
from sluice.kube.objects import Object, key_of
from sluice.kube.revisions import Revisions
from sluice.kube.stored_state import StateReader
from sluice.runtime.executor import InstanceContext
from sluice.values.levels import Sensitivity
from sluice.values.times import SECOND, parse_time

# How many endings a retry has undone, and whether the handler for the present ending has been started.
_EARLIER_ENDINGS = LedgerEntry("endings", int, 0)
_HANDLER_STARTED = LedgerEntry("exited", bool, False)
_DELETED = Failure("cancelled", "Cancelled", "the instance was deleted", 499, "cancelled")


def _handler_is_due(snapshot: InstanceSnapshot) -> bool:
    state = snapshot.state
    if not state.ending or _HANDLER_STARTED.is_set(state):
        return False
    return rules.wanted(snapshot.context, views.phase(state)) is not None


class ExitHandlers(AdmissionHooks, InputHooks, CommitHooks, FinalizerHooks):
    def __init__(
        self,
        *,
        api: Api,
        states: StateReader,
        definitions: Cache,
        revisions: Revisions,
        spawner: Spawner,
        instance_queue: WorkQueue,
        recorder: Recorder,
    ) -> None:
        self._api = api
        self._states = states
        self._definitions = definitions
        self._revisions = revisions
        self._spawner = spawner
        self._instance_queue = instance_queue
        self._recorder = recorder

    async def admit(self, admission: Admission) -> None:
        handler = admission.definition and admission.definition.spec.on_exit
        if not handler:
            return
        namespace, name = key_of(admission.new)
        if handler.definition == name:
            admission.errors.append("spec.onExit.definition: a workflow cannot be its own exit handler")
        elif not self._definitions.get((namespace, handler.definition)):
            admission.warnings.append(
                f'spec.onExit: there is no WorkflowDefinition "{handler.definition}" yet; a handler will wait for it'
            )

    def holds_from_start(self, definition: Definition) -> bool:
        return definition.spec.on_exit is not None

    def needs_finalizer(self, snapshot: InstanceSnapshot) -> bool:
        return (
            _handler_is_due(snapshot) if snapshot.state.ending else snapshot.context.definition.spec.on_exit is not None
        )

    def refuse(self, snapshot: InstanceSnapshot, input: Input) -> Input:
        if isinstance(input, Retried) and (bar := rules.bar_to_retry(snapshot.context, snapshot.state)):
            return replace(input, refusal=bar)
        return input

    async def revise(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> InstanceSnapshot:
        if not _handler_is_due(snapshot):
            return snapshot
        await self._start_for(snapshot)
        state = snapshot.state.copy()
        _HANDLER_STARTED.set(state, True)
        return replace(snapshot, state=state)

    async def before_commit(self, before: InstanceSnapshot, after: State) -> None:
        if _HANDLER_STARTED.is_set(after) and rules.retried(before.state, after):
            _HANDLER_STARTED.clear(after)
            _EARLIER_ENDINGS.set(after, _EARLIER_ENDINGS.get(after) + 1)

    async def committed(self, snapshot: InstanceSnapshot, commit: Commit | None) -> None:
        if _handler_is_due(snapshot):
            self._instance_queue.add(key_of(snapshot.obj))
            # The next reconcile starts the handler too, but by then a deletion may have taken the state's Secrets.
            with contextlib.suppress(BlockedError):
                await self._start_for(snapshot)

    async def abandoned(self, obj: Object) -> None:
        """Starts the handler of a deleted instance whose cancellation will never be committed."""
        status, spec = obj.get("status", {}), InstanceSpec.model_validate(obj["spec"])
        if "revision" not in status:
            return
        definition = await persistently(lambda: self._revisions.load(key_of(obj)[0], status["revision"]))
        if definition.spec.on_exit is None:
            return
        context = InstanceContext(identify(obj), definition, spec.definition, status["revision"])
        try:
            state, _ = await persistently(lambda: self._states.load(obj))
        except Exception:
            # The state's Secrets are gone, as after a foreground deletion, or the state is damaged or too new.
            return await self._start_without_state(obj, context, spec)
        if not state.ending:
            state.ending, state.failure = "cancelled", _DELETED
        snapshot = InstanceSnapshot(obj, context, state, [])
        if _handler_is_due(snapshot):
            await self._start_for(snapshot)

    async def _start_without_state(self, obj: Object, context: InstanceContext, spec: InstanceSpec) -> None:
        status, labels = obj["status"], {rules.EXIT_OF: names.label(context.identity.name)}
        phase, error = "Cancelled", rules.error_of(_DELETED)
        if status["phase"] in views.FINISHED_PHASES:
            # A handler that was created since the run ended is the one for this ending.
            since = parse_time(status["completedAt"]) - SECOND
            earlier = await self._api.list(INSTANCES, key_of(obj)[0], labels, metadata_only=True)
            if any(parse_time(handler["metadata"]["creationTimestamp"]) >= since for handler in earlier):
                return
            phase, error = status["phase"], status.get("error")
        input = rules.facts(context, phase, spec.given_input(), error, None)
        await self._start(obj, context, rules.DELETED, input, Sensitivity(status["classification"]))

    async def _start_for(self, snapshot: InstanceSnapshot) -> None:
        state, input = snapshot.state, rules.handler_input(snapshot.context, snapshot.state)
        ending = _EARLIER_ENDINGS.get(state)
        await self._start(snapshot.obj, snapshot.context, ending, input, state.sensitivity, spans.of_run(state))

    async def _start(
        self,
        obj: Object,
        context: InstanceContext,
        ending: object,
        input: Any,
        sensitivity: Sensitivity,
        traceparent: str = "",
    ) -> None:
        ended = context.identity
        if (handler := rules.wanted(context, input["phase"])) is None:
            return
        if rules.too_deep(ended):
            self._recorder.note(INSTANCES, obj, "ExitHandlerSkipped", "Exit handlers are nested too deep", warning=True)
            return
        child = rules.handler_spec(ended, ending, handler, input, sensitivity, traceparent)
        try:
            if await persistently(lambda: self._spawner.spawn(child), tries=5):
                self._recorder.note(INSTANCES, obj, "ExitHandlerStarted", f"Started the exit handler {child.name}")
        except ApiError as error:
            message = f"The exit handler could not be started: {error}"
            self._recorder.note(INSTANCES, obj, "ExitHandlerFailed", message, warning=True)
            if not error.namespace_terminating:
                raise BlockedError("ExitHandlerFailed", message) from None
