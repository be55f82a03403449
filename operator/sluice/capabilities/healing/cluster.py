"""Self-healing on the cluster: proposals are filed, decided by annotation, and applied to their instances."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sluice.api import names
from sluice.api.proposal import KIND
from sluice.capabilities.healing import resuming
from sluice.capabilities.healing.executor import EarlierRun, HealExecutor, HealingStore
from sluice.capabilities.healing.proposals import ProposalReconciler, check_proposal, fix_owner, retry_token
from sluice.capabilities.healing.proposed import proposed_definition
from sluice.controller.caches import Caches
from sluice.controller.commits import ReconcileCache
from sluice.controller.hooks import Admission, AdmissionHooks, Commit, CommitHooks, InputHooks, InstanceSnapshot
from sluice.controller.recorder import Recorder
from sluice.controller.workqueue import WorkQueue, WorkQueues
from sluice.dialects.triggerfish.healing_log import HealingLog
from sluice.engine import timing
from sluice.engine.inputs import Cancelled, Input, Retried, Revised
from sluice.engine.intake import bar_to_retry
from sluice.engine.state import State
from sluice.kube.api import INSTANCES, PROPOSALS, Api, persistently
from sluice.kube.cache import Cache
from sluice.kube.identity import owned_metadata
from sluice.kube.objects import Key, Object, key_of, label_of
from sluice.kube.revisions import Revisions
from sluice.kube.stored_state import StateReader
from sluice.runtime.executor import Executor, InstanceContext
from sluice.runtime.offloading import Offload
from sluice.runtime.outbound.egress import Egress
from sluice.values.times import Clock


def _age(obj: Object) -> tuple[str, str]:
    return obj["metadata"].get("creationTimestamp", ""), obj["metadata"]["name"]


class _ClusterHealingStore(HealingStore):
    def __init__(
        self,
        *,
        api: Api,
        states: StateReader,
        instances: Cache,
        recorder: Recorder,
        busy_cache: Callable[[Key], ReconcileCache],
    ) -> None:
        self._api = api
        self._states = states
        self._instances = instances
        self._recorder = recorder
        self._busy_cache = busy_cache

    def _instance(self, context: InstanceContext) -> Object | None:
        return self._instances.get((context.identity.namespace, context.identity.name))

    async def state(self, context: InstanceContext) -> State:
        # The reconciler keeps the state of an instance for as long as it has a call under way.
        cache = self._busy_cache((context.identity.namespace, context.identity.name))
        return cache.state or (await self._states.load(self._instance(context) or {}))[0]

    async def earlier_runs(self, context: InstanceContext) -> list[EarlierRun]:
        own, namespace = self._instance(context), context.identity.namespace
        runs = []
        outlines = self._instances.outlines(namespace)
        for sibling in sorted(
            (obj for obj in outlines if obj["spec"]["definition"] == context.definition_name), key=_age
        ):
            obj = self._instances.get(key_of(sibling)) or sibling
            name, status = key_of(obj)[1], obj.get("status", {})
            if own and name != context.identity.name and _age(obj)[0] <= _age(own)[0] and "state" in status:
                error, level = status.get("error", {}), status.get("classification", "PUBLIC")
                runs.append(EarlierRun(status["phase"], level, error.get("task", ""), error.get("message", ""), name))
        return runs

    async def proposals(self, context: InstanceContext) -> list[Object]:
        labels = {names.DEFINITION: names.label(context.definition_name)}
        found = await persistently(lambda: self._api.list(PROPOSALS, context.identity.namespace, labels))
        return sorted(found, key=_age)

    async def file(self, context: InstanceContext, name: str, spec: Object) -> None:
        labels = {names.DEFINITION: names.label(context.definition_name)}
        if (instance := self._instance(context)) and (shard := label_of(instance, names.SHARD)):
            labels[names.SHARD] = shard
        body = {"metadata": owned_metadata(context.identity, name, labels), "spec": spec}
        await persistently(lambda: self._api.ensure(PROPOSALS, body))

    def note(self, context: InstanceContext, reason: str, message: str) -> None:
        if instance := self._instance(context):
            self._recorder.note(INSTANCES, instance, reason, message, warning=reason != "Intervention")


class Healing(AdmissionHooks, InputHooks, CommitHooks):
    def __init__(
        self,
        *,
        api: Api,
        states: StateReader,
        instances: Cache,
        instance_queue: WorkQueue,
        busy_cache: Callable[[Key], ReconcileCache],
        caches: Caches,
        queues: WorkQueues,
        revisions: Revisions,
        recorder: Recorder,
        egress: Egress,
        offload: Offload,
        clock: Clock,
    ) -> None:
        self._revisions = revisions
        self._offload = offload
        self._clock = clock
        store = _ClusterHealingStore(
            api=api, states=states, instances=instances, recorder=recorder, busy_cache=busy_cache
        )
        self.executors: dict[str, Executor] = {"heal": HealExecutor(egress, store, offload)}
        self._proposals = ProposalReconciler(
            states=states,
            instances=instances,
            instance_queue=instance_queue,
            caches=caches,
            queues=queues,
            recorder=recorder,
            clock=clock,
        )

    async def admit(self, admission: Admission) -> None:
        if admission.kind == KIND.name:
            admission.errors += check_proposal(admission)

    async def catch_up(self, snapshot: InstanceSnapshot, steps: Mapping[int, int]) -> None:
        for name in HealingLog.of(snapshot.state).open:
            await self._proposals.catch_up((snapshot.state.identity.namespace, name))

    async def revise(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> InstanceSnapshot:
        for name in HealingLog.of(snapshot.state).open:
            proposal = await self._proposal((snapshot.state.identity.namespace, name), inputs) or {}
            status = proposal.get("status", {})
            try:
                if not self._may_go_on(snapshot, name, inputs):
                    continue
                if status.get("phase") == "Approved":
                    fixed = await self._apply(snapshot, proposal)
                    # An approval carries no time of its own, so it counts as earlier than any deadline not yet judged.
                    if deadlines := list(timing.pending(fixed.state)):
                        inputs.append(Revised(at=min(deadlines) - 1))
                    return fixed
            except ValueError as error:
                snapshot = replace(snapshot, state=resuming.declined(snapshot.state, name, str(error), superseded=True))
                self._proposals.withdraw_retry(name, inputs, str(error))
                continue
            if status.get("phase") == "Rejected":
                reason = f"a person rejected {name}: {status.get('reason', '')}".removesuffix(": ")
                snapshot = replace(snapshot, state=resuming.declined(snapshot.state, name, reason))
        return snapshot

    async def _proposal(self, key: Key, inputs: list[Input]) -> Object | None:
        """The proposal. It is read live if its approval caused a retry, which must not go ahead without the fix."""
        if any(isinstance(input, Retried) and input.token == retry_token(key[1]) for input in inputs):
            return await self._proposals.cache.refresh(key)
        return self._proposals.cache.get(key)

    def _may_go_on(self, snapshot: InstanceSnapshot, name: str, inputs: list[Input]) -> bool:
        """Whether the instance would go on from its failed task in this pass. A fix counts as applied only then.

        Raises ValueError if the retry that the proposal's approval caused is refused, since no other will follow.
        """
        if snapshot.state.ending != "failed":
            return resuming.awaits(snapshot.state, name) and not any(isinstance(e, Cancelled) for e in inputs)
        # A retry from another task or on another revision is not for the fix. Refusals have been added by now.
        for retry in (e for e in inputs if isinstance(e, Retried) and not (e.latest or e.start_at)):
            bar = bar_to_retry(snapshot.context.definition.program, snapshot.state, retry, self._clock())
            if not bar:
                return True
            if retry.token == retry_token(name):
                raise ValueError(f"the instance could not be retried: {bar}")
        return False

    async def _apply(self, snapshot: InstanceSnapshot, proposal: Object) -> InstanceSnapshot:
        """Publishes the fix as a revision, and moves the instance to it. Raises ValueError."""
        name = proposal["metadata"]["name"]
        try:
            if proposal["spec"]["baseRevision"] != snapshot.state.revision:
                raise ValueError("the instance is on another revision now")
            fixed = await self._offload(lambda: proposed_definition(proposal, snapshot.context.definition))
            revision = await self._revisions.publish(fix_owner(proposal), fixed)
            state = resuming.approved(
                snapshot.context.definition.program, fixed.program, snapshot.state, revision, name
            )
        except ValueError as error:
            raise ValueError(f"it no longer fits the instance: {error}") from None
        return replace(snapshot, state=state, context=replace(snapshot.context, definition=fixed, revision=revision))

    async def committed(self, snapshot: InstanceSnapshot, commit: Commit | None) -> None:
        self._proposals.note_outcomes(snapshot, changed=commit is not None)

    async def finished(self, obj: Object) -> None:
        # An approval waits while another retry's annotation is there. No subscriber hears the operator remove that.
        self._proposals.requeue_for(obj)
