"""Each check can fail: the simulator catches a controller that is broken on purpose."""

import itertools

import pytest

from sluice.capabilities.events import lifecycle, outbox, store
from sluice.capabilities.exit_handlers import cluster as exits
from sluice.capabilities.exit_handlers import rules as handlers
from sluice.capabilities.healing import proposals
from sluice.capabilities.schedules import cluster as schedules
from sluice.controller import commits
from sluice.engine.bodies.invoke import Invoke
from sluice.engine.sagas import log, undoing
from sluice.kube.api import Api
from sluice.kube.objects import key_of
from sluice.runtime.executor import RunningCall
from tests.simulation.replay import crashes, fault_free, interruptions, simulate


def effects_before_the_commit(patch):
    write = commits.Commits.write

    async def hasty(self, intended, cache, inputs, fresh, wake_at):
        cache.dispatcher.sync(intended.context, intended.calls, fresh)
        return await write(self, intended, cache, inputs, fresh, wake_at)

    patch.setattr(commits.Commits, "write", hasty)


def unconditional_commits(patch):
    async def overwrite(self, resource, obj, status):
        return await self._json("PUT", resource.path(*key_of(obj), "status"), {"status": status})

    patch.setattr(Api, "replace_status", overwrite)


def adopters_that_perform(patch):
    patch.setattr(RunningCall, "may_perform", True)


def unanswered_commits_forgotten(patch):
    async def forget(self, obj, memory):
        memory.unconfirmed_writes = []
        return obj

    patch.setattr(commits.Commits, "clarify", forget)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (effects_before_the_commit, "ran before its commit"),
        (effects_before_the_commit, "once ran twice"),
        (unconditional_commits, "went back"),
        (adopters_that_perform, "once ran twice"),
        (unanswered_commits_forgotten, "is in doubt for no reason"),
    ],
)
def test_the_simulator_catches_a_broken_controller(monkeypatch, sabotage, complaint):
    assert not fault_free("triggerfish-calls").judge.faults
    sabotage(monkeypatch)
    worlds = (simulate(f"triggerfish-calls:{seed}") for seed in range(500))
    assert any(complaint in fault for world in worlds for fault in world.judge.faults)


def cancels_that_do_not_wait(patch):
    patch.setattr(Invoke, "settle", lambda *_, abort: True)


def late_results_dropped(patch):
    receive = Invoke.receive

    def dropping(self, run, frame, attempt, report):
        receive(self, run, frame, attempt, report)
        if attempt.stop:
            frame.result = None

    patch.setattr(Invoke, "receive", dropping)


def lost_calls_taken_for_failed(patch):
    patch.setattr(Invoke, "_is_unknown", lambda *_: False)


def deletions_that_do_not_wait(patch):
    patch.setattr(exits.ExitHandlers, "needs_finalizer", lambda *_: False)


def handlers_told_nothing(patch):
    given = handlers.handler_input
    patch.setattr(handlers, "handler_input", lambda *args: given(*args) | {"steps": {}})


def runs_that_do_not_wait_for_the_record(patch):
    async def collect(self, snapshot):
        return ()

    patch.setattr(schedules.Schedules, "collect", collect)


def events_that_are_never_the_same(patch):
    put, numbers = store.EventStore.put, itertools.count()

    def renaming(self, namespace, event, *args, **options):
        return put(self, namespace, event | {"id": str(next(numbers))}, *args, **options)

    patch.setattr(store.EventStore, "put", renaming)


def events_timed_at_delivery(patch):
    event, times = lifecycle.event, itertools.count()
    patch.setattr(lifecycle, "event", lambda view, note: event(view, note | {"at": next(times)}))


def task_events_skipped(patch):
    async def skipping(self, view, destination, entry, index, event):
        if "task" not in entry:
            await self._to_sink(view, entry, index, event)

    patch.setattr(outbox.Outbox, "_deliver_one", skipping)


def approvals_taken_for_resumptions(patch):
    decision = proposals._decision
    patch.setattr(proposals, "_decision", lambda *args: (made := decision(*args)) and made | {"revision": "fixed"})


def nothing_undone(patch):
    patch.setattr(undoing, "begin", lambda *_: None)


def undone_steps_still_owed(patch):
    take = log.take_within

    def keeping(state, journal, frame):
        rest, taken = take(state, journal, frame)
        return (journal if frame.node == "/guard" else rest), taken

    patch.setattr(log, "take_within", keeping)


def deletions(scenario):
    return [f"{scenario}:deletion-{tenths / 10}" for tenths in range(1, 20)]


_LOST = "happened, and is neither recorded nor under review"


@pytest.mark.parametrize(
    ("sabotage", "scenario", "schedules", "complaint"),
    [
        (late_results_dropped, "pulse-undo", crashes, _LOST),
        (cancels_that_do_not_wait, "triggerfish-calls", interruptions, _LOST),
        (lost_calls_taken_for_failed, "triggerfish-calls", crashes, _LOST),
        (deletions_that_do_not_wait, "triggerfish-final", deletions, "was let go before the deadline"),
        (handlers_told_nothing, "pulse-undo", crashes, "the exit handler was not told"),
        (runs_that_do_not_wait_for_the_record, "cncf-schedule", crashes, "ran before it was on record"),
        (nothing_undone, "cncf-saga", interruptions, "stands 1 times in a run that is cancelled"),
        (undone_steps_still_owed, "cncf-saga", interruptions, "stands -1 times"),
        (events_that_are_never_the_same, "cncf-listen", crashes, "it ended as"),
        (events_timed_at_delivery, "cncf-sink", crashes, "two different events"),
        (task_events_skipped, "cncf-sink", crashes, "out of order"),
        (approvals_taken_for_resumptions, "triggerfish-heal", crashes, "says that its instance resumed"),
    ],
)
def test_the_simulator_catches_a_broken_feature(monkeypatch, sabotage, scenario, schedules, complaint):
    names = schedules(scenario)
    assert not fault_free(scenario).judge.faults
    sabotage(monkeypatch)
    assert any(complaint in fault for name in names for fault in simulate(name).judge.faults)
