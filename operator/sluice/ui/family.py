"""The runs that a run is related to: the one that started it, its children and its exit handlers."""

from sluice.api import names
from sluice.capabilities.archive.format import summary_of
from sluice.capabilities.exit_handlers.rules import DELETED, EXIT_OF, handler_name
from sluice.console.archived import gateway_for
from sluice.console.gateway import GatewayError
from sluice.console.history import Question
from sluice.console.reading import InstanceReading
from sluice.console.session import ClusterSession, is_name
from sluice.kube.api import INSTANCES, ApiError
from sluice.kube.identity import identify
from sluice.kube.objects import Object, label_of
from sluice.ui.deleted import LISTED, deleted_rows

# A run that is retried ends again, and has a handler for each ending.
_ENDINGS = 100


async def family(session: ClusterSession, reading: InstanceReading) -> Object:
    """The run that started this one, its handlers' names, and its deleted relatives. The page has the live ones."""
    own, started = identify(reading.obj), summary_of(reading.obj).started
    session = session.within(own.namespace)
    deleted: list[Object] = []
    for label in (f"{names.INSTANCE_UID}={own.uid}", f"{EXIT_OF}={names.label(own.name)}"):
        deleted += (await deleted_rows(session, Question(limit=LISTED, labels=label, since=started)))["rows"]
    return {
        "origin": await _origin(session, reading, started),
        # The handlers' label would not tell this run from another of its name.
        "handlerNames": [handler_name(own, ending) for ending in (*range(_ENDINGS), DELETED)],
        "deleted": deleted,
    }


async def _origin(session: ClusterSession, reading: InstanceReading, started: int) -> Object | None:
    obj = reading.obj
    if name := label_of(obj, names.PARENT):
        # A label holds only the beginning of a long name.
        owners = [owner["name"] for owner in obj["metadata"].get("ownerReferences", ()) if owner.get("controller")]
        role, name = "Parent", next(iter(owners), name)
    elif name := label_of(obj, EXIT_OF):
        given = reading.state and reading.state.input.value
        role, name = "Exit handler of", str(given.get("instance", name)) if isinstance(given, dict) else name
    else:
        return None
    return {"role": role, "name": name, "reference": await _reference(session, obj, name, started)}


async def _reference(session: ClusterSession, obj: Object, name: str, time: int) -> str | None:
    """How to open the run that had this name at that time. A later run may have taken the name."""
    if not is_name(name):
        return None
    try:
        live = await session.api.get(INSTANCES, session.namespace, name)
        if live and summary_of(live).started <= time:
            return name
        page = await gateway_for(session, obj).json("runs", {"name": name, "until": str(time), "limit": "1"})
    except (ApiError, GatewayError):
        return None
    return str(page["runs"][0]["run_id"]) if page["runs"] else None
