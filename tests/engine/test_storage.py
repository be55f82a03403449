import base64
import json
import zlib
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.engine import storage
from sluice.engine.advance import advance
from sluice.engine.boxes import Box
from sluice.engine.inputs import Cancelled
from sluice.engine.state import Recording, Series
from sluice.values import codec
from sluice.values.levels import Sensitivity
from tests.support import Drive, triggerfish

CALLS = triggerfish("- a: {call: http, with: {url: 'http://x'}}\n- b: {call: http, with: {url: 'http://x'}, then: b}")
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
LARGE = st.builds(lambda text, times: text * times, st.text(min_size=1, max_size=3), st.integers(500, 9000))
VALUES = st.recursive(SCALARS | LARGE, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(VALUES)
def test_any_value_survives_storage(value):
    drive = Drive(CALLS).succeed(value).succeed(1)
    assert codec.dumps(drive.state.root.children[0].data.value["a"]) == codec.dumps(value)


def test_numbers_keep_their_text():
    text = '{"a":1.10,"b":1e400,"c":123456789012345678901234567890,"d":1E3,"e":0.00001,"f":-0.0}'
    assert codec.dumps(Drive(triggerfish("- a: {wait: PT1S}"), codec.loads(text)).sleep(1000).output) == text


def test_a_large_value_is_stored_once_and_dropped_when_it_is_gone():
    drive = Drive(CALLS).succeed("a" * 500_000)
    (pack,) = drive.packs
    assert [*drive.succeed("b" * 500_000).succeed(1).packs] == [pack]
    assert len(drive.saved.text) < 8000


def test_state_does_not_grow_with_the_number_of_steps():
    drive, sizes = Drive(CALLS), []
    for _ in range(700):
        sizes.append(len(drive.succeed(1).saved.text))
    assert max(sizes[400:]) < 1.2 * max(sizes[:300]) < 16_000
    assert len(drive.record["steps"]) == 256
    assert len(drive.packs) < 10


def test_a_page_of_history_does_not_keep_the_large_value_that_was_packed_with_it():
    drive, size = Drive(CALLS).succeed(1), 300_000
    for step in range(100):
        drive.succeed(f"{step}" + "x" * size)
    assert sum(len(zlib.decompress(pack)) for pack in drive.packs.values()) < 3 * size
    assert len(drive.record["steps"]) == 101


def recorded(*results, **options):
    drive = Drive(CALLS, **options)
    drive.state.recording = Recording(series=(Series("s", "uid"),))
    for result in results:
        drive.succeed(result)
    return drive


def test_a_records_buffer_adds_little_to_the_text_and_keeps_its_numbers():
    results = [codec.loads(f'{{"amount": {n}.10, "zero": -0}}') for n in range(10)]
    drive, unrecorded = recorded(*results), Drive(CALLS)
    for result in results:
        unrecorded.succeed(result)
    assert len(drive.saved.text) < len(unrecorded.saved.text) + 1000
    outputs = [entry.output.value for entry in drive.state.recording.buffer if entry.output]
    assert codec.dumps(outputs) == codec.dumps(results)


def test_a_pack_that_only_a_deflated_buffer_cites_is_kept():
    drive = recorded(1, "x" * 7000, 2, 3)
    assert "deflated" in drive.saved.text
    assert "x" * 7000 in [entry.output.value for entry in drive.state.recording.buffer if entry.output]


def deflated(state):
    """The state's format, after checking that it opens as it was."""
    saved = storage.save(state, "m", deflate=True)
    packs = dict.fromkeys(saved.packs, b"".join(saved.chunks))
    loaded, again = storage.load(saved.text, packs)
    assert (loaded, again.size) == (state, saved.size)
    assert storage.load_frames(saved.text, packs).counter == state.counter
    return json.loads(saved.text)["v"], saved


def test_a_deflated_state_is_shorter_and_still_counts_at_its_whole_size():
    state = recorded(*(codec.loads(f'{{"amount": {n}.10, "zero": -0}}') for n in range(10)), "x" * 7000).state
    (version, saved), plain = deflated(state), storage.save(state, "m")
    assert (version, bool(saved.packs), storage.is_recorded(saved.text)) == (3, True, True)
    assert len(saved.text) < len(plain.text) / 2
    assert saved.size > plain.size


@pytest.mark.parametrize(
    ("fill", "boxes", "version", "packed"),
    [
        pytest.param(lambda _: "", 0, 1, False, id="tiny"),
        pytest.param(lambda _: "x" * 5000, 20, 3, False, id="fits only deflated"),
        pytest.param(lambda _: "x" * 5000, 30, 1, True, id="too large to decode unaccounted"),
        pytest.param(lambda n: Random(n).randbytes(2500).hex(), 20, 1, True, id="too large even deflated"),
    ],
)
def test_only_a_state_that_gains_by_it_is_deflated(fill, boxes, version, packed):
    state = Drive(triggerfish("- a: {wait: PT1S}")).state
    state.outputs = {str(n): Box(fill(n)) for n in range(boxes)}
    found, saved = deflated(state)
    assert (found, bool(saved.packs)) == (version, packed)


def test_a_state_that_would_inflate_past_the_limit_is_not_read():
    text = json.dumps({"v": 3, "deflated": base64.b64encode(zlib.compress(b" " * 10**6)).decode()})
    with pytest.raises(zlib.error, match="larger than"):
        storage.load(text, {})


def test_classified_data_is_not_deflated_into_status():
    state = Drive(CALLS, {"word": "swordfish" * 200}, sensitivity=Sensitivity("CONFIDENTIAL")).state
    version, saved = deflated(state)
    assert (version, len(saved.text) < 100) == (1, True)


def test_a_value_stays_right_when_the_one_that_had_its_address_is_gone():
    """`Drive` loads each state that it saves, and the operator does not."""
    state, saved = Drive(CALLS).state, None
    for size in (10, 7000, 10, 7000):
        state.input = None
        state.input = Box(["x" * size])
        saved = storage.save(state, "m", saved)
        assert bool(saved.packs) == (size == 7000)


def test_classified_data_is_only_in_packs():
    assert "swordfish" not in Drive(CALLS, {"word": "swordfish"}, sensitivity=Sensitivity("CONFIDENTIAL")).saved.text
    assert "swordfish" in Drive(CALLS, {"word": "swordfish"}, sensitivity=Sensitivity("INTERNAL")).saved.text


def test_a_newer_format_is_not_read():
    with pytest.raises(storage.NewerFormatError):
        storage.load(json.dumps({"v": storage.VERSION + 1, "packs": "changed"}), {})


def test_advance_leaves_its_state_alone_and_repeats_itself():
    drive = Drive(CALLS).succeed(1)
    before = storage.save(drive.state, "m").text
    first, second = (advance(drive.program, drive.state, [Cancelled(reason="x")], drive.now) for _ in range(2))
    assert first == second
    assert first.effects
    assert storage.save(drive.state, "m").text == before


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("{set: {v: ['${ .v }', '${ .v }']}, then: a}", "largest values are .v"),
        ("{set: {v: ['${ .v }']}, then: a}", "deeper than 128"),
    ],
)
def test_data_that_grows_without_bound_fails_the_instance(task, cause):
    assert cause in Drive(triggerfish(f"- a: {task}"), {"v": "x" * 50_000}).record["error"]
