"""What the commands that work on a cluster share: kubectl's options, its output formats, and errors of one line."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from enum import StrEnum
from typing import Annotated, Any, TypeVar

import typer

from sluice.api.names import API_VERSION
from sluice.cli import terminal
from sluice.console.errors import ConsoleError, explain
from sluice.console.session import ClusterSession, connect
from sluice.console.yamltext import as_yaml
from sluice.kube.api import ApiError, Resource
from sluice.values import codec
from sluice.values.times import SECOND, format_duration, parse_time

_T = TypeVar("_T")
_PANEL = "Cluster"
_COMPLETION_SECONDS = 3


class Format(StrEnum):
    TEXT = "text"
    WIDE = "wide"
    NAME = "name"
    JSON = "json"
    YAML = "yaml"


Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="By default, the context's own.", rich_help_panel=_PANEL)
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.", rich_help_panel=_PANEL)
]
Context = Annotated[
    str | None, typer.Option("--context", help="The kubeconfig context to use.", rich_help_panel=_PANEL)
]
Selector = Annotated[
    str | None, typer.Option("--selector", "-l", help="A label selector, such as team=data.", rich_help_panel=_PANEL)
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]


def _warn(warning: str) -> None:
    terminal.err(f"warning: {warning}")


def on_cluster(
    action: Callable[[ClusterSession], Awaitable[_T]],
    namespace: str | None,
    context: str | None,
    everywhere: bool = False,
    *,
    brief: bool = False,
) -> _T:
    """Connects and runs the action. A ConsoleError or an ApiError becomes one line, and exit code 1.

    A `brief` action makes a few reads, one straight after the other.
    """

    async def connected() -> _T:
        async with connect(context, namespace, everywhere=everywhere, brief=brief, on_warning=_warn) as session:
            return await action(session)

    try:
        return asyncio.run(connected())
    except (ApiError, ConsoleError) as error:
        terminal.stop(terminal.INCOMPLETE, f"error: {explain(error)}")


def completer(plural: str) -> Callable[[typer.Context, str], list[str]]:
    """Returns an `autocompletion=` callback that completes the names of objects of one of Sluice's kinds."""

    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        async def names() -> list[str]:
            async with (
                asyncio.timeout(_COMPLETION_SECONDS),
                connect(ctx.params.get("context"), ctx.params.get("namespace"), brief=True) as session,
            ):
                found = await session.api.list(Resource(API_VERSION, plural, ""), session.scope, metadata_only=True)
                return [obj["metadata"]["name"] for obj in found]

        with contextlib.suppress(ApiError, ConsoleError, TimeoutError):
            return [name for name in asyncio.run(names()) if name.startswith(incomplete)]
        return []

    return complete


Instance = Annotated[
    str, typer.Argument(metavar="NAME", help="The instance.", autocompletion=completer("workflowinstances"))
]
Run = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="An instance, or a deleted run's name or id.",
        autocompletion=completer("workflowinstances"),
    ),
]


def print_data(value: Any, output: Format) -> bool:
    """Prints the value if JSON or YAML was asked for, and says whether it did."""

    if output is Format.JSON:
        terminal.out(codec.dumps(value, indent=2))
    elif output is Format.YAML:
        terminal.out(as_yaml(value))
    return output in (Format.JSON, Format.YAML)


def age(timestamp: str) -> str:
    return format_duration(max(int(time.time() - parse_time(timestamp) / SECOND), 1) * SECOND)


def took(started: int | None, ended: int | None) -> str:
    """The time from start to end, or until now if there is no end."""
    if started is None:
        return ""
    return format_duration(max(round(time.time() * SECOND) - started, 0) if ended is None else ended - started)


def duration(status: Mapping[str, Any]) -> str:
    return took(*(parse_time(status[field]) if field in status else None for field in ("startedAt", "completedAt")))
