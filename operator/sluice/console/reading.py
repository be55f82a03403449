"""An instance as far as this user may read it: its status always, and its program and state where permitted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sluice.api import names
from sluice.capabilities.archive.format import run_id_of
from sluice.console.errors import MissingError
from sluice.console.gateway import GatewayError, NoStoreError, NotAllowedError, NotStoredError
from sluice.console.session import ClusterSession
from sluice.engine import views
from sluice.engine.program import Program
from sluice.engine.state import State
from sluice.engine.storage import UNREADABLE
from sluice.kube import packs
from sluice.kube.api import INSTANCES, ApiError
from sluice.kube.objects import Object, annotations_of, key_of, label_of, phase_of, version_of
from sluice.kube.stored_state import StateReader
from sluice.values import codec

_NAMED_HOLDERS = 5
_NOT_IN_STATUS = "step inputs and outputs, older steps, decisions, events, and any large or classified output or error"


@dataclass(frozen=True)
class InstanceReading:
    obj: Object
    program: Program | None = None
    # Where the program was asked for, the state is present only if the program is.
    state: State | None = None
    # A sentence that says what could not be read and why, or nothing.
    hidden: str = ""
    # The cause is that the store, which holds part of the state, gave no answer.
    unavailable: bool = False
    # The instance is gone, and this is what the store has of it.
    deleted: bool = False
    # Of a deleted run: the spec of the definition that it ran.
    definition: Object | None = None
    # By the reason and the name of a wait for a lock: who holds it now, if that was asked.
    holders: Mapping[tuple[str, str], list[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return key_of(self.obj)[1]

    @property
    def run_id(self) -> str:
        return run_id_of(self.obj)

    @property
    def reference(self) -> str:
        """What a command calls it. A later run may have taken a deleted one's name."""
        return self.run_id if self.deleted else self.name

    @property
    def status(self) -> Object:
        return self.obj.get("status") or {}

    @property
    def phase(self) -> str:
        return phase_of(self.obj)

    @property
    def round(self) -> int:
        return self.state.present_round.number if self.state else int(self.status.get("round", 1))

    @property
    def finished(self) -> bool:
        return self.phase in views.FINISHED_PHASES

    @property
    def locks(self) -> list[Mapping[str, Any]]:
        """What the run holds."""
        if self.program and self.state:
            return [*views.locks(self.program, self.state)]
        return [*self.status.get("locks", ())]

    def record(self) -> dict[str, Any]:
        """The run record. Without the state, it has only what status holds."""
        record = self._stored_record()
        if self.deleted:
            record["deleted"] = True
        return record | {"waiting": [self._with_holders(wait) for wait in record["waiting"]]}

    def _with_holders(self, wait: Object) -> Object:
        holders = self.holders.get((wait["reason"], wait.get("lock", "")))
        if not holders:
            return wait
        more = f" and {len(holders) - _NAMED_HOLDERS} more" if len(holders) > _NAMED_HOLDERS else ""
        message = f'"{wait["lock"]}" is held by {", ".join(holders[:_NAMED_HOLDERS])}{more}'
        return wait | {"holders": holders, "message": message}

    def _stored_record(self) -> dict[str, Any]:
        if self.program and self.state:
            return dict(views.record(self.program, self.state))
        status = self.status
        return {
            "runId": status.get("runId") or annotations_of(self.obj).get(names.RUN_ID),
            "workflowName": (self.program and self.program.name) or self.obj["spec"]["definition"],
            "status": self.phase.lower() if self.finished or self.phase == "Pending" else "running",
            "phase": self.phase,
            "output": codec.loads(status["outputJSON"], depth=None) if "outputJSON" in status else status.get("output"),
            "events": [],
            "error": status.get("error", {}).get("message"),
            "errorType": status.get("error", {}).get("type"),
            "errorStatus": status.get("error", {}).get("status"),
            "startedAt": status.get("startedAt"),
            "completedAt": status.get("completedAt"),
            "taskCount": self.program and self.program.task_count,
            "classification": status.get("classification"),
            "waiting": status.get("waiting", []),
            "steps": status.get("steps", []),
            "decisions": [],
            **{name: status[name] for name in ("round", "roundStartedAt") if name in status},
            **({"hidden": self.hidden} if self.hidden else {}),
        }


def states_of(session: ClusterSession) -> StateReader:
    """It reads spilled packs through the gateway, and so also raises GatewayError."""

    async def read_spilled(instance: Object, pack: str, _: int) -> bytes:
        namespace, name = key_of(instance)
        try:
            return await session.gateway(namespace, label_of(instance, names.SHARD)).read(f"runs/{name}/packs/{pack}")
        except NotStoredError as error:
            raise packs.MissingPackError(str(error)) from None

    return StateReader(session.api, read_spilled)


async def read_state(session: ClusterSession, obj: Object) -> InstanceReading:
    """A reading without the program. `programs.read` has that too."""
    namespace, name = key_of(obj)
    if "state" not in obj.get("status", {}):
        return InstanceReading(obj)
    try:
        return InstanceReading(obj, state=(await states_of(session).load(obj))[0])
    except ApiError as error:
        if error.status != 403:
            raise
        cause = f"you may not read Secrets in namespace {namespace}"
    except packs.MissingPackError as error:
        # A later commit may have deleted the pack, in which case the newer version can be read.
        live = await session.find(INSTANCES, name, namespace)
        if live["metadata"]["uid"] != obj["metadata"]["uid"]:
            raise MissingError(f"the {INSTANCES.kind} {name} was deleted") from None
        if version_of(live) != version_of(obj):
            return await read_state(session, live)
        cause = str(error)
    except (NotAllowedError, NoStoreError, *UNREADABLE) as error:
        cause = str(error)
    except GatewayError as error:
        return InstanceReading(obj, hidden=only_the_status(str(error)), unavailable=True)
    return InstanceReading(obj, hidden=only_the_status(cause))


def only_the_status(cause: str) -> str:
    return f"Only the status is shown, since {cause}. Hidden: {_NOT_IN_STATUS}."
