"""Describes an instance as text: its tree of tasks, what it waits for, and what to do about it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sluice.cli import terminal
from sluice.cli.cluster import age, duration, took
from sluice.cli.tables import aligned
from sluice.console import advice
from sluice.console.graph import visible
from sluice.console.progress import Progress, progress, steps
from sluice.console.reading import InstanceReading
from sluice.engine.program import Task
from sluice.kube.objects import message_of
from sluice.values import codec

_MARKS = {
    "completed": "✔",
    "failed": "✖",
    "running": "●",
    "waiting": "◷",
    "review": "!",
    "skipped": "↷",
    "undone": "↶",
    "stopped": "■",
}
ACTIVE = ("running", "waiting", "review", "failed")
_MAX_WAITS = 10
_MAX_ARTIFACTS = 10
_MAX_SIGNALS = 10


class Row(NamedTuple):
    text: str
    state: str


def _branches(task: Task, found: Mapping[str, Progress], prefix: str | None) -> Iterator[tuple[str, Task, Progress]]:
    """Yields each task under `task`, depth first, with the box-drawing characters that go before its name."""
    inside = visible(task)
    for inner in inside:
        last = inner is inside[-1]
        yield "" if prefix is None else prefix + ("└─" if last else "├─"), inner, found[inner.id]
        yield from _branches(inner, found, "" if prefix is None else prefix + ("  " if last else "│ "))


def tree(reading: InstanceReading) -> list[Row]:
    """A header and a row for each task. Without the program, the rows are the steps that status holds."""
    cells = []
    if reading.program:
        for prefix, task, known in _branches(reading.program.root, progress(reading), None):
            name = f"{prefix}{_MARKS.get(known.state, '·')} {terminal.line(task.name)}"
            state = "" if known.state == "unknown" else known.state
            elapsed = took(known.started, known.ended)
            cells.append((name, terminal.line(task.kind), state, elapsed, terminal.line(known.note)))
    if not cells:
        cells = [(terminal.line(step["task"]), "", step["status"], duration(step), "") for step in steps(reading)]
    if not cells:
        return []
    header, *lines = aligned([("STEP", "KIND", "STATE", "TIME", ""), *cells])
    return [Row(header, ""), *(Row(line, row[2]) for line, row in zip(lines, cells, strict=True))]


def heading(reading: InstanceReading) -> str:
    return f"{reading.name}  {terminal.paint(reading.phase)}  {duration(reading.status)}".rstrip()


def _advice_lines(suggestions: list[advice.Advice], indent: str) -> list[str]:
    return aligned([(f"{indent}{purpose}:", terminal.line(command)) for purpose, command in suggestions])


def _block(text: str) -> list[str]:
    """Indents text, so that data cannot pass for a line of the report."""
    return [f"  {line}" for line in terminal.safe(text).split("\n")]


def next_steps(reading: InstanceReading, flags: str) -> list[str]:
    lines: list[str] = []
    waits = [] if reading.deleted else reading.record()["waiting"]
    for wait in waits[:_MAX_WAITS]:
        until = f", until {wait['until']}" if "until" in wait else ""
        what = f"{wait['reason']} {wait['id']}, for {age(wait['since'])}{until}"
        lines.append(terminal.line(f"  {what}: {wait['message']}" if "message" in wait else f"  {what}"))
        lines += [f"  {line}" for line in _block(wait["prompt"])] if "prompt" in wait else []
        lines += _advice_lines(advice.for_wait(reading.name, wait, flags), "    ")
    if len(waits) > _MAX_WAITS:
        lines.append(f"  and {len(waits) - _MAX_WAITS} more")
    if waits:
        lines = ["", "Waiting for:", *lines]
    if suggestions := advice.for_instance(reading, flags):
        lines += ["", "Next:", *_advice_lines(suggestions, "  ")]
    return lines


def describe(reading: InstanceReading, flags: str) -> list[str]:
    record, status, spec = reading.record(), reading.status, reading.obj["spec"]
    facts = {
        "Name": reading.name,
        "Namespace": reading.obj["metadata"]["namespace"],
        "Definition": " ".join(filter(None, [spec["definition"], status.get("version")])),
        "Revision": status.get("revision"),
        "Business key": spec.get("businessKey"),
        "Trace id": record.get("traceId"),
        "Phase": reading.phase,
        "Deleted": reading.deleted and "yes; this is its record in the store",
        "Message": not reading.finished and not reading.holders and message_of(reading.obj),
        "Classification": record["classification"] != "PUBLIC" and record["classification"],
        "Started": record["startedAt"] and f"{record['startedAt']} ({age(record['startedAt'])} ago)",
        "Round": "round" in record and f"{record['round']}, since {record['roundStartedAt']}",
        "Duration": duration(status),
        "Holds": ", ".join(dict.fromkeys(f"{lock['kind']} {lock.get('name', '(hidden)')}" for lock in reading.locks)),
    }
    lines = aligned([(f"{name}:", terminal.line(value)) for name, value in facts.items() if value])
    if rows := tree(reading):
        lines += ["", *(row.text for row in rows)]
    if record["error"]:
        failure = reading.state and reading.state.failure
        evidence = failure.evidence if failure else status["error"].get("evidence", {})
        details = [f"{name}: {codec.as_text(value)}" for name, value in evidence.items()]
        if failure and failure.data:
            details.append(f"data: {failure.data}")
        lines += ["", "Error:", *_block("\n".join([record["error"], *details]))]
    elif record["output"] is not None:
        lines += ["", "Output:", *_block(codec.dumps(record["output"], indent=2))]
    if artifacts := [artifact["name"] for artifact in record.get("artifacts", ())]:
        more = f", and {len(artifacts) - _MAX_ARTIFACTS} more" if len(artifacts) > _MAX_ARTIFACTS else ""
        lines += ["", "Artifacts:", f"  {terminal.line(', '.join(artifacts[:_MAX_ARTIFACTS]))}{more}"]
    if decisions := record["decisions"]:
        lines += ["", "Decisions:", *_decision_lines(decisions)]
    if receipts := status.get("commands"):
        lines += ["", "Commands:", *(f"  {terminal.line(_receipt(receipt))}" for receipt in receipts)]
    return lines + next_steps(reading, flags) + (["", terminal.line(reading.hidden)] if reading.hidden else [])


def _decision_lines(decisions: list[dict[str, Any]]) -> list[str]:
    """A line for each decision. Only the last few signals are listed."""
    older = [place for place, decision in enumerate(decisions) if decision["kind"] == "signal"][:-_MAX_SIGNALS]
    lines = [f"  {terminal.line(_decision(made))}" for place, made in enumerate(decisions) if place not in older]
    return lines + ([f"  and {len(older)} earlier signals; -o json has them"] if older else [])


def _decision(decision: Mapping[str, Any]) -> str:
    what = " ".join(decision[field] for field in ("kind", "action", "name") if field in decision)
    sender = f" by {decision['sender']}" if "sender" in decision else ""
    note = f" ({decision['note']})" if "note" in decision else ""
    return f"{decision['at']}  {decision.get('task', 'the run')}: {what}{sender}{note}"


def _receipt(receipt: Mapping[str, Any]) -> str:
    verdict = "accepted" if receipt["accepted"] else f"rejected: {receipt.get('reason', '')}"
    note = f" ({receipt['note']})" if "note" in receipt else ""
    return f"{receipt['at']}  {receipt['kind']} {receipt['id']}{note} from {receipt.get('sender', '?')}, {verdict}"


def window(rows: list[Row], height: int) -> list[str]:
    """The header, and as many rows around the last active one as fit."""
    if len(rows) <= height:
        return [row.text for row in rows]
    header, body, room = rows[0], rows[1:], max(height - 3, 1)
    focus = max((index for index, row in enumerate(body) if row.state in ACTIVE), default=len(body))
    first = max(0, min(focus - room * 2 // 3, len(body) - room))
    above, below = first, len(body) - first - room
    shown = [row.text for row in body[first : first + room]]
    return [header.text, *([f"… {above} above"] if above else []), *shown, *([f"… {below} below"] if below else [])]
