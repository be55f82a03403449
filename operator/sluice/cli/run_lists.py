"""What `sluice list` and `history` share: their filters and their table."""

import re
from collections.abc import Callable, Collection
from typing import Annotated, Any, get_args

import typer

from sluice.api.runs import Phase
from sluice.cli import terminal
from sluice.cli.cluster import (
    Format,
    completer,
    duration,
)
from sluice.cli.tables import print_table
from sluice.console.session import ClusterSession
from sluice.kube.api import DEFINITIONS, INSTANCES
from sluice.kube.objects import Object, message_of, phase_of
from sluice.values.sizes import clip

Definition = Annotated[
    str | None, typer.Argument(help="Only this definition's.", autocompletion=completer("workflowdefinitions"))
]
Phases = Annotated[
    list[str] | None, typer.Option("--phase", help="Only these phases, such as Failed,NeedsReview. Repeatable.")
]
BusinessKey = Annotated[str | None, typer.Option(help="Only those with this business key.")]
Columns = dict[str, Callable[[Object], Any]]
_MAX_MESSAGE = 100


def wanted_phases(phases: list[str] | None) -> list[str]:
    known = {phase.lower(): phase for phase in get_args(Phase)}
    wanted = [word.strip().lower() for option in phases or () for word in option.split(",")]
    if unknown := [word for word in wanted if word not in known]:
        terminal.stop(terminal.INVALID, f'--phase: no phase "{unknown[0]}"; the phases are {", ".join(known.values())}')
    return [known[word] for word in wanted]


def _excluded_phases(wanted: list[str]) -> list[str]:
    """A field selector has no "or", so it must exclude the other phases."""
    others = [phase for phase in get_args(Phase) if wanted and phase not in wanted]
    # Until the operator has seen it, an instance has no phase.
    return [*others, ""] if "Pending" in others else others


async def find_instances(
    session: ClusterSession, definition: str | None, phases: list[str], key: str | None, selector: str | None
) -> list[Object]:
    equal = {"spec.definition": definition, "spec.businessKey": key}
    terms = [field + "=" + re.sub(r"[\\,=]", r"\\\g<0>", value) for field, value in equal.items() if value]
    terms += [f"status.phase!={phase}" for phase in _excluded_phases(phases)]
    found = await session.list(INSTANCES, selector, ",".join(terms))
    return sorted(found, key=lambda obj: (obj["metadata"]["creationTimestamp"], status_cell("startedAt")(obj)))


async def refuse_misspelt(session: ClusterSession, definition: str | None) -> None:
    if definition and not session.everywhere:
        await session.find(DEFINITIONS, definition)


def status_cell(field: str) -> Callable[[Object], Any]:
    return lambda obj: obj.get("status", {}).get(field, "")


def print_rows(
    session: ClusterSession,
    found: list[Object],
    what: str,
    columns: Columns,
    output: Format,
    deleted: Collection[str] = (),
) -> None:
    """`deleted` holds the UIDs of the runs that only the store has."""

    def message(obj: Object) -> str:
        text = "" if message_of(obj) == status_cell("phase")(obj) else message_of(obj)
        if obj["metadata"]["uid"] in deleted:
            text = f"(deleted) {text}".rstrip()
        return text if output is Format.WIDE else clip(text, _MAX_MESSAGE)

    place: Columns = {"NAMESPACE": lambda obj: obj["metadata"]["namespace"]} if session.everywhere else {}
    columns = place | {"NAME": lambda obj: obj["metadata"]["name"]} | columns
    if not found:
        terminal.err(f"No {what} found in {session.place}.")
    elif output is Format.NAME:
        terminal.out("\n".join(obj["metadata"]["name"] for obj in found))
    else:
        rows = ([*(cell(obj) or "-" for cell in columns.values()), message(obj)] for obj in found)
        print_table([*columns, "MESSAGE"], rows)


def instance_columns(output: Format, when: Columns) -> Columns:
    wide: Columns = {"KEY": lambda obj: obj["spec"].get("businessKey"), "REVISION": status_cell("revision")}
    return {
        "DEFINITION": lambda obj: obj["spec"]["definition"],
        "PHASE": phase_of,
        **when,
        "DURATION": lambda obj: duration(obj.get("status", {})),
        **(wide if output is Format.WIDE else {}),
    }
