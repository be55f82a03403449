"""What the mutating webhook decides. It changes metadata only."""

import uuid
from collections.abc import Mapping
from typing import Any

from sluice.api import commands, names, proposal
from sluice.controller.environment import Environment
from sluice.kube.objects import Object, annotations_of

STAMPED = (names.RUN_ID, names.RESTORED, *names.INTERNAL)


def stamps(
    new: Object, old: Object | None, user: Mapping[str, Any], *, own: bool, env: Environment
) -> dict[str, str | None]:
    """The annotations to set on an instance, or with None, to remove. What a user writes in their place is undone."""
    before, after = annotations_of(old) if old else {}, annotations_of(new)
    if new.get("kind") == proposal.KIND.name:
        unchanged = after.get(proposal.DECISION) == before.get(proposal.DECISION)
        decider = before.get(proposal.DECIDER) if unchanged else user.get("username")
        return {} if after.get(proposal.DECIDER) == decider else {proposal.DECIDER: decider}
    wanted: dict[str, str | None] = {key: None for key in after if key.startswith(commands.SENDER)}
    if old is not None:
        wanted |= {key: before.get(key) for key in STAMPED}
    elif names.RUN_ID not in after:
        wanted[names.RUN_ID] = str(uuid.uuid4())
    if old is None and not own:
        restored = names.INPUT_LOST if names.INPUT_PACK in after else "true"
        wanted[names.RESTORED] = restored if names.RUN_ID in after else None
        wanted |= dict.fromkeys(names.INTERNAL)
    if _is_suspended(new) != _is_suspended(old or {}):
        wanted[commands.SUSPEND_SENDER] = user.get("username")
    else:
        wanted[commands.SUSPEND_SENDER] = before.get(commands.SUSPEND_SENDER)
    # The time orders the commands, and the rest tells one sending from the next.
    stamp = f"{env.clock()}.{env.nonce()} {user.get('username', '')}"
    for key in filter(commands.kind_of, after):
        kept = before.get(commands.sender_key(key)) if before.get(key) == after[key] else None
        wanted[commands.sender_key(key)] = kept or stamp
    return {key: value for key, value in wanted.items() if after.get(key) != value}


def _is_suspended(instance: Object) -> bool:
    spec = instance.get("spec")
    return isinstance(spec, Mapping) and bool(spec.get("suspend"))


def needs_no_field_owners(new: Object) -> bool:
    """Tracking who owns each field is much of the cost of a status write, and only server-side apply has a use for it.
    The API server tracks none on an object that starts with none, until someone applies it that way."""
    entries = new["metadata"].get("managedFields") or ()
    return bool(entries) and all(entry.get("operation") != "Apply" for entry in entries)
