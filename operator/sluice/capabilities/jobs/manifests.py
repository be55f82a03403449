"""The Job for an attempt, the Secret that holds its files, and the claims that it mounts."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sluice.api import names
from sluice.api.job import TASK_CONTAINER
from sluice.capabilities.jobs import containers, hidden, launch, security, sidecars, wrapper
from sluice.capabilities.jobs.defaults import PodDefaults
from sluice.dialects.requests.job import JobRequest
from sluice.engine.effects import Call
from sluice.kube.identity import owned_metadata
from sluice.kube.objects import Object
from sluice.runtime.executor import InstanceContext

CONTAINER = TASK_CONTAINER
# A Job's annotation: how many milliseconds it is kept after its end.
KEEP = "sluice.dev/keep"
# A Job's annotation: its task did not wait for it.
DETACHED = "sluice.dev/detached"
# A pod's annotation that is mounted as its /etc/passwd, which saves creating another object.
_PASSWD_ANNOTATION = "sluice.dev/passwd"
_PASSWD = f"""root:x:0:0:root:/root:/bin/sh
sluice:x:{security.NOBODY}:{security.NOBODY}:sluice:/tmp:/bin/sh
nobody:x:65534:65534:nobody:/:/bin/false
"""
_POD_FIELDS = (
    "imagePullSecrets",
    "serviceAccountName",
    "nodeSelector",
    "affinity",
    "tolerations",
    "priorityClassName",
    "runtimeClassName",
)


@dataclass(frozen=True, kw_only=True)
class PodParts:
    """What another capability adds to a task's pod. Each member is in Kubernetes' own form."""

    # These run before the init containers of the pod's settings.
    init_containers: Sequence[Object] = ()
    containers: Sequence[Object] = ()
    volumes: Sequence[Object] = ()
    # The volumeMounts to add to the task's own container.
    task_mounts: Sequence[Object] = ()
    working_directory: str = ""
    # More keys for the attempt's Secret, which has the Job's name.
    files: Mapping[str, bytes] = field(default_factory=dict)


NO_PARTS = PodParts()


def job_name(context: InstanceContext, call: Call) -> str:
    given = containers.of(call.request).get("name")
    words = [given] if given else [context.identity.name[:24], call.task]
    return names.child_name(*words, unique=names.digest(context.identity.uid, call.key, call.attempt))


def stdout_mode(context: InstanceContext, call: Call) -> launch.Stdout:
    # An installation cannot set `stdout`, so its defaults play no part.
    mode: launch.Stdout = PodDefaults().settings(context, call).get("stdout", "auto")
    return mode


def literal(text: str) -> str:
    """Keeps Kubernetes from expanding `$(NAME)` and `$$` in a command, an argument or a variable."""
    return text.replace("$", "$$")


def _metadata(context: InstanceContext, call: Call) -> Object:
    labels = {
        names.DEFINITION: names.label(context.definition_name),
        names.TASK: names.label(call.task),
        names.CALL: call.id,
        names.SERIAL: str(call.serial),
    }
    if call.items:
        labels[names.ITERATION] = names.label(".".join(map(str, call.items)))
    return owned_metadata(context.identity, job_name(context, call), labels)


def _bare_values(call: Call) -> tuple[dict[str, str], list[str], list[str]]:
    """A bare container's variables, command and arguments.

    Each word is a reference to a variable that comes from the Secret. Kubernetes expands a reference once and leaves
    the value alone, so the word stays text, and stays out of the Job.
    """
    if call.request.get("stdin") is not None:
        raise ValueError("stdin needs container.command: a pod cannot give input to an image's own entrypoint")
    command = containers.entrypoint(call.request)
    words = {f"SLUICE_ARG_{index}": word for index, word in enumerate([*command, *containers.arguments(call.request)])}
    values = {name: launch.check_passable(name, value) for name, value in (launch.variables(call) | words).items()}
    references = [f"$({name})" for name in words]
    return values, references[: len(command)], references[len(command) :]


def secret(context: InstanceContext, call: Call, defaults: PodDefaults, parts: PodParts = NO_PARTS) -> Object:
    """Raises ValueError if the request cannot be given to a process."""
    if containers.is_bare(call.request):
        files = {name: value.encode() for name, value in _bare_values(call)[0].items()}
    else:
        files = launch.files(call)
    files.update(hidden.values(defaults.settings(context, call)), **parts.files)
    data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    return {"metadata": _metadata(context, call), "type": "sluice.dev/task", "immutable": True, "data": data}


def mounts(call: Call, settings: dict[str, Any]) -> list[Object]:
    """The source in `container.volumes` is one of the job's volumes. It is never a path on the node."""
    given = settings.get("volumeMounts", [])
    named = [*settings.get("volumes", ()), *(claim["metadata"] for claim in settings.get("volumeClaimTemplates", ()))]
    sources = {volume["name"]: {"name": volume["name"]} for volume in named}
    sources |= {mount["mountPath"]: mount for mount in given}
    by_path = {mount["mountPath"]: mount for mount in given}
    for source, path, read_only in containers.mounts(call.request):
        if source not in sources:
            raise ValueError(
                f'container.volumes: "{source}" is neither the name of a volume or claim template in spec.job, '
                "nor a mountPath there"
            )
        by_path[path] = sources[source] | {"mountPath": path} | ({"readOnly": True} if read_only else {})
    return [*by_path.values()]


def _claims(context: InstanceContext, call: Call, settings: dict[str, Any]) -> dict[str, Object]:
    owner, found = context.identity, {}
    mounted = {mount["name"] for mount in mounts(call, settings)}
    mounted |= {mount["name"] for other in sidecars.declared(settings) for mount in other.get("volumeMounts", ())}
    for template in settings.get("volumeClaimTemplates", ()):
        if (volume := template["metadata"]["name"]) in mounted:
            name = names.child_name(owner.name[:24], volume, unique=names.digest(owner.uid, volume))
            metadata = owned_metadata(owner, name)
            metadata["labels"] = (template["metadata"].get("labels") or {}) | metadata["labels"]
            metadata["annotations"] = template["metadata"].get("annotations") or {}
            found[volume] = {"metadata": metadata, "spec": template["spec"]}
    return found


def claims(context: InstanceContext, call: Call, defaults: PodDefaults) -> list[Object]:
    return [*_claims(context, call, defaults.settings(context, call)).values()]


def _user(settings: dict[str, Any], defaults: PodDefaults) -> int | None:
    """The task's uid, or None if the cluster or the image decides it."""
    context = settings.get("securityContext", {}) | settings.get("containerSecurityContext", {})
    user: int | None = context.get("runAsUser", security.NOBODY if defaults.assign_user_ids else None)
    return user


def _needs_passwd(call: Call, settings: dict[str, Any], defaults: PodDefaults) -> bool:
    """True if Sluice picked both the image and the uid. Some programs look up their user and do not read USER."""
    if containers.of(call.request) or "image" in settings or _user(settings, defaults) != security.NOBODY:
        return False
    return not any(mount["mountPath"].rstrip("/") in ("/etc", "/etc/passwd") for mount in mounts(call, settings))


def _container(call: Call, name: str, settings: dict[str, Any], defaults: PodDefaults) -> Object:
    request: JobRequest = call.request
    given = containers.of(request)
    container: Object = {
        "name": CONTAINER,
        "image": given.get("image") or settings.get("image") or defaults.images[request["language"]],
        "imagePullPolicy": containers.pull_policy(request) or settings.get("imagePullPolicy"),
        "securityContext": security.for_container(settings.get("containerSecurityContext", {})),
        "volumeMounts": mounts(call, settings),
        "workingDir": settings.get("workingDir", None if given or "image" in settings else "/tmp"),
        "ports": [
            _without_empty(
                {"containerPort": port.inside, "protocol": port.protocol, "hostPort": port.host, "name": port.name}
            )
            for port in containers.ports(request)
        ],
        **{key: settings.get(key) for key in ("resources", "envFrom")},
    }
    env: list[Object] = [] if given else [{"name": "HOME", "value": "/tmp"}]
    env += hidden.referred(CONTAINER, settings.get("env", []), name)
    if containers.is_bare(request):
        if _user(settings, defaults) == security.NOBODY or not defaults.assign_user_ids:
            # Not USER, which an image or a Secret often sets for a purpose of its own.
            env.insert(0, {"name": "LOGNAME", "value": "sluice"})
        values, container["command"], container["args"] = _bare_values(call)
        env += [{"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}} for key in values]
    else:
        script, stderr = literal(wrapper.SCRIPT), str(launch.stderr_wanted(request))
        container["command"] = ["sh", "-c", script, "sluice", launch.shell_for(request), name, stderr]
        container["command"].append(settings.get("stdout", "auto"))
        container["volumeMounts"] += [
            {"name": "sluice-files", "mountPath": wrapper.FILES, "readOnly": True},
            {"name": "sluice-scratch", "mountPath": wrapper.SCRATCH},
        ]
    if _needs_passwd(call, settings, defaults):
        passwd = {"name": "sluice-users", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True}
        container["volumeMounts"].append(passwd)
    return _without_empty(container | {"env": [*{variable["name"]: variable for variable in env}.values()]})


def _without_empty(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value is not None and value != []}


def job(context: InstanceContext, call: Call, defaults: PodDefaults, parts: PodParts = NO_PARTS) -> Object:
    """Raises ValueError."""
    metadata, settings = _metadata(context, call), defaults.settings(context, call)
    volumes = settings.get("volumes", []) + [
        {"name": volume, "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}
        for volume, claim in _claims(context, call, settings).items()
    ]
    volumes += parts.volumes
    pod_security = security.for_pod(
        settings.get("securityContext", {}), assign_user_ids=defaults.assign_user_ids, has_volumes=bool(volumes)
    )
    if not containers.is_bare(call.request):
        volumes += [
            {"name": "sluice-files", "secret": {"secretName": metadata["name"]}},
            {"name": "sluice-scratch", "emptyDir": {}},
        ]
    annotations = settings.get("annotations", {})
    if _needs_passwd(call, settings, defaults):
        annotations = annotations | {_PASSWD_ANNOTATION: _PASSWD}
        file = {"path": "passwd", "fieldRef": {"fieldPath": f"metadata.annotations['{_PASSWD_ANNOTATION}']"}}
        volumes.append({"name": "sluice-users", "downwardAPI": {"items": [file]}})
    task = _container(call, metadata["name"], settings, defaults)
    if parts.task_mounts:
        task["volumeMounts"] = [*task.get("volumeMounts", ()), *parts.task_mounts]
    if parts.working_directory:
        task["workingDir"] = parts.working_directory
    others = [
        _without_empty(other | {"env": hidden.referred(other["name"], other.get("env", []), metadata["name"])})
        for other in sidecars.init_containers(settings)
    ]
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": "serviceAccountName" in settings,
        "enableServiceLinks": False,
        "securityContext": _without_empty(pod_security),
        "containers": [task, *parts.containers],
        **_without_empty({"initContainers": [*parts.init_containers, *others]}),
        "volumes": volumes,
        **{key: settings[key] for key in _POD_FIELDS if key in settings},
    }
    pod_metadata = {"labels": settings.get("labels", {}) | metadata["labels"], "annotations": annotations}
    if (kept := containers.kept_for(call.request)) is not None:
        metadata["annotations"] = {KEEP: str(kept)}
    if call.request.get("await") is False:
        metadata["annotations"] = metadata.get("annotations", {}) | {DETACHED: "true"}
    # The engine owns retries.
    return {"metadata": metadata, "spec": {"backoffLimit": 0, "template": {"metadata": pod_metadata, "spec": pod}}}
