"""The life of a WorkflowProposal: its admission, its decision, and waking the instance that it is for."""

import contextlib

from sluice.api import commands, names
from sluice.api.proposal import DECIDER, DECISION, ProposalStatus, parse_decision
from sluice.controller.caches import Caches
from sluice.controller.conditions import build_conditions
from sluice.controller.hooks import Admission, InstanceSnapshot
from sluice.controller.recorder import Recorder
from sluice.controller.workqueue import WorkQueue, WorkQueues
from sluice.dialects.common.problems import suggest
from sluice.dialects.triggerfish.healing_log import HealingLog
from sluice.engine.inputs import Input, Refused, Retried
from sluice.engine.state import State
from sluice.engine.storage import UNREADABLE
from sluice.engine.views import FINISHED_PHASES
from sluice.kube import packs
from sluice.kube.api import PROPOSALS
from sluice.kube.cache import Cache
from sluice.kube.objects import Key, Object, annotations_of, key_of, label_of
from sluice.kube.revisions import names_for
from sluice.kube.stored_state import StateReader
from sluice.values.times import Clock, format_time

# Shown as the decider of a proposal that the definition's own settings approve.
_AUTOMATIC = "approval_required: false"


def check_proposal(admission: Admission) -> list[str]:
    old, after = admission.old, annotations_of(admission.new)
    if old is None:
        return [] if admission.own else ["only the operator creates proposals; change the definition instead"]
    if admission.spec_changed:
        return ["spec: cannot be changed; reject the proposal, or change the definition"]
    before, phase = annotations_of(old), old.get("status", {}).get("phase", "Proposed")
    errors = [
        f"annotation {key}: unknown annotation{suggest(key, [DECISION])}"
        for key in after
        if key.startswith("sluice.dev/") and key not in (DECISION, DECIDER, *before)
    ]
    if after.get(DECISION) == before.get(DECISION):
        return errors
    if DECISION in before or phase != "Proposed":
        return [f"annotation {DECISION}: the proposal is already {'decided' if phase == 'Proposed' else phase.lower()}"]
    try:
        parse_decision(after[DECISION])
    except ValueError as error:
        errors.append(f"annotation {DECISION}: {error}")
    return errors


def fix_owner(proposal: Object) -> Object:
    """The stand-in definition that a fix's revision is published under. No real one can have its name."""
    metadata = {"name": f"{proposal['spec']['definition']} fix", "namespace": key_of(proposal)[0], "generation": 1}
    # Its outside documents are those of the revision that it fixes, so that revision tells it from others.
    return {
        "metadata": metadata | {"uid": proposal["spec"]["baseRevision"]},
        "spec": proposal["spec"]["definitionSpec"],
    }


def retry_token(name: str) -> str:
    return f"fix:{name}"[:63]


class ProposalReconciler:
    def __init__(
        self,
        *,
        states: StateReader,
        instances: Cache,
        instance_queue: WorkQueue,
        caches: Caches,
        queues: WorkQueues,
        recorder: Recorder,
        clock: Clock,
    ) -> None:
        self._states = states
        self._instances = instances
        self._instance_queue = instance_queue
        self._recorder = recorder
        self._clock = clock
        self.cache = caches.watch(PROPOSALS, group_label=names.INSTANCE_UID)
        self._queue = queues.add("proposal", self._reconcile).follow(self.cache)
        # What instances have committed about their proposals, kept until those proposals' statuses say it too.
        self._outcomes: dict[Key, Object] = {}
        instances.subscribers.append(lambda instance, _: self.requeue_for(instance))

    def requeue_for(self, instance: Object) -> None:
        """Reconciles the instance's unsettled proposals."""
        for proposal in self.cache.group((key_of(instance)[0], instance["metadata"]["uid"])):
            if not _settled(proposal.get("status", {})):
                self._queue.add(key_of(proposal))

    def note_outcomes(self, snapshot: InstanceSnapshot, *, changed: bool) -> None:
        """Takes what the instance has committed about its proposals, for their statuses."""
        for key, fields in _outcomes_in(snapshot.state).items():
            if (proposal := self.cache.get(key)) and not _settled(proposal.get("status", {})):
                self._outcomes[key] = fields
                self._queue.add(key)
        if changed:
            self.requeue_for(snapshot.obj)

    async def _load_outcome(self, key: Key, instance: Object) -> None:
        """Reads the outcome from a finished instance's state, which nothing else reads after a restart."""
        status = instance.get("status", {})
        if key in self._outcomes or status.get("phase") not in FINISHED_PHASES or "state" not in status:
            return
        # An unreadable state is reported on the instance, whose next change reconciles the proposal again.
        with contextlib.suppress(packs.MissingPackError, *UNREADABLE):
            state, _ = await self._states.load(instance)
            if outcome := _outcomes_in(state).get(key) or _outcome_if_unheard(state, key[1]):
                self._outcomes[key] = outcome

    def withdraw_retry(self, name: str, inputs: list[Input], reason: str) -> None:
        """Without its fix, the retry that an approval caused would only repeat the failure."""
        for index, input in enumerate(inputs):
            if isinstance(input, Retried) and input.token == retry_token(name):
                inputs[index] = Refused(kind="retry", id=input.token, reason=reason, sender=input.sender)

    async def catch_up(self, key: Key) -> None:
        """Brings a decision into the proposal's status now, without waiting for the watch or for its turn."""
        if await self.cache.refresh(key):
            await self._reconcile(key)

    async def _reconcile(self, key: Key) -> None:
        proposal = self.cache.get(key)
        if proposal is None or _settled(proposal.get("status", {})):
            self._outcomes.pop(key, None)
            # After a restart, the instance may have been reconciled before the rejection was in the cache.
            if proposal and proposal["status"]["phase"] == "Rejected":
                self._instance_queue.add((key[0], proposal["spec"]["instance"]))
            return
        instance = self._instances.get((key[0], proposal["spec"]["instance"]))
        if instance and instance["metadata"]["uid"] != label_of(proposal, names.INSTANCE_UID):
            instance = None
        if instance:
            await self._load_outcome(key, instance)
        before, status = proposal.get("status", {}), self._status(proposal, instance)
        if status != before:
            await self.cache.update_status(proposal, status)
            if _settled(status):
                self._outcomes.pop(key, None)
            if status["phase"] != before.get("phase"):
                self._recorder.note(PROPOSALS, proposal, status["phase"], status["conditions"][0]["message"])
        if instance and status["phase"] in ("Approved", "Rejected") and "revision" not in status:
            await self._wake(instance, key[1], approved=status["phase"] == "Approved")

    def _status(self, proposal: Object, instance: Object | None) -> Object:
        now = self._clock()
        status = {"phase": "Proposed", **proposal.get("status", {})}
        if status["phase"] == "Proposed":
            status |= _decision(proposal, format_time(now))
        run = instance.get("status", {}) if instance else {}
        if outcome := self._outcomes.get(key_of(proposal)):
            status |= outcome
        elif status["phase"] == "Approved" and run.get("revision") in names_for(fix_owner(proposal)):
            status["revision"] = run["revision"]
        elif status["phase"] != "Rejected" and run.get("phase") in ("Completed", "Cancelled"):
            status |= {"phase": "Superseded", "reason": f"the instance is {run['phase'].lower()}"}
        phase, decider = status["phase"], status.get("decidedBy")
        message = {
            "Proposed": f"Annotate with {DECISION}: approve, or reject: REASON",
            "Approved": f"Approved by {decider}" + ("; the instance has resumed" if "revision" in status else ""),
            "Rejected": f"Rejected by {decider}: {status.get('reason', '')}".removesuffix(": "),
            "Superseded": f"Superseded: {status.get('reason')}",
        }[phase]
        condition = "Ready" if _settled(status) else "Reconciling"
        status["observedGeneration"] = proposal["metadata"]["generation"]
        status["conditions"] = build_conditions(proposal, [condition], phase, message, now)
        return ProposalStatus.model_validate(status).dump()

    async def _wake(self, instance: Object, name: str, *, approved: bool) -> None:
        """Has the instance take the decision. A failed one needs a retry for that, which an annotation asks for."""
        status = instance.get("status", {})
        if status.get("phase") != "Failed":
            self._instance_queue.add(key_of(instance))
            return
        asked = any(receipt["id"] == retry_token(name) for receipt in status.get("commands", ()))
        if approved and not asked and commands.RETRY not in annotations_of(instance):
            version = instance["metadata"]["resourceVersion"]
            patch = {"metadata": {"resourceVersion": version, "annotations": {commands.RETRY: retry_token(name)}}}
            self._instances.announce(await self._instances.patch(instance, patch))


def _outcomes_in(state: State) -> dict[Key, Object]:
    """What an instance has committed about its proposals, as fields of their statuses."""
    log = HealingLog.of(state)
    outcome = {name: {"phase": "Superseded", "reason": reason} for name, reason in log.superseded.items()}
    outcome |= {name: {"revision": revision} for name, revision in log.applied.items()}
    return {(state.identity.namespace, name): fields for name, fields in outcome.items()}


def _outcome_if_unheard(state: State, name: str) -> Object:
    """An instance can fail between filing a proposal and committing that. The approval's retry then applies nothing."""
    if name in HealingLog.of(state).open or retry_token(name) not in state.retry_tokens:
        return {}
    return {"phase": "Superseded", "reason": "the instance ended before it had taken note of this proposal"}


def _settled(status: Object) -> bool:
    return status.get("phase") in ("Rejected", "Superseded") or "revision" in status


def _decision(proposal: Object, now: str) -> Object:
    annotations = annotations_of(proposal)
    if proposal["spec"].get("automatic"):
        return {"phase": "Approved", "decidedBy": _AUTOMATIC, "decidedAt": now}
    try:
        decision = parse_decision(annotations.get(DECISION, ""))
    except ValueError:
        return {}
    fields = {
        "phase": "Approved" if decision.approved else "Rejected",
        "decidedBy": annotations.get(DECIDER, "someone"),
    }
    return fields | {"decidedAt": now} | ({"reason": decision.reason} if decision.reason else {})
