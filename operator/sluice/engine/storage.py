"""The stored form of a state: one short string, and packs that hold whatever is large.

A pack is written once and never changed. A value that is already in one is found by its identity, so saving costs
what has changed, and not what is held. It moves to a new pack only once most of its own is no longer cited.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from sluice.engine import permits
from sluice.engine.boxes import Box
from sluice.engine.state import BufferedEntry, State
from sluice.values import codec
from sluice.values.limits import KIB, MIB
from sluice.values.sizes import SizeCache

# The newest format. A state is written in the oldest that can hold it: 3 if it is deflated, 2 if it cites a spilled
# pack, and otherwise 1.
VERSION = 3
_INLINE_STATE = 36 * KIB
_INLINE_VALUE = 6 * KIB
_INLINE_MEMBER = KIB
_STATED_SIZE = 128 * KIB
_SPLIT_FIELDS = 512
# By `Recording.size`. A longer buffer is about to be stored, or is in a state that goes into a pack.
_DEFLATED_BUFFER = range(KIB // 2, 12 * KIB)
# The bytes of JSON of a state that is worth deflating, and small enough to be decoded with no wait for memory.
_DEFLATED_STATE = range(KIB, _STATED_SIZE)
# A chunk fits in a Secret.
_CHUNK = 900 * KIB
# Where there is an object store, the most compressed bytes that stay in Secrets: of one pack, and of all a state's.
_UNSPILLED_PACK = 128 * KIB
_UNSPILLED_TOTAL = MIB
# The bytes of JSON that a pack may hold for nothing, however little of it is cited.
_TOLERATED_WASTE = 128 * KIB
_T = TypeVar("_T")


class NewerFormatError(Exception):
    """The state was written by a later release."""


# What reading a damaged state raises, and what reading any state may.
DAMAGED = (msgspec.DecodeError, zlib.error)
UNREADABLE = (NewerFormatError, *DAMAGED)


class _Version(msgspec.Struct):
    v: int


class _Recorded(msgspec.Struct):
    recorded: bool = False


class _Sized(msgspec.Struct):
    size: int = 0


class _Envelope(msgspec.Struct, omit_defaults=True):
    v: int
    # The state itself, or a reference to it.
    state: msgspec.Raw = msgspec.Raw(b"null")
    # The number of chunks in each pack that is cited.
    packs: dict[str, int] = {}
    # Unique to the write, so that a writer can tell its own commit from an identical one.
    mark: str = ""
    # The state has a `Recording`. This can be read without its packs.
    recorded: bool = False
    # The bytes of JSON that it cites in packs, if they are many. A reader can make room before it decodes them.
    size: int = 0
    # The cited packs that are in the object store and not in `packs`, each with the `base` that it was saved with.
    spilled: dict[str, int] = {}
    # A state with spilled packs neither holds nor wants a permit. This can be read while the store is down.
    no_permits: bool = False
    # In place of `state`: its JSON in zlib's format.
    deflated: bytes = b""

    def body(self) -> bytes:
        if not self.deflated:
            return bytes(self.state)
        inflater = zlib.decompressobj()
        body = inflater.decompress(self.deflated, _DEFLATED_STATE.stop)
        if not inflater.eof:
            raise zlib.error("the deflated state is cut short, or is larger than Sluice writes one")
        return body


# By `id(value)`: each value that is in a pack, with its reference, "pack:index".
PackedValues = Mapping[int, tuple[Any, str]]


@dataclass(frozen=True)
class Saved:
    text: str
    packs: Mapping[str, int] = field(default_factory=dict)
    packed_values: PackedValues = field(default_factory=dict)
    # The new pack, which must be stored before the text is.
    chunks: tuple[bytes, ...] = ()
    # By reference, the bytes of JSON of all that is cited in packs.
    sizes: Mapping[str, int] = field(default_factory=dict)
    spilled: Mapping[str, int] = field(default_factory=dict)
    # The compressed bytes of each of `packs`.
    weights: Mapping[str, int] = field(default_factory=dict)
    # The bytes of JSON in each pack, spilled or not, whether or not they are cited.
    contents: Mapping[str, int] = field(default_factory=dict)
    # By `id(value)`: the boxes' values that are in the state itself, so that the next save need not measure them.
    inline: Mapping[int, Any] = field(default_factory=dict)
    # The bytes of JSON that the text holds deflated.
    deflated: int = 0

    @property
    def size(self) -> int:
        """Of the whole state, as JSON."""
        return max(len(self.text), self.deflated) + sum(self.sizes.values())


def _worth_citing(saved: Saved) -> PackedValues:
    """A pack is read whole, so a small value that lasts must not keep a large one that was written with it."""
    used = Counter[str]()
    for reference, size in saved.sizes.items():
        used[reference.partition(":")[0]] += size
    wasteful = {name for name, size in saved.contents.items() if size - used[name] > max(used[name], _TOLERATED_WASTE)}
    if not wasteful:
        return saved.packed_values
    return {key: packed for key, packed in saved.packed_values.items() if packed[1].partition(":")[0] not in wasteful}


class _Packer:
    """Decides, while a state is encoded, which values stay in it and which go into packs."""

    def __init__(self, mark: str, previous: Saved, scale: SizeCache) -> None:
        self._mark = mark
        self._scale = scale
        self._known, self._was_inline = _worth_citing(previous), previous.inline
        # The content of the new pack.
        self.blobs: list[bytes] = []
        self.packed: dict[int, tuple[Any, str]] = {}
        self.inline: dict[int, Any] = {}

    def hook(self, box: Any) -> Any:
        """[value] is inline, a string is a reference, and an object is one whose members are packed."""
        if not isinstance(box, Box):
            return codec.store_exact(box)
        value = box.value
        if id(value) in self._was_inline or id(value) in self.inline or self._fits(value, _INLINE_VALUE, box.size):
            self.inline[id(value)] = value
            return [value]
        if isinstance(value, dict) and len(value) <= _SPLIT_FIELDS:
            return {
                key: [each] if self._fits(each, _INLINE_MEMBER) else self._pack(each) for key, each in value.items()
            }
        return self._pack(value)

    def add(self, blob: bytes) -> str:
        """Returns its reference."""
        self.blobs.append(blob)
        return f"{self._mark}:{len(self.blobs) - 1}"

    def _fits(self, value: Any, room: int, size: int = 0) -> bool:
        return id(value) not in self._known and (size or self._scale.size(value)) <= room

    def _pack(self, value: Any) -> str:
        if id(value) not in self.packed:
            self.packed[id(value)] = self._known.get(id(value)) or (value, self.add(codec.store(value)))
        return self.packed[id(value)][1]


def save(
    state: State, mark: str, previous: Saved | None = None, *, base: int | None = None, deflate: bool = False
) -> Saved:
    """`mark` is unique to this write, and names its pack. With a `base`, which helps to find it, the pack may spill.

    `deflate` allows format 3, which leaves the API server far less to parse.
    """
    previous = previous or Saved("")
    packer = _Packer(mark, previous, state.scale)
    envelope, inflated = _enclose(state, packer, deflate=deflate and not state.must_redact)
    blobs, references = packer.blobs, [reference for _, reference in packer.packed.values()]
    cited = {reference.partition(":")[0] for reference in references}
    packs, spilled, weights, contents = (
        {name: number for name, number in earlier.items() if name in cited}
        for earlier in (previous.packs, previous.spilled, previous.weights, previous.contents)
    )
    chunks = chunked(b"\n".join(blobs)) if blobs else ()
    if weight := sum(map(len, chunks)):
        contents[mark] = sum(map(len, blobs))
        if base is not None and (weight > _UNSPILLED_PACK or weight + sum(weights.values()) > _UNSPILLED_TOTAL):
            spilled[mark] = base
        else:
            packs[mark], weights[mark] = len(chunks), weight
    sizes = {f"{mark}:{index}": len(blob) for index, blob in enumerate(blobs)}
    sizes |= {reference: previous.sizes[reference] for reference in references if reference not in sizes}
    envelope.mark, envelope.packs, envelope.spilled = mark, packs, spilled
    if spilled:
        envelope.v, envelope.no_permits = max(envelope.v, 2), not any(permits.held_or_wanted(state))
    envelope.recorded = state.recording is not None
    if (size := sum(sizes.values())) > _STATED_SIZE:
        envelope.size = size
    text = msgspec.json.encode(envelope).decode()
    return Saved(text, packs, packer.packed, chunks, sizes, spilled, weights, contents, packer.inline, inflated)


def _enclose(state: State, packer: _Packer, *, deflate: bool) -> tuple[_Envelope, int]:
    """An envelope with the state deflated, as text, or by reference. The number is for `Saved.deflated`."""
    body = msgspec.json.encode(state if deflate else _with_deflated_buffer(state, packer.hook), enc_hook=packer.hook)
    deflated = _deflate(body) if deflate and len(body) in _DEFLATED_STATE else b""
    # Base64 makes four bytes of three.
    if 0 < len(deflated) * 4 // 3 < min(len(body), _INLINE_STATE):
        return _Envelope(3, deflated=deflated), len(body)
    # In status the text is a JSON string, where these two characters take twice the room.
    if state.must_redact or len(body) + body.count(b'"') + body.count(b"\\") > _INLINE_STATE:
        body = codec.encode(packer.add(body))
    return _Envelope(1, msgspec.Raw(body)), 0


def _with_deflated_buffer(state: State, hook: Callable[[Any], Any]) -> State:
    """A record's buffer repeats itself, and as text would double the bytes that the API server parses for a commit."""
    if state.recording is None or state.must_redact or state.recording.size not in _DEFLATED_BUFFER:
        return state
    deflated = _deflate(msgspec.json.encode(state.recording.buffer, enc_hook=hook))
    return replace(state, recording=replace(state.recording, buffer=[], deflated=deflated))


def _deflate(data: bytes) -> bytes:
    # Setting up zlib's default tables would take longer than compressing so little.
    deflater = zlib.compressobj(1, wbits=13, memLevel=5)
    return deflater.compress(data) + deflater.flush()


def chunked(content: bytes) -> tuple[bytes, ...]:
    data = zlib.compress(content, 1)
    return tuple(data[offset : offset + _CHUNK] for offset in range(0, len(data), _CHUNK))


def _read_envelope(text: str) -> _Envelope:
    version = msgspec.json.decode(text, type=_Version).v
    if version > VERSION:
        raise NewerFormatError(f"the state has format {version}, and this version of Sluice reads up to {VERSION}")
    return msgspec.json.decode(text, type=_Envelope)


def cited_packs(text: str) -> dict[str, int]:
    return _read_envelope(text).packs


def spilled_packs(text: str) -> dict[str, int]:
    return _read_envelope(text).spilled


def may_have_permits(text: str) -> bool:
    """True too for a text that is no state."""
    try:
        return not _read_envelope(text).no_permits
    except (NewerFormatError, msgspec.DecodeError):
        return True


def pack_of_frames(text: str) -> str | None:
    """The pack that holds the state itself, if the text does not."""
    body = bytes(_read_envelope(text).state)
    return str(codec.loads(body)).partition(":")[0] if body.startswith(b'"') else None


def stated_size(text: str) -> int:
    """About the size of the whole state as JSON. A state that states none counts as its text alone."""
    return len(text) + msgspec.json.decode(text, type=_Sized).size


def is_recorded(text: str) -> bool:
    """False too for a text that is no state."""
    try:
        return msgspec.json.decode(text, type=_Recorded).recorded
    except msgspec.DecodeError:
        return False


def load(text: str, packs: Mapping[str, bytes]) -> tuple[State, Saved]:
    """`packs` holds the joined chunks of each cited pack, spilled or not."""
    envelope = _read_envelope(text)
    blobs = {name: zlib.decompress(packs[name]).split(b"\n") for name in (*envelope.packs, *envelope.spilled)}
    values: dict[str, Any] = {}
    sizes: dict[str, int] = {}

    def blob(reference: str) -> bytes:
        name, _, index = reference.partition(":")
        content = blobs[name][int(index)]
        sizes[reference] = len(content)
        return content

    def unpack(packed: Any) -> Any:
        if isinstance(packed, list):
            return packed[0]
        if isinstance(packed, dict):
            return {key: unpack(member) for key, member in packed.items()}
        if packed not in values:
            values[packed] = codec.restore(blob(packed))
        return values[packed]

    body = envelope.body()
    inflated = len(body) if envelope.deflated else 0
    if body.startswith(b'"'):
        body = blob(codec.loads(body))
    state = _decode(body, unpack)
    packed_values = {id(value): (value, reference) for reference, value in values.items()}
    contents = {name: sum(map(len, held)) for name, held in blobs.items()}
    # `unpack` refers to itself, so what it holds would otherwise wait for the garbage collector.
    blobs.clear()
    values.clear()
    weights = {name: len(packs[name]) for name in envelope.packs}
    saved = Saved(text, envelope.packs, packed_values, (), sizes, envelope.spilled, weights, contents, {}, inflated)
    return state, saved


def load_frames(text: str, packs: Mapping[str, bytes]) -> State:
    """The state with all its boxes empty, which needs only `pack_of_frames`. It must not be advanced or saved."""
    body = _read_envelope(text).body()
    if body.startswith(b'"'):
        name, _, index = codec.loads(body).partition(":")
        body = zlib.decompress(packs[name]).split(b"\n")[int(index)]
    return _decode(body, lambda _: None)


def _decode(body: bytes, unpack: Callable[[Any], Any]) -> State:
    def decode(data: bytes, type: type[_T]) -> _T:
        decoder = msgspec.json.Decoder(
            type, dec_hook=lambda _, packed: Box(unpack(packed)), float_hook=codec.stored_number
        )
        return decoder.decode(codec.keep_minus_zero(data))

    state = decode(body, State)
    if (recording := state.recording) and recording.deflated:
        recording.buffer, recording.deflated = decode(zlib.decompress(recording.deflated), list[BufferedEntry]), b""
    return state
