"""Hands each pod's log to the archive, off the path of its step. The Job and the finalizer stay until then.

The API serves only a container's newest log file. So the wrapper keeps a copy, and says at the end how long it is. If
it is short, the kubelet's is read and checked against that length. If it may have been rotated, the wrapper
waits while the copy is read from the container. The pod needs no network, no URL and no program of Sluice's for either.
The logs of init containers and sidecars are the kubelet's, and are read with the task's.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

import msgspec

from sluice.api import names
from sluice.capabilities.jobs import pods, wrapper
from sluice.capabilities.jobs.kubelet_logs import KubeletLogs, Text
from sluice.capabilities.jobs.manifests import CONTAINER
from sluice.capabilities.jobs.pods import JOB_NAME
from sluice.controller.environment import Role
from sluice.controller.hooks import FinalizerHooks, InstanceSnapshot
from sluice.controller.workqueue import WorkQueue, WorkQueues
from sluice.kube.api import PODS, Api, ApiError
from sluice.kube.objects import Key, Object, annotations_of, key_of, label_of
from sluice.kube.secrets import read_secret
from sluice.runtime.executor import RunningCall
from sluice.runtime.logs import LogOwner, LogStore
from sluice.store.namespaces import NamespaceGoneError
from sluice.store.objects import StoreUnavailableError
from sluice.values.levels import SECRET
from sluice.values.times import SECOND, Clock

# A pod's annotation, which holds its `LogOwner`.
_OWNER = "sluice.dev/log"
# Seconds between looks for a wrapper that waits: half the pod's age, within these bounds.
_FIRST_LOOK, _LONGEST_LOOK = 4, 30
_RETRY_SECONDS = 5
_GONE = Text(b"", "The pod or its node was gone before its log could be read.")


@dataclass
class _Attempt:
    owner: LogOwner
    pod: Object
    gone: bool = False
    # Those that have been seen to start. The status of a pod that is lost can forget them.
    containers: set[str] = field(default_factory=set)
    # By container: logs that were read early, since the pod is about to go.
    rescued: dict[str, Text] = field(default_factory=dict)
    kept: bool = False

    @property
    def ending(self) -> bool:
        return self.gone or pods.is_over(self.pod) or "deletionTimestamp" in self.pod["metadata"]

    @property
    def owed(self) -> bool:
        return not self.kept and (self.ending or bool(self.rescued))


class PodLogs(FinalizerHooks):
    def __init__(
        self, *, api: Api, store: LogStore, queues: WorkQueues, instance_queue: WorkQueue, role: Role, clock: Clock
    ) -> None:
        self._api = api
        self._store = store
        self._instance_queue = instance_queue
        self._role = role
        self._clock = clock
        self._kubelet = KubeletLogs(api=api, clock=clock)
        self._queue = queues.add("log", self._reconcile, workers=4)
        # By the Job's key: the attempts of which a container has started.
        self._attempts: dict[Key, _Attempt] = {}
        # By an instance's uid, the keys of its logs that are owed.
        self._owed: dict[str, set[Key]] = {}

    def mark(self, job: Object, running: RunningCall, *, wrapped: bool) -> None:
        """Changes a new Job so that its log can be kept."""
        template, owner = job["spec"]["template"], LogOwner.of(running.context, running.call)
        annotations = template["metadata"]["annotations"]
        template["metadata"]["annotations"] = {**annotations, _OWNER: msgspec.json.encode(owner).decode()}
        if wrapped:
            template["spec"]["containers"][0]["command"].append(wrapper.KEEP_LOG)

    def on_pod(self, pod: Object, gone: bool) -> None:
        key, started = _job_key(pod), _started_containers(pod)
        if key not in self._attempts:
            if not started or (owner := _owner_of(pod)) is None:
                return
            self._attempts[key] = _Attempt(owner, pod)
        attempt = self._attempts[key]
        # A live read can be ahead of the watch.
        if pods.is_over(pod) or not pods.is_over(attempt.pod):
            attempt.pod = pod
        attempt.containers |= started
        attempt.gone |= gone
        if attempt.gone and (attempt.kept or not self._role.leading):
            self._settle(key, attempt)
            self._queue.retire(key)
        elif attempt.owed:
            self._owed.setdefault(attempt.owner.instance_uid, set()).add(key)
            self._queue.add(key)
        elif not attempt.kept and CONTAINER in started and _keeps_a_copy(pod):
            self._queue.add_after(key, _FIRST_LOOK)

    async def rescue(self, pod: Object) -> None:
        """Call this before deleting a pod, whose log goes as soon as it has stopped."""
        self.on_pod(pod, False)
        if (attempt := self._attempts.get(_job_key(pod))) and not attempt.kept:
            await self._read_early(attempt)
            self.on_pod(pod, False)

    async def _read_early(self, attempt: _Attempt) -> None:
        for container in sorted(attempt.containers):
            if text := await self._kubelet.read(attempt.pod, container):
                attempt.rescued[container] = text

    async def catch_up(self, job: Object) -> None:
        """After a restart, the watch of pods can be behind that of Jobs."""
        key = key_of(job)
        if key not in self._attempts and _OWNER in annotations_of(job["spec"]["template"]):
            for pod in await self._api.list(PODS, key[0], {JOB_NAME: key[1]}):
                self.on_pod(pod, False)

    async def may_delete(self, job: Object) -> bool:
        """A Job that still runs may always go, since a cancel must not wait for the store."""
        await self.catch_up(job)
        attempt = self._attempts.get(key_of(job))
        if attempt and not attempt.kept and not attempt.ending:
            await self.rescue(attempt.pod)
            return True
        return attempt is None or attempt.kept

    def needs_finalizer(self, snapshot: InstanceSnapshot) -> bool:
        return snapshot.obj["metadata"]["uid"] in self._owed

    async def abandoned(self, obj: Object) -> None:
        if obj["metadata"]["uid"] in self._owed:
            self._store.note_cut_off()

    async def _reconcile(self, key: Key) -> None:
        attempt = self._attempts.get(key)
        if attempt is None or attempt.kept:
            return
        try:
            attempt.kept = await (self._keep_kubelets(attempt) if attempt.ending else self._keep_copy(attempt))
        except NamespaceGoneError:
            attempt.kept = True
        except (StoreUnavailableError, ApiError):
            self._queue.add_after(key, _RETRY_SECONDS)
            return
        if attempt.kept:
            self._settle(key, attempt)
            self._instance_queue.add((key[0], attempt.owner.instance))
        elif attempt.ending:
            self._queue.add_after(key, 1)
        elif _keeps_a_copy(attempt.pod):
            age = (self._clock() - pods.started_at(attempt.pod, CONTAINER)) / SECOND
            self._queue.add_after(key, min(max(age / 2, _FIRST_LOOK), _LONGEST_LOOK))

    def _settle(self, key: Key, attempt: _Attempt) -> None:
        attempt.rescued.clear()
        owed = self._owed.get(attempt.owner.instance_uid, set())
        owed.discard(key)
        if not owed:
            self._owed.pop(attempt.owner.instance_uid, None)
        if attempt.gone:
            self._attempts.pop(key, None)

    async def _keep_kubelets(self, attempt: _Attempt) -> bool:
        """Returns False while a pod that is being deleted may still print."""
        pod, final = attempt.pod, attempt.gone or pods.is_over(attempt.pod)
        if "deletionTimestamp" in pod["metadata"] and not attempt.gone:
            await self._read_early(attempt)
        if not final:
            return False
        await self._keep_others(attempt)
        if CONTAINER in attempt.containers:
            await self._keep_kubelets_of(attempt, CONTAINER)
        return True

    async def _keep_others(self, attempt: _Attempt) -> None:
        """They go first, so that a reader who finds the task's log has these too."""
        for container in sorted(attempt.containers - {CONTAINER}):
            await self._keep_kubelets_of(attempt, container)

    async def _keep_kubelets_of(self, attempt: _Attempt, container: str) -> None:
        owner = attempt.owner if container == CONTAINER else msgspec.structs.replace(attempt.owner, container=container)
        if await self._store.has_whole(owner):
            return
        stays = "deletionTimestamp" not in attempt.pod["metadata"] and not attempt.gone
        text = await self._kubelet.read(attempt.pod, container) if stays else None
        text = text or attempt.rescued.get(container, _GONE)
        if container == CONTAINER or text.data or text.gap:
            await self._keep(owner, attempt.pod, _pieces(text.data), text.gap)

    async def _keep_copy(self, attempt: _Attempt) -> bool:
        """Returns whether the wrapper was waiting with its copy."""
        (namespace, name), mark = key_of(attempt.pod), label_of(attempt.pod, JOB_NAME)
        if not _keeps_a_copy(attempt.pod):
            return False
        try:
            last_line = await self._api.logs(namespace, name, CONTAINER, 1)
        except ApiError:
            return False
        if not wrapper.waits_with_copy(last_line, mark):
            return False
        await self._keep_others(attempt)
        copy = self._api.output_of(namespace, name, CONTAINER, wrapper.READ_COPY)
        await self._keep(attempt.owner, attempt.pod, copy)
        # If this fails, the wrapper goes on by itself after a while.
        with contextlib.suppress(ApiError):
            async for _ in self._api.output_of(namespace, name, CONTAINER, wrapper.RELEASE):
                pass
        return True

    async def _keep(self, owner: LogOwner, pod: Object, text: AsyncIterator[bytes], gap: str = "") -> None:
        values = list[str]()
        for name, key in sorted({*_secret_references(pod), *((name, "") for name in owner.secrets)}):
            if (secret := await read_secret(self._api, owner.namespace, name)) is not None:
                values += [value for field, value in secret.items() if key in ("", field)]
            else:
                # What cannot be masked is for those alone who may read Secrets.
                owner = msgspec.structs.replace(owner, sensitivity=owner.sensitivity.join(SECRET))
        await self._store.keep(owner, text, secrets=values, gap=gap)


def _job_key(pod: Object) -> Key:
    return key_of(pod)[0], label_of(pod, JOB_NAME)


def _owner_of(pod: Object) -> LogOwner | None:
    """Whoever can write pods can write the annotation, so it never chooses the namespace."""
    try:
        owner = msgspec.json.decode(annotations_of(pod).get(_OWNER, ""), type=LogOwner)
    except msgspec.DecodeError:
        return None
    own = (owner.namespace, owner.instance_uid) == (key_of(pod)[0], label_of(pod, names.INSTANCE_UID))
    return owner if own else None


def _started_containers(pod: Object) -> set[str]:
    """The task's own, and its init containers and sidecars. Sluice's helpers print nothing for people."""
    others = (status for status in pods.init_statuses(pod) if not status["name"].startswith("sluice-"))
    started = {status["name"] for status in others if "running" in status.get("state", {}) or pods.last_exit(status)}
    return started | {CONTAINER} if pods.has_begun(pod) else started


def _task_container(pod: Object) -> Object:
    return next((each for each in pod.get("spec", {}).get("containers", ()) if each["name"] == CONTAINER), {})


def _keeps_a_copy(pod: Object) -> bool:
    return bool(_task_container(pod).get("command", [])[-1:] == [wrapper.KEEP_LOG])


def _secret_references(pod: Object) -> Iterator[tuple[str, str]]:
    """The name of each Secret that the pod is given, with the key, or with "" for all. The attempt's own is not one."""
    spec, found = pod.get("spec", {}), list[tuple[str, str]]()
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        references = (variable.get("valueFrom", {}).get("secretKeyRef") for variable in container.get("env", ()))
        found += [(reference["name"], reference["key"]) for reference in references if reference]
        found += [(source["secretRef"]["name"], "") for source in container.get("envFrom", ()) if "secretRef" in source]
    for volume in spec.get("volumes", ()):
        found += [(volume["secret"]["secretName"], "")] if "secret" in volume else []
        sources = volume.get("projected", {}).get("sources", ())
        found += [(source["secret"]["name"], "") for source in sources if "secret" in source]
    return (reference for reference in found if reference[0] != label_of(pod, JOB_NAME))


async def _pieces(data: bytes) -> AsyncIterator[bytes]:
    yield data
