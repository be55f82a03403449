"""Follows a run to its end: a live tree on a terminal, and a line for each change anywhere else.

Progress goes to standard error, so that standard output holds the result alone.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sluice.cli import describing, terminal
from sluice.cli.cluster import Format, duration, print_data
from sluice.console import advice
from sluice.console.programs import read
from sluice.console.progress import cache_note, steps
from sluice.console.reading import InstanceReading
from sluice.console.session import ClusterSession
from sluice.console.watching import readings
from sluice.kube.objects import Object, message_of
from sluice.values import codec

# A display is called with each reading, and with the connection's error or "".
_Display = Callable[[InstanceReading, str], None]


async def follow_to_end(session: ClusterSession, instance: Object, output: Format) -> None:
    """Shows progress until the run ends, then prints its result. Exits 1 unless it completes."""
    reading = InstanceReading(instance)
    with _tree(session.flags) if terminal.interactive(sys.stderr) else _lines(session.flags) as display:
        async with contextlib.aclosing(readings(session, instance, read)) as stream:
            async for reading, trouble in stream:
                display(reading, trouble)
                if reading.finished:
                    break
    record = reading.record()
    if reading.hidden:
        terminal.err(reading.hidden)
    if not print_data(record, output) and reading.phase == "Completed":
        terminal.out(codec.dumps(record["output"], indent=2))
    if reading.phase != "Completed":
        terminal.stop(terminal.INCOMPLETE, terminal.line(f"{reading.phase}: {record['error']}"))


@contextlib.contextmanager
def _tree(flags: str) -> Iterator[_Display]:
    console = Console(stderr=True)
    latest: list[tuple[InstanceReading, str]] = []

    def render() -> Text:
        if not latest:
            return Text()
        reading, trouble = latest[0]
        notes = describing.next_steps(reading, flags) if reading.status.get("phase") else []
        notes += [terminal.line(message_of(reading.obj))] if reading.phase == "Pending" else []
        notes += ["", f"Reconnecting: {terminal.line(trouble)}"] if trouble else []
        rows = describing.window(describing.tree(reading), max(console.height - len(notes) - 3, 6))
        return Text.from_ansi("\n".join([describing.heading(reading), "", *rows, *notes]))

    def display(reading: InstanceReading, trouble: str) -> None:
        latest[:] = [(reading, trouble)]

    with Live(console=console, get_renderable=render, refresh_per_second=4):
        yield display


@contextlib.contextmanager
def _lines(flags: str) -> Iterator[_Display]:
    # The keys of the lines that the previous reading gave, which are not printed again.
    printed: set[object] = set()

    def display(reading: InstanceReading, trouble: str) -> None:
        lines: dict[object, str] = {}
        for step in steps(reading):
            done = f" {step['done']}/{step['total']}" if "total" in step else ""
            took = f" ({duration(step)})" if "completedAt" in step else ""
            took += f", {note}" if (note := cache_note(step)) else ""
            key = (step["task"], step.get("key", step["startedAt"]), step["status"], done)
            lines[key] = f"{step['status']:<9} {step['task']}{done}{took}"
        for wait in reading.record()["waiting"]:
            if "prompt" in wait:
                lines[wait["id"]] = f"{'':<9} {wait['reason']} {wait['id']}: {wait['prompt']}"
            for purpose, command in advice.for_wait(reading.name, wait, flags):
                lines[wait["id"], purpose] = f"{'':<9} {wait['reason']} {wait['id']}: to {purpose}, {command}"
        if reading.status.get("phase") in ("Pending", "Suspended"):
            lines[message_of(reading.obj)] = f"{reading.phase}: {message_of(reading.obj)}"
        if trouble:
            lines[trouble] = f"reconnecting: {trouble}"
        for id, line in lines.items():
            if id not in printed:
                terminal.err(terminal.line(line))
        printed.clear()
        printed.update(lines)

    yield display
