"""Starts a run for each past instant of a definition's schedule.

A run has the name and the labels that the schedule would give it. So only one of the two can create it, and it does
not begin until the schedule has recorded its instant, after which the schedule never starts that instant.

The user creates the instances, so admission checks their right to `use` the definition and stamps each run id. An
instance that came with a run id would be taken for a restored one.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from sluice.api import names
from sluice.api.schedule import BACKFILL, INSTANT, SCHEDULE, Schedule, ScheduleStatus, instant_cause, run_name
from sluice.console.archived import gateway_for
from sluice.console.errors import ConsoleError
from sluice.console.gateway import GatewayError, NoStoreError
from sluice.console.history import Question, archived_pages
from sluice.console.session import ClusterSession
from sluice.console.watching import follow
from sluice.dialects.common import scheduling
from sluice.dialects.common.problems import quote
from sluice.dialects.definitions import check_definition
from sluice.engine.views import FINISHED_PHASES
from sluice.kube.api import DEFINITIONS, INSTANCES, persistently
from sluice.kube.objects import Object, key_of, label_of, phase_of
from sluice.values import codec
from sluice.values.times import SECOND, parse_time
from sluice.values.timetables import Cron, Every

MOST_INSTANTS = 10_000
# Each run under way is followed by a watch, which takes one of the client's connections.
MOST_PARALLEL = 64
# Seconds that the operator has to take up a schedule that was just applied.
_PATIENCE = 60
_TRIES = 10
_PAGE = 500


@dataclass
class InstantRun:
    instant: int
    name: str
    # Where the run was found: "exists" or "archived". Otherwise it is "missing", until it is "started".
    state: str = "missing"
    # Empty while it is not known, and "Deleted" for a run that went before its end was seen.
    phase: str = ""

    @property
    def under_way(self) -> bool:
        return self.state in ("exists", "started") and self.phase not in (*FINISHED_PHASES, "Deleted")


@dataclass(frozen=True, kw_only=True)
class Backfill:
    session: ClusterSession
    definition: Object
    schedule: Schedule
    runs: list[InstantRun]
    warnings: list[str]

    async def carry_out(self, parallelism: int, changed: Callable[[InstantRun], None]) -> list[InstantRun]:
        """Starts the missing runs, oldest first, and returns those that it has followed to their ends.

        Runs that were under way count against `parallelism`, so repeating an interrupted backfill keeps to it.
        """
        followed = [run for run in self.runs if run.under_way] + [run for run in self.runs if run.state == "missing"]
        queue = iter(followed)

        async def work() -> None:
            for run in queue:
                await self._see_through(run, changed)

        workers = [asyncio.create_task(work()) for _ in range(parallelism)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return followed

    async def _see_through(self, run: InstantRun, changed: Callable[[InstantRun], None]) -> None:
        # The plan may be hours old, and another backfill or the schedule may have come to this instant since.
        instance = await persistently(lambda: self._find_or_start(run), tries=_TRIES)
        if instance is None:
            changed(run)
            return
        try:
            async with contextlib.aclosing(follow(self.session, instance)) as stream:
                async for change in stream:
                    before, run.phase = run.phase, phase_of(change.obj) if change.obj else run.phase
                    if run.phase != before:
                        changed(run)
                    if not run.under_way:
                        return
        except ConsoleError:
            run.phase = "Deleted"
            changed(run)

    async def _find_or_start(self, run: InstantRun) -> Object | None:
        api, namespace = self.session.api, self.session.namespace
        while not (instance := await api.get(INSTANCES, namespace, run.name)):
            if run.state != "missing":
                run.phase = "Deleted"
                return None
            if created := await api.ensure(INSTANCES, self._manifest(run)):
                run.state = "started"
                return created
        run.state = "exists"
        return instance

    def _manifest(self, run: InstantRun) -> Object:
        namespace, name = key_of(self.definition)
        labels = {**names.MANAGED, SCHEDULE: names.label(name), INSTANT: str(run.instant), BACKFILL: "true"}
        # Only the installation that serves a definition runs it.
        if shard := label_of(self.definition, names.SHARD):
            labels[names.SHARD] = shard
        input = self.schedule.input_at(run.instant)
        spec = {"definition": name} | ({} if input is None else {"inputJSON": codec.dumps(input)})
        return {"metadata": {"name": run.name, "namespace": namespace, "labels": labels}, "spec": spec}


def read_bound(text: str, zone: str = "UTC") -> int:
    """An RFC 3339 time, or a date, which means its midnight in the zone. Raises ValueError."""
    with contextlib.suppress(ValueError, OverflowError):
        return int(datetime.combine(date.fromisoformat(text), time(), ZoneInfo(zone)).timestamp()) * SECOND
    return parse_time(text)


def instants(timetable: Cron | Every, settled: int, start: int, end: int) -> list[int]:
    """Those from `start` on, and before `end`. An interval is counted from `settled`, which is one of its instants."""
    before = start - 1
    if isinstance(timetable, Every):
        before -= (before - settled) % timetable.interval
    within: Iterator[int] = takewhile(lambda instant: instant < end, timetable.after(before))
    found = [*islice(within, MOST_INSTANTS + 1)]
    if len(found) > MOST_INSTANTS:
        raise ConsoleError(f"the range has over {MOST_INSTANTS:,} instants of {timetable}; backfill it in parts")
    return found


async def plan(session: ClusterSession, name: str, start: str, end: str, now: int) -> Backfill:
    """Finds the instants of the range, and which of them have a run. It changes nothing."""
    definition = await session.find(DEFINITIONS, name)
    schedule, timetable = _schedule_of(definition)
    try:
        first, last = (read_bound(text, schedule.time_zone or "UTC") for text in (start, end))
    except ValueError as error:
        raise ConsoleError(str(error)) from None
    if not 0 <= first < last:
        raise ConsoleError(f"the range from {start} to {end} is empty" if first >= 0 else f"{start} is before 1970")
    settled = await _settled_until(session, definition, timetable)
    wanted = instants(timetable, settled, first, min(last, now + 1))
    runs = [InstantRun(instant, run_name(name, instant_cause(instant))) for instant in wanted]
    listed = await session.list(INSTANCES, f"{SCHEDULE}={names.label(name)}")
    phases = {key_of(instance)[1]: phase_of(instance) for instance in listed}
    warnings = []
    # After the instances, so that a run which is deleted meanwhile is in one of the two.
    if (archived := await _archived_phases(session, definition, first)) is None:
        warnings.append(
            "no store keeps a record of runs, so an instant whose run retention has deleted is started again"
        )
    for run in runs:
        if run.name in phases:
            run.state, run.phase = "exists", phases[run.name]
        elif archived and run.name in archived:
            run.state, run.phase = "archived", archived[run.name]
    if last > now + 1:
        warnings.append("the range ends in the future, and the instants still to come are left to the schedule")
    if not schedule.instant_as:
        warnings.append("spec.schedule has no instantAs, so every run gets the same input")
    return Backfill(session=session, definition=definition, schedule=schedule, runs=runs, warnings=warnings)


async def _archived_phases(session: ClusterSession, definition: Object, since: int) -> dict[str, str] | None:
    """By name, the phase of each archived run of this schedule. None if there is no store."""
    question = Question(limit=_PAGE, labels=f"{SCHEDULE}={names.label(key_of(definition)[1])}", since=since)
    phases: dict[str, str] = {}
    try:
        async for page in archived_pages(gateway_for(session, definition), question):
            for run in page:
                phases.setdefault(run.name, run.phase)
    except NoStoreError:
        return None
    except GatewayError as error:
        raise ConsoleError(f"nothing was started: it is not known which instants have run, since {error}") from None
    return phases


def _schedule_of(obj: Object) -> tuple[Schedule, Cron | Every]:
    name, definition = quote(key_of(obj)[1]), check_definition(obj["spec"]).definition
    if definition is None:
        raise ConsoleError(f"the definition {name} is not valid; see `sluice list --definitions`")
    schedule = definition.spec.schedule or Schedule()
    timetable = scheduling.timetable(schedule, definition.program)
    if not isinstance(timetable, Cron | Every):
        raise ConsoleError(f"the definition {name} has no schedule with cron or every, so it has no instants to fill")
    return schedule, timetable


async def _settled_until(session: ClusterSession, definition: Object, timetable: Cron | Every) -> int:
    """Until the operator has taken the timetable up, its record would not hold a run back."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE), contextlib.aclosing(follow(session, definition, DEFINITIONS)) as stream:
            async for change in stream:
                status = ScheduleStatus.model_validate(change.obj.get("status", {}).get("schedule", {}))
                if status.timetable == str(timetable) and status.settled_until:
                    return parse_time(status.settled_until)
    raise ConsoleError("the operator has not taken up this schedule; see `sluice list --definitions`")
