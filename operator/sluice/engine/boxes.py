"""How a state holds users' data: a value in a box, and a growing list in pages of them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct


class Box:
    """Holds user data, which may be large and is never changed in place. Storage decides where each box goes."""

    __slots__ = ("size", "value")

    def __init__(self, value: Any, size: int = 0) -> None:
        self.value = value
        # About the value's bytes as JSON, where that is known without measuring it. It is not stored.
        self.size = size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and (self.value is other.value or bool(self.value == other.value))

    def __repr__(self) -> str:
        return f"Box({self.value!r})"


class Journal(Struct, frozen=True, omit_defaults=True):
    """A list that only grows. A full page never changes, so it is stored once, however long the list gets."""

    pages: tuple[Box, ...] = ()
    count: int = 0
    # The bytes in all entries, or 0 if old pages are dropped.
    size: int = 0
    # The bytes that the last page still has room for.
    room: int = 0

    def __iter__(self) -> Iterator[Any]:
        for page in self.pages:
            yield from page.value

    def add(self, entry: Any, size: int, *, keep: int | None = None) -> "Journal":
        """With `keep`, a page is dropped once at least that many entries are newer."""
        if self.room > 0:
            earlier, page, room = self.pages[:-1], [*self.pages[-1].value, entry], self.room - size
        else:
            earlier, page, room = self.pages, [entry], PAGE - size
        pages = (*earlier, Box(page, PAGE - room))
        count = self.count + 1
        while keep is not None and count - len(pages[0].value) >= keep:
            count, pages = count - len(pages[0].value), pages[1:]
        return Journal(pages, count, 0 if keep else self.size + size, max(room, 0))

    def without(self, page: int, position: int, size: int) -> "Journal":
        """Removes one entry, of that size. Only its page is written again."""
        entries = self.pages[page].value
        rest = (Box([*entries[:position], *entries[position + 1 :]]),) if len(entries) > 1 else ()
        return Journal((*self.pages[:page], *rest, *self.pages[page + 1 :]), self.count - 1, self.size - size)


PAGE = 8 * 1024
