"""Feeds the arbiter with committed states, and turns its decisions into inputs."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pydantic import Field, ValidationError

from sluice.api.base import Model
from sluice.api.concurrency import Concurrency
from sluice.api.queue import QueueSpec
from sluice.capabilities.limits import deadlocks, metrics, rules
from sluice.capabilities.limits.arbiter import Arbiter, Terms
from sluice.capabilities.limits.lines import LineId, Request
from sluice.controller.hooks import (
    BackgroundHooks,
    BackgroundTask,
    Commit,
    CommitHooks,
    FinalizerHooks,
    InputHooks,
    InstanceSnapshot,
)
from sluice.controller.workqueue import WorkQueue
from sluice.engine import permits, storage
from sluice.engine.frames import Permit
from sluice.engine.inputs import Input, Limited
from sluice.engine.state import State
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import INSTANCES, Api
from sluice.kube.cache import Cache
from sluice.kube.objects import Key, Object, key_of, version_of
from sluice.kube.stored_state import StateReader
from sluice.values.times import SECOND, Clock, parse_time

_AUDIT_SECONDS = 30
_TICK_SECONDS = 5
# How long a new instance that has no status yet keeps newer ones from passing it.
_ARRIVAL_PATIENCE = 30 * SECOND
_RUN_KINDS = ("concurrency", "instances")


class Caps(Model):
    """The chart's `limits`, for each namespace. Zero is no limit."""

    running_instances: int = Field(default=0, ge=0)
    task_pods: int = Field(default=0, ge=0)


class _Arrival(NamedTuple):
    place: tuple[int, int]
    definition: str
    seen: int


def _place(obj: Object) -> tuple[int, int]:
    """Creation times are in whole seconds, and a new object's resourceVersion orders those of one second."""
    return parse_time(obj["metadata"]["creationTimestamp"]), version_of(obj)


def _has_permits(state: State) -> bool:
    return any(permits.held_or_wanted(state))


class Limits(InputHooks, CommitHooks, FinalizerHooks, BackgroundHooks):
    def __init__(
        self,
        *,
        api: Api,
        states: StateReader,
        instances: Cache,
        instance_queue: WorkQueue,
        definitions: Cache,
        newest_definition: Callable[[Key], Object | None],
        task_queues: Cache,
        queue_spec: Callable[[str, str], QueueSpec | None],
        caps: Caps,
        serves: Callable[[Object], bool],
        clock: Clock,
    ) -> None:
        self._api = api
        self._states = states
        self._instances = instances
        self._instance_queue = instance_queue
        self._newest_definition = newest_definition
        self._queue_spec = queue_spec
        self._caps = caps
        self._serves = serves
        self._clock = clock
        self._arbiter = Arbiter(terms=self._terms, wake=self._wake, may_serve=self._may_serve)
        # By uid, the instances that the arbiter knows.
        self._keys: dict[str, Key] = {}
        # The namespaces whose holders are known, and in which permits may therefore be granted.
        self._rebuilt: set[str] = set()
        self._rebuilding: dict[str, asyncio.Lock] = {}
        # By uid, the resourceVersion that `_rebuild` listed, until the cache has caught up with it.
        self._listed: dict[str, int] = {}
        # By namespace and uid, the instances that have yet to make their first commit.
        self._arrivals: dict[str, dict[str, _Arrival]] = {}
        # The namespaces in which a run waits for one of those.
        self._held_back: set[str] = set()
        # By definition, the `spec.concurrency` that was last seen.
        self._declared: dict[Key, Object] = {}
        instances.subscribers.append(self._on_instance)
        definitions.subscribers.append(self._on_definition)
        task_queues.subscribers.append(lambda queue, _: self._arbiter.reconsider(key_of(queue)[0], ["queue"]))

    def _wake(self, uid: str) -> None:
        self._instance_queue.add(self._keys[uid])

    def _terms(self, line: LineId) -> Terms:
        if line.kind == "queue":
            spec = self._queue_spec(line.namespace, line.pool)
            return Terms(spec.concurrency_per_key if spec else 1)
        if line.kind == "concurrency":
            concurrency = _concurrency_of(self._newest_definition((line.namespace, line.pool)))
            return Terms(concurrency.limit, concurrency.policy) if concurrency else Terms()
        if line.kind == "lock":
            return Terms()
        return Terms((self._caps.task_pods if line.kind == "pods" else self._caps.running_instances) or sys.maxsize)

    def _may_serve(self, request: Request) -> bool:
        """Instances are reconciled side by side, so a run's request can come before that of an older run."""
        line = request.line
        if line.namespace not in self._rebuilt:
            return False
        for arrival in self._arrivals.get(line.namespace, {}).values() if line.kind in _RUN_KINDS else ():
            if arrival.place < (request.since, request.rank) and line.pool in ("", arrival.definition):
                self._held_back.add(line.namespace)
                return False
        return True

    def _on_instance(self, obj: Object, gone: bool) -> None:
        namespace, uid, status = key_of(obj)[0], obj["metadata"]["uid"], obj.get("status", {})
        # The API server gives a new instance a default status, which has no conditions.
        if not gone and "conditions" not in status:
            arrival = _Arrival(_place(obj), obj["spec"]["definition"], self._clock())
            self._arrivals.setdefault(namespace, {}).setdefault(uid, arrival)
        elif gone or "state" not in status:
            self._arrived(namespace, uid)

    def _arrived(self, namespace: str, uid: str) -> None:
        if self._arrivals.get(namespace, {}).pop(uid, None) and namespace in self._held_back:
            self._held_back.remove(namespace)
            self._arbiter.reconsider(namespace, _RUN_KINDS)

    def _on_definition(self, obj: Object, gone: bool) -> None:
        key, declared = key_of(obj), None if gone else obj["spec"].get("concurrency")
        before = self._declared.pop(key, None)
        if declared is not None:
            self._declared[key] = declared
        if gone or declared == before:
            return
        self._arbiter.reconsider(key[0], ["concurrency"])
        if before is None or declared is None or before.get("keyFrom") != declared.get("keyFrom"):
            for instance in self._instances.outlines(key[0]):
                live = instance.get("status", {}).get("phase") not in FINISHED_PHASES
                if live and instance["spec"]["definition"] == key[1]:
                    self._instance_queue.add(key_of(instance))

    async def collect(self, snapshot: InstanceSnapshot) -> Iterable[Input]:
        if "state" in snapshot.obj.get("status", {}):
            await self._observe(snapshot)
        return self._arbiter.inputs(snapshot.state)

    async def revise(self, snapshot: InstanceSnapshot, inputs: list[Input]) -> InstanceSnapshot:
        """Limits are set this late since a new round, a fix or a retry may have brought a program with other queues."""
        state, limited = snapshot.state, self._limits_of(snapshot)
        if not rules.same_limits(limited.limits, state.limits) or limited.pod_routes != state.pod_routes:
            inputs.append(limited)
        return snapshot

    def _limits_of(self, snapshot: InstanceSnapshot) -> Limited:
        """Limits come from the definition and the chart as they are now, whatever revision the run is on."""
        state, name = snapshot.state, snapshot.context.definition_name
        namespace, limits = state.identity.namespace, []
        if state.root is None:
            return Limited(state.limits, state.pod_routes)
        definition = self._newest_definition((namespace, name))
        if definition is None:
            limits += [limit for limit in state.limits if limit.kind == "concurrency"]
        elif concurrency := _concurrency_of(definition):
            limits.append(rules.concurrency_permit(state, name, concurrency, *self._place_of(snapshot)))
        # A child or an exit handler finishes the work of a run that was let in, and that run may be waiting for it.
        if self._caps.running_instances and not state.identity.level:
            since, rank = self._place_of(snapshot)
            limits.append(Permit("", "", since, kind="instances", rank=rank))
        return Limited(tuple(limits), self._pod_routes(snapshot) if self._caps.task_pods else ())

    def _place_of(self, snapshot: InstanceSnapshot) -> tuple[int, int]:
        identity, known = snapshot.state.identity, snapshot.state.limits
        arrival = self._arrivals.get(identity.namespace, {}).get(identity.uid)
        if known:
            return known[0].since, known[0].rank
        return arrival.place if arrival else _place(snapshot.obj)

    def _pod_routes(self, snapshot: InstanceSnapshot) -> tuple[str, ...]:
        """A queue counts unless it is known to have a broker, since its TaskQueue may not be in the cache yet."""
        namespace, queues = snapshot.state.identity.namespace, snapshot.context.definition.program.needs.queues
        specs = {id: self._queue_spec(namespace, id) for id in sorted(queues)}
        return ("job", *(f"queue/{id}" for id, spec in specs.items() if spec is None or spec.job))

    async def before_commit(self, before: InstanceSnapshot, after: State) -> None:
        rules.name_holders(self._arbiter, after)

    async def committed(self, snapshot: InstanceSnapshot, commit: Commit | None) -> None:
        await self._observe(snapshot)
        self._arrived(snapshot.state.identity.namespace, snapshot.obj["metadata"]["uid"])
        if commit:
            metrics.count_commit(commit, self._clock())
            # A wait that was committed before its lock had any holder is written once more, to name them.
            named = snapshot.state.copy() if self._arbiter.knows(snapshot.state.identity.uid) else None
            if named and any(frame.wait and not frame.wait.holders for frame in named.frames()):
                rules.name_holders(self._arbiter, named)
                if named.root != snapshot.state.root:
                    self._instance_queue.add(key_of(snapshot.obj))

    async def finished(self, obj: Object) -> None:
        if self._is_current(obj):
            self.forget(key_of(obj), obj["metadata"]["uid"])

    def forget(self, key: Key, uid: str) -> None:
        self._arbiter.forget(uid)
        self._keys.pop(uid, None)
        self._listed.pop(uid, None)
        self._arrived(key[0], uid)

    def needs_finalizer(self, snapshot: InstanceSnapshot) -> bool:
        """A deleted holder stays until its work has stopped, or the next holder would run beside that work."""
        held = (permit for _, permit in permits.held_or_wanted(snapshot.state) if permit.held)
        return bool(snapshot.calls) and any(permit.kind in deadlocks.KINDS for permit in held)

    def _is_current(self, obj: Object) -> bool:
        """False for a version that is older than the one that the arbiter was given."""
        if version_of(obj) < self._listed.get(obj["metadata"]["uid"], 0):
            return False
        self._listed.pop(obj["metadata"]["uid"], None)
        return True

    async def _observe(self, snapshot: InstanceSnapshot) -> None:
        key, uid, state = key_of(snapshot.obj), snapshot.obj["metadata"]["uid"], snapshot.state
        has_permits = _has_permits(state)
        if not (has_permits or state.identity.level or uid in self._keys):
            return
        if has_permits and key[0] not in self._rebuilt:
            await self._rebuild(key[0])
        # The instance may have been deleted while this reconcile ran, and nothing would then release its permits.
        current = self._instances.get(key)
        if current and current["metadata"]["uid"] == uid and self._is_current(snapshot.obj):
            self._keys[uid] = key
            self._arbiter.observe(state, snapshot.context.definition.program)
            if not self._arbiter.knows(uid):
                del self._keys[uid]

    async def _rebuild(self, namespace: str) -> None:
        """Learns who holds which permit from a consistent list, before this process's first grant in a namespace."""
        async with self._rebuilding.setdefault(namespace, asyncio.Lock()):
            if namespace in self._rebuilt:
                return
            holders = []
            for obj in filter(self._serves, await self._api.list(INSTANCES, namespace)):
                uid, status = obj["metadata"]["uid"], obj.get("status", {})
                if status.get("phase") in FINISHED_PHASES or not storage.may_have_permits(status.get("state", "")):
                    continue
                state = await self._states.latest_frames(key_of(obj), obj)
                # A state from a backup has another uid, until its own reconcile has mended that.
                if state and state.identity.uid == uid and _has_permits(state):
                    self._keys[uid], self._listed[uid] = key_of(obj), version_of(obj)
                    self._arbiter.observe(state)
                    if any(permit.held for _, permit in permits.held_or_wanted(state)):
                        holders.append(key_of(obj))
            self._rebuilt.add(namespace)
            self._arbiter.reconsider(namespace)
            # One of them may have let go since the list was made.
            for key in holders:
                self._instance_queue.add(key)

    def background_tasks(self) -> Iterable[BackgroundTask]:
        return [self._audit, self._tick]

    async def _audit(self) -> None:
        """Frees the permits of an instance that `_rebuild` listed, and that was deleted before the watch showed it."""
        while True:
            await asyncio.sleep(_AUDIT_SECONDS)
            for uid, key in [*self._keys.items()]:
                obj = self._instances.get(key)
                if obj is None or obj["metadata"]["uid"] != uid:
                    obj = await self._api.get(INSTANCES, *key)
                    if obj is None or obj["metadata"]["uid"] != uid or not self._serves(obj):
                        self.forget(key, uid)

    async def _tick(self) -> None:
        """Updates the gauges, and stops holding runs back for an older one that cannot make its first commit."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            metrics.publish(self._arbiter)
            overdue = self._clock() - _ARRIVAL_PATIENCE
            for namespace, arrivals in [*self._arrivals.items()]:
                for uid in [uid for uid, arrival in arrivals.items() if arrival.seen < overdue]:
                    self._arrived(namespace, uid)
                if not arrivals:
                    del self._arrivals[namespace]


def _concurrency_of(definition: Object | None) -> Concurrency | None:
    declared = definition["spec"].get("concurrency") if definition else None
    try:
        return None if declared is None else Concurrency.model_validate(declared)
    except ValidationError:
        # The definition passed no admission webhook. Its own status says what is wrong with it.
        return None
