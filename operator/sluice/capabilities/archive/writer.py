"""Stores records, for either driver. Each write can be repeated, and may raise StoreUnavailableError."""

import asyncio

from sluice.capabilities.archive import format, index
from sluice.capabilities.archive.format import Run
from sluice.engine.state import State
from sluice.runtime.offloading import Offload
from sluice.store import layout
from sluice.store.namespaces import NamespaceStore
from sluice.values.limits import KIB

# Up to this size, encoding costs less than handing it to a thread.
_LIGHT = 32 * KIB


async def write_batch(store: NamespaceStore, state: State, offload: Offload) -> None:
    """Stores the buffer of a state, which must be committed."""
    recording = state.recording
    assert recording is not None
    prefix = format.batch_prefix(state.identity.run_id, recording.series[-1].id)
    data = (
        format.encode(recording.buffer) if _is_light(state) else await offload(lambda: format.encode(recording.buffer))
    )
    await store.write(prefix + format.batch_name(recording.stored, recording.count), data, state.sensitivity)


async def write_run(store: NamespaceStore, run: Run, offload: Offload) -> None:
    """The head comes first and the summary second, so that a run that an index names can be read."""
    light = run.state is None or _is_light(run.state)
    data = format.encode_run(run) if light else await offload(lambda: format.encode_run(run))
    own = layout.run_prefix(run.run_id)
    if not all(prefix.startswith(own) for prefix in run.artifact_prefixes):
        await store.put(format.borrows_key(run.run_id), b"")
    await store.write(format.head_key(run), data, run.sensitivity)
    summary = run.summary
    by_time, *others = index.keys(summary)
    await store.write(by_time, format.encode(summary), run.sensitivity)
    await asyncio.gather(*(store.put(key, b"") for key in others))


def _is_light(state: State) -> bool:
    return state.scale.heaviest <= _LIGHT and (state.recording is None or state.recording.size <= _LIGHT)
