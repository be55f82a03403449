"""A run in the archive's first format opens whole: its indexes, its head, its batches and its logs."""

import base64
import json
from pathlib import Path

import pytest

from sluice.capabilities.archive.filters import Filter
from sluice.capabilities.archive.keeping import ArchiveKeeper
from sluice.capabilities.archive.reader import Archive
from sluice.capabilities.store.local import LocalStore
from sluice.dialects.definitions import check_definition
from sluice.store.directory import Directory
from sluice.store.keeping import StoredRun
from sluice.values import codec

RECORDED = Path(__file__).with_name("archive-1") / "objects.json"
# The same run, whose entries by name and by business key hold no copy of its summary.
EMPTY_INDEXES = Path(__file__).with_name("archive-1-empty-indexes") / "objects.json"
BORROWING = Path(__file__).with_name("archive-1-borrows") / "objects.json"


async def restored(recorded, directory):
    for key, data in json.loads(recorded.read_text()).items():
        await Directory(directory).put(key, base64.b64decode(data))
    return await LocalStore(directory).namespace("default")


@pytest.mark.parametrize("recorded", [RECORDED, EMPTY_INDEXES], ids=lambda path: path.parent.name)
async def test_a_recorded_run_opens(recorded, tmp_path):
    archive = Archive(await restored(recorded, tmp_path))
    run = await archive.find("order")
    for wanted in (Filter(), Filter(business_key="A-17"), Filter(definition="order", phases=["Completed"])):
        assert (await archive.list(wanted)).runs == [run.summary]
    assert check_definition(run.definition).definition.program.name == "order"
    assert (run.gap, codec.dumps(run.state.output.value), run.sensitivity.must_redact) == ("", "1.10", True)

    entries = [entry async for entry in archive.all_entries(run)]
    assert [(entry.items, entry.output) for entry in entries[:3]] == [((n,), {"n": n + 1}) for n in range(3)]
    assert [(entry.task, getattr(entry, "outcome", None) or entry.status) for entry in entries[3:]] == [
        ("each", "completed"),
        ("pay", "failed"),
        ("pay", "succeeded"),
        ("pay", "completed"),
    ]
    [log] = await archive.logs(run, task="pay", attempt=1)
    assert [part async for part in archive.text(log)] == [b"try 1 with ***\n"]


async def test_a_recorded_marker_keeps_the_artifacts_that_a_run_has_from_another(tmp_path):
    view = await restored(BORROWING, tmp_path)
    run = await Archive(view).find("parent")
    [artifact] = run.state.artifacts
    assert not artifact["prefix"].startswith(f"runs/{run.run_id}/")

    entries = await view.list(f"runs/{run.run_id}/")
    assert await ArchiveKeeper().cited_by_record(view, StoredRun(run.run_id, entries)) == {artifact["prefix"]}
    unmarked = [entry for entry in entries if not entry.key.endswith("/record/borrows")]
    assert not await ArchiveKeeper().cited_by_record(view, StoredRun(run.run_id, unmarked))
