"""Searching a large archive, and what archiving takes from a queue's throughput."""

import asyncio
import os
import random
import time
import uuid
from typing import NamedTuple

from benchmarks import chains
from benchmarks.bench import each, timed
from benchmarks.processes import with_cpu_ms
from benchmarks.sides import in_turns, installed
from benchmarks.temporal_peer import STEPS
from e2e.archive import view_of
from e2e.console import sluice
from sluice.capabilities.archive import index, writer
from sluice.capabilities.archive.format import Run
from sluice.console.archived import find_deleted
from sluice.console.history import Question, history_of
from sluice.console.session import connect
from sluice.values.times import SECOND, format_time

RUNS = int(os.environ.get("SLUICE_ARCHIVED_RUNS", 100_000))
NEWEST = range(RUNS - 1, RUNS - 51, -1)
# The runs that are searched for, by business key and by name.
PICKS = random.Random(0).sample(range(RUNS), 5)
# A crowd must span several of the API server's garbage collections, each of which takes a tenth of 50 runs' time.
AT_ONCE = chains.AT_ONCE
PAIRS = 16


def _finished(namespace, number, now):
    at = format_time(now - (RUNS - number) * SECOND)
    status = {"runId": str(uuid.UUID(int=number)), "phase": "Completed", "startedAt": at, "completedAt": at}
    metadata = {"name": f"run-{number}", "namespace": namespace}
    return Run({"metadata": metadata, "spec": {"definition": "orders", "businessKey": f"o-{number}"}, "status": status})


def _folder(key):
    return key.rpartition("/")[0]


async def fill(namespace, numbers, now):
    """Writes what the searches can meet, which takes a seventh of the time that the whole archive would.

    The runs that they find are written as the operator writes them. Each other run has its keys in every folder of an
    index that a search lists. Those objects are empty, so a search that read one would fail.
    """
    view, whole = view_of(namespace), {*NEWEST, *PICKS}
    listed = {_folder(key) for number in PICKS for key in index.keys(_finished(namespace, number, now).summary)}

    async def write(number):
        run = _finished(namespace, number, now)
        if number in whole:
            await writer.write_run(view, run, asyncio.to_thread)
            return
        for key in index.keys(run.summary):
            if _folder(key) in listed:
                await view.put(key, b"")

    await each(numbers, write, 32)


async def time_searches(ns):
    """Each is a new client's first request, so it includes the ticket and the access review."""

    async def lists(numbers, **question):
        async with connect(namespace=ns.name) as session:
            history = await history_of(session, [], Question(limit=50, **question))
        found = [run.obj["metadata"]["name"] for run in history.runs]
        if found != [f"run-{number}" for number in numbers]:
            raise SystemExit(f"{question} found {found}: {history.missing}")

    async def finds(name):
        async with connect(namespace=ns.name) as session:
            if (await find_deleted(session, name, ns.name)).name != name:
                raise SystemExit(f"{name} was not found")

    async def command():
        if "run-" not in (await asyncio.to_thread(sluice, ns, "history", "--limit=50")).stdout:
            raise SystemExit("sluice history found nothing")

    return {
        "archived_runs": [RUNS],
        "archive_newest_50_s": [await timed(lists(NEWEST)) for _ in PICKS],
        "archive_business_key_s": [await timed(lists([n], business_key=f"o-{n}")) for n in PICKS],
        "archive_name_s": [await timed(finds(f"run-{n}")) for n in PICKS],
        "archive_history_command_s": [await timed(command()) for _ in PICKS],
    }


async def search(bench):
    """The objects go after `store.keep`, like any of a deleted namespace."""
    await fill(bench.ns.name, range(RUNS), int(time.time()) * SECOND)
    return await time_searches(bench.ns)


def _writes(release):
    """The operator's own count, which leaves out Events and whatever else uses the cluster."""
    return sum(
        sample.value
        for sample in release.metrics()
        if sample.name == "sluice_api_requests_total"
        and sample.labels["resource"] in ("workflowinstances", "workflowinstances/status", "secrets")
        and sample.labels["verb"] in ("create", "update", "patch", "delete")
    )


class _Crowd(NamedTuple):
    # Until every run has ended and lost its finalizer.
    steps_per_s: float
    # For a run.
    writes: float
    # For a step, by party.
    cpu_ms: dict[str, float]


async def _crowd(side):
    async def run():
        await side.bench.release(await side.start())

    async def all_runs():
        await asyncio.gather(*(run() for _ in range(AT_ONCE)))

    before = _writes(side.release)
    seconds, cpu = await with_cpu_ms(timed(all_runs()), per=AT_ONCE * STEPS)
    return _Crowd(AT_ONCE * STEPS / seconds, (_writes(side.release) - before) / AT_ONCE, cpu)


async def throughput(bench):
    async with bench.open("plain") as plain:
        with installed(bench, store=True, replicas=1) as on, installed(plain, replicas=1) as off:
            pairs = await in_turns(on, off, _crowd, PAIRS)
    return {
        "steps_per_s_archived": [ours.steps_per_s for ours, _ in pairs],
        "steps_per_s_unarchived": [theirs.steps_per_s for _, theirs in pairs],
        "throughput_archived_vs_not": [ours.steps_per_s / theirs.steps_per_s for ours, theirs in pairs],
        "archive_extra_writes_per_run": [ours.writes - theirs.writes for ours, theirs in pairs],
        **{
            f"archive_extra_cpu_ms_{party}": [ours.cpu_ms[party] - theirs.cpu_ms[party] for ours, theirs in pairs]
            for party in ("apiserver", "etcd", "operator", "store")
        },
    }
