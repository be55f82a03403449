"""The promise and the record, with a store that is slow, is down, and lets writes land late."""

import os
import re
from unittest import mock

import pytest

from sluice.capabilities.archive import writer
from sluice.controller.reconcile import Stages
from tests.simulation.replay import complaints, crashes, interruptions, simulate

SCENARIOS = ["pulse-order", "pulse-jobs", "cncf-fork", "triggerfish-child", "triggerfish-exit", "triggerfish-heal"]
SEEDS = range(-(-int(os.environ.get("SLUICE_SEEDS", 2000)) // 120))


def check(names):
    worlds = [(name, simulate(name)) for name in names]
    assert not (found := complaints(worlds)), "\n".join(found[:5])
    return [world for _, world in worlds]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_without_faults_each_run_is_archived_whole(scenario):
    [world] = check([f"{scenario}+store"])
    assert world.judge.records.checked and not world.judge.records.cut_off


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_seeded_faults_of_the_cluster_and_the_store_lose_nothing_in_silence(scenario):
    check(f"{scenario}+batches:{seed}" for seed in SEEDS)


@pytest.mark.parametrize("names", [crashes, interruptions])
def test_a_crash_a_cancel_or_a_deletion_at_any_moment_leaves_a_whole_record(names):
    assert not any(world.judge.records.cut_off for world in check(names("pulse-jobs+batches")))


def test_a_run_loses_its_finalizer_with_no_further_read_of_its_state():
    with mock.patch.object(Stages, "run", autospec=True, side_effect=Stages.run) as passes:
        simulate("triggerfish-calls+store")
    assert passes.call_count and not any(call.args[1].state.ending for call in passes.call_args_list)


def test_the_audit_notices_a_batch_that_was_never_written():
    with mock.patch.object(writer, "write_batch", mock.AsyncMock()), pytest.raises(Exception, match="missing"):
        simulate("pulse-order+batches")


@pytest.mark.parametrize(("scenario", "extra"), [("pulse-order", 0), ("triggerfish-calls", 2)])
def test_archiving_costs_a_run_no_write_but_those_for_its_finalizer(scenario, extra):
    def writes(name):
        pattern = r"(PUT|PATCH) workflowinstances|POST secrets order"
        return sum(bool(re.search(pattern, what)) for _, what in simulate(name).trace)

    assert writes(f"{scenario}+store") - writes(scenario) <= extra


def test_a_new_leader_that_hears_nothing_of_a_failed_pod_keeps_its_log():
    [world] = check(["cncf-fork+batches:73"])
    assert any(re.fullmatch(r".* will hear of pods/.* at \[\]", what) for _, what in world.trace)
