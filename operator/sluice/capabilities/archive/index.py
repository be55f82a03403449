"""The indexes of a namespace's runs. A store lists keys in order, so an index is a folder of well-named objects.

    index/time/<leaf>                                      the run's summary
    index/name/<xx>/<digest of the name>.<leaf>            never read, and written empty, which costs a store less
    index/key/<xx>/<digest of the business key>.<leaf>     the same

    <leaf> = <start, counted down>.<digest of the run id>.<end, counted down>.<phase>.<marks>

So the newest run comes first, and of a retried run's entries the latest. The marks are a Bloom filter of the definition
and the labels. With them and the phase, a list fetches few summaries that it will not show.
"""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from sluice.api import names
from sluice.capabilities.archive.filters import Filter
from sluice.capabilities.archive.format import Summary
from sluice.store import layout
from sluice.store.objects import PAGE, ObjectStore

AREA = "index/"
_BY_TIME = f"{AREA}time/"
_END_OF_TIME = 10**14 - 1
_MARK_BITS = 128
# Sorts after every character of a leaf.
_LAST = "z"
_FIRST_PAGE = 100


class Hit(NamedTuple):
    # Of the run's summary.
    key: str
    # Where a later page goes on.
    cursor: str


def keys(run: Summary) -> list[str]:
    """The first is that of the summary."""
    marks = _mark("", run.definition)
    for label in run.labels.items():
        marks |= _mark(*label)
    leaf = f"{position(run)}.{_counted_down(run.ended or 0)}.{run.phase}.{marks:x}"
    stems = [_BY_TIME, _stem("name", run.name)]
    if run.business_key:
        stems.append(_stem("key", run.business_key))
    return [stem + leaf for stem in stems]


def position(run: Summary) -> str:
    """Lists are in ascending order of this, which is also the cursor that follows the run."""
    return f"{_counted_down(run.started)}.{digest_of_segment(layout.segment(run.run_id))}"


def digest_of_segment(run_id: str) -> str:
    return names.digest(run_id, length=16)


def run_digest(key: str) -> str | None:
    """The digest of the run that a key stands for, if it is a key of an index."""
    fields = key.split(".")
    return fields[-4] if key.startswith(AREA) and len(fields) >= 5 else None


async def scan(store: ObjectStore, wanted: Filter, cursor: str = "") -> AsyncGenerator[Hit]:
    """The latest entry of each run that the filter may admit, newest first."""
    stem = _BY_TIME
    if wanted.name or wanted.business_key:
        stem = _stem("name", wanted.name) if wanted.name else _stem("key", wanted.business_key)
    folder = stem.rpartition("/")[0] + "/"
    newest = "0" if wanted.until is None else _counted_down(wanted.until)
    after = stem + max(newest, cursor and f"{cursor}.{_LAST}")
    oldest = _counted_down(wanted.since or 0)
    marks, previous, limit = _required_marks(wanted), "", _FIRST_PAGE
    while True:
        page = await store.list(folder, after=after, limit=limit)
        for entry in page:
            if not entry.key.startswith(stem):
                return
            started, run, _, phase, found = entry.key.removeprefix(stem).split(".")[:5]
            if started > oldest:
                return
            is_latest, previous = f"{started}.{run}" != previous, f"{started}.{run}"
            if is_latest and (not wanted.phases or phase in wanted.phases) and int(found, 16) & marks == marks:
                yield Hit(_BY_TIME + entry.key.removeprefix(stem), previous)
        if len(page) < limit:
            return
        after, limit = page[-1].key, PAGE


def _stem(index: str, text: str) -> str:
    """Not a folder for each text, since a folder is an object of its own in some stores."""
    digest = names.digest(text, length=16)
    return f"{AREA}{index}/{digest[:2]}/{digest}."


def _counted_down(time: int) -> str:
    return f"{_END_OF_TIME - min(max(time, 0), _END_OF_TIME):014}"


def _mark(key: str, value: str) -> int:
    first, second, third = bytes.fromhex(names.digest(key, value, length=6))
    return 1 << first % _MARK_BITS | 1 << second % _MARK_BITS | 1 << third % _MARK_BITS


def _required_marks(wanted: Filter) -> int:
    marks = _mark("", wanted.definition) if wanted.definition else 0
    for key, values, negated in wanted.labels:
        if values and len(values) == 1 and not negated:
            marks |= _mark(key, *values)
    return marks
