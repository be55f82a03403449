"""`sluice get`."""

from typing import Annotated

import typer

from sluice.cli import terminal
from sluice.cli.cluster import Context, Format, Namespace, Output, Run, on_cluster, print_data
from sluice.cli.describing import describe
from sluice.cli.record import print_whole
from sluice.console.locks import with_holders
from sluice.console.programs import find_run
from sluice.console.progress import steps_of
from sluice.console.session import ClusterSession


def get(
    name: Run,
    task: Annotated[str | None, typer.Option(help="Show that task's steps, with their inputs and outputs.")] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Add every step, attempt and command, with whole values, from the store.")
    ] = False,
    output: Output = Format.TEXT,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    async def action(session: ClusterSession) -> None:
        reading = await with_holders(session, await find_run(session, name))
        if full and output is not Format.NAME:
            await print_whole(session, reading, task, output)
        elif task:
            print_data(steps_of(reading, task), output if output is Format.JSON else Format.YAML)
        elif not print_data(reading.record(), output):
            return terminal.out_styled([reading.name] if output is Format.NAME else describe(reading, session.flags))
        if reading.hidden:
            terminal.err(reading.hidden)

    on_cluster(action, namespace, context, brief=not full)
