"""Measures and abbreviates values without encoding them.

A loop that doubles a value shares its halves, so it is small in memory and astronomical as JSON. Both functions here
take time in proportion to the memory.
"""

from itertools import islice
from operator import is_
from typing import Any

from sluice.values.codec import Exact

_WORTH_REMEMBERING = 256


class SizeCache:
    """Gives a value's approximate size as JSON, and its depth. It remembers the large parts that it has seen."""

    def __init__(self) -> None:
        # Entries hold the value, so that its id cannot be reused. A list is also under minus its first member's id.
        self._recent: dict[int, tuple[Any, int, int]] = {}
        self._older: dict[int, tuple[Any, int, int]] = {}
        # The size of the largest value measured so far.
        self.heaviest = 0

    def age(self) -> None:
        """Forgets the values that have not been measured since the previous call."""
        self._older, self._recent = self._recent, {}

    def size(self, value: Any) -> int:
        return self.weigh(value)[0]

    def _note_size(self, size: int) -> int:
        if size > self.heaviest:
            self.heaviest = size
        return size

    def weigh(self, value: Any, *, remember: bool = True) -> tuple[int, int]:
        """The value's size and depth. With `remember` false, only its members are cached."""
        kind = type(value)
        if kind is str:
            if value.isascii():
                return self._note_size(len(value) + 2), 0
        elif kind is not dict and kind is not list:
            return (len(value.text) if kind is Exact else len(str(value))), 0
        known = self._recent.get(id(value)) or self._older.get(id(value))
        if known:
            self._recent[id(value)] = known
            return known[1], known[2]
        if kind is str:
            size, depth = len(value.encode(errors="replace")) + 2, 0
        else:
            size, depth = 1 + (len(value) or 1), 0
            if kind is dict:
                size += sum(map(len, value)) + 3 * len(value)
                members = value.values()
            elif len(value) > 1 and (prefix := self._known_prefix(value)):
                members = value[len(prefix[0]) :]
                size, depth = prefix[1] + len(members), prefix[2] - 1
            else:
                members = value
            for member in members:
                # Most members are short texts and integers, for which a call would be most of the cost.
                if type(member) is str and len(member) < _WORTH_REMEMBERING and member.isascii():
                    size += len(member) + 2
                    continue
                if type(member) is int:
                    size += len(str(member))
                    continue
                member_size, member_depth = self.weigh(member)
                size += member_size
                if member_depth > depth:
                    depth = member_depth
            depth += 1
        if remember and size >= _WORTH_REMEMBERING:
            self._recent[id(value)] = (value, size, depth)
            if kind is list and value:
                self._recent[-id(value[0])] = (value, size, depth)
        return self._note_size(size), depth

    def _known_prefix(self, value: list[Any]) -> tuple[Any, int, int] | None:
        """The entry of a list that this one extends, as a journal's last page does at every step."""
        known = self._recent.get(-id(value[0])) or self._older.get(-id(value[0]))
        return known if known and len(known[0]) <= len(value) and all(map(is_, known[0], value)) else None


def abbreviate(value: Any, room: int = 400) -> Any:
    """The value if it is small, or else its beginning, with an ellipsis wherever something was cut."""

    def cut(item: Any) -> Any:
        nonlocal room
        if isinstance(item, str):
            kept = item if len(item) <= max(room, 16) else item[: max(room, 16)] + "…"
            room -= len(kept) + 2
            return kept
        room -= 4
        if isinstance(item, list):
            members = [cut(member) for member in islice(item, 64) if room > 0]
            return members if len(members) == len(item) else [*members, "…"]
        if isinstance(item, dict):
            fields = {cut(key): cut(member) for key, member in islice(item.items(), 64) if room > 0}
            return fields if len(fields) == len(item) else {**fields, "…": "…"}
        return item

    return cut(value)


def clip(text: str, length: int) -> str:
    """Cuts out the middle, since an error's cause tends to be at its end."""
    return text if len(text) <= length else f"{text[: length // 3]} … {text[-(length * 2 // 3 - 3) :]}"
