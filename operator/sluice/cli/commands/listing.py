"""`sluice list`."""

from typing import Annotated

import typer

from sluice.cli import terminal
from sluice.cli.cluster import (
    AllNamespaces,
    Context,
    Format,
    Namespace,
    Output,
    Selector,
    age,
    on_cluster,
    print_data,
)
from sluice.cli.run_lists import (
    BusinessKey,
    Columns,
    Definition,
    Phases,
    find_instances,
    instance_columns,
    print_rows,
    refuse_misspelt,
    status_cell,
    wanted_phases,
)
from sluice.console.session import ClusterSession
from sluice.kube.api import DEFINITIONS
from sluice.kube.objects import condition


def list_(
    definition: Definition = None,
    phase: Phases = None,
    business_key: BusinessKey = None,
    definitions: Annotated[bool, typer.Option("--definitions", "-d", help="List the definitions instead.")] = False,
    output: Output = Format.TEXT,
    selector: Selector = None,
    namespace: Namespace = None,
    everywhere: AllNamespaces = False,
    context: Context = None,
) -> None:
    phases = wanted_phases(phase)
    if definitions and (definition or phase or business_key):
        terminal.stop(terminal.INVALID, "--definitions takes no name, --phase or --business-key")
    columns: Columns = {"AGE": lambda obj: age(obj["metadata"]["creationTimestamp"])}
    if definitions:
        facts: Columns = {
            "DIALECT": status_cell("dialect"),
            "VERSION": status_cell("version"),
            "TASKS": status_cell("taskCount"),
        }
        columns = facts | {"READY": lambda obj: condition(obj, "Ready").get("status")} | columns
    else:
        columns = instance_columns(output, columns)

    async def action(session: ClusterSession) -> None:
        if definitions:
            found = await session.list(DEFINITIONS, selector)
        else:
            found = await find_instances(session, definition, phases, business_key, selector)
        if not found:
            await refuse_misspelt(session, definition)
        for obj in found:
            obj["metadata"].pop("managedFields", None)
        if not print_data({"apiVersion": "v1", "kind": "List", "items": found}, output):
            print_rows(session, found, "definitions" if definitions else "instances", columns, output)

    on_cluster(action, namespace, context, everywhere, brief=True)
