import asyncio
import random

import pytest

from sluice.capabilities.archive import index, writer
from sluice.capabilities.archive.filters import Filter, parse_selector
from sluice.capabilities.archive.format import Run
from sluice.capabilities.archive.keeping import ArchiveKeeper
from sluice.capabilities.archive.reader import Archive
from sluice.store.envelope import Keyring, UnreadableError
from sluice.store.keeping import StoredRun
from sluice.store.namespaces import NamespaceStore
from sluice.values.times import format_time
from tests.simulation.store import MemoryStore
from tests.support import T0


class Counting(MemoryStore):
    requests = 0

    async def _reach(self):
        self.requests += 1


def ended(number, phase="Completed", *, later=0, name=None):
    labels = {"team": "abc"[number % 3], **({"rare": "yes"} if number % 200 == 0 else {})}
    times = {"startedAt": format_time(T0 + number // 2 * 1000), "completedAt": format_time(T0 + 10**7 + later)}
    return Run(
        {
            "metadata": {"name": name or f"run-{number}", "namespace": "n", "uid": f"u{number}", "labels": labels},
            "spec": {"definition": f"d{number % 2}", "businessKey": f"order/{number % 300}"},
            "status": {"runId": f"id.{number}", "phase": phase, **times},
        }
    )


async def filled(runs):
    bucket = Counting()
    view = NamespaceStore(bucket, "n/", keys=Keyring(bytes(32)))
    for run in runs:
        await writer.write_run(view, run, asyncio.to_thread)
    bucket.requests = 0
    return bucket, view, Archive(view)


async def test_any_filter_in_pages_of_any_size_gives_each_admitted_run_once_and_newest_first():
    rng = random.Random(1)
    runs = [ended(number, rng.choice(["Completed", "Failed"])) for number in range(250)]
    *_, archive = await filled(runs)
    choices = {
        "definition": ["d0", "d1"],
        "business_key": ["order/7", "none"],
        "phases": [["Failed"], ["Failed", "Completed"]],
        "labels": [parse_selector(text) for text in ("team=a", "team!=a,!rare", "team in (a, b)", "rare")],
        "since": [T0 + 20_000],
        "until": [T0 + 100_000],
    }
    for _ in range(40):
        wanted = Filter(**{field: rng.choice(values) for field, values in choices.items() if rng.random() < 0.3})
        page = await archive.list(wanted, limit=rng.randint(1, 70))
        found = page.runs
        while page.cursor:
            page = await archive.list(wanted, limit=rng.randint(20, 70), cursor=page.cursor)
            found += page.runs
        assert sorted(run.run_id for run in found) == sorted(run.run_id for run in runs if wanted.admits(run.summary))
        assert [run.started for run in found] == sorted((run.started for run in found), reverse=True)


@pytest.mark.parametrize(
    ("wanted", "found", "requests"),
    [
        (Filter(), 50, 51),
        (Filter(business_key="order/7"), 2, 3),
        (Filter(name="run-9"), 1, 2),
        (Filter(labels=parse_selector("rare=yes")), 3, 5),
        (Filter(phases=["Failed"]), 0, 2),
    ],
)
async def test_a_list_fetches_only_the_summaries_that_it_shows(wanted, found, requests):
    bucket, _, archive = await filled(map(ended, range(500)))
    assert (len((await archive.list(wanted)).runs), bucket.requests) == (found, requests)


async def test_a_retried_run_is_one_run_even_if_its_first_end_lands_last():
    _, view, archive = await filled([ended(1, later=5000), ended(1, "Failed")])
    assert [run.phase for run in (await archive.list(Filter())).runs] == ["Completed"]
    assert not (await archive.list(Filter(phases=["Failed"]))).runs
    assert (await archive.find("run-1")).summary.phase == "Completed"

    await view.put("runs/id.1/logs/text/1-1.lost/000000", b"")
    stored, keeper = StoredRun("id.1", await view.list("runs/id.1/")), ArchiveKeeper()
    assert keeper.ended_at(stored) == T0 + 10**7 + 5000
    orphans = await keeper.orphans(view, stored, None)
    for key in orphans:
        await view.delete(key)
    assert (len(orphans), (await archive.find("run-1")).summary.phase) == (1, "Completed")
    keys = [entry.key for entry in await view.list("index/")]
    assert all(map(keeper.stands_for(["id.1"]), keys)) and not any(map(keeper.stands_for(["id.2"]), keys))


async def test_a_name_that_was_used_again_finds_the_newest_run_and_an_id_the_other():
    *_, archive = await filled([ended(2, name="same"), ended(8, name="same")])
    assert [(await archive.find(name)).run_id for name in ("same", "id.2")] == ["id.8", "id.2"]
    assert [await archive.find(name) for name in ("", "other", "../same")] == [None] * 3


async def test_the_lines_of_a_classified_run_are_encrypted_like_its_record():
    classified = ended(1)
    classified.instance["spec"]["classification"] = "RESTRICTED"
    bucket, _, archive = await filled([ended(2), classified])
    assert [run.name for run in (await archive.list(Filter())).runs] == ["run-2", "run-1"]
    keyless = NamespaceStore(bucket, "n/", keys=Keyring(b"x" * 32))
    assert (await Archive(keyless).find("run-2")).run_id == "id.2"
    by_time, *others = index.keys(classified.summary)
    with pytest.raises(UnreadableError, match="encrypted with another key"):
        await keyless.read(by_time)
    assert {await keyless.get(key) for key in others} == {b""}


@pytest.mark.parametrize("selector", ["a=b=c", "a in b", "a,,b", "=b", "a" * 5000])
def test_a_malformed_selector_is_refused(selector):
    with pytest.raises(ValueError, match="label"):
        parse_selector(selector)
