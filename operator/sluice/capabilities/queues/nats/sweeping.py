"""Deletes from a queue's streams what no instance awaits, and notices what is missing from them.

The streams are listed first and the instances read second, so every listed attempt is in the states that are read, and
only messages up to the listing are deleted.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Container, Mapping
from typing import NamedTuple

from sluice.capabilities.queues.nats.link import QueueLink
from sluice.values.times import SECOND
from sluice.worker import wire
from sluice.worker.broker import Connection

# How long a claim outlives its attempt's expiry. A worker's clock must not be further behind than this.
CLAIM_GRACE = 60 * SECOND
_ATTEMPT_SUBJECT = re.compile(
    rf"(?:task\.[0-9]\.[0-9a-f]{{16}}|ledger\.(claim|result))\.({wire.ATTEMPT_ID})(?:\.checkpoint)?"
)

# Takes run tokens, and maps each to the ids of the calls that the run awaits, or to None if its state cannot be read.
# A run that no instance has is left out.
Awaited = Callable[[Collection[str]], Awaitable[Mapping[str, Container[str] | None]]]


class _ListedSubject(NamedTuple):
    stream: str
    subject: str
    messages: int
    is_claim: bool
    call: str


async def _subjects(connection: Connection, stream: str) -> tuple[dict[str, int], int]:
    """Each subject with its number of messages, and the first sequence that the listing may have missed."""
    subjects: dict[str, int] = {}
    offset = bound = 0
    while True:
        page = await connection.api(f"STREAM.INFO.{stream}", subjects_filter=">", offset=offset)
        bound = bound or page["state"]["last_seq"] + 1
        found = page["state"].get("subjects") or {}
        subjects |= found
        offset += len(found)
        if not found or offset >= page.get("total", 0):
            return subjects, bound


async def sweep(link: QueueLink, connection: Connection, awaited: Awaited) -> int:
    """Returns how many subjects it saw."""
    address, prefix, now = link.address, link.address.subject(""), link.clock()
    waiting = [attempt for attempt in link.attempts.values() if attempt.task_sequence and not attempt.claimed]
    # A result that is about to be deleted must not be counted as nobody's.
    await connection.send_put_off()
    listed = {stream: await _subjects(connection, stream) for stream in (address.tasks, address.ledger)}

    async def purge(stream: str, subject: str) -> None:
        subjects, bound = listed[stream]
        if stream == address.ledger:
            await connection.api(f"STREAM.PURGE.{stream}", filter=subject, seq=bound)
            return
        # One by one, since a purge also moves the stream's consumers.
        for _ in range(subjects[subject]):
            if (message := await connection.next(stream, subject, 0)) and message.sequence < bound:
                await link.delete(stream, message.sequence)

    # An unclaimed attempt whose task message is gone has to publish it again.
    for attempt in waiting:
        if not attempt.claimed and address.task(attempt.lane, attempt.id) not in listed[address.tasks][0]:
            attempt.mark_stale()

    runs: dict[str, list[_ListedSubject]] = defaultdict(list)
    for stream, (subjects, _) in listed.items():
        for subject, count in subjects.items():
            if match := _ATTEMPT_SUBJECT.fullmatch(subject.removeprefix(prefix)):
                kind, attempt_id = match.groups()
                run, expires, call = attempt_id.split(".")
                is_claim = kind == "claim"
                claim_needed = is_claim and now < int(expires) * SECOND + CLAIM_GRACE
                if attempt_id not in link.attempts and not claim_needed:
                    runs[run].append(_ListedSubject(stream, subject, count, is_claim, call))
            elif subject == address.barrier:
                await purge(stream, subject)
            # A client can publish to a subject with a wildcard in it, which as a filter would match good messages too.
            elif subject != address.epoch and not {"*", ">"} & set(subject.split(".")):
                await purge(stream, subject)
                link.on_dropped(count)

    calls = await awaited(runs.keys()) if runs else {}
    for run, entries in runs.items():
        for entry in entries:
            live = calls.get(run, ())
            if live is not None and entry.call not in live:
                await purge(entry.stream, entry.subject)
                if run not in calls and not entry.is_claim:
                    link.on_dropped(entry.messages)
    return sum(len(subjects) for subjects, _ in listed.values())
